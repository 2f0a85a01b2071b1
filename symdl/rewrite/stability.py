"""Rules that keep a result accurate, or finite, where its literal formula is not."""

from __future__ import annotations

import math

from symdl.analysis.shapes import Shapes
from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.rewrite.engine import node_rule
from symdl.rewrite.patterns import Sides, are_alike, rule
from symdl.rewrite.spellings import argument_of, as_affine, reduction_in_place
from symdl.tensor.elementwise import (
    add,
    arctanh,
    complement,
    exp,
    expm1,
    inv,
    log,
    log1p,
    mul,
    neg,
    pow,
    sigmoid,
    softplus,
    sqr,
    sub,
    switch,
    tanh,
    true_div,
)
from symdl.tensor.scalar_op import is_map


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


@rule("stability", add)
def blend_by_a_sigmoid(x: Variable, a: Variable, b: Variable) -> Sides:
    """Beside the other term, the rounding of 1 - sigmoid(x) is not worth a second sigmoid."""
    gate = sigmoid(x)
    return sigmoid(-x) * a + gate * b, complement(gate) * a + gate * b


@rule("stability", true_div)
def odds_of_a_sigmoid(x: Variable) -> Sides:
    """Either probability vanishes before the odds overflow."""
    return sigmoid(x) / sigmoid(-x), exp(x)


@rule("stability", true_div)
def odds_against_a_sigmoid(x: Variable) -> Sides:
    """Either probability vanishes before the odds overflow."""
    return sigmoid(-x) / sigmoid(x), exp(-x)


@rule("stability", sub)
def inverse_of_a_sigmoid_minus_one(x: Variable) -> Sides:
    """These are the odds against it, and the sigmoid rounds to 1 for large x."""
    return 1 / sigmoid(x) - 1, exp(-x)


@node_rule("stability", arctanh)
def arctanh_of_tanh(node: Variable, shapes: Shapes) -> Variable | None:
    """These are half the log-odds, and tanh rounds to 1 for large x."""
    return argument_of(tanh, node.inputs[0])


@rule("stability", true_div)
def exp_over_two_exps(x: Variable, y: Variable) -> Sides:
    """Infinity over infinity is NaN."""
    return exp(x) / (exp(x) + exp(y)), sigmoid(x - y)


@rule("stability", true_div)
def exp_over_exp(x: Variable, y: Variable) -> Sides:
    """Both may overflow or vanish where their ratio does not."""
    return exp(x) / exp(y), exp(x - y)


@rule("stability", mul)
def gradient_of_a_divisor(g: Variable, x: Variable, y: Variable) -> Sides:
    """The slope alone may overflow or vanish where a gradient times it does not."""
    return g * -(x / y / y), -(g * (x / y)) / y


@rule("stability", mul)
def gradient_of_an_inverse(g: Variable, x: Variable) -> Sides:
    """The slope alone may overflow or vanish where a gradient times it does not."""
    return g * -sqr(inv(x)), -(g / x) / x


def _factors(x: Variable, depth: int = 3) -> list[Variable]:
    return [factor for side in x.inputs for factor in _factors(side, depth - 1)] if depth and is_map(x, mul) else [x]


def _are_opposite(a: Variable, b: Variable) -> bool:
    return any(is_map(x, neg) and are_alike(x.inputs[0], y) for x, y in ((a, b), (b, a)))


@node_rule("stability", mul)
def exp_times_sigmoid(node: Variable, shapes: Shapes) -> Variable | None:
    """Infinity times zero is NaN."""
    factors = _factors(node)
    for i, growing in enumerate(factors):
        if not is_map(growing, exp):
            continue
        for j, gate in enumerate(factors):
            if is_map(gate, sigmoid) and _are_opposite(growing.inputs[0], gate.inputs[0]):
                return mul(sigmoid(growing.inputs[0]), *(x for n, x in enumerate(factors) if n not in (i, j)))
    return None


@node_rule("stability", exp, softplus)
def exp_of_log(node: Variable, shapes: Shapes) -> Variable | None:
    """The logarithm of zero is infinite, which makes the gradient NaN."""
    if not is_map(node.inputs[0], log):
        return None
    (x,) = node.inputs[0].inputs
    value = switch(x < 0, math.nan, x + 0)  # the sum is never -0.0
    return value if is_map(node, exp) else log1p(value)


@node_rule("stability", sigmoid)
def sigmoid_of_log_odds(node: Variable, shapes: Shapes) -> Variable | None:
    """The odds are 0 or infinite at the ends, where the gradient would be NaN."""
    odds = argument_of(log, node.inputs[0])
    if odds is None or not is_map(odds, true_div):
        return None
    p, others = odds.inputs
    offset, scale, core = as_affine(others)
    return switch((p < 0) | (p > 1), math.nan, p) if (offset, scale) == (1, -1) and are_alike(core, p) else None


@node_rule("stability", true_div)
def exp_over_sum_of_exp(node: Variable, shapes: Shapes) -> Variable | None:
    """The terms overflow or vanish unless the largest is taken out first."""
    above, below = node.inputs[0], reduction_in_place(node.inputs[1])
    if below is None or not (isinstance(below.op, P.Reduce) and below.op.combine == "add"):
        return None
    if not all(is_map(terms, exp) and are_alike(terms.inputs[0], above.inputs[0]) for terms in (above, *below.inputs)):
        return None
    return P.Softmax(below.op.axes)(*above.inputs)


@node_rule("stability", sub)
def minus_log_sum_exp(node: Variable, shapes: Shapes) -> Variable | None:
    """The difference of two large numbers cancels unless the largest is taken out of both."""
    x, total = node.inputs[0], reduction_in_place(node.inputs[1])
    if total is None or not isinstance(total.op, P.LogSumExp) or not are_alike(total.inputs[0], x):
        return None
    return P.LogSoftmax(total.op.axes)(x)
