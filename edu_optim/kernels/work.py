"""What a step is made of: a Job for each parameter, in Batches that share their arithmetic."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

from ..formats import Storage
from ..rules import Trace

# Each stored array, and each line under stepwise arithmetic, has a random stream of its own.
# An array's stream is its number in the Program. The gradient is never stored, so the Kahan
# remainder takes its number.
PARAM_STREAM, REMAINDER_STREAM, FIRST_STATE_STREAM = 0, 1, 2
MERGE_STREAM, FIRST_LINE_STREAM = 63, 64

Gradient: TypeAlias = Literal["narrow", "wide", "sparse"]  # narrow is the parameter's own format


class Rows(NamedTuple):
    """Where a sparse gradient's slices lie, in a parameter seen as (outer, height, width).

    An executor gets `ids` that ascend, without repeats, and slices in the wide format.
    """

    ids: Any  # int64, all below `height`
    height: int
    width: int
    lazy: bool  # True leaves the other slices alone; False updates them with a zero gradient


class Job:
    """One parameter, as plain arrays. All are C-contiguous, and in their storage dtypes."""

    def __init__(
        self,
        param: Any,
        grad: Any,
        rows: Rows | None,
        storage: Storage,
        state: dict[str, Any],
        numbers: dict[str, float],
        extra: Any,
        steps: int,
        position: int,
        owner: Any,
    ) -> None:
        self.param, self.storage = param, storage
        self.grad, self.rows = grad, rows  # with `rows`, `grad` holds only those slices
        self.state, self.numbers = state, numbers  # the rule's arrays, and its single numbers
        self.extra = extra  # the master copy or the Kahan remainder, if there is one yet
        self.steps = steps  # that this parameter has taken
        self.position = position  # in its optimizer, so that each has its own random bits
        self.owner = owner  # the front end's: see step/commit.py

    def but(self, **changes: Any) -> Job:
        """A copy with some fields replaced. The arrays are shared."""
        job = Job(
            self.param, self.grad, self.rows, self.storage, self.state, self.numbers, self.extra,
            self.steps, self.position, self.owner,
        )  # fmt: skip
        for name, value in changes.items():
            setattr(job, name, value)
        return job


class Batch:
    """Jobs that are updated by one call of the rule."""

    def __init__(
        self, trace: Trace, scalars: list[float], storage: Storage, gradient: Gradient, seed: int,
        step: int,
    ) -> None:  # fmt: skip
        self.trace, self.program = trace, trace.program
        self.scalars = scalars  # the trace's, but rounded if the arithmetic is stepwise
        self.storage, self.gradient = storage, gradient
        self.seed, self.step = seed, step  # with a job's position, they choose its random bits
        self.jobs: list[Job] = []

    def state_of(self, job: Job) -> list[Any]:
        """A job's state arrays, in the Program's order."""
        return [job.state[name] for name in self.trace.arrays]
