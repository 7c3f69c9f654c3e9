"""Hands a step's work to an executor."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Literal, TypeAlias

from ..formats import bfloat16, check_choice
from ..rules import Program
from .cpu.bytecode import assemble
from .cpu.machine import native
from .cpu.threads import get_num_threads
from .cuda import executor as cuda_executor
from .device import on_gpu
from .reference import executor as numpy_executor
from .work import Batch, Storage

Backend: TypeAlias = Literal["numpy", "interpreter", "auto"]
current_backend: ContextVar[Backend] = ContextVar("backend", default="auto")


@contextmanager
def backend(name: Backend) -> Iterator[None]:
    """Choose what runs the CPU updates inside a `with` block. All three give the same bits.

    "numpy" is the readable reference. "interpreter" is the Cython tile interpreter. "auto", the
    default, uses a fused Cython loop where the rule has one and the interpreter elsewhere.
    """
    check_choice("backend", name, Backend)
    token = current_backend.set(name)
    try:
        yield
    finally:
        current_backend.reset(token)


def run(batches: list[Batch]) -> None:
    """Update every job's arrays in place."""
    if batches and batches[0].jobs and on_gpu(batches[0].jobs[0].param):
        cuda_executor.run(batches)
        return
    chosen = current_backend.get()
    if chosen == "numpy":
        numpy_executor.run(batches)
        return
    module, fuse = native(), chosen == "auto"
    plans = [native_plan(module, batch.program, batch.storage, fuse) for batch in batches]
    module.update(plans, batches, get_num_threads())


@functools.lru_cache(maxsize=1024)
def native_plan(module: ModuleType, program: Program, storage: Storage, fuse: bool) -> Any:
    state = (storage.state, storage.state_rounding)
    all_bfloat16 = storage.param == bfloat16 and (
        not program.states or state == (bfloat16, storage.rounding)
    )
    method = "stepwise" if storage.stepwise else storage.update
    variant = f"{method}_{storage.rounding}" if all_bfloat16 else ""
    return module.Plan(program, storage, *assemble(program), variant, fuse)
