"""What the optimizers with PyTorch's names have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias, TypedDict

from ...common import limits
from ...formats import Precision
from ..rule_optimizer import RuleOptimizer
from ..sparse import Sparse

Number: TypeAlias = float | Callable[[int], float]  # or a schedule


class Common(TypedDict, total=False):
    """The keyword arguments that all of them take."""

    precision: Precision | None
    sparse: Sparse
    # The next three choose among PyTorch's implementations. We have one, so they do nothing.
    foreach: bool | None
    fused: bool | None
    capturable: bool
    differentiable: bool


class BuiltIn(RuleOptimizer):
    _limits: ClassVar[Mapping[str, limits.Limit]] = limits.STANDARD

    def _defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("differentiable"):
            raise ValueError("differentiable=True is not supported: a step is outside the graph.")
        ours = {key: value for key, value in given.items() if key not in Common.__annotations__}
        return super()._defaults(ours)


def arguments(names: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments of a constructor, from its `locals()`."""
    skipped = ("self", "params", "common", "__class__")
    return {key: value for key, value in names.items() if key not in skipped} | names["common"]
