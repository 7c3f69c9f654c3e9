"""A sparse gradient, made ready for the kernels."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

from ..autograd import SparseGrad, Tensor
from ..kernels import Batch, Rows, narrow, sum_rows
from ..kernels.reference.rounding import stream_key
from ..kernels.work import MERGE_STREAM
from ..rules import ignores_zero_gradient

Sparse: TypeAlias = Literal["exact", "lazy"]


def merged(
    param: Tensor, grad: SparseGrad, position: int, batch: Batch, sparse: Sparse
) -> tuple[Any, Rows]:
    """The gradient's slices with repeats summed, in the wide format, and where they belong."""
    storage = batch.storage
    key = stream_key(batch.seed, position, batch.step, MERGE_STREAM) if storage.is_random else 0
    ids, values = sum_rows(
        param._positions(grad),
        narrow(grad.values, storage.wide),
        grad.axis,
        storage.param if storage.stepwise else None,
        storage.rounding,
        key,
    )
    height, width = param.shape[grad.axis], math.prod(param.shape[grad.axis + 1 :])
    return values, Rows(ids, height, width, lazy=sparse == "lazy" or _can_skip(batch))


def _can_skip(batch: Batch) -> bool:
    """Whether the update, and storing its result again, would leave absent rows as they are."""
    storage = batch.storage
    if storage.update == "kahan" or (storage.update == "master" and storage.is_random):
        return False
    if storage.stepwise and batch.program.states:
        return False
    return ignores_zero_gradient(batch.program, batch.scalars)
