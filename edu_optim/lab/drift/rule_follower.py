"""Repeats each step of a rule-based optimizer in float64, on the same gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import kernels
from ...autograd import SparseGrad, Tensor
from ...formats import Precision, float64
from ...kernels import Batch, Job, Rows
from ...optim import RuleOptimizer
from ...optim.rule_optimizer import Planned
from ...optim.slots import Slots
from ...optim.sparse import merged
from ...rules import Trace
from ..reading import format_of, read, read_slices, values_of, widened
from .track import Shadow, Track, decay_options

if TYPE_CHECKING:
    from .monitor import DriftMonitor

EXACT = Precision()


class RuleFollower:
    """Takes each step's plan, and runs its programs again on float64 arrays.

    An elementwise rule can be run on any sample of the elements. One that needs norms or
    matrices has a `_prepare` method, and is run on a whole copy.
    """

    method = "_apply"

    def __init__(self, monitor: DriftMonitor, optimizer: RuleOptimizer) -> None:
        self.monitor, self.optimizer = monitor, optimizer
        self.is_elementwise = optimizer._prepare is None
        self.left: dict[Track, Mapping[str, Any]] = {}  # the state arrays after the last step

    def __call__(self, apply: Callable[[list[Planned]], None], plan: list[Planned]) -> None:
        tracks, batches = [], []
        with np.errstate(all="ignore"):
            for planned in plan:
                values = self.optimizer._find(planned.members[0][0])[1]._checked or {}
                no_decay = decay_options(values)
                for job, (param, slots) in zip(planned.batch.jobs, planned.members, strict=True):
                    track = self.monitor._track(param, slots.precision, self.is_elementwise)
                    batches += self._plan_shadows(
                        track, planned.trace, job, slots, values, no_decay
                    )
                    tracks.append((track, slots))
        apply(plan)
        with np.errstate(all="ignore"):
            kernels.run(batches)
            for track, slots in tracks:
                self.left[track] = slots.arrays
                track.after_step(self.monitor.steps, slots.extra, slots.arrays)

    def _plan_shadows(
        self,
        track: Track,
        real: Trace,
        job: Job,
        slots: Slots,
        values: dict[str, Any],
        no_decay: dict[str, float],
    ) -> list[Batch]:
        optimizer, param = self.optimizer, track.param
        self._synchronize(track, slots, bool(no_decay))

        grad: Any = job.grad if param._grad is None else param._grad
        format = format_of(values_of(grad)) or float64
        if self.is_elementwise:
            seen, sampled, rows = _sampled_gradient(job, track)
        else:
            grad = widened(param)
            seen = read(values_of(grad))
        track.before_step(slots.extra, seen, format)

        batches = []
        for shadow, changes in zip(track.shadows, ({}, no_decay), strict=False):
            own, trace = shadow.slots, real
            own.step = slots.step
            needs_options = changes or own.names != trace.arrays or not self.is_elementwise
            options = optimizer._rule_options({**values, **changes}) if needs_options else {}
            if not self.is_elementwise:
                shadow.param._grad = grad
                direction, options, own = self._prepare(param, shadow, options)
                trace = optimizer._call_rule(options, own).trace
            elif changes:
                own.numbers = slots.numbers
                trace = optimizer._call_rule(options, own).trace
            if own.names != trace.arrays:
                own = optimizer._with_operands(own, trace.arrays, options)
            batch = Batch(trace.program, trace.scalars, own.storage, 0, 1, [])
            if not self.is_elementwise:
                sampled, rows = _whole_gradient(param, direction, batch, values["sparse"])
            batch.jobs.append(Job(own.data, sampled, own.operands, None, 0, rows))
            batches.append(batch)
            own.numbers = own.numbers | trace.numbers
            shadow.slots, shadow.state = own, own.arrays
        return batches

    def _prepare(self, param: Tensor, shadow: Shadow, options: dict[str, Any]) -> Any:
        """Do the optimizer's array work on a shadow, which for now takes its parameter's place."""
        optimizer, twin = self.optimizer, shadow.param
        optimizer._places[twin] = optimizer._find(param)
        try:
            return optimizer._prepare(twin, twin._grad, shadow.slots, options)
        finally:
            optimizer._places.pop(twin, None)

    def _synchronize(self, track: Track, slots: Slots, has_decay: bool) -> None:
        """Start the shadows from the run's state, at first and whenever that has been replaced."""
        if not track.shadows:
            track.begin(slots.extra)
        if has_decay and len(track.shadows) == 1:
            track.add_shadow(track.shadows[0].value)
        kept = self.optimizer._slots.get(track.param)
        arrays, left = kept.arrays if kept else {}, self.left.get(track, {})
        is_same = arrays is left or (
            arrays.keys() == left.keys() and all(arrays[name] is left[name] for name in left)
        )
        kept_format = kept.storage.state if kept else None
        for shadow in track.shadows:
            if shadow.slots is None or not is_same:
                shadow.slots = Slots.empty(shadow.param, EXACT)
                shadow.slots.numbers = kept.numbers if kept else {}
                for name, array in arrays.items():
                    shape = array.shape if track.index is None else track.index.shape
                    shadow.slots.arrays[name] = read(array, track.index, kept_format).reshape(shape)


def _sampled_gradient(job: Job, track: Track) -> tuple[Any, Any, Rows | None]:
    """The chosen elements' gradients that are there, and the same as a Job takes them."""
    index = track.index
    if job.rows is None:
        grad = read(job.grad, index, track.format)
        return grad, grad, None
    listed, grad = read_slices(job.grad, job.rows, job.param.size, index)
    count = job.param.size if index is None else index.size
    return grad, grad, Rows(listed, count, 1, job.rows.lazy)


def _whole_gradient(param: Tensor, grad: Any, batch: Batch, sparse: Any) -> tuple[Any, Rows | None]:
    if isinstance(grad, SparseGrad):
        return merged(param, grad, 0, batch, sparse)
    return grad._data, None
