"""The benchmark's rows, and the target of each."""

import importlib.util
from typing import NamedTuple

from harness import Entry

HAS_OPTAX = importlib.util.find_spec("optax") is not None
AT_THE_FLOOR = {"bytes": 0.9}  # a kernel row is also met by keeping up with the bytes-only loop
BFLOAT16 = {"dtype": "bfloat16", "policy": {"state_dtype": "bfloat16"}}


class Row(NamedTuple):
    work: str
    entries: dict  # "ours", and its rivals
    targets: list  # any one of these {rival: its time over ours, at least}
    settle: float = 0.03
    parts: dict | None = None  # pieces of our work, timed alone, to show what bounds it


def ours(function="step", **arguments):
    return Entry("ours", function, arguments)


def torch(function="step", **arguments):
    return Entry("pytorch", function, arguments)


def kernel(work, name, power, target, written=3, policy=None, **arguments):
    arguments |= {"name": name, "size": 2**power}
    nbytes = 2**power * (2 if "dtype" in arguments else 4)
    entries = {
        "ours": ours(policy=policy, **arguments),
        "PyTorch": torch(**arguments),
        "bytes": Entry("floor", "move_bytes", {"nbytes": nbytes, "written": written}),
    }
    if HAS_OPTAX:
        entries["Optax"] = Entry("jitted", "step", arguments)
    targets = [target] if "bytes" in target else [target, AT_THE_FLOOR]
    parts = {"native call": ours("native_call", policy=policy, **arguments)} if power == 20 else {}
    if name in ("Adam", "AdamW") and power == 20:
        parts |= divider(1)
    return Row(f"{work}, 2^{power}", entries, targets, parts=parts)


def divider(divisions):
    return {
        "roots and divisions": Entry("floor", "divide", {"size": 2**20, "divisions": divisions})
    }


def rows():
    momentum = {"written": 2, "options": {"momentum": 0.9}}
    for power, target in [(20, {"PyTorch": 2}), (25, {"bytes": 0.9, "PyTorch": 0.95})]:
        yield kernel("Adam, float32", "Adam", power, target)
        yield kernel("AdamW, float32", "AdamW", power, target)
        yield kernel("SGD with momentum, float32", "SGD", power, target, **momentum)

    for power, target in [(20, 2.5), (25, 1.6)]:
        yield kernel("Adam, bf16", "Adam", power, {"PyTorch": target}, **BFLOAT16)
        nearest = ours(name="Adam", size=2**power, **BFLOAT16)
        for label, policy, allowance in [
            ("stochastic", {"rounding": "stochastic"}, 1.15),
            ("Kahan", {"update": "kahan"}, 1.4),
        ]:
            remedy = ours(**nearest.arguments | {"policy": BFLOAT16["policy"] | policy})
            entries = {"ours": remedy, "nearest": nearest}
            yield Row(f"Adam, bf16 {label}, 2^{power}", entries, [{"nearest": 1 / allowance}])

    for name in ("Adamax", "RMSprop", "NAdam", "RAdam", "Adadelta"):
        yield kernel(f"{name}, float32", name, 20, {"PyTorch": 3}, 2 if name == "RMSprop" else 3)

    entries = {"ours": ours(name="textbook", size=2**20), "PyTorch": torch(name="Adam", size=2**20)}
    parts = {"native call": ours("native_call", name="textbook", size=2**20)} | divider(3)
    yield Row("A user's Adam, interpreted, 2^20", entries, [{"PyTorch": 1}], parts=parts)

    policy = {"rounding": "truncate", "arithmetic": "stepwise"}
    entries = {
        "ours": ours(name="SGD", size=2**20, dtype="bfloat16", policy=policy),
        "NumPy": ours("numpy_truncated_sgd", size=2**20),
    }
    yield Row("SGD, stepwise truncated bf16, 2^20", entries, [{"NumPy": 10}])

    many = {"name": "Adam", "size": 1024, "count": 200}
    entries = {"ours": ours(**many), "PyTorch": torch(**many)}
    parts = {"native call": ours("native_call", **many)}
    yield Row("Adam, 200 tensors of 1,024", entries, [{"PyTorch": 5}], parts=parts)

    entries = {
        "ours": ours("sparse_step", height=10**6),
        "PyTorch": torch("sparse_step", height=10**6),
        "a tenth the table": ours("sparse_step", height=10**5),
    }
    target = {"PyTorch": 8, "a tenth the table": 0.5}
    parts = {
        "native call": ours("sparse_native_call", height=10**6),
        "merging": ours("sparse_merge", height=10**6),
    }
    yield Row("Lazy sparse Adam, 4,096 rows of 1,000,000 x 64", entries, [target], parts=parts)

    for widths, batch, target in [((64, 128, 10), 64, 2), ((784, 1024, 1024, 10), 256, 1)]:
        shape = {"widths": widths, "batch": batch}
        entries = {
            "ours": ours("training_step", **shape),
            "PyTorch": torch("training_step", **shape),
        }
        work = f"Training step, {'-'.join(map(str, widths))}, batch {batch}"
        parts = {
            "products": Entry("floor", "products", shape),
            "opt.step()": ours("network_update", widths=widths),
        }
        if batch == 64:
            parts["both passes with no autograd"] = Entry("floor", "gradients_by_hand", shape)
        yield Row(work, entries, [{"PyTorch": target}], settle=0.2, parts=parts)

    for dtype in ("bfloat16", "float16", "float8_e4m3fn"):
        array = {"dtype": dtype, "size": 2**22}
        entries = {
            "ours": ours("round_to", **array),
            "PyTorch": torch("round_to", **array),
            "NumPy": ours("numpy_cast", **array),
        }
        parts = {"bytes": Entry("floor", "halve", {"size": 2**22})} if "16" in dtype else {}
        yield Row(f"round_to {dtype}, 2^22", entries, [{"PyTorch": 1, "NumPy": 3}], parts=parts)

    entries = {
        "ours": Entry("floor", "import_module", {"name": "edu_optim"}),
        "NumPy": Entry("floor", "import_module", {"name": "numpy"}),
    }
    yield Row("import edu_optim", entries, [{"NumPy": 0.5}])


def scaling():
    """(title, {label: (entry, amount of work)}): time should grow in proportion to the work."""
    sizes = {f"2^{n}": (ours(name="Adam", size=2**n), 2**n) for n in (22, 24, 26)}
    counts = {f"{n:,}": (ours(name="Adam", size=1024, count=n), n * 1024) for n in (200, 2000)}
    return [("Adam, float32, by elements", sizes), ("Adam, by tensors of 1,024", counts)]


def is_met(row, ratios):
    return any(
        all(ratios[rival] >= least for rival, least in target.items()) for target in row.targets
    )
