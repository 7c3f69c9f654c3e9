"""What the optimizers that look at whole tensors have in common.

They work out norms and matrix products with array operations, in the wide format, and leave the
last subtraction to a rule. So the parameter is still stored under its precision policy.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...autograd import SparseGrad, Tensor
from ...autograd.sparse import scatter
from ...autograd.tensor import wrap
from ...kernels import narrow, sum_rows, widen
from ...kernels.reference.rounding import stream_key
from ..groups import ParamGroup
from ..parameters import label
from ..rule_optimizer import RuleOptimizer
from ..slots import Slots
from .builtin import BuiltIn

FIRST_STATE_STREAM = 2  # as in a rule, whose state is numbered after the parameter and gradient


class WholeTensor(RuleOptimizer):
    """Refuses the policies that need an elementwise update, and reads and writes whole arrays."""

    def _check_options(self, options: Mapping[str, Any], group: ParamGroup) -> None:
        super()._check_options(options, group)
        if options["sparse"] == "lazy":
            raise ValueError(
                "sparse='lazy' cannot apply: each row's step depends on all the other rows. "
                "Use sparse='exact', or give the embedding to an elementwise optimizer."
            )
        if options["precision"].arithmetic == "stepwise":
            raise ValueError(
                "arithmetic='stepwise' cannot apply: it rounds each elementwise operation, and "
                "this update has norms or matrix products too. Use arithmetic='wide'."
            )

    def _dense_gradient(self, param: Tensor) -> np.ndarray:
        """The gradient, in the wide format. It may be `param.grad`'s memory: do not write to it."""
        grad, wide = param._grad, param.dtype.wide
        if grad is None:
            return np.zeros_like(param._data, wide.storage)
        if isinstance(grad, SparseGrad):
            ids, sums = sum_rows(param._positions(grad), narrow(grad.values, wide), grad.axis)
            return scatter(ids, sums, grad.axis, param.shape)
        if grad.shape != param.shape:
            name = label(param, self._find(param)[0])
            raise ValueError(f"The gradient of {name} has shape {grad.shape}, not {param.shape}.")
        return narrow(grad._wide(), wide)

    def _remembered(self, param: Tensor, slots: Slots, **state: np.ndarray) -> Slots:
        """A copy of `slots` that holds the wide arrays `state`, rounded as the policy says."""
        storage, position = slots.storage, self._find(param)[0]
        seed = self._seed_for(slots.precision) if storage.is_random else 0
        for stream, (name, array) in enumerate(state.items(), start=FIRST_STATE_STREAM):
            key = stream_key(seed, position, slots.step + 1, stream)
            state[name] = narrow(whole(array), storage.state, storage.state_rounding, key)
        return slots.with_arrays(state)


class Directed(WholeTensor, BuiltIn):
    """One whose rule is `formulas.descend`. Its options are for `_prepare`, not for the rule."""

    def _known_options(self) -> dict[str, Any]:
        return dict.fromkeys(self._limits)

    def _rule_options(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return dict(values)


def recalled(slots: Slots, name: str) -> Any:
    """A state array in the wide format, or 0 before it exists."""
    if name not in slots.arrays:
        return 0.0
    return narrow(widen(slots.arrays[name], slots.storage.state), slots.storage.wide)


def whole(array: Any) -> np.ndarray:
    """A C-ordered array. Arithmetic on a 0-d array gives a scalar, which is made 0-d again."""
    if isinstance(array, np.generic):
        return np.asarray(array)
    return array.astype(array.dtype, order="C", copy=False)


def as_gradient(array: Any, param: Tensor) -> Tensor:
    """A wide array, as the rule's second argument."""
    wide = param.dtype.wide
    return wrap(narrow(whole(array), wide), wide)


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Summed in float64, in a fixed order. The result of BLAS depends on its thread count."""
    return float(np.sum(np.multiply(a, b, dtype=np.float64)))


def norm(array: np.ndarray) -> float:
    return math.sqrt(dot(array, array))
