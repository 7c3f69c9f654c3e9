"""Apache SINGA's optimizers, in its style: push one tensor at a time, then count the step.

>>> x = eo.Parameter([1.0])
>>> opt = eo.dialects.singa.SGD(lr=eo.dialects.singa.ExponentialDecay(0.25, 1, 0.5))
>>> opt.apply("x", x, [2.0])
>>> opt.step()
>>> x.tolist(), opt.step_counter, opt.lr_value
([0.5], 1, 0.125)
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..optim.groups import ParamGroup
from ..optim.methods.builtin import Number
from ..optim.methods.standard import check_nesterov
from ..optim.optimizer import Params
from ..rules import formulas
from ..schedules import Constant, ExponentialDecay
from . import _variants as variants
from ._pushed import Pushed

__all__ = ["Constant", "ExponentialDecay", "Optimizer", "SGD", "RMSProp", "AdaGrad", "Adam"]


class Optimizer(Pushed):
    """The base of the others. By itself it only counts steps and follows its schedule."""

    _formula = formulas.sgd

    def __init__(self, lr: Number, *, params: Params | None = None, **common: Any) -> None:
        self._build([] if params is None else params, locals())


class SGD(Optimizer):
    """Unlike in PyTorch, the first gradient is damped too."""

    _formula = variants.sgd_from_zero
    _state_names = {"moments": "velocity"}

    def __init__(
        self, lr: Number = 0.1, momentum: Number = 0, dampening: Number = 0,
        weight_decay: Number = 0, nesterov: bool = False, *, params: Params | None = None,
        **common: Any,
    ) -> None:  # fmt: skip
        self._build([] if params is None else params, locals())

    def _check_options(self, options: Mapping[str, Any], group: ParamGroup) -> None:
        super()._check_options(options, group)
        check_nesterov(options, group)


class RMSProp(Optimizer):
    """`epsilon` is under the square root."""

    _formula = variants.rmsprop_eps_inside
    _state_names = {"running_average": "square_avg"}

    def __init__(
        self, lr: Number = 0.1, rho: Number = 0.9, epsilon: Number = 1e-8, weight_decay: Number = 0,
        *, params: Params | None = None, **common: Any,
    ) -> None:  # fmt: skip
        self._build([] if params is None else params, locals())


class AdaGrad(Optimizer):
    """`epsilon` is under the square root."""

    _formula = variants.adagrad_eps_inside
    _state_names = {"history": "sum"}

    def __init__(
        self, lr: Number = 0.1, epsilon: Number = 1e-8, weight_decay: Number = 0, *,
        params: Params | None = None, **common: Any,
    ) -> None:  # fmt: skip
        self._build([] if params is None else params, locals())


class Adam(Optimizer):
    """PyTorch's formula. Its bias correction moves on only when `step()` is called."""

    _formula = formulas.adam
    _state_names = {"m": "exp_avg", "v": "exp_avg_sq"}

    def __init__(
        self, lr: Number = 0.1, beta_1: Number = 0.9, beta_2: Number = 0.999,
        epsilon: Number = 1e-8, weight_decay: Number = 0, *, params: Params | None = None,
        **common: Any,
    ) -> None:  # fmt: skip
        self._build([] if params is None else params, locals())
