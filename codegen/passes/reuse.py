"""Value numbering across loops: what an earlier loop computed in the same iteration is saved, not computed again.

    for t: h[t + 1] = tanh(h[t] @ U);  for t backwards: z = h[t] @ U;  dh = f(z, dh)
    becomes
    for t: z[t] = h[t] @ U;  h[t + 1] = tanh(z[t]);  for t backwards: dh = f(z[t], dh)

That is how a gradient gets the forward pass's products.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import pairwise

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import IfStep, LoopStep
from symdl.codegen.ir.stages import Buffer, Stage, by_position, whole
from symdl.codegen.passes.items import Item, is_pure, items_of, nested_items, read_by, reads, writes
from symdl.codegen.passes.stacks import OpenLoop

_MOST_COMPARED_COST = 2000
_ROW = E.symbol("row")


class _Numbering:
    """Gives buffers keys that are the same in any loop whose rows would hold the same values."""

    def __init__(self, loop: OpenLoop) -> None:
        self.loop = loop
        self.maps: dict[Buffer, Stage] = {}  # which of these have buffers differs from loop to loop

    def _resolved(self, load: Expr) -> Expr:
        source = self.maps.get(load.param)
        if source and len(load.args) == len(source.target.args):
            return E.substitute(source.value, dict(zip(source.target.args, load.args)))
        return load if self.loop.outlives_loop(load.param) else self.loop.stacks.element(load, _ROW)

    def _value(self, root: Expr) -> Expr:
        root = E.substitute(root, self.loop.in_row(_ROW))
        return E.rewrite(root, lambda x: self._resolved(x) if x.op == "load" else x)

    def _of_stage(self, stage: Stage) -> Hashable:
        value = self._value(stage.value)
        if stage.kind == "map" and value.cost < _MOST_COMPARED_COST:
            self.maps[stage.out] = replace(stage, value=value)
        return value, stage.combine, stage.target.args, tuple(stage.domain.items()), frozenset(stage.reduced)

    def keys(self, items: Iterable[Item], sides: tuple[Hashable, ...] = ()) -> Iterator[tuple[Buffer, Hashable]]:
        """`sides` are those of the branches that the items lie in."""
        for item in items:
            found: dict[Buffer, Hashable] = {}
            if isinstance(item, Stage) and self.loop.is_movable(item) and not item.is_piece and item.kind != "write":
                if item.out not in self.loop.in_place:
                    found[item.out] = self._of_stage(item)
            elif isinstance(item, IfStep) and not any(isinstance(inner, LoopStep) for inner in nested_items(item)):
                condition, (then, otherwise) = self._value(item.condition), item.bodies
                yield from self.keys(items_of(then), (*sides, condition, True))
                yield from self.keys(items_of(otherwise), (*sides, condition, False))
                for out in by_position(then.updates.keys() & otherwise.updates.keys() - self.loop.in_place):
                    made = then.updates[out], otherwise.updates[out]
                    found[out] = condition, *((self._value(whole(x)), x.shape) for x in made)
            for out, key in found.items():
                yield out, (key, sides, self.loop.step.iterations, out.dtype, out.shape, out.innermost)


def _worth_saving(stateless: Sequence[Item], found: Set[Buffer]) -> set[Buffer]:
    """What is more than elementwise work, or follows from such, and can be left out as a whole."""
    costly, saved = set[Buffer](), set[Buffer]()
    for item in stateless:
        if not isinstance(item, Stage) or item.combine or not costly.isdisjoint(reads(item)):
            costly |= writes(item)
            if writes(item) <= found and is_pure(item):
                saved |= writes(item)
    return saved


def _reuse(loop: OpenLoop, known: dict[Hashable, tuple[OpenLoop, Buffer]]) -> None:
    found: dict[Buffer, tuple[OpenLoop, Buffer]] = {}
    stateless = loop.stateless(set(loop.items))
    for buffer, key in _Numbering(loop).keys(stateless):
        if key in known:
            earlier, original = found[buffer] = known[key]
            loop.stacks[buffer] = earlier.stacks[original]  # so that the keys of its readers match too
    saved = _worth_saving(stateless, found.keys())
    others = loop.live([item for item in loop.items if saved.isdisjoint(writes(item))])
    saved &= {*read_by(others), *loop.updates.values(), *loop.step.body.kept}
    if loop.affords(saved):
        for buffer in by_position(saved):
            earlier, original = found[buffer]
            earlier.keep(original)
        loop.read_rows(loop.stacks, saved)
    for buffer in found:
        del loop.stacks[buffer]


def reuse_between(loops: Iterable[OpenLoop]) -> None:
    known: dict[Hashable, tuple[OpenLoop, Buffer]] = {}
    for earlier, loop in pairwise(loops):
        for buffer, key in _Numbering(earlier).keys(earlier.items):
            if not earlier.stops or earlier.affords([buffer]):
                known[key] = earlier, buffer
        _reuse(loop, known)
