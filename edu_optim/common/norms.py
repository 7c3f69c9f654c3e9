"""Dot products and norms of NumPy or CuPy arrays, with the same bits at any thread count."""

import math

import numpy as np


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Summed in float64, in a fixed order. The result of BLAS depends on its thread count."""
    return float(np.multiply(a, b, dtype=np.float64).sum())


def norm(array: np.ndarray) -> float:
    return math.sqrt(dot(array, array))
