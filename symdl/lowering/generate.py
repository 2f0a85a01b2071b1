"""The whole way from a computation to the source of one variant. A cache hit never imports this."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from symdl.codegen.building.builder import AlwaysFails
from symdl.codegen.cpu import routine as cpu_routine
from symdl.codegen.cpu import schedule as cpu_schedule
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.ir.program import Dataflow, Program, Rendered
from symdl.codegen.passes.loop_motion import move_out_of_loops
from symdl.codegen.passes.narrowing import narrow
from symdl.garbage import without_collections
from symdl.graph import Variable
from symdl.locks import IMPORTING, new_lock
from symdl.lowering.computation import Computation
from symdl.lowering.routine import Routine, Target
from symdl.lowering.scopes import FunctionScope
from symdl.lowering.variants import Variant
from symdl.lowering.watching import Instrument, Stopwatch

GENERATING = new_lock()  # expressions are interned in one table


class Generated(NamedTuple):
    routine: Routine
    program: Program  # without what an instrument has added
    rendered: Rendered
    operands: list[Variable]
    reused: set[Hashable]  # the origins whose values a loop reads from an earlier one, and so computes nowhere


class _BackEnd(NamedTuple):
    schedule: Callable[[Dataflow], Program]
    render: Callable[[Program], Rendered]
    is_long: Callable[[Program], bool]  # whether other Python threads should run during a call


def _back_end(target: Target, arguments: int) -> _BackEnd:
    if isinstance(target, Cpu):
        return _BackEnd(
            partial(cpu_schedule.schedule, cpu=target), partial(cpu_routine.render, cpu=target), cpu_routine.is_long
        )
    with IMPORTING:
        from symdl.codegen.cuda import routine as cuda_routine
        from symdl.codegen.cuda import schedule as cuda_schedule
    return _BackEnd(
        partial(cuda_schedule.schedule, gpu=target, arguments=arguments),
        partial(cuda_routine.render, arguments=arguments),
        lambda _: True,
    )


def _lowered(computation: Computation, variant: Variant, on_gpu: bool, tracks_places: bool) -> FunctionScope:
    lowering = FunctionScope(computation, variant, on_gpu, tracks_places)
    try:
        lowering.run()
    except AlwaysFails:
        if not variant.guesses:
            raise
        return _lowered(computation, replace(variant, guesses=False), on_gpu, tracks_places)  # a guess may be to blame
    return lowering


def generate(
    computation: Computation,
    variant: Variant,
    target: Target,
    instrument: Instrument | None = None,
    stopwatch: Stopwatch | None = None,
) -> Generated:
    lap, arguments, on_gpu = (stopwatch or Stopwatch()).lap, len(computation.inputs), not isinstance(target, Cpu)
    back_end = _back_end(target, arguments)
    lap("prepare")
    computation.optimized  # noqa: B018
    lap("rewrite")
    with GENERATING, without_collections():
        lowering = _lowered(computation, variant, on_gpu, bool(instrument and instrument.tracks_places))
        lowered, operands = lowering.builder.finish(), [*computation.leaves, *lowering.constants]
        lap("lower")
        flow = narrow(move_out_of_loops(lowered) if "loop_motion" in computation.optimizer.passes else lowered)
        lap("move")
        program = back_end.schedule(flow)
        lap("fuse and tile")
        watched, tables = instrument.added_to(program, len(operands), on_gpu) if instrument else (program, [])
        rendered, is_long = back_end.render(watched), back_end.is_long(watched)
        lap("render")
    cell = {x: n for n, x in enumerate(computation.leaves[arguments:])}
    homes = [-1] * len(computation.outputs) + [cell[x] for x in lowering.replaced]
    routine = Routine(
        rendered.source,
        constants=[*(computation.nodes.get(x, x.data) for x in lowering.constants), *tables],
        results=[(buffer.dtype, len(shape), home) for (buffer, shape), home in zip(flow.results.items(), homes)],
        written=[operand.position - arguments for operand in flow.updates],
        is_long=is_long,
        launcher=rendered.launcher,
    )
    return Generated(routine, program, rendered, operands, lowered.origins() - flow.origins())
