"""One call of a rule, with a Term for every value in it: what the displays are printed from."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..symbol import is_scalar
from ..tracer import Trace, Tracer
from .terms import Log, Quantity, Term, following_math, term


class Description(NamedTuple):
    trace: Trace
    values: list[Term]  # of the Program, by number
    state: dict[str, Term]  # the new value of all state that changes, in the rule's order
    log: Log

    @property
    def param(self) -> Term:
        return self.values[self.trace.program.results[0]]

    @property
    def path(self) -> tuple[str, ...]:
        """The same for two calls that did the same operations, whatever their numbers."""
        return self.trace.program.digest, *self.log.operations


class Describer:
    """Traces a rule on Quantities, under one set of options.

    A call such as `float(lr)` gives a bare number, which would pass for a constant. So each input
    is nudged in turn, and a number that moves with it is marked as unknown.
    """

    def __init__(self, rule: Tracer, options: Mapping[str, Any]) -> None:
        self._rule, self._options = rule, options
        self._unknown: dict[Any, dict[int, list[Term]]] = {}  # for each path through the code

    def __call__(self, step: int, state: Mapping[str, Any]) -> Description:
        call = _Call(self._rule, self._options, step, state)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            first = call.run({}, {})
            if first.path not in self._unknown:
                self._unknown[first.path] = _find_unknown(call, first)
            return call.run({}, self._unknown[first.path])


def _find_unknown(call: _Call, first: Description) -> dict[int, list[Term]]:
    unknown: dict[int, list[Term]] = {}
    for leaf, value in call.inputs.items():
        moved: set[int] = set()
        for nudged in _near(value):
            with contextlib.suppress(Exception):  # the rule need not accept the nudged value
                moved.update(_moved(first, call.run({leaf: nudged}, {})))
        for position in moved:
            unknown.setdefault(position, []).append(leaf)
    return unknown


def _near(value: Any) -> tuple[Any, ...]:
    if isinstance(value, int):
        return value + 1, 2 * value, 2
    return (value * 0.99, value / 2) if value else (2**-10,)


def _moved(a: Description, b: Description) -> Iterator[int]:
    if a.path == b.path:
        pairs = enumerate(zip(a.log.numbers, b.log.numbers, strict=True))
        yield from (position for position, (x, y) in pairs if repr(x) != repr(y))


class _Call:
    def __init__(
        self, rule: Tracer, options: Mapping[str, Any], step: int, state: Mapping[str, Any]
    ) -> None:
        self.rule, self.options, self.step = following_math(rule, {}), options, step
        self.state = {n: rule.starts[n].resolve(options) for n in rule.scalar_names} | {**state}
        self.inputs: dict[Term, Any] = {}  # each scalar that the rule is given, once it has run
        self.function, self.rule.function = self.rule.function, self._keep_result

    def _keep_result(self, *arguments: Any, **keywords: Any) -> Any:
        self.returned = self.function(*arguments, **keywords)
        return self.returned

    def run(self, nudged: Mapping[Term, Any], unknown: Mapping[int, list[Term]]) -> Description:
        log = Log(unknown)

        def quantity(value: Any, *name: Any) -> Any:
            if not is_scalar(value) or isinstance(value, bool | np.bool_):
                return value
            leaf = term(*name)
            self.inputs[leaf] = value
            return Quantity(nudged.get(leaf, value), leaf, log)

        options = {
            name: tuple(quantity(part, "option", name, n) for n, part in enumerate(value))
            if type(value) in (tuple, list)
            else quantity(value, "option", name, None)
            for name, value in self.options.items()
        }
        numbers = {n: quantity(self.state[n], "scalar state", n) for n in self.rule.scalar_names}
        trace = self.rule.trace(options, quantity(self.step, "step"), self.state | numbers)

        values = [term("param"), term("grad"), *(term("state", name) for name in trace.arrays)]
        values += map(log.term_of, trace.scalars)
        for operation, arguments in trace.program.lines:
            values.append(term(operation, *(values[n] for n in arguments)))
        new = {
            name: values[n] for name, n in zip(trace.arrays, trace.program.results[1:], strict=True)
        }
        returned = dict(zip(self.rule.starts, self.rule.checked(self.returned)[1:], strict=True))
        new |= {name: log.term_of(returned[name]) for name in numbers}
        changed = [name for name in returned if name in new and new[name].arguments != (name,)]
        return Description(trace, values, {name: new[name] for name in changed}, log)
