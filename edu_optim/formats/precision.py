"""Precision: where an optimizer keeps its numbers, and how it rounds them."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Literal, TypeAlias

from ..common.limits import check_choice
from .format import FormatLike, as_format
from .random import check_seed

Update: TypeAlias = Literal["direct", "master", "kahan"]
Rounding: TypeAlias = Literal["nearest", "truncate", "stochastic", "ceil", "floor"]
Arithmetic: TypeAlias = Literal["wide", "stepwise"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Precision:
    """How an optimizer treats parameters that are narrower than float32.

    Args:
        update: "direct" rounds the new value into the parameter. "master" has the rule read and
            write a float32 copy. "kahan" keeps what rounding left over in a second array of the
            parameter's format, and adds it back at the next step.
        rounding: "nearest" (ties to even), "truncate", "stochastic", "ceil" or "floor".
        arithmetic: "wide" computes in float32 and rounds once, on store. "stepwise" rounds each
            scalar and each operation's result to the parameter's format.
        state_dtype: The format of the optimizer's state. None is float32, or float64 for a
            float64 parameter.
        state_rounding: How narrow state is rounded. None is the same as `rounding`.
        seed: The seed of stochastic rounding. None draws one from the generator that
            `eo.manual_seed` sets; it is then saved with the optimizer.

    >>> Precision(update="kahan", state_dtype="bfloat16")
    Precision(update='kahan', state_dtype=bfloat16)
    """

    update: Update = "direct"
    rounding: Rounding = "nearest"
    arithmetic: Arithmetic = "wide"
    state_dtype: FormatLike | None = None
    state_rounding: Rounding | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        check_choice("update", self.update, Update)
        check_choice("rounding", self.rounding, Rounding)
        check_choice("arithmetic", self.arithmetic, Arithmetic)
        if self.seed is not None:
            object.__setattr__(self, "seed", check_seed(self.seed))
        if self.state_dtype is not None:
            object.__setattr__(self, "state_dtype", as_format(self.state_dtype))
        if self.state_rounding is not None:
            check_choice("state_rounding", self.state_rounding, Rounding)
            if self.state_dtype is None and self.state_rounding != "nearest":
                raise ValueError(
                    f"state_rounding={self.state_rounding!r} has nothing to round: the state is "
                    "as wide as the arithmetic. Set state_dtype too, such as eo.bfloat16."
                )
        if self.arithmetic == "stepwise" and self.update != "direct":
            raise ValueError(
                f"update={self.update!r} keeps the low bits of a result, and "
                "arithmetic='stepwise' has rounded them away by then. Use arithmetic='wide' or "
                "update='direct'."
            )

    def __repr__(self) -> str:
        values = ((field, getattr(self, field.name)) for field in fields(self))
        chosen = (f"{field.name}={value!r}" for field, value in values if value != field.default)
        return f"Precision({', '.join(chosen)})"
