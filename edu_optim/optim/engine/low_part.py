"""Keeps a master copy or remainder true while the user, too, writes to it or to its parameter.

For each element: a new value in the parameter wins, and loses its low part. Else a new value in
the master copy wins. An element whose bits come back before the next step has not changed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...autograd import Tensor, Watch, array_of, wrap, writes_of
from ...formats import Storage
from ...kernels import narrow, widen
from ...kernels.device import to_device, to_host
from ...kernels.reference.executor import is_stale
from ...step.extra import joined, new_extra, split


class LowPart:
    def __init__(self, extra: Tensor, storage: Storage) -> None:
        self.extra, self.storage = extra, storage
        self.watch = Watch(array_of(extra), writes_of(extra), guards=storage.update == "master")
        # There is none after a load, so that a model and its optimizer load in either order.
        self.param_watch: Watch | None = None
        self.aside: tuple[Any, Any] | None = None  # which low parts were dropped, and their values

    def is_disturbed(self) -> bool:
        watch = self.param_watch
        return self.watch.before is not None or (watch is not None and watch.before is not None)

    def begin(self, param: Tensor) -> None:
        """Take the parameter as it is now for the one that the low part belongs to."""
        if self.param_watch is None or self.param_watch.before is not None:
            self.param_watch, self.aside = Watch(array_of(param), writes_of(param)), None


def low_part_for(
    param: Tensor, extra: Tensor | None, storage: Storage, old: LowPart | None, is_needed: bool
) -> LowPart | None:
    """From the `extra` that the state holds, or else from an `old` policy's, or else afresh."""
    if extra is not None:
        return reconciled(param, extra, storage, old if old and old.storage is storage else None)
    if storage.update == "direct":
        return None
    if old and old.storage is not storage and old.storage.param == storage.param:
        return carried_over(param, old, storage)
    if not is_needed:
        return None
    low = LowPart(wrap(new_extra(array_of(param), storage), storage.extra), storage)
    low.begin(param)
    return low


def reconciled(param: Tensor, extra: Tensor, storage: Storage, old: LowPart | None) -> LowPart:
    """Settle what was written to either tensor since `old`. With none, all of `extra` is new."""
    low = LowPart(extra, storage)
    stored = to_host(array_of(param), storage.param)
    values = to_host(array_of(extra), storage.extra)
    before = _before(old.param_watch, storage.param) if old and old.param_watch else stored
    written = _differs(stored, before)
    edited = _differs(values, _before(old.watch, storage.extra)) if old else np.True_

    if storage.update == "master" and (edited & ~written).any():
        new = narrow(values, storage.param, storage.steady_rounding)
        stored, before = (np.where(edited & ~written, new, bits) for bits in (stored, before))
        _write(param, stored)
    if old and old.aside:
        values = np.where(old.aside[0] & ~edited, old.aside[1], values)
    if written.any() or (old and old.aside):
        # Where both were written, the new low part stays if it belongs to the new value.
        clash = is_stale(storage, widen(stored, storage.param), widen(values, storage.extra))
        dropped = written & (clash | ~edited)
        low.aside = dropped, values.copy()
        _write(extra, np.where(dropped, new_extra(stored, storage), values))
    if old is None or old.param_watch:
        low.param_watch = Watch(array_of(param), writes_of(param))
        low.param_watch.before = before if written.any() else None
    return low


def carried_over(param: Tensor, old: LowPart, storage: Storage) -> LowPart:
    """The same low part under another policy."""
    old = reconciled(param, old.extra, old.storage, old)
    array, extra = array_of(param), to_device(array_of(old.extra), param.device, old.storage.extra)
    if (storage.update, storage.rounding) != (old.storage.update, old.storage.rounding):
        extra = split(joined(array, extra, old.storage), array, storage)
    low = LowPart(wrap(extra, storage.extra), storage)
    if old.param_watch:
        low.begin(param)
    return low


def _before(watch: Watch, format: Any) -> np.ndarray:
    """If its tensor was given other memory, the watched array has kept the old bits by itself."""
    return to_host(watch.array if watch.before is None else watch.before, format)


def _differs(new: np.ndarray, old: np.ndarray) -> Any:
    bits = f"u{new.itemsize}"
    return np.False_ if new is old else new.view(bits) != old.view(bits)


def _write(tensor: Tensor, values: np.ndarray) -> None:
    array_of(tensor)[...] = to_device(values, tensor.device)
    writes_of(tensor).mark()
