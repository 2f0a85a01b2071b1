"""exp, log and their kin as plain arithmetic, so that they inline and vectorise.

Each relies on a true fused multiply-add. Arguments that are both rare and awkward go to libm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from symdl.codegen.cpu import coefficients as fits
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr, Operand, apply, select
from symdl.codegen.ir.functions import bits

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944")


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return apply("fma", a, b, c)


def pieces(value: Fraction, dtype: str, count: int) -> list[float]:
    """Floats of falling size that add up to `value`."""
    found: list[float] = []
    for _ in range(count):
        found.append(E.const(float(value - sum(map(Fraction, found))), dtype).param)
    return found


def horner(table: Mapping[str, Sequence[float]], x: Expr) -> Expr:
    total = E.const(table[x.dtype][0], x.dtype)
    for coefficient in table[x.dtype][1:]:
        total = fma(total, x, coefficient)
    return total


def or_libm(name: str, ordinary: Expr, value: Expr, *args: Expr) -> Expr:
    return E.intern("rare", value.dtype, (~ordinary, value, *args), name)


def _mantissa_bits(dtype: str) -> int:
    return int(np.finfo(dtype).nmant)


def _bias(dtype: str) -> int:
    return int(np.finfo(dtype).maxexp) - 1


def _rounder(dtype: str) -> float:
    """Adding this rounds a small number to a whole one, which lands in the low bits of the sum."""
    return 1.5 * 2.0 ** _mantissa_bits(dtype)


def round_product(x: Expr, factor: float) -> Expr:
    return fma(x, factor, _rounder(x.dtype)) - _rounder(x.dtype)


def _power_of_two(n: Expr) -> Expr:
    return E.bitcast(bits(n + (_rounder(n.dtype) + _bias(n.dtype))) << _mantissa_bits(n.dtype), n.dtype)


def scale(x: Expr, n: Expr) -> Expr:
    """x * 2**n, in two steps so that subnormal and huge results come out right."""
    half = round_product(n, 0.5)
    return x * _power_of_two(half) * _power_of_two(n - half)


def clamp(x: Expr, low: float, high: float) -> Expr:
    return apply("smaller", high, apply("larger", low, x))


def remainder(x: Expr, n: Expr, period: Fraction, count: int) -> Expr:
    """x - n * period, by Cody and Waite's reduction with `count` pieces."""
    for piece in pieces(period, x.dtype, count):
        x = fma(n, -piece, x)
    return x


def _reduce_by_ln2(x: Expr) -> tuple[Expr, Expr]:
    n = round_product(x, 1 / math.log(2))
    return n, remainder(x, n, _LN2, 2)


def exp_limit(dtype: str) -> float:
    """Beyond this, in either direction, exp is zero or infinite."""
    return (_bias(dtype) + _mantissa_bits(dtype) + 2) * math.log(2)


def small_exp(r: Expr) -> Expr:
    return fma(fma(horner(fits.EXP, r), r, 1), r, 1)


def _small_expm1(r: Expr) -> Expr:
    return fma(horner(fits.EXP, r), r * r, r)


def exp(x: Expr) -> Expr:
    n, r = _reduce_by_ln2(clamp(x, -exp_limit(x.dtype), exp_limit(x.dtype)))
    return apply("scale", small_exp(r), n)


def exp_of_negative(x: Expr) -> Expr:
    n, r = _reduce_by_ln2(apply("larger", -exp_limit(x.dtype), x))
    return apply("scale", small_exp(r), n)


def expm1(x: Expr) -> Expr:
    n, r = _reduce_by_ln2(clamp(x, -45, (_bias(x.dtype) + 1.3) * math.log(2)))
    half = _power_of_two(n - 1)  # 2**n itself may overflow where the result does not
    return select(abs(x) < float(np.finfo(x.dtype).eps) / 4, x, fma(_small_expm1(r), half, half - 0.5) * 2)


def tanh(x: Expr) -> Expr:
    n, r = _reduce_by_ln2(apply("smaller", 20, abs(x)) * 2)
    power = _power_of_two(n)
    grown = fma(_small_expm1(r), power, power - 1)
    return apply("copysign", grown / (grown + 2), x)


def sigmoid(x: Expr) -> Expr:
    small = exp_of_negative(-abs(x))
    return select(x < 0, small, 1) / (1 + small)


def small_log1p(f: Expr, table: Mapping[str, Sequence[float]]) -> Expr:
    s = f / (2 + f)
    z = s * s
    return fma(s, fma(z, horner(table, z), -f), f)


def softplus(x: Expr) -> Expr:
    return apply("larger", 0, x) + small_log1p(exp_of_negative(-abs(x)), fits.LOG_WIDE)


def split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """k and m with x = m * 2**k and m within a factor of sqrt(2) of one."""
    dtype, shift = x.dtype, _mantissa_bits(x.dtype)
    one, low = bits(E.const(1, dtype)), bits(E.const(math.sqrt(0.5), dtype))
    moved = bits(x) + (one - low)
    k = E.bitcast(moved >> shift | bits(E.const(2.0**shift, dtype)), dtype) - (2.0**shift + _bias(dtype))
    return k, E.bitcast((moved & (1 << shift) - 1) + low, dtype)


def _plus_ln2_times(k: Expr, rest: Expr) -> Expr:
    high, low = pieces(_LN2, k.dtype, 2)
    return fma(k, high, fma(k, low, rest))


def is_positive_and_normal(x: Expr) -> Expr:
    return (x >= float(np.finfo(x.dtype).tiny)) & (x < math.inf)


def ordinary_log(x: Expr) -> Expr:
    k, m = split_exponent(x)
    return _plus_ln2_times(k, small_log1p(m - 1, fits.LOG))


def log(x: Expr) -> Expr:
    return or_libm("log", is_positive_and_normal(x), ordinary_log(x), x)


def ordinary_log1p(x: Expr) -> Expr:
    k, _ = split_exponent(1 + x)
    shrink = _power_of_two(-k)
    return _plus_ln2_times(k, small_log1p(fma(x, shrink, shrink - 1), fits.LOG))


def log1p(x: Expr) -> Expr:
    return or_libm("log1p", (x > -1) & (x < 2.0**100), apply("copysign", ordinary_log1p(x), x), x)


def or_libm_if_huge(name: str, value: Expr, angle: Expr) -> Expr:
    """Three pieces of pi are enough to take whole turns out of any other angle.

    A huge float64 goes by way of long double: glibc's plain functions lose up to four digits near their zeros there.
    """
    is_reducible = abs(angle) < 2.0 ** (_mantissa_bits(angle.dtype) // 2 + 4)
    return or_libm(name + "l" if angle.dtype == "float64" else name, is_reducible, value, angle)


def _wave(name: str, x: Expr) -> Expr:
    """Brings x within a quarter turn of a zero of the function, where it is a signed sine."""
    dtype, rounder = x.dtype, _rounder(x.dtype)
    rounded = fma(x, 1 / math.pi, rounder) if name == "sin" else fma(x, 1 / math.pi, 0.5) + rounder
    half_turns = rounded - rounder if name == "sin" else rounded - rounder - 0.5
    r = remainder(x, half_turns, PI, 3)
    z = r * r
    sine = fma(r * z, horner(fits.SIN, z), r)
    value = E.bitcast(bits(sine) ^ bits(rounded) << 8 * E.itemsize(dtype) - 1, dtype)
    if name == "sin":
        value = select(apply("eq", x, 0), x, value)
    return or_libm_if_huge(name, value, x)


def erf(x: Expr) -> Expr:
    a = apply("smaller", {"float32": 4, "float64": 6}[x.dtype], abs(x))
    near = fma(horner(fits.ERF, a * a), a, a)
    far = 1 - exp_of_negative(fma(a, -a, horner(fits.ERFC, a - 2.5)))
    return apply("copysign", select(a < 1, near, far), x)


def erfc(x: Expr) -> Expr:
    a = apply("smaller", {"float32": 10.25, "float64": 28}[x.dtype], abs(x))
    inverse = 1 / (a + 2)
    fitted = horner(fits.ERFCX, fma(a, inverse, -0.5))
    scaled = fitted * inverse
    scaled_low = fma(scaled, -2, fma(scaled, -a, fitted)) * inverse
    square, square_low = _exact_product(a, a)  # exp would magnify its rounding
    tail = exp_of_negative(-square) * (scaled + fma(scaled, -square_low, scaled_low))
    return select(x < 0, 2 - tail, tail)


def _exact_product(a: Expr, b: Operand) -> tuple[Expr, Expr]:
    rounded = a * b
    return rounded, fma(a, b, -rounded)


def _exact_sum(large: Expr, small: Expr) -> tuple[Expr, Expr]:
    rounded = large + small
    return rounded, large - rounded + small


def double_length_log(x: Expr) -> tuple[Expr, Expr]:
    """log(x) as a sum of two floats: pow multiplies its error by up to 745."""
    k, m = split_exponent(x)
    f = m - 1
    below, below_low = _exact_sum(E.const(2, x.dtype), f)
    inverse = 1 / below
    s = f * inverse
    s_low = fma(-s, below_low, fma(-s, below, f)) * inverse
    z, z_low = _exact_product(s, s)
    cube, cube_low = _exact_product(z, s)
    two_thirds, two_thirds_low = pieces(Fraction(2, 3), x.dtype, 2)
    third, low = _exact_product(cube, two_thirds)
    low = fma(fma(z_low, s, cube_low), two_thirds, low) + cube * fma(z, horner(fits.LOG_TAIL, z), two_thirds_low)
    low = fma(s_low, fma(z, fma(z, 2, 2), 2), low)
    ln2, ln2_low = pieces(_LN2, x.dtype, 2)
    octaves, octaves_low = _exact_product(k, ln2)
    series, series_low = _exact_sum(s * 2, third)
    total, total_low = _exact_sum(octaves, series)
    return _exact_sum(total, total_low + series_low + low + fma(k, ln2_low, octaves_low))


def power(x: Expr, y: Expr) -> Expr:
    if x.dtype == "float32":
        value = E.cast(exp(E.cast(y, "float64") * ordinary_log(E.cast(x, "float64"))), x.dtype)
        return or_libm("pow", is_positive_and_normal(x) & (abs(y) < math.inf), value, x, y)
    high, low = double_length_log(x)
    exponent, exponent_low = _exact_product(high, y)
    n, r = _reduce_by_ln2(exponent)
    value = apply("scale", small_exp(r + fma(low, y, exponent_low)), n)
    return or_libm("pow", is_positive_and_normal(x) & (abs(exponent) < exp_limit(x.dtype)), value, x, y)


INLINE: dict[str, Callable[..., Expr]] = {
    **{function.__name__: function for function in (scale, exp, expm1, tanh, sigmoid, softplus, log, log1p, erf)},
    "erfc": erfc,
    "sin": lambda x: _wave("sin", x),
    "cos": lambda x: _wave("cos", x),
    "pow": power,
}
