"""The outputs of loops of which only the last few rows are read, as in `y[-3:]`. The others need not be kept."""

from __future__ import annotations

from collections.abc import Sequence

from symdl.analysis.shapes import Shapes
from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.rewrite.engine import node_rule
from symdl.tensor.constants import constant_value
from symdl.tensor.elementwise import sub
from symdl.tensor.indexing import slice_bound
from symdl.tensor.layout import broadcast_like, index_constant, patternbroadcast, shape_padleft
from symdl.tensor.scalar_op import is_map


def _stack_number(x: Variable) -> int | None:
    """Which result of a loop this is, if it has a row for each iteration."""
    if isinstance(x.op, P.Item) and isinstance(loop := x.inputs[0].op, P.Loop) and x.op.index in loop.stacks:
        return x.op.index
    return None


def _from_end(index: Variable, length: Variable, shapes: Shapes) -> int | None:
    """The most rows that there are from `index` on."""
    index = index.inputs[0] if is_map(index, slice_bound) else index
    if (number := constant_value(index)) is not None and number < 0:
        return -number
    if number is not None and (rows := constant_value(length)) is not None:
        return rows - number
    return constant_value(index.inputs[1]) if is_map(index, sub) and shapes.resolve(index.inputs[0]) is length else None


def _rows_read(reader: Variable, axis: int, shapes: Shapes) -> int | None:
    """How far from the end of an axis `reader` may look into its first input."""
    if isinstance(reader.op, P.Gather):
        _, kind, own = list(reader.op.selection.split(reader.inputs[1:]))[axis]
        if kind == "array" or (kind == "range" and (constant_value(own[1]) or 0) > 0):
            return _from_end(own[0], shapes[reader.inputs[0]][axis], shapes)
    return None


def last_rows(order: Sequence[Variable], roots: Sequence[Variable]) -> dict[tuple[Variable, int], int]:
    """How many rows are read, by loop and result, where that is known."""
    shapes, read = Shapes(), dict[tuple[Variable, int], list[int | None]]()
    for reader in order:
        for position, x in enumerate(reader.inputs):
            if number := _stack_number(x):
                read.setdefault((x.inputs[0], number), []).append(None if position else _rows_read(reader, 0, shapes))
    read |= {(x.inputs[0], number): [None] for x in roots if (number := _stack_number(x))}
    return {key: max([1, *filter(None, own)]) for key, own in read.items() if None not in own}


def _last_state(stack: Variable) -> Variable | None:
    """The carried value that an output's last row is."""
    if (number := _stack_number(stack)) and isinstance(op := stack.inputs[0].op, P.Loop):
        states, position = op.body.results[: op.carries], op.stacks.index(number)
        if position >= op.carries and (row := op.body.results[position]) in states:
            return P.Item(op.finals[states.index(row)])(stack.inputs[0])
    return None


@node_rule("algebra", P.Gather)
def last_state_of_a_loop(node: Variable, shapes: Shapes) -> Variable | None:
    """It is a carried value, so the other rows need not be kept."""
    assert isinstance(node.op, P.Gather)
    stack, *parameters = node.inputs
    views: list[Variable] = []
    while isinstance(stack.op, P.After | P.DimShuffle | P.Rebroadcast):
        views.insert(0, stack)
        stack = stack.inputs[0]
    if (state := _last_state(stack)) is None:
        return None
    axis, rows = 0, patternbroadcast(shape_padleft(state), stack.broadcastable)
    for view in views:
        axis = view.op.order.index(axis) if isinstance(view.op, P.DimShuffle) else axis
        rows = view.recomputed([rows, *view.inputs[1:]])
    if _rows_read(node, axis, shapes) != 1:
        return None
    if not views and len(parameters) == 1 and not parameters[0].ndim:
        return state
    first = list(node.op.selection.split(range(len(parameters))))[axis][2][0]
    parameters[first] = broadcast_like(index_constant(0), parameters[first])
    return node.op(rows, *parameters)
