"""Planning a step: call the rule, and lay out its work. An error here has changed nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ..common.warn import warn
from ..formats import Precision
from ..kernels import filled
from ..kernels.work import Batch, Job, layout_of
from ..rules.tracer import Tracer
from .extra import new_extra
from .sparse import merged
from .stepwise import round_scalars, warn_if_ruined

# For an update that is not elementwise: (job, options, step, seed) -> the job and the options that
# the rule is then given. See whole.py.
Prepare: TypeAlias = Callable[[Job, dict[str, Any], int, int], tuple[Job, dict[str, Any]]]


class Group:
    """Parameters that share their options."""

    def __init__(
        self, jobs: list[Job], options: dict[str, Any], precision: Precision, seed: int,
        step: int | None = None, prepare: Prepare | None = None,
    ) -> None:  # fmt: skip
        self.jobs, self.options = jobs, options  # `options` are the rule's keyword arguments
        self.precision, self.seed = precision, seed
        self.step = step  # what the rule is told; None lets each parameter count for itself
        self.prepare = prepare

    def step_of(self, job: Job) -> int:
        return job.steps + 1 if self.step is None else self.step


class Plan:
    """All that a step will do. A job that needed something new is a copy of its group's."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.batches: list[Batch] = []
        self.calls: list[tuple[Group, dict[str, Any]]] = []  # each batch's group and options


def plan_step(tracer: Tracer, groups: list[Group], warned: set[Any]) -> Plan:
    """Sort the jobs into batches. `warned` remembers the warnings that have been given."""
    plan = Plan(tracer)
    for group in groups:
        batches: dict[Any, Batch] = {}  # jobs share a call if the rule could not tell them apart
        last = None
        for job in group.jobs:
            options = group.options
            if group.prepare is not None:
                job, options = group.prepare(job, options, group.step_of(job), group.seed)
                batches, last = {}, None
            if last is None or not are_alike(job, last):  # neighbours mostly are
                key = job.steps, job.gradient, job.layout or layout_of(job)
                if key not in batches:
                    batches[key] = call_rule(tracer, group, job, options, warned)
                    plan.batches.append(batches[key])
                    plan.calls.append((group, options))
                batch = batches[key]
                ready = completed(job, batch, tracer, options)
                last, job = job if ready is job else None, ready
            batch.jobs.append(job)
    return plan


def are_alike(a: Job, b: Job) -> bool:
    """A quick test. If it says no, they may still be."""
    is_same = a.layout is not None and a.layout is b.layout
    return is_same and a.gradient is b.gradient and a.steps == b.steps


def call_rule(
    tracer: Tracer, group: Group, job: Job, options: dict[str, Any], warned: set[Any]
) -> Batch:
    """The batch, still empty, of all jobs that are like this one."""
    storage = job.storage
    trace = tracer.trace(options, group.step_of(job), job.state | job.numbers)
    scalars = trace.scalars
    if storage.stepwise:
        scalars = round_scalars(scalars, storage)
        warn_if_ruined(trace.scalars, scalars, storage, options, not job.steps, warned)
    if trace.program.adds_comparisons and tracer.name not in warned:
        warn(
            f"{tracer.name} adds one comparison to another. In a rule each is 1.0 or 0.0, so the "
            "sum can be 2. On plain arrays NumPy takes + for `or`, which gives 1. To get the same "
            "from both, write `a | b` for that, or `1.0 * a + b` for the sum."
        )
        warned.add(tracer.name)
    seed = group.seed if storage.is_random else 0
    return Batch(trace, scalars, storage, job.gradient, seed, job.steps + 1)


def completed(job: Job, batch: Batch, tracer: Tracer, options: dict[str, Any]) -> Job:
    """The job with all that the kernels need. State that is new holds its starting value."""
    trace = batch.trace
    for name in trace.arrays:
        if name not in job.state:
            start = tracer.starts[name].resolve(options) or 0
            job = job.but(state=job.state | {name: filled(job.param, start, job.storage.state)})
    if job.extra is None and job.storage.update != "direct":
        job = job.but(extra=new_extra(job.param, job.storage))
    return job if job.rows is None else merged(job, batch)
