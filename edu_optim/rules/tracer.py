"""Tracer: reads a formula's signature, and calls it on symbols to get its Program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .program import Program
from .symbol import Tape, TraceError, is_scalar
from .tidy import tidy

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


class Trace:
    """What one call of a rule asks for."""

    def __init__(
        self, program: Program, scalars: list[Any], arrays: tuple[str, ...], numbers: dict[str, Any]
    ) -> None:
        self.program, self.scalars = program, scalars
        self.arrays = arrays  # the names of the state arrays that the program uses, in its order
        self.numbers = numbers  # the new values of the scalar state


class Tracer:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, function.__name__
        self.starts, self.options = _read_signature(function)
        self.takes_step = self.options.pop("step", self) is not self
        self.array_names = tuple(name for name, start in self.starts.items() if not start.scalar)
        self.scalar_names = tuple(name for name, start in self.starts.items() if start.scalar)
        self.unset_names = tuple(name for name, start in self.starts.items() if start.value is None)

    def trace(self, options: Mapping[str, Any], step: int, state: Mapping[str, Any]) -> Trace:
        """Call the formula on symbols. `state` is a parameter's state so far; it may be empty."""
        tape = Tape()
        inputs: list[Any] = [tape.new_array(), tape.new_array()]  # the parameter and the gradient
        for name, start in self.starts.items():
            if name in self.scalar_names:
                inputs.append(state[name] if name in state else start.resolve(options))
            else:
                array = tape.new_array()
                inputs.append(None if name in self.unset_names and name not in state else array)
        if self.takes_step:
            options = {**options, "step": step}
        returned = self.checked(self.function(*inputs, **options))

        results, numbers = [tape.number(returned[0])], {}
        for n, name in enumerate(self.starts, 1):
            if name in self.scalar_names:
                numbers[name] = returned[n] if is_scalar(returned[n]) else float(returned[n])
            elif returned[n] is None and inputs[n + 1] is None:  # still unset: it stands for itself
                results.append(len(results) + 1)
            else:
                results.append(tape.number(returned[n]))
        program, names, scalars = tidy(self.array_names, tuple(tape.words), tuple(results))
        return Trace(program, [tape.scalars[n] for n in scalars], names, numbers)

    def checked(self, returned: Any) -> Sequence[Any]:
        values = returned if isinstance(returned, (tuple, list)) else (returned,)
        if returned is None or len(values) != 1 + len(self.starts):
            raise TraceError(
                f"{self.name} returned {0 if returned is None else len(values)} value(s) and "
                f"must return {1 + len(self.starts)}: the new parameter, then the new state. "
                f"End it with `return {', '.join(['new_param', *self.starts])}`."
            )
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Tracer, (self.function,)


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
