"""`optimizer.state` as PyTorch's users treat it, and writes beside a master copy or remainder."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
from helpers import assert_same_bits, parameter, run, single
from hypothesis import given
from hypothesis import strategies as st

import edu_optim as eo
from edu_optim import optim

KEEPERS = pytest.mark.parametrize("update", ["master", "kahan"])


def coasting():
    """At -1 with a velocity of 1. The next step, with no gradient, takes it to -1.5."""
    param = single(0, grad=1)
    opt = run(optim.SGD([param], lr=1, momentum=0.5), 1)
    param.grad = [0.0]
    return param, opt


def creeping(steps=1, size=2, **policy):
    """Steps of 2**-12 from 1: a sixteenth of the gap to the next bfloat16 below."""
    param = eo.Parameter(np.ones(size), eo.bfloat16)
    param.grad = eo.ones_like(param)
    return param, run(optim.SGD([param], lr=2**-12, precision=eo.Precision(**policy)), steps)


def value(opt, param):
    """What the parameter and its master copy or remainder stand for."""
    state = opt.state[param]
    if "master" in state:
        return state["master"].tolist()
    return (param.double() + state["remainder"].double()).tolist()


FORGETTING = {
    "a new defaultdict": lambda opt, p: setattr(opt, "state", defaultdict(dict)),
    "a new dict": lambda opt, p: setattr(opt, "state", {}),
    "clear": lambda opt, p: opt.state.clear(),
    "pop": lambda opt, p: opt.state.pop(p),
    "popitem": lambda opt, p: opt.state.popitem(),
    "del": lambda opt, p: opt.state.__delitem__(p),
    "an empty dict": lambda opt, p: opt.state.__setitem__(p, {}),
    "clear its own": lambda opt, p: opt.state[p].clear(),
    "pop the key": lambda opt, p: opt.state[p].pop("momentum_buffer"),
    "del the key": lambda opt, p: opt.state[p].__delitem__("momentum_buffer"),
    "zero_": lambda opt, p: opt.state[p]["momentum_buffer"].zero_(),
    ".data": lambda opt, p: setattr(opt.state[p]["momentum_buffer"], "data", eo.zeros_like(p)),
    "assign": lambda opt, p: opt.state[p].__setitem__("momentum_buffer", 0),
    "|=": lambda opt, p: opt.state[p].__ior__({"momentum_buffer": 0}),
    "through values()": lambda opt, p: [s.update(momentum_buffer=0) for s in opt.state.values()],
}


@pytest.mark.parametrize("container", [None, dict, OrderedDict])
@pytest.mark.parametrize("forget", FORGETTING.values(), ids=FORGETTING)
def test_every_way_to_forget_the_momentum(forget, container, backend):
    param, opt = coasting()
    if container:
        opt.state = container({param: container(opt.state[param])})
    opt.param_groups[0].update(lr=0, momentum=1)
    run(opt, 2)  # which changes nothing, but lets all that is derived from the state settle
    opt.param_groups[0].update(lr=1, momentum=0.5)
    forget(opt, param)
    opt.step()
    assert param.item() == -1
    assert opt.state_dict()["state"][0]["momentum_buffer"].tolist() == [0]


def test_the_mapping_that_is_assigned_is_the_one_that_is_filled():
    param, opt = coasting()
    opt.state = mine = defaultdict(dict)
    entries = mine[param]
    entries["momentum_buffer"] = 4
    opt.step()
    assert opt.state is mine and mine[param] is entries
    assert (param.item(), entries["step"], entries["momentum_buffer"].item()) == (-3, 1, 2)
    opt.state = []
    with pytest.raises(TypeError, match="must be a dict"):
        opt.step()


def test_an_empty_dict_can_be_filled_after_it_is_assigned():
    param, opt = coasting()
    entries = opt.state[param] = {}
    entries["momentum_buffer"] = np.array([4.0])
    assert run(opt, 1) and param.item() == -3


def test_a_bad_value_in_a_plain_dict_is_refused_by_the_step():
    param, opt = coasting()
    opt.state = {param: {"momentum_buffer": np.ones(3)}}
    with pytest.raises(ValueError, match=r"'momentum_buffer'.*\(1,\), not \(3,\)"):
        opt.step()
    assert (param.item(), opt.steps) == (-1, 1)


def test_keys_of_ones_own_are_kept_and_saved(tmp_path):
    """As sharpness-aware minimization does."""
    param, opt = coasting()
    opt.state[param]["old_p"] = kept = param.detach().clone()
    opt.state[param].setdefault("momentum_buffer_2", []).append(3)
    opt.step()
    assert isinstance(opt.state[param], dict) and opt.state[param]["old_p"] is kept
    eo.save(tmp_path / "run", optimizer=opt)
    other, other_opt = coasting()
    eo.load(tmp_path / "run", optimizer=other_opt)
    loaded = other_opt.state[other]
    assert (loaded["old_p"].item(), loaded["momentum_buffer_2"], param.item()) == (-1, [3], -1.5)


@pytest.mark.parametrize("joins_first", [True, False])
def test_state_moves_to_a_parameter_of_another_shape(joins_first):
    """As pruning does."""
    old = eo.Parameter([0.0, 0.0, 0.0])
    old.grad = [1.0, 2.0, 4.0]
    opt = run(optim.SGD([old], lr=1, momentum=0.5), 2)
    new, params = eo.Parameter([0.0, 0.0]), opt.param_groups[0]["params"]
    state = opt.state.get(old)
    state["momentum_buffer"] = state["momentum_buffer"][1:]
    with pytest.raises(ValueError, match="must have shape"):
        opt.step()
    del opt.state[old]
    params[0] = new if joins_first else old
    opt.state[new] = state
    params[0], new.grad = new, [0.0, 0.0]
    opt.step()
    assert (new.tolist(), opt.state[new]["step"], list(opt.state)) == ([-1.5, -3], 3, [new])


def test_forgotten_state_is_freed_at_once():
    param, opt = coasting()
    memory = weakref.ref(opt.state[param]["momentum_buffer"].numpy())
    gc.disable()
    try:
        del opt.state[param]
        assert memory() is None
    finally:
        gc.enable()


def test_two_optimizers_can_share_their_state():
    param, first = coasting()
    second = optim.SGD([param], lr=1, momentum=0.5)
    second.state = first.state
    for opt in (second, second, first, first, second):
        opt.step()
    assert (param.item(), first.state[param]["step"]) == (-2 + 2**-5, 6)


def test_state_follows_a_parameter_into_a_group_with_another_policy():
    param, other = parameter(dtype=eo.bfloat16), parameter(dtype=eo.bfloat16)
    master = {"params": [other], "precision": eo.Precision(update="master")}
    opt = run(optim.Adam([{"params": [param]}, master]), 1)
    held = opt.state[param]
    opt.param_groups[1]["params"].append(opt.param_groups[0]["params"].pop())
    opt.step()
    assert_same_bits(opt.state_dict()["state"][1]["master"], held["master"])
    assert held["step"] == 2


@pytest.mark.parametrize(
    ("dtype", "other"),
    [
        (eo.bfloat16, eo.float16),
        (eo.float16, eo.bfloat16),
        (eo.float8_e4m3fn, eo.float8_e5m2),
        (eo.float32, eo.float64),
        (eo.float64, eo.float32),
        (eo.float32, eo.bfloat16),
    ],
    ids=str,
)
def test_a_gradient_whose_data_has_another_format(dtype, other, backend):
    param = single(1, dtype)
    param.grad = eo.ones_like(param)
    param.grad.data = param.grad.to(other)
    optim.SGD([param], lr=0.5).step()
    assert param.item() == 0.5


def by_copy(param, values):
    param.copy_(values)


def by_data(param, values):
    param.data = values


def by_loading(param, values):
    model = eo.nn.Module()
    model.weight = param
    model.load_state_dict({"weight": values})


@eo.no_grad()
def by_index(param, values):
    for n in range(len(param)):
        param.data[n] = values[n]


WRITERS = pytest.mark.parametrize("write", [by_copy, by_data, by_loading, by_index])


@KEEPERS
@WRITERS
@pytest.mark.parametrize("looks", [False, True])
def test_weights_that_are_swapped_out_and_back_keep_their_low_part(update, write, looks):
    param, opt = creeping(0, update=update)
    for step in range(1024):
        opt.step()
        if step % 4 == 3:
            own = param.detach().clone()
            write(param, own + 2)
            if looks:
                assert value(opt, param) == param.tolist() and opt.state_dict()
            write(param, own)
    assert value(opt, param) == [0.75, 0.75]


@KEEPERS
@WRITERS
@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
@pytest.mark.parametrize("new", [1 - 2**-8, 1 + 2**-7, 0.0, 3.0])
def test_a_new_value_wins_for_its_element_only(update, write, rounding, new, backend):
    param, opt = creeping(update=update, rounding=rounding, seed=1)
    assert param.tolist() == [1, 1]
    write(param, eo.tensor([new, 1], eo.bfloat16))
    assert value(opt, param) == [new, 1 - 2**-12]
    assert value(run(opt, 1), param) == [new - 2**-12, 1 - 2**-11]


@KEEPERS
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_the_optimizer_sees_writes_too(update, clone):
    param, opt = clone(creeping(update=update))
    param.copy_([3, 1])
    assert value(run(opt, 1), param) == [3 - 2**-12, 1 - 2**-11]


@pytest.mark.parametrize("steps", [0, 1])
def test_assigning_the_master_sets_the_parameter(steps, backend):
    param, opt = creeping(steps, update="master")
    param.copy_([5, 5])
    opt.state[param]["master"] = np.full(2, 3 + 2**-11)
    assert param.tolist() == [3, 3]
    assert value(run(opt, 1), param) == [3 + 2**-12] * 2


def test_assigning_the_same_master_changes_nothing():
    param, opt = creeping(7, 300, update="master", rounding="stochastic")
    before = param.tolist()
    for key, entry in opt.state[param].items():
        opt.state[param][key] = entry
    opt.state[param]["master"] = opt.state[param]["master"].clone()
    opt.state[param] = opt.state.pop(param)
    opt.state = copy.copy(opt.state)
    opt.state_dict()
    assert param.tolist() == before and len(set(before)) == 2


def test_a_master_that_is_edited_in_place_wins_unless_the_parameter_is_written_too(backend):
    param, opt = creeping(size=3, update="master")
    master = opt.state[param]["master"]
    master[:2] = 2.0
    param.data[1] = 4.0
    assert value(run(opt, 1), param) == [2 - 2**-12, 4 - 2**-12, 1 - 2**-11]
    master.data = eo.zeros(3)
    assert value(run(opt, 1), param) == [-(2**-12)] * 3
    for array in (master.numpy(), np.asarray(master), master[:1].numpy()):
        with pytest.raises(ValueError, match="read-only"):  # such a write would not be noticed
            array[0] = 0


@KEEPERS
def test_a_run_is_rewound_by_copying_both_back(update):
    param, opt = creeping(3, update=update)
    key = "master" if update == "master" else "remainder"
    weights, low = param.detach().clone(), opt.state[param][key].clone()
    run(opt, 40)
    param.copy_(weights)
    opt.state[param][key].copy_(low)
    assert value(run(opt, 1), param) == [1 - 2**-10] * 2


@given(st.lists(st.sampled_from(["step", "look", "copy", 0.5, 1.0, "back"]), max_size=12))
@KEEPERS
def test_any_order_of_steps_and_writes_follows_a_scalar_model(update, actions):
    param, opt = creeping(size=1, update=update)
    exact, stored = 1 - 2**-12, 1.0  # at the last step
    for action in actions:
        if action == "step":
            exact = (exact if param.item() == stored else param.item()) - 2**-12
            opt.step()
            stored = param.item()
        elif action == "look":
            opt.state_dict()
        elif action == "copy":
            param, opt = copy.deepcopy((param, opt))
        else:
            param.copy_([stored if action == "back" else action])
    assert value(opt, param) == [exact if param.item() == stored else param.item()]
