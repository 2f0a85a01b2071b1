"""A model is what it holds: layers in any collection, called in any way, frozen, copied, or added later."""

import argparse
import collections
import copy
import dataclasses
import functools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import symdl
import symdl.tensor as T
from symdl import nn
from symdl.control.state import after, read_state, write_state
from symdl.sandbox.rng_mrg import MRG_RandomStreams
from symdl.tensor.shared_randomstreams import RandomStreams

pytestmark = pytest.mark.usefixtures("interpreted")
X = np.random.default_rng(0).normal(size=(12, 3))
ONES = np.ones((40, 50))
WORDS = np.array([[1, 2, 3], [4, 0, 0], [2, 2, 0]])


def values(layer):
    return {path: x.get_value() for path, x in layer.state().items()}


def compiled(*layers, shape=(3,), **options):
    model = nn.Sequential(layers, shape)
    model.compile("adam", "quadratic", **options)
    return model


def loss_of(model, x=X):
    return model.fit(x, X, 6, verbose=False)["loss"]


class Block(nn.Layer):
    def __init__(self, forward, **attributes):
        vars(self).update(attributes, function=forward)
        super().__init__()

    def forward(self, x, context):
        return self.function(self, x)


@dataclasses.dataclass(slots=True)
class Record:
    layer: object


class Plain:
    def __init__(self, layer):
        self.layer = layer


class Slotted:
    __slots__ = ("inner",)

    def __init__(self, layer):
        self.inner = layer


def noted(layer):
    (items := collections.OrderedDict()).note = layer
    return items


def circular(layer):
    (items := [{"k": layer}]).append(items)
    return items


HOLDERS = {
    "held.a": lambda layer: {"a": layer},
    "held.0.0": lambda layer: ([layer],),
    "held.0.k": circular,
    "held.1": lambda layer: collections.deque([5, layer]),
    "held.0": lambda layer: {layer},
    "held.2": lambda layer: np.array([1, 2, layer]),
    "held.data.0": lambda layer: collections.UserList([layer]),
    "held.b.layer": lambda layer: SimpleNamespace(b=Record(layer)),
    "held.c": lambda layer: argparse.Namespace(c=layer),
    "held.layer": Plain,
    "held.inner": Slotted,
    "held.note": noted,
    "held.3": lambda layer: dict(enumerate([0, 1, 2, layer])).values(),
    "held.func": functools.partial,
    "held.self": lambda layer: layer.apply,
}


@pytest.mark.parametrize("path", HOLDERS)
def test_a_layer_in_a_collection_is_trained_and_saved(path, tmp_path):
    def made():
        inner = nn.Dense(3, input_shape=[3])
        return inner, compiled(Block(lambda _, x: inner(x), held=HOLDERS[path](inner)))

    (inner, model), (_, other) = made(), made()
    assert model.state() == {f"0.{path}.weight": inner.weight, f"0.{path}.bias": inner.bias}
    loss_of(model), model.save(tmp_path / "file"), other.load(tmp_path / "file")
    assert inner.bias.get_value().all() and loss_of(model) == loss_of(other)


def test_a_set_is_in_the_order_of_making_and_alike_keys_stay_apart():
    layers = [nn.PReLU(input_shape=[1]) for _ in range(20)]
    assert Block(None, held=set(layers)).parameters == [layer.slope for layer in layers]
    assert len(Block(None, held={1: layers[0], "1": layers[1], layers[2]: 0}).state()) == 3


def test_a_layer_may_refer_to_its_model():
    model = compiled(first := nn.Dense(3), last := nn.Dense(3))
    first.owner, last.others, first.trainable = model, {"model": model}, False
    assert list(model.state()) == ["0.weight", "0.bias", "1.weight", "1.bias"]
    assert model.parameters == [last.weight, last.bias]
    assert loss_of(copy.deepcopy(model)) == loss_of(model)


def by_kind(gradients, parameters):
    """Keeps all of one kind of state before any of the other, with no names."""
    means, sizes = ([symdl.shared(0 * p.get_value()) for p in parameters] for _ in range(2))
    steps = [(p, p - 0.1 * mean / (1 + size)) for p, mean, size in zip(parameters, means, sizes)]
    return [*zip(means, gradients), *zip(sizes, map(abs, gradients)), *steps]


@pytest.mark.parametrize("optimizer", ["adam", by_kind])
def test_a_file_from_before_collections_were_saved_loads(optimizer, tmp_path):
    def made(**held):
        model = nn.Sequential([nn.Dense(3), Block(lambda _, x: x, **held), nn.Dense(3)], [3])
        model.compile(optimizer, "quadratic")
        return model

    old, new = made(), made(held={"a": nn.Dense(3, input_shape=[3])}, count=symdl.shared(0))
    loss_of(old), old.save(tmp_path / "file")
    with pytest.warns(UserWarning, match="1.held.a.weight") as caught:
        new.load(tmp_path / "file")
    assert (loss_of(new), loss_of(new), caught[0].filename) == (loss_of(old), loss_of(old), __file__)


def test_a_list_from_before_collections_were_saved_loads(tmp_path):
    def made(is_held):
        head = nn.Dense(3, input_shape=[3], initializer="ones")
        net = nn.Sequential([nn.Dense(3), Block(lambda _, x: head(x), held={"a": head} if is_held else {})], [3])
        updates = nn.adam(T.sqr(net(X)).sum(), net.parameters)
        return [net, updates], symdl.function([], updates=updates)

    (old, old_step), (new, new_step) = made(False), made(True)
    old_step(), nn.save(tmp_path / "file", old)
    with pytest.warns(UserWarning, match="1.held.a.weight"):
        nn.load(tmp_path / "file", new)
    old_step(), new_step()
    assert_equal(values(new[0].layers[0]), values(old[0].layers[0]))


def test_a_file_loads_without_a_shared_variable_that_only_its_writer_held(tmp_path):
    model, fresh = compiled(nn.Dense(3)), compiled(nn.Dense(3))
    model.rate = symdl.shared(0.1)
    loss_of(model), model.save(tmp_path / "file")
    with pytest.warns(UserWarning, match="has 'rate', which no layer holds"):
        fresh.load(tmp_path / "file")
    assert loss_of(fresh) == loss_of(model)


def test_a_sparse_shared_variable_is_saved(tmp_path):
    first, second = (Block(None, edges=symdl.shared(scipy.sparse.csr_matrix(x))) for x in (X, np.eye(2)))
    nn.save(tmp_path / "file", first), nn.load(tmp_path / "file", second)
    assert_array_equal(second.edges.get_value().toarray(), X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fit_keeps_its_checkpoint_from_a_plain_variable_that_overflows(tmp_path):
    def growing(self, x):
        old = read_state(self.peak)
        return after(x, write_state(old, old * 1e100))

    model = compiled(nn.Dense(3), Block(growing, peak=symdl.shared(1.0, "peak")))
    with pytest.warns(UserWarning, match="peak is not finite"):
        model.fit(X, X, 6, epochs=3, checkpoint=tmp_path / "file", verbose=False)
    assert safetensors.numpy.load_file(tmp_path / "file")["1.peak"] == 1e200


def test_a_shared_variable_among_the_attributes_is_saved_but_not_trained(tmp_path):
    first, second = (Block(None, memory=symdl.shared(np.ones(n))) for n in (2, 5))
    nn.save(tmp_path / "file", [first]), nn.load(tmp_path / "file", [second])
    assert (first.parameters, second.memory.get_value().tolist()) == ([], [1, 1])


def test_a_sublayer_takes_training_from_its_caller_unless_it_is_told():
    def dropped(forward, **options):
        return not Block(forward, drop=nn.Dropout(0.5))(ONES, **options).eval().all()

    assert dropped(lambda self, x: self.drop(x), training=True)
    assert dropped(lambda self, x: symdl.map(self.drop, x)[0], training=True)
    assert dropped(lambda self, x: self.drop(x, training=True))
    assert not dropped(lambda self, x: self.drop(x))
    assert not dropped(lambda self, x: self.drop(x, training=False), training=True)
    with pytest.raises(ZeroDivisionError):
        dropped(lambda self, x: 1 / 0, training=True)
    assert nn.Dropout(0.5)(ONES).eval().all()


def test_masks_follow_the_values_between_sublayers():
    embed, norm = nn.Embedding(5, 3, True), nn.BatchNormalization(input_shape=[3, 3])
    gru, top = nn.GRU(3, input_shape=[3, 3]), nn.BatchNormalization(input_shape=[3])
    wanted = nn.Sequential([embed, norm, gru, top])(WORDS, training=True).eval()
    whole = Block(lambda _, x: top(gru(1 * norm(embed(x)))))
    whole.takes_floats = False
    stepped = Block(lambda _, x: gru(norm(symdl.map(T.copy, x)[0])))
    for model in (whole, nn.Sequential([embed, stepped, top])):
        assert_allclose(model(WORDS, training=True).eval(), wanted)
    unmasked = nn.Sequential([embed, Block(lambda _, x: gru(x, mask=None))])
    assert_allclose(unmasked(WORDS).eval(), gru(embed(WORDS)).eval())


def over_time(x):
    return symdl.scan(T.add, x.swapaxes(0, 1), T.zeros_like(x[:, 0]))[0].swapaxes(0, 1)


BETWEEN = {
    "reversed": lambda x: x[:, ::-1],
    "strided": lambda x: x[:, ::2],
    "differences": lambda x: T.concatenate([x[:, :1], x[:, 1:] - x[:, :-1]], 1),
    "lengthened": lambda x: T.concatenate([T.ones((x.shape[0], 1, 3)), x], 1),
    "delayed": lambda x: T.concatenate([T.ones((x.shape[0], 1, 3)), x], 1)[:, :-1],
    "less the first": lambda x: x - T.addbroadcast(x[:, :1], 1),
    "transposed": lambda x: nn.Activation("tanh")(T.dot(x.swapaxes(0, 1)[::-1], X[:3])).swapaxes(0, 1),
    "flattened": lambda x: T.dot(x.reshape((-1, 3)), X[:3]).reshape(x.shape),
    "scanned": over_time,
}


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("name", BETWEEN)
def test_padding_changes_nothing_however_a_block_rearranges_its_steps(name, is_inside):
    gru, between = nn.GRU(2, input_shape=[None, 3]), BETWEEN[name]
    if is_inside:
        layers = [Block(lambda _, x: gru(between(x)))]
    else:
        layers = [Block(lambda _, x: nn.Activation("linear")(between(x))), gru]
    model = nn.Sequential([nn.Embedding(5, 3, True, "normal"), *layers], [None])
    assert_allclose(model.predict(WORDS), [model.predict([row[row > 0]])[0] for row in WORDS])


@pytest.mark.parametrize("between", [lambda x: T.repeat(x.mean(1)[:, None], 2, 1), lambda x: T.repeat(x, 2, 1)])
def test_a_sublayer_takes_no_mask_for_other_steps(between):
    embed, gru = nn.Embedding(5, 3, True), nn.GRU(2, input_shape=[None, 3])
    model = nn.Sequential([embed, Block(lambda _, x: gru(between(x)))])
    assert_allclose(model(WORDS).eval(), gru(between(embed(WORDS))).eval())


def test_a_mask_that_is_made_in_a_block_outlasts_arithmetic():
    embed, gru = nn.Embedding(5, 3, True), nn.GRU(2, input_shape=[None, 3])
    (block := Block(lambda _, x: 2 * embed(x) + 1)).takes_floats = False
    assert_allclose(nn.Sequential([block, gru])(WORDS).eval(), gru(block(WORDS), mask=WORDS).eval())


@pytest.mark.parametrize("width", [2, 3])
def test_a_sublayer_takes_no_mask_for_channels_that_come_first(width):
    norm, mask = nn.BatchNormalization(axis=1, input_shape=[width, 3]), WORDS > 0
    x = np.cos(np.arange(9.0 * width)).reshape(3, 3, width)
    y = Block(lambda _, x: norm(x.swapaxes(1, 2)))(x, training=True, mask=mask)
    assert_allclose(y.eval(), norm(x.swapaxes(1, 2), training=True).eval())


def test_a_loop_that_gives_its_last_state_ends_the_mask():
    model = nn.Sequential([nn.Embedding(5, 3, True), Block(lambda _, x: over_time(x)[:, -1])], [3])
    model.compile("sgd", lambda p, t: abs(p))
    assert model.evaluate(WORDS, WORDS)["loss"] == pytest.approx(abs(model.predict(WORDS)).mean())


SCORES = {
    "summed": lambda _, x: x.sum(2),
    "flattened": lambda _, x: T.dot(x, X[:3, :1]).flatten(2),
    "mapped": lambda _, x: symdl.map(lambda step: step.sum(1), x.swapaxes(0, 1))[0].T,
    "with its mirror": lambda _, x: (x + x[:, ::-1]).sum(2),
}


@pytest.mark.parametrize("name", SCORES)
def test_a_block_that_removes_the_feature_axis_keeps_the_mask(name):
    model = nn.Sequential([nn.Embedding(5, 3, True), Block(SCORES[name])], [3])
    model.compile("sgd", lambda p, t: abs(p))
    assert model.evaluate(WORDS, WORDS)["loss"] == pytest.approx(abs(model.predict(WORDS))[WORDS > 0].mean())


@pytest.mark.parametrize("is_pooling", [False, True])
@pytest.mark.parametrize("length", [3, 4])
def test_a_block_that_removes_the_time_axis_ends_the_mask(length, is_pooling):
    gru, words = nn.GRU(3, input_shape=[length, 3]), np.pad(WORDS, [(0, 0), (0, length - 3)])
    model = nn.Sequential([nn.Embedding(5, 3, True), Block(lambda _, x: x.mean(1) if is_pooling else gru(x))], [length])
    model.compile("sgd", lambda p, t: abs(p))
    assert model.evaluate(words, words)["loss"] == pytest.approx(abs(model.predict(words)).mean())


class Wrapper(nn.Layer):
    def __init__(self, inner):
        self.inner = nn.Sequential(inner)
        super().__init__()

    def forward(self, x, context):
        return self.inner.apply(2 * x, context)

    def mask_after(self, x, mask):
        return self.inner.mask_after(x, mask)


@pytest.mark.parametrize("nest", [nn.Sequential, nn.Residual, Wrapper])
def test_each_layer_is_traced_once_however_deep_it_lies(nest):
    calls = []
    model = nn.Sequential([nn.Masking(), nn.Activation(lambda x: calls.append(x) or x)])
    for _ in range(8):
        model = nest([model])
    model, x = compiled(model, shape=[3, 1]), WORDS[:, :, None]
    loss = model.evaluate(x, x + 1)["loss"]
    assert len(calls) == 1
    assert loss == pytest.approx(((model.predict(x) - x - 1)[x > 0] ** 2).mean())


def test_freezing_holds_at_any_time_and_depth(mode, tmp_path):
    base = nn.Sequential([nn.Residual([nn.Dense(3), nn.BatchNormalization()])])
    model = compiled(base, top := nn.Dense(3), weight_decay=0.1, clip_norm=1)
    for trainable in (True, False, True):
        base.trainable, before = trainable, values(model)
        loss_of(model)
        moved = {path for path, value in values(model).items() if (value != before[path]).any()}
        assert moved == (before.keys() if trainable else {"1.weight", "1.bias"})
    model.save(tmp_path / "file")
    base.trainable = False
    model.load(tmp_path / "file")
    assert model.parameters == top.parameters
    assert_array_equal(model(X, training=True).eval(), model(X).eval())


def test_a_frozen_layer_is_as_a_fixed_function_to_the_rest():
    first, top = nn.Dense(3, input_shape=[3], trainable=False), nn.Dense(3, input_shape=[3])
    alone = compiled(copy.deepcopy(top), clip_norm=0.1)
    model = compiled(first, top, clip_norm=0.1)
    for each, x in ((alone, first(X).eval()), (model, X)):
        each.fit(x, X, epochs=3, shuffle=False, verbose=False)
    assert_allclose(top.weight.get_value(), alone.parameters[0].get_value())
    model.trainable = False
    with pytest.warns(UserWarning, match="no layer of sequential is trainable"):
        assert loss_of(model) == [pytest.approx(model.evaluate(X, X)["loss"])]


def test_a_layer_that_is_frozen_in_one_place_is_frozen_in_all():
    norm = nn.BatchNormalization()
    model = compiled(norm, nn.Sequential([norm], trainable=False), nn.Dense(3))
    before = values(norm)
    loss_of(model)
    assert_equal(values(norm), before)


class Noise(nn.Layer):
    def __init__(self, kind=MRG_RandomStreams):
        self.stream = kind(3)
        super().__init__()

    def forward(self, x, context):
        return x * self.stream.binomial(x.shape, p=0.5) * 2.0


@pytest.mark.parametrize("make", [lambda: nn.Dropout(0.5), Noise, lambda: Noise(RandomStreams)])
def test_deep_copies_draw_their_own_noise(make):
    block = nn.Sequential([make()])
    copies = [block, copy.deepcopy(block), twin := copy.deepcopy(block), copy.deepcopy(twin)]
    apart = T.prod([each(ONES, training=True) for each in copies], axis=0)
    for y in (apart, nn.Sequential(copies)(ONES, training=True)):
        assert (y.eval() > 0).mean() == pytest.approx(1 / 16, abs=0.02)


def test_pickled_copies_of_dropout_in_one_network_differ():
    data = pickle.dumps(nn.Dropout(0.5))
    y = nn.Sequential([pickle.loads(data) for _ in range(3)])(ONES, training=True)
    assert (y.eval() > 0).mean() == pytest.approx(1 / 8, abs=0.03)


def test_deep_copies_have_weights_of_their_own():
    block = nn.Dense(3, input_shape=[3])
    loss_of(model := compiled(block, copy.deepcopy(block)))
    assert (values(model)["0.weight"] != values(model)["1.weight"]).any()


NOISES = {
    "native": Noise,
    "numpy": lambda: Noise(RandomStreams),
    "made in forward": lambda: Block(lambda _, x: x + MRG_RandomStreams(2).normal(x.shape)),
}


@pytest.mark.parametrize("kind", NOISES)
def test_a_run_with_its_own_random_stream_goes_on_exactly(kind, tmp_path):
    def onward(model):
        return loss_of(model), model.predict(X).tolist(), model.evaluate(X, X), loss_of(model)

    first, resumed, passed_on = (compiled(nn.Dense(3), NOISES[kind]()) for _ in range(3))
    first.save(tmp_path / "start")
    start = onward(first)
    first.load(tmp_path / "start")
    assert onward(first) == start
    first.save(tmp_path / "file"), passed_on.load(tmp_path / "file"), passed_on.save(tmp_path / "file")
    resumed.predict(X), resumed.load(tmp_path / "file")
    twin = copy.deepcopy(first)
    assert onward(first) == onward(resumed) == onward(passed_on) == onward(twin) != start


@pytest.mark.parametrize("loads_first", [False, True])
@pytest.mark.parametrize("kind", NOISES)
def test_a_function_with_a_layers_random_stream_goes_on_exactly(kind, loads_first, tmp_path):
    first, resumed = (nn.Sequential([nn.Dense(3), NOISES[kind]()], [3]) for _ in range(2))
    (f := symdl.function([], first(X, training=True)))()
    nn.save(tmp_path / "file", [first])
    if loads_first:
        nn.load(tmp_path / "file", [resumed])
    g = symdl.function([], resumed(X, training=True))
    if not loads_first:
        nn.load(tmp_path / "file", [resumed])
    assert_array_equal(g(), f())


def test_a_layers_state_stands_for_the_layer(tmp_path):
    first, resumed = (compiled(nn.Dense(3), Noise()) for _ in range(2))
    first.predict(X), nn.save(tmp_path / "file", first.state()), nn.load(tmp_path / "file", resumed.state())
    assert_array_equal(resumed.predict(X), first.predict(X))
    del (state := first.state())["0.bias"]
    nn.save(tmp_path / "file", state)
    assert safetensors.numpy.load_file(tmp_path / "file").keys() == state.keys()


def test_a_stream_that_is_drawn_from_outside_forward_is_saved(tmp_path):
    first, resumed = Noise(), Noise()
    f, g = (symdl.function([], layer.stream.normal((3,))) for layer in (first, resumed))
    f(), nn.save(tmp_path / "file", first), nn.load(tmp_path / "file", resumed)
    assert_array_equal(g(), f())


def test_a_layer_that_is_added_to_an_inner_model_is_used_trained_and_saved(tmp_path):
    inner = nn.Sequential([nn.Dense(2)])
    model = compiled(nn.Sequential([inner]))
    model.fit(X, X[:, :2], verbose=False), model.evaluate(X, X[:, :2])
    before = model.predict(X)
    inner.add(added := nn.Dense(3))
    assert_allclose(model.predict(X), before @ added.weight.get_value())
    assert model.evaluate(X, X)["loss"] == pytest.approx(((model.predict(X) - X) ** 2).mean())
    loss_of(model), model.save(tmp_path / "file")
    assert safetensors.numpy.load_file(tmp_path / "file")["0.0.1.bias"].all()
    inner.add(nn.Dense(5)), model.add(nn.Dense(1))
    assert model.predict(X).shape == (12, 1)
    inner.add(nn.Dense(4))
    with pytest.raises(ValueError, match="this use needs"):
        model.predict(X)


def test_changed_attributes_are_seen_and_nothing_else_traces_again():
    def scaled(self, x):
        self.calls += 1
        return self.factor * self.parts_by_name["f"](x)

    model = compiled(block := Block(scaled, factor=1, calls=0, parts_by_name={"f": nn.Activation("linear")}, log=[]))
    for step in range(3):
        model.step = step
        block.log.append(model.evaluate(X, X)["loss"]), model.predict(X)
    assert block.calls == 2
    block.factor = 2
    assert_allclose(model.predict(X), 2 * X)
    block.parts_by_name["f"] = nn.Activation("tanh")
    assert_allclose(model.predict(X), 2 * np.tanh(X))
    model.layers.pop()
    assert_allclose(model.predict(X), X)
