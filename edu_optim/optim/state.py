"""`optimizer.state`: a view of the slots that checks what is assigned to it."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd import Tensor
from ..autograd.tensor import wrap
from ..formats import Format, float32
from ..kernels import narrow, round_to
from ..kernels.device import on_gpu, to_device, to_host
from .parameters import label
from .slots import EXTRA_NAMES, Slots

if TYPE_CHECKING:
    from .rule_optimizer import RuleOptimizer


class State(MutableMapping[Tensor, "ParameterState"]):
    """Lists the parameters that have state. Any of the optimizer's can be looked up."""

    def __init__(self, optimizer: RuleOptimizer) -> None:
        self._optimizer = optimizer

    def __getitem__(self, param: Tensor) -> ParameterState:
        self._optimizer._find(param)
        return ParameterState(self._optimizer, param)

    def __setitem__(self, param: Tensor, values: Mapping[str, Any]) -> None:
        empty = Slots.empty(param, self._optimizer._find(param)[1]["precision"])
        self[param]._assign(empty, dict(values))

    def __delitem__(self, param: Tensor) -> None:
        del self._optimizer._slots[param]

    def __contains__(self, param: object) -> bool:
        return param in self._optimizer._slots

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._optimizer._slots)

    def __len__(self) -> int:
        return len(self._optimizer._slots)

    def __repr__(self) -> str:
        return repr(dict(self))


class ParameterState(MutableMapping[str, Any]):
    """One parameter's state: "step", the rule's own, and any "master" or "remainder".

    The rule's arrays read as tensors that share their memory. A master copy or remainder reads as
    a read-only copy; assign a new value to change it.
    """

    def __init__(self, optimizer: RuleOptimizer, param: Tensor) -> None:
        self._optimizer, self._param = optimizer, param

    def __getitem__(self, key: str) -> Any:
        slots = self._optimizer._current_slots(self._param)
        if key not in self._keys(slots):
            raise KeyError(key)
        name = self._optimizer._state_names.get(key, key)
        if name in slots.arrays:
            return wrap(slots.arrays[name], slots.storage.state)
        if key != EXTRA_NAMES[slots.storage.update]:
            return slots.step if key == "step" else slots.numbers[name]
        format = float32 if key == "master" else slots.storage.param
        array = narrow(slots.completed().current_extra(self._param), format)
        if not on_gpu(array):  # CuPy has no read-only arrays
            array.flags.writeable = False
        return wrap(array, format)

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def update(self, other: Any = (), /, **more: Any) -> None:
        self._assign(self._optimizer._current_slots(self._param), dict(other, **more))

    def __delitem__(self, key: str) -> None:
        values = dict(self)
        del values[key]
        self._optimizer.state[self._param] = values

    def clear(self) -> None:
        self._optimizer._slots.pop(self._param, None)

    def __contains__(self, key: object) -> bool:
        return key in list(self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys(self._optimizer._current_slots(self._param)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _keys(self, slots: Slots) -> list[str]:
        if self._param not in self._optimizer._slots:
            return []
        public = {name: key for key, name in self._optimizer._state_names.items()}
        extra = EXTRA_NAMES[slots.storage.update]
        names = (public.get(name, name) for name in (*slots.arrays, *slots.numbers))
        return ["step", *names, *([extra] if extra else [])]

    def _assign(self, slots: Slots, values: dict[str, Any]) -> None:
        param = self._param
        slots = assigned(self._optimizer, param, slots, values)
        if "master" in values:
            rounding = slots.storage.rounding.replace("stochastic", "nearest")
            param._data[...] = narrow(slots.extra, param.dtype, rounding)  # type: ignore[arg-type]
            param._writes.mark()
        self._optimizer._slots[param] = slots


def assigned(
    optimizer: RuleOptimizer, param: Tensor, slots: Slots, values: Mapping[str, Any]
) -> Slots:
    """A copy of `slots` with `values` in it: checked, copied, and rounded to their formats."""
    storage, extra_name = slots.storage, EXTRA_NAMES[slots.storage.update]
    shapes = optimizer._state_shapes(param)

    def whose() -> str:
        return label(param, optimizer._find(param)[0])

    def array(key: str, shape: tuple[int, ...], format: Format) -> np.ndarray:
        value = round_to(to_host(values[key]), format)
        if value.shape not in (shape, ()):
            raise ValueError(
                f"State {key!r} of {whose()} must have shape {shape}, not {value.shape}."
            )
        return to_device(np.array(np.broadcast_to(value, shape), order="C"), param.device)

    for key, value in values.items():
        name = optimizer._state_names.get(key, key)
        if key == extra_name:
            format = float32 if key == "master" else storage.param
            slots = replace(slots, extra=array(key, param.shape, format))
        elif key == "step":
            count = value if isinstance(value, numbers.Integral) else float(value)
            if not 0 <= count < 2**63 or count != int(count):  # type: ignore[operator]
                raise ValueError(f"The step of {whose()} must be a whole number, not {value!r}.")
            slots = replace(slots, step=int(count))
        elif name not in shapes:
            public = {name: key for key, name in optimizer._state_names.items()}
            known = ["step", *(public.get(name, name) for name in shapes), extra_name]
            raise ValueError(
                f"{optimizer._kind()} keeps no state named {key!r} for {whose()}, a {param.dtype} "
                f"under {slots.precision}. It has: {', '.join(filter(None, known))}."
            )
        elif (shape := shapes[name]) is None:
            number = round_to(to_host(value), np.float64)
            if number.size != 1:
                raise ValueError(f"State {key!r} of {whose()} is one number, not {number.shape}.")
            slots = replace(slots, numbers=slots.numbers | {name: number.item()})
        else:
            slots = slots.with_arrays({name: array(key, shape, storage.state)})
    return slots
