"""The whole way from a computation to the source of one variant. A cache hit never imports this."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace

from codegen.builder import AlwaysFails
from codegen.cpu import routine as cpu
from codegen.cpu.target import Cpu
from codegen.loop_motion import move_out_of_loops
from codegen.narrowing import narrow
from codegen.program import Dataflow, Program
from symdl.compile.computation import Computation
from symdl.compile.routine import Routine, Target
from symdl.compile.scopes import FunctionScope
from symdl.compile.variants import Variant
from symdl.graph import Variable
from symdl.rewrite import optimize, spell_out

_GENERATING = threading.Lock()  # expressions are interned in one table


def optimized(computation: Computation) -> tuple[Sequence[Variable], Sequence[Variable]]:
    """The conditions of the computation's checks, and its roots."""
    count = len(computation.checks)
    roots = optimize([*(check.condition for check in computation.checks), *computation.roots])
    return roots[:count], roots[count:]


def _lowered(
    computation: Computation,
    variant: Variant,
    target: Target,
    conditions: Sequence[Variable],
    roots: Sequence[Variable],
) -> FunctionScope:
    lowering = FunctionScope(computation, variant, on_gpu=not isinstance(target, Cpu))
    try:
        lowering.run(conditions, roots)
    except AlwaysFails:
        if not variant.guesses:
            raise
        return _lowered(
            computation, replace(variant, guesses=False), target, conditions, roots
        )  # a guess may be to blame
    return lowering


def scheduled(computation: Computation, variant: Variant, target: Target) -> tuple[FunctionScope, Dataflow, Program]:
    conditions, roots = optimized(computation)
    plain = spell_out([*conditions, *roots])
    with _GENERATING:
        lowering = _lowered(computation, variant, target, plain[: len(conditions)], plain[len(conditions) :])
        flow = narrow(move_out_of_loops(lowering.builder.finish()))
        if isinstance(target, Cpu):
            return lowering, flow, cpu.schedule(flow, target)
        from codegen.cuda.schedule import schedule

        return lowering, flow, schedule(flow, len(computation.inputs))


def generate(computation: Computation, variant: Variant, target: Target) -> Routine:
    lowering, flow, program = scheduled(computation, variant, target)
    with _GENERATING:
        if isinstance(target, Cpu):
            source, launcher, is_long = cpu.render(program, target), "", cpu.is_long(program)
        else:
            from codegen.cuda.routine import render

            (source, launcher), is_long = render(program, len(computation.inputs)), True
    cell = {x: n for n, x in enumerate(computation.leaves[len(computation.inputs) :])}
    homes = [-1] * len(computation.outputs) + [cell[x] for x in lowering.replaced]
    return Routine(
        source,
        constants=[computation.nodes.get(x, x.data) for x in lowering.constants],
        results=[(buffer.dtype, len(shape), home) for (buffer, shape), home in zip(flow.results.items(), homes)],
        written=[operand.position - len(computation.inputs) for operand in flow.updates],
        is_long=is_long,
        launcher=launcher,
    )
