"""Lets a gradient go back through a state that is written in place, with no copy of it for each iteration.

The loop records the elements that each iteration overwrites. Putting them back, last first, gives earlier states.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symdl import tensor as T
from symdl.analysis.shapes import are_harmless, is_given_extent
from symdl.control.conditions import Branches, within
from symdl.control.loops import Carry, Looped, loop
from symdl.control.overwriting import bases, is_overwritten
from symdl.graph import Variable, replace, toposort
from symdl.graph import primitives as P
from symdl.rewrite import decompose
from symdl.tensor.constants import constant_value
from symdl.tensor.layout import extent, extents, index_constant


class Journal:
    """`earlier[n]` has each version that carried value `n` has in an iteration, from a placeholder for its new value.

    They read the keys of `entries`, which stand for the rows of the outputs of `recording`, and those of `outer`.
    """

    def __init__(self, node: Variable, op: P.Loop) -> None:
        self._node, self._op = node, op
        rows, old, held = op.split(op.body.parameters)
        self._changing = {*rows, *old}
        self.outer = dict(zip(held, op.split(node.inputs[1:])[2]))
        self.entries: dict[Variable, Variable] = {}
        self.earlier: dict[int, dict[Variable, Variable]] = {}
        for n, new in enumerate(op.body.results[: op.carries]):
            if is_overwritten(op, n) and self._is_worth_undoing(found := bases(new)):
                self.earlier[n] = self._undone(new, old[n], new.type.placeholder(), found, ())

    def _varies(self, values: Sequence[Variable]) -> bool:
        read = toposort(decompose(values), sources=lambda x: () if is_given_extent(x) else x.inputs)
        return not self._changing.isdisjoint(read)

    def _is_fixed(self, lengths: Sequence[Variable]) -> bool:
        return are_harmless(decompose(lengths)) and not self._varies(lengths)

    def _can_record(self, write: Variable) -> bool:
        """Each entry has to have one shape. A slice in steps of 1 can be given that."""
        if not isinstance(write.op, P.Scatter):
            return False
        selection, places = write.op.selection, write.inputs[2:]
        uneven = [own[2] for own in selection.slices(places).values() if own and constant_value(own[1]) != 1]
        return self._is_fixed([*uneven, *(n for index in selection.arrays(places).values() for n in extents(index))])

    def _is_worth_undoing(self, found: Mapping[Variable, Variable]) -> bool:
        """If the writes move about. A state that is written at fixed places is mostly small."""
        writes = [x for x in found if not isinstance(x.op, P.IfElse)]
        return all(map(self._can_record, writes)) and self._varies([place for x in writes for place in x.inputs[2:]])

    def _recorded(self, x: Variable, branches: Branches) -> Variable:
        if not self._varies([x]):
            return decompose([x])[0]
        blank = T.patternbroadcast(T.zeros(decompose(extents(x)), x.dtype), x.broadcastable)
        self.entries[row := x.type.placeholder()] = within(branches, x, blank)
        return row

    def _longest(self, length: Variable, branches: Branches) -> Variable:
        """A placeholder for the most that a length is in any iteration."""
        so_far, zero = length.type.placeholder(), index_constant(0)
        most = Carry(so_far, zero, T.maximum(so_far, within(branches, length, zero)))
        self.outer[longest := length.type.placeholder()] = self._again([most], []).finals[-1]
        return longest

    def _covering(self, write: Variable, selection: P.Selection, base: Variable, branches: Branches) -> list[Variable]:
        """The parameters of a selection that holds what is written, and has one shape in every iteration."""
        places: list[Variable] = []
        for axis, kind, own in selection.split(write.inputs[2:]):
            if kind == "range" and not self._is_fixed(own[2:]):
                length = self._longest(own[2], branches)
                own = [T.minimum(own[0], extent(base, axis) - length), own[1], length]
            places += own
        return places

    def _undone(
        self, x: Variable, first: Variable, value: Variable, found: Mapping[Variable, Variable], branches: Branches
    ) -> dict[Variable, Variable]:
        """The values of the versions from `x`, which has `value`, back to `first`."""
        values = {x: value}
        while x is not first:
            if isinstance(x.op, P.Scatter):
                selection, places = x.op.selection, self._covering(x, x.op.selection, found[x], branches)
                before = P.Gather(selection)(found[x], *places)
                value = P.Scatter(selection, False)(value, *(self._recorded(y, branches) for y in (before, *places)))
            else:
                condition = x.inputs[0]
                sides = [
                    self._undone(side, found[x], value, found, (*branches, (condition, is_true)))[found[x]]
                    for side, is_true in zip(x.inputs[1:], (True, False))
                ]
                value = P.IfElse()(self._recorded(condition, branches), *sides)
            values[x := found[x]] = value
        return values

    def _again(self, more: Sequence[Carry], outputs: Sequence[Variable]) -> Looped:
        """The same loop, with more carried values and other outputs."""
        op, (count, *operands) = self._op, self._node.inputs
        (sequences, initial, _), (rows, old, _) = op.split(operands), op.split(op.body.parameters)
        carries = [*map(Carry, old, initial, op.body.results), *more]
        stop = op.body.results[-1:] if op.stops else ()
        results = replace([*(carry.new for carry in carries), *outputs, *stop], self.outer)
        built = set(toposort(results, set(self.outer.values())))
        traced = iter(results)
        carries = [carry._replace(new=next(traced)) for carry in carries]
        stacked = [next(traced) for _ in outputs]
        return loop(count, dict(zip(rows, sequences)), carries, stacked, next(traced, None), op.truncate, built)

    def recording(self) -> Looped:
        """The loop, with the entries as its outputs."""
        if self.entries:
            return self._again([], list(self.entries.values()))
        results = P.items(self._node)
        return Looped(results[0] if self._op.stops else self._node.inputs[0], *self._op.split_results(results)[:2], [])
