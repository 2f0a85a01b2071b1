"""What a model takes as data and targets, and what it refuses before its first step."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl import nn

pytestmark = pytest.mark.usefixtures("interpreted")
X = np.random.default_rng(0).normal(size=(4, 3))
LABELS = np.array([0, 1, 2, 1])
ONE_HOT = np.eye(3)[LABELS]


def compiled(loss="quadratic", units=3, metrics=(), shape=(3,), first=()):
    nn.seed(0)
    model = nn.Sequential([*first, nn.Dense(units, "sigmoid" if units == 1 else "softmax")], shape)
    model.compile("sgd", loss, metrics)
    return model


@pytest.mark.parametrize(
    ("loss", "units", "metrics", "y", "message"),
    [
        ("binary_cross_entropy", 1, [], [0, 1, 1, -1], "from 0 to 1, and y has -1 in example 3"),
        ("binary_cross_entropy", 1, [], [0, 1, 1, np.nan], "from 0 to 1, and y has nan"),
        ("quadratic", 1, [], [0, 1, 1, np.inf], "finite targets"),
        ("quadratic", 1, [], np.ones((4, 1, 1)), r"its target has \(1, 1\)"),
        ("quadratic", 3, [], np.ones((4, 1)), r"its target has \(1,\)"),
        ("quadratic", 1, ["accuracy"], [1, 1, 1, -1], "accuracy takes labels from 0 to 1"),
        ("quadratic", 1, ["accuracy"], [[1], [1], [1], [2]], "accuracy takes targets from 0 to 1"),
        ("quadratic", 3, ["binary_accuracy"], 2 * ONE_HOT, "binary_accuracy takes"),
        (lambda p, t: p[:, 0], 3, ["accuracy"], LABELS / 2, "whole numbers"),
        (lambda p, t: p[:, 0], 3, ["accuracy"], LABELS + 1, "labels from 0 to 2"),
        ("cross_entropy", 3, [], [0, 1, 2, 3], "labels from 0 to 2, and y has 3 in example 3"),
        ("logit_cross_entropy", 3, [], [0, 1, 2, -1], "labels from 0 to 2"),
        ("cross_entropy", 3, [], [0, 1, 2, 1e30], "labels from 0 to 2"),
        ("cross_entropy", 3, [], 2 * ONE_HOT - 1, "from 0 to 1"),
        ("cross_entropy", 3, [], 1 - ONE_HOT, "add up to 1"),
    ],
)
def test_impossible_targets_change_nothing(loss, units, metrics, y, message):
    model = compiled(loss, units, metrics)
    before, good = model.predict(X), np.eye(3)[LABELS, :units]
    for attempt in (
        lambda: model.fit(X, y, 1, shuffle=False),
        lambda: model.fit(X, good, validation_data=(X, y)),
        lambda: model.evaluate(X, y),
    ):
        with pytest.raises(ValueError, match=message) as caught:
            attempt()
        assert __file__ in str(caught.value)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("ctc", [[1, 3]], "labels below 3"),
        ("ctc", [[1, 1.5]], "whole numbers"),
        ("ctc", [1], "a row of labels"),
        ("ctc", [[1, 1, 1, 0]], "at most 4 steps, and y has 5"),
        ("cross_entropy", [[1, 1]], "its target has"),
    ],
)
def test_impossible_targets_of_sequences(loss, y, message):
    with pytest.raises(ValueError, match=message):
        compiled(loss, shape=[4, 3]).evaluate(X[None], y)


def test_targets_are_held_to_the_true_shape_of_the_predictions():
    model = compiled(shape=[4, 3], first=[nn.Activation(lambda x: x.mean(1))])
    assert model.evaluate(X[None], X[:1])["loss"] == pytest.approx(((model.predict(X[None]) - X[:1]) ** 2).mean())


def test_soft_rounded_and_empty_distributions_are_taken():
    model, y = compiled("cross_entropy"), np.array([[0.33] * 3, [0, 0, 0], [0.5, 0.5, 0], [1, 0, 0]])
    assert model.evaluate(X, y)["loss"] == pytest.approx(-(y * np.log(model.predict(X))).sum() / 4)


@pytest.mark.parametrize(("loss", "y"), [("cross_entropy", [1.0, 2.0]), ("quadratic", ONE_HOT[:2])])
def test_only_at_padding_may_a_target_be_anything(loss, y):
    x, y = X[None, :3] * [[1], [1], [0]], np.array([[*y, y[0] * np.nan]])
    padded, short = (compiled(loss, shape=[None, 3], first=[nn.Masking()]) for _ in range(2))
    wanted = short.fit(x[:, :2], y[:, :2], epochs=2, verbose=False)["loss"]
    assert_allclose(padded.fit(x, y, epochs=2, verbose=False)["loss"], wanted)
    with pytest.raises(ValueError, match="y has nan"):
        padded.fit(x + 1, y)
    assert np.isnan(y).any()


def test_masked_arrays_are_refused():
    model, masked = compiled(), np.ma.masked_less(X, 0)
    for attempt in (
        lambda: model.predict(masked),
        lambda: model.predict(list(masked)),
        lambda: model.evaluate(X, masked),
        lambda: model.fit(X, X, validation_data=(masked, X)),
    ):
        with pytest.raises(TypeError, match="masked"):
            attempt()


def test_pandas_objects_are_taken_by_position():
    pandas, model = pytest.importorskip("pandas"), compiled("cross_entropy")
    x, index = np.c_[X[:, :2], X[:, 2] > 0], [9, 3, 5, 1]
    frame, y = pandas.DataFrame(x, index), pandas.Series(LABELS, index)
    for given in [
        (frame, y),
        (frame.astype({2: bool}), y.astype("category")),
        (frame.convert_dtypes(), y.astype("Int64")),
    ]:
        assert model.evaluate(*given) == model.evaluate(x, LABELS)


@pytest.mark.slow
def test_pytorchs_tensors_are_taken():
    torch, model = pytest.importorskip("torch"), compiled("cross_entropy")
    for x in (torch.tensor(X), list(torch.tensor(X))):
        assert model.evaluate(x, torch.tensor(LABELS)) == model.evaluate(X, LABELS)


@pytest.mark.parametrize("epochs", [2, 9])
def test_patience_says_when_the_validation_loss_is_nan(epochs):
    with pytest.warns(UserWarning, match="validation loss is nan, and the model has no best") as caught:
        compiled().fit(X, X, epochs=epochs, validation_data=(X * np.nan, X), patience=3, verbose=False)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("value", [-99.9, np.float32(-99.9), np.float64(-99.9)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("floats", ["float32", "float64"])
def test_masking_finds_its_value_in_any_dtype(floats, dtype, value, configure):
    configure(floatX=floats)
    x = np.array([[[1], [-99.9], [-99.8]]], dtype)
    assert_array_equal(nn.Sequential([nn.Masking(value)]).predict(x) == 0, [[[False], [True], [False]]])


@pytest.mark.parametrize("targets", [[1], [[0.25, 0.75, 0]]])
def test_a_class_with_the_logit_minus_infinity_is_as_good_as_absent(targets, mode):
    logits = T.dmatrix()
    p, t = scipy.special.softmax([0.5, 2]), np.array([0, 1] if targets == [1] else targets[0][:2])
    for loss in (
        nn.losses.logit_cross_entropy(logits, targets),
        nn.losses.cross_entropy(T.nnet.softmax(logits), targets),
    ):
        value, gradient = symdl.function([logits], [loss, T.grad(loss.sum(), logits)])([[0.5, 2, -np.inf]])
        assert_allclose([*value, *gradient[0]], [-t @ np.log(p), *(p - t), 0])


def test_ctc_passes_over_a_symbol_with_the_logit_minus_infinity():
    logits, masked = T.dtensor3(), X[None].copy()
    loss = nn.losses.ctc(logits, [[1, 2]]).sum()
    f = symdl.function([logits], [loss, T.grad(loss, logits)])
    masked[0, :2, 2] = masked[0, 0, 0] = -np.inf
    for found, wanted in zip(f(masked), f(np.maximum(masked, -500))):
        assert_allclose(found, wanted, atol=1e-12, equal_nan=False)


def test_infinite_logits_that_are_right_cost_nothing_in_a_binary_loss(mode):
    logits = T.dmatrix()
    loss = nn.losses.binary_cross_entropy(T.nnet.sigmoid(logits), [[0, 1, 1]])
    value, gradient = symdl.function([logits], [loss, T.grad(loss.sum(), logits)])([[-np.inf, np.inf, 0]])
    assert_allclose([*value, *gradient[0]], [np.log(2) / 3, 0, 0, -1 / 6])
