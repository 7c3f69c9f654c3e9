"""DeepSpeed's CPU Adam. Used only where DeepSpeed is installed; it compiles itself at first."""

import os
import sys

from harness import THREADS

os.environ |= {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": str(THREADS)}
os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)  # for ninja
os.dup2(2, 1)  # it logs to the standard output, where the table goes

import deepspeed  # noqa: E402
import pytorch  # noqa: E402
from deepspeed.ops.adam import DeepSpeedCPUAdam  # noqa: E402


def step(name, size, dtype="float32", wide_state=True):
    params = pytorch.parameters(size, 1, dtype)
    decoupled = name == "AdamW"
    opt = DeepSpeedCPUAdam(
        params,
        weight_decay=0.01 * decoupled,
        adamw_mode=decoupled,
        fp32_optimizer_states=wide_state,
    )
    return {"": opt.step}


def describe():
    return f"DeepSpeed {deepspeed.__version__}"
