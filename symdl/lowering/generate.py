"""The whole way from a computation to the source of one variant. A cache hit never imports this."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from symdl.codegen.building.builder import AlwaysFails
from symdl.codegen.cache import KernelCache
from symdl.codegen.ir.program import Dataflow, Program, Rendered
from symdl.codegen.passes.loop_motion import move_out_of_loops
from symdl.codegen.passes.narrowing import narrow
from symdl.codegen.target import Target
from symdl.graph import Variable
from symdl.graph.garbage import without_collections
from symdl.locks import IMPORTING, new_lock
from symdl.lowering.computation import Computation
from symdl.lowering.routine import Routine, StoredCall
from symdl.lowering.scopes import FunctionScope
from symdl.lowering.variants import Variant
from symdl.lowering.watching import Instrument, Stopwatch

GENERATING = new_lock()  # expressions are interned in one table


class Generated(NamedTuple):
    routine: Routine
    flow: Dataflow
    program: Program  # without what an instrument has added
    rendered: Rendered
    operands: list[Variable]
    calls: list[Variable]  # of Python, by the number that an `Invoke` gives
    reused: set[Hashable]  # the origins whose values a loop reads from an earlier one, and so computes nowhere


def _lowered(computation: Computation, variant: Variant, target: Target, tracks_places: bool) -> FunctionScope:
    lowering = FunctionScope(computation, variant, target.layout_lanes, tracks_places)
    try:
        lowering.run()
    except AlwaysFails:
        if not variant.guesses:
            raise
        return _lowered(computation, replace(variant, guesses=False), target, tracks_places)  # a guess may be to blame
    return lowering


@without_collections()
def generate(
    computation: Computation,
    variant: Variant,
    target: Target,
    instrument: Instrument | None = None,
    stopwatch: Stopwatch | None = None,
    cache: KernelCache | None = None,
) -> Generated:
    lap, arguments = (stopwatch or Stopwatch()).lap, len(computation.inputs)
    with IMPORTING:
        back_end = target.back_end(arguments, cache, variant.is_draft)
    lap("prepare")
    computation.optimized  # noqa: B018
    lap("rewrite")
    with GENERATING:
        lowering = _lowered(computation, variant, target, bool(instrument and instrument.tracks_places))
        lowered, operands = lowering.builder.finish(), [*computation.leaves, *lowering.constants]
        lap("lower")
        flow = narrow(move_out_of_loops(lowered) if "loop_motion" in computation.optimizer.passes else lowered)
        lap("move")
        program = back_end.schedule(flow)
        lap("fuse and tile")
        watched, tables = instrument.added_to(program, len(operands)) if instrument else (program, [])
        rendered = back_end.render(watched)
        lap("render")
    cell = {x: n for n, x in enumerate(computation.leaves[arguments:])}
    homes = [-1] * len(computation.outputs) + [cell[x] for x in lowering.replaced]
    numbers = ChainMap(computation.nodes, computation.coefficient_numbers)
    routine = Routine(
        rendered.source,
        constants=[*(numbers.get(x, x.data) for x in lowering.constants), *tables],
        results=[(buffer.dtype, len(shape), home) for (buffer, shape), home in zip(flow.results.items(), homes)],
        written=[operand.position - arguments for operand in flow.updates],
        calls=[StoredCall.of(call, computation.nodes) for call in lowering.calls],
        is_long=rendered.is_long,
        repays_draft=rendered.repays_draft,
        launcher=rendered.launcher,
    )
    return Generated(routine, flow, program, rendered, operands, lowering.calls, lowered.origins() - flow.origins())
