import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import assert_same_bits
from hypothesis import given
from hypothesis import strategies as st

import edu_optim as eo
from edu_optim import nn, optim

ELEMENTWISE = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.125}),
    ("Adagrad", {}),
    ("Adagrad", {"weight_decay": 0.125, "initial_accumulator_value": 0.1}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    ("Adam", {"amsgrad": True}),
    ("SparseAdam", {}),
    *((name, {}) for name in ["AdamW", "Adamax", "NAdam", "RAdam", "Adadelta"]),
    *((name, {}) for name in ["ASGD", "Rprop", "Lion"]),
]
POLICIES = [
    (eo.float64, {}),
    (eo.float32, {}),
    (eo.float32, {"state_dtype": eo.bfloat16, "rounding": "stochastic"}),
    (eo.float16, {"update": "master"}),
    (eo.bfloat16, {"update": "master", "rounding": "stochastic"}),
    (eo.bfloat16, {"update": "kahan", "state_dtype": eo.bfloat16}),
    (eo.bfloat16, {"rounding": "stochastic"}),
    (eo.bfloat16, {"rounding": "truncate", "arithmetic": "stepwise"}),
    (eo.float8_e4m3fn.saturating(), {"rounding": "ceil"}),
    (eo.Format(6, 5), {"update": "kahan", "rounding": "floor"}),
]
SHAPE = (5, 6, 7)
each_optimizer = pytest.mark.parametrize(("kind", "options"), ELEMENTWISE, ids=str)
allow_ruined_scalars = pytest.mark.filterwarnings("ignore:.*under arithmetic='stepwise'")


def build(kind, options, start, format, policy, sparse):
    param = eo.Parameter(start.copy(), format)
    precision = eo.Precision(seed=1, **policy)
    return param, getattr(optim, kind)(
        [param], lr=0.0625, precision=precision, sparse=sparse, **options
    )


def gradients(random, axis, shape=SHAPE):
    """A sparse gradient with repeats, and its dense twin. Its sums are exact in bfloat16."""
    ids = random.choice(random.integers(shape[axis], size=3), size=5)
    values = (
        random.integers(-20, 20, (*shape[:axis], 5, *shape[axis + 1 :])).astype(np.float32) / 16
    )
    dense = np.zeros(shape, np.float32)
    np.add.at(dense, (slice(None),) * axis + (ids,), values)
    return eo.SparseGrad(ids.astype(random.choice(["int32", "int64"])), values, axis), dense


def arrays(optimizer, param):
    state = optimizer.state[param].items()
    return {"param": param.numpy().copy()} | {k: np.array(v) for k, v in state if np.ndim(v)}


@allow_ruined_scalars
@each_optimizer
def test_exact_equals_the_dense_update(backend, kind, options):
    random = np.random.default_rng(0)
    for format, policy in POLICIES:
        start = random.normal(size=SHAPE)
        param, optimizer = build(kind, options, start, format, policy, "exact")
        twin, dense_optimizer = build(kind, options, start, format, policy, "exact")
        for axis in (0, 1, 2, 0):
            param.grad, twin.grad = gradients(random, axis)
            optimizer.step()
            dense_optimizer.step()
        found, expected = arrays(optimizer, param), arrays(dense_optimizer, twin)
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same_bits(found[key], expected[key], f"{key}, {format}, {policy}")


@allow_ruined_scalars
@each_optimizer
def test_lazy_is_the_dense_update_on_listed_slices_and_nothing_elsewhere(backend, kind, options):
    random = np.random.default_rng(1)
    for number, (format, policy) in enumerate(POLICIES):
        start, axis = random.normal(size=SHAPE), number % 3
        param, optimizer = build(kind, options, start, format, policy, "lazy")
        twin, dense_optimizer = build(kind, options, start, format, policy, "lazy")
        param.grad = twin.grad = random.normal(size=SHAPE)
        optimizer.step()
        dense_optimizer.step()
        before = arrays(optimizer, param)
        param.grad, twin.grad = gradients(random, axis)
        optimizer.step()
        dense_optimizer.step()
        listed = (slice(None),) * axis + (param.grad.indices,)
        found, dense = arrays(optimizer, param), arrays(dense_optimizer, twin)
        for key, expected in before.items():
            expected[listed] = dense[key][listed]
            assert_same_bits(found[key], expected, f"{key}, {format}, {policy}")


@given(st.lists(st.lists(st.integers(0, 5), max_size=6), min_size=1, max_size=4), st.integers(0, 1))
def test_lazy_adam_follows_the_formula(steps, axis):
    for backend in ("numpy", "interpreter", "auto"):
        random = np.random.default_rng(2)
        p, m, v = random.normal(size=(6, 3)), np.zeros((6, 3)), np.zeros((6, 3))
        param = eo.Parameter(np.swapaxes(p, 0, axis).copy())
        optimizer = optim.Adam([param], lr=0.1, sparse="lazy")
        for t, ids in enumerate(steps, start=1):
            values = random.normal(size=(len(ids), 3))
            for row in set(ids):
                g = sum(value for n, value in zip(ids, values, strict=True) if n == row)
                m[row], v[row] = 0.9 * m[row] + 0.1 * g, 0.999 * v[row] + 0.001 * g * g
                p[row] -= 0.1 * m[row] / (1 - 0.9**t) / (np.sqrt(v[row] / (1 - 0.999**t)) + 1e-8)
            param.grad = eo.SparseGrad(ids, np.swapaxes(values, 0, axis), axis)
            with eo.backend(backend):
                optimizer.step()
        np.testing.assert_allclose(np.swapaxes(param.numpy(), 0, axis), p, rtol=0, atol=1e-13)


@pytest.mark.parametrize("sparse", ["exact", "lazy"])
def test_repeats_are_summed_before_they_are_squared(backend, sparse):
    param = eo.Parameter(np.zeros(3))
    param.grad = eo.SparseGrad([1, 1], [1.0, 2.0])
    optimizer = optim.Adagrad([param], lr=1, sparse=sparse)
    optimizer.step()
    assert optimizer.state[param]["sum"].tolist() == [0, 9, 0]
    assert param.tolist() == pytest.approx([0, -1, 0])


def test_repeats_are_summed_before_the_norm():
    param = eo.Parameter(np.zeros(2))
    param.grad = eo.SparseGrad([0, 0], [3.0, 4.0])
    assert float(nn.utils.clip_grad_norm_([param], 100)) == 7


@pytest.mark.parametrize(("arithmetic", "total"), [("wide", 1000), ("stepwise", 256)])
def test_a_thousand_bfloat16_ones(backend, arithmetic, total):
    param = eo.Parameter(np.zeros(2), eo.bfloat16)
    param.grad = eo.SparseGrad(np.zeros(1000, int), eo.round_to(np.ones(1000), eo.bfloat16))
    optim.SGD([param], lr=1, precision=eo.Precision(arithmetic=arithmetic)).step()
    assert param.tolist() == [-total, 0]


def test_repeats_are_summed_in_the_order_given(backend):
    param = eo.Parameter(np.zeros(2, np.float32))
    param.grad = eo.SparseGrad([1, 0, 1, 0, 0, 1], np.float32([1, 2**24, 1, 1, 1, 2**24]))
    optim.SGD([param], lr=1).step()
    assert param.tolist() == [-(2**24), -(2**24) - 2]


@pytest.mark.parametrize(("sparse", "expected"), [("exact", [-1.9, -1]), ("lazy", [-1, -1])])
def test_momentum_of_a_row_that_is_left_out(backend, sparse, expected):
    param = eo.Parameter(np.zeros(2))
    optimizer = optim.SGD([param], lr=1, momentum=0.9, sparse=sparse)
    for row in (0, 1):
        param.grad = eo.SparseGrad([row], [1.0])
        optimizer.step()
    assert param.tolist() == expected
    assert optimizer.state[param]["momentum_buffer"].shape == (2,)


@pytest.mark.parametrize("sparse", ["exact", "lazy"])
def test_adams_eps_is_where_it_is_for_dense_gradients(backend, sparse):
    param = eo.Parameter(np.zeros(2))
    param.grad = eo.SparseGrad([1], np.array([1e-8]))
    optim.Adam([param], lr=1, sparse=sparse).step()
    assert param.tolist() == pytest.approx([0, -0.5])


BAD = [
    ([0, 4], (2, 3), "4"),
    ([0, -1], (2, 3), "-1"),
    ([0, 2**32], (2, 3), "4294967296"),
    ([0, 1], (2, 2), r"\(2, 2\)"),
    ([0, 1, 2], (2, 3), r"\(3,\)"),
]


@pytest.mark.parametrize(
    ("ids", "shape", "culprit", "spoiled_later"),
    [
        *((*case, later) for case in BAD for later in (False, True)),
        ([0.0, 1.0], (2, 3), "float", False),
    ],
)
def test_a_bad_gradient_is_refused_before_any_write(backend, ids, shape, culprit, spoiled_later):
    good, table = eo.Parameter(np.ones(2)), eo.Parameter(np.ones((4, 3)))
    good.grad, table.grad = np.ones(2), eo.SparseGrad([0, 1], np.ones((2, 3)))
    optimizer = optim.Adam([good, table], sparse="lazy")
    optimizer.step()
    before = pickle.dumps([optimizer.state_dict(), good.numpy(), table.numpy()])
    with pytest.raises((IndexError, TypeError, ValueError), match=culprit):
        if spoiled_later:
            table.grad.indices, table.grad.values = np.array(ids), np.ones(shape)
        else:
            table.grad = eo.SparseGrad(ids, np.ones(shape))
        optimizer.step()
    assert pickle.dumps([optimizer.state_dict(), good.numpy(), table.numpy()]) == before


@pytest.mark.parametrize("sparse", ["exact", "lazy"])
def test_a_sparse_parameter_moves_like_those_rows_of_the_whole_table(backend, sparse):
    random, ids = np.random.default_rng(3), np.array([12, 1, 7, 4])
    table = eo.Parameter(random.normal(size=(14, 3)))
    part = eo.SparseParameter(ids, table.numpy()[ids], height=14)
    optimizer = optim.AdamW([table, part], lr=0.1, sparse=sparse)
    for _ in range(3):
        for_both = random.choice(ids, 3), random.normal(size=(3, 3))
        table.grad, part.grad = eo.SparseGrad(*for_both), eo.SparseGrad(*for_both)
        optimizer.step()
    with pytest.raises(IndexError, match="Row 5 is not stored"):
        part.grad = eo.SparseGrad([1, 5], np.ones((2, 3)))
        optimizer.step()
    assert_same_bits(part.numpy(), table.numpy()[ids])
    assert optimizer.state[part]["exp_avg"].shape == (4, 3)


@pytest.mark.parametrize("with_dense_term", [False, True])
def test_a_sparse_embedding_trains_like_a_dense_one(backend, with_dense_term):
    def trained(sparse):
        eo.manual_seed(0)
        random, layer = np.random.default_rng(4), nn.Embedding(9, 4, padding_idx=2, sparse=sparse)
        optimizer = optim.Adam(layer.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            for _ in range(2):
                weights = random.integers(-8, 8, (3, 5, 4)).astype(np.float32)
                (layer(random.integers(6, size=(3, 5))) * weights).sum().backward()
            if with_dense_term:
                layer.weight[8].sum().backward()
            else:
                assert isinstance(layer.weight.grad, eo.SparseGrad) == sparse
            optimizer.step()
        return layer.weight.numpy()

    found = trained(sparse=True)
    assert_same_bits(found, trained(sparse=False))
    assert not found[2].any()


@pytest.mark.parametrize("sparse", ["exact", "lazy"])
def test_no_dense_gradient_is_built(backend, sparse):
    layer = nn.Embedding(2**15, 64, sparse=True)
    optimizer = optim.SGD(layer.parameters(), lr=1, momentum=0.5, sparse=sparse)

    def step():
        optimizer.zero_grad()
        layer(np.array([5, 30_000, 5])).sum().backward()
        optimizer.step()

    step()  # makes the state
    tracemalloc.start()
    try:
        step()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    visits_every_row_in_blocks = (backend, sparse) == ("numpy", "exact")
    assert peak < layer.weight.numpy().nbytes / (2 if visits_every_row_in_blocks else 100)
    assert optimizer.state[layer.weight]["momentum_buffer"][5, 0].item() == 3


@pytest.mark.parametrize("sparse", ["exact", "lazy"])
def test_the_thread_count_does_not_change_the_bits(sparse):
    def trained(threads):
        eo.set_num_threads(threads)
        random = np.random.default_rng(5)
        param, optimizer = build("Adam", {}, np.ones((5003, 101)), *POLICIES[6], sparse)
        param.grad = eo.SparseGrad(
            random.integers(5003, size=6000), random.normal(size=(6000, 101))
        )
        optimizer.step()
        return param.numpy()

    assert_same_bits(trained(3), trained(1))
