"""Stages and nests as text, for those who work on the code generator."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from symdl.codegen.ir.expr import Expr, symbol
from symdl.codegen.ir.nests import Loop
from symdl.codegen.ir.program import Kernel
from symdl.codegen.ir.stages import Stage
from symdl.compile.base import Function
from symdl.lowering.generate import Generated


def _lines(body: Iterable[Loop | Stage], indices: Mapping[Expr, Expr]) -> Iterator[str]:
    """`indices` names those of the loops around."""
    for item in body:
        if isinstance(item, Loop):
            index = symbol(f"i{len(indices)}")
            yield f"for {index} < {item.extent}:"
            yield from (f"  {line}" for line in _lines(item.body, {**indices, item.var: index}))
        else:
            stage = item.substituted(indices)
            ranges = ", ".join(f"{var} < {extent}" for var, extent in stage.domain.items() if var not in indices)
            yield f"{stage.target} {stage.combine or ''}= {stage.value}" + (f"  for {ranges}" if ranges else "")


def _named(lines: Iterable[str], generated: Generated) -> str:
    """Operands get their variables' names, and the other buffers numbers in the order of their first use."""
    names = {f"operand{n}": x.name or f"operand{n}" for n, x in enumerate(generated.operands)}
    buffer = re.compile(r"\b(operand|result|provided|temporary|local)\d+")
    return buffer.sub(lambda found: names.setdefault(found[0], f"{found[1]}{len(names)}"), "\n".join(lines))


def stages_and_nests(function: Function, *arguments: Any) -> tuple[str, str]:
    """Of the routine that `function.source(*arguments)` shows. The stages are those outside loops and branches."""
    engine, variant, values = function._variant_for(arguments, {})
    generated = engine._generate(variant, values, engine._target)
    stages = [stage for segment in generated.flow.segments for stage in segment.stages]
    kernels = (step for step in generated.program.all_steps() if isinstance(step, Kernel))
    nests = dict.fromkeys(nest for kernel in kernels for nest in kernel.nests)
    text = _named([*_lines(stages, {}), "", *(line for nest in nests for line in _lines(nest.body, {}))], generated)
    first, _, second = text.partition("\n\n")
    return first, second
