"""Layers, losses, starting weights and gradient clipping, with PyTorch's names."""

from ..autograd import Parameter
from . import functional, init, utils
from .criteria import BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, L1Loss, MSELoss, NLLLoss
from .layers import (
    GELU,
    AvgPool2d,
    Conv2d,
    Dropout,
    Embedding,
    Flatten,
    Identity,
    LayerNorm,
    LeakyReLU,
    Linear,
    LogSoftmax,
    MaxPool2d,
    ReLU,
    Sigmoid,
    Softmax,
    Tanh,
)
from .module import Module, ModuleList, Sequential

__all__ = [
    "functional", "init", "utils", "Parameter", "Module", "ModuleList", "Sequential",
    "Linear", "Conv2d", "Embedding", "LayerNorm",
    "Dropout", "MaxPool2d", "AvgPool2d", "Flatten", "Identity",
    "ReLU", "LeakyReLU", "GELU", "Tanh", "Sigmoid", "Softmax", "LogSoftmax",
    "MSELoss", "L1Loss", "CrossEntropyLoss", "NLLLoss", "BCELoss", "BCEWithLogitsLoss",
]  # fmt: skip
