"""Link: a parameter and its state, as the plain arrays that a step takes.

`optimizer.state[param]` is the truth. A Link is only derived from it, and `is_current` is the one
check that says when to derive it again.
"""

from __future__ import annotations

import math
from typing import Any

from ...autograd import (
    SparseGrad,
    Tensor,
    array_of,
    clock,
    positions_of,
    wide_array,
    wrap,
    writes_of,
)
from ...formats import Precision
from ...kernels import Job, Rows, narrow
from .entries import Form
from .low_part import LowPart
from .parameters import label

put: Any = dict.__setitem__  # past the checks that a user's assignment gets


class Link:
    def __init__(self, form: Form, entries: dict[str, Any], low: LowPart | None) -> None:
        """`entries` must be in their `form` already."""
        self.form, self.entries, self.low = form, entries, low
        self.param, self.precision, self.storage = form.param, form.precision, form.storage
        self.array, self.writes = array_of(form.param), writes_of(form.param)
        self.joins: Any = None  # the optimizer's state, if `entries` is not in it yet
        self.counted_at = -1  # its position when the parameters were last checked together
        self.read()

    def read(self) -> None:
        entries, names = self.entries, self.form.names
        self.seen = {key: entries.get(key) for key in self.form.shapes}
        self.tensors = [(x, array_of(x)) for x in self.seen.values() if isinstance(x, Tensor)]
        own = [(names[key], value) for key, value in entries.items() if key in names]
        self.state = {name: array_of(x) for name, x in own if isinstance(x, Tensor)}
        self.numbers = {name: x for name, x in own if not isinstance(x, Tensor)}
        self.extra = None if self.low is None else array_of(self.low.extra)

    def is_current(self, entries: Any, precision: Precision) -> bool:
        if entries is not self.entries or precision is not self.precision:
            return False
        for key, value in self.seen.items():
            if entries.get(key) is not value:
                return False
        for tensor, array in self.tensors:
            if array_of(tensor) is not array:
                return False
        is_disturbed = self.low is not None and self.low.is_disturbed()
        return array_of(self.param) is self.array and not is_disturbed

    def job(self, grad: Any, position: int, lazy: bool) -> Job:
        """The parameter's part in the coming step."""
        param, rows, storage = self.array, None, self.storage
        if type(grad) is SparseGrad:
            ids, shape = positions_of(self.param, grad), param.shape[grad.axis :]
            rows = Rows(ids, shape[0], math.prod(shape[1:]), lazy)
            array = narrow(grad.values, storage.wide)
        elif grad.dtype is storage.param or grad.dtype == storage.param:
            array = array_of(grad)
        else:
            array = narrow(wide_array(grad), storage.wide)
        if rows is None and array.shape != param.shape:
            raise ValueError(
                f"The gradient of {label(self.param, position)} has shape {array.shape}, not "
                f"{param.shape}."
            )
        steps = self.seen["step"] or 0
        return Job(
            param, array, rows, storage, self.state, self.numbers, self.extra, steps, position, self
        )

    def keep(self, job: Job, step: int, numbers: dict[str, Any]) -> None:
        """Record that the job has run."""
        self.writes.time = next(clock)  # so that a graph which used the old values is refused
        self.seen["step"] = step
        put(self.entries, "step", step)
        if job.state is not self.state or job.extra is not self.extra or numbers:
            self.keep_new(job, numbers)
        if self.joins is not None:
            put(self.joins, self.param, self.entries)
            self.joins = None
        if self.low is not None:
            self.low.begin(self.param)

    def keep_new(self, job: Job, numbers: dict[str, Any]) -> None:
        storage = self.storage
        for key, name in self.form.names.items():
            if name in numbers:
                put(self.entries, key, float(numbers[name]))
            elif job.state.get(name) is not self.state.get(name):
                put(self.entries, key, wrap(job.state[name], storage.state))
        if job.extra is not self.extra:
            self.low = LowPart(wrap(job.extra, storage.extra), storage)
            put(self.entries, storage.extra_name, self.low.extra)
        self.read()

    def __reduce__(self) -> tuple[Any, ...]:
        return Link, (self.form, self.entries, self.low)
