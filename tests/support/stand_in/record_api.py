"""Records which of NumPy's functions CuPy has, and their parameters. Needs CuPy, but no GPU.

Run it as a script to rewrite cupy_api.json.
"""

import inspect
import json
import re
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).with_name("cupy_api.json")


def parameters(function):
    """Its signature without defaults or annotations, or None if it does not tell."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # a Cython method has it as the first line of its docstring
        found = re.match(r"_ndarray_base\.\w+\((.*)\)", function.__doc__ or "")
        if not found:
            return None
        untyped = re.sub(r"\w+ (?=\w)|=\([^)]*\)", "", found[1])
        signature = inspect.signature(eval(f"lambda {untyped}: None"))
    kinds = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "="}
    return " ".join(
        kinds.get(p.kind.name, "") + p.name + "?" * (p.default is not p.empty)
        for p in signature.parameters.values()
    )


def record():
    import cupy

    def functions(ours, theirs, prefix):
        for name in sorted(ours.__all__):
            function = getattr(theirs, name, None)
            is_own = function is not getattr(ours, name) and not inspect.isclass(function)
            if callable(function) and is_own:
                yield prefix + name, parameters(function)

    members = sorted(name for name in dir(cupy.ndarray) if name[0] != "_")
    return {
        "version": cupy.__version__,
        **dict(functions(np, cupy, "")),
        **dict(functions(np.linalg, cupy.linalg, "linalg.")),
        **{f"ndarray.{name}": parameters(getattr(cupy.ndarray, name)) for name in members},
    }


if __name__ == "__main__":
    RECORDING.write_text(json.dumps(record(), indent=0) + "\n")
