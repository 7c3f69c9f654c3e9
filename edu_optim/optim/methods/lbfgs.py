"""L-BFGS: Newton's method, with the curvature estimated from the last few steps."""

from __future__ import annotations

import copy
import math
import numbers
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Unpack

import numpy as np

from ...autograd import Tensor, enable_grad
from ...common import limits
from ...kernels.device import to_device
from ...rules import formulas
from ..groups import ParamGroup
from ..optimizer import Params
from ..slots import Slots
from ..state import State
from .builtin import Common, Number, arguments
from .line_search import Trial, strong_wolfe
from .whole import Directed, as_gradient, dot

LEAST_CURVATURE = 1e-10  # a step that saw less is not remembered: it could turn the next uphill


@dataclass
class Memory:
    """What L-BFGS knows, under PyTorch's names. A vector has all parameters laid end to end."""

    func_evals: int = 0
    n_iter: int = 0
    d: Any = None  # the last direction
    t: float = 0.0  # and the length of the step along it
    old_stps: list[Any] = field(default_factory=list)  # recent steps
    old_dirs: list[Any] = field(default_factory=list)  # how each changed the gradient
    ro: list[float] = field(default_factory=list)  # 1 / (step . change), for each
    H_diag: float = 1.0  # the inverse curvature assumed in all other directions
    prev_flat_grad: Any = None
    prev_loss: float = 0.0

    def learn(self, grad: np.ndarray, history_size: int) -> None:
        """Note how the last step changed the gradient. Lists are replaced, never changed."""
        step, change = self.t * self.d, grad - self.prev_flat_grad
        curvature = dot(step, change)
        if curvature > LEAST_CURVATURE:
            self.old_stps = [*self.old_stps, step][-history_size:]
            self.old_dirs = [*self.old_dirs, change][-history_size:]
            self.ro = [*self.ro, 1 / curvature][-history_size:]
            self.H_diag = curvature / dot(change, change)

    def direction(self, grad: np.ndarray) -> np.ndarray:
        """Minus the estimated inverse Hessian times `grad`, by the two-loop recursion."""
        history = list(zip(self.old_stps, self.old_dirs, self.ro, strict=True))
        direction, shares = -grad, []
        for step, change, ro in reversed(history):
            shares.append(ro * dot(step, direction))
            direction -= shares[-1] * change
        direction *= self.H_diag
        for step, change, ro in history:
            direction += (shares.pop() - ro * dot(change, direction)) * step
        return direction

    def on(self, device: str) -> Memory:
        """A copy with its vectors on `device`. Those that are there already are shared."""

        def moved(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(moved, value))
            return to_device(value, device) if getattr(value, "ndim", 0) else value

        return Memory(**{name: moved(value) for name, value in vars(self).items()})

    def check(self, size: int) -> None:
        """Refuse saved values that are not the memory of `size` elements."""
        vectors = [*self.old_stps, *self.old_dirs]
        vectors += [self.d, self.prev_flat_grad] if self.n_iter else []
        scalars = [self.func_evals, self.n_iter, self.t, self.H_diag, self.prev_loss, *self.ro]
        if not (
            len(self.old_stps) == len(self.old_dirs) == len(self.ro)
            and all(getattr(vector, "shape", None) == (size,) for vector in vectors)
            and all(isinstance(scalar, numbers.Real) for scalar in scalars)
        ):
            raise ValueError(f"The saved LBFGS history is not one for {size} elements.")


class StateWithMemory(State):
    """As in PyTorch, the first parameter's state shows what belongs to all of them."""

    def __getitem__(self, param: Tensor) -> Any:
        optimizer: Any = self._optimizer
        own = super().__getitem__(param)
        has_memory = param in self and optimizer._find(param)[0] == 0
        return ChainMap(own, vars(optimizer._memory)) if has_memory else own

    def __setitem__(self, param: Tensor, values: Mapping[str, Any]) -> None:
        State(self._optimizer)[param] = values
        if self._optimizer._find(param)[0] == 0:
            self._optimizer._memory = Memory()  # type: ignore[attr-defined]


class LBFGS(Directed):
    """Estimate the curvature from recent steps, and head for the minimum that it implies.

    On a smooth loss without noise it needs far fewer steps than gradient descent. One `step` is
    up to `max_iter` iterations, so it needs a closure. All parameters are in one group.

    Args:
        lr: The step length, or the first one that the line search tries.
        max_iter: Iterations in one `step`.
        max_eval: Calls of the closure after which a `step` stops. None is 1.25 `max_iter`.
        tolerance_grad: Stop when no element of the gradient is larger.
        tolerance_change: Stop when the loss, or every element, changes by less.
        history_size: Steps remembered. Each takes twice the memory of the parameters.
        line_search_fn: None or "strong_wolfe".

    Liu and Nocedal, On the limited memory BFGS method for large scale optimization (1989).

    >>> x = eo.Parameter(np.array([-1.2, 1.0]))
    >>> opt = optim.LBFGS([x], max_iter=100, line_search_fn="strong_wolfe")
    >>> def rosenbrock():
    ...     opt.zero_grad()
    ...     loss = (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2
    ...     loss.backward()
    ...     return loss
    >>> first_loss = opt.step(rosenbrock)
    >>> x.numpy().round(3)
    array([1., 1.])
    """

    _limits: ClassVar[Mapping[str, limits.Limit]] = {
        "lr": limits.NON_NEGATIVE,
        "max_iter": limits.COUNT,
        "max_eval": limits.COUNT,
        "tolerance_grad": limits.FINITE,
        "tolerance_change": limits.FINITE,
        "history_size": limits.COUNT,
        "line_search_fn": limits.one_of(None, "strong_wolfe"),
    }

    def __init__(
        self,
        params: Params,
        lr: Number = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Literal["strong_wolfe"] | None = None,
        **common: Unpack[Common],
    ) -> None:
        if max_eval is None and isinstance(max_iter, numbers.Integral):
            max_eval = max_iter * 5 // 4
        super().__init__(params, formulas.descend, **arguments(locals()))
        self._memory = Memory()
        self._step_size = 0.0

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Iterate, and return the first loss. If the closure raises, nothing is changed.

        `closure` clears the gradients, computes the loss, calls `backward()` and returns the loss.
        """
        if closure is None:
            raise TypeError(
                "LBFGS evaluates the loss several times in one step. Call step(closure), with a "
                "function that clears the gradients, calls backward() and returns the loss."
            )
        first = self._parameters()[0]
        memory = self._memory.on(first.device) if first in self._slots else Memory()
        go_back = self._bookmark()
        try:
            loss = self._iterate(closure, memory, self.param_groups[0]._options())
        except BaseException:
            go_back()
            raise
        self._memory, self._slots[first] = memory, self._current_slots(first)
        return loss

    def _iterate(self, closure: Callable[[], Any], memory: Memory, options: dict[str, Any]) -> Any:
        least_change = options["tolerance_change"]
        last_eval = memory.func_evals + options["max_eval"]
        first_loss, grad = self._evaluate(closure, memory)
        loss = float(first_loss)
        for iterations_left in reversed(range(options["max_iter"])):
            if largest(grad) <= options["tolerance_grad"]:
                break
            with np.errstate(all="ignore"):
                memory.t = self._aim(memory, grad, options)
                slope = dot(grad, memory.d)
            memory.prev_flat_grad, memory.prev_loss = grad, loss
            if slope > -least_change:
                break
            if options["line_search_fn"]:
                start, tries = Trial(0.0, loss, slope, grad), last_eval - memory.func_evals
                memory.t, loss, _, grad = self._search(closure, memory, start, tries)
            self._move(memory.t, memory.d)
            if iterations_left and not options["line_search_fn"]:
                new_loss, grad = self._evaluate(closure, memory)
                loss = float(new_loss)
            if (
                memory.func_evals >= last_eval
                or memory.t * largest(memory.d) <= least_change
                or abs(loss - memory.prev_loss) < least_change
            ):
                break
        return first_loss

    def _aim(self, memory: Memory, grad: np.ndarray, options: dict[str, Any]) -> float:
        """Choose the next direction, and return the length to try along it."""
        if memory.n_iter:
            memory.learn(grad, options["history_size"])
        memory.d = memory.direction(grad)
        memory.n_iter += 1
        if memory.n_iter == 1:  # no curvature is known yet, so do not go far
            return options["lr"] / max(1.0, float(np.sum(np.abs(grad), dtype=np.float64)))
        return float(options["lr"])

    def _search(
        self, closure: Callable[[], Any], memory: Memory, start: Trial, tries: int
    ) -> Trial:
        go_back = self._bookmark()

        def attempt(length: float) -> Trial:
            self._move(length, memory.d)
            loss, grad = self._evaluate(closure, memory)
            go_back()
            with np.errstate(all="ignore"):
                return Trial(length, float(loss), dot(grad, memory.d), grad)

        return strong_wolfe(attempt, start, memory.t, tries, 1e-9 / (largest(memory.d) or math.inf))

    def _evaluate(self, closure: Callable[[], Any], memory: Memory) -> tuple[Any, np.ndarray]:
        with enable_grad():
            loss = closure()
        if loss is None:
            raise TypeError("The closure of LBFGS must return the loss, but it returned None.")
        memory.func_evals += 1
        grads = [self._dense_gradient(param).ravel() for param in self._parameters()]
        return loss, np.concatenate(grads)

    def _move(self, length: float, direction: np.ndarray) -> None:
        """Add `length * direction` through the rule, which reads the direction from `.grad`."""
        params = self._parameters()
        grads = [param._grad for param in params]
        self._step_size, end = -length, 0
        try:
            for param in params:
                start, end = end, end + param.numel()
                param._grad = as_gradient(direction[start:end].reshape(param.shape), param)
            self._apply(self._plan())
        finally:
            for param, grad in zip(params, grads, strict=True):
                param._grad = grad

    def _bookmark(self) -> Callable[[], None]:
        """A function that puts the parameters back as they are now.

        Their step counts go back too, so a repeated move is rounded with the same random bits.
        """

        def copied(slots: Mapping[Tensor, Slots]) -> dict[Tensor, Slots]:
            return {p: replace(s, extra=copy.deepcopy(s.extra)) for p, s in slots.items()}

        values, slots = {p: p._data.copy() for p in self._parameters()}, copied(self._slots)

        def go_back() -> None:
            for param, value in values.items():
                param._data[...] = value
                param._writes.mark()
            self._slots = copied(slots)

        return go_back

    def _rule_options(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"step_size": self._step_size}

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Refused after the first group: the curvature is estimated across all parameters."""
        if self.param_groups:
            raise ValueError(
                "LBFGS treats all its parameters as one vector, and so takes only one group."
            )
        super().add_param_group(param_group)

    def _check_options(self, options: Mapping[str, Any], group: ParamGroup) -> None:
        super()._check_options(options, group)
        if options["precision"].state_dtype is not None:
            raise ValueError(
                "state_dtype cannot apply: the history holds small differences of gradients, and "
                "stays as wide as the arithmetic. To save memory, lower history_size."
            )

    def _new_state(self) -> State:
        return StateWithMemory(self)

    def _save_state(self, param: Tensor) -> dict[str, Any]:
        state = super()._save_state(param)
        return copy.deepcopy(state | vars(self._memory.on("cpu")) if "n_iter" in state else state)

    def _prepare_state(
        self, saved: Mapping[int, Any], options: list[dict[str, Any]]
    ) -> Callable[[], None]:
        names = {entry.name for entry in fields(Memory)}
        first = saved.get(0, {})
        memory = Memory(**copy.deepcopy({key: first[key] for key in first if key in names}))
        memory.check(sum(param.numel() for param in self._parameters()))
        own = {0: {key: first[key] for key in first if key not in names}} if first else {}
        put_slots = super()._prepare_state({**saved, **own}, options)

        def put() -> None:
            put_slots()
            self._memory = memory

        return put


def largest(vector: np.ndarray) -> float:
    return float(np.max(np.abs(vector))) if vector.size else 0.0
