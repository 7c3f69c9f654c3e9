"""Ctrl-C, held back until a moment at which stopping leaves nothing half done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` without its enums, which are slow
import signal
from typing import Any, Self

# Those on which a program may stop, or save a checkpoint. Ctrl-C is first, so it is held longest.
_NAMES = ("SIGINT", "SIGTERM", "SIGALRM", "SIGUSR1")
SIGNALS = tuple(int(getattr(signal, name)) for name in _NAMES if hasattr(signal, name))


class Hold:
    """From `begin` to `end`, or in a `with` block, the program's signal handlers have to wait."""

    def __init__(self, signals: tuple[int, ...] = SIGNALS) -> None:
        self.signals = signals
        self.handlers: dict[int, Any] = {}  # the program's own
        self.received: list[tuple[int, Any]] = []
        self.may_give_way = False  # set once the work is whole, in case what follows it hangs
        self.gave_way = False

    def begin(self) -> None:
        self.may_give_way = False
        for number in self.signals:
            handler = _signal.getsignal(number)
            if callable(handler) and number not in self.handlers:
                try:
                    _signal.signal(number, self.receive)
                except ValueError:  # this is not the main thread, which alone runs handlers
                    return
                self.handlers[number] = handler

    def receive(self, number: int, frame: Any) -> None:
        if self.may_give_way and self.received:  # a second signal does not wait
            self.may_give_way, self.gave_way = False, True
            if self.received[-1][0] == number:
                self.received.pop()
            self.handlers[number](number, frame)
        else:
            self.received.append((number, frame))

    def end(self) -> None:
        for number in reversed(self.handlers):
            if _signal.getsignal(number) == self.receive:  # else the program has set a new one
                _signal.signal(number, self.handlers[number])
        for number, frame in self.received:
            self.handlers[number](number, frame)

    def __enter__(self) -> Self:
        self.begin()
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()


class Interrupts(Hold):
    """The first Ctrl-C is only counted. A second is raised at once, unless `is_protected`."""

    def __init__(self) -> None:
        super().__init__(SIGNALS[:1])
        self.count, self.is_protected = 0, False

    def receive(self, number: int, frame: Any) -> None:
        self.count += 1
        if self.count > 1 and not self.is_protected:
            raise KeyboardInterrupt
