"""Repeats each step of a rule-based optimizer in float64, on the same gradients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ... import kernels
from ...autograd import SparseGrad, array_of
from ...formats import Precision, Storage, float64
from ...kernels import Batch, Job, Rows
from ...rules import Tracer
from ...step import Group, Plan, plan_step
from ...step.plan import completed
from ..reading import format_of, read, read_slices, values_of
from .books import Books
from .track import Shadow, Track, decay_options

EXACT = Storage.of(float64, Precision())


class RuleFollower:
    """An observer that runs each plan again on float64 arrays.

    An elementwise rule can be run on any sample of the elements. One that needs norms or
    matrices is run on a whole copy.
    """

    def __init__(self, books: Books) -> None:
        self.books = books
        self.left: dict[Track, Mapping[str, Any]] = {}  # the state arrays after the last step
        self.jobs: list[tuple[Track, Job]] = []  # of the step that is being taken
        self.batches: list[Batch] = []  # and the shadows' work in it

    @np.errstate(all="ignore")
    def before(self, plan: Plan) -> None:
        self.jobs, self.batches = [], []
        groups = dict.fromkeys(group for group, _ in plan.calls)
        given = {job.position: job for group in groups for job in group.jobs}
        for batch, (group, _) in zip(plan.batches, plan.calls, strict=True):
            no_decay = decay_options(group.options)
            for job in batch.jobs:
                origin: Any = job.origin or job  # the front end's, which knows its tensor
                track = self.books.track(origin.tensor, group.precision, group.prepare is None)
                self._synchronize(track, given[job.position], job.extra, bool(no_decay))
                grad, rows = self._take_gradient(
                    track, given[job.position] if group.prepare else job
                )
                for shadow, changes in zip(track.shadows, ({}, no_decay), strict=False):
                    twin = job.but(
                        param=array_of(shadow.param), storage=EXACT, state=shadow.state, extra=None,
                        grad=grad, gradient="wide" if rows is None else "sparse", rows=rows,
                    )  # fmt: skip
                    self._plan(shadow, twin, plan.tracer, batch, group, changes)
                self.jobs.append((track, job))

    @np.errstate(all="ignore")
    def after(self, plan: Plan) -> None:
        kernels.run(self.batches)
        for track, job in self.jobs:
            self.left[track] = job.state
            track.after_step(self.books.steps, job.extra, job.state)
        self.jobs, self.batches = [], []

    def _plan(
        self, shadow: Shadow, twin: Job, tracer: Tracer, real: Batch, group: Group, changes: Any
    ) -> None:
        """The rule is called again only if the real call cannot serve."""
        if changes or group.prepare:
            own = Group([twin], group.options | changes, Precision(), 0, group.step, group.prepare)
            (batch,) = plan_step(tracer, [own], warned={tracer.name}).batches
        else:
            batch = Batch(real.trace, real.trace.scalars, EXACT, twin.gradient, 0, real.step)
            batch.jobs.append(completed(twin, batch, tracer, group.options))
        shadow.state = batch.jobs[0].state
        self.batches.append(batch)

    def _synchronize(self, track: Track, job: Job, extra: Any, has_decay: bool) -> None:
        """Start the shadows from the run's state, at first and whenever that has been replaced."""
        known, left = len(track.shadows), self.left.get(track, {})
        if not known:
            track.begin(extra)
        if has_decay and len(track.shadows) == 1:
            track.add_shadow(track.shadows[0].value)
        is_same = left.keys() == job.state.keys() and all(job.state[n] is left[n] for n in left)
        for shadow in track.shadows[known if is_same else 0 :]:
            shadow.state = {
                name: read(array, track.index, job.storage.state).reshape(
                    array.shape if track.index is None else track.index.shape
                )
                for name, array in job.state.items()
            }
        track.take_edits(extra)

    def _take_gradient(self, track: Track, job: Job) -> tuple[Any, Rows | None]:
        """Tell the track of the gradient of its elements, and return that as a Job takes it."""
        own, rows = track.param.grad, None
        if job.rows is None:
            grad = read(job.grad, track.index, track.format)
            is_own = (
                own is not None and not isinstance(own, SparseGrad) and array_of(own) is job.grad
            )
        else:
            is_own = True
            listed, grad = read_slices(job, track.index)
            rows = Rows(listed, track.shadows[0].value.size, 1, job.rows.lazy)
        track.before_step(grad, format_of(values_of(own) if is_own else job.grad) or float64)
        return (grad if rows else grad.reshape(track.shadows[0].param.shape)), rows
