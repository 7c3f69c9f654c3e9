"""A gradient that lists only some slices of its parameter."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..formats import FORMAT_OF_DTYPE, Format, float32
from ..kernels import narrow, sum_rows, widen
from ..kernels.device import copied, device_of, is_plain, on_gpu, to_device
from .data import as_array, as_indices, check_range


class SparseGrad:
    """A gradient that is zero except in the listed slices.

    Args:
        indices: Which slices: integers in any order. Repeats are summed when it is used.
        values: The slices, stacked along `axis`.
        axis: 0 for rows, 1 for columns, and so on.

    `indices` are kept on the CPU. On the GPU, narrow `values` are kept as float32.

    >>> eo.SparseGrad([2, 0, 2], [1.0, 5.0, 3.0]).to_dense((4,))
    array([5., 0., 4., 0.], dtype=float32)
    """

    __slots__ = ("axis", "indices", "values")

    def __init__(self, indices: Any, values: Any, axis: int = 0) -> None:
        self.indices = as_indices(indices, "The indices of a SparseGrad")
        array, dtype = as_array(values)
        if not isinstance(dtype, Format):
            array, _ = as_array(array, float32)
        elif on_gpu(array):  # there, the dtype of a narrow array would not tell its format
            array = widen(array, dtype)
        self.axis = normalize_axis_index(operator.index(axis), array.ndim, "SparseGrad values")
        self.values: np.ndarray = array if is_plain(array) else copied(array)
        self._check_count()

    def to_dense(self, shape: tuple[int, ...]) -> np.ndarray:
        """The whole gradient, as an array of `shape` in the dtype of `values`."""
        self._check(shape)
        format = FORMAT_OF_DTYPE[self.values.dtype]
        indices, sums = sum_rows(self.indices, self._wide(), self.axis)
        return scatter(indices, narrow(sums, format), self.axis, shape)

    def _on(self, device: str) -> SparseGrad:
        if device_of(self.values) == device:
            return self
        return SparseGrad(self.indices, to_device(self._wide(), device), self.axis)

    def _wide(self) -> np.ndarray:
        return widen(self.values, FORMAT_OF_DTYPE[self.values.dtype])

    def _check_count(self) -> None:
        if self.indices.shape != (self.values.shape[self.axis],):
            raise ValueError(
                f"A SparseGrad needs a flat list with one index for each slice along axis "
                f"{self.axis}, but the indices have shape {self.indices.shape} and the values "
                f"{self.values.shape}."
            )

    def _check(self, shape: tuple[int, ...]) -> None:
        """Refuse to be the gradient of a parameter of `shape`, unless ids and slices fit it."""
        if type(self.indices) is not np.ndarray or self.indices.dtype != np.int64:  # reassigned
            self.indices = as_indices(self.indices, "The indices of a SparseGrad")
        self._check_count()
        shape, axis = tuple(shape), self.axis
        expected = (*shape[:axis], len(self.indices), *shape[axis + 1 :])
        if axis >= len(shape) or self.values.shape != expected:
            raise ValueError(
                f"SparseGrad values of shape {self.values.shape} are not slices along axis {axis} "
                f"of shape {shape}. All other axes must match."
            )
        check_range(self.indices, shape[axis], "SparseGrad index")

    def __repr__(self) -> str:
        return f"SparseGrad(indices={self.indices!r}, values={self.values!r}, axis={self.axis})"


def scatter(indices: np.ndarray, values: np.ndarray, axis: int, shape: Any) -> np.ndarray:
    """Zeros of `shape`, with the slices `values` at the distinct `indices`."""
    dense = np.zeros(shape, values.dtype, like=values)
    dense[(slice(None),) * axis + (indices,)] = values
    return dense
