"""Rules that save work. None changes a result by more than rounding, NaN and the sign of zero included."""

from __future__ import annotations

import math

import numpy as np

from symdl.analysis.shapes import Shapes
from symdl.codegen.ir.dtypes import DTYPES, FLOATS, INTEGERS
from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.rewrite.engine import node_rule
from symdl.rewrite.patterns import Sides, rule
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import constant, is_float
from symdl.tensor.elementwise import (
    abs_,
    add,
    and_,
    identity,
    inv,
    invert,
    mul,
    neg,
    or_,
    pow,
    sqr,
    sqrt,
    sub,
    switch,
    true_div,
)
from symdl.tensor.scalar_op import CAST, as_dtype, is_map

_HIGHEST_POWER = 6  # more multiplications would round worse than pow


@rule("algebra", mul, "fiu")
def times_one(x: Variable) -> Sides:
    """One is neutral."""
    return x * 1, x


@rule("algebra", mul, "fi")
def times_minus_one(x: Variable) -> Sides:
    """A change of sign needs no multiplication."""
    return x * -1, -x


@rule("algebra", add, "iu")
def plus_zero(x: Variable) -> Sides:
    """Zero is neutral for integers. For floats it is not: -0.0 + 0.0 is 0.0."""
    return x + 0, x


@rule("algebra", sub, "fiu")
def minus_zero(x: Variable) -> Sides:
    """Zero is neutral."""
    return x - 0, x


@rule("algebra", mul, "iu")
def times_zero(x: Variable) -> Sides:
    """Zero absorbs integers. It does not absorb NaN."""
    return x * 0, constant(0, ndim=x.ndim, dtype=x.dtype)


@rule("algebra", sub, "iu")
def minus_itself(x: Variable) -> Sides:
    """An integer cancels itself. An infinity does not."""
    return x - x, constant(0, ndim=x.ndim, dtype=x.dtype)


@rule("algebra", neg, "fiu")
def double_negation(x: Variable) -> Sides:
    """Two changes of sign cancel."""
    return neg(-x), x


@rule("algebra", invert, "biu")
def double_inversion(x: Variable) -> Sides:
    """Two inversions cancel."""
    return invert(~x), x


@rule("algebra", add, "fiu")
def plus_negative(x: Variable, y: Variable) -> Sides:
    """One operation instead of two."""
    return x + -y, x - y


@rule("algebra", sub, "fiu")
def minus_negative(x: Variable, y: Variable) -> Sides:
    """One operation instead of two."""
    return x - -y, x + y


@rule("algebra", mul, "fiu")
def negative_times_negative(x: Variable, y: Variable) -> Sides:
    """The signs cancel."""
    return -x * -y, x * y


@rule("algebra", mul, "fiu")
def times_itself(x: Variable) -> Sides:
    """One spelling, so that squares are shared."""
    return x * x, sqr(x)


@rule("algebra", sqr, "fiu")
def square_of_negative(x: Variable) -> Sides:
    """The sign drops out."""
    return sqr(-x), sqr(x)


@rule("algebra", sqr, "fiu")
def square_of_absolute(x: Variable) -> Sides:
    """The sign drops out."""
    return sqr(abs_(x)), sqr(x)


@rule("algebra", abs_, "fiu")
def absolute_of_absolute(x: Variable) -> Sides:
    """Once is enough."""
    return abs_(abs_(x)), abs_(x)


@rule("algebra", abs_, "fi")
def absolute_of_negative(x: Variable) -> Sides:
    """The sign drops out."""
    return abs_(-x), abs_(x)


@rule("algebra", pow)
def power_of_one_half(x: Variable) -> Sides:
    """A square root is one instruction."""
    return x**0.5, sqrt(x)


@rule("algebra", pow)
def power_of_minus_one_half(x: Variable) -> Sides:
    """A square root and a division are two instructions."""
    return x**-0.5, inv(sqrt(x))


@node_rule("algebra", pow)
def small_whole_power(node: Variable, shapes: Shapes) -> Variable | None:
    """A few multiplications cost less than pow."""
    x, n = node.inputs[0], constant_value(node.inputs[1])
    if n is None or n not in range(-2 if is_float(node) else 0, _HIGHEST_POWER + 1):
        return None
    if n < 0:
        return inv(x) ** -n
    if n < 2:
        return x if n else constant(1, ndim=x.ndim, dtype=x.dtype)
    return x ** (n - 1) * x if n % 2 else sqr(x ** type(n)(n // 2))


@node_rule("algebra", true_div)
def division_by_power_of_two(node: Variable, shapes: Shapes) -> Variable | None:
    """Its reciprocal is exact, and multiplying is faster."""
    divisor = constant_value(node.inputs[1])
    exact = divisor is not None and abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-100 < abs(divisor) < 2.0**100
    return node.inputs[0] * (1 / divisor) if exact else None


@node_rule("algebra", switch)
def settled_switch(node: Variable, shapes: Shapes) -> Variable | None:
    """The condition is known, or makes no difference."""
    condition, then, otherwise = node.inputs
    known = constant_value(condition)
    if known or then is otherwise:
        return then
    return None if known is None else otherwise


@node_rule("algebra", and_, or_)
def settled_logic(node: Variable, shapes: Shapes) -> Variable | None:
    """A known truth value is either neutral or decisive."""
    if node.dtype != "bool":
        return None
    for one, other in (node.inputs, node.inputs[::-1]):
        if one is other or (known := constant_value(one)) is not None:
            return other if one is other or known == is_map(node, and_) else one
    return None


def _is_exact(source: str, target: str) -> bool:
    rounds = source in INTEGERS and target in FLOATS and DTYPES[source].itemsize >= DTYPES[target].itemsize
    return bool(np.can_cast(source, target)) and not rounds


@node_rule("algebra", CAST, identity)
def needless_cast(node: Variable, shapes: Shapes) -> Variable | None:
    """A conversion that changes nothing, or follows one that lost nothing."""
    (x,) = node.inputs
    if x.dtype == node.dtype:
        return x
    same_kind = is_map(x, CAST) and (is_float(x) == is_float(x.inputs[0]) or is_float(node))
    return as_dtype(x.inputs[0], node.dtype) if same_kind and _is_exact(x.inputs[0].dtype, x.dtype) else None


@node_rule("algebra", P.Reduce)
def reduction_of_one_element(node: Variable, shapes: Shapes) -> Variable | None:
    """Axes of length 1 leave nothing to combine."""
    return node.inputs[0] if node.inputs[0].broadcastable == node.broadcastable else None
