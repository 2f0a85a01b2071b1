"""Gradients at and beside the points where a formula, or its derivative, is not finite or not unique."""

import numpy as np
import pytest
import scipy.special
from numpy import inf, nan
from numpy.testing import assert_array_equal

import symdl
import symdl.tensor as T
from symdl.ifelse import ifelse
from symdl.tensor.signal.pool import pool_2d
from tests.support.formulas import assert_all_close, computed, gradients_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_a_guarded_logarithm_has_a_finite_gradient(mode):
    def guarded(x):
        twice = T.log(T.stack([x, x]))
        branches = [twice.mean(0), twice.max(0), T.logsumexp(twice, 0), T.inc_subtensor(T.log(x)[1:], 1)]
        return [
            *(T.switch(x > 0, branch, 0) for branch in branches),
            T.maximum(T.log(x), -9),
            symdl.map(lambda a: ifelse(a > 0, T.log(a), a * 0), x)[0],
        ]

    assert_all_close(computed(gradients_of(guarded), [0.0, 4.0]), [[0, 0.25]] * 6)


def test_only_the_extremes_get_a_gradient_even_one_that_is_not_finite(mode):
    results = computed(gradients_of(lambda x: [T.sqrt(x.max(1)), T.sqr(x.min(1))]), [[-2, 0], [nan, 1]])
    assert_array_equal(results, [[[0, inf], [nan, 0]], [[-4, 0], [nan, 0]]])


def test_the_extreme_of_a_stabilised_formula_is_found_again_by_its_gradient(mode):
    x = np.random.default_rng(0).normal(size=(50, 3))
    results = computed(gradients_of(lambda x: [T.log(1 + T.exp(x)).max(1)]), x)
    assert_all_close(results, [scipy.special.expit(x) * (x == x.max(1, keepdims=True))])


def test_padding_wins_no_window_and_takes_no_gradient(mode):
    def pooled(x):
        y = pool_2d(x, (1, 3), True, (1, 2), (0, 2))
        return [y, symdl.grad(y.sum(), x)]

    assert_all_close(computed(pooled, [[-7.0, -8, -2, -2, -9]]), [[[-7, -2, -2, -9]], [[1, 0, 1.5, 0.5, 1]]])


def test_derivatives_of_products_and_powers_need_no_division_by_zero(mode):
    def products(x):
        of_rows = symdl.grad(x.prod(1).sum(), x)
        return [x.prod(1), x.cumprod(1), of_rows, x**0, x ** np.array([1.0, 2, 3])]

    wanted = [[[0, -6, 0], [0, 0, 0]], [[1, -3, 0], [1, 0, 0]], [[-2, 1, 3], [5, 5, 0]], 0, [[1, 0, 12], [1, 0, 75]]]
    assert_all_close(computed(gradients_of(products), [[3.0, 0, -2], [0, 0, 5]]), wanted)
