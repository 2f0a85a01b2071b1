"""Stability rules that take the logarithm of a formula without computing the formula, which may overflow or vanish.

log(y * exp(a) / sigmoid(b))  ->  a + softplus(-b) + log(y)
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from symdl.analysis.shapes import Shapes
from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.rewrite.engine import node_rule
from symdl.rewrite.patterns import are_alike, behind_views
from symdl.rewrite.spellings import argument_of, as_affine, as_power, is_positive
from symdl.rewrite.tails import log_of_tail
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import is_float
from symdl.tensor.creation import ones_like
from symdl.tensor.determinants import DET
from symdl.tensor.elementwise import (
    abs_,
    add,
    complement,
    cosh,
    eq,
    erf,
    erfc,
    exp,
    expm1,
    inv,
    isinf,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    mul,
    neg,
    pow,
    sgn,
    sigmoid,
    sinh,
    softplus,
    sqr,
    sqrt,
    sub,
    switch,
    true_div,
    trunc,
)
from symdl.tensor.layout import broadcast_like
from symdl.tensor.logarithms import (
    LOG_2,
    has_finite_slope,
    log1mexp,
    log_erfc,
    log_half_erfc,
    shifted_exp,
    weighted,
    xlogx,
    xlogy0,
    zero_if_unweighted,
)
from symdl.tensor.reductions import prod, sum
from symdl.tensor.scalar_op import CAST, ScalarOp, as_dtype, is_map
from symdl.tensor.special import IV, erfcx, gamma, gammaln, i0, i1

_DEEPEST = 7
_FAR = 40  # exp(-_FAR) is lost beside 1, and exp(_FAR) fits a float32


class Factored(NamedTuple):
    """exp(logs) * rest, where the rest may have either sign, and None stands for 1."""

    logs: Variable
    rest: Variable | None = None

    def each(self, of_logs: Callable[..., Variable], of_rest: Callable[..., Variable]) -> Factored:
        return Factored(of_logs(self.logs), None if self.rest is None else of_rest(self.rest))


def _far_or_near(is_far: Variable, logs: Variable, rest: Variable | float, near: Variable) -> Factored:
    return Factored(switch(is_far, logs, 0), switch(is_far, rest, near))


def _factored_bessel(order: int, x: Variable) -> Factored:
    """Far out, by the asymptotic series."""
    size, series = abs_(x), ones_like(x)
    for k in range(14, 0, -1):
        series = 1 + series * (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) / size)
    rest = series / sqrt(2 * math.pi * size)
    return _far_or_near(size > _FAR, size, rest * sgn(x) if order else rest, (i0, i1)[order](x))


_FUNCTIONS: dict[ScalarOp, Callable[[Variable], Factored]] = {
    exp: Factored,
    sigmoid: lambda x: Factored(-softplus(-x)),
    erfc: lambda x: Factored(log_erfc(x)),
    gamma: lambda x: Factored(gammaln(x), switch(x > 0, 1, sgn(gamma(x)))),
    softplus: lambda x: _far_or_near(x < -_FAR, x, 1, softplus(x)),
    expm1: lambda x: _far_or_near(x > _FAR, x, 1, expm1(x)),
    erfcx: lambda x: _far_or_near(x < 0, sqr(x), erfc(x), erfcx(x)),
    cosh: lambda x: _far_or_near(abs_(x) > _FAR, abs_(x) - LOG_2, 1, cosh(x)),
    sinh: lambda x: _far_or_near(abs_(x) > _FAR, abs_(x) - LOG_2, sgn(x), sinh(x)),
    i0: partial(_factored_bessel, 0),
    i1: partial(_factored_bessel, 1),
}
_POWERS = {abs_: 1, sqr: 2, sqrt: 0.5, inv: -1}


def _may_overflow(x: Variable, depth: int = _DEEPEST, along_axes: bool = True) -> bool:
    """Whether it grows exponentially. A probability does not, and is faster taken literally in `log(p + epsilon)`."""
    x, _ = behind_views(x)
    if is_map(x, add, sub, mul, true_div, pow, sqr, sqrt) or (along_axes and isinstance(x.op, P.Reduce)):
        return depth > 0 and any(_may_overflow(operand, depth - 1, along_axes) for operand in x.inputs)
    return is_map(x, exp, expm1, cosh, sinh, i0, i1)


def _product(node: Variable, a: Factored | None, b: Factored | None) -> Factored:
    """Or the quotient. One operand may have no factored form."""
    divides = is_map(node, true_div)
    (logs_a, rest_a), (logs_b, rest_b) = (
        found or ((log(x), None) if is_positive(x) else (None, x)) for x, found in zip(node.inputs, (a, b))
    )
    if divides and logs_b is not None:
        logs_b = -logs_b
    if rest_b is None:
        rest = rest_a
    elif divides:
        rest = (1 if rest_a is None else rest_a) / rest_b
    else:
        rest = rest_b if rest_a is None else rest_a * rest_b
    return Factored(add(*(x for x in (logs_a, logs_b) if x is not None)), rest)


def _log_add_exp(a: Variable, b: Variable) -> Variable:
    larger, smaller = maximum(a, b), switch(a < b, a, b)
    return larger + softplus(switch(isinf(larger), 0, smaller - larger))


def _counted(term: Factored) -> Variable:
    return term.logs if term.rest is None else switch(eq(term.rest, 0), -math.inf, term.logs)


def _as_shift(size: Variable) -> Variable:
    """Any number near the largest logarithm will do, and a rounded one has no gradient to cancel."""
    return trunc(switch(isinf(size), 0, size))


def _shifted(term: Factored, shift: Variable) -> Variable:
    size = shifted_exp(term.logs - shift)
    return size if term.rest is None else weighted(size, term.rest)


def _gap(a: Variable, b: Variable) -> Variable:
    return switch(eq(b, -math.inf), -math.inf, b - a)


def _sum_of_two(combine: ScalarOp, a: Factored, b: Factored) -> Factored:
    if a.rest is None and b.rest is None:
        if combine is add:
            return Factored(_log_add_exp(a.logs, b.logs))
        gap = _gap(a.logs, b.logs)
        return Factored(maximum(a.logs, b.logs), switch(gap > 0, expm1(-gap), 0 - expm1(gap)))
    shift = _as_shift(maximum(_counted(a), _counted(b)))
    return Factored(shift, combine(_shifted(a, shift), _shifted(b, shift)))


def _reduced(op: P.Reduce, terms: Factored, model: Variable) -> Factored:
    if op.combine == "mul":
        stretched = _stretched(terms, model)
        return stretched.each(partial(sum, axis=op.axes, keepdims=True), partial(prod, axis=op.axes, keepdims=True))
    logs, rest = _stretched(Factored(terms.logs), model).logs, terms.rest
    if rest is None or all(rest.broadcastable[axis] for axis in op.axes):
        return Factored(P.LogSumExp(op.axes)(logs), rest)
    shift = _as_shift(P.LogSumExp(op.axes)(_counted(terms)))
    return Factored(shift, sum(_shifted(terms, shift), op.axes, keepdims=True))


def _stretched(found: Factored, model: Variable) -> Factored:
    def stretch(x: Variable) -> Variable:
        return x if x.broadcastable == model.broadcastable else broadcast_like(x, model)

    return found.each(stretch, stretch)


def _log_of_other_classes(p: Variable) -> Variable | None:
    """log(1 - p), if `p` is a softmax. Where it is near 1, that is the logarithm of the sum of the others."""
    source, show = behind_views(p)
    if type(source.op) is not P.Softmax:
        return None
    logs = P.LogSoftmax(source.op.axes)(*source.inputs)
    others = switch(logs > -0.25, -math.inf, logs)
    return show(switch(logs > -0.25, P.LogSumExp(source.op.axes)(others), log1mexp(others)))


def _between_sigmoids(x: Variable) -> Factored | None:
    a, b = (argument_of(sigmoid, side) for side in x.inputs)
    if a is None or b is None:
        return None
    is_ordered = a >= b
    high, low = switch(is_ordered, a, b), switch(is_ordered, b, a)
    size = expm1(_gap(high, low))
    return Factored(-softplus(-high) - softplus(low), switch(is_ordered, 0 - size, size))


def _as_multiple_of_erf(x: Variable) -> tuple[float, float, Variable] | None:
    """offset + scale * erf(z)"""
    offset, scale, core = as_affine(x)
    if (z := argument_of(erf, core)) is not None:
        return offset, scale, z
    z = argument_of(erfc, core)
    return None if z is None else (offset + scale, -scale, z)


def _between_error_functions(x: Variable) -> Factored | None:
    """With both ends in one tail, it is a difference of erfc there. Otherwise erf loses nothing."""
    left, right = map(_as_multiple_of_erf, x.inputs)
    if not (left and right and left[0] == right[0] and abs(left[1]) == abs(right[1])):
        return None
    scale, a, b = left[1], left[2], right[2] if left[1] == right[1] else -right[2]
    is_inner = abs_(a) < abs_(b)
    inner, outer = abs_(switch(is_inner, a, b)), abs_(switch(is_inner, b, a))
    logs = log_erfc(inner)
    share = expm1(log_erfc(minimum(outer, inner + _FAR)) - logs) * sgn(a)  # an end may be infinite
    is_far = (inner > 0.5) & (a * b > 0)
    return _far_or_near(is_far, logs, switch(is_inner, share, 0 - share) * scale, (erf(a) - erf(b)) * scale)


def _factored_sum(x: Variable, combine: ScalarOp, depth: int) -> Factored | None:
    offset, scale, core = as_affine(x)
    if (offset, scale) == (1, -1) and (logs := _log_of_other_classes(core)) is not None:
        return Factored(logs)
    if offset == 0 and scale and core is not x and (found := factored(core, depth)):
        return Factored(found.logs, (ones_like(found.logs) if found.rest is None else found.rest) * scale)
    if combine is sub and (found := _between_sigmoids(x) or _between_error_functions(x)):
        return found
    a, b = (
        Factored(log(term)) if is_positive(term) and _may_overflow(x) else factored(term, depth) for term in x.inputs
    )
    return _sum_of_two(combine, a, b) if a and b else None


def _factored_map(x: Variable, scalar: ScalarOp, depth: int, is_whole: bool) -> Factored | None:
    first = x.inputs[0]
    if scalar is complement and (z := argument_of(sigmoid, first)) is not None:
        return Factored(-softplus(z))
    if scalar in (mul, true_div):
        offset, scale, core = as_affine(x)
        if (offset, scale) == (0, 0.5) and (z := argument_of(erfc, core)) is not None:
            return Factored(log_half_erfc(z))
        a, b = (factored(operand, depth, is_whole) for operand in x.inputs)
        return _product(x, a, b) if a or b else None
    if scalar is zero_if_unweighted and is_map(first, exp):
        return Factored(first.inputs[0])
    if scalar in (add, sub):
        return _factored_sum(x, scalar, depth)
    if scalar not in (pow, neg, CAST, *_POWERS) or not is_float(first) or not (a := factored(first, depth, is_whole)):
        return None
    if scalar is pow:
        return a.each(partial(weighted, weight=x.inputs[1]), lambda rest: rest ** x.inputs[1])
    if scalar is neg:
        return Factored(a.logs, -(ones_like(a.logs) if a.rest is None else a.rest))
    if scalar is CAST:
        convert = partial(as_dtype, dtype=x.dtype)
        return a.each(convert, convert)
    return a.each(lambda logs: logs * _POWERS[scalar], scalar)


def _factored_product(x: Variable) -> Factored | None:
    axes: list[int] = []
    while isinstance(x.op, P.Reduce) and x.op.combine == "mul":
        axes, x = [*axes, *x.op.axes], x.inputs[0]
    if is_map(x, sgn) or not is_float(x):
        return None
    return Factored(sum(log(abs_(x)), axes, keepdims=True), prod(sgn(x), axes, keepdims=True))


def _factored_source(x: Variable, depth: int, is_whole: bool) -> Factored | None:
    match x.op:
        case P.Softmax(axes) if not isinstance(x.op, P.Shares):
            return Factored(P.LogSoftmax(axes)(*x.inputs))
        case P.Map(scalar):
            return _factored_map(x, scalar, depth, is_whole)
        case P.Reduce("add" | "mul") if terms := factored(x.inputs[0], depth):
            return _reduced(x.op, terms, x.inputs[0])
        case P.Reduce("mul") if is_whole:
            return _factored_product(x)
        case P.Item(0) if is_whole and x.inputs[0].op == DET.with_options():
            return Factored(*P.items(x.inputs[0])[1:])
        case P.Item(0) if x.inputs[0].op == IV.with_options():
            return Factored(abs_(x.inputs[0].inputs[1]), P.items(x.inputs[0])[1])
    return None


def factored(x: Variable, depth: int = _DEEPEST, is_whole: bool = False) -> Factored | None:
    """`x` with its exponentials drawn out, if it has any.

    Determinants and products along an axis are too, if `x` is a factor of the whole operand of a logarithm.
    Elsewhere, as in a sum, one that is zero still has a gradient, which its logarithm would lose.
    """
    source, show = behind_views(x)
    if isinstance(source.op, P.Map) and source.op.scalar in _FUNCTIONS:
        return _FUNCTIONS[source.op.scalar](show(source.inputs[0]))
    found = _factored_source(source, depth - 1, is_whole) if depth else None
    return found if found is None or source is x else _stretched(found, source).each(show, show)


def _log_of_difference(x: Variable) -> Variable | None:
    if not is_map(x, sub) or _between_sigmoids(x) or _between_error_functions(x):
        return None
    a, b = map(factored, x.inputs)
    if not (a and b and a.rest is None and b.rest is None):
        return None
    return a.logs + log1mexp(_gap(a.logs, b.logs))


def _logarithm(x: Variable) -> Variable | None:
    if (found := log_of_tail(x)) is not None or (found := _log_of_difference(x)) is not None:
        return found
    if (parts := factored(x, is_whole=True)) is None:
        return None
    return parts.logs if parts.rest is None else parts.logs + log(parts.rest)


@node_rule("stability", log)
def log_of_softmax(node: Variable, shapes: Shapes) -> Variable | None:
    """Small probabilities round to zero. This also stabilises the categorical cross-entropy."""
    return _logarithm(node.inputs[0]) if isinstance(behind_views(node.inputs[0])[0].op, P.Softmax) else None


@node_rule("stability", log, log2, log10)
def log_of_sum_of_exp(node: Variable, shapes: Shapes) -> Variable | None:
    """Exponentials, their sums and products, and determinants overflow or vanish long before their logarithms."""
    found = _logarithm(node.inputs[0])
    return found if found is None or is_map(node, log) else found / math.log(2 if is_map(node, log2) else 10)


@node_rule("stability", log1p)
def log1p_of_exponentials(node: Variable, shapes: Shapes) -> Variable | None:
    """Exponentials overflow long before the logarithm does, and a large probability rounds to 1."""
    (x,) = node.inputs
    if is_map(x, neg):
        (p,) = x.inputs
        is_product = is_map(p, mul, sqr, pow) and as_affine(p).core is p
        parts = factored(p) if is_product else None
        return log1mexp(parts.logs) if parts and parts.rest is None else _log_of_other_classes(p)
    parts = factored(x) if _may_overflow(x) else None
    return softplus(parts.logs) if parts and parts.rest is None else None


@node_rule("stability", log)
def log_of_power(node: Variable, shapes: Shapes) -> Variable | None:
    """A power overflows or vanishes where its base does not."""
    base, exponent = as_power(node.inputs[0])
    if exponent in (0, 1) or not math.isfinite(exponent):
        return None
    return exponent * log(base if exponent % 2 else abs_(base))


def _factored_divisor(x: Variable) -> Factored | None:
    """A constant plus an exponential, as in `exp(x) + epsilon`, is exact and fast as it stands until it overflows."""
    offset, scale, core = as_affine(x)
    if offset and (z := argument_of(exp, core)) is not None and 0 < abs(offset) < 1e3 * abs(scale) < 1e6:
        return _far_or_near(z > _FAR, z, scale, x)
    return factored(x)


@node_rule("stability", true_div)
def over_exponentials(node: Variable, shapes: Shapes) -> Variable | None:
    """A divisor that overflows gives NaN for a gradient, and for a quotient of two such."""
    dividend, divisor = node.inputs
    is_elementwise = divisor.broadcastable == node.broadcastable  # a sum along an axis would be taken twice
    if not (is_elementwise and _may_overflow(divisor)):
        return None
    above = factored(dividend)
    if not (below := factored(divisor) if above else _factored_divisor(divisor)):
        return None
    if above is None:
        return weighted(exp(-below.logs), dividend if below.rest is None else dividend / below.rest)
    logs, rest = _product(node, above, below)
    return exp(logs) if rest is None else weighted(exp(logs), rest)


@node_rule("stability", inv, pow)
def inverse_of_exponentials(node: Variable, shapes: Shapes) -> Variable | None:
    """A base that overflows gives NaN for a gradient."""
    base, exponent = (node.inputs[0], -1) if is_map(node, inv) else as_power(node)
    is_at_risk = exponent <= -1 and _may_overflow(base, along_axes=False)  # a sum along an axis would be taken twice
    return (1 / base) ** -exponent if is_at_risk else None


@node_rule("stability", true_div)
def density_over_tail(node: Variable, shapes: Shapes) -> Variable | None:
    """Both vanish far out in the tail, where their ratio is about the argument."""
    offset, scale, core = as_affine(node.inputs[1])
    if offset or (z := argument_of(erfc, core)) is None or (above := factored(node.inputs[0])) is None:
        return None
    ratio = exp(above.logs + sqr(maximum(z, 0))) / (switch(z > 0, erfcx(z), erfc(z)) * scale)
    return ratio if above.rest is None else ratio * above.rest


@node_rule("stability", xlogx, xlogy0)
def entropy_from_logits(node: Variable, shapes: Shapes) -> Variable | None:
    """Small probabilities round to zero, where the slope of the logarithm is infinite."""
    logs = _logarithm(node.inputs[-1])
    return None if logs is None else weighted(logs, node.inputs[0])


def _terms(x: Variable, depth: int = 3) -> list[tuple[float, Variable]]:
    """Multiples that add up to `x`."""
    offset, scale, core = as_affine(x)
    if offset:
        return [(1, x)]
    if not (depth and is_map(core, add, sub)):
        return [(scale, core)]
    sides = zip((scale, scale if is_map(core, add) else -scale), core.inputs)
    return [(sign * own, term) for sign, side in sides for own, term in _terms(side, depth - 1)]


def _is_log_probability(x: Variable) -> bool:
    """Or one that has a weight already, such as that of its class."""
    factors = [as_affine(factor).core for factor in x.inputs] if is_map(x, mul) else []
    return has_finite_slope(x) or any(is_map(y, zero_if_unweighted) and has_finite_slope(y.inputs[0]) for y in factors)


@node_rule("stability", mul)
def weighted_log_probability(node: Variable, shapes: Shapes) -> Variable | None:
    """A masked logit is minus infinity, and its weight of zero has to cancel it."""
    if not is_float(node):
        return None
    for weight, logs in (node.inputs, node.inputs[::-1]):
        if constant_value(weight) is not None:
            return None
        if isinstance(weight.op, P.Softmax) and are_alike(weight.inputs[0], logs):
            return weighted(logs, weight)
        terms = _terms(logs)
        if any(_is_log_probability(term) for _, term in terms) and constant_value(logs) is None:
            return weight * add(*(zero_if_unweighted(term, weight) * scale for scale, term in terms))
    return None


@node_rule("stability", P.Contract)
def dot_with_log_probabilities(node: Variable, shapes: Shapes) -> Variable | None:
    """A masked logit is minus infinity, and its weight of zero has to cancel it."""
    assert isinstance(node.op, P.Contract)
    for weight, logs in (node.inputs, node.inputs[::-1]):
        if node.op.left == node.op.right and has_finite_slope(logs) and logs.type == weight.type:
            return node.op(weight, zero_if_unweighted(logs, weight))
    return None
