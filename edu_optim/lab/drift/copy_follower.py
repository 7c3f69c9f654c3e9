"""Repeats each step of a hand-written optimizer in float64, on the same gradients."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ...autograd import Tensor
from ...formats import float64
from ...optim import Optimizer
from ..chance import drawing_from, random_states
from ..reading import format_of, read, values_of, widened
from .track import Track, decay_options

if TYPE_CHECKING:
    from .monitor import DriftMonitor


class CopyFollower:
    """Steps a float64 copy of a hand-written optimizer, whose `step` could do anything."""

    method = "step"

    def __init__(self, monitor: DriftMonitor, optimizer: Optimizer) -> None:
        self.monitor, self.optimizer = monitor, optimizer
        self.copies: list[Optimizer] = []
        self.copied: list[Any] = []  # the objects that the copies stand for

    def __call__(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        optimizer = self.optimizer
        params = optimizer._parameters()
        options = [group._options() for group in optimizer.param_groups]
        tracks = [self.monitor._track(param, None, can_sample=False) for param in params]
        no_decay = [decay_options(values) for values in options]
        self._synchronize(tracks, any(no_decay))
        evaluations: list[tuple[Any, list[Any]]] = []  # a loss and its gradients

        def take_gradients(loss: Any = None) -> Any:
            evaluations.append((loss, [widened(param) for param in params]))
            if len(evaluations) == 1:
                for track in tracks:
                    grad = values_of(track.param._grad)
                    with np.errstate(all="ignore"):
                        seen = np.zeros(0) if grad is None else read(grad)
                        track.before_step(None, seen, format_of(grad) or track.grad_format)
            return loss

        closure = args[0] if args else kwargs.get("closure")

        def call(step: Callable[..., Any], stand_in: Callable[..., Any]) -> Any:
            if not callable(closure):
                return step(*args, **kwargs)
            if args:
                return step(stand_in, *args[1:], **kwargs)
            return step(**{**kwargs, "closure": stand_in})

        if not callable(closure):
            take_gradients()
        chance = random_states()
        result = call(step, lambda *a, **k: take_gradients(closure(*a, **k)))  # type: ignore[misc]
        if not evaluations:  # the step did not call its closure
            return result

        for twin, is_undecayed in zip(self.copies, (False, True), strict=False):
            for group, values, changes in zip(twin.param_groups, options, no_decay, strict=True):
                group._values.update(values | changes if is_undecayed else values)
            twin.steps = optimizer.steps - 1
            replay = functools.partial(_replay, twin._parameters(), list(evaluations))
            if not callable(closure):
                replay()
            with drawing_from(chance), _protected(params), np.errstate(all="ignore"):
                call(twin.step, replay)
        with np.errstate(all="ignore"):
            for track in tracks:
                shadow = track.shadows[0]
                shadow.state = self.copies[0].state.get(shadow.param, {})
                track.after_step(self.monitor.steps, None, optimizer.state.get(track.param, {}))
        return result

    def _synchronize(self, tracks: list[Track], has_decay: bool) -> None:
        """Copy the optimizer, at first and after `add_param_group` or `load_state_dict`."""
        optimizer, count = self.optimizer, max(1 + has_decay, len(self.copies))
        now = [optimizer.state, *tracks]
        if count == len(self.copies) and list(map(id, now)) == list(map(id, self.copied)):
            return
        for track in tracks:
            if not track.shadows:
                track.begin(None)
            if len(track.shadows) < count:
                track.add_shadow(track.shadows[0].value)
        self.copies, self.copied = [], now
        for n in range(count):
            stand_ins: dict[int, Any] = {id(t.param): t.shadows[n].param for t in tracks}
            stand_ins |= {id(optimizer._before): [], id(optimizer._after): []}
            stand_ins |= {id(group._schedules): {} for group in optimizer.param_groups}
            stand_ins[id(vars(optimizer)["step"])] = None
            try:
                twin = copy.deepcopy(optimizer, stand_ins)
            except Exception as error:
                raise TypeError(
                    f"DriftMonitor steps a copy of a hand-written optimizer, and "
                    f"{optimizer._kind()} cannot be copied: {error}. Give it a __deepcopy__ method."
                ) from error
            del twin.step
            widen_state(twin)
            self.copies.append(twin)


@contextmanager
def _protected(params: list[Tensor]) -> Iterator[None]:
    """A copy's step that finds the real parameters, in a global say, must not write to them."""
    arrays = [param._data for param in params]
    for param in params:
        if isinstance(param._data, np.ndarray):
            param._data = param._data.view()
            param._data.flags.writeable = False
    try:
        yield
    except Exception as error:
        error.add_note(
            "This happened in DriftMonitor's float64 copy of the optimizer, after the real step. "
            "step() must work in float64, and reach its parameters through `self`."
        )
        raise
    finally:
        for param, array in zip(params, arrays, strict=True):
            param._data = array


def _replay(params: list[Tensor], evaluations: list[Any], *args: Any, **kwargs: Any) -> Any:
    """Stand in for a closure: give the run's next loss and gradients, or else its last again."""
    loss, grads = evaluations.pop(0) if len(evaluations) > 1 else evaluations[0]
    for param, grad in zip(params, grads, strict=True):
        param._grad = copy.deepcopy(grad)
    return loss


def widen_state(optimizer: Optimizer) -> None:
    """Make float64 all the arrays that a hand-written optimizer holds, in any attribute."""

    def widen(value: Any) -> Any:
        if (format := format_of(value)) is not None and format != float64:
            wide = read(value).reshape(value.shape)
            if not isinstance(value, Tensor):
                return wide
            value._rebind(wide, float64)
        elif type(value) in (dict, defaultdict):
            value.update({key: widen(item) for key, item in value.items()})
        elif type(value) in (list, tuple):
            return type(value)(map(widen, value))
        return value

    widen(vars(optimizer))
