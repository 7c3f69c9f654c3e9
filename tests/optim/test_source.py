import re

import numpy as np
import pytest
from helpers import assert_same_bits, parameter, run_python

import edu_optim as eo
from edu_optim import optim
from edu_optim.formats import generator
from edu_optim.kernels.cpu import loops

LANGUAGES = ["program", "cpu", "cuda"]


def test_the_program_run_in_numpy_gives_the_bits_of_the_step():
    param = parameter(50)
    opt = optim.AdamW([param], lr=0.1)
    opt.step()
    *lines, last = opt.source(param).splitlines()
    values = {"param": param.numpy().copy(), "grad": param.grad.numpy(), "root": np.sqrt}
    state = opt.state[param]
    for line in lines:
        if line.startswith("#"):
            name, meaning = line[2:].split(": ")
            values[name] = np.array(state[meaning]) if meaning in state else np.float32(meaning)
        else:
            exec(line, values)
    expected = eval(last.removeprefix("return "), values)
    opt.step()
    for stored, value in zip([param, state["exp_avg"], state["exp_avg_sq"]], expected, strict=True):
        assert_same_bits(stored.numpy(), value)


def test_it_follows_the_branch_that_the_coming_step_takes():
    param = parameter(50)
    opt = optim.SGD([param], lr=0.25, momentum=0.5)
    assert ": 0.5\n" not in opt.source(param)  # the first step only copies the gradient
    opt.step()
    assert ": 0.5\n" in opt.source(param)


def test_the_cpu_text_is_the_loop_that_is_compiled():
    param = parameter(50)
    opt = optim.Adam([param])
    name = re.search(r"void (loop_\w+)", opt.source(param, "cpu"))[1]
    assert hasattr(loops.prebuilt("float", "baseline"), name)
    assert opt.source(param, "cython") == opt.source(param, "cpu")


def test_the_cuda_kernel_has_the_policy_and_the_kind_of_gradient():
    table = eo.Parameter(np.ones((4, 2)), eo.bfloat16)
    opt = optim.SGD([table], precision=eo.Precision(update="kahan"), sparse="lazy")
    table.grad = np.ones((4, 2))
    assert "LAYOUT = Layout::dense;" in opt.source(table, "cuda")
    table.grad = eo.SparseGrad([1], [[1.0, 1.0]])
    text = opt.source(table, "cuda")
    for part in ["LAYOUT = Layout::lazy;", "UPDATE = KAHAN;", "c0 * grad", "__global__"]:
        assert part in text


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("kind", [optim.Adam, optim.Adafactor])
def test_nothing_changes(kind, language):
    param = parameter(50, eo.bfloat16)
    opt = kind([param])
    opt.param_groups[0]["precision"] = eo.Precision(rounding="stochastic")  # with no seed yet
    random = generator().bit_generator.state
    assert "param" in opt.source(param, language)
    assert param.tolist() == parameter(50, eo.bfloat16).tolist()
    assert generator().bit_generator.state == random
    assert opt.steps == 0
    assert not opt.state_dict()["state"]


def test_cupy_is_not_needed():
    run_python(
        "import sys; sys.modules['cupy'] = None\n"
        "import edu_optim as eo\n"
        "x = eo.Parameter([1.0]); x.grad = [1.0]\n"
        "assert '__global__' in eo.optim.SGD([x]).source(x, 'cuda')"
    )


def test_refusals_name_their_cause():
    param = parameter(50)
    opt = optim.SGD([param])
    with pytest.raises(ValueError, match=r"language='c'.*cython"):
        opt.source(param, "c")
    with pytest.raises(KeyError, match="not one of the optimizer's"):
        opt.source(parameter(50))
    with pytest.raises(TypeError, match="LBFGS"):
        optim.LBFGS([param]).source(param)
    opt.zero_grad()
    with pytest.raises(ValueError, match="no gradient"):
        opt.source(param)
