"""Recognises forms that can be written in many ways."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symdl.graph import Constant, Variable
from symdl.graph import primitives as P
from symdl.rewrite.patterns import are_alike, behind_views
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import is_float
from symdl.tensor.elementwise import add, mul, neg, pow, sqr, sub, true_div
from symdl.tensor.scalar_op import CAST, ScalarOp, is_map


class Affine(NamedTuple):
    """offset + scale * core"""

    offset: float
    scale: float
    core: Variable

    def times(self, factor: float, plus: float = 0) -> Affine:
        return Affine(self.offset * factor + plus, self.scale * factor, self.core)


def as_affine(x: Variable, depth: int = 4) -> Affine:
    """`x` with the constants that it adds and multiplies by taken off."""
    if depth and is_map(x, neg):
        return as_affine(x.inputs[0], depth - 1).times(-1)
    if not (depth and isinstance(x.op, P.Map) and x.op.scalar in (add, sub, mul, true_div)):
        return Affine(0, 1, x)
    scalar, (left, right) = x.op.scalar, map(constant_value, x.inputs)
    number = left if right is None else right
    if number is None or (scalar is true_div and not right):
        return Affine(0, 1, x)
    inner = as_affine(x.inputs[1 if right is None else 0], depth - 1)
    if scalar in (mul, true_div):
        return inner.times(number if scalar is mul else 1 / number)
    if scalar is add:
        return inner.times(1, number)
    return inner.times(-1, number) if right is None else inner.times(1, -number)


def is_positive(x: Variable) -> bool:
    """Whether it is a positive constant, or a number of elements."""
    x, _ = behind_views(x)
    if is_map(x, CAST) and not is_float(x.inputs[0]):
        x, _ = behind_views(x.inputs[0])
        while is_map(x, mul) and isinstance(x.inputs[1].op, P.Size):
            x = x.inputs[0]
    return isinstance(x.op, P.Size) or (isinstance(x, Constant) and not x.is_adjustable and bool(np.all(x.data > 0)))


def argument_of(function: ScalarOp, x: Variable) -> Variable | None:
    """The z for which `x` is `function(z)`, even behind views."""
    source, show = behind_views(x)
    return show(source.inputs[0]) if is_map(source, function) else None


def as_power(x: Variable) -> tuple[Variable, float]:
    """A base and a constant exponent, which may be 1."""
    if is_map(x, sqr) or (is_map(x, mul) and are_alike(*x.inputs)):
        return x.inputs[0], 2
    if is_map(x, pow) and (exponent := constant_value(x.inputs[1])) is not None:
        return x.inputs[0], exponent
    return x, 1


def reduction_in_place(x: Variable) -> Variable | None:
    """What `x` shows, if it only drops axes of length 1 and puts them back."""
    order: list[int | None] = list(range(x.ndim))
    while isinstance(x.op, P.DimShuffle):
        order = [None if axis is None else x.op.order[axis] for axis in order]
        x = x.inputs[0]
    in_place = len(order) == x.ndim and all(flag or order[axis] == axis for axis, flag in enumerate(x.broadcastable))
    return x if in_place else None
