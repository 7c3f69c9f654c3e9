"""What several formulas share: weight decay, and a moving average."""

import numpy as np

from ..rule import Array


def descent_gradient(
    param: Array, grad: Array, weight_decay: float | None, maximize: bool = False
) -> Array:
    """The gradient of what is minimized: the loss or its negative, plus an L2 penalty."""
    if maximize:
        grad = -grad
    if weight_decay:
        grad = grad + weight_decay * param
    return grad


def shrunk(param: Array, lr: float, weight_decay: float) -> Array:
    """Decoupled weight decay: the parameter shrinks, and the gradient knows nothing of it."""
    return (1 - lr * weight_decay) * param if weight_decay else param


def decayed(
    param: Array, grad: Array, lr: float, weight_decay: float, decoupled: bool,
    maximize: bool = False,
) -> tuple[Array, Array]:  # fmt: skip
    """The parameter and the gradient, with the weight decay applied to one of them."""
    grad = descent_gradient(param, grad, 0 if decoupled else weight_decay, maximize)
    return shrunk(param, lr, weight_decay) if decoupled else param, grad


def average(old: Array, new: Array, keep: float) -> Array:
    """An exponential moving average, with a memory of about 1 / (1 - keep) steps."""
    return keep * old + (1 - keep) * new


def root(square: Array, eps_root: float) -> Array:
    return np.sqrt(square + eps_root if eps_root else square)
