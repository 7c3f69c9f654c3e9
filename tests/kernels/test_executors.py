"""The NumPy executor, the interpreter and the fused loops give the same bits."""

import itertools
import math
import warnings

import numpy as np
import pytest
from helpers import assert_same_bits
from hypothesis import given
from hypothesis import strategies as st

import edu_optim as eo
from edu_optim import optim
from edu_optim.kernels import dispatch, fuse
from edu_optim.kernels.cpu import bytecode, machine
from edu_optim.rules import OPERATIONS, formulas, tracer_of

MODES = ["nearest", "truncate", "stochastic", "ceil", "floor"]
TILE_EDGES = [0, 1, 2, 31, 255, 256, 257, 513]
CHUNK_EDGES = [16383, 16385, 3 * 65536 + 1]  # the last is enough for three threads


@eo.rule
def everything(param, grad, a=0.5, b=None, c=1.0, *, step, lr=0.1):
    """Uses each operation, returns an input in another's place, and returns a scalar."""
    mixed = np.where((grad > a) | (param <= -a), np.sign(grad), np.clip(grad, -a, c))
    mixed = mixed + (grad == a) - (param != param) + np.sqrt(abs(param)) / (c + lr)
    return param - lr * mixed, grad**2, param, (a if step % 2 else 0.25)


RULES = {name: (fused.rule, fused.options) for name, fused in fuse.FUSED.items()} | {
    "everything": (everything, {}),
    "rmsprop_all": (formulas.rmsprop, {"centered": True, "momentum": 0.9, "maximize": True}),
}


def policies():
    yield eo.float32, {}
    yield eo.float64, {}
    for dtype, rounding in itertools.product([eo.bfloat16, eo.float16], MODES):
        for state_dtype in (None, dtype):
            common = {"rounding": rounding, "state_dtype": state_dtype}
            yield from ((dtype, common | {"update": u}) for u in ("direct", "master", "kahan"))
            yield dtype, common | {"arithmetic": "stepwise"}
    for rounding in MODES:
        yield eo.float32, {"state_dtype": eo.bfloat16, "state_rounding": rounding}
        yield eo.float64, {"state_dtype": eo.float32, "rounding": rounding}
    yield eo.float64, {"state_dtype": eo.bfloat16}
    yield eo.bfloat16, {"state_dtype": eo.bfloat16, "state_rounding": "stochastic"}
    for dtype in (eo.float8_e4m3fn, eo.float8_e5m2.saturating(), eo.Format(5, 4)):
        yield dtype, {"update": "kahan", "rounding": "stochastic", "state_dtype": dtype}
        yield dtype, {"update": "master"}
        yield dtype, {"arithmetic": "stepwise", "rounding": "truncate"}


def awkward(rng, size, dtype):
    """Ordinary numbers with zeros, subnormals, the largest number, infinities and NaN mixed in."""
    tiny = dtype.smallest_subnormal
    special = np.array([0, tiny, 3 * tiny, dtype.smallest_normal, dtype.max, np.inf, np.nan])
    values = rng.normal(size=size) * 10.0 ** rng.integers(-4, 2, size)
    signed = rng.choice(special, size) * rng.choice([-1, 1], size)
    return eo.round_to(np.where(rng.random(size) < 0.1, signed, values), dtype)


def make_data(dtype, sizes, steps=3):
    rng = np.random.default_rng(0)
    return [[awkward(rng, size, dtype) for size in sizes] for _ in range(1 + steps)]


def train(rule, options, dtype, policy, data, sparse="exact"):
    """Every stored array after a step on each of the gradients in `data[1:]`."""
    params = [eo.Parameter(start.copy(), dtype) for start in data[0]]
    precision = eo.Precision(**policy, seed=11)
    opt = optim.RuleOptimizer(params, rule, precision=precision, sparse=sparse, **options)
    for grads in data[1:]:
        for param, grad in zip(params, grads, strict=True):
            param.grad = grad
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*arithmetic='stepwise'")
            opt.step()
    slots = [opt._slots[param] for param in params]
    arrays = [array for s in slots for array in (s.data, *s.arrays.values(), s.extra)]
    return np.concatenate([eo.round_to(a, float).ravel() for a in arrays if a is not None])


def check_agreement(monkeypatch, *case, threads=(1,)):
    with eo.backend("numpy"):
        expected = train(*case)
    for name, backend, count in itertools.product(
        machine.INSTRUCTION_SETS, ["interpreter", "auto"], threads
    ):
        monkeypatch.setattr(machine, "instruction_set", name)
        eo.set_num_threads(count)
        with eo.backend(backend):
            assert_same_bits(train(*case), expected, f"{case[2:4]} {name} {backend} {count}")


@pytest.mark.parametrize("name", RULES)
def test_every_rule_under_every_policy(name, monkeypatch):
    data = {}
    for dtype, policy in policies():
        if dtype not in data:
            data[dtype] = make_data(dtype, [257, 66])
        check_agreement(monkeypatch, *RULES[name], dtype, policy, data[dtype])


@pytest.mark.parametrize(
    ("dtype", "policy"),
    [
        (eo.float32, {}),
        (eo.float64, {}),
        (eo.bfloat16, {"state_dtype": eo.bfloat16}),
        (eo.bfloat16, {"state_dtype": eo.bfloat16, "rounding": "stochastic"}),
        (eo.bfloat16, {"state_dtype": eo.bfloat16, "update": "kahan"}),
        (eo.float16, {"update": "master", "rounding": "stochastic"}),
        (eo.bfloat16, {"arithmetic": "stepwise", "rounding": "stochastic"}),
    ],
    ids=str,
)
def test_sizes_and_threads(dtype, policy, monkeypatch):
    data = make_data(dtype, TILE_EDGES + CHUNK_EDGES, steps=2)
    check_agreement(monkeypatch, formulas.adam, {}, dtype, policy, data, threads=(1, 2, 3))


@pytest.mark.parametrize("sparse", ["exact", "lazy"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((40, 300), 0), ((900,), 0), ((30, 20), 1), ((5, 9, 70), 1), ((50, 64), 0), ((900, 300), 0)],
)
def test_sparse_gradients(shape, axis, sparse, monkeypatch):
    rng = np.random.default_rng(1)
    cases = [(eo.float64, {}), (eo.bfloat16, {"update": "kahan", "rounding": "stochastic"})]
    if math.prod(shape) < 20_000:
        cases += [(eo.float32, {})]
        cases += [(eo.bfloat16, {"arithmetic": "stepwise"}), (eo.float16, {"update": "master"})]
    for dtype, policy in cases:
        data = [[awkward(rng, shape, dtype)]]
        for count in (shape[axis], 0, 3):
            slices = awkward(rng, (*shape[:axis], count, *shape[axis + 1 :]), dtype)
            data.append([eo.SparseGrad(rng.integers(shape[axis], size=count), slices, axis)])
        check_agreement(monkeypatch, formulas.adam, {}, dtype, policy, data, sparse, threads=[2])


UNARY = [np.negative, abs, np.sqrt, np.sign]
BINARY = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.less, np.equal]
PICK = st.integers(0, 40)


@given(
    st.lists(
        st.tuples(st.sampled_from([*UNARY, *BINARY, np.where]), PICK, PICK, PICK), max_size=25
    ),
    st.tuples(PICK, PICK, PICK),
)
def test_random_programs_equal_the_plain_function(lines, picks):
    """Registers are reused, so check any shape of program against the function run on arrays."""

    def formula(param, grad, a=0.5, b=-2.0):
        values = [param, grad, a, b, param * 0.3]
        for function, *positions in lines:
            count = 1 if function in UNARY else 2 if function in BINARY else 3
            value = function(*(values[n % len(values)] for n in positions[:count]))
            values.append(value.astype(np.float32) if isinstance(value, np.ndarray) else value)
        return tuple(values[n % len(values)] for n in picks)

    start, grad = np.random.default_rng(2).normal(size=(2, 300)).astype(np.float32)
    starts = {"a": np.full_like(start, 0.5), "b": np.full_like(start, -2.0)}
    with np.errstate(all="ignore"):
        expected = formula(start, grad, **starts)
    param = eo.Parameter(start.copy())
    param.grad = grad
    opt = optim.RuleOptimizer([param], eo.rule(formula))
    opt.step()
    actual = [param, *(opt.state[param].get(name, starts[name]) for name in starts)]
    np.testing.assert_array_equal([np.asarray(array) for array in actual], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("start", bytecode.CHAIN_STARTS)
def test_every_chain_equals_numpy(start, dtype, instruction_set):
    first = getattr(np, start)
    for end, order in itertools.product(bytecode.CHAIN_ENDS, [1, -1]):

        def formula(param, grad, *, end=end, order=order):
            return getattr(np, end)(*[first(*[grad, param][: first.nin]), param][::order])

        values, grad = (awkward(np.random.default_rng(n), 300, eo.float32) for n in (0, 1))
        param = eo.Parameter(values.astype(dtype))
        param.grad = grad.astype(dtype)
        with np.errstate(all="ignore"):
            expected = formula(param.numpy(), param.grad.numpy())
        opt = optim.RuleOptimizer([param], eo.rule(formula))
        code, _ = bytecode.assemble(opt._plan()[0].trace.program)
        assert [line.starts_chain for line in code] == [True, False]  # and it writes in place
        opt.step()
        assert_same_bits(param, expected, f"{end} {order}")


def test_the_test_rule_uses_every_operation():
    used = {
        line.operation for line in tracer_of(everything).trace({"lr": 0.1}, 1, {}).program.lines
    }
    assert used == set(OPERATIONS)


def test_committed_loops_are_current():
    assert fuse.TARGET.read_text() == fuse.source(), "run `make fused`"


@pytest.mark.parametrize("name", fuse.FUSED)
def test_fused_loops_are_built_and_only_used_when_asked(name, instruction_set):
    program = fuse.steady_program(fuse.FUSED[name])
    storage = eo.kernels.Storage.of(eo.float32, eo.Precision())
    assert dispatch.native_plan(machine.native(), program, storage, True).is_fused
    assert not dispatch.native_plan(machine.native(), program, storage, False).is_fused


def test_zeros_and_nan_have_one_meaning(backend, instruction_set):
    @eo.rule
    def compare(param, grad, low=0.0, sign=0.0):
        return np.maximum(param, grad), np.minimum(param, grad), np.sign(param)

    param = eo.Parameter(np.array([0.0, -0.0, np.nan, 1.0]))
    param.grad = np.array([-0.0, 0.0, 1.0, np.nan])
    opt = optim.RuleOptimizer([param], compare)
    opt.step()
    assert_same_bits(param, np.array([-0.0, 0.0, np.nan, np.nan]))
    assert_same_bits(opt.state[param]["low"], np.array([-0.0, 0.0, np.nan, np.nan]))
    assert_same_bits(opt.state[param]["sign"], np.array([0.0, 0.0, np.nan, 1.0]))
