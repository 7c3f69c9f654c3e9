"""Ctrl-C, held back until a moment at which stopping leaves nothing half done."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Interrupts:
    """The first Ctrl-C is only counted. A second is raised at once, unless `is_protected`."""

    count: int = 0
    is_protected: bool = False

    def _receive(self, *_: object) -> None:
        self.count += 1
        if self.count > 1 and not self.is_protected:
            raise KeyboardInterrupt


@contextmanager
def counted_interrupts() -> Iterator[Interrupts]:
    """Take over Ctrl-C, unless the program ignores it. Only the main thread ever receives it."""
    interrupts, previous = Interrupts(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield interrupts
        return
    signal.signal(signal.SIGINT, interrupts._receive)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Finish the block, and only then deliver a Ctrl-C that came during it."""
    with counted_interrupts() as interrupts:
        interrupts.is_protected = True
        yield
    if interrupts.count:
        signal.raise_signal(signal.SIGINT)
