"""Storage: a Precision applied to one parameter's format, with nothing left open."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from .format import Format, as_format, float32
from .precision import Precision, Rounding, Update

EXTRA_NAMES = {"master": "master", "kahan": "remainder"}  # an update -> its key in the state


@dataclass(frozen=True, eq=False)
class Storage:
    """Equal ones are the same object, so that they compare quickly.

    The *extra* array is the master copy or the Kahan remainder, if the policy has one.
    """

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
        state_rounding = precision.state_rounding or precision.rounding
        return _one_of_each(
            format,
            state,
            precision.update if format.is_narrow else "direct",
            precision.rounding if format.is_narrow else "nearest",
            state_rounding if state != format.wide else "nearest",
            format.is_narrow and precision.arithmetic == "stepwise",
        )

    @functools.cached_property
    def wide(self) -> Format:
        return self.param.wide

    @functools.cached_property
    def extra(self) -> Format:
        return float32 if self.update == "master" else self.param

    @functools.cached_property
    def extra_name(self) -> str | None:
        return EXTRA_NAMES.get(self.update)

    @functools.cached_property
    def is_random(self) -> bool:
        return "stochastic" in (self.rounding, self.state_rounding)

    @property
    def steady_rounding(self) -> Rounding:
        """For a number that is rounded once, not at each step, and so never stochastically."""
        return "nearest" if self.rounding == "stochastic" else self.rounding

    def __reduce__(self) -> tuple[Any, ...]:
        return _one_of_each, tuple(getattr(self, name) for name in self.__dataclass_fields__)


@functools.cache
def _one_of_each(*fields: Any) -> Storage:
    return Storage(*fields)
