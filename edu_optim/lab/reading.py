"""The one place where the lab reads a run's arrays. All else works on float64 copies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..autograd import SparseGrad, Tensor, array_of, gradient_of, positions_of
from ..formats import FORMAT_OF_DTYPE, Format
from ..kernels import Job
from ..kernels.device import on_gpu, to_device, to_host
from ..step.sparse import summed


def read(array: Any, index: np.ndarray | None = None, format: Format | None = None) -> np.ndarray:
    """A flat float64 copy of an array or a tensor, or of its elements at the positions `index`.

    Only those elements leave a GPU. An array of bits there needs its `format`.
    """
    if isinstance(array, Tensor):
        array, format = array_of(array), array.dtype
    flat = array.reshape(-1)
    if on_gpu(flat):
        chosen = flat if index is None else flat[to_device(index, "cuda")]
        return to_host(chosen, format if flat.dtype.kind == "u" else None).astype(np.float64)
    return (flat if index is None else flat[index]).astype(np.float64)


def choose(size: int, most: int | None) -> np.ndarray | None:
    """`most` ascending positions below `size`, the same in every run. None stands for all."""
    if most is None or size <= most:
        return None
    return np.sort(np.random.default_rng(size).choice(size, most, replace=False))


def read_slices(job: Job, index: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Which of the chosen elements lie in a sparse gradient's slices, and their gradients."""
    assert job.rows is not None
    size, (_, height, width, _) = job.param.size, job.rows
    ids, values = summed(job)
    if not len(ids) or not size:
        return np.zeros(0, np.int64), np.zeros(0)
    rest, column = np.divmod(np.arange(size) if index is None else index, width)
    outer, row = np.divmod(rest, height)
    rank = np.minimum(np.searchsorted(ids, row), len(ids) - 1)
    listed = np.flatnonzero(ids[rank] == row)
    return listed, read(values, ((outer * len(ids) + rank) * width + column)[listed])


def widened(param: Tensor) -> Any:
    """A float64 copy of a parameter's gradient, of any kind, that fits a plain copy of it."""
    grad = gradient_of(param)
    if isinstance(grad, SparseGrad):
        values = read(grad.values).reshape(grad.values.shape)
        return SparseGrad(to_host(positions_of(param, grad)), values, grad.axis)
    return None if grad is None else Tensor(read(grad).reshape(grad.shape))


def values_of(grad: Any) -> Any:
    """The numbers in a gradient of any kind."""
    return grad.values if isinstance(grad, SparseGrad) else grad


def format_of(value: Any) -> Format | None:
    """The format of a tensor or an array of floats. None for anything else."""
    if isinstance(value, Tensor):
        return value.dtype if isinstance(value.dtype, Format) else None
    is_array = isinstance(value, np.ndarray) or on_gpu(value)
    return FORMAT_OF_DTYPE.get(value.dtype) if is_array else None


def ratio(top: float, bottom: float) -> float:
    """`top / bottom`, where no error in nothing counts as no error."""
    return top / bottom if bottom else (0.0 if top == 0 else top * math.inf)
