"""Scalar functions that every target builds from simpler operations, unless it has them itself."""

from __future__ import annotations

from collections.abc import Callable

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import SIGNED, as_wide_as
from symdl.codegen.ir.expr import Expr, apply, select


def bits(x: Expr) -> Expr:
    return E.bitcast(x, as_wide_as(x.dtype, "u"))


def _sign_bit(dtype: str) -> int:
    return 1 << 8 * E.itemsize(dtype) - 1


def absolute(x: Expr) -> Expr:
    if E.is_float(x.dtype):
        return E.bitcast(bits(x) & _sign_bit(x.dtype) - 1, x.dtype)
    return select(x < 0, -x, x)


def copysign(magnitude: Expr, sign: Expr) -> Expr:
    return E.bitcast(bits(abs(magnitude)) | bits(sign) & _sign_bit(sign.dtype), sign.dtype)


def _keeping_nan(choose: str, a: Expr, b: Expr) -> Expr:
    return select(apply("ne", a, a), a, apply(choose, a, b)) if E.is_float(a.dtype) else DEFINITIONS[choose](a, b)


def divide_down(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded toward minus infinity, and its remainder. Never traps."""
    if E.is_float(a.dtype):
        rest = apply("fmod", a, b)
        quotient = (a - rest) / b  # a whole number but for rounding, which a / b need not be
    else:
        minus_one = apply("eq", b, -1) if a.dtype in SIGNED else E.FALSE
        divisor = select(apply("eq", b, 0) | minus_one, 1, b)
        quotient = apply("quot", a, divisor)
        rest = a - quotient * divisor
        quotient = select(minus_one, -a, quotient)
    overshot = apply("ne", rest, 0) & ((rest < 0) ^ (b < 0))
    quotient, rest = select(overshot, quotient - 1, quotient), select(overshot, rest + b, rest)
    if E.is_float(a.dtype):
        quotient = select(apply("eq", b, 0), a / b, copysign(apply("rint", quotient), a / b))
        rest = copysign(rest, b)
    return quotient, rest


def integer_power(base: Expr, exponent: Expr) -> Expr:
    dtype, unsigned = base.dtype, as_wide_as(base.dtype, "u")
    base, exponent = E.cast(base, unsigned), E.cast(exponent, unsigned)
    total = E.const(1, base.dtype)
    for bit in range(8 * E.itemsize(dtype)):
        total = select(apply("ne", exponent & 1 << bit, 0), total * base, total)
        base = base * base
    return E.cast(total, dtype)


def sigmoid(x: Expr) -> Expr:
    small = apply("exp", -abs(x))
    return select(x < 0, small, 1) / (1 + small)


DEFINITIONS: dict[str, Callable[..., Expr]] = {
    "abs": absolute,
    "copysign": copysign,
    "fma": lambda a, b, c: a * b + c,
    "maximum": lambda a, b: _keeping_nan("larger", a, b),
    "minimum": lambda a, b: _keeping_nan("smaller", a, b),
    "larger": lambda a, b: select(a > b, a, b),  # these two give b if either is NaN
    "smaller": lambda a, b: select(a < b, a, b),
    "floordiv": lambda a, b: divide_down(a, b)[0],
    "mod": lambda a, b: divide_down(a, b)[1],
    "integer_power": integer_power,
    "sigmoid": sigmoid,
    "softplus": lambda x: apply("larger", 0, x) + apply("log1p", apply("exp", -abs(x))),
}
