"""Rule: an optimizer written as a plain NumPy function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .symbol import Tape, TraceError, is_scalar
from .trace import Trace, tidy

Array: TypeAlias = Any  # in a formula: a Symbol while it is traced, else an array or a number

MAX_STATE = 12  # the native kernels have room for this many state arrays
RESERVED_STATE = ("step", "master", "remainder")
RESERVED_OPTIONS = ("params", "param_names", "precision", "sparse")


class Start(NamedTuple):
    """A state argument's default, for when a plain number cannot say it.

    `Start("lr")` starts at the value of that option. `Start(1.0, scalar=True)` is one Python
    number for the whole parameter, not an array.
    """

    value: float | str | None
    scalar: bool = False

    def resolve(self, options: Mapping[str, Any]) -> Any:
        return options[self.value] if isinstance(self.value, str) else self.value


class Rule:
    """An update formula that every executor can run. `eo.rule` makes one."""

    __name__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"eo.rule takes a plain function, not {function!r}.")
        function.__qualname__ = function.__qualname__.removesuffix(".__wrapped__")
        functools.update_wrapper(self, function)
        function.__qualname__ += ".__wrapped__"  # where pickle finds it once we have its name
        self._starts, self._options = _read_signature(function)
        self._takes_step = self._options.pop("step", self) is not self
        self._array_names = tuple(name for name, start in self._starts.items() if not start.scalar)
        self._scalar_names = tuple(name for name, start in self._starts.items() if start.scalar)

    def __call__(self, *arrays: Any, **options: Any) -> Any:
        """Run the formula as it is written, on real arrays or numbers."""
        every_option = {**self._options, **options}
        starts = {
            name: start.resolve(every_option)
            for name, start in list(self._starts.items())[max(len(arrays) - 2, 0) :]
        }
        return self.__wrapped__(*arrays, **{**starts, **options})

    def latex(self, **options: Any) -> str:
        r"""The formula as a LaTeX `aligned` environment, printed from the code that runs.

        The `options` choose among the code's branches, and appear as symbols. Branches on the
        step are all shown, unless `step` picks one. A notebook shows a rule in this way.

        >>> print(optim.SGD([eo.Parameter(1.0)]).rule.latex())
        \begin{aligned}
        \theta_t &= \theta_{t-1} - \eta\, g_t
        \end{aligned}
        """
        from .latex import latex

        return latex(self, options)

    def _repr_latex_(self) -> str | None:
        try:
            return f"$${self.latex()}$$"
        except Exception:  # it needs options, say: the notebook then shows the repr
            return None

    def _trace(self, options: Mapping[str, Any], step: int, state: Mapping[str, Any]) -> Trace:
        """Call the formula on symbols. `state` is a parameter's state so far; it may be empty."""
        tape = Tape()
        param, grad, inputs = tape.new_array(), tape.new_array(), []
        for name, start in self._starts.items():
            if start.scalar:
                inputs.append(state[name] if name in state else start.resolve(options))
            else:
                array = tape.new_array()
                inputs.append(None if start.value is None and name not in state else array)
        if self._takes_step:
            options = {**options, "step": step}
        new_param, *new_state = self._checked(self.__wrapped__(param, grad, *inputs, **options))

        results, numbers = [tape.number(new_param)], {}
        for (name, start), old, new in zip(self._starts.items(), inputs, new_state, strict=True):
            if start.scalar:
                numbers[name] = float(new)
            elif new is None and old is None:  # still unset: it stands for itself
                results.append(len(results) + 1)
            else:
                results.append(tape.number(new))
        program, names, scalars = tidy(self._array_names, tuple(tape.lines), tuple(results))
        return Trace(program, [tape.scalars[n] for n in scalars], names, numbers)

    def _checked(self, returned: Any) -> Sequence[Any]:
        values = returned if isinstance(returned, (tuple, list)) else (returned,)
        if returned is None or len(values) != 1 + len(self._starts):
            raise TraceError(
                f"{self.__name__} returned {0 if returned is None else len(values)} value(s) and "
                f"must return {1 + len(self._starts)}: the new parameter, then the new state. "
                f"End it with `return {', '.join(['new_param', *self._starts])}`."
            )
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Rule, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"<rule {self.__name__}{inspect.signature(self.__wrapped__)}>"


def rule(function: Callable[..., Any]) -> Rule:
    """Turn a NumPy formula into an update rule, for `optim.RuleOptimizer`.

    The function takes the parameter, the gradient and any state arrays, and returns the new
    parameter followed by the new state. A state argument's default is its starting value; with
    a default of None, the argument is None until the rule first returns an array for it.
    Keyword-only arguments are options, and are ordinary Python values. If one is named `step`,
    it is 1 at a parameter's first update, then 2, and so on.

    >>> @eo.rule
    ... def heavy_ball(param, grad, velocity=0.0, *, lr, momentum=0.9):
    ...     velocity = momentum * velocity + grad
    ...     return param - lr * velocity, velocity
    >>> heavy_ball(1.0, 2.0, lr=0.25)
    (0.5, 2.0)
    """
    return Rule(function)


def _read_signature(function: Callable[..., Any]) -> tuple[dict[str, Start], dict[str, Any]]:
    """The state arguments with their starts, and the options with their defaults."""
    arguments = list(inspect.signature(function).parameters.values())
    positional = [arg for arg in arguments if arg.kind is arg.POSITIONAL_OR_KEYWORD]
    options = {arg.name: arg.default for arg in arguments if arg.kind is arg.KEYWORD_ONLY}
    example = f"def {function.__name__}(param, grad, velocity=0.0, *, lr)"
    if len(positional) < 2 or len(positional) + len(options) < len(arguments):
        raise TypeError(
            "A rule takes the parameter, the gradient, any state, then `*` and named options, "
            f"with no *args or **kwargs: {example}."
        )
    starts = {}
    for arg in positional[2:]:
        if arg.name in (*RESERVED_STATE, "lr") or arg.default is arg.empty:
            raise TypeError(
                f"`{arg.name}` comes before the `*`, which makes it a state array. State needs a "
                "starting value and a name other than lr, step, master or remainder. Options and "
                f"`step` go after the `*`: {example}."
            )
        if not (isinstance(arg.default, Start) or arg.default is None or is_scalar(arg.default)):
            raise TypeError(f"State `{arg.name}` must start at a number, not {arg.default!r}.")
        starts[arg.name] = arg.default if isinstance(arg.default, Start) else Start(arg.default)
    if len(starts) > MAX_STATE:
        raise TypeError(f"A rule can have {MAX_STATE} state arguments at most, not {len(starts)}.")
    for name in RESERVED_OPTIONS:
        if name in options:
            raise TypeError(f"`{name}` belongs to the optimizer. Give the option another name.")
    return starts, options
