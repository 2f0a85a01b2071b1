"""Moves the products that no later iteration needs, such as a weight's gradient, to after their loop."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import DTYPES
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import buffers_of
from symdl.codegen.ir.stages import Buffer, Stage, by_position, loads, pair, with_sources
from symdl.codegen.passes.stacks import PlainLoop


def _addends(value: Expr) -> list[Expr]:
    return [term for arg in value.args for term in _addends(arg)] if value.op == "add" else [value]


def _is_outer(term: Expr) -> bool:
    """Whether this is an outer product, which is what a weight's gradient is for a single example."""
    if term.op != "mul" or any(factor.op != "load" for factor in term.args):
        return False
    a, b = (factor.symbols for factor in term.args)
    return bool(a - b and b - a)


def _totals(loop: PlainLoop, starts: dict[Buffer, Stage]) -> dict[Stage, Buffer]:
    """The stages that only add to a carried value which nothing else in the loop reads."""
    readers: dict[Buffer, list[Stage]] = defaultdict(list)
    for stage in loop.stages:
        for buffer in stage.reads:
            readers[buffer].append(stage)
    unseen = loop.updates.keys() - {b for step in (*loop.head, *loop.checks) for b in buffers_of(step)}
    totals = {}
    for old, new in loop.updates.items():
        if old in unseen and old in starts and len(readers[old]) == 1 and readers[old][0].out is new:
            (stage,) = readers[old]
            own = [term for term in _addends(stage.value) if any(x.param is old for x in loads([term]))]
            adds = stage.kind == "map" and not stage.is_piece and own == [old[stage.target.args]]
            scatters = stage.base is old and stage.combine == "add" and not own
            is_alike = new.shape == old.shape and new.order == old.order
            if (adds or scatters) and is_alike and not readers[new] and new not in loop.checked:
                totals[stage] = old
    return totals


def _summed(loop: PlainLoop, total: Stage, start: Stage, sums: set[Buffer], stacked: set[Buffer]) -> Iterator[Stage]:
    """What gives a carried total its final value at once. The buffers in `sums` hold sums over all iterations."""
    old, value = start.out, start.value
    if total.kind == "write":
        yield (first := replace(start, target=Buffer(old.dtype, old.shape)[start.target.args]))
        yield loop.for_all_iterations(replace(total, target=old[total.target.args], base=first.out), stacked)
        return
    for term in _addends(total.value):
        if term is old[total.target.args]:
            continue
        if not (term.op == "load" and term.param in sums):
            is_dot = _is_outer(term)
            wide = DTYPES[term.dtype].accumulator if E.is_float(term.dtype) else term.dtype
            each = pair(*term.args) if is_dot else E.cast(term, wide)
            term = Buffer(old.dtype, old.shape)[total.target.args]
            summing = replace(total, kind="reduce", target=term, value=each, combine="dot" if is_dot else "add")
            yield loop.for_all_iterations(summing, stacked, sums=True)
        value = term if E.static(value) == 0 else value + term
    yield replace(total, target=start.target, value=value, place=None)


def _summands(loop: PlainLoop, totals: Iterable[Stage]) -> set[Buffer]:
    """The sums that are only added to a total, so that the iterations can be one more axis to sum over."""
    uses = Counter(buffer for stage in loop.stages for buffer in stage.reads)
    sums = {stage.out for stage in loop.stages if stage.combine in ("dot", "add") and stage.reduced}
    sums -= {stage.out for stage in loop.stages if stage.kind == "scan" or uses[stage.out] != 1}
    found = set()
    for total in (stage for stage in totals if stage.kind == "map"):
        terms = _addends(total.value)
        reads = Counter(load.param for term in terms for load in loads([term]))
        plain = (x for x in terms if x.op == "load" and x.symbols <= total.domain.keys() and len(loads([x])) == 1)
        found |= {x.param for x in plain if x.param in sums and reads[x.param] == 1}
    return found


def _worth_sinking(loop: PlainLoop, totals: Mapping[Stage, Buffer], sums: set[Buffer]) -> list[Stage]:
    """Products that no later iteration needs, other sums over their operands, and all that follows from those."""
    read = {buffer for stage in loop.stages for buffer in stage.reads}
    read.update(buffer for step in loop.head for buffer in buffers_of(step))
    anchors = [s for s in loop.stages if not loop.is_movable(s) or (s.out in loop.outer and s.out in read)]
    carried = [new for old, new in loop.updates.items() if old not in totals.values()]
    staying = set(with_sources(loop.stages, anchors, [*carried, *loop.checked]))
    loose = [stage for stage in loop.stages if stage not in staying]
    products = [s for s in loose if s.combine == "dot" or (s in totals and any(map(_is_outer, _addends(s.value))))]
    operands = {buffer for stage in products for buffer in stage.reads}
    made = {stage.out for stage in products}
    for stage in loose:
        if not made.isdisjoint(stage.reads) or (stage.out in sums and operands.issuperset(stage.reads)):
            made.add(stage.out)
    return [stage for stage in loose if stage.out in made]


def sink(loop: PlainLoop, starts: dict[Buffer, Stage]) -> list[Stage]:
    """`starts` fill the carried buffers before the loop. Returns those that are no longer wanted."""
    totals = {stage: old for stage, old in _totals(loop, starts).items() if loop.is_movable(stage)}
    moved = _worth_sinking(loop, totals, sums := _summands(loop, totals))
    made, ended = {stage.out for stage in moved}, {totals[stage] for stage in moved if stage in totals}
    sums &= made
    given = {buffer for stage in moved for buffer in stage.reads if not loop.is_lasting(buffer)} - made - ended
    stacked = given | made - sums - loop.outer - {stage.out for stage in totals}
    is_split = any(stage.out in made and stage not in moved for stage in loop.stages)
    if is_split or not loop.affords(stacked) or any(stage.base in given for stage in moved):
        return []
    own_stacks = {loop.stack(buffer) for buffer in made & stacked}
    for stage in moved:
        if stage in totals:
            loop.after += _summed(loop, stage, starts[totals[stage]], sums, stacked)
        elif stage.out not in own_stacks:
            loop.after.append(loop.for_all_iterations(stage, stacked, sums=stage.out in sums))
    loop.stages = [stage for stage in loop.stages if stage.out not in made]
    loop.updates = {old: new for old, new in loop.updates.items() if old not in ended}
    for buffer in by_position(given):
        loop.keep(buffer)
    return [starts[old] for old in ended]
