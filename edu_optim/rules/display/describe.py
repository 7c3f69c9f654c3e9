"""One call of a rule, with a Term for every value in it: what the displays are printed from."""

from __future__ import annotations

import copy
import functools
import math
import types
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..symbol import is_scalar
from ..tracer import Tracer
from .quantity import Log, Quantity
from .terms import Term, term

# These return a bare number, whatever they are given, so the rule gets stand-ins for them.
NAMES: dict[Any, str] = {min: "minimum", max: "maximum", math.pow: "power", math.fabs: "absolute"}
for _name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "floor", "ceil"):
    NAMES[getattr(math, _name)] = _name


class Description(NamedTuple):
    conditions: tuple[Term, ...]  # under which the rule takes this path
    scalars: list[tuple[Any, Term]]  # of the Program: each value, and how it was worked out
    state: dict[str, Term]  # the new value of all state that changes, in the rule's order
    param: Term


def describe(
    rule: Tracer, options: Mapping[str, Any], step: int, state: Mapping[str, Any]
) -> Description:
    log = Log()

    def quantity(value: Any, *name: Any) -> Any:
        is_number = is_scalar(value) and not isinstance(value, bool | np.bool_)
        return Quantity(value, term(*name), log) if is_number else value

    given = {
        name: tuple(quantity(part, "option", name, n) for n, part in enumerate(value))
        if type(value) in (tuple, list)
        else quantity(value, "option", name, None)
        for name, value in options.items()
    }
    numbers = {
        name: quantity(state.get(name, rule.starts[name].resolve(options)), "scalar state", name)
        for name in rule.scalar_names
    }
    rule = Tracer(_with_stand_ins(rule.function, log, {}))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        trace = rule.trace(given, quantity(step, "step"), {**state, **numbers})

    scalars = [(scalar, log.term_of(scalar)) for scalar in trace.scalars]
    values = [term("param"), term("grad"), *(term("state", name) for name in trace.arrays)]
    values += [value for _, value in scalars]
    for operation, arguments in trace.program.lines:
        values.append(term(operation, *(values[n] for n in arguments)))
    param, *arrays = (values[n] for n in trace.program.results)
    new = dict(zip(trace.arrays, arrays, strict=True))
    new |= {name: log.term_of(number) for name, number in trace.numbers.items()}
    changed = {n: new[n] for n in rule.starts if n in new and new[n].arguments != (n,)}
    return Description(tuple(log.conditions), scalars, changed, param)


def _with_stand_ins(value: Any, log: Log, seen: dict[int, Any]) -> Any:
    """What a rule sees in place of `value`. The user's own functions are copied, never changed."""
    log.literals.add(id(value))
    if value is math:
        return types.SimpleNamespace(
            **{k: _with_stand_ins(x, log, seen) for k, x in vars(math).items()}
        )
    if isinstance(value, types.BuiltinFunctionType) and value in NAMES:
        return functools.partial(_follow, value, log)
    if id(value) in seen:
        return seen[id(value)]
    if isinstance(value, types.FunctionType):
        names, code = {"min": min, "max": max, **value.__globals__}, value.__code__
        twin = seen[id(value)] = types.FunctionType(
            code, names, None, value.__defaults__, value.__closure__
        )
        twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, value.__dict__
        log.literals.update(map(id, code.co_consts))
        names |= {n: _with_stand_ins(names[n], log, seen) for n in code.co_names if n in names}
    elif isinstance(getattr(value, "_tracer", None), Tracer):  # a rule that this one calls
        seen[id(value)] = copy.copy(value)
        seen[id(value)].__wrapped__ = _with_stand_ins(value.__wrapped__, log, seen)
    return seen.get(id(value), value)


def _follow(function: Callable[..., Any], log: Log, *operands: Any, **keywords: Any) -> Any:
    is_constant = not log.escaped and Quantity not in map(type, operands)
    if keywords or is_constant or not all(map(is_scalar, operands)):
        return function(*operands, **keywords)
    return log.apply(NAMES[function], function, *operands)
