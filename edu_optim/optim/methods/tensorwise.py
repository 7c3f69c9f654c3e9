"""LAMB, Adafactor and Muon: each element's step depends on the rest of its tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np

from ...common import limits
from ...common.norms import norm
from ...formats import bfloat16
from ...kernels import Job, rounded
from ...rules import Tracer, formulas
from ...rules.formulas import adam_direction, average, descent_gradient
from ...step.plan import Prepare
from ...step.whole import c_ordered, dense_gradient, directed, recalled, remembered, value_of
from ..engine.groups import ParamGroup
from ..engine.method import Options, Shape, method
from ..engine.parameters import label
from ..optimizer import Params
from .builtin import BuiltIn, Common, Number, arguments

# (value, gradient, a function from a gradient to Adam's direction, options) -> the trust
Trust: TypeAlias = Callable[[Any, Any, Callable[[Any], Any], Options], float]


def check_whole(options: Mapping[str, Any], group: ParamGroup) -> None:
    """Refuse the policies that need an elementwise update."""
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


def unchanged(tracer: Tracer, options: Options) -> Options:
    """The options go to the method's `prepare`, which works out the rule's."""
    return options


def trusting(trust: Trust) -> Prepare:
    """Look ahead at the step that the rule will take, to give the rule its `trust`."""

    @np.errstate(all="ignore")
    def prepare(job: Job, options: Options, step: int, seed: int) -> tuple[Job, Options]:
        def direction(grad: Any) -> Any:
            averages = recalled(job, "exp_avg"), recalled(job, "exp_avg_sq")
            count = step if options.get("bias_correction", True) else math.inf
            eps = options["eps"], options.get("eps_root", 0)
            return adam_direction(grad, *averages, count, options["betas"], *eps)[0]

        grad = dense_gradient(job)
        factor = trust(value_of(job), grad, direction, options)
        return directed(job, grad), options | {"trust": factor}

    return prepare


def lamb_trust(value: Any, grad: Any, direction: Callable[[Any], Any], options: Options) -> float:
    grad = descent_gradient(value, grad, 0, options.get("maximize", False))
    return trust_ratio(value, descent_gradient(value, direction(grad), options["weight_decay"]))


def trust_ratio(value: np.ndarray, direction: np.ndarray) -> float:
    """The factor that makes `direction` as long as `value`, or 1 if either is zero."""
    size, length = norm(value), norm(direction)
    return size / length if size and length else 1.0


@method(prepare=trusting(lamb_trust), rule_options=unchanged, checks=(check_whole,))
class LAMB(BuiltIn):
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


@np.errstate(all="ignore")
def prepare_adafactor(job: Job, options: Options, step: int, seed: int) -> tuple[Job, Options]:
    lr, (floor, least_size) = options["lr"], options["eps"]
    floor = job.storage.wide.eps if floor is None else floor
    keep = 1 - step ** options["beta2_decay"]
    grad = descent_gradient(None, dense_gradient(job), 0, options["maximize"])
    square = grad**2
    if job.param.ndim > 1:
        rows = average(recalled(job, "row_var"), mean(square, axis=-1), keep)
        columns = average(recalled(job, "col_var"), mean(square, axis=-2), keep)
        job = remembered(job, seed, row_var=rows, col_var=columns)
        variance = rows / np.maximum(mean(rows, axis=-2), floor) * columns
    else:
        variance = average(recalled(job, "variance"), square, keep)
        job = remembered(job, seed, variance=variance)
    direction = grad / np.maximum(np.sqrt(variance), floor)

    step_size = max(least_size, root_mean_square(value_of(job))) * min(lr, step**-0.5)
    step_size /= max(1, root_mean_square(direction) / options["d"])
    rule_options = {"step_size": step_size, "lr": lr, "weight_decay": options["weight_decay"]}
    return directed(job, direction), rule_options


def adafactor_shapes(shape: Shape) -> dict[str, Shape]:
    if len(shape) < 2:
        return {"variance": shape}
    *outer, height, width = shape
    return {"row_var": (*outer, height, 1), "col_var": (*outer, 1, width)}


@method(
    prepare=prepare_adafactor,
    state_shapes=adafactor_shapes,
    rule_options=unchanged,
    checks=(check_whole,),
    limits={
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
    },
)
class Adafactor(BuiltIn):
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


def mean(array: np.ndarray, axis: int) -> np.ndarray:
    """Summed in float64, since NumPy adds rows one by one. The mean of nothing is 0."""
    total = np.sum(array, axis, np.float64, keepdims=True)
    return (total / max(array.shape[axis], 1)).astype(array.dtype)


def root_mean_square(array: np.ndarray) -> float:
    return norm(array) / math.sqrt(max(array.size, 1))


@np.errstate(all="ignore")
def prepare_muon(job: Job, options: Options, step: int, seed: int) -> tuple[Job, Options]:
    lr, momentum, grad = options["lr"], options["momentum"], dense_gradient(job)
    buffer = average(recalled(job, "momentum_buffer"), grad, momentum)
    ahead = average(buffer, grad, momentum) if options["nesterov"] else buffer
    direction = orthogonalized(
        ahead, options["ns_coefficients"], options["ns_steps"], options["eps"]
    )
    height, width = job.param.shape
    if options["adjust_lr_fn"] == "match_rms_adamw":
        step_size = lr * 0.2 * math.sqrt(max(height, width))
    else:
        step_size = lr * math.sqrt(max(1, height / max(width, 1)))
    rule_options = {"step_size": step_size, "lr": lr, "weight_decay": options["weight_decay"]}
    return directed(remembered(job, seed, momentum_buffer=buffer), direction), rule_options


def check_matrices(options: Mapping[str, Any], group: ParamGroup) -> None:
    for position, param in enumerate(group["params"]):
        if param.ndim != 2:
            raise ValueError(
                f"Muon takes matrices only, and {label(param, position)} has shape "
                f"{param.shape}. Give it to another optimizer, such as AdamW."
            )


@method(
    prepare=prepare_muon,
    state_shapes=lambda shape: {"momentum_buffer": shape},
    rule_options=unchanged,
    checks=(check_whole, check_matrices),
    limits={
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
    },
)
class Muon(BuiltIn):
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


def orthogonalized(
    matrix: np.ndarray, coefficients: tuple[float, float, float], steps: int, eps: float
) -> np.ndarray:
    """Newton-Schulz iteration: each round takes a singular value s to a s + b s**3 + c s**5.

    The result need only be roughly right, so Muon keeps every matrix here in bfloat16.
    """
    if matrix.shape[0] > matrix.shape[1]:  # so that the Gram matrix is the smaller one
        return orthogonalized(matrix.T, coefficients, steps, eps).T

    def coarse(array: Any) -> np.ndarray:
        return rounded(c_ordered(array).astype(np.float32, copy=False), bfloat16)

    a, b, c = coefficients
    x = coarse(matrix)
    x = coarse(x / coarse(np.float32(max(norm(x), eps))).item())
    for _ in range(steps):
        gram = coarse(x @ x.T)
        x = coarse(a * x + coarse(b * gram + c * (gram @ gram)) @ x)
    return x
