"""Stability rules for lengths and their powers."""

from __future__ import annotations

from symdl.analysis.shapes import Shapes
from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.rewrite.engine import node_rule
from symdl.rewrite.patterns import are_alike, behind_views
from symdl.rewrite.spellings import as_affine, as_power, is_positive
from symdl.tensor.constants import constant_value
from symdl.tensor.elementwise import abs_, add, hypot, mul, pow, sqr, sqrt, true_div
from symdl.tensor.reductions import sum
from symdl.tensor.scalar_op import is_map


def _root_of_squares(x: Variable, depth: int = 4) -> Variable | None:
    """If `x` is a sum of squares, a number whose size is its root, written with `Norm` and `hypot`."""
    source, show = behind_views(x)
    base, exponent = as_power(source)
    if (exponent == 2 and base.type == source.type) or constant_value(x) == 1:
        return show(base)
    if isinstance(source.op, P.Contract) and are_alike(*source.inputs) and source.op.left == source.op.right:
        return None if source.op.out else _root_of_squares(show(sum(sqr(source.inputs[0]))), depth)
    is_total = isinstance(source.op, P.Reduce) and source.op.combine == "add"
    is_mean = is_map(source, true_div) and is_positive(source.inputs[1])
    if not (depth and (is_total or is_mean or is_map(source, add))):
        return None
    if (first := _root_of_squares(source.inputs[0], depth - 1)) is None:
        return None
    if isinstance(source.op, P.Reduce):
        return show(P.Norm(source.op.axes, 2.0, is_scaled=False)(first))
    if is_mean:
        return show(first / sqrt(source.inputs[1]))
    second = _root_of_squares(source.inputs[1], depth - 1)
    return None if second is None else show(hypot(first, second))


def _is_length(x: Variable) -> bool:
    x, _ = behind_views(x)
    return isinstance(x.op, P.Norm) or is_map(x, hypot)


def _without_root(x: Variable, exponent: float) -> Variable | None:
    """`x ** exponent`, where that undoes the root in a length."""
    source, show = behind_views(x)
    if isinstance(source.op, P.Norm) and source.op.order == exponent:
        (z,) = source.inputs
        return show(sum(sqr(z) if exponent == 2 else abs_(z) ** exponent, source.op.axes, keepdims=True))
    if exponent != 2:
        return None
    if is_map(source, hypot):
        return show(add(*map(sqr, source.inputs)))
    if is_map(source, abs_):
        return show(sqr(source.inputs[0]))
    if is_map(source, true_div) and _is_length(source.inputs[0]):  # as in `std`
        above = _without_root(source.inputs[0], 2)
        return None if above is None else show(above / sqr(source.inputs[1]))
    offset, scale, core = as_affine(source)
    if not offset and core is not source and _is_length(core) and 1e-4 < abs(scale) < 1e4:
        return show(sqr(core) * scale**2)
    return None


@node_rule("stability", sqr, pow, mul)
def power_of_a_norm(node: Variable, shapes: Shapes) -> Variable | None:
    """The root has no derivative at zero, though its power has."""
    base, exponent = as_power(node)
    if base is not node:
        return _without_root(base, exponent)
    if not is_map(node, mul):
        return None
    for product, length in (node.inputs, node.inputs[::-1]):  # as in c * n * n
        if not (is_map(product, mul) and any(are_alike(factor, length) for factor in product.inputs)):
            continue
        if (square := _without_root(length, 2)) is not None:
            first, second = product.inputs
            return (second if are_alike(first, length) else first) * square
    return None


@node_rule("stability", sqrt, pow)
def root_of_squares(node: Variable, shapes: Shapes) -> Variable | None:
    """A square overflows or vanishes where the length does not, and the root has no finite slope at zero."""
    if not (is_map(node, sqrt) or as_power(node)[1] == 0.5) or (found := _root_of_squares(node.inputs[0])) is None:
        return None
    return found if _is_length(found) else abs_(found)
