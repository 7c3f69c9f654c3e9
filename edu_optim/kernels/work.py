"""What an optimizer hands to an executor."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..formats import Format, Precision, Rounding, Update, as_format
from ..rules import Program

# Each stored array, and each line under stepwise arithmetic, has a random stream of its own.
# An array's stream is its number in the Program. The gradient is never stored, so the Kahan
# remainder takes its number.
PARAM_STREAM, REMAINDER_STREAM, MERGE_STREAM, FIRST_LINE_STREAM = 0, 1, 63, 64


@dataclass(frozen=True, eq=False)
class Storage:
    """A Precision applied to one parameter's format, with nothing left open."""

    param: Format
    state: Format
    update: Update
    rounding: Rounding
    state_rounding: Rounding
    stepwise: bool

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def of(format: Format, precision: Precision) -> Storage:
        """A parameter that is as wide as its arithmetic loses nothing, and is updated directly."""
        state = as_format(precision.state_dtype or format.wide)
        if state.bits > format.wide.bits:
            raise ValueError(
                f"state_dtype={state} has no use for a {format} parameter, whose update is "
                f"computed in {format.wide}. Leave state_dtype out, or make the parameter float64."
            )
        is_narrow, narrow_state = format.is_narrow, state != format.wide
        return _one_of_each(
            param=format,
            state=state,
            update=precision.update if is_narrow else "direct",
            rounding=precision.rounding if is_narrow else "nearest",
            state_rounding=(precision.state_rounding or precision.rounding)
            if narrow_state
            else "nearest",
            stepwise=is_narrow and precision.arithmetic == "stepwise",
        )

    @property
    def wide(self) -> Format:
        return self.param.wide

    @functools.cached_property
    def is_random(self) -> bool:
        return "stochastic" in (self.rounding, self.state_rounding)

    @property
    def gaps_per_binade(self) -> float:
        """2**exponent over the most that storing a value with that exponent can change it by."""
        return (2 if self.rounding == "nearest" else 1) / self.param.eps


_one_of_each = functools.cache(Storage)  # so that Storages compare, quickly, by identity


class Rows(NamedTuple):
    """Where a sparse gradient's slices lie, in a parameter seen as (outer, height, width)."""

    ids: Any  # int64, ascending, without repeats, all below `height`
    height: int
    width: int
    lazy: bool  # True leaves the other slices alone; False updates them with a zero gradient


class Job(NamedTuple):
    """One parameter's arrays, all C-contiguous and in their storage dtypes."""

    param: Any
    grad: Any  # in the parameter's format or in its wide one; always wide when `rows` is given
    state: tuple[Any, ...]
    extra: Any  # the master copy, the Kahan remainder, or None
    position: int  # of the parameter in its optimizer, so that each has its own random bits
    rows: Rows | None


class Batch(NamedTuple):
    """Parameters that are updated by the same arithmetic."""

    program: Program
    scalars: list[float]  # already rounded, if the arithmetic is stepwise
    storage: Storage
    seed: int
    step: int
    jobs: list[Job]
