"""A stand-in for `cupy`, so that the GPU path can be tested on a machine that has no GPU.

Its arrays live on the host (arrays.py), and it runs the real kernel source, compiled for the host
(launch.py). It shows that the Python code and the kernels' logic are right. It says nothing of the
driver, of timing, or of what the hardware does.
"""

import contextlib
import functools
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from edu_optim.kernels.cuda import compiler, streams

from .arrays import API, call, events, ndarray
from .launch import COMPILER, RawModule

__all__ = ["cupy", "events", "installed"]


class Stream:
    """Work runs at once. A stream only notes which others it was told to wait for."""

    def __init__(self, non_blocking=False):
        self.ptr, self.waited_for = id(self), []

    def record(self):
        return SimpleNamespace(stream=self)

    def wait_event(self, event):
        self.waited_for.append(event.stream)

    def synchronize(self):
        events["sync"] += 1

    def __enter__(self):
        _streams.append(self)
        return self

    def __exit__(self, *exception):
        _streams.pop()


_streams = [Stream()]

cupy = ModuleType("cupy")
vars(cupy).update(
    {name: functools.partial(call, name, getattr(np, name)) for name in API if hasattr(np, name)},
    __version__=f"{API['version']}, stand-in",
    ndarray=ndarray,
    RawModule=RawModule,
    cuda=SimpleNamespace(
        Stream=Stream,
        get_current_stream=lambda: _streams[-1],
        Device=lambda device: SimpleNamespace(compute_capability="90"),
        runtime=SimpleNamespace(
            getDeviceCount=lambda: 1,
            getDevice=lambda: 0,
            getDeviceProperties=lambda device: {"name": b"The host"},
        ),
    ),
)


@contextlib.contextmanager
def installed():
    """Inside this block `import cupy` gives the stand-in, and a "binary" is its own source."""
    if COMPILER is None:
        pytest.skip("the stand-in for CuPy needs a C++ compiler like GCC or Clang")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setattr(
            compiler, "compile_source", lambda source, _: compiler.Compiled("", source.encode())
        )
        events.clear()
        try:
            yield cupy
        finally:
            streams.gradient_streams.clear()
