"""Engine: what happens around the `step` of any optimizer, a hand-written one included."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from ...autograd import Tensor
from ...common.interrupts import Hold
from ...common.warn import warn
from ...kernels.cuda import streams
from ...kernels.device import on_gpu, to_host
from .groups import Groups, ParamGroup
from .method import Options


class Engine(Groups):
    def __init__(self, cls: type) -> None:
        super().__init__(cls)
        self.state: Any = defaultdict(dict)
        self.seed: int | None = None  # of stochastic rounding, if a policy gives none
        self.before: list[Callable[..., Any]] = []  # hooks
        self.after: list[Callable[..., Any]] = []
        self.hold: Any = None  # during a step: what holds Ctrl-C back, once it has begun

    def count(self, step: Callable[..., Any], optimizer: Any, args: Any, kwargs: Any) -> Any:
        """Call a `step` method as one step: with the hooks around it, and counted."""
        if self.is_stepping:  # this is super().step()
            return step(optimizer, *args, **kwargs)
        other_streams = streams.before_step() if streams.gradient_streams else ()
        for hook in tuple(self.before):
            replaced = hook(optimizer, args, kwargs)
            if type(replaced) is tuple and [*map(type, replaced)] == [tuple, dict]:  # as in PyTorch
                args, kwargs = replaced
        hold, is_whole = Hold(), False
        try:
            self.hold, self.scheduled = hold, {}
            self.begin_step()
            loss = step(optimizer, *args, **kwargs)
            is_whole, hold.may_give_way = True, False
            if other_streams:
                streams.after_step(other_streams)
        finally:
            self.steps += is_whole or hold.gave_way
            self.hold = self.scheduled = None
            hold.end()
        for hook in tuple(self.after):
            hook(optimizer, args, kwargs)
        return loss

    def begin_step(self) -> None:
        for number, group in enumerate(self.param_groups):
            self.options_of(group, number)

    def options_of(self, group: ParamGroup, number: int) -> Options:
        """A group's options, for a step that is being taken."""
        if type(group) is not ParamGroup:
            raise TypeError(
                f"Group {number} was put in param_groups directly. Use add_param_group."
            )
        while group.awaited and self.is_stepping:
            key = group.awaited.pop()
            warn(
                f"{key!r} followed a schedule when it was saved, and has none here, so it stays at "
                f"{group[key]!r}. Build the optimizer with the same schedule."
            )
        return group.checked_options(number)

    def saved_state(self, param: Tensor) -> dict[str, Any]:
        return copy.deepcopy(self.state.get(param, {}))

    def prepare_state(self, saved: Mapping[int, Any], options: list[Options]) -> Callable[[], None]:
        """Check saved state, keyed by position, and return the function that puts it in place."""
        params = self.parameters()
        state = {params[n]: copy_on(params[n].device, values) for n, values in saved.items()}
        return lambda: setattr(self, "state", defaultdict(dict, state))


def copy_on(device: str, value: Any) -> Any:
    """A copy of some state, with its tensors on `device`. No array is left on a GPU for "cpu"."""
    if type(value) is dict:
        return {key: copy_on(device, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(copy_on(device, item) for item in value)
    if isinstance(value, Tensor) and value.device != device:
        return value.detach().to(device)
    return to_host(value) if device == "cpu" and on_gpu(value) else copy.deepcopy(value)
