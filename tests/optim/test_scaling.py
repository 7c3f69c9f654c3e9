import math

import numpy as np
import pytest
from runs import DIGITS, cross_entropy, frozen

import edu_optim as eo
from edu_optim import nn, optim


def scaled_step(scaler, opt, *grads):
    for param, grad in zip(opt.param_groups[0]["params"], grads, strict=True):
        param.grad = grad
    stepped = scaler.step(opt)
    scaler.update()
    return stepped


@pytest.mark.parametrize("bad", [[1, math.inf], [math.nan, 1], eo.SparseGrad([1], [-math.inf])])
def test_an_overflow_in_the_last_gradient_skips_everything(backend, bad):
    params = [eo.Parameter([1.0, 2.0]), eo.Parameter([3.0, 4.0])]
    opt, scaler = optim.Adam(params, lr=lambda step: 0.5**step), optim.GradScaler()
    assert scaled_step(scaler, opt, [1, 1], [1, 1]) is True
    before = frozen([params, opt])
    assert scaled_step(scaler, opt, [1, 1], bad) is False
    assert frozen([params, opt]) == before
    assert (scaler.get_scale(), scaler.skipped_steps) == (2**15, 1)


def test_the_scale_stops_at_a_floor_and_says_so_once():
    p = eo.Parameter([1.0], name="w")
    opt, scaler = optim.SGD([p], lr=0.5), optim.GradScaler()
    with pytest.warns(RuntimeWarning, match=r"\(w\).*lowest loss scale, 1,") as caught:
        for _ in range(200):
            scaled_step(scaler, opt, [math.nan])
    assert (len(caught), scaler.get_scale()) == (1, 1)
    assert scaled_step(scaler, opt, [1.0])
    assert p.item() == 0.5


def test_the_scale_stays_finite():
    p = eo.Parameter([0.0])
    opt, scaler = optim.SGD([p], lr=1), optim.GradScaler(growth_interval=1)
    for _ in range(200):
        opt.zero_grad()
        scaler.scale(p.sum()).backward()
        scaler.step(opt)
        scaler.update()
    assert (scaler.get_scale(), p.item()) == (2.0**64, -200)


@pytest.mark.parametrize("sparse", [False, True])
def test_gradients_are_unscaled_in_float32(backend, sparse):
    p = eo.Parameter([0.0], eo.float16)
    grad = np.array([2**-14], np.float16)
    opt = optim.SGD([p], lr=1, precision=eo.Precision(update="master"))
    scaled_step(optim.GradScaler(), opt, eo.SparseGrad([0], grad) if sparse else grad)
    assert opt.state[p]["master"].item() == -(2.0**-30)


@pytest.mark.parametrize(
    "format", [eo.float16, eo.float8_e4m3fn, eo.float8_e4m3fn.saturating(), eo.Format(4, 3)]
)
def test_overflow_is_seen_in_any_format(format):
    p = eo.Parameter(np.ones(()), format)
    opt, scaler = optim.SGD([p], lr=0.5), optim.GradScaler()
    while not opt.steps:
        opt.zero_grad()
        scaler.scale(p.float()).backward()
        scaler.step(opt)
        scaler.update()
    assert scaler.get_scale() == 2 ** math.floor(math.log2(format.max))
    assert p.item() == 0.5


def test_calls_out_of_order_are_refused():
    p = eo.Parameter([1.0])
    opt, scaler = optim.SGD([p], lr=1), optim.GradScaler(init_scale=4)
    with pytest.raises(RuntimeError, match="step"):
        scaler.update()
    p.grad = [8.0]
    scaler.unscale_(opt)
    with pytest.raises(RuntimeError, match="unscaled already"):
        scaler.unscale_(opt)
    scaler.step(opt)
    with pytest.raises(RuntimeError, match="called already"):
        scaler.step(opt)
    scaler.update(new_scale=32)
    assert (p.item(), scaler.get_scale()) == (-1, 32)


def test_two_optimizers_skip_separately():
    a, b, scaler = eo.Parameter([0.0]), eo.Parameter([0.0]), optim.GradScaler(init_scale=4)
    a.grad, b.grad = [4.0], [math.inf]
    assert [scaler.step(optim.SGD([p], lr=1)) for p in (a, b)] == [True, False]
    scaler.update()
    assert (a.item(), b.item(), scaler.get_scale()) == (-1, 0, 2)


def test_a_disabled_scaler_only_steps():
    p, scaler = eo.Parameter([1.0]), optim.GradScaler(enabled=False)
    opt = optim.SGD([p], lr=1)
    assert scaler.scale(p) is p
    assert scaled_step(scaler, opt, [3.0]) and scaled_step(scaler, opt, [1.0])
    assert (p.item(), scaler.get_scale()) == (-3, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"init_scale": 0},
        {"init_scale": math.nan},
        {"growth_factor": 1},
        {"backoff_factor": 1},
        {"growth_interval": 0.5},
        {"min_scale": "1"},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options)).removeprefix("init_")):
        optim.GradScaler(**options)


def test_scaling_rescues_gradients_that_underflow():
    def accuracy(scaler):
        eo.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)).half()
        opt = optim.SGD(model.parameters(), 0.3 * 2**20, precision=eo.Precision(update="master"))

        def tiny(scores, labels):
            return cross_entropy(scores.float(), labels) * 2**-20

        eo.fit(model, opt, DIGITS[:2], tiny, epochs=5, autocast=eo.float16, scaler=scaler)
        return np.mean(model(DIGITS.x_test).argmax(-1).numpy() == DIGITS.y_test)

    assert accuracy(None) < 0.3
    assert accuracy(optim.GradScaler()) > 0.85
