"""The layers and losses as functions, with PyTorch's names."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.access import array_of, locate
from ..autograd.data import as_indices, check_range
from ..autograd.operation import Array, Result, differentiable, matrix_product
from ..autograd.ops.elementwise import logistic, relu, sigmoid, tanh
from ..autograd.ops.reductions import log_softmax, softmax
from ..autograd.ops.shapes import as_rows, take
from ..formats import generator
from ._losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    l1_loss,
    mse_loss,
    nll_loss,
)
from ._normal import normal_cdf
from ._windows import avg_pool2d, conv2d, max_pool2d

__all__ = [
    "linear", "embedding", "conv2d", "max_pool2d", "avg_pool2d", "layer_norm", "dropout",
    "scaled_dot_product_attention", "one_hot",
    "relu", "leaky_relu", "gelu", "sigmoid", "tanh", "softmax", "log_softmax",
    "mse_loss", "l1_loss", "cross_entropy", "nll_loss",
    "binary_cross_entropy", "binary_cross_entropy_with_logits",
]  # fmt: skip


@matrix_product
def linear(input: Array, weight: Array, bias: Array = None) -> Result:
    """`input @ weight.T + bias`, rounded once."""
    if weight.ndim != 2 or input.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"An input of shape {input.shape} does not fit a weight of shape {weight.shape}. Its "
            "last axis must have the size in_features, the weight's second."
        )
    rows = as_rows(input)
    result = rows @ weight.T
    if bias is not None:
        result += bias

    def backward(grad: Array) -> tuple[Array, Array, Array]:
        grad = grad if rows is input else as_rows(grad)
        return (
            lambda: grad @ weight if rows is input else (grad @ weight).reshape(input.shape),
            lambda: grad.T @ rows,
            lambda: grad.sum(0),
        )

    return result if rows is input else result.reshape(*input.shape[:-1], len(weight)), backward


def embedding(
    input: Any, weight: Any, padding_idx: int | None = None, *, sparse: bool = False
) -> Tensor:
    """The rows of `weight` whose ids are in `input`.

    The row `padding_idx` gets no gradient. With `sparse`, the gradient is a `SparseGrad`.
    """
    weight = as_tensor(weight)
    rows = locate(weight, as_indices(input, "Embedding ids"))
    if padding_idx is not None:
        padding_idx = _padding_row(padding_idx, getattr(weight, "height", len(weight)))
        padding_idx = int(locate(weight, np.array(padding_idx)))
    return take(weight, dim=0, index=rows, sparse=sparse, frozen=padding_idx)


def _padding_row(padding_idx: int, height: int) -> int:
    if not -height <= operator.index(padding_idx) < height:
        raise ValueError(f"padding_idx={padding_idx} is not one of the table's {height} rows.")
    return padding_idx % height


def one_hot(tensor: Any, num_classes: int = -1) -> Tensor:
    """Each label as an int64 row of zeros with a single 1."""
    labels = as_indices(tensor, "Class labels")
    classes = labels.max(initial=-1) + 1 if num_classes == -1 else num_classes
    check_range(labels, classes, "Class label")
    return Tensor(labels[..., None] == np.arange(classes), np.int64).to(as_tensor(tensor).device)


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Give the last axes, of `normalized_shape`, mean 0 and variance 1; then scale and shift."""
    input, shape = as_tensor(input), tuple(np.atleast_1d(normalized_shape).tolist())
    if input.shape[-len(shape) :] != shape:
        raise ValueError(f"layer_norm needs an input that ends in {shape}, not {input.shape}.")
    weight, bias = 1 if weight is None else weight, 0 if bias is None else bias
    return _layer_norm(input, weight, bias, axes=tuple(range(-len(shape), 0)), eps=eps)


@differentiable
def _layer_norm(x: Array, weight: Array, bias: Array, *, axes: Any, eps: float) -> Result:
    def mean(values: Array) -> Array:
        return values.mean(axes, keepdims=True)

    centred = x - mean(x)
    spread = np.sqrt(mean(centred * centred) + eps)
    normal = centred / spread

    def backward(grad: Array) -> tuple[Array, Array, Array]:
        inner = grad * weight
        return (inner - mean(inner) - normal * mean(inner * normal)) / spread, grad * normal, grad

    return normal * weight + bias, backward


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """While `training`, zero each element with chance `p`, and divide the rest by 1 - p."""
    _check_chance(p)
    return _dropout(input, p=p) if training and p else as_tensor(input)


def _check_chance(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"The dropout chance p={p} must be from 0 to 1.")


@differentiable
def _dropout(x: Array, *, p: float) -> Result:
    kept = np.asarray(generator().random(x.shape, np.float32) >= p, like=x)
    scale = 1 / (1 - float(p)) if p < 1 else 0.0
    return x * kept * scale, lambda grad: grad * kept * scale


@differentiable
def leaky_relu(input: Array, *, negative_slope: float = 0.01) -> Result:
    """`input` where that is positive, and `negative_slope * input` elsewhere."""

    def bend(values: Array) -> Array:
        return np.where(input > 0, values, negative_slope * values)

    return bend(input), bend


@differentiable
def gelu(input: Array, *, approximate: str = "none") -> Result:
    """`x` times the chance that a normal number is below `x`; or GPT-2's form, with "tanh"."""
    x = input
    if approximate == "none":
        gate = normal_cdf(x)

        def gate_slope() -> Array:
            return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)

    elif approximate == "tanh":
        scale = math.sqrt(8 / math.pi)  # (1 + tanh(u)) / 2 is logistic(2 * u)
        gate = logistic(scale * x * (1 + 0.044715 * x * x))

        def gate_slope() -> Array:
            return gate * (1 - gate) * scale * (1 + 3 * 0.044715 * x * x)

    else:
        raise ValueError(f"approximate={approximate!r} is not known. Choose 'none' or 'tanh'.")
    return x * gate, lambda grad: grad * (gate + x * gate_slope())


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """`softmax(query @ key.T * scale) @ value`, on the last two axes: (position, feature).

    A boolean `attn_mask` is True where attention is allowed, and a float one is added to the
    scores. `is_causal` hides later positions. A query that may see nothing gives zeros.
    """
    query, key = as_tensor(query), as_tensor(key)
    scores = query @ key.transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(np.tri(scores.shape[-2], scores.shape[-1]) == 0, -np.inf)
    if attn_mask is None:
        return dropout(scores.softmax(-1), dropout_p) @ value
    mask = as_tensor(attn_mask, query.device)
    scores = scores.masked_fill(~mask, -np.inf) if array_of(mask).dtype == bool else scores + mask
    blind = (scores == -np.inf).all(-1).unsqueeze(-1)
    shares = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    return dropout(shares, dropout_p) @ value
