import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl.tensor.nnet import binary_crossentropy, categorical_crossentropy, sigmoid, softmax
from tests.support.formulas import computed

pytestmark = pytest.mark.simulated
x, y, m, i = T.dvector("x"), T.dvector("y"), T.dmatrix("m"), T.lvector("i")


def operations(output):
    f = symdl.function([x, y, m, i], output, on_unused_input="ignore")
    return [node.op.name for node in f.maker.fgraph.toposort()]


@pytest.mark.parametrize(
    ("build", "wanted"),
    [
        (lambda: T.exp(x + y) - T.exp(y + x), ["add", "exp", "sub"]),
        (lambda: x * (T.exp(T.constant(0.0)) + T.constant([1, 2]).sum()), ["mul"]),
        (lambda: -T.neg(x * 1) / 1 - 0, []),
        (lambda: x**2 + x * x, ["sqr", "add"]),
        (lambda: x * T.ones_like(x), []),
        (lambda: m.T.T, []),
        (lambda: T.dot(m.T, x), ["dot"]),
        (lambda: (i - i) * 5 + i, []),
        (lambda: T.tanh(T.dot(m, m.T)).shape[1], ["size"]),
        (lambda: T.zeros_like(T.exp(m)[i]), ["size", "size", "broadcast"]),
        (lambda: T.log(softmax(m)), ["logsoftmax"]),
    ],
)
def test_what_is_left_after_optimization(build, wanted):
    assert operations(build()) == wanted


HUGE, TINY = [-1000.0, -30.0, 0.5, 30.0, 1000.0], [-1e-20, 1e-20]


def logistic(v):
    return 1 / (1 + mp.exp(-v))


@pytest.mark.parametrize(
    ("build", "exact", "points"),
    [
        (lambda: T.log(1 + x), lambda v: mp.log(1 + v), TINY),
        (lambda: T.log(1 - x), lambda v: mp.log(1 - v), TINY),
        (lambda: T.exp(x) - 1, lambda v: mp.exp(v) - 1, TINY),
        (lambda: 1 - T.exp(x), lambda v: 1 - mp.exp(v), TINY),
        (lambda: T.log(T.exp(x) + 1), lambda v: mp.log(mp.exp(v) + 1), HUGE),
        (lambda: T.log(sigmoid(x)), lambda v: mp.log(logistic(v)), HUGE),
        (lambda: T.log(1 - sigmoid(x)), lambda v: mp.log(1 - logistic(v)), HUGE),
        (lambda: T.log(1 - 1 / (1 + T.exp(-x))), lambda v: mp.log(1 - logistic(v)), HUGE),
        (lambda: T.log(T.exp(x) / (1 + T.exp(x))), lambda v: mp.log(logistic(v)), HUGE),
        (lambda: T.log(sigmoid(x).copy("p")), lambda v: mp.log(logistic(v)), HUGE),
        (lambda: T.log((1 - sigmoid(x[:, None]))[:, 0]), lambda v: mp.log(1 - logistic(v)), HUGE),
        (lambda: 2 / (1 + T.exp(-x)), lambda v: 2 * logistic(v), [-1000.0, 0.5]),
        (lambda: T.log(T.ones_like(x) - sigmoid(x)), lambda v: mp.log(1 - logistic(v)), HUGE),
        (
            lambda: binary_crossentropy(sigmoid(x[:, None]).flatten(), 0.25),
            lambda v: -mp.log(logistic(v)) / 4 - 3 * mp.log(1 - logistic(v)) / 4,
            HUGE,
        ),
    ],
)
def test_elementwise_values_and_gradients_are_stable(build, exact, points):
    output = build()
    values, slopes = symdl.function([x], [output, T.grad(output.sum(), x)])(points)
    with mp.workdps(1000):
        assert_allclose(values, [float(exact(mp.mpf(v))) for v in points], rtol=1e-14)
        assert_allclose(slopes, [float(mp.diff(exact, v)) for v in points], rtol=1e-14)


LOGITS = np.array([[1000.0, 0.0, -1000.0], [-1000.0, -1000.0, -3000.0]])
LOG2 = np.log(2)
PICKED = [2000, LOG2], [[1, 0, -1], [-0.5, 0.5, 0]]


def by_hand(z):
    e = T.exp(z)
    return e / e.sum(axis=1).dimshuffle(0, "x")


@pytest.mark.parametrize(
    ("build", "values", "gradient"),
    [
        (lambda: T.log(T.sum(T.exp(m), axis=1)), [1000, LOG2 - 1000], [[1, 0, 0], [0.5, 0.5, 0]]),
        (lambda: T.log(T.exp(m).T.sum(0)), [1000, LOG2 - 1000], [[1, 0, 0], [0.5, 0.5, 0]]),
        (lambda: T.log(T.exp(m).sum(1).sum()), 1000, [[1, 0, 0], [0, 0, 0]]),
        (lambda: -T.log(softmax(m))[T.arange(2), [2, 0]], *PICKED),
        (lambda: -T.log(softmax(m)[T.arange(2), [2, 0]]), *PICKED),
        (lambda: categorical_crossentropy(softmax(m), np.array([2, 0])), *PICKED),
        (lambda: categorical_crossentropy(softmax(m), np.eye(3)[[2, 0]]), *PICKED),
        (lambda: categorical_crossentropy(by_hand(m), np.array([2, 0])), *PICKED),
    ],
)
def test_softmax_values_and_gradients_are_stable(build, values, gradient):
    output = build()
    got = symdl.function([m], [output, T.grad(output.sum(), m)])(LOGITS)
    assert_allclose(got[0], values, rtol=1e-14)
    assert_allclose(got[1], gradient, atol=1e-14)


def test_log_sum_exp_at_the_infinities():
    rows = [[-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3], [np.nan, 0]]
    assert_array_equal(T.log(T.exp(m).sum(axis=1)).eval({m: rows}), [-np.inf, np.inf, 3, np.nan])


def test_only_a_division_by_the_matching_sum_is_a_softmax():
    e, value = T.exp(m), np.array([[0.0, 1.0], [2.0, 5.0]])
    assert_allclose((e / e.sum(axis=1)).eval({m: value}), np.exp(value) / np.exp(value).sum(axis=1))


def test_simplification_keeps_nan_and_the_sign_of_zero():
    outputs = [
        x * 0,
        x / x,
        x - x,
        1 / (x + 0),
        1 / (x - T.constant(-0.0)),
        T.exp(T.log(x)),
        T.sqr(T.sqrt(x)),
        (x**2) ** 0.5,
    ]
    value = np.array([np.nan, np.inf, -0.0, -4.0])
    compiled, literal = (
        symdl.function([x], outputs, mode=mode)(value) for mode in ("FAST_RUN", symdl.Mode("py", None))
    )
    assert_array_equal(compiled, literal)


def no_steps(x, n):
    return symdl.scan(T.sin, outputs_info=x, n_steps=n - 3)[0]


MISFITS = {
    "a stretch that is only summed": (ValueError, lambda x, n: T.alloc(x, n, 2).sum()),
    "a stretch that is undone": (ValueError, lambda x, n: T.alloc(T.alloc(x, n, 2), 2, 2)),
    "a neutral operand": (ValueError, lambda x, n: x * T.ones([n, 2])),
    "a reshape that is undone": (ValueError, lambda x, n: x.reshape([n, 2]).reshape([2, 2])),
    "a row times zero": (IndexError, lambda x, n: x[n] * 0),
    "a row of zeros": (IndexError, lambda x, n: T.zeros_like(x)[n]),
    "the gradient of a row": (IndexError, lambda x, n: symdl.grad(x[n].sum(), x)),
    "a row just past a slice": (IndexError, lambda x, n: x[:1][n - 2]),
    "a row that is right in 32 bits": (IndexError, lambda x, n: x[(n - 2) * 2**32]),
    "a row that is right if signed": (IndexError, lambda x, n: x[(2 - n).astype("uint64")]),
    "the last of no steps": (IndexError, lambda x, n: no_steps(x, n)[-1].sum()),
    "the gradient of the last of no steps": (IndexError, lambda x, n: symdl.grad(no_steps(x, n)[-1].sum(), x)),
}


@pytest.mark.parametrize("name", MISFITS)
def test_no_simplification_hides_an_error(mode, name):
    error, formula = MISFITS[name]
    with pytest.raises(error):
        computed(formula, np.ones((2, 2), "float64"), 3)
