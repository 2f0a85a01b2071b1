"""The gamma, error and Bessel families of functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from symdl.graph import Variable
from symdl.graph.primitives import External, items
from symdl.graph.types import NullType
from symdl.tensor import approximations
from symdl.tensor.approximations import bessel_i, bessel_j, from_scipy
from symdl.tensor.creation import fill
from symdl.tensor.elementwise import add, eq, exp, log, maximum, sgn, sqr, switch
from symdl.tensor.external import Batched, Gradients, LibraryRoutine, Variables
from symdl.tensor.layout import dimshuffle, extents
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


def _null_gradient(order: Variable) -> Variable:
    return NullType("the order of a Bessel or incomplete gamma function has no gradient", order.type)()


def _order_and_argument(order: Any, x: Any) -> tuple[Variable, Variable]:
    """The argument has the shape of the result, and the order broadcasts against it."""
    order, x = (as_dtype(z, floating(z.dtype)) for z in in_common_dtype(order, x))
    return order, fill(order, x)


def _elementwise_batch(op: External, size: Variable, order: Batched, x: Batched) -> Variables:
    orders, stack = order.padded, x.stack(size)
    added = "x" * (stack.ndim - orders.ndim)
    return items(op(dimshuffle(orders, [0, *added, *range(1, orders.ndim)]), stack))


def _of_order(name: str, slope: Callable[[Variable, Variable], Variable]) -> LibraryRoutine:
    """A SciPy function of an order and an argument. Only the argument has a gradient."""
    return LibraryRoutine(
        name,
        partial(from_scipy, name),
        types=lambda order, x: [x.type],
        extents=lambda order, x: [extents(x)],
        gradient=lambda inputs, _, gradients: [_null_gradient(inputs[0]), gradients[0] * slope(*inputs)],
        batching=_elementwise_batch,
    )


def _gamma_density(k: Variable, x: Variable) -> Variable:
    return exp((k - 1) * log(switch(eq(k, 1), 1, x)) - x - gammaln(k))


def _iv_gradient(inputs: Variables, results: Variables, gradients: Gradients) -> Gradients:
    (v, x), (of_value, of_scaled) = inputs, gradients
    slope, scaled_slope = ((below + above) / 2 for below, above in zip(IV(v - 1, x), IV(v + 1, x)))
    parts = [] if of_value is None else [of_value * slope]
    if of_scaled is not None:
        parts.append(of_scaled * (scaled_slope - sgn(x) * results[1]))
    return [_null_gradient(v), add(*parts)]


# Its second result is the first times exp(-abs(x)), from which the stability rules take its logarithm.
IV = LibraryRoutine(
    "iv",
    lambda v, x: (from_scipy("iv", v, x), from_scipy("ive", v, x)),
    types=lambda v, x: [x.type, x.type],
    extents=lambda v, x: [extents(x), extents(x)],
    gradient=_iv_gradient,
    batching=_elementwise_batch,
)
JV = _of_order("jv", lambda v, x: (jv(v - 1, x) - jv(v + 1, x)) / 2)
GAMMAINC = _of_order("gammainc", _gamma_density)
GAMMAINCC = _of_order("gammaincc", lambda k, x: -_gamma_density(k, x))


def iv(v: Any, x: Any) -> Variable:
    """The modified Bessel function of the first kind, of real order."""
    return IV(*_order_and_argument(v, x))[0]


def jv(v: Any, x: Any) -> Variable:
    """The Bessel function of the first kind, of real order."""
    return JV(*_order_and_argument(v, x))[0]


def gammainc(k: Any, x: Any) -> Variable:
    """The regularised lower incomplete gamma function."""
    return GAMMAINC(*_order_and_argument(k, x))[0]


def gammaincc(k: Any, x: Any) -> Variable:
    """The regularised upper incomplete gamma function."""
    return GAMMAINCC(*_order_and_argument(k, x))[0]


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
