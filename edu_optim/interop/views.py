"""PyTorch's tensors and ours, around the same memory."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..autograd import (
    Parameter,
    SparseGrad,
    Tensor,
    array_of,
    rebind,
    set_gradient,
    wrap,
    writes_of,
)
from ..formats import FORMAT_OF_DTYPE, NAMED, Format
from ..kernels import narrow
from ..optim.engine.low_part import LowPart

TENSOR = "edu_optim.Tensor"  # marks a Tensor, as opposed to an array, in a state_dict


@functools.cache
def _floats() -> dict[Any, tuple[Format, Any]]:
    """PyTorch's dtype -> our format, and the integers that carry its bits over to NumPy."""
    import torch

    return {getattr(torch, name): (f, getattr(torch, f"int{f.bits}")) for name, f in NAMED.items()}


def as_numpy(tensor: Any) -> np.ndarray:
    if tensor.dtype not in _floats():
        return tensor.numpy()
    format, carrier = _floats()[tensor.dtype]
    return tensor.view(carrier).numpy().view(format.storage)


def as_torch(array: np.ndarray) -> Any:
    import torch

    array = np.require(array, requirements=["C", "W"])
    if array.dtype not in FORMAT_OF_DTYPE:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def exported(value: Any) -> Any:
    """A nested value with only such things in it as `torch.load(weights_only=True)` accepts."""
    if isinstance(value, Tensor):
        return {TENSOR: as_torch(value.numpy()), "dtype": value.dtype.name}
    if isinstance(value, np.ndarray):
        return as_torch(value)
    return value.item() if isinstance(value, np.generic) else _each(exported, value)


def imported(value: Any) -> Any:
    """The reverse of `exported`."""
    import torch

    if isinstance(value, torch.Tensor):
        return as_numpy(value.cpu())
    if isinstance(value, Mapping) and TENSOR in value:
        return Tensor(imported(value[TENSOR]), value["dtype"])
    return _each(imported, value)


def _each(convert: Any, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    return type(value)(map(convert, value)) if type(value) in (list, tuple) else value


def _tells_bits(low: LowPart) -> bool:
    """Whether the parameter is a master copy, rounded in a way that can be repeated."""
    return low.storage.update == "master" and low.storage.rounding != "stochastic"


class Twin:
    """A PyTorch parameter, and `ours` in the same memory. Each side counts its own writes."""

    def __init__(self, theirs: Any, name: str | None) -> None:
        import torch

        if not isinstance(theirs, torch.Tensor):
            raise TypeError(f"for_torch takes PyTorch's tensors, not a {type(theirs).__name__}.")
        self.theirs, self._name = theirs, name
        self._view, self._memory = self._checked_view(), self._where()
        self.ours = Parameter(self._view, name=name)
        self._sum: int | None = None
        self.mark_seen()

    def follow(self, low: LowPart | None) -> bool:
        """Catch up with what PyTorch did to the parameter. Returns whether that drops `low`."""
        drops = False
        if self._where() != self._memory:  # model.to(dtype), or an assignment to .data
            self._view, self._memory = self._checked_view(), self._where()
            set_gradient(self.ours, None)
            rebind(self.ours, self._view, FORMAT_OF_DTYPE[self._view.dtype])
        elif not self.is_seen():
            writes_of(self.ours).mark()
            if low and low.param_watch:
                low.param_watch.before, drops = self._old_bits(low)
        self.mark_seen()
        return drops

    def note_bits(self, low: LowPart | None) -> None:
        """After a step. PyTorch gives no notice before a write, so no copy can be taken then."""
        self._sum = self._bit_sum() if low and not _tells_bits(low) else None

    def _old_bits(self, low: LowPart) -> tuple[np.ndarray, bool]:
        """What the parameter held after the last step, and whether that is not known."""
        if _tells_bits(low):
            master = low.watch.array if low.watch.before is None else low.watch.before
            if low.aside:
                master = np.where(*low.aside, master)
            return narrow(master, low.storage.param, low.storage.rounding), False
        if self._sum == self._bit_sum():
            return self._view.copy(), False
        return np.asarray(~self._bits()).view(self._view.dtype), True  # unlike it everywhere

    def _bits(self) -> np.ndarray:
        return self._view.view(f"u{self._view.itemsize}")

    def _bit_sum(self) -> int:
        """If two states share it, the kernels still drop what a new value contradicts."""
        return int(self._bits().sum(dtype=np.uint32))

    def lend_gradient(self, scale: float | None = None) -> None:
        """Make PyTorch's gradient ours too. With a loss `scale`, divide it out in float32."""
        import torch

        grad, ours = self.theirs.grad, self.ours
        if grad is None:
            set_gradient(ours, None)
            return
        has_rows = grad.is_sparse and grad.sparse_dim() == 1
        values = grad._values() if has_rows else grad.to_dense()
        if scale is not None or values.dtype != self.theirs.dtype:
            values = values.to(getattr(torch, ours.dtype.wide.name)) / (scale or 1)
        array = as_numpy(values.contiguous())
        if has_rows:
            set_gradient(ours, SparseGrad(as_numpy(grad._indices()[0]), array))
        else:
            set_gradient(ours, wrap(array, FORMAT_OF_DTYPE[array.dtype]))

    def announce(self) -> None:
        """Tell PyTorch's autograd of our writes, so that it refuses a graph that they spoiled."""
        import torch

        if array_of(self.ours) is not self._view:  # a hand-written step assigned to .data
            new, format = self.ours.detach(), FORMAT_OF_DTYPE[self._view.dtype]
            rebind(self.ours, self._view, format)
            self.ours.copy_(new)
        if writes_of(self.ours).time != self._time:
            torch.autograd.graph.increment_version(self.theirs)

    def is_seen(self) -> bool:
        return bool(self.theirs._version == self._version)

    def mark_seen(self) -> None:
        self._version, self._time = self.theirs._version, writes_of(self.ours).time

    def _where(self) -> tuple[Any, ...]:
        theirs = self.theirs
        return theirs.data_ptr(), theirs.dtype, theirs.shape, theirs.stride()

    def _checked_view(self) -> np.ndarray:
        import torch

        theirs = self.theirs
        name = f"The parameter {self._name or f'of shape {tuple(theirs.shape)}'}"
        if theirs.device.type != "cpu":
            raise ValueError(f"{name} is on {theirs.device}. Move the model with .cpu().")
        if theirs.dtype not in _floats():
            raise TypeError(f"{name} is {theirs.dtype}. Use one of {', '.join(NAMED)}.")
        if not theirs.is_leaf:
            raise ValueError(f"{name} is the result of an operation. Optimize its inputs.")
        if theirs.layout != torch.strided or not theirs.is_contiguous():
            raise ValueError(
                f"{name} is not contiguous, and cannot be updated in place. Use "
                "param.data = param.data.contiguous()."
            )
        return as_numpy(theirs)
