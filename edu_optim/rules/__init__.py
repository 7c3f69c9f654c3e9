"""Update formulas, and the tracer that turns one into a Program."""

from .program import OPERATIONS, Line, Program
from .rule import Array, Rule, rule, tracer_of
from .symbol import TraceError, is_scalar
from .tracer import Start, Trace, Tracer
from .zero import ignores_zero_gradient

__all__ = [
    "OPERATIONS",
    "Array",
    "Line",
    "Program",
    "Rule",
    "Start",
    "Trace",
    "Tracer",
    "TraceError",
    "ignores_zero_gradient",
    "is_scalar",
    "rule",
    "tracer_of",
]
