"""What can be told about a graph's extents without computing a tensor: which are equal, and which are known numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symdl.analysis.numpy_forms import evaluate
from symdl.analysis.shapes import Shapes, is_opaque
from symdl.graph import Constant, Variable
from symdl.graph import primitives as P
from symdl.tensor.short_vectors import picked_element
from symdl.transforms.overrides import Override

_MOST_UNKNOWNS = 8  # a longer sum counts as one unknown, which keeps the work linear
_MOST_OPERANDS_COMPARED = 16
_HUGE = 2**62  # beyond which int64 may overflow, as Python's numbers do not


@dataclass(frozen=True)
class Extent:
    """A scalar as `offset` plus multiples of unknowns. Equal ones are equal in every call; `number` is for one call."""

    multiples: frozenset[tuple[int, int]] = frozenset()
    offset: int = 0
    number: Any = field(default=None, compare=False)

    def plus(self, other: Extent, times: int = 1) -> Extent:
        total = Counter(dict(self.multiples))
        total.update({unknown: times * n for unknown, n in other.multiples})
        return Extent(frozenset(pair for pair in total.items() if pair[1]), self.offset + times * other.offset)


def fixed(number: int) -> Extent:
    return Extent(offset=number, number=number)


ZERO, ONE = fixed(0), fixed(1)


def is_guard(x: Variable) -> bool:
    """Whether it is its first operand, provided that a check passes."""
    return isinstance(x.op, P.Map) and x.op.scalar.precondition is not None and x.op.scalar.precondition.guards_memory


def _shaped_like(x: Variable) -> Variable:
    """The operand that a callback gives back as `x`, as `Print` and `grad_clip` do, or else `x`."""
    if not isinstance(x.op, P.Item) or not isinstance(op := (call := x.inputs[0]).op, P.Callback):
        return x
    if isinstance(op, Override):
        return op.split(call.inputs)[1][x.op.index]
    return call.inputs[x.op.index] if op.has_effect else x


def in_order(
    root: Variable, done: dict[Variable, Any], needs: Callable[[Variable], Sequence[Variable]]
) -> Iterator[tuple[Variable, Sequence[Variable]]]:
    """Each variable that is not `done` with what it `needs`, after those. The caller enters it in `done`."""
    stack: list[tuple[Variable, Sequence[Variable] | None]] = [(root, None)]
    while stack:
        x, sources = stack.pop()
        if sources is not None:
            yield x, sources
        elif x not in done:
            stack.append((x, sources := needs(x)))
            stack += [(source, None) for source in reversed(sources)]


class Arithmetic:
    """Operations on extents. The same operation on equal ones gives equal ones."""

    def __init__(self) -> None:
        self._unknowns: dict[Hashable, int] = {}
        self._lengths: set[int] = set()  # the unknowns that are never negative

    def unknown(self, key: Hashable, number: Any = None, is_length: bool = False) -> Extent:
        index = self._unknowns.setdefault(key, len(self._unknowns))
        if is_length:
            self._lengths.add(index)
        return Extent(frozenset([(index, 1)]), 0, number)

    def _is_length(self, n: Extent) -> bool:
        return n.offset >= 0 and all(times > 0 and unknown in self._lengths for unknown, times in n.multiples)

    def apply(self, name: str, *operands: Extent) -> Extent:
        found = self._simplified(name, *operands)
        if found is not None and all(abs(n) < _HUGE for n in (found.offset, *(times for _, times in found.multiples))):
            return found
        is_length = (name == "maximum" and operands[1] == ZERO) or (
            name == "mul" and all(map(self._is_length, operands))
        )
        return self.unknown((name, frozenset(operands) if name == "mul" else operands), is_length=is_length)

    def _simplified(self, name: str, *operands: Extent) -> Extent | None:
        a, b = operands[0], operands[-1]
        if name == "switch" and operands[1] == b:
            return b
        if name in ("add", "sub") and len(a.multiples) + len(b.multiples) <= _MOST_UNKNOWNS:
            return a.plus(b, 1 if name == "add" else -1)
        if name == "neg":
            return ZERO.plus(a, -1)
        if name == "mul" and not (a.multiples and b.multiples):
            return ZERO.plus(a, b.offset) if a.multiples else ZERO.plus(b, a.offset)
        if name in ("extent_div", "int_div") and b == ONE:
            return a
        if name in ("maximum", "minimum"):
            for larger, smaller in (a, b), (b, a):
                if self._is_length(larger.plus(smaller, -1)):
                    return larger if name == "maximum" else smaller
        return None


class Extents:
    """For one graph or loop body. `given` has the shapes of leaves, and `values` may be told those of scalar ones."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic, self._shapes = arithmetic, Shapes()
        self.given: dict[Variable, Sequence[Extent]] = {}
        self.values: dict[Variable, Extent] = {}

    def assume(self, x: Variable, numbers: Sequence[int | None]) -> None:
        self.given[x] = [self.arithmetic.unknown((self, x, axis), n, True) for axis, n in enumerate(numbers)]

    def shape(self, x: Variable) -> list[Extent]:
        return [self[n] for n in self._shapes[x]]

    def spans(self, x: Variable, axis: int, length: Extent) -> bool:
        """Whether an axis has this length, as it has if that of any operand of an elementwise operation has."""
        found = [x]
        for y in found:
            if self[self._shapes[y][axis]] == length:
                return True
            if isinstance(y.op, P.Map) and len(found) < _MOST_OPERANDS_COMPARED:
                found += [source for source in y.inputs if not source.broadcastable[axis]]
        return False

    def __getitem__(self, n: Variable) -> Extent:
        for x, sources in in_order(n, self.values, self._needs):
            self.values[x] = self._value(x, [self.values[source] for source in sources])
        return self.values[n]

    def _needs(self, n: Variable) -> Sequence[Variable]:
        if isinstance(n.op, P.Size):
            x = _shaped_like(n.inputs[0])
            is_read_off = x is n.inputs[0] and is_opaque(x) and not isinstance(x, Constant)
            return [] if is_read_off else [self._shapes[x][n.op.axis]]
        if isinstance(n.op, P.Map):
            return n.inputs[:1] if is_guard(n) else n.inputs
        return [] if (element := picked_element(n)) is n else [element]

    def _value(self, n: Variable, operands: Sequence[Extent]) -> Extent:
        if isinstance(n, Constant):
            number = n.data.item()
            return fixed(number) if n.dtype == "int64" else self.arithmetic.unknown((n.dtype, number), number)
        if isinstance(n.op, P.Size) and not operands:
            if (x := n.inputs[0]) not in self.given:
                self.assume(x, [None] * x.ndim)
            return self.given[x][n.op.axis]
        if not isinstance(n.op, P.Map) or is_guard(n):
            return operands[0] if operands else self.arithmetic.unknown((self, n))
        is_exact = all(x.dtype == "int64" for x in (n, *n.inputs[n.op.scalar.conditions :]))
        value = self.arithmetic.apply(n.op.name if is_exact else f"{n.op.name} {n.dtype}", *operands)
        if not value.multiples:
            return fixed(value.offset)
        if any(operand.number is None for operand in operands) or (
            n.op.scalar.precondition and operands[-1].number <= 0
        ):
            return value
        with np.errstate(all="ignore"):
            number = evaluate(n, [np.array(operand.number, x.dtype) for operand, x in zip(operands, n.inputs)])
        return replace(value, number=number.item())
