"""What every optimizer has: groups of parameters, their options, and a count of steps."""

from __future__ import annotations

import copy
import difflib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

from ..autograd import Tensor
from ..common.limits import NON_NEGATIVE, Limit, optional
from ..common.warn import warn
from ..kernels.cuda import streams
from . import saving
from .groups import LISTS, ParamGroup, parts
from .parameters import check_parameters, ordered

Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]
Hook: TypeAlias = Callable[["Optimizer", tuple[Any, ...], dict[str, Any]], None]

LABELS = (*LISTS, "name", "initial_lr")  # group keys that are not options


class Optimizer:
    """The base of all optimizers. Subclass it as in PyTorch, and write `step`.

    Args:
        params: Parameters, (name, parameter) pairs, or dicts that each hold "params" and the
            options that differ for them.
        defaults: Every option, with its value for groups that do not set it.

    Attributes:
        param_groups: One mapping of options for each group. Assign to it to change an option.
            A callable is a schedule. It is called with `steps`, and the option reads as its value.
        state: A mapping for each parameter, of what the optimizer remembers about it.
        steps: How many times `step` has finished.

    >>> class Descent(optim.Optimizer):
    ...     def __init__(self, params, lr):
    ...         super().__init__(params, {"lr": lr})
    ...
    ...     @eo.no_grad()
    ...     def step(self):
    ...         for group in self.param_groups:
    ...             for param in group["params"]:
    ...                 param -= group["lr"] * param.grad
    >>> x = eo.Parameter([1.0])
    >>> x.grad = [2.0]
    >>> Descent([x], lr=0.25).step()
    >>> x.tolist()
    [0.5]
    """

    _limits: ClassVar[Mapping[str, Limit]] = {"lr": optional(NON_NEGATIVE)}

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[ParamGroup] = []
        self.state: Any = self._new_state()
        self.steps = 0
        self._before: list[Hook] = []
        self._after: list[Hook] = []
        self._is_stepping = False
        items = ordered(params)
        is_grouped = bool(items) and all(isinstance(item, Mapping) for item in items)
        for group in items if is_grouped else [{"params": items}]:
            self.add_param_group(group)
        self._check_built()

    def __init_subclass__(cls) -> None:
        if "step" in vars(cls):
            cls.step = _counted(cls.step)  # type: ignore[method-assign]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. A `closure` recomputes the loss, which is then returned."""
        raise NotImplementedError(f"{type(self).__name__} needs a step() method.")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients. With `set_to_none=False`, fill them with zeros instead."""
        for group in self.param_groups:
            for param in group["params"]:
                grad = param._grad
                if set_to_none or grad is None:
                    param._grad = None
                elif isinstance(grad, Tensor):
                    grad.zero_()
                else:
                    no_slices = grad.values[(slice(None),) * grad.axis + (slice(0),)]
                    param.grad = type(grad)(grad.indices[:0], no_slices, grad.axis)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add parameters, with any options of their own: `{"params": [...], "lr": 0.1}`."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('A parameter group is a dict with a "params" key.')
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else ordered(given)
        values = {"params": params, **self.defaults, **param_group}
        values["params"] = params
        if params and all(isinstance(item, tuple) and len(item) == 2 for item in params):
            values["param_names"], values["params"] = map(list, zip(*params, strict=True))
        check_parameters([*self._parameters(), *values["params"]])
        group = ParamGroup(self)
        group.update(values)
        self._checked_options(group, len(self.param_groups))
        self.param_groups.append(group)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the options, state and counts. Later steps do not change it."""
        return saving.snapshot(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the options, state and counts of a snapshot: all of them, or none."""
        saving.prepare_load(self, state_dict)()

    def register_step_pre_hook(self, hook: Hook) -> Handle:
        """Call `hook(optimizer, args, kwargs)` before each step, until the result's `.remove()`."""
        return Handle(self._before, hook)

    def register_step_post_hook(self, hook: Hook) -> Handle:
        """Call `hook(optimizer, args, kwargs)` after each step, until the result's `.remove()`."""
        return Handle(self._after, hook)

    def __repr__(self) -> str:
        lines = [
            f"  {len(group['params'])} parameter(s): "
            + ", ".join(f"{key}={value!r}" for key, value in group._options().items())
            for group in self.param_groups
        ]
        return "\n".join([f"{self._kind()}(", *lines, ")"])

    # What subclasses inside the package may change

    def _kind(self) -> str:
        """The name in messages and snapshots. State loads only into the same kind."""
        return type(self).__name__

    def _new_state(self) -> Any:
        return defaultdict(dict)

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _is_schedule(self, key: str, value: Any) -> bool:
        return any(map(callable, parts(value)))

    def _check_built(self) -> None:
        if not self._parameters():
            raise ValueError(
                f"{self._kind()} got no parameters. If they came from a generator such as "
                "model.parameters(), it may have been used up already."
            )

    def _check_key(self, key: str) -> None:
        if key not in self.defaults and key not in LABELS:
            self._unknown_key(key, difflib.get_close_matches(str(key), self.defaults, 1, 0.8))

    def _unknown_key(self, key: str, similar: list[str]) -> None:
        """A hand-written step may keep what it likes in a group, so only a near miss is news."""
        if similar:
            warn(f"{key!r} is not an option. Did you mean {similar[0]!r}?")

    def _check_options(self, options: Mapping[str, Any], group: ParamGroup) -> None:
        """Raise ValueError if these values cannot be used, one by one or together."""
        for key, value in options.items():
            limit = self._limits.get(key)
            if limit and not limit.allows(value):
                raise ValueError(f"{key}={value!r} is not allowed. It must be {limit.wanted}.")

    def _checked_options(self, group: ParamGroup, number: int) -> dict[str, Any]:
        options = group._options()
        if not _same(options, group._checked):
            try:
                self._check_options(options, group)
            except ValueError as error:
                raise ValueError(f"{self._kind()}, parameter group {number}: {error}") from None
            group._checked = options
        return options

    def _save_state(self, param: Tensor) -> dict[str, Any]:
        return copy.deepcopy(self.state.get(param, {}))

    def _prepare_state(
        self, saved: Mapping[int, Any], options: list[dict[str, Any]]
    ) -> Callable[[], None]:
        """Check saved state, keyed by position, and return the function that puts it in place."""
        params = self._parameters()
        state = {params[n]: _copy_on(params[n].device, values) for n, values in saved.items()}
        return lambda: setattr(self, "state", defaultdict(dict, state))


class Handle:
    """A registered hook. `remove()` takes it off."""

    def __init__(self, hooks: list[Hook], hook: Hook) -> None:
        self._hooks, self._hook = hooks, hook
        hooks.append(hook)

    def remove(self) -> None:
        if self._hook in self._hooks:
            self._hooks.remove(self._hook)


def _copy_on(device: str, value: Any) -> Any:
    """A copy of a hand-written optimizer's state, with its tensors on `device`."""
    if type(value) is dict:
        return {key: _copy_on(device, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copy_on(device, item) for item in value)
    is_elsewhere = isinstance(value, Tensor) and value.device != device
    return value.detach().to(device) if is_elsewhere else copy.deepcopy(value)


def _same(options: dict[str, Any], checked: dict[str, Any] | None) -> bool:
    try:
        return options == checked
    except ValueError:  # an option is an array
        return False


def _counted(step: Callable[..., Any]) -> Any:
    """Wrap a `step` method, so that schedules and hooks work for any subclass."""

    @functools.wraps(step)
    def counted_step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if self._is_stepping:  # this is super().step()
            return step(self, *args, **kwargs)
        other_streams = streams.before_step() if streams.gradient_streams else ()
        for hook in tuple(self._before):
            hook(self, args, kwargs)
        self._is_stepping = True
        try:
            for number, group in enumerate(self.param_groups):
                self._checked_options(group, number)
                while group._awaited:
                    key = group._awaited.pop()
                    warn(
                        f"{key!r} followed a schedule when it was saved, and has none here, so it "
                        f"stays at {group[key]!r}. Build the optimizer with the same schedule."
                    )
            loss = step(self, *args, **kwargs)
        finally:
            self._is_stepping = False
        if other_streams:
            streams.after_step(other_streams)
        self.steps += 1
        for hook in tuple(self._after):
            hook(self, args, kwargs)
        return loss

    return counted_step


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    """The parameters of all its groups, in order."""
    return optimizer._parameters()
