"""Symbol: a stand-in for an array that writes down what is done to it."""

from __future__ import annotations

import numbers
from typing import Any, NoReturn

import numpy as np

from .program import OPERATIONS

UFUNCS = {getattr(np, name): name for name in OPERATIONS}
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

    def __init__(self) -> None:
        self.count = 0  # of arrays: the inputs, then one for each line
        self.words: list[str | int] = []  # each operation's name, then the numbers of its operands
        self.scalars: list[float] = []

    def number(self, value: Any) -> int:
        if type(value) is Symbol:
            symbol = value
            if symbol.tape is not self:
                raise TraceError(
                    "The rule kept an array from an earlier call. To remember an array, make it "
                    "state: add a positional argument after `grad`, and return its new value."
                )
            return symbol.number
        if not is_scalar(value):
            raise TraceError(
                f"A rule computes with its arrays and with real numbers, but met {value!r:.60} "
                f"({type(value).__name__}). To give each element a value of its own, make it "
                "state: add a positional argument after `grad`, and assign opt.state[p][name]."
            )
        self.scalars.append(value)
        return -len(self.scalars)

    def new_array(self) -> Symbol:
        symbol = Symbol.__new__(Symbol)
        symbol.tape, symbol.number = self, self.count
        self.count += 1
        return symbol

    def binary(self, operation: str, left: Any, right: Any) -> Symbol:
        first, second = self.number(left), self.number(right)
        self.words.extend((operation, first, second))
        return self.new_array()

    def record(self, operation: str, operands: tuple[Any, ...]) -> Symbol:
        self.words.extend([operation] + [self.number(operand) for operand in operands])
        return self.new_array()


def is_scalar(value: object) -> bool:
    if type(value) is float or type(value) is int:  # the usual case, and far quicker to test
        return True
    if isinstance(value, (np.ndarray, np.generic)):
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return isinstance(value, numbers.Real)


class Symbol:
    """What a rule is given in place of an array."""

    number: int
    tape: Tape

    def __add__(self, other: Any) -> Symbol:
        return self.tape.binary("add", self, other)

    def __radd__(self, other: Any) -> Symbol:
        return self.tape.binary("add", other, self)

    def __sub__(self, other: Any) -> Symbol:
        return self.tape.binary("subtract", self, other)

    def __rsub__(self, other: Any) -> Symbol:
        return self.tape.binary("subtract", other, self)

    def __mul__(self, other: Any) -> Symbol:
        return self.tape.binary("multiply", self, other)

    def __rmul__(self, other: Any) -> Symbol:
        return self.tape.binary("multiply", other, self)

    def __truediv__(self, other: Any) -> Symbol:
        return self.tape.binary("divide", self, other)

    def __rtruediv__(self, other: Any) -> Symbol:
        return self.tape.binary("divide", other, self)

    def __lt__(self, other: Any) -> Symbol:
        return self.tape.binary("less", self, other)

    def __gt__(self, other: Any) -> Symbol:
        return self.tape.binary("less", other, self)

    def __le__(self, other: Any) -> Symbol:
        return self.tape.binary("less_equal", self, other)

    def __ge__(self, other: Any) -> Symbol:
        return self.tape.binary("less_equal", other, self)

    def __eq__(self, other: Any) -> Symbol:  # type: ignore[override]
        return self.tape.binary("equal", self, other)

    def __ne__(self, other: Any) -> Symbol:  # type: ignore[override]
        return self.tape.binary("not_equal", self, other)

    # Comparisons give 1 or 0, so logic on them is arithmetic.

    def __and__(self, other: Any) -> Symbol:
        return self.tape.binary("minimum", self, other)

    def __rand__(self, other: Any) -> Symbol:
        return self.tape.binary("minimum", self, other)

    def __or__(self, other: Any) -> Symbol:
        return self.tape.binary("maximum", self, other)

    def __ror__(self, other: Any) -> Symbol:
        return self.tape.binary("maximum", self, other)

    def __invert__(self) -> Symbol:
        return self.tape.binary("equal", self, 0.0)

    def __neg__(self) -> Symbol:
        return self.tape.record("negative", (self,))

    def __pos__(self) -> Symbol:
        return self

    def __abs__(self) -> Symbol:
        return self.tape.record("absolute", (self,))

    def __pow__(self, exponent: Any) -> Symbol:
        if is_scalar(exponent) and exponent in (1, 2):
            return self * self if exponent == 2 else self
        if is_scalar(exponent) and exponent == 0.5:
            return self.tape.record("sqrt", (self,))
        raise TraceError(
            f"A rule cannot raise an array to the power {exponent!r}: no two math libraries agree "
            "on the last bit. Multiply it out (x * x * x), or use x**2 and np.sqrt(x)."
        )

    def __rpow__(self, other: Any) -> NoReturn:
        _refuse("An exponent")

    def __floordiv__(self, other: Any) -> NoReturn:
        _refuse("//")

    def __mod__(self, other: Any) -> NoReturn:
        _refuse("%")

    def clip(self, min: Any = None, max: Any = None) -> Symbol:
        return _clip(self, min, max)

    def copy(self) -> Symbol:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **extra: Any) -> Any:
        if ufunc in UFUNCS and method == "__call__" and not extra:
            return self.tape.record(UFUNCS[ufunc], inputs)
        name = ufunc.__name__
        if method != "__call__" or ufunc.signature:
            raise TraceError(f"np.{name} here combines several elements. {NOT_ELEMENTWISE}")
        if extra:
            raise TraceError(
                f"np.{name} takes no {next(iter(extra))}= in a rule. Assign its result instead."
            )
        if name in ("greater", "greater_equal"):
            return self.tape.record(name.replace("greater", "less"), inputs[::-1])
        if name == "square":
            return self * self
        if name == "power" and inputs[0] is self:
            return self ** inputs[1]
        _refuse(f"np.{name}")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where and len(args) == 3:
            return self.tape.record("where", args)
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

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise TraceError(f"An array in a rule has no .{name}. Use {SUPPORTED}. {NOT_ELEMENTWISE}")


def _clip(a: Any, min: Any = None, max: Any = None) -> Any:
    a = a if min is None else np.maximum(a, min)
    return a if max is None else np.minimum(a, max)


def _refuse(what: str) -> NoReturn:
    raise TraceError(
        f"{what} is not available on an array in a rule. These give the same bits on every "
        f"machine: {SUPPORTED}. Any function can be used on the options and on `step`."
    )
