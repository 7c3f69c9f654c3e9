"""Hands a step's work to an executor."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias

from ..common.limits import check_choice
from .cpu import executor as cpu_executor
from .cuda import executor as cuda_executor
from .device import on_gpu
from .reference import executor as numpy_executor
from .work import Batch

Backend: TypeAlias = Literal["numpy", "interpreter", "auto"]
current_backend: ContextVar[Backend] = ContextVar("backend", default="auto")


@contextmanager
def backend(name: Backend) -> Iterator[None]:
    """Choose what runs the CPU updates inside a `with` block. All three give the same bits.

    "numpy" is the readable reference. "interpreter" is the Cython tile interpreter. "auto", the
    default, runs a compiled loop as soon as the rule has one, and the interpreter until then.
    """
    check_choice("backend", name, Backend)
    token = current_backend.set(name)
    try:
        yield
    finally:
        current_backend.reset(token)


def run(batches: list[Batch]) -> None:
    """Update every job's arrays in place. If any array is amiss, none is written."""
    chosen = current_backend.get()
    if batches and on_gpu(batches[0].jobs[0].param):
        cuda_executor.run(batches)
    elif chosen == "numpy":
        numpy_executor.run(batches)
    else:
        cpu_executor.run(batches, chosen == "auto")
