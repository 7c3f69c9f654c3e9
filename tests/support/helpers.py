"""Small pieces that many test files share."""

import os
import subprocess
import sys

import numpy as np


def assert_same_bits(actual, expected, message=""):
    """Equal to the last bit and the sign of zero. Any NaN matches any NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), message
    with np.errstate(invalid="ignore"):
        a, b = actual.astype(np.float64), expected.astype(np.float64)
    same = ((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))
    assert same.all(), f"{message} at {np.flatnonzero(~same)[:5]}: {a[~same][:5]} != {b[~same][:5]}"


def run_python(code, cwd=None, **environment):
    """Run code in a new interpreter and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
