"""For an update that needs norms or matrix products: a job's arrays, whole and wide.

Such an optimizer does that work with array operations, and leaves the last subtraction to a rule.
So the parameter is still stored under its precision policy.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..kernels import Job, narrow, widen
from ..kernels.reference.rounding import stream_key
from ..kernels.work import FIRST_STATE_STREAM
from .extra import joined
from .sparse import summed


def value_of(job: Job) -> Any:
    return joined(job.param, job.extra, job.storage)


def dense_gradient(job: Job) -> Any:
    """It may be the gradient's own memory: do not write to it."""
    if job.rows is None:
        return widen(job.grad, job.storage.param)
    ids, sums = summed(job)
    dense = np.zeros((len(sums), job.rows.height, job.rows.width), sums.dtype, like=sums)
    dense[:, ids] = sums
    return dense.reshape(job.param.shape)


def recalled(job: Job, name: str) -> Any:
    """A state array, or 0 before it exists."""
    if name not in job.state:
        return 0.0
    return narrow(widen(job.state[name], job.storage.state), job.storage.wide)


def remembered(job: Job, seed: int, **state: Any) -> Job:
    """The job with this new state, rounded as the policy says."""
    storage = job.storage
    for stream, (name, array) in enumerate(state.items(), start=FIRST_STATE_STREAM):
        key = stream_key(seed, job.position, job.steps + 1, stream)
        state[name] = narrow(c_ordered(array), storage.state, storage.state_rounding, key)
    return job.but(state=job.state | state)


def directed(job: Job, direction: Any) -> Job:
    """The job with `direction` as the rule's second argument."""
    return job.but(grad=narrow(c_ordered(direction), job.storage.wide), gradient="wide", rows=None)


def c_ordered(array: Any) -> Any:
    """Arithmetic on a 0-d array gives a scalar, which is made 0-d again."""
    if isinstance(array, np.generic):
        return np.asarray(array)
    return array.astype(array.dtype, order="C", copy=False)
