"""`optimizer.source`: the arithmetic of the coming step, as a Program, as C or as CUDA."""

from __future__ import annotations

from typing import Literal, TypeAlias

from ...autograd import Tensor
from ...common.limits import check_choice
from ...kernels.cpu.source import best_loop
from ...kernels.cuda.printer import Variant, update_source
from ...kernels.printer import header
from ..engine.rule_engine import RuleEngine
from .rehearsal import planned

Language: TypeAlias = Literal["program", "cpu", "cython", "cuda"]


def source(engine: RuleEngine, param: Tensor, language: Language) -> str:
    check_choice("language", language, Language)
    (batch,) = planned(engine, param)[0].batches
    program = batch.program
    if language == "cuda":
        return update_source(Variant.of(batch))
    if language != "program":
        return (
            header("include/loop.h") + "\n" + best_loop(program, batch.storage, batch.gradient).text
        )
    meanings = [*map(engine.method.key_of, batch.trace.arrays), *map(float, batch.scalars)]
    legend = zip(program.names[2 : program.first_line], meanings, strict=True)
    return "".join(f"# {symbol}: {meaning}\n" for symbol, meaning in legend) + f"{program}\n"
