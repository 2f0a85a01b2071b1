"""Rules on shapes, constants and views."""

from __future__ import annotations

import functools
import math

from symdl.analysis.shapes import Shapes, is_opaque
from symdl.graph import Constant, Variable
from symdl.graph import primitives as P
from symdl.rewrite.engine import node_rule
from symdl.tensor.constants import constant_operands, constant_value, folded
from symdl.tensor.elementwise import add, mul, sub
from symdl.tensor.products import contract
from symdl.tensor.scalar_op import is_map
from symdl.tensor.short_vectors import picked_element

_MOST_FOLDED = 4096  # elements; a larger result is computed when it is needed, unless its inputs were as large
_NEVER_FOLDED = P.Broadcast | P.Iota | P.Rebroadcast | P.Composite | P.Correlate | P.PythonCall | P.Call | P.ControlFlow


@node_rule("shapes", P.Size)
def extent_without_data(node: Variable, shapes: Shapes) -> Variable | None:
    """An extent follows from those of the inputs, so the tensor need not be computed."""
    assert isinstance(node.op, P.Size)
    (x,) = node.inputs
    is_static = isinstance(x, Constant) or (x.type.static_extents and x.type.shape[node.op.axis] is not None)
    return shapes.resolve(node) if is_static or not is_opaque(x) else None


@node_rule("shapes", P.Gather)
def element_of_a_shape(node: Variable, shapes: Shapes) -> Variable | None:
    """One extent needs none of the others."""
    return None if (element := picked_element(node)) is node else element


@node_rule("shapes", P.Item)
def overridden_value(node: Variable, shapes: Shapes) -> Variable | None:
    """A chosen gradient changes no value."""
    return P.called_value(node)


@node_rule("constants")
def constant_folding(node: Variable, shapes: Shapes) -> Variable | None:
    """What depends only on constants is computed once."""
    if isinstance(node.op, _NEVER_FOLDED) or not (values := constant_operands(node)):
        return None
    sizes = sorted(value.size for value in values)
    may_grow = not isinstance(node.op, P.View | P.Reduce) and math.prod(sizes[-2:]) > max(_MOST_FOLDED, *sizes)
    return None if may_grow else folded(node, values)


@node_rule("algebra", P.DimShuffle)
def merged_dimshuffles(node: Variable, shapes: Shapes) -> Variable | None:
    """Two reorderings are one, and may be none."""
    (x,) = node.inputs
    assert isinstance(node.op, P.DimShuffle)
    order = node.op.order
    if isinstance(x.op, P.DimShuffle):
        return P.DimShuffle(tuple(None if axis is None else x.op.order[axis] for axis in order))(*x.inputs)
    unmoved = len(order) == x.ndim and all(
        axis == n or (axis is None and x.broadcastable[n]) for n, axis in enumerate(order)
    )
    return x if unmoved else None


@node_rule("algebra", P.Rebroadcast)
def merged_reflags(node: Variable, shapes: Shapes) -> Variable | None:
    """Only the last change of flags counts."""
    return node.inputs[0].inputs[0] if isinstance(node.inputs[0].op, P.Rebroadcast) else None


@node_rule("algebra", P.Reshape, P.Broadcast, P.SumTo)
def unchanged_shape(node: Variable, shapes: Shapes) -> Variable | None:
    """The input has this shape already."""
    x = node.inputs[0]
    if x.ndim == node.ndim and all(a is b for a, b in zip(shapes[x], shapes[node])):
        return x
    if isinstance(node.op, P.Reshape | P.Broadcast) and type(x.op) is type(node.op):
        return node.op(x.inputs[0], *node.inputs[1:])
    return None


@node_rule("algebra")
def implicit_broadcast(node: Variable, shapes: Shapes) -> Variable | None:
    """An elementwise operation stretches its operands by itself, so it can work on the small ones."""
    if not isinstance(node.op, P.Map):
        return None
    inputs = [
        x.inputs[0] if isinstance(x.op, P.Broadcast) and all(x.inputs[0].broadcastable) else x for x in node.inputs
    ]
    return node.op(*inputs) if any(new is not old for new, old in zip(inputs, node.inputs)) else None


@node_rule("algebra", P.Contract)
def transposed_operand(node: Variable, shapes: Shapes) -> Variable | None:
    """A product reads its operands in any order of axes."""
    assert isinstance(node.op, P.Contract)
    operands, labels = list(node.inputs), [node.op.left, node.op.right]
    for side, x in enumerate(operands):
        if isinstance(x.op, P.DimShuffle) and None not in x.op.order and x.ndim == x.inputs[0].ndim:
            operands[side], labels[side] = x.inputs[0], tuple(labels[side][x.op.order.index(n)] for n in range(x.ndim))
            return contract(operands[0], labels[0], operands[1], labels[1], node.op.out, node.op.accumulator)
    return None


@node_rule("algebra", add, sub)
def sparse_update(node: Variable, shapes: Shapes) -> Variable | None:
    """Adding what is zero but for a few rows touches only those. A scale that is not finite spoils only those, too."""
    orders = [node.inputs, node.inputs[::-1]] if is_map(node, add) else [node.inputs]
    for x, change in orders:
        scales = []
        while is_map(change, mul) and any(all(factor.broadcastable) for factor in change.inputs) and change.ndim:
            scale, change = sorted(change.inputs, key=lambda factor: not all(factor.broadcastable))
            scales.append(scale.dimshuffle(()))
        is_sparse = isinstance(change.op, P.Scatter) and change.op.adds and constant_value(change.inputs[0]) == 0
        if is_sparse and change.op and x.type == change.type and (x.op is None or isinstance(x.op, P.Scatter)):
            values = functools.reduce(mul, reversed(scales), change.inputs[1])
            return change.op(x, values if is_map(node, add) else -values, *change.inputs[2:])
    return None
