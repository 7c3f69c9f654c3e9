"""Number formats and precision policies."""

from ..common.limits import check_choice
from .format import (
    FORMAT_OF_DTYPE,
    Format,
    FormatLike,
    as_format,
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
)
from .precision import Arithmetic, Precision, Rounding, Update
from .random import check_seed, draw_seed, generator, manual_seed

__all__ = [
    "FORMAT_OF_DTYPE",
    "Arithmetic",
    "Format",
    "FormatLike",
    "Precision",
    "Rounding",
    "Update",
    "as_format",
    "bfloat16",
    "check_choice",
    "check_seed",
    "draw_seed",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "generator",
    "manual_seed",
]
