"""Loop-invariant code motion and loop fission: one large product outside a loop is faster than many small ones in it.

    for t: h[t + 1] = tanh(x[t] @ W + h[t] @ U)
    becomes
    xW = x @ W;  for t: h[t + 1] = tanh(xW[t] + h[t] @ U)

A product that needs no state is hoisted like this, unless `reuse` finds it in an earlier loop. One that no later
iteration needs sinks. Callbacks and checks stay in their loop, and what lies in a side of a branch stays there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.program import Barrier, ControlFlow, Dataflow, IfStep, Let, LoopStep
from symdl.codegen.ir.stages import Buffer, Stage, by_position
from symdl.codegen.passes.items import (
    Item,
    body_of,
    items_of,
    read_by,
    segments_of,
    symbols_of,
    with_producers,
    without_dead_code,
    written_by,
)
from symdl.codegen.passes.reuse import reuse_between
from symdl.codegen.passes.sinking import sink, summands, totals_of
from symdl.codegen.passes.stacks import FREE_BYTES, OpenLoop, Stacks

_BLOCK_SIZES = 4, 16  # iterations; each is used once that many have run


def _hoist_in_blocks(loop: OpenLoop, stages: Sequence[Stage]) -> None:
    """A loop that may stop does the work for a few iterations ahead, and never for more than it has run."""
    stacked, most = written_by(stages), _BLOCK_SIZES[-1]
    if most * sum(E.estimate(buffer.nbytes) for buffer in stacked) > FREE_BYTES:
        return
    size = E.ONE
    for n in _BLOCK_SIZES:
        size = E.select(loop.var >= n, n, size)
    row, rows, ahead = E.symbol("row", hint=0), E.symbol("rows", hint=most), E.symbol("iteration")
    stacks = Stacks(E.const(most), row, {})
    filling: list[Item] = [Let(rows, E.minimum(size, loop.count - loop.var))]
    for stage in stages:
        later = replace(stage.substituted({loop.var: loop.var + ahead}), place=None)  # as it may never be reached
        filling.append(stacks.batched(later, stacked, ahead, rows))
    loop.read_rows(stacks, stacked)
    outer = loop.outer - (set(stacks.values()) - read_by(loop.items))
    like = replace(loop.step.body, kept=frozenset())
    then, otherwise = body_of(filling, like, outer, {}), body_of([], like, (), {})
    refill = IfStep(E.apply("eq", row, 0), (then, otherwise), tuple(by_position(then.outer)), is_taken_first=True)
    loop.items[:0] = Let(row, loop.var % size), refill
    loop.outer = outer


def _hoist(loop: OpenLoop, starts: dict[Buffer, Stage]) -> None:
    unguarded = takewhile(lambda item: item not in loop.guards, loop.items)
    movable = {x for x in unguarded if loop.is_movable(x) and (isinstance(x, Stage) or not loop.stops)}
    stateless = loop.stateless(movable)
    products = [item for item in stateless if isinstance(item, Stage) and item.combine == "dot"]
    sums = summands(loop, totals_of(loop, starts))  # which sink, and then need no rows
    moved = with_producers(stateless, (product for product in products if product.out not in sums))
    if not any(loop.var in symbols_of(item) for item in moved):
        return
    if loop.stops:
        _hoist_in_blocks(loop, [item for item in moved if isinstance(item, Stage)])
    elif loop.affords(stacked := written_by(moved)):
        loop.before += [loop.for_all_iterations(item, stacked) for item in moved]
        loop.filled |= stacked
        loop.read_rows(loop.stacks, stacked)


def _is_worth_opening(loop: LoopStep) -> bool:
    """A barrier marks work that is done again to save memory, which rows for each iteration would take back."""
    return not E.at_most(loop.count, E.ONE) and not any(isinstance(item, Barrier) for item in items_of(loop.body))


def move_out_of_loops(flow: Dataflow) -> Dataflow:
    items = [x.with_bodies(move_out_of_loops) if isinstance(x, ControlFlow) else x for x in items_of(flow)]
    loops = {x: OpenLoop(x) for x in items if isinstance(x, LoopStep) and _is_worth_opening(x)}
    reuse_between(loops.values())
    starts = {item.out: item for item in items if isinstance(item, Stage) and item.kind == "map" and not item.is_piece}
    replaced: dict[Item, list[Item]] = {}
    for step, loop in loops.items():
        if not loop.stops:
            _hoist(loop, starts)
        replaced |= {start: [] for start in sink(loop, starts)}
        if loop.stops:  # only what cannot wait until it is known how many iterations have run
            _hoist(loop, starts)
        replaced[step] = loop.closed()
    items = [new for item in items for new in replaced.get(item, [item])]
    read = [*flow.results, *flow.updates.values(), *flow.outer, *flow.kept]
    return replace(flow, segments=segments_of(without_dead_code(items, read)))
