"""The gamma, error and Bessel families of functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from symdl.graph import Variable
from symdl.graph.primitives import Item
from symdl.tensor import approximations
from symdl.tensor.approximations import bessel_i, bessel_j, from_scipy
from symdl.tensor.creation import fill
from symdl.tensor.elementwise import add, eq, exp, log, maximum, sgn, sqr, switch
from symdl.tensor.external import computed_by, several_computed_by
from symdl.tensor.layout import extents
from symdl.tensor.scalar_op import ScalarOp, as_dtype, builtin, floating, in_common_dtype

_HALF_ROOT_PI = math.sqrt(math.pi) / 2
_FRACTION_TERMS = {"float32": 10, "float64": 32}


def _special(name: str, derivative: Callable[..., Any], native: Any) -> ScalarOp:
    return builtin(name, floating, partial(from_scipy, name), derivative, native)


@cache
def polygamma_op(n: int) -> ScalarOp:
    """The n-th derivative of `psi`."""
    return builtin(
        ("psi", "tri_gamma")[n] if n < 2 else f"polygamma{n}",
        floating,
        partial(from_scipy, "polygamma", n),
        lambda x, y: polygamma_op(n + 1)(x),
        partial(approximations.polygamma, n),
    )


def erfcx_decay(x: Variable) -> Variable:
    """Minus the slope of log(erfcx(x)). For large x the difference cancels, and Laplace's continued fraction serves."""
    tail = far = maximum(x, 3)
    for k in range(_FRACTION_TERMS[x.dtype], 1, -1):
        tail = far + k / 2 / tail
    return switch(x > 3, 1 / tail, 1 / _HALF_ROOT_PI / erfcx(x) - 2 * x)


def _over_argument(y: Variable, x: Variable) -> Variable:
    """y / x for a Bessel function of order one, with its limit at zero."""
    return switch(eq(x, 0), 0.5, y / x)


psi, tri_gamma = polygamma_op(0), polygamma_op(1)
gamma = _special("gamma", lambda x, y: y * psi(x), "tgamma")
gammaln = _special("gammaln", lambda x, y: psi(x), "lgamma")
erfcx: ScalarOp = _special("erfcx", lambda x, y: -y * erfcx_decay(x), approximations.erfcx)
erfinv = _special("erfinv", lambda x, y: exp(sqr(y)) * _HALF_ROOT_PI, approximations.erfinv)
erfcinv = _special("erfcinv", lambda x, y: exp(sqr(y)) * -_HALF_ROOT_PI, approximations.erfcinv)
i0: ScalarOp = _special("i0", lambda x, y: i1(x), partial(bessel_i, 0))
i1: ScalarOp = _special("i1", lambda x, y: i0(x) - _over_argument(y, x), partial(bessel_i, 1))
j0: ScalarOp = _special("j0", lambda x, y: -j1(x), partial(bessel_j, 0))
j1: ScalarOp = _special("j1", lambda x, y: j0(x) - _over_argument(y, x), partial(bessel_j, 1))

Slope = Callable[[Variable, Variable], Variable]


def _null_gradient(order: Variable) -> Variable:
    from symdl.transforms.overrides import NullType  # which is built on this package

    return NullType("the order of a Bessel or incomplete gamma function has no gradient", order.type)()


def _by_argument(slope: Slope, inputs: Sequence[Variable], _: Any, gradients: Sequence[Variable]) -> list[Any]:
    return [_null_gradient(inputs[0]), gradients[0] * slope(*inputs)]


def _order_and_argument(order: Any, x: Any) -> tuple[Variable, Variable]:
    order, x = (as_dtype(z, floating(z.dtype)) for z in in_common_dtype(order, x))
    return order, fill(order, x)


def _of_order(name: str, slope: Slope, order: Any, x: Any) -> Variable:
    """A SciPy function of an order and an argument. Only the argument has a gradient."""
    order, x = _order_and_argument(order, x)
    return computed_by(name, partial(from_scipy, name), [order, x], x.type, extents(x), partial(_by_argument, slope))


def _iv_slope(v: Variable, x: Variable) -> Variable:
    return (iv(v - 1, x) + iv(v + 1, x)) / 2


def _jv_slope(v: Variable, x: Variable) -> Variable:
    return (jv(v - 1, x) - jv(v + 1, x)) / 2


def _gamma_density(sign: int, k: Variable, x: Variable) -> Variable:
    return sign * exp((k - 1) * log(switch(eq(k, 1), 1, x)) - x - gammaln(k))


def _iv_and_scaled(v: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
    return [from_scipy("iv", v, x), from_scipy("ive", v, x)]


def _iv_gradient(inputs: Sequence[Variable], results: Any, gradients: Sequence[Variable | None]) -> list[Any]:
    (v, x), (of_value, of_scaled) = inputs, gradients
    parts = [] if of_value is None else [of_value * _iv_slope(v, x)]
    if of_scaled is not None:
        parts.append(of_scaled * ((_iv_pair(v - 1, x)[1] + _iv_pair(v + 1, x)[1]) / 2 - sgn(x) * results[1]))
    return [_null_gradient(v), add(*parts)]


def _iv_pair(v: Any, x: Any) -> list[Variable]:
    """The function, and the same times exp(-abs(x)), from which its logarithm is taken."""
    v, x = _order_and_argument(v, x)
    return several_computed_by("iv", _iv_and_scaled, [v, x], [x.type] * 2, _iv_gradient, [extents(x)] * 2)


def is_iv(x: Variable) -> bool:
    return x.op == Item(0) and getattr(x.inputs[0].op, "gradient", None) is _iv_gradient


def iv(v: Any, x: Any) -> Variable:
    """The modified Bessel function of the first kind, of real order."""
    return _iv_pair(v, x)[0]


def jv(v: Any, x: Any) -> Variable:
    """The Bessel function of the first kind, of real order."""
    return _of_order("jv", _jv_slope, v, x)


def gammainc(k: Any, x: Any) -> Variable:
    """The regularised lower incomplete gamma function."""
    return _of_order("gammainc", partial(_gamma_density, 1), k, x)


def gammaincc(k: Any, x: Any) -> Variable:
    """The regularised upper incomplete gamma function."""
    return _of_order("gammaincc", partial(_gamma_density, -1), k, x)


def gammal(k: Any, x: Any) -> Variable:
    """The lower incomplete gamma function."""
    k, x = in_common_dtype(k, x)
    return gammainc(k, x) * gamma(k)


def gammau(k: Any, x: Any) -> Variable:
    """The upper incomplete gamma function."""
    k, x = in_common_dtype(k, x)
    return gammaincc(k, x) * gamma(k)


def chi2sf(x: Any, k: Any) -> Variable:
    """The chance that a chi-squared variable with `k` degrees of freedom exceeds `x`."""
    x, k = (as_dtype(z, floating(z.dtype)) for z in in_common_dtype(x, k))
    return gammaincc(k / 2, maximum(x, 0) / 2)
