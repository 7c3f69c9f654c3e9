"""Terms, and the numbers that carry them: how a scalar was worked out, not just its value."""

from __future__ import annotations

import copy
import math
import operator
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..symbol import is_scalar
from ..tracer import Tracer


class Term:
    """A node of a formula. `term` makes them, so that equal terms are the same object.

    The arguments of an operation are terms. The leaves are ("param"), ("grad"), ("step"),
    ("option", name, position in a tuple or None), ("state", name), ("scalar state", name) and
    ("number", value). ("unknown", n, *terms) is a number that depends on the terms, in a way
    that could not be followed.
    """

    def __init__(self, operation: str, arguments: tuple[Any, ...]) -> None:
        self.operation, self.arguments = operation, arguments
        self.parts: list[Term] = [part for part in arguments if isinstance(part, Term)]
        self.size: int = 1 + sum(part.size for part in self.parts)
        self.kinds: set[str] = {operation}.union(*(part.kinds for part in self.parts))

    @property
    def is_array(self) -> bool:
        return not self.kinds.isdisjoint(("param", "grad", "state"))

    @property
    def varies(self) -> bool:
        """Whether it can differ from one step to the next, under the same options."""
        return self.is_array or not self.kinds.isdisjoint(("step", "scalar state"))


_TERMS: weakref.WeakValueDictionary[tuple[Any, ...], Term] = weakref.WeakValueDictionary()


def term(operation: str, *arguments: Any) -> Term:
    return _TERMS.setdefault((operation, *arguments), Term(operation, arguments))


class Log:
    """What happened to the scalars in one call of a rule."""

    def __init__(self, unknown: Mapping[int, list[Term]]) -> None:
        self.unknown = unknown  # positions in `numbers` that are known not to be constants
        self.numbers: list[float] = []  # each plain number that met a Quantity or an array
        self.operations: list[str] = []
        self.conditions: list[Term] = []  # branches taken that another step might not take

    def term_of(self, value: Any) -> Term:
        if isinstance(value, Quantity):
            return value.term
        position = len(self.numbers)
        self.numbers.append(float(value))
        if position in self.unknown:
            return term("unknown", position, *self.unknown[position])
        return term("number", float(value))

    def apply(self, name: str, function: Callable[..., Any], *operands: Any) -> Any:
        result = function(*(x.value if isinstance(x, Quantity) else x for x in operands))
        if not is_scalar(result):
            return result
        self.operations.append(name)
        terms = [self.term_of(operand) for operand in operands]
        if name not in OPPOSITES:
            return Quantity(result, term(name, *terms), self)
        condition = term(name if result else OPPOSITES[name], *terms)
        if condition.varies and condition not in self.conditions:
            self.conditions.append(condition)
        return result


OPPOSITES = {"less": "greater_equal", "greater": "less_equal", "equal": "not_equal"}
OPPOSITES |= {second: first for first, second in OPPOSITES.items()}


def _method(name: str, function: Callable[..., Any], swap: bool = False) -> Any:
    def method(self: Quantity, *others: Any) -> Any:
        if not all(map(is_scalar, others)):
            return NotImplemented
        return self.log.apply(name, function, *((*others, self) if swap else (self, *others)))

    return method


def _methods(name: str, function: Callable[..., Any]) -> tuple[Any, Any]:
    return _method(name, function), _method(name, function, swap=True)


class Quantity(float):
    """A number that a rule can use like any other, and that keeps the term it stands for."""

    value: Any  # as the rule would have had it: `step` is an int
    term: Term
    log: Log

    def __new__(cls, value: Any, term: Term, log: Log) -> Quantity:
        self = super().__new__(cls, value)
        self.value, self.term, self.log = value, term, log
        return self

    __add__, __radd__ = _methods("add", operator.add)
    __sub__, __rsub__ = _methods("subtract", operator.sub)
    __mul__, __rmul__ = _methods("multiply", operator.mul)
    __truediv__, __rtruediv__ = _methods("divide", operator.truediv)
    __floordiv__, __rfloordiv__ = _methods("floor_divide", operator.floordiv)
    __mod__, __rmod__ = _methods("remainder", operator.mod)
    __pow__, __rpow__ = _methods("power", operator.pow)
    __neg__, __abs__ = _method("negative", operator.neg), _method("absolute", abs)
    __lt__, __le__ = _method("less", operator.lt), _method("less_equal", operator.le)
    __gt__, __ge__ = _method("greater", operator.gt), _method("greater_equal", operator.ge)
    __eq__, __ne__ = _method("equal", operator.eq), _method("not_equal", operator.ne)
    __hash__ = float.__hash__

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **extra: Any) -> Any:
        if method == "__call__" and not extra and all(map(is_scalar, inputs)):
            return self.log.apply(ufunc.__name__, ufunc, *inputs)
        plain = (x.value if isinstance(x, Quantity) else x for x in inputs)
        if any(not isinstance(x, np.ndarray) and not is_scalar(x) for x in inputs):
            return NotImplemented  # a Symbol, which takes the call
        return getattr(ufunc, method)(*plain, **extra)


# `math`, min and max are written in C and would return a bare float, so the rule gets stand-ins.


def _following(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*operands: Any, **keywords: Any) -> Any:
        logs = [operand.log for operand in operands if isinstance(operand, Quantity)]
        if keywords or not logs or not all(map(is_scalar, operands)):
            return function(*operands, **keywords)
        return logs[0].apply(name, function, *operands)

    return stand_in


_NAMES: dict[Any, str] = {min: "minimum", max: "maximum", math.pow: "power", math.fabs: "absolute"}
for _name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "floor", "ceil"):
    _NAMES[getattr(math, _name)] = _name


def following_math(value: Any, seen: dict[int, Any]) -> Any:
    """A copy of a rule or function that, with those it calls, passes Quantities through `math`."""
    if id(value) in seen:
        return seen[id(value)]
    if value is math:
        return types.SimpleNamespace(**{k: following_math(v, seen) for k, v in vars(math).items()})
    if isinstance(value, types.BuiltinFunctionType) and value in _NAMES:
        return _following(_NAMES[value], value)
    if isinstance(value, Tracer):
        rule = seen[id(value)] = copy.copy(value)
        rule.function = following_math(value.function, seen)
        return rule
    if isinstance(getattr(value, "_tracer", None), Tracer):
        inner = seen[id(value)] = copy.copy(value)
        inner.__wrapped__ = following_math(value.__wrapped__, seen)
        return inner
    if not isinstance(value, types.FunctionType):
        return value
    names = {"min": min, "max": max, **value.__globals__}
    twin = seen[id(value)] = types.FunctionType(
        value.__code__, names, value.__name__, value.__defaults__, value.__closure__
    )
    twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, value.__dict__
    for name in names.keys() & value.__code__.co_names:
        names[name] = following_math(names[name], seen)
    return twin
