"""Symbol: a stand-in for an array that writes down what is done to it."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .program import OPERATIONS

SUPPORTED = (
    "+ - * /, **2, abs, comparisons, np.sqrt, np.sign, np.maximum, np.minimum, np.clip and np.where"
)
NOT_ELEMENTWISE = (
    "A rule sees one element at a time. For norms, means or matrices, subclass optim.Optimizer "
    "and write step() with array operations."
)


class TraceError(TypeError):
    """A rule did something that cannot be written down as elementwise arithmetic."""


class Tape:
    """The record of one call. Arrays are numbered 0, 1, ... and scalars -1, -2, ..."""

    __slots__ = ("count", "lines", "scalars")

    def __init__(self) -> None:
        self.count = 0  # of arrays: the inputs, then one for each line
        self.lines: list[tuple[Any, ...]] = []
        self.scalars: list[float] = []

    def number(self, value: Any) -> int:
        if type(value) is Symbol:
            if value.tape is not self:
                raise TraceError(
                    "The rule kept an array from an earlier call. To remember an array, make it "
                    "state: add a positional argument after `grad`, and return its new value."
                )
            return value.number
        if not is_scalar(value):
            raise TraceError(
                f"A rule computes with its arrays and with real numbers, but met {value!r:.60} "
                f"({type(value).__name__}). To give each element a value of its own, make it "
                "state: add a positional argument after `grad`, and assign opt.state[p][name]."
            )
        self.scalars.append(value)
        return -len(self.scalars)

    def new_array(self) -> Symbol:
        symbol = Symbol()
        symbol.tape, symbol.number = self, self.count
        self.count += 1
        return symbol

    def record(self, operation: str, *operands: Any) -> Symbol:
        self.lines.append((operation, *map(self.number, operands)))
        return self.new_array()


def is_scalar(value: object) -> bool:
    if type(value) is float or type(value) is int:  # the usual case, and far quicker to test
        return True
    if isinstance(value, (np.ndarray, np.generic)):
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return isinstance(value, numbers.Real)


def _operator(operation: str, swap: bool = False) -> Callable[[Symbol, Any], Symbol]:
    """`Tape.record` for two operands, spelled out because every step runs it a dozen times."""

    def operator(self: Symbol, other: Any) -> Symbol:
        tape, mine = self.tape, self.number
        if type(other) is Symbol and other.tape is tape:
            theirs = other.number
        else:
            theirs = tape.number(other)
        tape.lines.append((operation, theirs, mine) if swap else (operation, mine, theirs))
        return tape.new_array()

    return operator


class Symbol:
    """What a rule is given in place of an array."""

    __slots__ = ("number", "tape")
    number: int
    tape: Tape

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    # Comparisons give 1 or 0, so logic on them is arithmetic.
    __and__ = __rand__ = _operator("minimum")
    __or__ = __ror__ = _operator("maximum")

    def __invert__(self) -> Symbol:
        return self.tape.record("equal", self, 0.0)

    def __neg__(self) -> Symbol:
        return self.tape.record("negative", self)

    def __pos__(self) -> Symbol:
        return self

    def __abs__(self) -> Symbol:
        return self.tape.record("absolute", self)

    def __pow__(self, exponent: Any) -> Symbol:
        if is_scalar(exponent) and exponent in (1, 2):
            return self * self if exponent == 2 else self
        if is_scalar(exponent) and exponent == 0.5:
            return self.tape.record("sqrt", self)
        raise TraceError(
            f"A rule cannot raise an array to the power {exponent!r}: no two math libraries agree "
            "on the last bit. Multiply it out (x * x * x), or use x**2 and np.sqrt(x)."
        )

    def __rpow__(self, other: Any) -> NoReturn:
        _refuse("An exponent, // or %")

    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __rpow__

    def clip(self, min: Any = None, max: Any = None) -> Symbol:
        return _clip(self, min, max)

    def copy(self) -> Symbol:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **extra: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or ufunc.signature:
            raise TraceError(f"np.{name} here combines several elements. {NOT_ELEMENTWISE}")
        if extra:
            raise TraceError(
                f"np.{name} takes no {next(iter(extra))}= in a rule. Assign its result instead."
            )
        if name in OPERATIONS:
            return self.tape.record(name, *inputs)
        if name in ("greater", "greater_equal"):
            return self.tape.record(name.replace("greater", "less"), *reversed(inputs))
        if name == "square":
            return self * self
        if name == "power" and inputs[0] is self:
            return self ** inputs[1]
        _refuse(f"np.{name}")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where and len(args) == 3:
            return self.tape.record("where", *args)
        if function is np.clip:
            return _clip(*args, **{key.removeprefix("a_"): value for key, value in kwargs.items()})
        if function in (np.zeros_like, np.ones_like):
            return float(function is np.ones_like)
        raise TraceError(f"np.{function.__name__} is not available in a rule. {NOT_ELEMENTWISE}")

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "`if`, `and`, `or`, max() and min() need one answer, and an array has one for each "
            "element. Write np.where(grad > 0, a, b), & and |, np.maximum or np.minimum instead."
        )

    def __float__(self) -> NoReturn:
        raise TraceError(
            "An array in a rule is not one number, so float() and the math module cannot take "
            "it. Write np.sqrt(x) in place of math.sqrt(x)."
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(f"An array in a rule has no values to read yet. Use {SUPPORTED}.")

    def __getitem__(self, index: Any) -> NoReturn:
        raise TraceError(f"An array in a rule cannot be indexed or iterated. {NOT_ELEMENTWISE}")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TraceError("Write x = np.where(mask, value, x) in place of x[mask] = value.")

    def __matmul__(self, other: Any) -> NoReturn:
        raise TraceError(f"@ combines several elements. {NOT_ELEMENTWISE}")

    def __repr__(self) -> str:
        return "<array>"


def _missing(name: str) -> property:
    def refuse(self: Symbol) -> NoReturn:
        raise TraceError(f"An array in a rule has no .{name}. Use {SUPPORTED}. {NOT_ELEMENTWISE}")

    return property(refuse)


# What people reach for from NumPy and PyTorch. A __getattr__ would slow every other attribute.
for _name in (*dir(np.ndarray), "abs", "add_", "clamp", "mul_", "norm", "pow", "sign", "sqrt"):
    if not _name.startswith("_") and not hasattr(Symbol, _name):
        setattr(Symbol, _name, _missing(_name))


def _clip(a: Any, min: Any = None, max: Any = None) -> Any:
    a = a if min is None else np.maximum(a, min)
    return a if max is None else np.minimum(a, max)


def _refuse(what: str) -> NoReturn:
    raise TraceError(
        f"{what} is not available on an array in a rule. These give the same bits on every "
        f"machine: {SUPPORTED}. Any function can be used on the options and on `step`."
    )
