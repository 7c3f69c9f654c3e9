"""Loads the build of the Cython kernels that suits this processor."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from types import ModuleType

# By default an idle OpenMP thread spins for milliseconds, on the core that BLAS needs for the
# next matrix product. With these it spins for about as long as waking it would take. OpenMP reads
# them once, when it is loaded, so we set them just for that moment, and only if the user has not.
_BRIEF_SPIN = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "3000"}


@functools.cache
def load(instruction_set: str) -> ModuleType:
    name = f"{__package__}.native.{instruction_set}"
    if importlib.util.find_spec(name) is None:
        raise ImportError(
            "edu_optim's Cython kernels are not built for this Python. In the source folder, run "
            "`make demo` or `pip install -e .`. If you have installed the package already, start "
            "Python from another folder: the source tree is hiding it."
        )
    settings = {} if _BRIEF_SPIN.keys() & os.environ.keys() else _BRIEF_SPIN
    os.environ.update(settings)
    try:
        return importlib.import_module(name)
    finally:
        for variable in settings:
            del os.environ[variable]


_FEATURES = load("baseline").features()
HAS_OPENMP: bool = _FEATURES["openmp"]
INSTRUCTION_SETS = ("baseline", *(name for name in ("avx2", "avx512") if _FEATURES[name]))

instruction_set = os.environ.get("EDU_OPTIM_INSTRUCTION_SET") or INSTRUCTION_SETS[-1]
if instruction_set not in INSTRUCTION_SETS:
    raise ImportError(
        f"EDU_OPTIM_INSTRUCTION_SET={instruction_set!r} is not one that this processor runs: "
        f"{', '.join(INSTRUCTION_SETS)}."
    )


def native() -> ModuleType:
    return load(instruction_set)
