"""Rules that keep a result accurate, or finite, where its literal formula is not."""

from __future__ import annotations

from symdl import primitives as P
from symdl.graph import Variable
from symdl.rewrite.engine import node_rule
from symdl.rewrite.patterns import behind_views, is_map, rule
from symdl.shapes import Shapes
from symdl.tensor.elementwise import (
    add,
    exp,
    expm1,
    inv,
    isinf,
    log,
    log1p,
    maximum,
    mul,
    pow,
    sigmoid,
    softplus,
    sub,
    switch,
    true_div,
)

Sides = tuple[Variable, Variable]


@rule("stability", log)
def log_of_one_plus(x: Variable) -> Sides:
    """1 + x rounds to 1 for tiny x."""
    return log(1 + x), log1p(x)


@rule("stability", log)
def log_of_one_minus(x: Variable) -> Sides:
    """1 - x rounds to 1 for tiny x."""
    return log(1 - x), log1p(-x)


@rule("stability", sub)
def exp_minus_one(x: Variable) -> Sides:
    """exp(x) rounds to 1 for tiny x."""
    return exp(x) - 1, expm1(x)


@rule("stability", add)
def exp_plus_minus_one(x: Variable) -> Sides:
    """exp(x) rounds to 1 for tiny x."""
    return -1 + exp(x), expm1(x)


@rule("stability", sub)
def one_minus_exp(x: Variable) -> Sides:
    """exp(x) rounds to 1 for tiny x."""
    return 1 - exp(x), 0 - expm1(x)


@rule("stability", log1p)
def log1p_of_exp(x: Variable) -> Sides:
    """exp(x) overflows long before its logarithm does."""
    return log1p(exp(x)), softplus(x)


@rule("stability", log)
def log_of_exp(x: Variable) -> Sides:
    """exp(x) overflows or vanishes where x does not."""
    return log(exp(x)), x


@rule("stability", true_div)
def exp_over_one_plus_exp(x: Variable) -> Sides:
    """Infinity over infinity is NaN."""
    return exp(x) / (1 + exp(x)), sigmoid(x)


@rule("stability", true_div)
def one_over_one_plus_exp(x: Variable) -> Sides:
    """Named as a sigmoid, it has a finite gradient and logarithm everywhere."""
    return 1 / (1 + exp(x)), sigmoid(-x)


@rule("stability", true_div)
def over_one_plus_exp(x: Variable, y: Variable) -> Sides:
    """Named as a sigmoid, it has a finite gradient everywhere."""
    return y / (1 + exp(x)), y * sigmoid(-x)


@rule("stability", mul)
def times_inverse(x: Variable, y: Variable) -> Sides:
    """The inverse of a tiny number overflows."""
    return x * inv(y), x / y


@rule("stability", inv)
def inverse_of_one_plus_exp(x: Variable) -> Sides:
    """Named as a sigmoid, it has a finite gradient and logarithm everywhere."""
    return inv(1 + exp(x)), sigmoid(-x)


@rule("stability", pow)
def one_plus_exp_to_minus_one(x: Variable) -> Sides:
    """Named as a sigmoid, it has a finite gradient and logarithm everywhere."""
    return (1 + exp(x)) ** -1, sigmoid(-x)


@rule("stability", log)
def log_of_sigmoid(x: Variable) -> Sides:
    """The sigmoid vanishes for very negative x."""
    return log(sigmoid(x)), -softplus(-x)


@rule("stability", log1p)
def log_of_one_minus_sigmoid(x: Variable) -> Sides:
    """The sigmoid rounds to 1 for large x."""
    return log1p(-sigmoid(x)), -softplus(x)


@node_rule("stability", log)
def log_of_softmax(node: Variable, shapes: Shapes) -> Variable | None:
    """Small probabilities round to zero. This also stabilises the categorical cross-entropy."""
    source, show = behind_views(node.inputs[0])
    return show(P.LogSoftmax(source.op.axes)(*source.inputs)) if isinstance(source.op, P.Softmax) else None


def _log_add_exp(a: Variable, b: Variable) -> Variable:
    larger, smaller = maximum(a, b), switch(a < b, a, b)
    return larger + softplus(switch(isinf(larger), 0, smaller - larger))


def _logarithm(x: Variable, depth: int = 4) -> Variable | None:
    """The logarithm of exponentials, or of sums or means of them, with no exponential taken."""
    source, show = behind_views(x)
    if is_map(source, exp):
        return show(source.inputs[0])
    if depth and isinstance(source.op, P.Reduce) and source.op.combine == "add":
        terms = _logarithm(source.inputs[0], depth - 1)
        return None if terms is None else show(P.LogSumExp(source.op.axes)(terms))
    if depth and is_map(source, add):
        a, b = (_logarithm(term, depth - 1) for term in source.inputs)
        return None if a is None or b is None else show(_log_add_exp(a, b))
    if depth and is_map(source, true_div) and all(source.inputs[1].broadcastable):
        total = _logarithm(source.inputs[0], depth - 1)
        return None if total is None else show(total - log(source.inputs[1]))
    return None


@node_rule("stability", log)
def log_of_sum_of_exp(node: Variable, shapes: Shapes) -> Variable | None:
    """The terms overflow or vanish unless the largest is taken out first."""
    return _logarithm(node.inputs[0])


@node_rule("stability", true_div)
def exp_over_sum_of_exp(node: Variable, shapes: Shapes) -> Variable | None:
    """The terms overflow or vanish unless the largest is taken out first."""
    above, below = node.inputs
    order: list[int | None] = list(range(below.ndim))
    while isinstance(below.op, P.DimShuffle):
        order = [None if axis is None else below.op.order[axis] for axis in order]
        below = below.inputs[0]
    if not (isinstance(below.op, P.Reduce) and below.op.combine == "add"):
        return None
    if not all(is_map(terms, exp) and terms.inputs == above.inputs for terms in (above, *below.inputs)):
        return None
    in_place = all(order[axis] == axis for axis, flag in enumerate(below.broadcastable) if not flag)
    return P.Softmax(below.op.axes)(*above.inputs) if in_place else None
