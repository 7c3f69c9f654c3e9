"""The loops that setup.py compiles, so that the common optimizers are fast with no compiler.

A loop is found by a hash of its text, so any rule that does the same arithmetic gets it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...formats import Precision, Storage, bfloat16, float32, float64
from ...rules import Program, Rule, formulas, tracer_of
from .source import Loop, best_loop

# A name -> the rule, and the options that choose its branches
RULES: dict[str, tuple[Rule, dict[str, Any]]] = {
    "sgd": (formulas.sgd, {}),
    "sgd_momentum": (formulas.sgd, {"momentum": 0.9}),
    "sgd_momentum_decay": (formulas.sgd, {"momentum": 0.9, "weight_decay": 0.1}),
    "sgd_nesterov": (formulas.sgd, {"momentum": 0.9, "nesterov": True}),
    "adagrad": (formulas.adagrad, {}),
    "rmsprop": (formulas.rmsprop, {}),
    "adam": (formulas.adam, {}),
    "adam_decay": (formulas.adam, {"weight_decay": 0.1}),
    "adamw": (formulas.adam, {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    "amsgrad": (formulas.adam, {"amsgrad": True}),
    "adamax": (formulas.adamax, {}),
    "nadam": (formulas.nadam, {}),
    "radam": (formulas.radam, {}),
    "adadelta": (formulas.adadelta, {}),
    "lion": (formulas.lion, {}),
    "lion_decay": (formulas.lion, {"weight_decay": 0.1}),
}
IN_BFLOAT16 = ("sgd", "sgd_momentum", "adam", "adamw")  # these have a loop for each policy below
POLICIES = [
    Precision(),
    Precision(rounding="stochastic"),
    Precision(update="kahan"),
    Precision(update="master"),
    Precision(state_dtype=bfloat16),
    Precision(state_dtype=bfloat16, rounding="stochastic"),
    Precision(state_dtype=bfloat16, update="kahan"),
]


def steady_program(name: str) -> Program:
    """The Program that a rule settles into after its first steps."""
    rule, options = RULES[name]
    tracer = tracer_of(rule)
    return tracer.trace(tracer.options | options, 1000, dict.fromkeys(tracer.array_names)).program


def loops() -> Iterator[Loop]:
    for name in RULES:
        for format in (float32, float64):
            yield best_loop(steady_program(name), Storage.of(format, Precision()), "wide")
        for policy in POLICIES if name in IN_BFLOAT16 else ():
            yield best_loop(steady_program(name), Storage.of(bfloat16, policy), "narrow")
    truncated = Storage.of(bfloat16, Precision(rounding="truncate", arithmetic="stepwise"))
    yield best_loop(steady_program("sgd"), truncated, "narrow")
