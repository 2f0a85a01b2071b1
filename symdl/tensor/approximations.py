"""The generated code of the special functions that not every math library has.

Most are polynomials, fitted to SciPy's values when a routine is first compiled, and so run in vector lanes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr, apply, select

_NODES = 256  # far more than any degree, which averages out the rounding errors of the values
_SHIFT = 10  # from here on, the asymptotic series of polygamma is exact to rounding
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_FAR = 8.0  # where the Bessel functions turn to their asymptotic forms


def from_scipy(name: str, *arguments: Any) -> Any:
    import scipy.special

    return getattr(scipy.special, name)(*arguments)


def _power(base: Expr, exponent: int) -> Expr:
    return math.prod([base] * (exponent - 1), start=base)


def _horner(coefficients: Sequence[Any], x: Expr) -> Expr:
    *lower, highest = (E.const(float(c), x.dtype) for c in coefficients)
    return functools.reduce(lambda total, c: apply("fma", total, x, c), reversed(lower), highest)


def _fitted(function: Callable[[np.ndarray], np.ndarray], low: float, high: float, x: Expr) -> Expr:
    """`function(x)` between two bounds, as a polynomial of the degree that the dtype needs."""
    from scipy.fft import dct

    middle, radius = (high + low) / 2, (high - low) / 2
    values = function(middle + radius * np.cos(np.pi * (np.arange(_NODES) + 0.5) / _NODES))
    series = dct(values) / _NODES
    series[0] /= 2
    noise = np.abs(series[_NODES // 2 :]).max()
    negligible = np.abs(series) <= max(noise, np.finfo(x.dtype).eps / 4 * np.abs(values).max())
    degree = np.flatnonzero(negligible[:-1] & negligible[1:])[0]
    return _horner(
        np.polynomial.Chebyshev(series[: degree + 1]).convert(kind=np.polynomial.Polynomial).coef.tolist(),
        (x - middle) * (1 / radius),
    )


def _exp_of_square(x: Expr) -> Expr:
    """Squares the leading bits exactly, since exp would magnify any rounding."""
    leading = apply("rint", x * 64) * (1 / 64)
    return apply("exp", leading * leading) * apply("exp", (x - leading) * (x + leading))


def erfcx(x: Expr) -> Expr:
    near = 4 / (4 + abs(x))
    positive = near * _fitted(lambda t: from_scipy("erfcx", 4 / t - 4) / t, 0, 1, near)
    return select(x < 0, 2 * _exp_of_square(select(x < -30, -30, x)) - positive, positive)


def _inverse_erf(y: Expr, w: Expr) -> Expr:
    """erfinv(y), given also w = -log(1 - y*y), in which it is smooth up to the ends."""

    def ratio(w: np.ndarray) -> np.ndarray:
        y = np.sqrt(-np.expm1(-w))
        return np.where(w < 1, from_scipy("erfinv", y), from_scipy("erfcinv", np.exp(-w) / (1 + y))) / y

    def tail_ratio(u: np.ndarray) -> np.ndarray:
        w = u**-4
        x, y = np.sqrt(w), np.sqrt(-np.expm1(-w))
        for _ in range(20):  # solves erfc(x) = 1 - y in logarithms, as both sides may underflow
            x = np.sqrt(w + np.log((1 + y) * from_scipy("erfcx", x)))
        return x / (y * np.sqrt(w))

    tail = apply("sqrt", w) * _fitted(tail_ratio, 750**-0.25, 6**-0.25, 1 / apply("sqrt", apply("sqrt", w)))
    return y * select(w < 6, _fitted(ratio, 0, 6, w), select(apply("eq", w, math.inf), w, tail))


def erfinv(y: Expr) -> Expr:
    return _inverse_erf(y, -apply("log", (1 - y) * (1 + y)))


def erfcinv(q: Expr) -> Expr:
    return _inverse_erf(1 - q, -apply("log", q * (2 - q)))


def _with_parity(order: int, x: Expr, near: Expr, far: Expr) -> Expr:
    """A Bessel function, from its value over x**order near zero, and its value at abs(x) far from there."""
    return select(abs(x) < _FAR, near * x if order else near, select(x < 0, -far, far) if order else far)


def bessel_i(order: int, x: Expr) -> Expr:
    size, scaled = abs(x), functools.partial(from_scipy, f"i{order}e")
    decay = 4 / (4 + size)  # with this divided out, the values are of one magnitude, and so are their errors
    near = _fitted(lambda t: scaled((4 - 4 * t) / t) / (4 - 4 * t) ** order / t, 4 / (4 + _FAR), 1, decay)
    near = near * _power(decay, order + 1)
    far = _fitted(lambda t: scaled(1 / t) / np.sqrt(t), 0, 1 / _FAR, 1 / size) / apply("sqrt", size)
    root = apply("exp", size * 0.5)  # exp(size) would overflow before the result does
    return select(apply("eq", size, math.inf), x if order else size, _with_parity(order, x, near, far) * root * root)


def bessel_j(order: int, x: Expr) -> Expr:
    def envelope(t: np.ndarray) -> np.ndarray:
        return from_scipy("hankel1e", order, 1 / t) / np.sqrt(t)

    size = abs(x)
    near = _fitted(lambda z: from_scipy(f"j{order}", np.sqrt(z)) / np.sqrt(z) ** order, 0, _FAR**2, x * x)
    cosine = apply("cos", size) * _fitted(lambda t: envelope(t).real, 0, 1 / _FAR, 1 / size)
    sine = apply("sin", size) * _fitted(lambda t: envelope(t).imag, 0, 1 / _FAR, 1 / size)
    return _with_parity(order, x, near, (cosine - sine) / apply("sqrt", size))


def _positive_polygamma(n: int, x: Expr) -> Expr:
    r = 1 / (x + _SHIFT)
    terms = [b * math.factorial(2 * k + n - 1) / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    total = _power(r, n + 1) * (r * _horner(terms, r * r) + math.factorial(n) / 2)
    total = total + (_power(r, n) * math.factorial(n - 1) if n else -apply("log", x + _SHIFT))
    for k in reversed(range(_SHIFT)):
        total = total + _power(1 / (x + k), n + 1) * math.factorial(n)
    return total if n % 2 else -total


def polygamma(n: int, x: Expr) -> Expr:
    """The n-th derivative of psi. A negative argument is reflected."""
    in_cotangent = np.polynomial.Polynomial([0, math.pi])  # the n-th derivative of pi * cot(pi * x)
    for _ in range(n):
        in_cotangent = in_cotangent.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    turn = x - apply("rint", x)
    cotangent = apply("cos", turn * math.pi) / apply("sin", turn * math.pi)
    value = _positive_polygamma(n, select(x < 0, 1 - x, x))
    reflected = (-value if n % 2 else value) - _horner(in_cotangent.coef.tolist(), cotangent)
    return select(x < 0, reflected if n else select(apply("eq", turn, 0), math.nan, reflected), value)
