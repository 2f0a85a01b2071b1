"""symdl.nn as it is used: piece by piece with `function`, and through `Sequential`."""

import copy
import itertools
import pickle
import signal
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import symdl
import symdl.tensor as T
from symdl import nn

pytestmark = pytest.mark.usefixtures("interpreted")
X = np.random.default_rng(0).normal(size=(23, 4))
Y = (X[:, 0] + X[:, 1] > 0).astype(int)


def values(layer):
    return {path: x.get_value() for path, x in layer.state().items()}


def compiled(layers, optimizer="sgd", loss="quadratic", metrics=(), input_shape=None, **options):
    model = nn.Sequential(layers, input_shape)
    model.compile(optimizer, loss, metrics, **options)
    return model


def classifier():
    layers = [nn.Dense(8, "tanh"), nn.BatchNormalization(), nn.Dropout(0.1), nn.Dense(2, "softmax")]
    return compiled(layers, "adam", "cross_entropy", ["accuracy"], [4], learning_rate=nn.schedules.cosine(0.05, 99))


def test_dropout_moves_its_key_and_no_two_uses_are_alike(mode):
    layer, x = nn.Dropout(0.25), T.dmatrix()
    f = symdl.function([x], [layer(x, training=True), layer(x, training=True), layer(x)])
    (*first, plain), (*second, _) = f(np.ones((100, 100))), f(np.ones((100, 100)))
    assert (plain == 1).all()
    for a, b in itertools.combinations(first + second, 2):
        assert_allclose(np.unique(a), [0, 4 / 3])
        assert ((a == 0) & (b == 0)).mean() == pytest.approx(1 / 16, abs=0.01)


def test_batch_norm_moves_only_in_functions_that_train():
    layer, x = nn.BatchNormalization(momentum=0.5, input_shape=[4]), T.dmatrix()
    train, other, predict = (symdl.function([x], layer(x, training)) for training in (True, True, False))
    for f, share in [(predict, 0), (train, 0.5), (predict, 0.5), (other, 0.75)]:
        f(X)
        assert_allclose(layer.mean.get_value(), share * X.mean(0))
    variance = layer.variance.get_value()
    assert_array_equal(train(X[:1]), np.zeros((1, 4)))
    assert_array_equal(layer.variance.get_value(), variance)


def test_batch_norm_counts_each_use(mode):
    layer, x = nn.BatchNormalization(momentum=0.5, input_shape=[4]), T.dmatrix()
    symdl.function([x], [layer(x, training=True), layer(3 * x, training=True)])(X)
    assert_allclose(layer.mean.get_value(), (1 / 4 + 3 / 2) * X.mean(0))


def test_batch_norm_counts_each_step_of_a_scan():
    layer, x = nn.BatchNormalization(momentum=0.5, input_shape=[4]), T.dtensor3()
    outputs, updates = symdl.scan(lambda row: layer(row, training=True), [x])
    symdl.function([x], outputs, updates=updates)([X, 3 * X])
    assert_allclose(layer.mean.get_value(), (1 / 4 + 3 / 2) * X.mean(0))


def test_a_layer_in_two_places_has_one_set_of_weights():
    dense, norm, tanh, dropout = nn.Dense(4), nn.BatchNormalization(), nn.Activation("tanh"), nn.Dropout(0.0)
    block = [dense, norm, tanh, dropout]
    model = compiled([nn.Reshape((1, 4)), *block, nn.Flatten(), *block], input_shape=[4])
    assert model.parameters == [dense.weight, dense.bias, norm.scale, norm.shift]
    first = X @ dense.weight.get_value()
    second = np.tanh((first - first.mean(0)) / np.sqrt(first.var(0) + 1e-5)) @ dense.weight.get_value()
    model.fit(X, X, verbose=False)
    assert_allclose(norm.mean.get_value(), 0.09 * first.mean(0) + 0.1 * second.mean(0))


def test_layers_built_for_sequences_take_single_steps():
    model, words = nn.Sequential([nn.Embedding(2, 3), nn.Dense(2)], [None]), Y[:6].reshape(2, 3)
    assert_allclose(model.layers[1](model.layers[0](words[:, 1])).eval(), model.predict(words)[:, 1])


@pytest.mark.parametrize("shape", [None, (5, 2)])
def test_each_direction_draws_its_own_weights(shape):
    state = values(nn.Bidirectional(nn.GRU(3, input_shape=shape), (5, 2)))
    assert (state["0.weight"] != state["1.weight"]).all()


def test_a_parameter_that_is_listed_twice_counts_once():
    w = symdl.shared(np.zeros(1))
    symdl.function([], updates=nn.sgd(5 * w.sum(), [w, w], 1, clip_norm=2))()
    assert_allclose(w.get_value(), [-2])


@pytest.mark.parametrize("optimizer", nn.optimizers.BY_NAME.values())
def test_float32_stays_float32(optimizer, configure):
    configure(floatX="float32")
    steps = [nn.Embedding(5, 4, True), nn.Attention(2, True), nn.LayerNormalization(), nn.GRU(4), nn.Maxout(36)]
    images = [nn.Reshape((1, 6, 6)), nn.Conv2D(2, 3, activation="leaky_relu"), nn.BatchNormalization(), nn.PReLU()]
    rest = [nn.AveragePooling2D(), nn.Dropout(0.1), nn.GlobalAveragePooling2D(), nn.Dense(2, "elu")]
    y = T.lmatrix()
    for layer in (model := nn.Sequential(steps + images + rest, [None])).layers:
        y = layer(y, training=True)
        assert y.dtype == "float32", layer.name
    loss = nn.losses.quadratic(y, T.dmatrix()).mean()
    updates = optimizer(loss, model.parameters[-2:], nn.schedules.cosine(0.1, 9), weight_decay=0.1, clip_norm=0.1)
    assert {x.dtype for pair in updates.items() for x in pair if x.ndim} == {loss.dtype} == {"float32"}


@pytest.mark.parametrize(("shape", "fans"), [((300, 100), (300, 100)), ((60, 40, 3, 4), (480, 720))])
def test_initializers(shape, fans):
    variances = {"glorot": 2 / sum(fans), "he": 2 / fans[0]}
    for (family, variance), kind in itertools.product(variances.items(), ["normal", "uniform"]):
        drawn = nn.initializers.BY_NAME[f"{family}_{kind}"](shape)
        assert (drawn**2).mean() == pytest.approx(variance, rel=0.04)
        assert (abs(drawn).max() <= np.sqrt(3 * variance)) == (kind == "uniform")
    singular = np.linalg.svd(nn.initializers.orthogonal(shape).reshape(shape[0], -1), compute_uv=False)
    assert_allclose(singular, 1)


def test_the_seed_decides_everything():
    ends = []
    for seed in (1, 1, 2):
        nn.seed(seed)
        ends.append(classifier().fit(X, Y, 8, verbose=False)["loss"])
    assert ends[0] == ends[1] != ends[2]


def test_accuracies():
    p = np.array([[0.9, 0.1], [0.3, 0.7], [0.6, 0.4]])
    for predictions, targets in [
        (p, [0, 1, 1]),
        (p, np.eye(2)[[0, 1, 1]]),
        (p[:, 1:], [0, 1, 1]),
        (p[:, 1], [0, 1, 1]),
    ]:
        assert_array_equal(nn.losses.accuracy(predictions, targets).eval(), [1, 1, 0])
    assert_array_equal(nn.losses.binary_accuracy(p, [[1, 0], [1, 1], [0, 1]]).eval(), [1, 0.5, 0])


@pytest.mark.parametrize("batch_size", [1, 10, 99])
def test_fit_is_gradient_descent_on_each_batch(batch_size, mode):
    model = compiled([nn.Dense(1, use_bias=False, initializer=0)], learning_rate=0.05)
    history, w, means = model.fit(X, Y, batch_size, 2, shuffle=False, verbose=False), np.zeros(4), [0, 0]
    for epoch, start in itertools.product(range(2), range(0, 23, batch_size)):
        errors = (x := X[start : start + batch_size]) @ w - Y[start : start + batch_size]
        means[epoch] += errors @ errors / 23
        w = w - 0.1 * errors @ x / len(x)
    assert_allclose(history["loss"], means)
    assert_allclose(model.parameters[0].get_value()[:, 0], w)
    if mode == "FAST_COMPILE":
        assert_allclose(model.predict(X, batch_size), X @ w[:, None])
        assert model.evaluate(X, Y, batch_size) == pytest.approx({"loss": ((X @ w - Y) ** 2).mean()})
        assert model.predict(X[:0]).shape == (0, 1)


def test_each_epoch_shuffles_anew_and_sees_each_row_once():
    def places():  # the rate of each step is its number, which the row's own weight then holds
        before = model.predict(np.arange(23))
        model.fit(np.arange(23), Y, 1, verbose=False)
        return (before - model.predict(np.arange(23)))[:, 0] - 23 * (model.epochs - 1)

    model = compiled([nn.Embedding(23, 1, initializer=0)], loss=lambda p, _: p[:, 0], learning_rate=lambda step: step)
    first, second = places(), places()
    assert sorted(first) == sorted(second) == list(range(23))
    assert len({tuple(first), tuple(second), tuple(range(23))}) == 3


def test_a_classifier_learns_and_reports(capsys, tmp_path):
    model = classifier()
    history = model.fit(X, Y, 10, 12, validation_split=0.25)
    assert history["accuracy"][-1] > 0.8 > history["accuracy"][0]
    assert {name: history[f"val_{name}"][-1] for name in ("loss", "accuracy")} == model.evaluate(X[17:], Y[17:])
    last_bar = capsys.readouterr().err.split("\r")[-1]
    assert all(part in last_bar for part in ("epoch 12/12: 100%", "24/24", f"val_loss={history['val_loss'][-1]:.3g}"))
    panels = history.plot(tmp_path / "history.png").axes
    assert [list(line.get_ydata()) for line in panels[0].lines] == [history["loss"], history["val_loss"]]
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")
    model.fit(X, Y, verbose=False)
    assert capsys.readouterr() == ("", "")


def test_add_and_summary(capsys):
    model = nn.Sequential()
    for layer in [nn.Embedding(500, 3, input_shape=[None]), nn.Bidirectional(nn.LSTM(2)), nn.Dense(1, name="top")]:
        model.add(layer)
    model.summary()
    assert capsys.readouterr().out.splitlines() == [
        "layer          output     parameters",
        "embedding      (None, 3)       1,500",
        "bidirectional  (4,)               96",
        "top            (1,)                5",
        "in all         (1,)            1,601",
    ]


def test_early_stopping_goes_back_to_the_best_weights():
    model, ones = compiled([nn.Dense(1, use_bias=False, initializer=0)], learning_rate=0.25), np.ones((2, 1))
    history = model.fit(ones, ones, epochs=50, validation_data=(ones, 0.75 * ones), patience=3, verbose=False)
    assert_array_equal(history["val_loss"], (0.25 - 0.5 ** np.arange(1, 6)) ** 2)
    assert model.predict(ones)[0] == 0.75


def test_a_run_that_diverges_stops_and_keeps_what_was_good(tmp_path):
    model = compiled([nn.Dense(1)], learning_rate=lambda step: T.switch(step < 4, 0.01, np.nan))
    with pytest.warns(UserWarning, match="the loss is nan") as caught:
        history = model.fit(X, Y, 12, 9, patience=5, checkpoint=tmp_path / "run", verbose=False)
    assert (len(history["loss"]), caught[0].filename) == (3, __file__)
    kept = values(model)
    model.load(tmp_path / "run")
    assert_equal(values(model), kept)
    assert np.isfinite(kept["0.weight"]).all()


@pytest.mark.parametrize("keeping", ["checkpoint", "patience"])
def test_weights_that_an_epochs_last_step_spoils_are_not_kept(keeping, tmp_path):
    model = compiled([nn.Dense(1, initializer=0)], learning_rate=lambda step: T.switch(step < 1, 0.01, np.nan))
    options = {keeping: {"checkpoint": tmp_path / "run", "patience": 5}[keeping]}
    with pytest.warns(UserWarning, match="dense.weight is not finite"):
        model.fit(X, Y, len(X), 9, verbose=False, **options)
    if keeping == "checkpoint":
        model.load(tmp_path / "run")
    assert_allclose(values(model)["0.weight"][:, 0], 0.02 * Y @ X / len(X))


@pytest.mark.parametrize("labels", [Y[:, None], Y * 1.0, Y[:, None] * np.float32(1), np.eye(2)[Y]])
def test_forms_of_labels(labels):
    model = classifier()
    p = model.predict(X)
    wanted = {"loss": -np.log(p[range(len(Y)), Y]).mean(), "accuracy": (p.argmax(axis=1) == Y).mean()}
    assert model.evaluate(X, labels) == pytest.approx(wanted)


def test_accuracy_counts_each_output_of_a_binary_loss():
    model = compiled([nn.Dense(4, "sigmoid")], loss="binary_crossentropy", metrics=["acc"])
    assert model.evaluate(X, X > 0)["acc"] == pytest.approx(((model.predict(X) > 0.5) == (X > 0)).mean())


def test_padding_changes_neither_the_loss_nor_the_training():
    words, ends = np.array([[1, 2, 3], [4, 0, 0]]), []
    for extra in (0, 2):
        nn.seed(0)
        layers = [nn.Embedding(5, 4, True), nn.Residual([nn.Attention(), nn.BatchNormalization()])]
        layers += [nn.Bidirectional(nn.GRU(2, return_sequences=True)), nn.Dense(4, "softmax")]
        model, x = compiled(layers, "sgd", "cross_entropy", "accuracy"), np.pad(words, [(0, 0), (0, extra)])
        ends.append([*model.fit(x, x - 1, epochs=2, verbose=False).values()])
        right = model.predict(x)[(*x.nonzero(), x[x > 0] - 1)]
        assert model.evaluate(x, x - 1)["loss"] == pytest.approx(-np.log(right).mean())
    assert_allclose(*ends)


def test_ctc_gets_the_models_mask():
    model = compiled([nn.Embedding(3, 3, True, initializer=0)], loss="ctc")
    assert model.evaluate([[1, 0, 0], [1, 2, 0]], [[1, 0], [1, 2]])["loss"] == pytest.approx(np.log(3 * 9) / 2)


@pytest.mark.parametrize("kind", [bool, "uint8", "int64", "float16", ">f4", list])
def test_kinds_of_data(kind):
    def history(x, y):
        nn.seed(0)
        return compiled([nn.Dense(2, "softmax")], loss="cross_entropy").fit(x, y, 10, 2, verbose=False)["loss"]

    x = (X > 0).tolist() if kind is list else np.asfortranarray(X > 0).astype(kind)
    assert history(x, Y.astype(kind if kind in (bool, "uint8") else int)) == history((X > 0) * 1.0, Y)


def test_arrays_are_neither_changed_nor_kept(mode):
    wide = np.tile(X, 100)  # long rows are borrowed
    x, y, start = wide.copy(), X.copy(), np.eye(400, 4)
    model = compiled([nn.Dense(4, initializer=start), nn.Activation("tanh")])
    model.fit(x, y, verbose=False)
    first = model.predict(x)
    kept = first.copy()
    model.predict(x[::-1])
    assert_equal([x, y, start, first], [wide, X, np.eye(400, 4), kept])
    references = [weakref.ref(x), weakref.ref(y)]
    del x, y
    assert [reference() for reference in references] == [None, None]


def test_ctrl_c_leaves_whole_steps_and_a_model_that_trains_on(mode):
    calls = itertools.count()

    @symdl.as_op([T.dscalar], [T.dscalar])
    def rate(step):
        if next(calls) == 4:
            signal.raise_signal(signal.SIGINT)
        return np.array(1.0)

    model, x = compiled([nn.Dense(1)], loss=lambda p, _: p, learning_rate=rate), np.tile(X, 100)
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, Y, 8, 5)
    reference = weakref.ref(x)
    del x
    assert (reference(), model.epochs, *values(model)["0.bias"]) == (None, 1, pytest.approx(-4))
    model.fit(np.tile(X, 100), Y, 8)
    assert (model.epochs, *values(model)["0.bias"]) == (2, pytest.approx(-7))


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_goes_on_alike_and_apart(twin_of):
    model = classifier()
    model.fit(X, Y, 8, verbose=False)
    twin, before = twin_of(model), values(model)
    history = twin.fit(X, Y, 8, verbose=False)
    assert_equal(values(model), before)
    assert model.fit(X, Y, 8, verbose=False) == history
    assert_equal(values(model), values(twin))


class Gated(nn.Layer):
    def create(self, shape):
        self.gate = nn.Dense(shape[-1], "sigmoid", initializer=0, input_shape=shape)
        self.gain = self.add_weight("gain", shape, 1)
        return shape

    def forward(self, x, context):
        return self.gain * x * self.gate.apply(x, context)


def test_a_users_own_layer_loss_metric_and_optimizer():
    def signs(gradients, parameters, size):
        return [(p, p - size * T.sgn(g)) for p, g in zip(parameters, gradients)]

    def low(predictions, targets):
        return predictions < targets

    model = compiled([layer := Gated()], signs, lambda p, t: abs(p - t), low, size=0.125)
    assert model.fit(abs(X), abs(X), verbose=False) == {"loss": [pytest.approx(abs(X).mean() / 2)], "low": [1]}
    assert_equal([layer.gain.get_value(), layer.gate.bias.get_value()], [[1.125] * 4, [0.125] * 4])
    with pytest.raises(ValueError, match="has weights for inputs of shape"):
        type("Anew", (Gated,), {"add_weight": lambda *_: 1})(input_shape=[4]).build([5])


def fit(x=X, y=Y, **options):
    classifier().fit(x, y, verbose=False, **options)


REFUSED = {
    "did you mean 'relu'": lambda: nn.Dense(2, "rleu"),
    "units must be a whole number": lambda: nn.Dense(2.5),
    "less than 1, not 1": lambda: nn.Dropout(1),
    "not '0.5'": lambda: nn.Dropout("0.5"),
    "padding must be": lambda: nn.Conv2D(1, 3, padding=0.5),
    "larger than its images": lambda: nn.Conv2D(1, 5, input_shape=(1, 4, 4)),
    "takes examples of shape .channels": lambda: nn.MaxPooling2D(input_shape=(4, 4)),
    "4 heads cannot share 6": lambda: nn.Attention(4, input_shape=(None, 6)),
    "cannot have features on axis 1": lambda: nn.BatchNormalization(1, input_shape=(None, 6)),
    "cannot add shapes": lambda: nn.Residual(nn.Dense(3), input_shape=[4]),
    "this use needs": lambda: nn.Sequential([nn.Dense(3)] * 2, [4]),
    "but was given": lambda: nn.Dense(3, initializer=np.ones(3), input_shape=[3]),
    "no weights yet": lambda: nn.GRU(3)(T.dtensor3()),
    "so 2 axes": lambda: nn.PReLU(input_shape=[4])(T.dvector()),
    "takes whole numbers": lambda: nn.Embedding(3, 2)(X),
    "is not a layer": lambda: nn.Sequential([T.tanh]),
    "needs a loss": lambda: nn.Sequential().compile(),
    "there is no loss 'accuracy'": lambda: compiled([], loss="accuracy"),
    "no option 'clipnorm'.*'clip_norm'": lambda: compiled([nn.Dense(1)], input_shape=[4], clipnorm=1),
    "learning_rate must be": lambda: compiled([nn.Dense(1)], input_shape=[4], learning_rate=-1),
    "is the layer built": lambda: nn.adam(T.dscalar(), nn.Dense(1).parameters),
    "call compile first": lambda: nn.Sequential([nn.Dense(1)]).fit(X, Y),
    "not their mean": lambda: compiled([nn.Dense(1)], loss=lambda p, t: p.mean()).fit(X, Y),
    "23 examples, but y has 22": lambda: fit(y=Y[1:]),
    "those in x have .3,": lambda: fit(X[:, 1:]),
    "no examples": lambda: fit(X[:0], Y[:0]),
    "array of numbers": lambda: fit(y=Y.astype(str)),
    "pad them": lambda: fit([[1], [1, 2]], [0, 1]),
    "whole numbers, and y has 0.5": lambda: fit(y=Y / 2),
    "whole numbers, and y has inf": lambda: fit(y=Y + np.inf),
    r"shape \(2,\), but its target has \(3,\)": lambda: fit(y=np.eye(3)[Y]),
    r"shape \(3,\), but its target has \(\)": lambda: compiled([nn.Dense(3)]).fit(X, Y),
    "use binary_cross_entropy": lambda: compiled([nn.Dense(1, "sigmoid")], loss="cross_entropy").fit(X, Y[:, None]),
    "a folder that exists, not 'no/such'": lambda: fit(checkpoint="no/such"),
    "a folder that exists, not '.'": lambda: fit(checkpoint="."),
    "no option 'lr'.*'learning_rate'": lambda: compiled([nn.Dense(1)], input_shape=[4], lr=1),
    "epsilon must be": lambda: compiled([nn.Dense(1)], "adam", input_shape=[4], epsilon=-1),
    "batch_size must be": lambda: fit(batch_size=0),
    "epochs must be": lambda: fit(epochs=-1),
    "leaves no example": lambda: fit(validation_split=0.001),
    "give either": lambda: fit(validation_data=(X, Y), validation_split=0.5),
    "as a pair": lambda: fit(validation_data=X),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_at_the_users_line(message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message) as caught:
        REFUSED[message]()
    assert __file__ in str(caught.value)


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        (lambda: fit(y=Y + 1), IndexError),
        (lambda: fit(y=2 * Y - 1), IndexError),
        (lambda: nn.Sequential([nn.Embedding(3, 2)]).predict([-1]), IndexError),
        (lambda: nn.losses.cross_entropy(X, Y[:, None]).eval(), ValueError),
        (lambda: nn.losses.quadratic(X, Y).eval(), ValueError),
        (lambda: nn.losses.accuracy(X, Y[:, None]).eval(), (ValueError, AssertionError)),
        (lambda: nn.GRU(2, input_shape=(None, 4))(X[None], mask=np.ones((1, 22))).eval(), ValueError),
    ],
)
def test_data_that_does_not_fit_is_never_stretched_or_wrapped(attempt, error):
    with pytest.raises(error):
        attempt()
