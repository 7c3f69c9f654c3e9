"""The forward pass: what turns a function on arrays into an operation on tensors.

Operands are widened, the function runs, its result is rounded, and a Node records it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from ..formats import Format, float32, float64
from ..kernels import widen
from ..kernels.device import any_array, on_gpu, to_device
from .data import as_array, as_value, check_device
from .modes import DEFAULT_MODE, Mode, current_mode, recording
from .value import DType, Node, T, Value, wrap
from .writes import clock

Array: TypeAlias = Any  # a NumPy or CuPy array, or a Python number where the caller gave one
Result: TypeAlias = tuple[Array, Callable[[Array], Any] | None]  # the value and its backward
Function: TypeAlias = Callable[..., Result]
Kind: TypeAlias = Literal["computes", "product", "moves"]

_SCALARS = (np.generic, float, int)


class Operation(Protocol):
    """For type checkers: a function that can also be a method of Tensor, and then returns one."""

    def __call__(self, *operands: Any, **options: Any) -> Any: ...
    def __get__(self, x: Value[T] | None, owner: Any) -> Callable[..., T]: ...


def differentiable(function: Function) -> Operation:
    """Make a tensor operation from a function that returns `(result, backward)`.

    The function's positional parameters are its operands, which arrive as float32 or float64
    arrays (integer arrays, Python numbers and None arrive as they are). Its keyword-only
    parameters are options. `backward(grad)` returns one gradient for each operand: an array,
    None, or a function of no arguments that is called only if that gradient is needed.
    Broadcasting, rounding and the graph are taken care of. Change no array in place.

    >>> @eo.differentiable
    ... def cube(x):
    ...     return x**3, lambda grad: grad * 3 * x**2
    >>> x = eo.Parameter(2.0)
    >>> cube(x).backward()
    >>> x.grad
    tensor(12.)
    """
    return _operation(function, "computes")


def matrix_product(function: Function) -> Operation:
    """`differentiable`, for an operation that takes its operands in autocast's format."""
    return _operation(function, "product")


def rearrangement(function: Function) -> Operation:
    """`differentiable`, for one that only moves numbers. It sees them as stored, not widened."""
    return _operation(function, "moves")


def untracked(formula: Callable[..., Array]) -> Operation:
    """An operation with no gradient, such as a comparison. All its arguments are operands."""

    def operation(*operands: Any, **options: Any) -> Any:
        return _apply(lambda *xs: (formula(*xs, **options), None), "computes", operands, {})

    return operation


def _operation(function: Function, kind: Kind) -> Operation:
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    option_names = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    operand_names = {p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}
    takes_any_number = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    count = len(parameters) - len(option_names)

    @functools.wraps(function)
    def operation(*operands: Any, **options: Any) -> Any:
        if len(operands) > count and not takes_any_number:  # options by position: x.sum(1)
            given = dict(zip(option_names, operands[count:], strict=False))
            if len(operands) > count + len(given) or not given.keys().isdisjoint(options):
                raise TypeError(f"{function.__name__}() was given too many arguments.")
            operands, options = operands[:count], options | given
        elif options and not operand_names.isdisjoint(options):  # operands by name: bias=b
            bound = signature.bind(*operands, **options)
            bound.apply_defaults()
            operands, options = bound.args, bound.kwargs
        if not operands:
            raise TypeError(f"{function.__name__}() needs a tensor.")
        return _apply(function, kind, operands, options)

    return operation


@np.errstate(all="ignore")  # an overflow is a result here, for the caller to look at
def _apply(function: Function, kind: Kind, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    mode = current_mode.get()
    arrays = _usual_arrays(operands) if mode is DEFAULT_MODE else None
    if arrays is None:
        operands, arrays, format, cast = _prepare(operands, kind, mode)
    else:
        format, cast = operands[0].dtype, None

    returned = function(*arrays, **options)
    if type(returned) is not tuple or len(returned) != 2:
        raise TypeError(f"{function.__name__} must return a pair: (result, backward).")
    array, backward = returned
    if isinstance(array, _SCALARS):
        array = np.asarray(array)

    if kind == "moves":
        result = wrap(array, operands[0].dtype)
    elif array.dtype.kind != "f":
        result = wrap(array, array.dtype)
    elif format.is_narrow or array.dtype is not format.storage:
        result = wrap(mode.store(array, format), format)
    else:
        result = wrap(array, format)
    _record(result, function.__name__, operands, backward, mode, cast)
    return result


def convert(x: Value[T], dtype: DType) -> T:
    """`x` in another dtype. Between two formats it rounds as an operation does, and is recorded."""
    if not (isinstance(dtype, Format) and isinstance(x.dtype, Format)):
        return wrap(*as_array(x, dtype))
    mode = current_mode.get()
    with np.errstate(over="ignore"):
        array = mode.store(x._wide(), dtype)
    result = wrap(array.copy() if array is x._data else array, dtype)
    _record(result, "to", [x], lambda grad: grad, mode)
    return result


def _record(
    result: Value,
    name: str,
    operands: Sequence[Any],
    backward: Callable[[Array], Any] | None,
    mode: Mode,
    cast: Format | None = None,
) -> None:
    """Tie `result` to its operands: to the graph, and as a view to the memory that it shares."""
    array, wanted = result._data, False
    is_view = array.base is not None
    for x in operands:
        if isinstance(x, Value):
            wanted = wanted or x._requires_grad
            if array is x._data or (
                is_view and type(array) is type(x._data) and np.may_share_memory(array, x._data)
            ):
                result._writes = x._writes
    if wanted and backward is not None and recording.get() and type(result.dtype) is Format:
        result._requires_grad = True
        result._node = Node(name, operands, backward, mode, cast, next(clock))


def _usual_arrays(operands: Sequence[Any]) -> list[Array] | None:
    """A short cut past `_prepare`, if all operands are float32 tensors, or all float64."""
    arrays, first = [], operands[0]
    for x in operands:
        if not isinstance(x, Value) or x.dtype is not first.dtype:
            return None
        if type(x._data) is not type(first._data):  # on two devices
            return None
        arrays.append(x._data)
    return arrays if first.dtype is float32 or first.dtype is float64 else None


def _prepare(
    operands: Sequence[Any], kind: Kind, mode: Mode
) -> tuple[Sequence[Any], list[Array], Format, Format | None]:
    """The operands, their arrays, the format of a float result, and autocast's if it applies."""
    given, format = operands, _common_format(operands)
    if format is None:  # no float tensor to follow, so plain data keeps its own dtype
        operands = [x if x is None or np.isscalar(x) else as_value(x) for x in operands]
        if not any(isinstance(x, Value) for x in operands):
            operands[0] = as_value(operands[0])
        format = _common_format(operands)
    cast = mode.product_format if kind == "product" and format else None
    format = cast or format
    if kind == "moves":
        arrays = [operands[0]._data]
    else:
        arrays = [_unwrap(operand, format, mode, cast) for operand in operands]
        if any(map(on_gpu, arrays)):
            arrays = list(map(_to_gpu, given, arrays))
    return operands, arrays, format or float32, cast


def _to_gpu(operand: Any, array: Array) -> Array:
    """Plain data follows a tensor to the GPU, and so does a tensor that is one fixed number."""
    if isinstance(operand, Value) and (operand.ndim or operand._requires_grad):
        check_device(operand, "cuda", "An operand")
    return to_device(array, "cuda") if isinstance(array, np.ndarray) else array


def _common_format(operands: Sequence[Any]) -> Format | None:
    """The narrowest format that holds all float tensors. A 0-d tensor follows the others."""
    floats = [x for x in operands if isinstance(x, Value) and type(x.dtype) is Format]
    if not floats:
        return None
    format = floats[0].dtype
    for x in floats:
        if x.dtype is not format:
            leaders = [x for x in floats if x.ndim] or floats
            return functools.reduce(_promote, [x.dtype for x in leaders])
    return format


def _promote(first: Format, second: Format) -> Format:
    for large, small in (first, second), (second, first):
        if large.max >= small.max and large.eps <= small.eps:
            return large
    return float32


def _unwrap(operand: Any, format: Format | None, mode: Mode, cast: Format | None) -> Array:
    """An operand as the function sees it."""
    if isinstance(operand, Value):
        array, dtype = operand._data, operand.dtype
        if format is not None and dtype is format and not format.is_narrow:
            return array
        if cast is None and isinstance(dtype, Format):  # a 0-d float64 may meet float32
            return widen(array, dtype).astype((format or dtype).wide.storage, copy=False)
    elif operand is None or isinstance(operand, bool):
        return operand
    elif isinstance(operand, int | float | np.number):
        if mode.stepwise and format is not None and format.is_narrow:
            return float(mode.round(np.asarray(operand, format.wide.storage), format))
        return operand.item() if isinstance(operand, np.number) else operand
    else:  # arrays and lists take the format of the tensors that they meet
        array, dtype = as_array(any_array(operand))

    if format is None or (cast is None and not isinstance(dtype, Format)):
        return array
    array = widen(array, dtype) if isinstance(dtype, Format) else array.astype(np.float64)
    return array if dtype is format else mode.round(array, format)
