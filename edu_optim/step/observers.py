"""How a step is watched from outside."""

from __future__ import annotations

from typing import Protocol

from .plan import Plan


class Observer(Protocol):
    """It may read a plan's arrays, and must not write to them."""

    def before(self, plan: Plan) -> None:
        """The arrays still hold their old values."""

    def after(self, plan: Plan) -> None:
        """They hold the new ones."""
