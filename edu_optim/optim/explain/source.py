"""`optimizer.source`: the arithmetic of the coming step, as a Program, as Cython or as CUDA."""

from __future__ import annotations

from typing import Literal, TypeAlias

from ...autograd import Tensor
from ...formats import check_choice
from ...kernels import fuse
from ...kernels.cuda.executor import _gradient_kind
from ...kernels.cuda.printer import Variant, update_source
from ..methods.lbfgs import LBFGS
from ..parameters import label
from ..rule_optimizer import RuleOptimizer
from .rehearsal import _plan_aside

Language: TypeAlias = Literal["program", "cython", "cuda"]


def source(optimizer: RuleOptimizer, param: Tensor, language: Language) -> str:
    check_choice("language", language, Language)
    if isinstance(optimizer, LBFGS):
        raise TypeError("LBFGS has no one update to print: a step makes several moves.")
    name = label(param, optimizer._find(param)[0])
    if param._grad is None:
        raise ValueError(f"The {name} has no gradient, so step() would skip it. Call backward().")
    trace, batch, _ = _plan_aside(optimizer, param)[0]
    program = batch.program

    if language == "cuda":
        return update_source(Variant(program, batch.storage, *_gradient_kind(batch, *batch.jobs)))
    if language == "cython":
        return f"{fuse._formula('rule', program)}\n\n{fuse._wide_loop('rule', program)}\n"
    public = {own: key for key, own in optimizer._state_names.items()}
    meanings = [public.get(own, own) for own in trace.arrays] + [*map(float, batch.scalars)]
    legend = zip(program.names[2 : program.first_line], meanings, strict=True)
    return "".join(f"# {symbol}: {meaning}\n" for symbol, meaning in legend) + f"{program}\n"
