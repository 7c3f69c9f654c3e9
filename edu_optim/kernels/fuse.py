"""Prints the common Programs as Cython loops: `make fused` rewrites native/fused.pxi.

A loop is found by its Program's digest, so any rule that does the same arithmetic gets it.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from ..rules import Program, Rule, formulas, tracer_of

TARGET = Path(__file__).parent / "cpu" / "native" / "fused.pxi"


class Fused(NamedTuple):
    rule: Rule
    options: dict[str, Any]
    bfloat16: bool = False  # also print loops with the bfloat16 conversions inside
    truncated: bool = False  # and one for stepwise, truncated bfloat16


FUSED = {
    "sgd": Fused(formulas.sgd, {}, bfloat16=True, truncated=True),
    "sgd_momentum": Fused(formulas.sgd, {"momentum": 0.9}, bfloat16=True),
    "sgd_momentum_decay": Fused(formulas.sgd, {"momentum": 0.9, "weight_decay": 0.1}),
    "sgd_nesterov": Fused(formulas.sgd, {"momentum": 0.9, "nesterov": True}),
    "adagrad": Fused(formulas.adagrad, {}),
    "rmsprop": Fused(formulas.rmsprop, {}),
    "adam": Fused(formulas.adam, {}, bfloat16=True),
    "adam_decay": Fused(formulas.adam, {"weight_decay": 0.1}),
    "adamw": Fused(
        formulas.adam, {"weight_decay": 0.1, "decoupled_weight_decay": True}, bfloat16=True
    ),
    "amsgrad": Fused(formulas.adam, {"amsgrad": True}),
    "adamax": Fused(formulas.adamax, {}),
    "nadam": Fused(formulas.nadam, {}),
    "radam": Fused(formulas.radam, {}),
    "adadelta": Fused(formulas.adadelta, {}),
    "lion": Fused(formulas.lion, {"weight_decay": 0.1}),
}


def steady_program(fused: Fused) -> Program:
    """The Program that a rule settles into after its first steps."""
    options = {**tracer_of(fused.rule).options, **fused.options}
    return (
        tracer_of(fused.rule)
        .trace(options, 1000, dict.fromkeys(tracer_of(fused.rule).array_names))
        .program
    )


def source() -> str:
    parts = ["# Printed from the formulas in rules/ by kernels/fuse.py. Do not edit: `make fused`."]
    for name, fused in FUSED.items():
        program = steady_program(fused)
        parts += [_formula(name, program), _wide_loop(name, program)]
        calls = {
            f"float{bits}": f"{name}_wide[{real}, {real}s](span, <{real}*>span.scalars, "
            f"{_arrays(program, f'{real}s')})"
            for real, bits in (("float", 32), ("double", 64))
        }
        pairs = f"<pairs>span.remainder, {_arrays(program, 'pairs')}"
        if fused.bfloat16:
            parts.append(_pair_loop(name, program))
            calls["direct_nearest"] = f"{name}_pairs(span, False, False, {pairs})"
            calls["direct_stochastic"] = f"{name}_pairs(span, False, True, {pairs})"
            calls["kahan_nearest"] = f"{name}_pairs(span, True, False, {pairs})"
        if fused.truncated:
            stepwise = f"{name}_truncated"
            parts += [_formula(stepwise, program, "truncated({})"), _pair_loop(stepwise, program)]
            calls["stepwise_truncate"] = f"{stepwise}_pairs(span, False, False, {pairs})"
        parts += [
            f"cdef void {name}_{variant}(const Span* span) noexcept nogil:\n    {call}\n"
            f'register("{program.digest}", "{variant}", {name}_{variant})'
            for variant, call in calls.items()
        ]
    return "\n\n".join(parts) + "\n"


def _function(header: str, body: list[str]) -> str:
    return "\n    ".join([f"cdef inline void {header} noexcept nogil:", *body])


def _formula(name: str, program: Program, result: str = "{}") -> str:
    """The update of one element. `x` holds its value from each array, and gets the new ones."""
    names = program.names
    inputs = [f"{names[n]} = x[{n}]" for n in range(program.arrays)]
    scalars = [f"{names[program.arrays + n]} = c[{n}]" for n in range(program.scalars)]
    results = zip(program.written, program.results, strict=True)
    return _function(
        f"{name}(real* x, const real* c)",
        [
            *(f"cdef real {', '.join(group)}" for group in (inputs, scalars) if group),
            *(
                f"cdef real {target} = {result.format(value)}"
                for target, value in program.assignments()
            ),
            *(f"x[{array}] = {names[result]}" for array, result in results),
        ],
    )


def _arrays(program: Program, pointer: str) -> str:
    return ", ".join(f"<{pointer}>span.arrays[{n}]" for n in range(program.arrays))


def _parameters(program: Program, pointer: str) -> str:
    """As restricted pointers, which tell the compiler that no two arrays overlap."""
    return ", ".join(f"{pointer} array{n}" for n in range(program.arrays))


def _locals(program: Program, real: str) -> list[str]:
    """With a copy of the scalars, the compiler knows that no store changes them."""
    return [
        f"cdef {real}[{program.scalars}] c",
        "cdef Py_ssize_t i, block, start",
        "memcpy(c, span.scalars, sizeof(c))",
    ]


def _blocks(program: Program, item: str, count: str, prefetch: list[str]) -> list[str]:
    """The loop headers. `count` is a multiple of BLOCK; the interpreter takes what is left over."""
    size = f"sizeof({item})"
    return [
        f"for block in range({count} // BLOCK):",
        "    start = block * BLOCK",
        *(
            f"    prefetch_bytes(span.upcoming[{n}] + start * {size}, BLOCK * {size})"
            for n in range(program.arrays)
        ),
        *prefetch,
        "    for i in range(start, start + BLOCK):",
    ]


def _wide_loop(name: str, program: Program) -> str:
    body = [
        *(f"x[{n}] = array{n}[i]" for n in range(program.arrays)),
        f"{name}(&x[0], &c[0])",
        *(f"array{n}[i] = x[{n}]" for n in program.written),
    ]
    return _function(
        f"{name}_wide(const Span* span, const real* scalars, {_parameters(program, 'reals')})",
        [
            f"cdef real[{program.arrays}] x",
            *_locals(program, "real"),
            *_blocks(program, "real", "span.n", []),
            *(f"        {line}" for line in body),
        ],
    )


def _pair_loop(name: str, program: Program) -> str:
    arrays = range(program.arrays)
    body = [
        *(f"x[{n}], y[{n}] = first(array{n}[i]), second(array{n}[i])" for n in arrays),
        "if kahan:",
        "    x[0] = with_remainder(tolerance, x[0], first(remainder[i]))",
        "    y[0] = with_remainder(tolerance, y[0], second(remainder[i]))",
        f"{name}(&x[0], &c[0])",
        f"{name}(&y[0], &c[0])",
        "stored = round_pair(stochastic, x[0], y[0], key0, pair)",
        "array0[i] = stored",
        "if kahan:",
        "    x[0], y[0] = x[0] - first(stored), y[0] - second(stored)",
        "    remainder[i] = round_pair(stochastic, x[0], y[0], key1, pair)",
        *(
            f"array{n}[i] = round_pair(stochastic, x[{n}], y[{n}], key{n}, pair)"
            for n in program.written[1:]
        ),
        "pair += spread(1)",
    ]
    prefetch = [
        "    if kahan:",
        "        prefetch_bytes(<char*>(remainder + start) + AHEAD, BLOCK * 4)",
    ]
    return _function(
        f"{name}_pairs(const Span* span, bint kahan, bint stochastic, pairs remainder, "
        f"{_parameters(program, 'pairs')})",
        [
            f"cdef float[{program.arrays}] x, y",
            "cdef uint32_t pair = spread(span.index // 2), stored",
            "cdef Tolerance tolerance = span.tolerance",
            "cdef uint64_t " + ", ".join(f"key{n} = span.keys[{n}]" for n in arrays),
            *_locals(program, "float"),
            *_blocks(program, "uint32_t", "span.n // 2", prefetch),
            *(f"        {line}" for line in body),
        ],
    )


if __name__ == "__main__":
    TARGET.write_text(source())
