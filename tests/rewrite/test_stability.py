"""Formulas whose literal value or gradient overflows, vanishes or cancels, against mpmath."""

import functools
import math
import random
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl.tensor import nnet
from symdl.tensor.xlogx import xlogx, xlogy0
from tests.support.formulas import assert_all_close, computed, gradients_of

pytestmark = [pytest.mark.simulated, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
OURS = SimpleNamespace(**vars(T), sigmoid=nnet.sigmoid, softplus=nnet.softplus, softsign=nnet.softsign)
MEANINGS = {
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "erfcx": lambda x: mp.erfc(x) * mp.exp(x**2),
    "i0": lambda x: mp.besseli(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "iv": mp.besseli,
    "inv": lambda x: 1 / x,
    "arctan2": mp.atan2,
    "arcsinh": mp.asinh,
}
EXACT = SimpleNamespace(**vars(mp) | MEANINGS)
WIDE, TAILS, NEGATIVE = [-750, -30, 0.5, 30, 750], [-29, -7, -0.75, 1e-12, 2, 7, 29], [-1e-20, -0.5, -2, -45, -750]
HUGE, TINY = 2.0**100, 2.0**-100  # for float64, these are raised to the eighth power
FORMS = {
    "m.log(m.erfc(x))": TAILS,
    "m.log(1 - m.erf(x))": TAILS,
    "m.log1p(m.erf(x))": TAILS,
    "m.log1p(-m.erfc(x) / 2)": TAILS,
    "m.log(0.5 * (1 + m.erf(x / 2)))": TAILS,
    "m.log(0.5 + 0.5 * m.erf(x))": TAILS,
    "m.log(1 - (m.erf(x) + 1) / 2)": TAILS,
    "m.log10(3 * (2 - m.erfc(x)))": TAILS,
    "m.log(m.erf(x))": [1e-20, 1, 7],
    "m.log(m.erfc(x) - m.erfc(x + 1))": TAILS,
    "m.log(m.erf(x + 1) - m.erf(x))": TAILS,
    "m.log((1 + m.erf(x + 1)) / 2 - (1 + m.erf(x)) / 2)": TAILS,
    "m.log(m.erfcx(x))": [-29, -0.75, 7],
    "m.erf(x) - 1": [-7, 0.5, 7],
    "1 - m.erfc(x)": [-1e-20, 0.5, 7],
    "3 * m.exp(-(x**2)) / m.erfc(x)": [-3, 0.5, 29],
    "m.erfcx(x)": [-3, 0.5, 2.9, 3.1, 29, 1e8],
    "m.log(1 - m.exp(x))": NEGATIVE,
    "m.log1p(-m.exp(x))": NEGATIVE,
    "m.log(-m.expm1(x))": NEGATIVE,
    "m.log(m.exp(x) - 1)": [1e-20, 2, 39, 750],
    "m.log1p(m.expm1(x))": WIDE,
    "m.log(m.exp(2 * x) - m.exp(x))": [1e-20, 2, 750],
    "m.log(abs(m.exp(2 * x) - m.exp(x)))": WIDE,
    "m.log(m.exp(x) / 4 + 3 * m.exp(2 * x))": WIDE,
    "m.log(x * x * m.exp(x) + m.exp(2 * x))": WIDE,
    "m.log(m.exp(x) / -x / -x)": WIDE,
    "m.log(m.sigmoid(x) / (1 - m.sigmoid(x)))": WIDE,
    "m.log((1 - m.sigmoid(x)) / m.sigmoid(x))": WIDE,
    "m.log(m.sigmoid(x)) - m.log(1 - m.sigmoid(x))": WIDE,
    "m.log(m.sigmoid(x) ** 0.25 * (1 - m.sigmoid(x)) ** 0.75)": WIDE,
    "m.log(m.sigmoid(x + 1) - m.sigmoid(x))": WIDE,
    "m.log(1 / m.sigmoid(x) - 1)": WIDE,
    "m.log(1 - m.exp(x) ** 2)": NEGATIVE,
    "m.log(m.exp(x) / (1 - m.exp(x)))": NEGATIVE,
    "m.log(1 - m.exp(-m.exp(x)))": [-750, -30, 0.5, 3],
    "m.log(-m.exp(x) * x)": [-750, -2],
    "m.log(x / m.exp(x))": [0.5, 750],
    "m.cosh(x) ** -2": [-750, 0.5, 750],
    "x / (m.exp(x) + 2**-20)": WIDE,
    "m.sigmoid(x)": WIDE,
    "m.tanh(x)": [-750, -30, 1e-9, 2, 9],
    "m.log(m.sigmoid(x) * m.exp(x) + (1 - m.sigmoid(x)) * m.exp(3 * x))": WIDE,
    "1 - m.sigmoid(x)": [0.5, 30, 750],
    "m.exp(x) * m.sigmoid(-x)": [-30, 0.5, 750],
    "m.exp(2 * x) / (m.exp(x) + m.exp(2 * x))": [-750, 0.5, 750],
    "m.exp(x + 1) / m.exp(x * (1 - 2**-10))": WIDE,
    "m.log(1 + m.tanh(x))": [-300, 2, 30],
    "m.log(1 - m.tanh(x) ** 2)": [-300, 1e-8, 2, 15, 30],
    "m.log(m.softplus(x))": WIDE,
    "m.log(m.cosh(x))": WIDE,
    "m.log(m.sinh(x))": [1e-20, 2, 750],
    "m.log(abs(m.gamma(x)))": [-2.25, 0.5, 750],
    "m.log(m.i0(x))": [-750, 2, 39, 41],
    "m.log(m.i1(x))": [2, 41, 750],
    "m.log(m.iv(2.5, x))": [2, 41, 750],
    "m.log(2 + m.exp(x))": WIDE,
    "m.log(1 + 2 * m.exp(x))": WIDE,
    "m.log(1 + m.exp(x) + m.exp(2 * x))": [0.5, 750],
    "m.log((m.exp(2 * x) - m.exp(x)) / 2)": [1e-20, 2, 750],
    "m.exp(x) / (1 + m.exp(x)) ** 2": WIDE,
    "x * m.exp(x) / (1 + m.exp(x))": WIDE,
    "3 / (2 + m.exp(x))": WIDE,
    "x / m.cosh(x)": WIDE,
    "m.softsign(x)": [-1e8, 0.5, 1e4],
    "m.log(x**-3)": [TINY, 2, HUGE],
    "m.log(x * x)": [-TINY, 2, HUGE],
    "m.log(m.inv(x))": [TINY, 2, HUGE],
    "m.log(3 / x)": [TINY, 2, HUGE],
    "m.arcsinh(x)": [-HUGE, TINY, 2, HUGE],
    "m.arctan2(x, TINY)": [-TINY, 3 * TINY],
    "m.arctan2(HUGE, x)": [-HUGE, 3 * HUGE],
    "m.sqrt(x**2 + 1)": [-HUGE, 2],
    "m.sqrt(x * x + (2 * x) ** 2)": [-HUGE, TINY, 2],
}


def scaled(number, dtype):
    is_extreme = abs(number) > HUGE / 2 or abs(number) < 4 * TINY
    return number * (HUGE if abs(number) > 1 else TINY) ** 7 if is_extreme and dtype == "float64" else number


def formula(text, dtype, m, x):
    return eval(text, {"m": m, "x": x, "TINY": scaled(TINY, dtype), "HUGE": scaled(HUGE, dtype)})


@functools.cache
def exact_value_and_slope(text, dtype, point):
    with mp.workdps(800 if "erf" not in text else 420):
        x, step = mp.mpf(point), mp.mpf(point) * mp.mpf(10) ** -12
        below, above = (formula(text, dtype, EXACT, x + nudge) for nudge in (-step, step))
        return float(formula(text, dtype, EXACT, x)), float((above - below) / (2 * step))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_and_slopes_of_elementwise_forms(dtype, mode):
    inputs = [T.vector(dtype=dtype) for _ in FORMS]
    points = [np.array([scaled(point, dtype) for point in row], dtype) for row in FORMS.values()]
    values = [formula(text, dtype, OURS, x) for text, x in zip(FORMS, inputs)]
    outputs = [T.stack([y, T.grad(y.sum(), x)], 1) for x, y in zip(inputs, values)]
    wrong = []
    for text, row, found in zip(FORMS, points, symdl.function(inputs, outputs)(*points)):
        wanted = [exact_value_and_slope(text, dtype, x) for x in row.tolist()]
        if not np.allclose(found, wanted, 2e-4 if dtype == "float32" else 2e-12, np.finfo(dtype).tiny):
            wrong.append((text, found.tolist(), wanted))
    assert not wrong, "\n".join(map(str, wrong))


def derivatives(build, value, dtype="float64"):
    """The value, the gradient and the Hessian of a scalar function of a vector."""
    x = T.vector(dtype=dtype)
    cost = build(x)
    return symdl.function([x], [cost, T.grad(cost, x), T.hessian(cost, x)])(np.array(value, dtype))


@pytest.mark.parametrize("text", ["m.log(m.erfc(x))", "m.log(1 - m.exp(-abs(x)))", "m.log(m.softplus(x))"])
def test_second_derivatives_in_the_tails(text, configure):
    configure(mode="FAST_COMPILE")
    points = [-800, -5, 0.5, 5, 800]
    found = derivatives(lambda x: formula(text, "float64", OURS, x).sum(), points)[2]
    with mp.workdps(100):
        wanted = [float(mp.diff(lambda x: formula(text, "float64", EXACT, x), point, 2)) for point in points]
    assert_allclose(np.diag(found), wanted, rtol=1e-11, atol=1e-90)


def softmax(x):
    return nnet.softmax(x, axis=0)


def by_hand(x):
    return T.exp(x) / T.exp(x).sum()


LOSSES = {
    "cross-entropy": lambda x, t: nnet.categorical_crossentropy(softmax(x), t),
    "of a copy": lambda x, t: nnet.categorical_crossentropy(T.concatenate([softmax(x)[:1], softmax(x)[1:]]), t),
    "of labels": lambda x, t: nnet.categorical_crossentropy(nnet.softmax(x), [1]).sum(),
    "by hand": lambda x, t: -(t * T.log(by_hand(x))).sum(),
    "negated": lambda x, t: (-nnet.logsoftmax(x)[0] * t).sum(),
    "by dot": lambda x, t: T.dot(t, T.log(softmax(x))),
    "with class weights": lambda x, t: (T.log(softmax(x)) * (1 + t) * t).sum(),
    "by logsumexp": lambda x, t: (t * (T.logsumexp(x) - x)).sum(),
    "picked by a mask": lambda x, t: -T.log((softmax(x) * (t > 0.5)).sum()),
    "xlogy0": lambda x, t: xlogy0(t, softmax(x)).sum(),
    "entropy": lambda x, t: -(softmax(x) * T.log(softmax(x))).sum(),
    "entropy in bits": lambda x, t: -(softmax(x) * T.log2(softmax(x))).sum(),
    "entropy of logits": lambda x, t: T.logsumexp(x) - (softmax(x) * x).sum(),
    "entropy of logs": lambda x, t: (T.exp(nnet.logsoftmax(x)) * nnet.logsoftmax(x)).sum(),
    "xlogx": lambda x, t: xlogx(softmax(x)).sum(),
    "divergence": lambda x, t: (softmax(x) * T.log(softmax(x) / softmax(2 * x))).sum(),
    "divergence from targets": lambda x, t: (t * (T.log(t) - T.log(softmax(x)))).sum(),
    "binary": lambda x, t: nnet.binary_crossentropy(nnet.sigmoid(x), t).sum(),
    "binary by hand": lambda x, t: (t * T.log(nnet.sigmoid(x)) + (1 - t) * T.log(1 - nnet.sigmoid(x))).sum(),
    "binary of logits": lambda x, t: nnet.sigmoid_binary_crossentropy(x, t).sum(),
    "nested sums": lambda x, t: T.logsumexp(T.logsumexp(T.stack([x, 2 * x]), 0)),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_masked_logit_is_as_if_it_were_not_there(name, configure):
    configure(mode="FAST_COMPILE", optimizer_excluding="stability")
    value, gradient, hessian = derivatives(lambda x: LOSSES[name](x, T.constant([0.25, 0.75])), [0.5, -1])
    configure(optimizer_excluding="")
    found = derivatives(lambda x: LOSSES[name](x, T.constant([0.25, 0.75, 0])), [0.5, -1, -inf])
    for ours, wanted in zip(found, (value, np.pad(gradient, (0, 1)), np.pad(hessian, (0, 1)))):
        assert_allclose(ours, wanted, atol=1e-13)


def test_cross_entropies_of_certain_probabilities(mode):
    p, t = T.dvectors("p", "t")
    losses = [nnet.binary_crossentropy(p, t).sum(), nnet.categorical_crossentropy(p, t)]
    found = symdl.function([p, t], [*losses, *(T.grad(loss, p) for loss in losses)])([0, 1], [0, 1])
    assert_array_equal(np.hstack(found), [0, 0, 1, -1, 0, -1])


def test_log_odds_of_a_softmax(mode):
    x = T.dvector()
    p = softmax(x)
    logits, f = np.array([0, 900, 1.0]), lambda y: symdl.function([x], [y, T.grad(y, x)])
    others = scipy.special.softmax([0, -inf, 1])
    value, gradient = f(T.log(p / (1 - p))[1] + T.log(1 - p[1]) + T.log(1 - p[0]))(logits)
    assert_allclose([value, *gradient], np.zeros(4), atol=1e-12)
    assert_allclose(np.hstack(f(T.log(1 - p[1]))(logits)), [np.logaddexp(0, 1) - 900, *others - [0, 1, 0]])


def test_slopes_at_the_ends_of_the_range(mode):
    x = T.fvector()
    odds = x[3] / (1 - x[3])
    cost = x[0] ** 0 + x[1] ** 2**-10 + T.arctan(x[2]) + nnet.sigmoid(T.log(odds)) + T.exp(T.log(x[4]))
    found = T.grad(cost, x).eval({x: np.float32([2**-140, 2**-130, 2**66, 1, 0])})
    assert_allclose(found, [0, 2 ** (120 - 130 / 1024), 2**-132, 1, 1], rtol=1e-4)


def test_an_interval_of_a_distribution_may_have_no_end(mode):
    mean, ends = T.dscalar(), T.dvector()
    logs = [T.log(cdf(ends[1] - mean) - cdf(ends[0] - mean)) for cdf in (lambda z: T.erfc(-z) / 2, nnet.sigmoid)]
    found = symdl.function([mean, ends], [*logs, *(T.grad(y, mean) for y in logs)])(0, [40, inf])
    hazard = 2 / math.sqrt(math.pi) / scipy.special.erfcx(40)
    assert_allclose(found, [scipy.special.log_ndtr(-40 * math.sqrt(2)), -40, hazard, 1])


def test_xlogx_has_the_slope_of_its_limit(mode):
    value, gradient, _ = derivatives(lambda x: xlogx(x).sum(), [0, 2])
    assert_allclose([value, *gradient], [2 * math.log(2), -inf, 1 + math.log(2)])


def test_weighted_sums_and_products_under_a_logarithm(mode):
    x, w = T.dmatrices("x", "w")
    costs = [T.log((w * T.exp(x)).sum(1)), T.log(abs(x.prod(1) * 1)), T.log(T.prod(x * 1e200, 1) * 3) - math.log(3)]
    f = symdl.function([x, w], [*costs, T.grad(costs[0].sum(), x), T.grad(costs[2].sum(), x)])
    logits, weights = np.array([[800.0, 801, 2000], [-900, -901, 3]]), np.array([[3.0, -1, 0], [1, 2, 0]])
    total = scipy.special.logsumexp(logits[:, :2], 1, weights[:, :2])
    shares = np.pad(weights[:, :2] * np.exp(logits[:, :2] - total[:, None]), [(0, 0), (0, 1)])
    product = np.log(logits.prod(1))
    for found, wanted in zip(f(logits, weights), [total, product, product + 600 * math.log(10), shares, 1 / logits]):
        assert_allclose(found, wanted, rtol=1e-11)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e30), ("float64", 1e250)])
def test_norms_of_huge_tiny_and_zero_vectors(dtype, size, mode):
    x, row, scales = T.matrix(dtype=dtype), np.array([3.0, -4, 1]), np.array([1, size, 1 / size, 0])
    orders = [2, 3, 1, 0.5, -2, inf]
    lengths = [*(x.norm(order, 1) for order in orders), x.std(1)]
    f = symdl.function([x], [*lengths, *(T.grad(length.sum(), x) for length in lengths)])
    found = f(np.outer(scales, row).astype(dtype))
    references = [*(lambda v, order=order: np.linalg.norm(v, order) for order in orders), np.std]
    for length, slopes, reference in zip(found, found[len(lengths) :], references):
        assert_allclose(length, reference(row) * scales, rtol=1e-6)
        wanted = [(reference(row + step) - reference(row - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
        assert_allclose(slopes, np.outer(scales > 0, wanted), rtol=1e-5)


def test_distances_written_by_hand_have_a_gradient_where_points_coincide(mode):
    x, points = T.dmatrix(), np.array([[0.0, 0], [3, 4]])
    gaps = x[:, None] - x
    distances = [T.sqrt((gaps**2).sum(2)), T.sqr(gaps).mean(2) ** 0.5 * math.sqrt(2)]
    f = symdl.function([x], [T.concatenate([d, T.grad(d.sum(), x)]) for d in distances])
    assert_allclose(f(points), [[[0, 5], [5, 0], [-1.2, -1.6], [1.2, 1.6]]] * 2)


@pytest.mark.parametrize(
    ("build", "hessian"),
    [
        (lambda x: x.norm(2) ** 2, 2 * np.eye(2)),
        (lambda x: T.sqr(T.nlinalg.norm(x[None], "fro")), 2 * np.eye(2)),
        (lambda x: 0.5 * (length := x.norm(2)) * length, np.eye(2)),
        (lambda x: T.sqrt((x * x).sum()) ** 2, 2 * np.eye(2)),
        (lambda x: T.sqrt(T.dot(x, x)) ** 2, 2 * np.eye(2)),
        (lambda x: (2 * x.norm(2)) ** 2, 8 * np.eye(2)),
        (lambda x: (abs(x) ** 2).sum(), 2 * np.eye(2)),
        (lambda x: x.norm(4) ** 4, np.zeros((2, 2))),
        (lambda x: x.norm(2) ** 3, np.zeros((2, 2))),
        (lambda x: T.sqrt(x.var()) ** 2, np.eye(2) - 0.5),
        (lambda x: x.std() ** 2, np.eye(2) - 0.5),
    ],
)
def test_powers_of_norms_are_smooth_at_zero(build, hessian, configure):
    configure(mode="FAST_COMPILE")
    found = derivatives(build, [0, 0])
    assert_allclose(np.vstack(found[1:]), [[0, 0], *hessian])


def test_no_rule_loses_the_zero_gradient_of_an_unselected_branch(configure):
    configure(mode="FAST_COMPILE")
    x = T.dvector()
    root = T.sqrt(x)
    pair = T.stack([root, 2 * root], 1)
    e = T.exp(pair)
    branches = [
        *(formula(text, "float32", OURS, root) for text in FORMS if "iv" not in text),
        T.log(e / e.sum(1, keepdims=True))[:, 0],
        T.log((e * pair).mean(1)),
        T.log(pair.prod(1)),
        xlogx(nnet.softmax(pair)).sum(1),
        (pair - T.logsumexp(pair, 1)[:, None])[:, 1],
        pair.norm(2, 1),
        pair.norm(3, 1) ** 3,
        pair.std(1),
    ]
    found = symdl.function([x], [T.grad(T.switch(x > 0, y, 0).sum(), x)[0] for y in branches])([-1, 4])
    assert_array_equal(found, np.zeros(len(branches)))


def test_a_gate_and_its_complement_take_one_sigmoid():
    x, a, b = T.dvectors(3)
    gate = nnet.sigmoid(T.dot(np.eye(2), x))
    blend = (1 - gate) * a + gate * b
    f = symdl.function([x, a, b], [blend, T.grad(blend.sum(), x)])
    assert [node.op.name for node in f.maker.fgraph.toposort()].count("sigmoid") == 1


def test_one_example_leaves_the_running_variance_as_it_was():
    x, ones = T.dmatrix(), np.ones(1)
    running = nnet.bn.batch_normalization_train(x, ones, ones, running_mean=0 * ones, running_var=5 * ones)[-2:]
    f = symdl.function([x], running, mode="FAST_COMPILE")
    assert_allclose([f([[3]]), f([[1], [5]])], [[[0.3], [5]], [[0.3], [5.3]]])


UNARY = [
    *(T.exp, T.exp, nnet.sigmoid, nnet.softplus, T.erfc, T.erf, T.tanh, T.cosh, T.sinh, T.expm1, T.sqr, T.inv, T.neg),
    *(abs, nnet.softmax, nnet.logsoftmax, lambda x: 1 - x, lambda x: 1 + x, lambda x: x / 2, lambda x: x * -3),
    *(lambda x: x**3, lambda x: x.T, lambda x: x[::-1], lambda x: T.sqrt(abs(x)), lambda x: T.log(abs(x))),
    *(functools.partial(f, axis=1, keepdims=True) for f in (T.sum, T.mean, T.prod, T.logsumexp)),
    lambda x: x.norm(2, 0, keepdims=True),
]


def random_formula(rng, leaves, depth):
    if not depth:
        return rng.choice([*leaves, *map(T.exp, leaves), nnet.sigmoid(leaves[0])])
    a = random_formula(rng, leaves, depth - 1)
    if rng.random() < 0.6:
        return rng.choice(UNARY)(a)
    operands = [a, random_formula(rng, leaves, rng.randrange(depth))]
    return rng.choice([T.add, T.sub, T.mul, T.true_div])(*rng.sample(operands, 2))


@pytest.mark.parametrize("seed", range(40))
def test_the_rules_keep_ordinary_values_and_gradients_of_random_formulas(seed, configure):
    rng, leaves = random.Random(seed), [T.dmatrix(), T.drow(), T.dcol()]
    values = [np.random.default_rng(seed).uniform(-1, 1, shape) for shape in [(3, 3), (1, 3), (3, 1)]]
    inner = random_formula(rng, leaves, rng.randint(1, 4))
    y = rng.choice([T.log, T.log, T.log1p, T.inv, T.sqr, lambda x: T.log(abs(x))])(inner)
    results = []
    for excluded in ("stability", ""):
        configure(mode="FAST_COMPILE", optimizer_excluding=excluded)
        gradients = T.grad(T.switch(T.isnan(y), 0, T.sin(y)).sum(), leaves, disconnected_inputs="ignore")
        results.append(symdl.function(leaves, [inner, y, *gradients], on_unused_input="ignore")(*values))
    if np.all((abs(results[0][0]) > 1e-4) & (abs(results[0][0]) < 1e4)):  # or the literal formula may be the wrong one
        for literal, stable in zip(*results):
            assert_allclose(stable, literal, rtol=1e-6, atol=1e-7, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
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
    forms = gradients_of(lambda x: [T.log(T.exp(x).mean(1)), T.log(T.exp(x[:, 0]) + T.exp(x[:, 1]))])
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
    assert_all_close(computed(gradients_of(losses), logits), [np.exp(logs) - np.eye(2)[labels]] * 5)
