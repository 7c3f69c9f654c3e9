"""From a tape to a Program: drop what no result depends on, and number the rest."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from .program import Line, Program


@functools.lru_cache(maxsize=1024)
def tidy(
    names: tuple[str, ...], words: tuple[Any, ...], results: tuple[int, ...]
) -> tuple[Program, tuple[str, ...], tuple[int, ...]]:
    """The Program of a tape, the names of the state arrays it keeps, and its scalars' positions.

    State that is returned as it came, and never read, is not kept, and so takes no memory.
    """
    starts = [at for at, word in enumerate(words) if isinstance(word, str)]
    lines = [words[start:end] for start, end in itertools.pairwise([*starts, len(words)])]
    arrays = 2 + len(names)
    new_state = dict(enumerate(results[1:], start=2))
    changed = {state: result for state, result in new_state.items() if result != state}
    needed = {0, 1, results[0], *changed, *changed.values()}
    for number in reversed(range(arrays, arrays + len(lines))):
        if number in needed:
            needed.update(lines[number - arrays][1:])

    states = [number for number in new_state if number in needed]
    scalars = sorted((number for number in needed if number < 0), reverse=True)
    computed = sorted(number for number in needed if number >= arrays)
    renumber = {old: new for new, old in enumerate([0, 1, *states, *scalars, *computed])}

    kept_lines = (lines[number - arrays] for number in computed)
    program = Program(
        states=len(states),
        scalars=len(scalars),
        lines=tuple(Line(name, tuple(renumber[n] for n in rest)) for name, *rest in kept_lines),
        results=(renumber[results[0]], *(renumber[new_state[state]] for state in states)),
    )
    return program, tuple(names[state - 2] for state in states), tuple(-1 - n for n in scalars)
