"""Code sinking: the products that no later iteration needs, such as a weight's gradient, move to after their loop.

for t: dz = f(dh);  dh = dz @ U.T;  dW += x[t].T @ dz
becomes
for t: dz[t] = f(dh);  dh = dz[t] @ U.T  and then  dW = einsum("tbi,tbj->ij", x, dz)
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import DTYPES
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.stages import Buffer, Stage, by_position, loads, pair
from symdl.codegen.passes.items import Item, read_by, reads, with_producers, writes, written_by
from symdl.codegen.passes.stacks import OpenLoop


def _addends(value: Expr) -> list[Expr]:
    return [term for arg in value.args for term in _addends(arg)] if value.op == "add" else [value]


def _is_outer_product(term: Expr) -> bool:
    """That is what a weight's gradient is for a single example."""
    if term.op != "mul" or any(factor.op != "load" for factor in term.args):
        return False
    a, b = (factor.symbols for factor in term.args)
    return bool(a - b and b - a)


def _only_adds_to(stage: Stage, old: Buffer) -> bool:
    own = [term for term in _addends(stage.value) if any(load.param is old for load in loads([term]))]
    if stage.out.shape != old.shape or stage.out.order != old.order:
        return False
    if stage.kind == "map":
        return not stage.is_piece and own == [old[stage.target.args]]
    return stage.base is old and stage.combine == "add" and not own


def totals_of(loop: OpenLoop, starts: dict[Buffer, Stage]) -> dict[Stage, Buffer]:
    """The stages that only add to a state which nothing else in the loop reads."""
    readers: dict[Buffer, list[Item]] = defaultdict(list)
    for item in loop.items:
        for buffer in reads(item):
            readers[buffer].append(item)
    totals = {}
    for old, new in loop.updates.items():
        match readers[old]:
            case [Stage() as stage] if stage.out is new and old in starts and not readers[new]:
                if _only_adds_to(stage, old) and loop.is_movable(stage):
                    totals[stage] = old
    return totals


def _summed(loop: OpenLoop, total: Stage, start: Stage, sums: set[Buffer], stacked: set[Buffer]) -> Iterator[Item]:
    """What gives a carried total its final value at once. The buffers in `sums` hold sums over all iterations."""
    old, value = start.out, start.value
    if total.kind == "write":
        first = replace(start, target=Buffer(old.dtype, old.shape)[start.target.args])
        yield first
        yield loop.for_all_iterations(replace(total, target=old[total.target.args], base=first.out), stacked)
        return
    for term in _addends(total.value):
        if term is old[total.target.args]:
            continue
        if not (term.op == "load" and term.param in sums):
            is_dot = _is_outer_product(term)
            wide = DTYPES[term.dtype].accumulator if E.is_float(term.dtype) else term.dtype
            each = pair(*term.args) if is_dot else E.cast(term, wide)
            term = Buffer(old.dtype, old.shape)[total.target.args]
            summing = replace(total, kind="reduce", target=term, value=each, combine="dot" if is_dot else "add")
            yield loop.for_all_iterations(summing, stacked, sums=True)
        value = term if E.static(value) == 0 else value + term
    yield replace(total, target=start.target, value=value, place=None)


def summands(loop: OpenLoop, totals: Iterable[Stage]) -> set[Buffer]:
    """The sums that are only added to a total, so that the iterations can be one more axis to sum over."""
    uses = Counter(buffer for item in loop.items for buffer in reads(item))
    sums = {stage.out for stage in loop.stages if stage.combine in ("dot", "add") and stage.reduced}
    sums -= {stage.out for stage in loop.stages if stage.kind == "scan" or uses[stage.out] != 1}
    found = set()
    for total in (stage for stage in totals if stage.kind == "map"):
        terms = _addends(total.value)
        in_total = Counter(load.param for term in terms for load in loads([term]))
        bare = (x for x in terms if x.op == "load" and x.symbols <= total.domain.keys() and len(loads([x])) == 1)
        found |= {x.param for x in bare if x.param in sums and in_total[x.param] == 1}
    return found


def _holds_product(item: Item, totals: Mapping[Stage, Buffer]) -> bool:
    if not isinstance(item, Stage):
        return False
    return item.combine == "dot" or (item in totals and any(map(_is_outer_product, _addends(item.value))))


def _worth_sinking(loop: OpenLoop, totals: Mapping[Stage, Buffer], sums: set[Buffer]) -> list[Item]:
    """Products that no later iteration needs, other sums over their operands, and all that follows from those."""
    histories = loop.outer & read_by(loop.items)
    states = [new for old, new in loop.updates.items() if old not in totals.values()]
    unmovable = (item for item in loop.items if not loop.is_movable(item))
    staying = set(with_producers(loop.items, unmovable, [*histories, *states, *loop.step.body.kept]))
    loose = [item for item in loop.items if item not in staying]
    products = [item for item in loose if _holds_product(item, totals)]
    operands, made = read_by(products), written_by(products)
    for item in loose:
        if not made.isdisjoint(reads(item)) or (writes(item) <= sums and operands.issuperset(reads(item))):
            made |= writes(item)
    return [item for item in loose if not made.isdisjoint(writes(item))]


def sink(loop: OpenLoop, starts: dict[Buffer, Stage]) -> list[Stage]:
    """`starts` fill the states before the loop. Returns those that are no longer wanted."""
    totals = totals_of(loop, starts)
    sums = summands(loop, totals)
    moved = _worth_sinking(loop, totals, sums)
    made = written_by(moved)
    ended = {old for stage, old in totals.items() if stage.out in made}
    sums &= made
    given = {buffer for buffer in read_by(moved) if not loop.outlives_loop(buffer)} - made - ended
    stacked = given | (made - sums - loop.outer - {stage.out for stage in totals})
    rest = [item for item in loop.items if made.isdisjoint(writes(item))]
    is_split = len(rest) + len(moved) < len(loop.items)  # some pieces of a buffer would stay
    if is_split or not loop.affords(stacked) or any(isinstance(x, Stage) and x.base in given for x in moved):
        return []
    own_stacks = {loop.stacks[buffer] for buffer in made & stacked}
    for item in moved:
        if isinstance(item, Stage) and item in totals:
            loop.after += _summed(loop, item, starts[totals[item]], sums, stacked)
        elif own_stacks.isdisjoint(writes(item)):
            loop.after.append(loop.for_all_iterations(item, stacked, sums=writes(item) <= sums))
    loop.items = rest
    loop.updates = {old: new for old, new in loop.updates.items() if old not in ended}
    for buffer in by_position(given):
        loop.keep(buffer)
    return [starts[old] for old in ended]
