"""The shape of an option's value."""

from typing import Any


def parts(value: Any) -> tuple[Any, ...]:
    """An option such as `betas` has several parts, and each may have a schedule of its own."""
    return value if isinstance(value, tuple) else (value,)
