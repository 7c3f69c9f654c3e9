"""What a rule-based optimizer remembers about one parameter."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..formats import Precision, float32
from ..kernels import Storage, filled, narrow, reformat, widen
from ..kernels.device import device_of, to_device, to_host
from ..kernels.reference.executor import full_value, is_stale

EXTRA_NAMES = {"direct": None, "master": "master", "kahan": "remainder"}


@dataclass(slots=True)
class Slots:
    """A change that might yet be refused is made on a copy. The arrays themselves are shared."""

    # The parameter and the policy as they were when these slots were last fitted to them
    data: Any
    overwrites: int | None  # None after a load: see `fitted`
    precision: Precision
    storage: Storage

    step: int = 0
    arrays: dict[str, Any] = field(default_factory=dict)  # in `storage.state`
    numbers: dict[str, float] = field(default_factory=dict)
    extra: Any = None  # the master copy or the Kahan remainder

    # The arrays that the rule used last time, in its order
    names: tuple[str, ...] | None = None
    operands: tuple[Any, ...] = ()
    layout: tuple[Any, ...] = ()  # `storage` and the keys of `arrays` then, to compare quickly

    @staticmethod
    def empty(param: Tensor, precision: Precision) -> Slots:
        storage = Storage.of(param.dtype, precision)
        return Slots(param._data, 0, precision, storage)

    def with_arrays(self, arrays: dict[str, Any]) -> Slots:
        return replace(self, arrays=self.arrays | arrays, names=None, operands=(), layout=())

    def fitted(self, param: Tensor, precision: Precision) -> Slots:
        """These slots, brought up to date with the parameter's format, device and policy.

        Overwriting a parameter drops its master copy or remainder. Just after a load it does not,
        so that a model and its optimizer can be loaded in either order. The kernels still drop
        each element that the parameter's value contradicts.
        """
        new = Slots.empty(param, precision)
        old, storage = self.storage, new.storage
        if self.data.shape != param.shape:
            raise ValueError(
                f"A parameter's shape changed from {self.data.shape} to {param.shape}, so its "
                "state no longer fits. Clear it with `del optimizer.state[param]`."
            )
        new.step, new.numbers, new.arrays = self.step, self.numbers, self.arrays
        if device_of(self.data) != param.device:
            return self._moved(param.device).fitted(param, precision)
        if storage.state != old.state:
            new.arrays = {
                name: reformat(array, old.state, storage.state)
                for name, array in self.arrays.items()
            }
        is_current = self.overwrites in (None, new.overwrites) and self.extra is not None
        if is_current and storage.param == old.param and storage.update != "direct":
            is_same = (storage.update, storage.rounding) == (old.update, old.rounding)
            new.extra = self.extra if is_same else new._split(self.value(param))
        return new

    def _moved(self, device: str) -> Slots:
        """These slots on another device, bit for bit."""
        state, param = self.storage.state, self.storage.param
        moved = self.with_arrays({n: to_device(a, device, state) for n, a in self.arrays.items()})
        moved.data = to_device(self.data, device, param)
        if self.extra is not None:
            format = float32 if self.storage.update == "master" else param
            moved.extra = to_device(self.extra, device, format)
        return moved

    def completed(self) -> Slots:
        """With the master copy or remainder that the policy needs, if it is not there yet."""
        if self.extra is not None or self.storage.update == "direct":
            return self
        if self.storage.update == "master":
            return replace(self, extra=reformat(self.data, self.storage.param, float32))
        return replace(self, extra=filled(self.data, 0, self.storage.param))

    def current_extra(self, param: Tensor) -> np.ndarray:
        """A float32 copy of the master or remainder, as the next step will read it."""
        value, extra = self._on_host(param)
        if_stale = value if self.storage.update == "master" else 0
        current = np.where(is_stale(self.storage, value, extra), if_stale, extra)
        return to_device(current, param.device)

    def value(self, param: Tensor) -> np.ndarray:
        """The number that the rule will see as the parameter, in the wide format."""
        if self.extra is None:
            return widen(param._data, param.dtype)
        return to_device(full_value(self.storage, *self._on_host(param)), param.device)

    def _on_host(self, param: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The parameter and the master or remainder, as NumPy arrays of float32."""
        format = float32 if self.storage.update == "master" else self.storage.param
        return to_host(widen(param._data, param.dtype)), to_host(widen(self.extra, format))

    def _split(self, value: np.ndarray) -> np.ndarray:
        """The master copy or remainder that, with the parameter, stands for `value`."""
        if self.storage.update == "master":
            return value
        format = self.storage.param
        with np.errstate(invalid="ignore"):
            remainder = np.asarray(to_host(value) - to_host(widen(self.data, format)))
        return to_device(narrow(remainder, format), device_of(value))
