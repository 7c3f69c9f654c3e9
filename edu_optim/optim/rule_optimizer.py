"""RuleOptimizer: runs a rule over parameter groups, under a precision policy."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from .. import kernels
from ..autograd import SparseGrad, Tensor, clock, enable_grad
from ..common.warn import warn
from ..formats import Precision, check_choice, draw_seed
from ..kernels import Batch, Job, Storage
from ..rules import Rule, Trace, tracer_of
from . import sparse as sparse_gradients
from .groups import ParamGroup, parts
from .optimizer import Optimizer, Params
from .parameters import check_parameters, label
from .slots import Slots
from .sparse import Sparse
from .state import State, assigned
from .stepwise import round_scalars, warn_if_ruined

if TYPE_CHECKING:
    from .explain import Explanation, Language


new_tuple = tuple.__new__  # makes a NamedTuple at a third of the cost of calling its class


class Planned(NamedTuple):
    """Parameters that share one call of the rule, with the slots that they will have."""

    trace: Trace
    batch: Batch
    members: list[tuple[Tensor, Slots]]


class RuleOptimizer(Optimizer):
    """An optimizer made from an `eo.rule`.

    Args:
        params: Parameters, (name, parameter) pairs, or parameter groups.
        rule: The formula.
        precision: How narrow parameters and state are stored and rounded.
        sparse: What a sparse gradient does to the rows that it leaves out. "exact" updates them
            with a zero gradient, as a dense one would. "lazy" leaves them and their state alone.
        **options: The rule's keyword arguments. Any number can be a schedule instead.

    >>> @eo.rule
    ... def sign_descent(param, grad, *, lr):
    ...     return param - lr * np.sign(grad)
    >>> x = eo.Parameter([1.0, 1.0])
    >>> x.grad = [0.001, -50.0]
    >>> optim.RuleOptimizer([x], sign_descent, lr=0.25).step()
    >>> x.tolist()
    [0.75, 1.25]
    """

    _state_names: ClassVar[Mapping[str, str]] = {}  # a key of `state` -> the rule's name for it

    def __init__(
        self,
        params: Params,
        rule: Rule,
        *,
        precision: Precision | None = None,
        sparse: Sparse = "exact",
        **options: Any,
    ) -> None:
        if not isinstance(rule, Rule):
            raise TypeError(f"{rule!r} is not a rule. Put @eo.rule above the function.")
        self.rule = rule
        self._slots: dict[Tensor, Slots] = {}
        self._places: dict[Tensor, tuple[int, ParamGroup]] = {}
        self._seed: int | None = None
        self._warned: set[Any] = set()
        self._count = 0  # of parameters, when they were last checked
        policy = {"precision": Precision() if precision is None else precision, "sparse": sparse}
        super().__init__(params, self._defaults(options) | policy)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. If anything is wrong, nothing is changed.

        A `closure` is called first, to recompute the loss and gradients. Its result is returned.
        """
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._apply(self._plan())
        return loss

    def explain(self, param: Tensor, index: int | tuple[int, ...] = 0) -> Explanation:
        """Show the coming update of one element, line by line, without changing anything.

        Each line has an operation, its exact value, its rounded value and the error in ulp. The
        last has the bits that `step()` will store. `index` has a number for each axis, or is one
        number that counts through the flattened parameter.

        >>> x = eo.Parameter([1.0], eo.bfloat16)
        >>> x.grad = [1.0]
        >>> update = optim.SGD([x], lr=2**-10).explain(x, 0)
        >>> update.lines[-1].exact, update.after
        (0.9990234375, 1.0)
        """
        from .explain.explanation import explain

        return explain(self, param, index)

    def source(self, param: Tensor, language: Language = "program") -> str:
        """The arithmetic of the coming update of `param`, as text. Nothing is changed or compiled.

        `language` is "program" for the traced operations, "cython" for the CPU loop that is
        printed from them, or "cuda" for the GPU kernel, which needs no GPU to print. The text is
        for reading, and may change between releases.

        >>> x = eo.Parameter([1.0])
        >>> x.grad = [1.0]
        >>> print(optim.SGD([x], lr=0.25).source(x))
        # c0: 0.25
        t0 = c0 * grad
        t1 = param - t0
        return t1
        <BLANKLINE>
        """
        from .explain.source import source

        return source(self, param, language)

    def _no_precision(self, value: Any = None) -> NoReturn:
        raise AttributeError(
            "precision is an option of each parameter group, not an attribute. Write: "
            'for group in optimizer.param_groups: group["precision"] = ...'
        )

    precision = property(_no_precision, _no_precision, doc='Refused: use `group["precision"]`.')

    def _apply(self, plan: list[Planned]) -> None:
        kernels.run([planned.batch for planned in plan])
        kept, now = self._slots, next(clock)
        for trace, batch, members in plan:
            step, numbers = batch.step, trace.numbers
            for param, slots in members:
                slots.step, kept[param] = step, slots
                param._writes.time = now  # `_mark_written`, without a call for each parameter
                if numbers:
                    slots.numbers = slots.numbers | numbers

    def _plan(self, only: Container[Tensor] | None = None) -> list[Planned]:
        """Check and lay out the coming step, without changing a parameter or its state."""
        plan: list[Planned] = []
        position = -1
        has_moved, prepare, kept = False, self._prepare, self._slots
        for number, group in enumerate(self.param_groups):
            values = self._checked_options(group, number)
            precision, options = values["precision"], self._rule_options(values)
            shared: dict[Any, Planned] = {}
            own_options, last_key = options, None
            for param in group._values["params"]:
                position += 1
                grad = param._grad
                if grad is None or (only is not None and param not in only):
                    continue
                data, slots = param._data, kept.get(param)
                if (
                    slots is None
                    or slots.data is not data
                    or slots.precision is not precision
                    or slots.overwrites != 0
                ):
                    has_moved |= slots is None or slots.data is not data
                    slots = self._current_slots(param, precision)
                if slots.names is None:
                    slots = slots.completed()

                key: Any = slots.step, slots.layout or (slots.storage, *slots.arrays)
                if slots.numbers:
                    key = key, *slots.numbers.items()
                if prepare is not None:
                    grad, own_options, slots = prepare(param, grad, slots, options)
                    key = position
                if key != last_key:  # neighbours mostly share a call
                    if key not in shared:
                        shared[key] = self._call_rule(own_options, slots)
                    trace, batch, members = shared[key]
                    last_key, names, jobs = key, trace.arrays, batch.jobs
                if slots.names != names:
                    slots = self._with_operands(slots, names, own_options)

                if type(grad) is SparseGrad:
                    array, rows = sparse_gradients.merged(
                        param, grad, position, batch, values["sparse"]
                    )
                else:
                    array, rows = grad._data, None
                    if array.shape != data.shape:
                        raise ValueError(
                            f"The gradient of {label(param, position)} has shape {array.shape}, "
                            f"not {data.shape}."
                        )
                job = (data, array, slots.operands, slots.extra, position, rows)
                jobs.append(new_tuple(Job, job))
                members.append((param, slots))
            plan += shared.values()
        if has_moved or position + 1 != self._count:
            check_parameters(self._parameters())
            self._count = position + 1
        return plan

    def _call_rule(self, options: Mapping[str, Any], slots: Slots) -> Planned:
        storage = slots.storage
        trace = tracer_of(self.rule).trace(
            options, self._step_number(slots), slots.arrays | slots.numbers
        )
        scalars = trace.scalars
        if storage.stepwise:
            scalars = round_scalars(scalars, storage)
            warn_if_ruined(trace.scalars, scalars, storage, options, not slots.step, self._warned)
        seed = self._seed_for(slots.precision) if storage.is_random else 0
        return Planned(trace, Batch(trace.program, scalars, storage, seed, slots.step + 1, []), [])

    def _with_operands(
        self, slots: Slots, names: tuple[str, ...], options: Mapping[str, Any]
    ) -> Slots:
        """A copy of `slots` that has the named state arrays; new ones hold their start."""
        starts = {name: tracer_of(self.rule).starts[name].resolve(options) or 0 for name in names}
        slots = slots.with_arrays(
            {
                name: kernels.filled(slots.data, start, slots.storage.state)
                for name, start in starts.items()
                if name not in slots.arrays
            }
        )
        slots.names, slots.operands = names, tuple(slots.arrays[name] for name in names)
        slots.layout = slots.storage, *slots.arrays
        return slots

    def _seed_for(self, precision: Precision) -> int:
        if precision.seed is not None:
            return precision.seed
        if self._seed is None:
            self._seed = draw_seed()
        return self._seed

    def _find(self, param: Tensor) -> tuple[int, ParamGroup]:
        """A parameter's position among all of the optimizer's, and its group."""
        if param not in self._places:
            members = ((p, group) for group in self.param_groups for p in group["params"])
            self._places = {p: (position, group) for position, (p, group) in enumerate(members)}
        if param not in self._places:
            raise KeyError("This is not one of the optimizer's parameters. Pass the tensor itself.")
        return self._places[param]

    def _current_slots(self, param: Tensor, precision: Precision | None = None) -> Slots:
        precision = precision or self._find(param)[1]["precision"]
        slots = self._slots.get(param)
        return Slots.empty(param, precision) if slots is None else slots.fitted(param, precision)

    # What the built-in optimizers and the dialects may change

    # For an update that is not elementwise: a method (param, grad, slots, options) -> (grad,
    # options, slots) that does the array work, on a copy of the slots, before the rule is called.
    _prepare: Any = None

    def _known_options(self) -> dict[str, Any]:
        """The options that a group can set, with their defaults."""
        return tracer_of(self.rule).options

    def _defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        """The options of a group that sets none, from the keyword arguments."""
        known = self._known_options()
        for key in given.keys() - known.keys():
            raise TypeError(f"{self._kind()} has no option {key!r}. It has: {', '.join(known)}.")
        return known | given

    def _rule_options(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The rule's keyword arguments, from a group's options."""
        return {key: values[key] for key in tracer_of(self.rule).options}

    def _step_number(self, slots: Slots) -> int:
        """What the rule gets as `step`."""
        return slots.step + 1

    def _state_shapes(self, param: Tensor) -> dict[str, tuple[int, ...] | None]:
        """All the state that `param` may have, by the rule's names. None marks a number."""
        starts = tracer_of(self.rule).starts
        return {name: None if start.scalar else param.shape for name, start in starts.items()}

    # What Optimizer leaves open

    def _kind(self) -> str:
        name = type(self).__name__
        return f"{name}({self.rule.__name__})" if type(self) is RuleOptimizer else name

    def _new_state(self) -> State:
        return State(self)

    def _is_schedule(self, key: str, value: Any) -> bool:
        default = tracer_of(self.rule).options.get(key)
        takes_function = callable(default) and default is not inspect.Parameter.empty
        if value is inspect.Parameter.empty:
            raise TypeError(f"{self._kind()} needs a value for its option {key!r}.")
        return not takes_function and super()._is_schedule(key, value)

    def _unknown_key(self, key: str, similar: list[str]) -> None:
        message = f"{key!r} is not an option of {self._kind()}"
        if similar:
            raise ValueError(f"{message}. Did you mean {similar[0]!r}?")
        warn(f"{message} and has no effect. It has: {', '.join(self.defaults)}.")

    def _check_options(self, options: Mapping[str, Any], group: ParamGroup) -> None:
        super()._check_options(options, group)
        for key, value in options.items():
            if any(isinstance(part, float) and math.isnan(part) for part in parts(value)):
                raise ValueError(f"{key}={value!r} is not allowed. It must not be NaN.")
        check_choice("sparse", options["sparse"], Sparse)
        precision = options["precision"]
        if not isinstance(precision, Precision):
            raise ValueError(
                f"precision={precision!r} must be an eo.Precision, like Precision(update='kahan')."
            )
        if group._checked is None:  # draw the seed now, not in the middle of a run
            storages = [Storage.of(param.dtype, precision) for param in group["params"]]
            if any(storage.is_random for storage in storages):
                self._seed_for(precision)

    def _check_built(self) -> None:
        """Refuse a policy that would do nothing. Beside narrow parameters, wide ones are fine."""
        super()._check_built()
        formats: dict[Precision, set[Any]] = {}
        for group in self.param_groups:
            formats.setdefault(group["precision"], set()).update(p.dtype for p in group["params"])
        for precision, used in formats.items():
            storages = [Storage.of(format, precision) for format in used]
            if storages and (idle := _idle_setting(precision, storages)):
                raise ValueError(
                    f"{idle}={getattr(precision, idle)!r} has no meaning for "
                    f"{' and '.join(sorted(map(str, used)))} parameters: nothing is rounded when "
                    "they are stored. Narrow them first, as in model.to(eo.bfloat16)."
                )

    def _save_state(self, param: Tensor) -> dict[str, Any]:
        if param not in self._slots:
            return {}
        state = self.state[param].items()
        return {
            key: np.array(value) if isinstance(value, Tensor) else value for key, value in state
        }

    def _prepare_state(
        self, saved: Mapping[int, Any], options: list[dict[str, Any]]
    ) -> Callable[[], None]:
        members = [
            (param, values["precision"])
            for group, values in zip(self.param_groups, options, strict=True)
            for param in group["params"]
        ]
        loaded = {}
        for position, state in saved.items():
            param, precision = members[position]
            loaded[param] = assigned(self, param, Slots.empty(param, precision), state)
            loaded[param].overwrites = None
        return lambda: setattr(self, "_slots", loaded)


def _idle_setting(precision: Precision, storages: list[Storage]) -> str | None:
    """The name of a setting that makes no difference to any of `storages`."""
    if any(storage.param.is_narrow for storage in storages):
        return None
    narrow_state = any(storage.state != storage.wide for storage in storages)
    settings = {
        "update": precision.update != "direct",
        "arithmetic": precision.arithmetic != "wide",
        "rounding": precision.rounding != "nearest" and not narrow_state,
    }
    return next((name for name, is_idle in settings.items() if is_idle), None)
