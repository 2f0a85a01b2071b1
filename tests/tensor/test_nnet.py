"""Batch normalisation, activations and losses, against NumPy and SciPy."""

import itertools

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import symdl.tensor as T
from symdl import function, shared
from symdl.gradient import verify_grad
from symdl.tensor import nnet
from symdl.tensor.nnet import blocksparse, bn

rng = np.random.default_rng(0)


def check(*cases):
    outputs, wanted = zip(*cases)
    for got, expected in zip(function([], outputs)(), wanted):
        assert got.shape == np.shape(expected)
        assert_allclose(got, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("given", "axes", "full_rank"),
    [("spatial", (0, 2), False), ("per-activation", (0,), True), ([1, 0], (0, 1), False)],
)
def test_batch_normalisation(given, axes, full_rank):
    x = rng.normal(3, 2, size=(4, 3, 5))
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    gamma, beta, old_mean, old_variance = parameters = rng.uniform(1, 2, size=(4, *mean.shape))
    shape = mean.shape if full_rank else mean.squeeze().shape
    g, b, m, v = (shared(p.reshape(shape)) for p in parameters)
    statistics = [
        mean,
        (variance + 0.01) ** -0.5,
        0.7 * old_mean + 0.3 * mean,
        0.7 * old_variance + 0.3 * x.var(axes, ddof=1, keepdims=True),
    ]
    y, *found = bn.batch_normalization_train(shared(x), g, b, given, 0.01, 0.3, m, v)
    inferred = gamma * (x - old_mean) / np.sqrt(old_variance + 0.01) + beta
    check(
        (y, gamma * (x - mean) / np.sqrt(variance + 0.01) + beta),
        *zip(found, (statistic.reshape(shape) for statistic in statistics), strict=True),
        (bn.batch_normalization_test(shared(x), g, b, m, v, given, 0.01), inferred),
        (bn.batch_normalization(shared(x), gamma, beta, old_mean, np.sqrt(old_variance + 0.01)), inferred),
    )


def test_batch_normalisation_has_gradients_and_keeps_float32():
    point = [rng.normal(size=shape) for shape in [(4, 3, 2), 3, 3]]
    verify_grad(lambda *given: bn.batch_normalization_train(*given, "spatial")[0], point)
    v = T.fvector()
    results = bn.batch_normalization_train(T.fmatrix(), v, v, epsilon=np.float64(1e-3), running_mean=v, running_var=v)
    assert [result.dtype for result in results] == ["float32"] * 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"axes": "all"}, "axes must be"),
        ({"axes": ()}, "axes must be"),
        ({"axes": (0, 1)}, "must all have"),
        ({"running_mean": T.vector()}, "both"),
        ({"epsilon": -1}, "negative"),
    ],
)
def test_bad_batch_normalisation_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        bn.batch_normalization_train(T.matrix(), T.vector(), T.vector(), **settings)


def test_selu_keeps_a_standard_normal_standard():
    y = nnet.selu(shared(scipy.stats.norm.ppf((np.arange(100000) + 0.5) / 100000))).eval()
    assert_allclose([y.mean(), y.var()], [0, 1], atol=1e-4)


def test_losses_of_logits(mode):
    logits, truth = np.array([-1000, -2, 0, 3, 1000.0]), np.array([1, 0.3, 0.2, 1, 0])
    z = shared(logits)
    loss = nnet.sigmoid_binary_crossentropy(z, truth)
    rows, bias, labels = rng.normal(size=(3, 4)), rng.normal(size=4), np.array([3, 0, 0])
    p = scipy.special.softmax(rows + bias, 1)
    wanted = [-np.log(p[range(3), labels]), p, p.max(1), p.argmax(1)]
    check(
        (loss, np.logaddexp(0, logits) - logits * truth),
        (T.grad(loss.sum(), z), scipy.special.expit(logits) - truth),
        *zip(nnet.crossentropy_softmax_max_and_argmax_1hot_with_bias(shared(rows), bias, labels), wanted, strict=True),
        *zip(nnet.crossentropy_softmax_argmax_1hot_with_bias(shared(rows), bias, labels), [*wanted[:2], wanted[3]]),
        (nnet.softmax_with_bias(shared(rows), bias), p),
        (nnet.softmax_graph(shared(bias)), scipy.special.softmax(bias)),
    )


def test_confusion_matrix():
    actual, predicted = T.lvector("actual"), T.lvector("predicted")
    f = function([actual, predicted], nnet.confusion_matrix(actual, predicted))
    counts, order = f([7, 2, 7, 7, 2], [7, 5, 2, 7, 2])
    assert (counts.tolist(), order.tolist()) == ([[1, 1, 0], [0, 0, 0], [1, 0, 2]], [2, 5, 7])
    with pytest.raises(ValueError, match="number of elements differs"):
        f([1, 2], [1])


def test_hierarchical_softmax():
    x, w1, b1, w2, b2 = (rng.normal(size=shape) for shape in [(4, 5), (5, 3), 3, (3, 5, 2), (3, 2)])
    within = scipy.special.softmax(np.einsum("bi,cio->bco", x, w2) + b2, 2)
    wanted = (scipy.special.softmax(x @ w1 + b1, 1)[..., None] * within).reshape(4, 6)[:, :5]
    given, target = (shared(x), 4, 5, 3, 2, *map(shared, (w1, b1, w2, b2))), np.array([4, 0, 3, 3])
    check((nnet.h_softmax(*given), wanted), (nnet.h_softmax(*given, shared(target)), wanted[range(4), target]))


def test_block_sparse_products():
    w, h, bias, y = (rng.normal(size=shape) for shape in [(4, 5, 3, 2), (2, 2, 3), (5, 2), (2, 3, 2)])
    rows, columns = np.array([[3, 0], [1, 3]]), np.array([[4, 0, 2], [2, 1, 4]])
    product, updated = bias[columns], w.copy()
    for n, i, j in np.ndindex(2, 2, 3):
        product[n, j] += h[n, i] @ w[rows[n, i], columns[n, j]]
        updated[rows[n, i], columns[n, j]] += 0.5 * np.outer(h[n, i], y[n, j])
    check(
        (blocksparse.sparse_block_dot(shared(w), shared(h), rows, bias, columns), product),
        (blocksparse.sparse_block_dot(shared(w), shared(h[0]), rows[0], bias, columns[0]), product[:1]),
        (blocksparse.sparse_block_outer(shared(w), shared(h), y, rows, columns, 0.5), updated),
    )


def test_ctc_sums_over_every_alignment():
    logits, lengths = rng.normal(size=(5, 5, 3)), np.array([5, 4, 3, 2, 2], "int32")
    labels = np.array([[1, 2, 2], [2, -1, 1], [-1, -1, -1], [2, 1, -1], [1, 1, -1]], "int32")
    p, wanted = scipy.special.softmax(logits, 2), np.zeros(5)
    for n, length in enumerate(lengths):
        for path in itertools.product(range(3), repeat=length):
            if [symbol for symbol, _ in itertools.groupby(path) if symbol] == labels[n][labels[n] > 0].tolist():
                wanted[n] += p[range(length), n, path].prod()
    given = T.ivector("lengths")
    f = function([given], nnet.ctc.ctc(shared(logits), shared(labels), given))
    assert_allclose(f(lengths), [*-np.log(wanted[:4]), np.inf])
    with pytest.raises(ValueError, match="exceeds the number of time steps"):
        f(lengths + 1)
    verify_grad(lambda x: nnet.ctc.ctc(x, labels[:4], lengths[:4]), [logits[:, :4]])
    verify_grad(lambda x: nnet.ctc.ctc(x, labels[:1], lengths[:1]), [logits[:, :1]])
