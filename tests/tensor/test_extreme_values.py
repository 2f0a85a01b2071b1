"""Mistakes that are easy for a tensor compiler to make, each against NumPy, SciPy or a result worked by hand."""

import operator

import numpy as np
import pytest
import scipy.special
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl.ifelse import ifelse
from symdl.tensor.shared_randomstreams import RandomStreams
from symdl.tensor.signal.pool import pool_2d

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def computed(formulas, *values):
    values = [np.asarray(value) for value in values]
    inputs = [T.TensorType(value.dtype.name, [False] * value.ndim)() for value in values]
    return symdl.function(inputs, formulas(*inputs), on_unused_input="ignore")(*values)


def assert_all_close(results, wanted, rtol=1e-6):
    for n, (result, value) in enumerate(zip(results, wanted, strict=True)):
        assert_allclose(result, value, rtol=rtol, err_msg=f"result {n}")


def assert_as_numpy(formulas, *values):
    """`formulas` takes T or NumPy first. Integers must be equal, and zeros must have the same sign."""
    results = computed(lambda *inputs: formulas(T, *inputs), *values)
    for n, (result, value) in enumerate(zip(results, formulas(np, *values), strict=True)):
        if result.dtype.kind == "f":
            assert_allclose(result, value, rtol=8 * np.finfo(result.dtype).eps, err_msg=f"result {n}")
            result, value = np.signbit(result[value == 0]), np.signbit(value[value == 0])
        assert_array_equal(result, value, err_msg=f"result {n}")


def all_pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(first, second)]


def slopes(formulas):
    return lambda x: [symdl.grad(y.sum(), x) for y in formulas(x)]


@both_floats
def test_logarithms_of_sums_of_exponentials_cope_with_every_extreme(dtype):
    x = np.array([[-inf, -inf], [800, 801], [-810, -800], [inf, inf], [inf, -inf], [nan, inf], [3, -inf]], dtype)
    results = computed(
        lambda x: [
            T.log(T.exp(x.T).sum(0)),
            T.log(T.exp(x).sum(1)[::-1])[::-1],
            T.log(T.exp(x[:, 0]) + T.exp(x[:, 1])),
            T.log(T.exp(x).mean(1)) + float(np.log(2)),
            T.log(T.exp(x[:, :0]).sum(1)),
        ],
        x,
    )
    assert_all_close(results, [np.logaddexp(*x.T)] * 4 + [np.full(7, -inf)])


def test_logarithms_of_sums_of_exponentials_have_the_softmax_as_their_gradient():
    x = np.array([[800, 801], [-750, -750], [3, -inf]])
    forms = slopes(lambda x: [T.log(T.exp(x).mean(1)), T.log(T.exp(x[:, 0]) + T.exp(x[:, 1]))])
    assert_all_close(computed(forms, x), [scipy.special.softmax(x, 1)] * 2)


def test_cross_entropies_are_exact_however_they_are_spelled():
    logits, labels, rows = np.array([[-900.0, 850], [1200, 1201], [5, -3000]]), np.array([0, 0, 1]), np.arange(3)

    def losses(x):
        odds = x[:, 1] - x[:, 0]
        return [
            T.nnet.categorical_crossentropy(T.nnet.softmax(x), np.eye(2, dtype="int8")[labels]),
            -T.log(T.nnet.softmax(x.T, axis=0).T.flatten()[2 * rows + labels]),
            -T.log(T.exp(x) / T.exp(x).sum(1)[:, None])[rows, labels],
            *(T.nnet.binary_crossentropy(p, labels) for p in (T.nnet.sigmoid(odds), (1 + T.exp(-odds)) ** -1)),
        ]

    logs = scipy.special.log_softmax(logits, 1)
    assert_all_close(computed(losses, logits), [-logs[rows, labels]] * 5)
    assert_all_close(computed(slopes(losses), logits), [np.exp(logs) - np.eye(2)[labels]] * 5)


@both_floats
def test_quotients_remainders_and_powers_of_awkward_floats(mode, dtype):
    sizes = np.array([0, 0.1, 0.7, 1, 3, 2.0**54, inf, nan], dtype)
    a, b = all_pairs(*[np.concatenate([sizes, -sizes])] * 2)
    assert_as_numpy(lambda _, a, b: [a // b, a % b, a // 0.1, a % -2, 7 // b, a**b, (-2) ** b, a**3, a**-2], a, b)


def test_functions_that_seem_to_cancel_keep_their_domains(mode):
    def pairs(m, x):
        inverses = [m.sqrt(x) * m.sqrt(x), m.expm1(m.log1p(x)), m.cosh(m.arccosh(x)), m.arccosh(m.cosh(x))]
        return [*inverses, (x**2) ** 1.5, (x**3) ** (1 / 3), m.sqrt(x * x), x / x, x - x, x * 0, 0 / x]

    assert_as_numpy(pairs, np.array([-inf, -2.5, -0.0, 0, 0.25, 2, inf, nan]))


def test_zeros_keep_their_signs(mode):
    def zeros(m, x):
        return [x + 0, x - 0, 0 - x, x + -0.0, x - -0.0, x * -0.0, x / 0.0, x / -0.0, m.where(x > 0, -0.0, 0.0)]

    assert_as_numpy(zeros, np.array([-0.0, 0, 2, -2]))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32", "uint64"])
def test_integers_at_their_limits(mode, dtype):
    limits = np.iinfo(dtype)
    a, b = all_pairs(np.array([limits.max, 1, limits.min, limits.min + 1], dtype), np.array([-1, 3, -4]).astype(dtype))

    def formulas(m, a, b):
        return [a.min(), a.argmin(), a[1:].argmax(), m.sort(a), a // b, a % b, abs(a), a + 1 > a, a * 2 // 2]

    assert_as_numpy(formulas, a, b)


def test_signed_and_unsigned_integers_are_compared_exactly(mode):
    a, b = all_pairs(np.array([-1, 2**53 + 1, 2**63 - 1]), np.array([2**53, 2**63 - 1, 2**63, 2**64 - 1], "uint64"))
    tests = [(T.lt, operator.lt), (T.ge, operator.ge), (T.eq, operator.eq), (T.neq, operator.ne)]
    results = computed(lambda a, b: [f(*pair) for f, _ in tests for pair in ((a, b), (b, a), (a, 2**63))], a, b)
    a, b = a.astype(object), b.astype(object)
    assert_array_equal(results, [f(*pair) for _, f in tests for pair in ((a, b), (b, a), (a, 2**63))])


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32"])
def test_python_integers_that_meet_first_do_not_wrap(mode, dtype):
    def formulas(n):
        return [T.mul(90, 90, n), T.constant(127) + 127 + n, -T.constant(-128) + n, T.switch(n > 2, 99, 3) * 99 + n]

    assert_array_equal(
        computed(formulas, np.array([1, 5], dtype)), [[8100, 40500], [255, 259], [129, 133], [298, 9806]]
    )


def test_long_float32_sums_do_not_drift(mode):
    x = np.tile(np.array([[0.1, 0.7], [0.3, 0.9]], "float32"), (400_000, 1))

    def sums(x):
        bias = T.zeros([2], "float32")
        pooled = pool_2d(x, (800_000, 1), True, mode="average_inc_pad")
        return [x.mean(0), pooled[0], x.var(0), symdl.grad(((x + bias) ** 2).sum(), bias)]

    exact = x.astype(float)
    assert_all_close(computed(sums, x), [exact.mean(0), exact.mean(0), exact.var(0), 2 * exact.sum(0)])


ZERO_TRIPS = lambda x, n: symdl.scan(T.sin, outputs_info=x, n_steps=n - 3)[0]  # noqa: E731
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
    "the last of no steps": (IndexError, lambda x, n: ZERO_TRIPS(x, n)[-1].sum()),
    "the gradient of the last of no steps": (IndexError, lambda x, n: symdl.grad(ZERO_TRIPS(x, n)[-1].sum(), x)),
}


@pytest.mark.parametrize("name", MISFITS)
def test_no_simplification_hides_an_error(mode, name):
    error, formula = MISFITS[name]
    with pytest.raises(error):
        computed(formula, np.ones((2, 2), "float64"), 3)


def test_a_guarded_logarithm_has_a_finite_gradient(mode):
    def guarded(x):
        twice = T.log(T.stack([x, x]))
        branches = [twice.mean(0), twice.max(0), T.logsumexp(twice, 0), T.inc_subtensor(T.log(x)[1:], 1)]
        return [
            *(T.switch(x > 0, branch, 0) for branch in branches),
            T.maximum(T.log(x), -9),
            symdl.map(lambda a: ifelse(a > 0, T.log(a), a * 0), x)[0],
        ]

    assert_all_close(computed(slopes(guarded), [0.0, 4.0]), [[0, 0.25]] * 6)


def test_only_the_extremes_get_a_gradient_even_one_that_is_not_finite(mode):
    results = computed(slopes(lambda x: [T.sqrt(x.max(1)), T.sqr(x.min(1))]), [[-2, 0], [nan, 1]])
    assert_array_equal(results, [[[0, inf], [nan, 0]], [[-4, 0], [nan, 0]]])


def test_the_extreme_of_a_stabilised_formula_is_found_again_by_its_gradient(mode):
    x = np.random.default_rng(0).normal(size=(50, 3))
    results = computed(slopes(lambda x: [T.log(1 + T.exp(x)).max(1)]), x)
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
    assert_all_close(computed(slopes(products), [[3.0, 0, -2], [0, 0, 5]]), wanted)


def test_derivatives_of_a_loop_whole_and_truncated(mode):
    def derivatives(rate):
        whole, cut = (
            symdl.scan(lambda y: y * rate, outputs_info=T.ones_like(rate), n_steps=5, truncate_gradient=steps)[0][-1]
            for steps in (-1, 2)
        )
        found = [whole]
        for _ in range(3):
            found.append(symdl.grad(found[-1], rate))
        return [*found, symdl.grad(cut, rate)]

    assert_all_close(computed(derivatives, 3.0), [3**5, 5 * 3**4, 20 * 3**3, 60 * 3**2, 2 * 3**4])


def test_repeated_indices_all_count(mode):
    x, index = np.arange(19 * 19, dtype="float32").reshape(19, 19), np.arange(37) % 5 - 2
    counts = np.bincount(index % 19, minlength=19)

    def added(x, i):
        sparse_step = x - 2 * T.inc_subtensor(T.zeros_like(x)[i], x[i])
        return [T.inc_subtensor(x[:, i], x[:, i]), T.inc_subtensor(x[i[:, None], i], 1), sparse_step]

    assert_all_close(
        computed(added, x, index), [x + x * counts, x + np.outer(counts, counts), x - 2 * x * counts[:, None]]
    )


def test_products_take_any_strides():
    a, b = T.fmatrices("ab")
    f, base = (
        symdl.function([a, b], [a.dot(b), a[0].dot(b[:, ::-2])]),
        np.arange(1600, dtype="float32").reshape(40, 40) % 7,
    )
    overlapping = np.lib.stride_tricks.sliding_window_view(base[0], 17)[:17]
    views = [base[33::-2, 1:35:2].T, np.broadcast_to(base[:17, :1], (17, 17)), overlapping]
    for left in views:
        for right in views:
            assert_all_close(f(left, right), [left.copy() @ right.copy(), left[0].copy() @ right[:, ::-2].copy()])


@pytest.mark.parametrize(
    "step",
    [lambda a, b: (b.T, a), lambda a, b: (a + a.T, b[::-1] + a), lambda a, b: (a - a[0], b + a.dot(b) / 64)],
    ids=["swapped", "mirrored", "reread"],
)
def test_updates_and_results_are_untouched_by_what_is_written_later(mode, step):
    values = list(np.random.default_rng(0).integers(-9, 9, (2, 21, 21)).astype(float))
    a, b = map(symdl.shared, values)
    f = symdl.function([], [a, b[::-1]], updates=list(zip((a, b), step(a, b))))
    results, wanted = [f() for _ in range(3)], []
    for _ in range(3):
        wanted.append([values[0], values[1][::-1]])
        values = step(*values)
    assert_array_equal(results, wanted)


def test_draws_in_nested_loops_never_repeat(mode):
    stream = RandomStreams(1)
    row = lambda: symdl.scan(lambda: stream.normal([2], dtype="float64") - stream.normal([2]), n_steps=2)  # noqa: E731
    draws, updates = symdl.scan(row, n_steps=3)
    f = symdl.function([], draws, updates=updates)
    assert len(np.unique([f(), f()])) == 24
