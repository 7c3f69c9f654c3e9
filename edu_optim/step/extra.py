"""The master copy or Kahan remainder: the bits of a value that its parameter cannot hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..formats import Storage
from ..kernels import filled, narrow, reformat, widen
from ..kernels.device import device_of, to_device, to_host
from ..kernels.reference.executor import full_value


def new_extra(param: Any, storage: Storage) -> Any:
    """The one that adds nothing to the parameter."""
    if storage.update == "master":
        return reformat(param, storage.param, storage.extra)
    return filled(param, 0, storage.extra)


def joined(param: Any, extra: Any, storage: Storage) -> Any:
    """The numbers that a rule sees as the parameter, in the wide format."""
    value = widen(param, storage.param)
    if extra is None:
        return value
    whole = full_value(storage, to_host(value), to_host(widen(extra, storage.extra)))
    return to_device(whole, device_of(param))


def split(value: Any, param: Any, storage: Storage) -> Any:
    """The extra array that, with the parameter, stands for `value`."""
    if storage.update == "master":
        return value
    with np.errstate(invalid="ignore"):
        remainder = np.asarray(to_host(value) - to_host(widen(param, storage.param)))
    return to_device(narrow(remainder, storage.extra), device_of(param))
