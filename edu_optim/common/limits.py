"""The values that an option may take."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple


class Limit(NamedTuple):
    allows: Callable[[Any], bool]
    wanted: str  # completes "It must be ..."


def number(test: Callable[[Any], bool], wanted: str) -> Limit:
    return Limit(lambda x: isinstance(x, numbers.Real) and math.isfinite(x) and test(x), wanted)


def several(wanted: str, *parts: Limit) -> Limit:
    """A tuple, with a limit for each of its parts."""
    return Limit(
        lambda x: (
            isinstance(x, tuple)
            and len(x) == len(parts)
            and all(limit.allows(part) for limit, part in zip(parts, x, strict=True))
        ),
        wanted,
    )


def pair(limit: Limit) -> Limit:
    return several(f"a pair, each {limit.wanted}", limit, limit)


def one_of(*choices: Any) -> Limit:
    return Limit(lambda x: x in choices, " or ".join(map(repr, choices)))


def optional(limit: Limit) -> Limit:
    return Limit(lambda x: x is None or limit.allows(x), f"None or {limit.wanted}")


FINITE = number(lambda x: True, "a finite number")
NON_NEGATIVE = number(lambda x: x >= 0, "a finite number, 0 or more")
POSITIVE = number(lambda x: x > 0, "a finite number above 0")
FRACTION = number(lambda x: 0 <= x <= 1, "a number from 0 to 1")
BETA = number(lambda x: 0 <= x < 1, "a number from 0 up to, but not including, 1")
COUNT = Limit(lambda x: type(x) is int and x > 0, "a whole number above 0")
FLAG = Limit(lambda x: x in (True, False), "True or False")

# What PyTorch's option names mean in most of its optimizers.
STANDARD = {
    "lr": NON_NEGATIVE,
    "eps": NON_NEGATIVE,
    "weight_decay": NON_NEGATIVE,
    "momentum": NON_NEGATIVE,
    "dampening": FINITE,
    "lr_decay": NON_NEGATIVE,
    "initial_accumulator_value": NON_NEGATIVE,
    "alpha": FRACTION,
    "rho": FRACTION,
    "momentum_decay": NON_NEGATIVE,
    "eps_root": NON_NEGATIVE,
    "betas": pair(BETA),
    "nesterov": FLAG,
    "centered": FLAG,
    "amsgrad": FLAG,
    "maximize": FLAG,
    "decoupled_weight_decay": FLAG,
}
