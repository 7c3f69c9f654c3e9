"""The coming step, worked out for one element without being taken."""

from __future__ import annotations

import copy
import inspect
import math
import warnings
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from ...autograd import Tensor
from ...formats import Format, generator
from ...kernels import Batch, Job
from ...kernels.device import to_host
from ...kernels.reference.executor import evaluate
from ...rules import tracer_of
from ...rules.display.describe import Describer
from ...rules.display.text import operation_text, term_text
from ..rule_optimizer import Planned, RuleOptimizer
from ..slots import EXTRA_NAMES, Slots
from .exact import Line, exact_result, line


def _plan_aside(
    optimizer: RuleOptimizer, param: Tensor
) -> tuple[Planned, Mapping[str, Any], Slots]:
    """Plan the step on a stand-in. Also returns the options and slots that the rule was given."""
    twin: Any = copy.copy(optimizer)
    twin._warned = set(optimizer._warned)
    calls = []

    def call_rule(options: Mapping[str, Any], slots: Slots) -> Planned:
        calls.append((options, slots))
        return type(optimizer)._call_rule(twin, options, slots)

    twin._call_rule = call_rule
    random = generator().bit_generator
    saved = random.state  # the step may have a seed still to draw
    try:
        with warnings.catch_warnings(action="ignore"):
            (planned,) = twin._plan(only={param})
    finally:
        random.state = saved
        del twin._call_rule
    return planned, *calls[-1]


class Rehearsal:
    """One element's way through the NumPy executor, and a name for each value on it."""

    def __init__(self, optimizer: RuleOptimizer, param: Tensor, flat: int) -> None:
        planned, options, self.slots = _plan_aside(optimizer, param)
        self.trace, self.batch, self.storage = planned.trace, planned.batch, planned.batch.storage
        self.is_whole = optimizer._prepare is not None
        self.job = job = _on_host(self.batch)
        self.outcome = evaluate(self.batch, job, np.array([flat]))
        self.values = [value.item() for value in self.outcome.values]
        # Each scalar, and each operation's result, is rounded to this
        self.arithmetic = self.storage.param if self.storage.stepwise else self.storage.wide

        rows = job.rows
        self.is_listed = rows is None or flat // rows.width % rows.height in rows.ids
        self.is_skipped = rows is not None and rows.lazy and not self.is_listed

        public = {name: key for key, name in optimizer._state_names.items()}
        self.state_names = [public.get(name, name) for name in self.trace.arrays]
        self.extra_name = EXTRA_NAMES[self.storage.update]
        arrays = dict(
            zip([*self.state_names, self.extra_name], [*job.state, job.extra], strict=True)
        )
        self.before = float(job.param.reshape(-1)[flat])
        self.state_before = {k: float(a.reshape(-1)[flat]) for k, a in arrays.items() if k}

        self.param_name, grad_name = list(inspect.signature(optimizer.rule.__wrapped__).parameters)[
            :2
        ]
        self.names = [self.param_name, grad_name, *self.state_names]
        self._taken = {*self.names, *options}
        if self.extra_name:
            self.names[0] = self._new_name("value")
        self.sources = self._scalar_sources(optimizer, options)
        named: dict[tuple[str, float], str] = {}
        for source, scalar in zip(self.sources, self.trace.scalars, strict=True):
            if (source, scalar) not in named:
                named[source, scalar] = self._new_name("c") if " " in source else source
            self.names.append(named[source, scalar])
        self.names += [self._new_name("x") for _ in self.trace.program.lines]

    def _new_name(self, stem: str) -> str:
        names = (f"{stem}{n}" for n in range(1, len(self._taken) + 2))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name

    def _scalar_sources(self, optimizer: RuleOptimizer, options: Mapping[str, Any]) -> list[str]:
        """How each scalar is worked out, or just its value if a second call does not repeat it."""
        plain = [repr(float(scalar)) for scalar in self.trace.scalars]
        try:
            step, state = optimizer._step_number(self.slots), self.slots.arrays | self.slots.numbers
            again = Describer(tracer_of(optimizer.rule), options)(step, state)
        except Exception:  # the rule insists on real floats, say
            return plain
        program = self.trace.program
        if [repr(float(scalar)) for scalar in again.trace.scalars] != plain:
            return plain
        return [term_text(value) for value in again.values[program.arrays : program.first_line]]

    def inputs(self) -> list[Line]:
        storage = self.storage

        def read(name: str, value: float, format: Format) -> Line:
            return Line(name, "", value, value, format, 0.0)

        grad_format = storage.wide if self.job.grad.dtype == storage.wide.storage else storage.param
        lines = [read(self.param_name, self.before, storage.param)]
        lines.append(read(self.names[1], self.values[1], grad_format))
        lines += [read(n, value, self._format_of(n)) for n, value in self.state_before.items()]
        if self.extra_name and not self.is_skipped:
            lines.append(self._whole_value(self.state_before[self.extra_name]))
        return lines

    def _whole_value(self, extra: float) -> Line:
        """What the rule sees as the parameter."""
        source: str = "master"
        exact: Any = extra
        if self.storage.update == "kahan":
            source, exact = (
                f"{self.param_name} + remainder",
                exact_result("add", self.before, extra),
            )
        row = line(self.names[0], source, exact, self.values[0], self.storage.wide)
        if abs(row.error) <= 0.5:
            return row
        source = f"{self.param_name} ({self.extra_name} is out of date)"
        return line(self.names[0], source, self.before, self.values[0], self.storage.wide)

    def _format_of(self, key: str) -> Format:
        formats = {"master": self.storage.wide, "remainder": self.storage.param}
        return formats.get(key, self.storage.state)

    def scalars(self) -> list[Line]:
        lines = {}
        pairs = zip(self.sources, self.trace.scalars, strict=True)
        for number, (source, exact) in enumerate(pairs, start=self.trace.program.arrays):
            name, expression = self.names[number], "" if self.names[number] == source else source
            lines[name] = line(name, expression, float(exact), self.values[number], self.arithmetic)
        return list(lines.values())

    def operations(self) -> list[Line]:
        program = self.trace.program
        return [
            line(
                self.names[number],
                operation_text(operation, [self.names[n] for n in arguments]),
                exact_result(operation, *(self.values[n] for n in arguments)),
                self.values[number],
                self.arithmetic,
            )
            for number, (operation, arguments) in enumerate(program.lines, start=program.first_line)
        ]

    def stores(self) -> list[Line]:
        """The state, any master or remainder, and last the parameter."""
        outcome, (new, *new_state) = self.outcome, self.trace.program.results
        lines = [
            line(name, self.names[n], self.values[n], stored.item(), self.storage.state)
            for name, n, stored in zip(self.state_names, new_state, outcome.state, strict=True)
        ]
        source, value, after = self.names[new], self.values[new], outcome.param.item()
        if self.extra_name and outcome.extra is not None:
            text, exact = source, exact_result("add", value, 0.0)
            if self.storage.update == "kahan":
                text, exact = (
                    f"{source} - new {self.param_name}",
                    exact_result("subtract", value, after),
                )
            format = self._format_of(self.extra_name)
            lines.append(line(self.extra_name, text, exact, outcome.extra.item(), format))
        return [*lines, line(self.param_name, source, value, after, self.storage.param)]

    def notes(self, after: float) -> list[str]:
        if self.is_skipped:
            return ["The sparse gradient does not list this element, and the step leaves it alone."]
        notes = []
        if not self.is_listed:
            notes.append("The sparse gradient does not list this element, so its gradient is 0.")
        elif self.job.rows is not None:
            notes.append("The gradient is the sum of the sparse slices that list this element.")
        if self.is_whole:
            notes.append("The work on the whole tensor comes first, and is not shown.")
        return notes + self._verdict(after)

    def _verdict(self, after: float) -> list[str]:
        """The change before the last operation is rounded, against the change that is stored."""
        program, start = self.trace.program, self.values[0]
        last = program.results[0] - program.first_line
        wanted: Any = self.values[program.results[0]]
        if last >= 0:
            operation, arguments = program.lines[last]
            wanted = exact_result(operation, *(self.values[n] for n in arguments))
        if not all(map(math.isfinite, (start, wanted, after))) or wanted == start:
            return []
        change = float(Fraction(wanted) - Fraction(start))
        ulps = abs(change) / float(self.storage.param.spacing(start))
        moved = f"moves by {after - self.before:+.4g}" if after != self.before else "does not move"
        rest = f" The {self.extra_name} keeps track of the rest." if self.extra_name else ""
        return [f"The rule asks for {change:+.4g} ({ulps:.3g} ulp). The parameter {moved}.{rest}"]


def _on_host(batch: Batch) -> Job:
    (job,), storage = batch.jobs, batch.storage
    is_wide = job.grad.dtype == storage.wide.storage
    return job._replace(
        param=to_host(job.param, storage.param),
        grad=to_host(job.grad, storage.wide if is_wide else storage.param),
        state=tuple(to_host(array, storage.state) for array in job.state),
        extra=to_host(job.extra, storage.wide if storage.update == "master" else storage.param),
    )
