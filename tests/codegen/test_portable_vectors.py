"""Graphs whose code for 128-bit vectors the C compiler has refused, or crashed on."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from tests.support.derivatives import slopes

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def portable(configure):
    configure(simd="portable", threads=2)


def test_choices_between_64_bit_lanes():
    def cost(lib, gammaln, x):
        return lib.tanh(lib.cumprod(1 + lib.tanh(gammaln(1.5 + 0.9 * lib.tanh(x))) / 2 / 63, 0)).mean()

    w = symdl.shared(value := rng.normal(size=(63, 13)))
    found = symdl.function([], T.grad(cost(T, T.gammaln, w), w))()
    assert_allclose(found, slopes(lambda x: cost(np, scipy.special.gammaln, x), value, 1e-3), rtol=1e-4, atol=1e-10)


def test_comparisons_of_64_bit_lanes():
    m, a, b, flags, rows = T.dmatrix(), T.dscalar(), T.dscalar(), T.vector(dtype="bool"), T.lvector()
    zeros = T.zeros_like(m)
    marks = [T.inc_subtensor(zeros[n], y) for n, y in enumerate([a, b, T.cast(rows.shape[0] > 0, "float64")])]
    is_marked = T.cast(T.neq(marks[2], 0) | T.neq(marks[1], 0) | T.neq(marks[0], 0), "float64")
    last, first = (T.cast(T.neq(is_marked[n], 0), "float64") for n in (2, 0))
    f = symdl.function([m, a, b, flags, rows], T.neq(last, 0) | flags | T.neq(first, 0))
    given = np.arange(6) % 2 == 0
    assert_array_equal(f(np.ones((3, 6)), 0, 1, given, [1, 2, 3, 4]), True)
    assert_array_equal(f(np.ones((3, 6)), 0, 1, given, []), given)


def test_lanes_do_not_run_over_a_loop_whose_inner_extent_varies():
    m, v = T.imatrix(), T.ivector()
    outputs = [m.reshape(m.shape[::-1]), T.nnet.logsoftmax(T.cast(m % 7, "float32"), axis=0), v @ m.T]
    f = symdl.function([m, v], outputs)
    for count in 257, 7:
        matrix, vector = rng.integers(-9, 9, (count, 33), "int32"), rng.integers(-9, 9, 33, "int32")
        reshaped, logarithms, product = f(matrix, vector)
        assert_array_equal(reshaped, matrix.reshape(33, count))
        assert_allclose(logarithms, scipy.special.log_softmax(matrix % 7, 0), rtol=1e-5)
        assert_array_equal(product, matrix @ vector)
