"""Moves work out of loops, where one large product does it faster than many small ones.

A value that an earlier loop computed on the same iteration is kept instead of computed again, which is how
a gradient gets the forward pass's products. A product that needs no carried value is hoisted before
the loop. One that no later iteration needs, such as a weight's gradient, sinks after it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import ControlFlow, Dataflow, LoopStep, Require, Segment, Step, buffers_of
from symdl.codegen.ir.stages import Buffer, Stage, by_position, with_sources
from symdl.codegen.passes.sinking import sink
from symdl.codegen.passes.stacks import PlainLoop, is_plain

_MOST_COMPARED_COST = 2000
_ROW = E.symbol("row")


@dataclass(frozen=True)
class _Check:
    require: Require


Item = Step | Stage | _Check


def _items(segments: Iterable[Segment]) -> list[Item]:
    return [item for s in segments for item in (*s.head, *s.stages, *map(_Check, s.checks))]


def _segments(items: Iterable[Item]) -> list[Segment]:
    segments = [Segment()]
    for item in items:
        if isinstance(item, Stage):
            segments[-1].stages.append(item)
        elif isinstance(item, _Check):
            segments[-1].checks.append(item.require)
        else:
            segments += [Segment()] * bool(segments[-1].stages or segments[-1].checks)
            segments[-1].head.append(item)
    return segments


def _free_stages(loop: PlainLoop) -> list[Stage]:
    """Those that need nothing from an earlier iteration."""
    bound = loop.changing & loop.outer
    for stage in loop.stages:
        if not loop.is_movable(stage) or not bound.isdisjoint(stage.reads):
            bound.add(stage.out)
    return [stage for stage in loop.stages if stage.out not in bound]


def _meanings(loop: PlainLoop, stages: Iterable[Stage]) -> Iterator[tuple[Stage, Hashable]]:
    """For each stage, a key that is the same in any loop whose rows would hold the same values.

    Where a map has been given a buffer differs from loop to loop, so its value is written out.
    """
    maps: dict[Buffer, Stage] = {}

    def resolved(load: Expr) -> Expr:
        source = maps.get(load.param)
        if source and len(load.args) == len(source.target.args):
            return E.substitute(source.value, dict(zip(source.target.args, load.args)))
        return load if loop.is_lasting(load.param) else loop.in_stack(load, _ROW)

    for stage in stages:
        if loop.is_movable(stage) and not stage.is_piece and stage.kind != "write":
            value = E.rewrite(loop.forwards(stage, _ROW).value, lambda x: resolved(x) if x.op == "load" else x)
            if stage.kind == "map" and value.cost < _MOST_COMPARED_COST:
                maps[stage.out] = replace(stage, value=value)
            ranges = loop.count, stage.out.shape, tuple(stage.domain.items()), frozenset(stage.reduced)
            yield stage, (value, stage.combine, stage.out.dtype, stage.out.innermost, stage.target.args, ranges)


def _reuse(loop: PlainLoop, known: dict[Hashable, tuple[PlainLoop, Buffer]]) -> None:
    found: dict[Buffer, tuple[PlainLoop, Buffer]] = {}
    costly: set[Buffer] = set()
    for stage, meaning in _meanings(loop, _free_stages(loop)):
        if meaning in known:
            earlier, buffer = found[stage.out] = known[meaning]
            loop.stacks[stage.out] = earlier.stack(buffer)
        if stage.combine or not costly.isdisjoint(stage.reads):
            costly.add(stage.out)
    taken = found.keys() & costly
    others = [stage for stage in loop.stages if stage.out not in taken]
    read = {*loop.updates.values(), *loop.checked}
    read.update(b for s in with_sources(others, (s for s in others if s.out in loop.outer), read) for b in s.reads)
    if loop.affords(taken & read):
        for buffer in by_position(taken & read):
            found[buffer][0].keep(found[buffer][1])
        loop.read_stacks(taken & read)
    for buffer in found:
        del loop.stacks[buffer]


def _hoist(loop: PlainLoop) -> None:
    free = _free_stages(loop)
    moved = with_sources(free, (stage for stage in free if stage.combine == "dot"))
    stacked = {stage.out for stage in moved}
    if any(loop.var in stage.value.symbols for stage in moved) and loop.affords(stacked):
        loop.before += [loop.for_all_iterations(stage, stacked) for stage in moved]
        loop.filled |= stacked
        loop.read_stacks(stacked)


def _without_unread(items: Sequence[Item], flow: Dataflow) -> list[Item]:
    """A loop that has given up work may no longer read all that was made for it."""
    steps = (item.require if isinstance(item, _Check) else item for item in items if not isinstance(item, Stage))
    read = [*flow.results, *flow.updates.values(), *flow.outer, *flow.kept, *(b for s in steps for b in buffers_of(s))]
    wanted = set(with_sources([item for item in items if isinstance(item, Stage)], (), read))
    return [item for item in items if not isinstance(item, Stage) or item in wanted]


def move_out_of_loops(flow: Dataflow) -> Dataflow:
    items = [x.with_bodies(move_out_of_loops) if isinstance(x, ControlFlow) else x for x in _items(flow.segments)]
    loops = {n: PlainLoop(step) for n, step in enumerate(items) if isinstance(step, LoopStep) and is_plain(step)}
    known: dict[Hashable, tuple[PlainLoop, Buffer]] = {}
    for earlier, loop in pairwise(loops.values()):
        known |= {meaning: (earlier, stage.out) for stage, meaning in _meanings(earlier, earlier.stages)}
        _reuse(loop, known)
    starts = {item.out: item for item in items if isinstance(item, Stage) and item.kind == "map" and not item.is_piece}
    unwanted: set[Item] = set()
    for loop in loops.values():
        _hoist(loop)
        unwanted.update(sink(loop, starts))
    kept = ((n, item) for n, item in enumerate(items) if not isinstance(item, Stage) or item not in unwanted)
    items = [x for n, item in kept for x in (loops[n].items() if n in loops else [item])]
    return replace(flow, segments=_segments(_without_unread(items, flow)))
