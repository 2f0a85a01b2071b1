"""For each primitive other than Map, the gradients of its inputs given that of its result."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symdl import tensor as T
from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.tensor.correlation import filters_gradient, images_gradient
from symdl.tensor.layout import broadcast_like, count, extent, extents, index_constant
from symdl.tensor.products import contract
from symdl.transforms.overrides import disconnected_grad


def differentiable_inputs(node: Variable) -> Sequence[Variable]:
    """The leading inputs whose values matter. The rest are indices, extents or mere shapes."""
    match node.op:
        case P.Size() | P.Iota():
            return ()
        case P.View() | P.SumTo():
            return node.inputs[:1]
        case P.Scatter():
            return node.inputs[:2]
        case P.Loop():
            return node.inputs[1:]
        case P.Map(scalar) if scalar is disconnected_grad:
            return ()
    return node.inputs


def unbroadcast_to(g: Variable, x: Variable) -> Variable:
    """Sums over the axes along which `x` was stretched."""
    stretched = [n for n, flag in enumerate(x.broadcastable) if flag and not g.broadcastable[n]]
    return T.sum(g, stretched, keepdims=True) if stretched else g


def _along(x: Variable, axis: int, part: slice) -> Variable:
    return x[(slice(None),) * axis + (part,)]


def _flip(x: Variable, axis: int) -> Variable:
    return T.patternbroadcast(_along(x, axis, slice(None, None, -1)), x.broadcastable)


def _shifted(x: Variable, axis: int, first: int) -> Variable:
    """Each element's predecessor along an axis."""
    return T.set_subtensor(
        _along(T.fill(x, T.cast(first, x.dtype)), axis, slice(1, None)), _along(x, axis, slice(None, -1))
    )


def _product_before(x: Variable, axis: int) -> Variable:
    return _shifted(T.cumprod(x, axis), axis, 1)


def _carried_back(factor: Variable, g: Variable, axis: int) -> Variable:
    """h[i] = g[i] + factor[i + 1] * h[i + 1]. With no division, it is exact where a factor is zero."""
    return _flip(P.Accumulate("affine", axis)(_shifted(_flip(factor, axis), axis, 0), _flip(g, axis)), axis)


def _last_writes(node: Variable, selection: P.Selection, parameters: Sequence[Variable]) -> Variable:
    """Which of the values that set_subtensor is given are not overwritten by a later one."""
    x, values = node.inputs[:2]
    turn = T.patternbroadcast(P.Iota()(count(values)).reshape(extents(values)), values.broadcastable)
    winners = P.Scatter(selection, adds=False)(T.zeros_like(x, "int64"), turn, *parameters)
    return T.eq(P.Gather(selection)(winners, *parameters), turn)


def pullback(node: Variable, g: Variable) -> Sequence[Variable]:
    """One gradient for each differentiable input. `g` has the type of `node`."""
    x, *rest = node.inputs
    match node.op:
        case P.DimShuffle(order):
            return [P.DimShuffle(tuple(order.index(n) if n in order else None for n in range(x.ndim)))(g)]
        case P.Rebroadcast() | P.WriteState() | P.Barrier():
            return [g]
        case P.After():
            return [node.op(g, *rest)]
        case P.Reshape():
            return [P.Reshape(x.broadcastable)(g, *extents(x))]
        case P.Broadcast():
            g = unbroadcast_to(g, x)
            return [g if all(x.broadcastable) else P.SumTo(x.broadcastable)(g, *extents(x))]
        case P.SumTo() | P.Reduce("add"):
            return [broadcast_like(g, x)]
        case P.Reduce("mul", (axis,)):
            return [g * _product_before(x, axis) * _flip(_product_before(_flip(x, axis), axis), axis)]
        case P.Reduce(_, axes):
            # Not `node`: it may give way to the user's spelling, which rounds differently from a stabilised `x`.
            tied = T.eq(x, node.op(x)) | T.isnan(x)
            return [T.switch(tied, g / T.sum(T.cast(tied, g.dtype), axes, keepdims=True), 0)]
        case P.Accumulate("add", axis):
            return [_flip(T.cumsum(_flip(g, axis), axis), axis)]
        case P.Accumulate("mul", axis):
            return [_carried_back(x, g, axis) * _shifted(node, axis, 1)]
        case P.Accumulate(_, axis):
            carried = _carried_back(x, g, axis)
            return [carried * _shifted(node, axis, 0), carried]
        case P.Contract(left, right, out, accumulator):
            return [contract(g, out, rest[0], right, left, accumulator), contract(x, left, g, out, right, accumulator)]
        case P.Gather(selection):
            return [P.Scatter(selection, adds=True)(T.zeros_like(x), g, *rest)]
        case P.Scatter(selection, adds):
            values, *parameters = rest
            picked = P.Gather(selection)(g, *parameters)
            if adds:
                return [g, picked]
            if not all(all(index.broadcastable) for index in selection.arrays(parameters).values()):
                picked = T.switch(_last_writes(node, selection, parameters), picked, 0)
            return [node.op(g, T.zeros_like(values), *parameters), picked]
        case P.Window(axis):
            windows, step, size, dilation = rest
            places = P.Iota()(windows)[:, None] * step + P.Iota()(size) * dilation
            selection = P.Selection.along(axis, x.ndim, "array")
            side_by_side = T.dimshuffle(g, [*range(axis + 1), x.ndim, *range(axis + 1, x.ndim)])
            return [P.Scatter(selection, adds=True)(T.zeros_like(x), side_by_side, places)]
        case P.Correlate():
            return [
                images_gradient(node.op, g, rest[0], extents(x)[3:]),
                filters_gradient(node.op, x, g, extents(rest[0])[3:]),
            ]
        case P.Concat(axis):
            selection = P.Selection.along(axis, x.ndim)
            start, parts = index_constant(0), []
            for part in node.inputs:
                parts.append(P.Gather(selection)(g, start, index_constant(1), extent(part, axis)))
                start = start + extent(part, axis)
            return parts
        case P.Softmax(axes):
            return [node * (g - T.sum(g * node, axes, keepdims=True))]
        case P.LogSoftmax(axes):
            return [g - P.Softmax(axes)(x) * T.sum(g, axes, keepdims=True)]
        case P.LogSumExp(axes):
            return [g * P.Shares(axes)(x)]
        case P.Norm(_, power):
            length = T.switch(T.eq(node, 0), math.inf, node)
            if power == 2:
                return [g * (x / length)]
            slope = T.sgn(x) * (abs(x) / length) ** (power - 1)
            return [g * (slope if power > 1 else T.switch(T.eq(x, 0) | T.eq(node, 0), 0, slope))]
    raise NotImplementedError(f"{node.op} has no gradient")
