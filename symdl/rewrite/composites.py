"""Decomposes the composite operations into primitives. They share what they can, by being merged."""

from __future__ import annotations

import numpy as np

from symdl.analysis.shapes import Shapes
from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.rewrite.engine import node_rule
from symdl.tensor.correlation import correlate_windows
from symdl.tensor.elementwise import abs_, eq, exp, isinf, log, sqr, sqrt, switch
from symdl.tensor.reductions import max, min, sum
from symdl.tensor.scalar_op import as_dtype


@node_rule("composites", P.Softmax, P.Shares, P.LogSoftmax, P.LogSumExp)
def softmax_family(node: Variable, shapes: Shapes) -> Variable:
    """With the largest element taken out, no exponential overflows and at least one is 1."""
    assert isinstance(node.op, P.Composite)
    (x,), axes = node.inputs, node.op.axes
    largest = max(x, axes, keepdims=True)
    shift = switch(isinf(largest), 0, largest)
    terms = exp(x - shift)
    total = sum(terms, axes, keepdims=True)
    if isinstance(node.op, P.Shares):
        return terms * (1 / switch(eq(total, 0), 1, total))
    if isinstance(node.op, P.Softmax):
        return terms * (1 / total)
    return x - shift - log(total) if isinstance(node.op, P.LogSoftmax) else log(total) + shift


@node_rule("composites", P.Norm)
def scaled_norm(node: Variable, shapes: Shapes) -> Variable:
    """With the elements scaled or widened first, no power overflows or vanishes where the norm does not."""
    assert isinstance(node.op, P.Norm)
    (x,), axes, order = node.inputs, node.op.axes, node.op.order
    wide = as_dtype(x, "float64")
    if order == 2 and (wide is not x or not node.op.is_scaled):
        return sqrt(sum(sqr(wide), axes, keepdims=True))
    size = abs_(wide)
    extreme = (max if order > 0 else min)(size, axes, keepdims=True)
    if order == 2:  # a power of two changes no digit
        scale = switch(extreme > 2.0**400, np.float64(2.0**-600), switch(extreme < 2.0**-400, np.float64(2.0**600), 1))
        return sqrt(sum(sqr(wide * scale), axes, keepdims=True)) / scale
    unit = switch(eq(extreme, 0) | isinf(extreme), 1, extreme)
    return sum((size / unit) ** order, axes, keepdims=True) ** (1 / order) * unit


@node_rule("composites", P.Correlate)
def correlation(node: Variable, shapes: Shapes) -> Variable:
    """A product of the filters with a view of the images' windows."""
    assert isinstance(node.op, P.Correlate)
    return correlate_windows(node.op, *node.inputs)
