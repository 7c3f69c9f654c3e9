"""LAMB, Adafactor and Muon: each element's step depends on the rest of its tensor."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeAlias, Unpack

import numpy as np

from ...autograd import Tensor
from ...common import limits
from ...formats import bfloat16
from ...kernels import rounded
from ...rules import formulas, tracer_of
from ...rules.formulas import adam_direction, average, descent_gradient
from ..groups import ParamGroup
from ..optimizer import Params
from ..parameters import label
from ..slots import Slots
from .builtin import BuiltIn, Common, Number, arguments
from .whole import Directed, WholeTensor, as_gradient, norm, recalled, whole

Prepared: TypeAlias = tuple[Tensor, dict[str, Any], Slots]


class Trusting(WholeTensor):
    """Looks ahead at the step that the rule will take, to give the rule its `trust`."""

    @np.errstate(all="ignore")
    def _prepare(self, param: Tensor, _: Any, slots: Slots, options: dict[str, Any]) -> Prepared:
        grad = self._dense_gradient(param)
        trust = self._trust(slots.value(param), grad, slots, options)
        return as_gradient(grad, param), options | {"trust": trust}, slots

    def _trust(self, value: Any, grad: Any, slots: Slots, options: dict[str, Any]) -> float:
        grad = descent_gradient(value, grad, 0, options.get("maximize", False))
        direction = self._adam_direction(grad, slots, options)
        return trust_ratio(value, descent_gradient(value, direction, options["weight_decay"]))

    def _adam_direction(self, grad: Any, slots: Slots, options: dict[str, Any]) -> Any:
        averages = recalled(slots, "exp_avg"), recalled(slots, "exp_avg_sq")
        step = self._step_number(slots) if options.get("bias_correction", True) else math.inf
        eps = options["eps"], options.get("eps_root", 0)
        return adam_direction(grad, *averages, step, options["betas"], *eps)[0]


def trust_ratio(value: np.ndarray, direction: np.ndarray) -> float:
    """The factor that makes `direction` as long as `value`, or 1 if either is zero."""
    size, length = norm(value), norm(direction)
    return size / length if size and length else 1.0


class LAMB(Trusting, BuiltIn):
    """AdamW, with each tensor's step scaled to `lr` times that tensor's own norm.

    Every layer then changes by the same fraction, which keeps training with very large batches
    stable. The formula is Optax's. `eps_root` is added under the square root, and `eps` after it.

    You et al., Large batch optimization for deep learning: training BERT in 76 minutes (2020).

    >>> x = eo.Parameter([30.0, 40.0])
    >>> x.grad = [0.001, 0.0]
    >>> optim.LAMB([x], lr=0.1).step()
    >>> x.numpy().round(3)
    array([25., 40.], dtype=float32)
    """

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: Number = 1e-6,
        weight_decay: Number = 0,
        *,
        eps_root: Number = 0,
        maximize: bool = False,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(params, formulas.lamb, **arguments(locals()))

    def _known_options(self) -> dict[str, Any]:
        return {key: value for key, value in tracer_of(self.rule).options.items() if key != "trust"}

    def _rule_options(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: values[key] for key in self._known_options()}


class Adafactor(Directed):
    """RMSprop that remembers a matrix's squared gradients only as row means and column means.

    An n by m matrix needs n + m numbers of state. A step is relative to the parameter's size, or to
    `eps[1]` if that is larger, and is shortened when its root mean square is above `d`. `eps[0]`
    is the smallest divisor; None means the machine epsilon of the arithmetic, float32 or float64.

    Shazeer and Stern, Adafactor: adaptive learning rates with sublinear memory cost (2018).

    >>> x = eo.Parameter(np.ones((100, 30)))
    >>> x.grad = np.ones((100, 30))
    >>> opt = optim.Adafactor([x])
    >>> opt.step()
    >>> opt.state[x]["row_var"].shape, opt.state[x]["col_var"].shape, x[0, 0].item()
    ((100, 1), (1, 30), 0.99)
    """

    _limits: ClassVar[Mapping[str, limits.Limit]] = {
        "lr": limits.NON_NEGATIVE,
        "beta2_decay": limits.number(lambda x: x <= 0, "a finite number, 0 or less"),
        "eps": limits.several(
            "a pair of numbers, 0 or more, of which the first may be None",
            limits.optional(limits.NON_NEGATIVE),
            limits.NON_NEGATIVE,
        ),
        "d": limits.number(lambda x: x >= 1, "a finite number, 1 or more"),
        "weight_decay": limits.NON_NEGATIVE,
        "maximize": limits.FLAG,
    }

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-2,
        beta2_decay: Number = -0.8,
        eps: tuple[Number | None, Number] = (None, 1e-3),
        d: Number = 1.0,
        weight_decay: Number = 0.0,
        *,
        maximize: bool = False,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(params, formulas.descend, **arguments(locals()))

    @np.errstate(all="ignore")
    def _prepare(self, param: Tensor, _: Any, slots: Slots, options: dict[str, Any]) -> Prepared:
        lr, step, (floor, least_size) = options["lr"], slots.step + 1, options["eps"]
        floor = slots.storage.wide.eps if floor is None else floor
        keep = 1 - step ** options["beta2_decay"]
        grad = descent_gradient(None, self._dense_gradient(param), 0, options["maximize"])
        square = grad**2
        if param.ndim > 1:
            rows = average(recalled(slots, "row_var"), mean(square, axis=-1), keep)
            columns = average(recalled(slots, "col_var"), mean(square, axis=-2), keep)
            slots = self._remembered(param, slots, row_var=rows, col_var=columns)
            variance = rows / np.maximum(mean(rows, axis=-2), floor) * columns
        else:
            variance = average(recalled(slots, "variance"), square, keep)
            slots = self._remembered(param, slots, variance=variance)
        direction = grad / np.maximum(np.sqrt(variance), floor)

        step_size = max(least_size, root_mean_square(slots.value(param))) * min(lr, step**-0.5)
        step_size /= max(1, root_mean_square(direction) / options["d"])
        rule_options = {"step_size": step_size, "lr": lr, "weight_decay": options["weight_decay"]}
        return as_gradient(direction, param), rule_options, slots

    def _state_shapes(self, param: Tensor) -> dict[str, tuple[int, ...] | None]:
        if param.ndim < 2:
            return {"variance": param.shape}
        *outer, height, width = param.shape
        return {"row_var": (*outer, height, 1), "col_var": (*outer, 1, width)}


def mean(array: np.ndarray, axis: int) -> np.ndarray:
    """Summed in float64, since NumPy adds rows one by one. The mean of nothing is 0."""
    total = np.sum(array, axis, np.float64, keepdims=True)
    return (total / max(array.shape[axis], 1)).astype(array.dtype)


def root_mean_square(array: np.ndarray) -> float:
    return norm(array) / math.sqrt(max(array.size, 1))


class Muon(Directed):
    """Momentum, with the step of each matrix made close to orthogonal.

    A gradient matrix is mostly a few strong directions. Setting all its singular values near 1
    lets the weak ones learn too. It takes matrices only: give biases and embeddings to AdamW.
    `adjust_lr_fn="match_rms_adamw"` scales the step so that AdamW's `lr` can be reused.

    Jordan, Muon: an optimizer for hidden layers in neural networks (2024).

    >>> x = eo.Parameter(np.zeros((2, 2)))
    >>> x.grad = [[-100.0, 0.0], [0.0, -1.0]]
    >>> optim.Muon([x], lr=1.0).step()
    >>> x.numpy().round(1)
    array([[0.7, 0. ],
           [0. , 0.7]])
    """

    _limits: ClassVar[Mapping[str, limits.Limit]] = {
        "lr": limits.NON_NEGATIVE,
        "weight_decay": limits.NON_NEGATIVE,
        "momentum": limits.NON_NEGATIVE,
        "nesterov": limits.FLAG,
        "ns_coefficients": limits.several("three finite numbers", *[limits.FINITE] * 3),
        "eps": limits.NON_NEGATIVE,
        "ns_steps": limits.Limit(
            lambda x: type(x) is int and 0 <= x < 100, "a whole number from 0 to 99"
        ),
        "adjust_lr_fn": limits.one_of(None, "original", "match_rms_adamw"),
    }

    def __init__(
        self,
        params: Params,
        lr: Number = 1e-3,
        weight_decay: Number = 0.1,
        momentum: Number = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: Number = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: Literal["original", "match_rms_adamw"] | None = None,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(params, formulas.descend, **arguments(locals()))

    @np.errstate(all="ignore")
    def _prepare(self, param: Tensor, _: Any, slots: Slots, options: dict[str, Any]) -> Prepared:
        lr, momentum, grad = options["lr"], options["momentum"], self._dense_gradient(param)
        buffer = average(recalled(slots, "momentum_buffer"), grad, momentum)
        slots = self._remembered(param, slots, momentum_buffer=buffer)
        ahead = average(buffer, grad, momentum) if options["nesterov"] else buffer
        direction = orthogonalized(
            ahead, options["ns_coefficients"], options["ns_steps"], options["eps"]
        )
        height, width = param.shape
        if options["adjust_lr_fn"] == "match_rms_adamw":
            step_size = lr * 0.2 * math.sqrt(max(height, width))
        else:
            step_size = lr * math.sqrt(max(1, height / max(width, 1)))
        rule_options = {"step_size": step_size, "lr": lr, "weight_decay": options["weight_decay"]}
        return as_gradient(direction, param), rule_options, slots

    def _state_shapes(self, param: Tensor) -> dict[str, tuple[int, ...] | None]:
        return {"momentum_buffer": param.shape}

    def _check_options(self, options: Mapping[str, Any], group: ParamGroup) -> None:
        super()._check_options(options, group)
        for position, param in enumerate(group["params"]):
            if param.ndim != 2:
                raise ValueError(
                    f"Muon takes matrices only, and {label(param, position)} has shape "
                    f"{param.shape}. Give it to another optimizer, such as AdamW."
                )


def orthogonalized(
    matrix: np.ndarray, coefficients: tuple[float, float, float], steps: int, eps: float
) -> np.ndarray:
    """Newton-Schulz iteration: each round takes a singular value s to a s + b s**3 + c s**5.

    The result need only be roughly right, so Muon keeps every matrix here in bfloat16.
    """
    if matrix.shape[0] > matrix.shape[1]:  # so that the Gram matrix is the smaller one
        return orthogonalized(matrix.T, coefficients, steps, eps).T

    def coarse(array: Any) -> np.ndarray:
        return rounded(whole(array).astype(np.float32, copy=False), bfloat16)

    a, b, c = coefficients
    x = coarse(matrix)
    x = coarse(x / coarse(np.float32(max(norm(x), eps))).item())
    for _ in range(steps):
        gram = coarse(x @ x.T)
        x = coarse(a * x + coarse(b * gram + c * (gram @ gram)) @ x)
    return x
