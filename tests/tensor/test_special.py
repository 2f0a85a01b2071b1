"""The special functions over their whole range, against SciPy."""

from functools import partial

import mpmath
import numpy as np
import pytest
import scipy.special
import scipy.stats

import symdl
import symdl.tensor as T
from symdl.errors import NullTypeGradError
from symdl.tensor.special import polygamma_op

_rng = np.random.default_rng(0)
_TINY = 10 ** _rng.uniform(-30, 0, 300)
_WIDE = np.concatenate([_rng.uniform(-30, 30, 1500), _TINY, -_TINY, 10 ** _rng.uniform(0, 6, 300), [0, 8, np.nan]])
_UNIT = np.concatenate([_rng.uniform(-1, 1, 1500), _TINY, 1 - _TINY, _TINY**10, [0, 1, -1, 2, 3, np.nan]])


@np.vectorize
def exact_psi(x):
    """SciPy loses digits near the poles."""
    return float(mpmath.digamma(x)) if np.isfinite(x) and x % 1 else scipy.special.psi(x)


# Each function, its reference, its arguments, and the size below which its error is absolute: it has zeros.
FUNCTIONS = {
    "gamma": (T.gamma, scipy.special.gamma, _WIDE, 0),
    "gammaln": (T.gammaln, scipy.special.gammaln, _WIDE, 1),
    "psi": (T.psi, exact_psi, [*_WIDE[::4], 0, -3, np.inf], 1),
    "tri_gamma": (T.tri_gamma, partial(scipy.special.polygamma, 1), [*_WIDE, np.inf], 0),
    "polygamma3": (polygamma_op(3), partial(scipy.special.polygamma, 3), _WIDE, 0),
    "erfcx": (T.erfcx, scipy.special.erfcx, [*_WIDE[_WIDE > -5], -30, np.inf, -np.inf, np.nan], 0),
    "erfinv": (T.erfinv, scipy.special.erfinv, _UNIT, 0),
    "erfcinv": (T.erfcinv, scipy.special.erfcinv, [*_UNIT, *(1 + _UNIT)], 0),
    "i0": (T.i0, scipy.special.i0, _WIDE[~(_WIDE > 700)], 0),
    "i1": (T.i1, scipy.special.i1, _WIDE[~(_WIDE > 700)], 0),
    "j0": (T.j0, partial(scipy.special.jv, 0), _WIDE, 1),
    "j1": (T.j1, partial(scipy.special.jv, 1), _WIDE, 1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(name):
    function, reference, points, floor = FUNCTIONS[name]
    inputs = [T.dvector(), T.fvector()]
    values = [np.array(points, x.dtype) for x in inputs]
    for value, result in zip(values, symdl.function(inputs, [function(x) for x in inputs])(*values)):
        with np.errstate(all="ignore"):
            wanted = reference(value.astype("float64")).astype(value.dtype)
        tolerance = 32 * np.finfo(value.dtype).eps
        np.testing.assert_allclose(result, wanted, tolerance, tolerance * floor + np.finfo(value.dtype).tiny)


def test_functions_of_two_arguments_broadcast(mode):
    k, x = T.dcol(), T.dvector()
    orders, points = np.array([[0.5], [1], [7]]), np.array([0, 0.3, 4, 20])
    outputs = [T.gammal(k, x), T.gammau(k, x), T.chi2sf(x - 1, k), T.iv(k, 2), T.xlogx.xlogx(x)]
    wanted = [
        scipy.special.gammainc(orders, points) * scipy.special.gamma(orders),
        scipy.special.gammaincc(orders, points) * scipy.special.gamma(orders),
        scipy.stats.chi2.sf(points - 1, orders),
        scipy.special.iv(orders, 2),
        scipy.special.xlogy(points, points),
    ]
    for result, expected in zip(symdl.function([k, x], outputs)(orders, points), wanted):
        np.testing.assert_allclose(result, expected, rtol=1e-13, strict=True)


def test_only_the_argument_has_a_gradient():
    k, x = T.dscalar(), T.dvector()
    slope = T.grad(T.gammainc(k, x).sum(), x)
    np.testing.assert_allclose(slope.eval({k: 1, x: [0, 2]}), scipy.stats.gamma.pdf([0, 2], 1))
    np.testing.assert_allclose(T.grad(slope.sum(), x).eval({k: 1, x: [0, 2]}), -np.exp([0, -2]))
    with pytest.raises(NullTypeGradError, match="the order of a Bessel"):
        T.grad(T.jv(k, x).sum(), k)


def test_bessel_slopes_at_zero():
    x = T.dscalar()
    assert T.grad(T.i1(x) + T.j1(x) + T.i0(x) + T.j0(x), x).eval({x: 0}) == pytest.approx(1)
