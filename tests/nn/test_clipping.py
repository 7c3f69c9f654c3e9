import math

import numpy as np
import pytest
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st

import edu_optim as eo
from edu_optim.nn.utils import clip_grad_norm_, clip_grad_value_


def with_grad(values, format=eo.float64):
    p = eo.Parameter(np.zeros(np.shape(values)), format, name="w")
    p.grad = eo.Tensor(values, format)
    return p


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=9), st.floats(1e-300, 1e300))
def test_norm_is_hypot_and_ends_at_the_limit(values, limit):
    parameters = [with_grad(values[:1]), with_grad(values[1:])]
    norm = math.hypot(*values)
    assert clip_grad_norm_(parameters, limit).item() == pytest.approx(norm, rel=1e-14, abs=1e-323)
    clipped = math.hypot(*parameters[0].grad.tolist(), *parameters[1].grad.tolist())
    assert clipped == pytest.approx(min(norm, limit), rel=1e-14, abs=1e-323)


@pytest.mark.parametrize(
    ("format", "size", "limit"),
    [
        (eo.float16, 2.0**13, 2.0**-14),
        (eo.bfloat16, 2.0**125, 2.0**-100),
        (eo.float32, 2.0**125, 2.0**-100),
        (eo.float32, 2.0**-140, 2.0**-145),
        (eo.float64, 2.0**1021, 2.0**-1000),
        (eo.float64, 2.0**-1060, 2.0**-1070),
    ],
)
def test_ends_of_the_range(format, size, limit):
    p = with_grad([3 * size, -4 * size], format)
    assert clip_grad_norm_(p, 5 * limit).item() == 5 * size
    assert (p.grad.tolist(), p.grad.dtype) == ([3 * limit, -4 * limit], format)


def test_norm_beyond_float64_still_clips():
    p = with_grad([1.5e308] * 4)
    assert clip_grad_norm_(p, 2).item() == math.inf
    assert p.grad.tolist() == pytest.approx([1] * 4)


@pytest.mark.parametrize(("order", "norm"), [(1, 7), (3, 91 ** (1 / 3)), (2000, 4), (math.inf, 4)])
def test_other_norms(order, norm):
    assert clip_grad_norm_(with_grad([3.0, -4.0]), 99, order).item() == pytest.approx(norm)


@pytest.mark.parametrize("bad", [math.inf, -math.inf, math.nan])
def test_non_finite_gradient_is_reported_and_left(bad):
    parameters = [with_grad([5.0]), with_grad([bad, 1.0])]
    with pytest.warns(RuntimeWarning, match="gradient of w is not finite") as caught:
        assert not clip_grad_norm_(parameters, 1).isfinite()
    assert caught[0].filename == __file__
    with pytest.raises(RuntimeError, match="not finite"):
        clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
    np.testing.assert_array_equal(eo.cat([p.grad for p in parameters]), [5, bad, 1])


def test_empty_missing_and_repeated():
    p = with_grad([2.0])
    parameters = iter([with_grad([]), p, p, eo.Parameter([1.0])])
    assert clip_grad_norm_(parameters, 9, math.inf).item() == 2
    assert clip_grad_norm_([with_grad([]), p, p], 9).item() == 2
    assert clip_grad_norm_(eo.Parameter([1.0]), 9).item() == 0
    for clip in clip_grad_norm_, clip_grad_value_:
        with pytest.raises(ValueError, match="used up"):
            clip(parameters, 1)
        for limit in -1, math.nan:
            with pytest.raises(ValueError, match="0 or more"):
                clip(p, limit)


def test_repeated_rows_are_summed_first():
    p, values = eo.Parameter([0.0, 0.0]), np.array([3, 4], np.float32)
    p.grad = eo.SparseGrad([0, 0], values)
    assert clip_grad_norm_(p, 3.5).item() == 7
    assert p.grad.to_dense((2,)).tolist() == [3.5, 0]
    p.grad = eo.SparseGrad([0, 0], values)
    clip_grad_value_(p, 5)
    assert (p.grad.to_dense((2,)).tolist(), values.tolist()) == ([5, 0], [3, 4])


@pytest.mark.parametrize(("limit", "expected"), [(2, [-2, 1, 2]), (1e300, [-3, 1, math.inf])])
def test_clip_by_value(limit, expected):
    p = with_grad([-3, 1, math.inf], eo.bfloat16)
    clip_grad_value_(p, limit)
    assert p.grad.tolist() == expected


def test_same_bits_at_any_thread_count():
    code = (
        "import numpy as np, edu_optim as eo; p = eo.Parameter(np.zeros(100_003));"
        "p.grad = np.random.default_rng(0).normal(size=100_003);"
        "print(eo.nn.utils.clip_grad_norm_(p, 1).item().hex())"
    )
    assert len({run_python(code, OMP_NUM_THREADS=n, OPENBLAS_NUM_THREADS=n) for n in "123"}) == 1
