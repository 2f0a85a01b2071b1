"""The other elementary functions, built on those of `vector_math` and as accurate."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from symdl.codegen.cpu import coefficients as fits
from symdl.codegen.cpu import vector_math as base
from symdl.codegen.cpu.vector_math import PI, fma, horner, or_libm, pieces
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr, apply, select

_LOG10_E = Fraction("0.434294481903251827651128918916605082294397005803666566114454")


def _signed(magnitude: Expr, x: Expr) -> Expr:
    return apply("copysign", magnitude, x)


def _odd_series(table: Mapping[str, Sequence[float]], x: Expr, z: Expr) -> Expr:
    return fma(x * z, horner(table, z), x)


def _subtracted_from(turn: Fraction, angle: Expr) -> Expr:
    high, low = pieces(turn, angle.dtype, 2)
    return high - (angle - low)


def exp2(x: Expr) -> Expr:
    limit = base.exp_limit(x.dtype) / math.log(2)
    x = base.clamp(x, -limit, limit)
    n = base.round_product(x, 1)
    return apply("scale", base.small_exp((x - n) * math.log(2)), n)


def log2(x: Expr) -> Expr:
    k, m = base.split_exponent(x)
    value = fma(base.small_log1p(m - 1, fits.LOG), 1 / math.log(2), k)
    return or_libm("log2", base.is_positive_and_normal(x), value, x)


def log10(x: Expr) -> Expr:
    """With twice the digits, so that powers of ten come out whole."""
    if x.dtype == "float32":
        value = E.cast(base.ordinary_log(E.cast(x, "float64")) * float(_LOG10_E), x.dtype)
    else:
        (high, low), (factor, factor_low) = base.double_length_log(x), pieces(_LOG10_E, x.dtype, 2)
        value = fma(high, factor, fma(high, factor_low, low * factor))
    return or_libm("log10", base.is_positive_and_normal(x), value, x)


def _is_moderate(x: Expr) -> Expr:
    return abs(x) < math.log(float(np.finfo(x.dtype).max)) - 1


def sinh(x: Expr) -> Expr:
    grown = base.expm1(abs(x))
    return or_libm("sinh", _is_moderate(x), _signed((grown + grown / (grown + 1)) * 0.5, x), x)


def cosh(x: Expr) -> Expr:
    grown = base.exp(abs(x))
    return or_libm("cosh", _is_moderate(x), fma(grown, 0.5, 0.5 / grown), x)


def tan(x: Expr) -> Expr:
    quarter_turns = base.round_product(x, 2 / math.pi)
    r = base.remainder(x, quarter_turns, PI / 2, 3)
    near = _odd_series(fits.TAN, r, r * r)
    is_even = apply("eq", base.round_product(quarter_turns, 0.5) * 2, quarter_turns)
    return base.or_libm_if_huge("tan", select(apply("eq", x, 0), x, select(is_even, near, -1 / near)), x)


def _angle(rise: Expr, run: Expr) -> Expr:
    """In the first quadrant."""
    is_steep = rise > run
    slope = select(is_steep, run, rise) / select(is_steep, rise, run)
    angle = _odd_series(fits.ATAN, slope, slope * slope)
    return select(is_steep, _subtracted_from(PI / 2, angle), angle)


def atan(x: Expr) -> Expr:
    return _signed(_angle(abs(x), E.const(1, x.dtype)), x)


def atan2(y: Expr, x: Expr) -> Expr:
    angle, size = _angle(abs(y), abs(x)), abs(y) + abs(x)
    value = _signed(select(x < 0, _subtracted_from(PI, angle), angle), y)
    return or_libm("atan2", (size > 0) & (size < math.inf), value, y, x)


def _small_arcsine(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| is over one half, and the arcsine of |x|, or if so of sqrt((1 - |x|) / 2)."""
    is_far = abs(x) > 0.5
    z = select(is_far, (1 - abs(x)) * 0.5, x * x)
    return is_far, _odd_series(fits.ASIN, select(is_far, apply("sqrt", z), abs(x)), z)


def asin(x: Expr) -> Expr:
    is_far, angle = _small_arcsine(x)
    return _signed(select(is_far, _subtracted_from(PI / 2, angle * 2), angle), x)


def acos(x: Expr) -> Expr:
    is_far, angle = _small_arcsine(x)
    far = select(x < 0, _subtracted_from(PI, angle * 2), angle * 2)
    return select(is_far, far, _subtracted_from(PI / 2, _signed(angle, x)))


def asinh(x: Expr) -> Expr:
    grown = abs(x) + x * x / (1 + apply("sqrt", fma(x, x, 1)))
    return or_libm("asinh", abs(x) < 2.0**60, _signed(base.ordinary_log1p(grown), x), x)


def acosh(x: Expr) -> Expr:
    above = x - 1
    grown = above + apply("sqrt", fma(above, above, above * 2))
    return or_libm("acosh", (x >= 1) & (x < 2.0**60), base.ordinary_log1p(grown), x)


def atanh(x: Expr) -> Expr:
    return or_libm("atanh", abs(x) < 1, _signed(base.ordinary_log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x), x)


INLINE: dict[str, Callable[..., Expr]] = base.INLINE | {
    function.__name__: function
    for function in (exp2, log2, log10, sinh, cosh, tan, atan, atan2, asin, acos, asinh, acosh, atanh)
}
# A first operand of zero, which is what idle lanes hold, would send these to libm.
SLOW_AT_ZERO = frozenset({"log", "log2", "log10", "acosh", "pow", "atan2"})
