"""Every run recorded from PyTorch, Paddle, Keras and Optax, at each step, to its own tolerance."""

import json
from pathlib import Path

import numpy as np
import pytest

import edu_optim as eo

FILES = [
    json.loads(path.read_text())
    for path in sorted(Path(__file__).parents[1].glob("reference/*.json"))
]
CASES = [
    pytest.param(file["framework"], case, id=case["id"]) for file in FILES for case in file["cases"]
]


def test_no_recording_is_missing():
    assert len(CASES) == 169


@pytest.mark.parametrize(("framework", "case"), CASES)
def test_recorded_run(framework, case, backend, device):
    module = eo.optim if framework == "torch" else getattr(eo.dialects, framework)
    param = eo.Parameter(eo.tensor(case["param"], case["dtype"]).to(device))
    opt = getattr(module, case["optimizer"])([param], **case["kwargs"])
    for step, (grad, expected) in enumerate(zip(case["grads"], case["expected"], strict=True)):
        if "lrs" in case:
            opt.param_groups[0]["lr"] = case["lrs"][step]
        param.grad = eo.tensor(grad, case["dtype"]).to(device)
        opt.step()
        np.testing.assert_allclose(
            param.cpu().numpy(), expected, case["rtol"], case["atol"], err_msg=f"step {step + 1}"
        )
