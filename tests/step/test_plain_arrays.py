"""Plan, run and commit need no tensor and no optimizer."""

import numpy as np
from hand_written import heavy_ball

from edu_optim import Precision, float32
from edu_optim.formats import Storage
from edu_optim.kernels import Job
from edu_optim.rules import tracer_of
from edu_optim.step import Group, commit, plan_step, run


def test_two_steps_with_an_observer():
    weights, seen = np.zeros(2, np.float32), []
    job = Job(weights, Storage.of(float32, Precision()), position=0)
    job.grad = np.array([1, 2], np.float32)
    group = Group([job], {"lr": 1, "momentum": 0.5}, Precision(), seed=0)

    class Observer:
        def before(self, plan):
            seen.append(weights[0])

        after = before

    for steps in range(2):
        plan = plan_step(tracer_of(heavy_ball), [group], warned=set())
        assert (job.steps, len(job.state)) == (steps, steps)  # planning changes nothing
        run(plan, [Observer()])
        commit(plan, [Observer()])
    assert (weights.tolist(), job.state["velocity"].tolist()) == ([-2.5, -5], [1.5, 3])
    assert seen == [0, -1, -1, -2.5]
