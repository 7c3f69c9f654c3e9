"""`optimizer.state` of the PyTorch bridge: the inner optimizer's state, as PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from ..autograd import Tensor
from .views import as_torch, imported


class State(MutableMapping[Any, "ParameterState"]):
    def __init__(self, bridge: Any) -> None:
        self._bridge = bridge

    def __getitem__(self, param: Any) -> ParameterState:
        self._bridge._ours(param)
        return ParameterState(self._bridge, param)

    def __setitem__(self, param: Any, values: Mapping[str, Any]) -> None:
        values = {key: _as_ours(value) for key, value in values.items()}
        self._bridge._inner.state[self._bridge._ours(param)] = values
        self._bridge._announce()

    def __delitem__(self, param: Any) -> None:
        del self._bridge._inner.state[self._bridge._ours(param)]

    def __contains__(self, param: object) -> bool:
        twin = self._bridge._twins.get(param)
        return twin is not None and twin.ours in self._bridge._inner.state

    def __iter__(self) -> Iterator[Any]:
        return iter([param for param in self._bridge._twins if param in self])

    def __len__(self) -> int:
        return len(self._bridge._inner.state)

    def __repr__(self) -> str:
        return repr(dict(self))


class ParameterState(MutableMapping[str, Any]):
    def __init__(self, bridge: Any, param: Any) -> None:
        self._bridge, self._param = bridge, param

    @property
    def _values(self) -> Any:
        return self._bridge._inner.state[self._bridge._ours(self._param)]

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        return as_torch(value.numpy()) if isinstance(value, Tensor) else value

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[key] = _as_ours(value)
        self._bridge._announce()  # a new master copy is also rounded into the parameter

    def __delitem__(self, key: str) -> None:
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))


def _as_ours(value: Any) -> Any:
    import torch

    return Tensor(imported(value)) if isinstance(value, torch.Tensor) else value
