"""The update formulas of `optim`. These functions are what runs, on every backend.

State and options have PyTorch's names. Division and square root are the slow operations, so
anything that is the same for all elements is worked out on the scalars first.
"""

from .adam_family import (
    adam,
    adam_direction,
    adamax,
    averaged_samples,
    lamb,
    nadam,
    radam,
    rectifier,
    sparse_adam,
)
from .adaptive import adadelta, adagrad, rmsprop
from .descent import asgd, descend, lion, rprop, sgd
from .pieces import average, decayed, descent_gradient, root, shrunk

__all__ = [
    "descent_gradient", "shrunk", "decayed", "average", "root",
    "sgd", "asgd", "rprop", "lion", "descend",
    "adagrad", "rmsprop", "adadelta",
    "adam", "adamax", "nadam", "averaged_samples", "rectifier", "radam",
    "sparse_adam", "lamb", "adam_direction",
]  # fmt: skip
