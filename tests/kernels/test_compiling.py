"""Loops that are compiled at run time: their bits, their cache, and all that can go wrong."""

import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from executor_cases import assert_all_same_bits, everything, make_data, policies, trained
from helpers import batches, parameter, run_python, with_every_pair

import edu_optim as eo
from edu_optim import optim
from edu_optim.kernels.cpu import cache, compiler, executor, loops, machine, source

pytestmark = pytest.mark.skipif(compiler.command() is None, reason="there is no C compiler")

# A user's script. It steps until its rule is compiled, or is known not to be, and prints which.
SCRIPT = """
import os, sys, time
import numpy as np, edu_optim as eo
from edu_optim.kernels.cpu import executor, loops
executor.WORTH_COMPILING //= int(os.environ.get("SOONER", 1000))

@eo.rule
def mine(param, grad, mean=0.0, *, lr=1e-3):
    mean = mean + 0.25 * (grad - mean)
    return param - lr * mean / (abs(grad) + 1), mean

def optimizer(size):
    param = eo.Parameter(np.linspace(-1, 1, size), eo.bfloat16)
    param.grad = eo.Tensor(np.linspace(3, -2, size), eo.bfloat16)
    return param, eo.optim.RuleOptimizer([param], mine, precision=eo.Precision(update="kahan"))

def right_bits():
    (a, fast), (b, slow) = optimizer(333), optimizer(333)
    for _ in range(3):
        fast.step()
        with eo.backend("numpy"):
            slow.step()
    return a.tolist() == b.tolist()

def train(until=lambda: loops._loaded or loops.failures):
    (_, opt), end = optimizer(2**17), time.time() + 120
    while not until() and time.time() < end:
        opt.step()
    return "compiled" if loops._loaded else "interpreted", right_bits()
"""
COMPILED, INTERPRETED = "compiled True", "interpreted True"


def script(code="print(*train())", *, cache, **environment):
    return run_python(SCRIPT + code, EDU_OPTIM_CACHE=str(cache), **environment)


def fake_compiler(folder, text):
    path = folder / "fake cc"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return f"'{path}'"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache, in its usual place, that a script filled without asking for anything."""
    home = tmp_path_factory.mktemp("home")
    assert script(cache="", SOONER="1", XDG_CACHE_HOME=str(home)) == COMPILED
    return home / "edu_optim"


def test_the_next_run_finds_the_loop_with_no_compiler(filled):
    assert script("right_bits(); print(*train(lambda: True))", cache=filled, CC="none") == COMPILED
    assert (filled.stat().st_mode & 0o777, len(list(filled.iterdir()))) == (0o700, 1)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:5000], lambda data: data[:4200] + b"\xcc" * 300 + data[4500:]]
)
def test_a_damaged_entry_is_made_again(filled, damage, tmp_path):
    (entry,) = shutil.copytree(filled, tmp_path / "cache").iterdir()
    entry.write_bytes(spoiled := damage(entry.read_bytes()))
    assert script(cache=entry.parent) == COMPILED
    assert entry.read_bytes() != spoiled


def test_a_folder_that_others_can_write_to_is_not_used(filled, tmp_path):
    shutil.copytree(filled, tmp_path / "cache").chmod(0o777)
    assert script(cache=tmp_path / "cache", EDU_OPTIM_COMPILE="off") == INTERPRETED


@pytest.mark.parametrize("text", [None, "exit 1", "exit 0", 'echo junk > "$(eval echo \\${$#})"'])
def test_a_missing_or_broken_compiler(text, tmp_path):
    cc = fake_compiler(tmp_path, text) if text else "no-such-compiler"
    assert script(cache=tmp_path / "cache", CC=cc, TMPDIR=str(tmp_path)) == INTERPRETED
    assert not [*tmp_path.glob("edu_optim-*"), *tmp_path.glob("cache/*")]


def test_info_tries_the_compiler(tmp_path, monkeypatch):
    assert "does not work" not in compiler.describe("baseline")
    monkeypatch.setenv("CC", fake_compiler(tmp_path, "exit 3"))
    assert compiler.describe("baseline").endswith("does not work: it failed with status 3")


def test_no_step_waits_for_the_compiler_and_it_is_stopped_at_exit(tmp_path):
    cc = fake_compiler(
        tmp_path, f"echo $$ > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; sleep 999"
    )
    code = f"print(*train(lambda: os.path.exists('{tmp_path}/pid')))"
    assert script(code, cache="off", CC=cc, TMPDIR=str(tmp_path)) == INTERPRETED
    assert not list(tmp_path.glob("edu_optim-*"))
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_cache_that_cannot_be_made_or_is_full(tmp_path):
    (tmp_path / "file").touch()
    assert script(cache=tmp_path / "file" / "cache") == COMPILED
    full = "def full(*_): raise OSError(28, 'No space left')\nos.replace = full\nprint(*train())"
    assert script(full, cache=tmp_path / "cache") == COMPILED
    assert not list((tmp_path / "cache").iterdir())


def test_a_fork_while_the_compiler_runs(tmp_path):
    code = """
train(lambda: loops._build)
if not (child := os.fork()):
    sys.exit(train() != ("compiled", True))
print(os.waitpid(child, 0)[1], *train())
"""
    assert script(code, cache=tmp_path) == f"0 {COMPILED}"


def test_several_processes_at_once(tmp_path):
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: script(cache=tmp_path), range(3))) == {COMPILED}
    assert len(list(tmp_path.iterdir())) == 1


def test_the_cache_is_bounded_and_keeps_what_was_used_last(tmp_path, monkeypatch):
    folder, library = tmp_path / "cache", tmp_path / "library"
    monkeypatch.setenv("EDU_OPTIM_CACHE", str(folder))
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    library.write_bytes(bytes(1000))
    keys = [(source.Loop("loop", "float", str(n)), "baseline") for n in range(5)]
    for n, key in enumerate(keys):
        os.utime(cache.add(library, *key), (n, n))
        (folder / "the user's own").write_bytes(bytes(9999))
        cache.find(*keys[0])
    assert [bool(cache.find(*key)) for key in keys] == [True, False, False, True, True]
    assert (folder / "the user's own").exists() and "3 loop(s)" in cache.describe()


def test_a_users_names_and_numbers_never_reach_the_source():
    def secret_rule(secret_w, secret_g, secret_state=0.0, *, secret_rate=0.8125):
        return secret_w - secret_rate * secret_g * 4242.5, secret_state + secret_g

    param = eo.Parameter([1.0], name="secret*/")
    param.grad = [1.0]
    (batch,) = batches(optim.RuleOptimizer([param], eo.rule(secret_rule)))
    text = source.file_source([source.best_loop(batch.program, batch.storage, batch.gradient)])
    assert "c0 * grad" in text and not re.search(r"secret|\.8125|4242\.5", text)


def test_a_small_run_never_starts_the_compiler(monkeypatch):
    monkeypatch.setattr(loops, "compiled", None)
    opt = optim.RuleOptimizer([parameter(1000)], eo.rule(lambda p, g: p - abs(g) * g * g))
    assert [opt.step() for _ in range(100)] == [None] * 100


def wait_for(loop, instruction_set):
    while not (address := loops.compiled(loop, instruction_set)):
        assert (loop.name, instruction_set) not in loops.failures
        time.sleep(0.01)
    return address


CASES = with_every_pair([*policies()])


@pytest.mark.parametrize("case", range(len(CASES)), ids=lambda n: str(CASES[n]))
def test_compiled_loops_give_the_bits_of_the_numpy_executor(case, monkeypatch):
    """Each is a compilation, so the instruction sets take turns."""
    dtype, policy = CASES[case]
    sets, used = machine.INSTRUCTION_SETS, []
    monkeypatch.setattr(machine, "instruction_set", sets[case % len(sets)])
    monkeypatch.setattr(loops, "ready", _waiting(loops.ready, used))
    executor.runner_for.cache_clear()
    data = make_data(dtype, [257, 66], steps=2)
    data.append(
        list(map(eo.Tensor, make_data(dtype.wide, [257, 66], steps=0)[0]))
    )  # wide gradients
    rule = eo.rule(lambda p, g, a=0.5, b=1.0, c=1.0: everything(p, g, a, b, c, step=1))
    actual = trained(rule, {}, dtype, policy, data)
    with eo.backend("numpy"):
        assert_all_same_bits(actual, trained(rule, {}, dtype, policy, data))
    assert used


def _waiting(ready, used):
    """Stands in for `loops.ready`, and has every loop compiled before its first step."""
    busy = []

    def waiting(loop, instruction_set):
        if busy:
            return ready(loop, instruction_set)
        busy.append(loop)
        used.append(wait_for(loop, instruction_set))
        return busy.pop() and used[-1]

    return waiting


@pytest.mark.parametrize("gradient", [eo.bfloat16, eo.float32], ids=str)
def test_a_nan_with_any_payload_stays_a_nan(gradient, instruction_set):
    nan = np.full(128, 0x7FFFFFFF, np.uint32).view(np.float32)
    param = eo.Parameter(np.ones(128), eo.bfloat16)
    param.grad = eo.ones(128, dtype=gradient)
    opt = optim.Adam([param])
    opt.step()
    opt.state[param]["exp_avg"].numpy()[:] = nan
    opt.step()
    assert param.isnan().all()
