"""What can be told about a graph's extents without computing a tensor: which are equal, and which are known numbers.

`shapes` gives an extent as a scalar variable. Here it becomes an expression, in the normal form that generated code
uses, so two extents that are one object are equal in every call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symdl.analysis.shapes import Shapes, is_opaque
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.graph import Constant, Variable
from symdl.graph import primitives as P
from symdl.graph.numpy_forms import evaluate
from symdl.graph.walks import in_order
from symdl.tensor.scalar_op import is_guard
from symdl.tensor.short_vectors import picked_element

_MOST_UNKNOWNS = 16  # an expression in more counts as one unknown, which keeps the work linear
_MOST_OPERANDS_COMPARED = 16


def _shaped_like(x: Variable) -> Variable:
    """The operand that a callback gives back as `x`, as `Print` does, or else `x`."""
    if not isinstance(x.op, P.Item) or not isinstance(op := (call := x.inputs[0]).op, P.Callback):
        return x
    return call.inputs[x.op.index] if op.has_effect else x


def _applied(op: P.Map, operands: Sequence[Expr]) -> Expr:
    is_exact = {op.dtype, *(x.dtype for x in operands)} <= {"int64", "bool"}
    value = op.scalar.expression(operands) if is_exact else E.intern("map", op.dtype, tuple(operands), op)
    value = E.cast(value, op.dtype)
    return value if len(value.symbols) <= _MOST_UNKNOWNS else E.symbol("long", op.dtype, is_size=value.is_size)


class Extents:
    """`extents[n]` is a scalar of one graph or loop body, as an expression.

    `given` has the shapes of leaves, and `values` may be told those of scalar ones. `numbers` hold for one call only.
    """

    def __init__(self, outer: Extents | None = None) -> None:
        self._shapes = Shapes()
        self.given: dict[Variable, Sequence[Expr]] = {}
        self.values: dict[Variable, Expr] = {}
        self.numbers: dict[Expr, Any] = outer.numbers if outer else {}

    def assume(self, x: Variable, numbers: Sequence[int | None]) -> None:
        self.given[x] = [E.symbol("extent") for _ in numbers]
        self.numbers.update(zip(self.given[x], numbers))

    def number(self, n: Expr) -> Any:
        """Its value, or None."""
        return self.numbers.get(n, E.static(n))

    def shape(self, x: Variable) -> list[Expr]:
        return [self[n] for n in self._shapes[x]]

    def spans(self, x: Variable, axis: int, length: Expr) -> bool:
        """Whether an axis has this length, as it has if that of any operand of an elementwise operation has."""
        found = [x]
        for y in found:
            if self[self._shapes[y][axis]] is length:
                return True
            if isinstance(y.op, P.Map) and len(found) < _MOST_OPERANDS_COMPARED:
                found += [source for source in y.inputs if not source.broadcastable[axis]]
        return False

    def __getitem__(self, n: Variable) -> Expr:
        for x, sources in in_order(n, self.values, self._needs):
            self.values[x] = self._value(x, [self.values[source] for source in sources])
        return self.values[n]

    def _needs(self, n: Variable) -> Sequence[Variable]:
        if isinstance(n.op, P.Size):
            x = _shaped_like(n.inputs[0])
            length = self._shapes[x][n.op.axis]
            is_read_off = x is n.inputs[0] and is_opaque(x) and not isinstance(length, Constant)
            return [] if is_read_off else [length]
        if isinstance(n.op, P.Map):
            return n.inputs[:1] if is_guard(n) else n.inputs
        return [] if (element := picked_element(n)) is n else [element]

    def _value(self, n: Variable, operands: Sequence[Expr]) -> Expr:
        if isinstance(n, Constant):
            return E.const(n.data.item(), n.dtype)
        if isinstance(n.op, P.Size) and not operands:
            if (x := n.inputs[0]) not in self.given:
                self.assume(x, [None] * x.ndim)
            return self.given[x][n.op.axis]
        if not isinstance(n.op, P.Map) or is_guard(n):
            return operands[0] if operands else E.symbol("scalar", n.dtype, is_size=False)
        value, numbers = _applied(n.op, operands), list(map(self.number, operands))
        if None in numbers or (n.op.scalar.precondition and numbers[-1] <= 0):
            return value
        with np.errstate(all="ignore"):
            number = evaluate(n, [np.array(number, x.dtype) for number, x in zip(numbers, n.inputs)]).item()
        if not value.symbols:
            return E.const(number, n.dtype)
        self.numbers[value] = number
        return value
