"""Sums in which a term that is zero but for a few elements, as a looked-up row's gradient is, touches only those.

total + inc_subtensor(zeros[t], g)  ->  inc_subtensor(total[t], g)
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from symdl import tensor as T
from symdl.control.overwriting import bases, carry_ended_by, is_overwritten
from symdl.graph import Variable, toposort
from symdl.graph import primitives as P
from symdl.tensor.constants import constant_value
from symdl.tensor.scalar_op import is_map


def _start_of_total(x: Variable) -> int | None:
    """If `x` is a total that a loop only adds patches to, the position of its first value among the loop's inputs."""
    carry = carry_ended_by(x)
    if carry is None or not isinstance(op := x.inputs[0].op, P.Loop) or not is_overwritten(op, carry):
        return None
    written, old = op.body.results, op.split(op.body.parameters)[1][carry]
    changes = set(bases(written[carry]))
    if not all(isinstance(y.op, P.IfElse) or (isinstance(y.op, P.Scatter) and y.op.adds) for y in changes):
        return None
    amounts = [source for y in changes for source in y.inputs if source is not old and source not in changes]
    others = [*amounts, *written[:carry], *written[carry + 1 :]]
    read = toposort(others, sources=lambda y: () if isinstance(y.op, P.Size) else y.inputs)
    return None if old in set(read) else 1 + op.sequences + carry


def _zeros_under(x: Variable) -> Variable | None:
    """The zeros that `x` only adds patches to."""
    while isinstance(x.op, P.Scatter) and x.op.adds:
        x = x.inputs[0]
    return x if constant_value(x) == 0 else None


@dataclass
class _Terms:
    dense: list[Variable] = field(default_factory=list)
    patches: list[tuple[Variable, int]] = field(default_factory=list)  # each with the input that it adds to
    choices: dict[Variable, tuple[_Terms, _Terms]] = field(
        default_factory=lambda: defaultdict(lambda: (_Terms(), _Terms()))
    )
    _opened: set[Variable] = field(default_factory=set)

    def add(self, term: Variable) -> None:
        pending = [term]
        while pending:
            x = pending.pop()
            if x in self._opened:  # taking it apart again could take exponential time
                self.dense.append(x)
            elif constant_value(x) != 0:
                self._opened.add(x)
                pending += reversed(self._open(x))

    def _open(self, x: Variable) -> Sequence[Variable]:
        """Takes in a term, and returns those inside it."""
        if is_map(x, T.add) and all(y.type == x.type for y in x.inputs):
            return x.inputs
        if isinstance(x.op, P.IfElse):
            for side, value in zip(self.choices[x.inputs[0]], x.inputs[1:]):
                side.add(value)
        elif isinstance(x.op, P.Scatter) and x.op.adds and _zeros_under(x):
            self.patches.append((x, 0))
            return x.inputs[:1]
        elif (start := _start_of_total(x)) is not None:
            self.patches.append((x, start))
            return [x.inputs[0].inputs[start]]
        else:
            self.dense.append(x)
        return ()

    @property
    def is_sparse(self) -> bool:
        return not self.dense and all(side.is_sparse for sides in self.choices.values() for side in sides)

    @property
    def has_patches(self) -> bool:
        return bool(self.patches) or any(side.has_patches for sides in self.choices.values() for side in sides)

    @property
    def zeros(self) -> Variable | None:
        """Those of any of its patches."""
        inner = (side.zeros for sides in self.choices.values() for side in sides)
        return next(filter(None, [*(_zeros_under(patch) for patch, _ in self.patches), *inner]), None)

    def added_to(self, start: Variable) -> Variable:
        dense, sparse = list(self.dense), {}
        for condition, sides in self.choices.items():
            if all(side.is_sparse for side in sides):
                sparse[condition] = sides
            else:
                dense.append(P.IfElse()(condition, *(side.added_to(T.zeros_like(start)) for side in sides)))
        total = functools.reduce(T.add, dense if dense and constant_value(start) == 0 else [start, *dense])
        for condition, sides in sparse.items():
            total = P.IfElse()(condition, *(side.added_to(total) for side in sides))
        for patch, position in self.patches:
            node = patch.inputs[0] if position else patch
            moved = node.recomputed([*node.inputs[:position], total, *node.inputs[position + 1 :]])
            total = patch.recomputed([moved]) if position else moved
        return total


def patched(start: Variable, change: Variable) -> Variable:
    """`start + change`, which have one type."""
    terms = _Terms()
    terms.add(change)
    return terms.added_to(start) if terms.has_patches else start + change


def with_patched_sums(roots: Sequence[Variable]) -> list[Variable]:
    """The same of each sum that `roots` hold."""
    done: dict[Variable, Variable] = {}
    for x in toposort(roots):
        done[x] = y = x.with_inputs([done[source] for source in x.inputs])
        if is_map(x, T.add):
            terms = _Terms()
            terms.add(y)
            if terms.has_patches and (zeros := terms.zeros):
                done[x] = terms.added_to(zeros)
    return [done[root] for root in roots]
