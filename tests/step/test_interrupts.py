"""A signal never splits a step."""

import os
import signal
import threading
import time

import pytest
from helpers import parameter, run
from runs import frozen

import edu_optim as eo
from edu_optim import optim


class Subclass(optim.Adam):
    def step(self, closure=None):
        return super().step(closure)


KAHAN = eo.Precision(update="kahan")
STEPS = {
    "Adam": (optim.Adam, lambda opt, param: opt.step()),
    "a subclass": (Subclass, lambda opt, param: opt.step()),
    "LAMB": (optim.LAMB, lambda opt, param: opt.step()),
    "SINGA": (eo.dialects.singa.Adam, lambda opt, param: opt.apply("w", param, param.grad)),
    "SINGA's call": (eo.dialects.singa.Adam, lambda opt, param: opt(param.sum())),
}


def built(kind, size=5):
    param = parameter(size, eo.bfloat16)
    return param, kind(params=[("w", param)], lr=0.5, precision=KAHAN)


@pytest.fixture
def press_after_the_kernel(monkeypatch):
    def arm(number=signal.SIGINT, presses=1):
        def interrupted(batches, real=eo.kernels.run):
            real(batches)
            for _ in range(presses):
                signal.raise_signal(number)

        monkeypatch.setattr(eo.kernels, "run", interrupted)

    return arm


@pytest.mark.parametrize("presses", [1, 3])
@pytest.mark.parametrize(("kind", "step"), STEPS.values(), ids=STEPS)
def test_ctrl_c_comes_after_the_whole_step(kind, step, presses, backend, press_after_the_kernel):
    (param, opt), (twin, twin_opt) = built(kind), built(kind)
    step(twin_opt, twin)
    press_after_the_kernel(presses=presses)
    with pytest.raises(KeyboardInterrupt):
        step(opt, param)
    assert frozen([param, opt]) == frozen([twin, twin_opt])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_lbfgs_goes_back_instead(press_after_the_kernel):
    param, opt = built(optim.LBFGS)
    before = frozen([param, opt])
    press_after_the_kernel()
    with pytest.raises(KeyboardInterrupt):
        opt.step(lambda: 1.0)
    assert frozen([param, opt]) == before


def test_a_handler_that_saves_sees_a_whole_step(press_after_the_kernel):
    (param, opt), saved = built(optim.Adam), []
    previous = signal.signal(signal.SIGTERM, lambda *_: saved.append(frozen([param, opt])))
    try:
        press_after_the_kernel(signal.SIGTERM)
        opt.step()
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert saved == [frozen([param, opt])] and opt.steps == 1


def test_a_closure_is_interrupted_at_once():
    param, opt = built(optim.Adam)
    before = frozen([param, opt])
    with pytest.raises(KeyboardInterrupt):
        opt.step(lambda: signal.raise_signal(signal.SIGINT))
    assert frozen([param, opt]) == before


@pytest.mark.parametrize("delay", [0.002, 0.011, 0.023])
def test_a_real_signal_at_any_moment(delay):
    (param, opt), (twin, twin_opt) = built(optim.Adam, 2**18), built(optim.Adam, 2**18)
    timer, end = threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]), time.time() + 60
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        while time.time() < end:
            opt.step()
    assert frozen([param, opt]) == frozen([twin, run(twin_opt, opt.steps)])


def test_another_thread_can_step():
    _, opt = built(optim.Adam)
    (thread := threading.Thread(target=opt.step)).start()
    thread.join()
    assert opt.steps == 1


def test_a_second_ctrl_c_stops_what_a_subclass_does_after_the_update():
    reached = []

    class Lingering(optim.Adam):
        def step(self):
            super().step()
            for press in (1, 2):
                signal.raise_signal(signal.SIGINT)
                reached.append(press)

    param, opt = built(Lingering)
    with pytest.raises(KeyboardInterrupt):
        opt.step()
    assert (reached, opt.steps, opt.state[param]["step"]) == ([1], 1, 1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
