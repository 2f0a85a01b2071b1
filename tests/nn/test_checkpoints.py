"""Saving and loading. `python test_checkpoints.py KIND FOLDER` is the process that resumes a run."""

import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_equal

import symdl
import symdl.tensor as T
from symdl import nn
from tests.support.paths import DATA

pytestmark = pytest.mark.usefixtures("interpreted")
X = np.random.default_rng(0).normal(size=(20, 3))
Y = (X[:, 0] > 0).astype(int)


def network(units=4, optimizer="adam", more=()):
    layers = [nn.Dense(units, "tanh"), nn.BatchNormalization(), nn.Dropout(0.3), nn.Dense(2, "softmax"), *more]
    model = nn.Sequential(layers, [3])
    if optimizer:
        model.compile(optimizer, "cross_entropy", learning_rate=nn.schedules.cosine(0.05, 20))
    return model


def trained(**options):
    model = network(**options)
    model.fit(X, Y, 8, verbose=False)
    return model


def contents(model, folder):
    model.save(folder / "contents")
    return safetensors.numpy.load_file(folder / "contents")


def with_sequential(start, end):
    model = network()
    if start:
        model.load(start)
    while model.epochs < 4:
        model.fit(X, Y, 8, 2, checkpoint=end / f"{model.epochs + 2}", verbose=False)


def with_function(start, end):
    model, x, y = network(optimizer=None), T.dmatrix(), T.lvector()
    loss = nn.losses.cross_entropy(model(x, training=True), y).mean()
    updates = nn.adam(loss, model.parameters, nn.schedules.cosine(0.05, 20))
    step = symdl.function([x, y], updates=updates)
    if start:
        nn.load(start, [model, updates])
    for epoch in range(3 if start else 1, 5):
        for rows in np.random.default_rng(epoch).permutation(20).reshape(2, 10):
            step(X[rows], Y[rows])
        nn.save(end / f"{epoch}", [model, updates])


@pytest.mark.slow
@pytest.mark.parametrize("run", [with_sequential, with_function])
def test_another_process_goes_on_bit_for_bit(run, tmp_path, configure):
    configure(mode="FAST_RUN")
    nn.seed(5)  # the other process starts from other weights, keys and shuffles
    run(None, tmp_path)
    (tmp_path / "resumed").mkdir()
    subprocess.run([sys.executable, __file__, run.__name__, tmp_path], check=True)
    assert (tmp_path / "resumed/4").read_bytes() == (tmp_path / "4").read_bytes() != (tmp_path / "2").read_bytes()


def test_the_stored_format_loads_and_goes_on():
    model = network()
    model.load(DATA / "checkpoint_format_1.safetensors")
    assert model.epochs == 1
    assert_allclose(model.predict(X[:2])[:, 0], [0.278217908234, 0.267714699476], rtol=1e-9)
    assert_allclose(model.fit(X, Y, 8, verbose=False)["loss"], 0.177624315262, rtol=1e-9)


@pytest.mark.slow
def test_pytorch_reads_and_writes_the_files(tmp_path):
    pytest.importorskip("torch")
    import safetensors.torch

    model = trained()
    model.save(tmp_path / "ours")
    tensors = safetensors.torch.load_file(tmp_path / "ours")
    assert_equal(tensors["3.weight"].numpy(), model.layers[3].weight.get_value())
    safetensors.torch.save_file({"weight": tensors["0.weight"], "bias": tensors["0.bias"]}, tmp_path / "theirs")
    nn.load(tmp_path / "theirs", layer := nn.Dense(4, input_shape=[3]))
    assert_equal(layer.weight.get_value(), model.layers[0].weight.get_value())
    safetensors.torch.save_file({"weight": tensors["0.weight"].bfloat16()}, tmp_path / "theirs")
    with pytest.raises(ValueError, match="theirs"):
        nn.load(tmp_path / "theirs", layer)


def test_any_tensor_comes_back(tmp_path):
    arrays = {'é\n"': np.float32(2), "empty": np.ones((0, 2), "int8"), "turned": X.T, "flags": X > 0}
    nn.save(tmp_path / "file", {key: symdl.shared(a) for key, a in arrays.items()})
    nn.load(tmp_path / "file", variables := {key: symdl.shared(np.zeros_like(a)) for key, a in arrays.items()})
    assert_equal({key: x.get_value() for key, x in variables.items()}, arrays)


@pytest.mark.parametrize("options", [{"optimizer": None}, {"optimizer": "sgd"}])
def test_the_weights_alone(options, tmp_path):
    model, other = trained(), network(**options)
    model.save(tmp_path / "file")
    other.load(tmp_path / "file", weights_only=bool(options["optimizer"]))
    assert_equal(other.predict(X), model.predict(X))
    assert other.epochs == 0


def test_a_failure_in_mid_write_leaves_the_old_file(tmp_path):
    nn.save(path := tmp_path / "file", symdl.shared(X))
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"too large.*file"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            nn.save(path, symdl.shared(np.ones(1000)))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def assert_refused(model, path, message):
    before = contents(model, path.parent)
    with pytest.raises(ValueError, match=message) as caught:
        model.load(path)
    assert str(path) in str(caught.value)
    assert_equal(contents(model, path.parent), before)


def test_damaged_and_foreign_files_change_nothing(tmp_path):
    trained().save(path := tmp_path / "file")
    whole, model = path.read_bytes(), network()
    np.savez(tmp_path / "arrays", X)
    for data in [b"", whole[:5], whole[:99], whole[:-1], whole + b" ", (tmp_path / "arrays.npz").read_bytes()]:
        path.write_bytes(data)
        assert_refused(model, path, "is truncated, or is no safetensors file")
    path.write_bytes(whole.replace(b'"symdl_format":"1"', b'"symdl_format":"2"'))
    assert_refused(model, path, "has format '2'")
    safetensors.numpy.save_file({"other": X}, path)
    assert_refused(model, path, "lacks '0.weight'")
    with pytest.raises(FileNotFoundError, match="missing"):
        model.load(tmp_path / "missing")


@pytest.mark.parametrize(
    ("saved", "loaded", "message"),
    [
        ({"units": 5}, {}, r"'0.weight' is float64 \(3, 5\), not float64 \(3, 4\)"),
        ({"more": [nn.PReLU()]}, {"optimizer": None}, "has '4.slope', which is not wanted"),
        ({}, {"more": [nn.PReLU()]}, "lacks '4.slope'"),
        ({}, {"optimizer": "sgd"}, "has 'training."),
        ({"optimizer": "momentum"}, {"optimizer": "nesterov"}, "lacks 'training."),
        ({"optimizer": "adagrad"}, {"optimizer": "rmsprop"}, "lacks 'training."),
    ],
)
def test_another_models_file_changes_nothing(saved, loaded, message, tmp_path):
    trained(**saved).save(tmp_path / "file")
    assert_refused(network(**loaded), tmp_path / "file", message)


def test_another_dtype_changes_nothing(tmp_path, configure):
    network().save(tmp_path / "file")
    configure(floatX="float32")
    assert_refused(network(), tmp_path / "file", "'0.weight' is float64 .*, not float32")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([T.dvector()], "only shared tensors"),
        (nn.Dense(2), "is the layer built"),
        ([], "no variables"),
        ({"__metadata__": symdl.shared(1)}, "for itself"),
    ],
)
def test_what_cannot_be_saved(given, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.save(tmp_path / "file", given)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("spoiled", [np.nan, np.inf])
@pytest.mark.parametrize("which", ["weight", "statistic", "optimizer"])
def test_what_is_not_finite_never_replaces_a_good_file(which, spoiled, tmp_path):
    (model := trained()).save(path := tmp_path / "file")
    before, moments = path.read_bytes(), list(model.optimizer_updates().updates)[-1]
    x = {"weight": model.parameters[0], "statistic": model.layers[1].variance, "optimizer": moments}[which]
    x.set_value(x.get_value() + spoiled)
    with pytest.raises(ValueError, match="is not finite"):
        model.save(path)
    with pytest.raises(ValueError, match="is not finite"):
        nn.save(path, {key: symdl.shared(spoiled) for key in "ab"})
    model.save(tmp_path / "to look at")
    assert path.read_bytes() == before


def test_an_infinity_that_is_meant_can_be_saved_again(tmp_path):
    class Forbidding(nn.Layer):
        def create(self, shape):
            self.mask = self.add_weight("mask", shape, [0, 0, -np.inf], trainable=False)
            return shape

        def forward(self, x, context):
            return x + self.mask

    model = nn.Sequential([nn.Dense(3), Forbidding()], [3])
    model.compile("adam", "logit_cross_entropy")
    model.fit(X, Y, epochs=3, checkpoint=tmp_path / "file", verbose=False)
    assert safetensors.numpy.load_file(tmp_path / "file")["training.1.epochs"] == 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("first", "name"), [(nn.BatchNormalization, "variance"), (nn.Flatten, "squares")])
def test_fit_keeps_its_checkpoint_from_statistics_and_moments_that_overflow(first, name, tmp_path):
    model = nn.Sequential([first(), nn.Dense(1)], [3])
    model.compile("adam", lambda p, t: abs(p[:, 0] - t))
    model.fit(X, Y, checkpoint=(path := tmp_path / "file"), verbose=False)
    before = path.read_bytes()
    with pytest.warns(UserWarning, match=f"{name} is not finite"):
        model.fit(X * 1e160, Y, epochs=2, checkpoint=path, verbose=False)
    assert path.read_bytes() == before


def test_fit_refuses_a_checkpoint_that_another_process_is_training_into(tmp_path):
    code = "import sys, symdl.codegen.files as s\nwith s.sole_writer(sys.argv[1]): print(flush=True), input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "file"], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(RuntimeError, match="another process"):
            network().fit(X, Y, checkpoint=tmp_path / "file")
        other.communicate(b"\n")
    network().fit(X, Y, checkpoint=tmp_path / "file", verbose=False)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def at_each_line(action, attempt):
    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_filename.endswith(("checkpoints.py", "sequential.py", "variables.py")):
            action(frame)
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        attempt()
    finally:
        sys.settrace(earlier)


def test_a_save_is_of_one_step_while_another_thread_trains(tmp_path, mode):
    weights = [symdl.shared(np.zeros(3)) for _ in range(3)]
    step = symdl.function([], updates=[(w, w + 1) for w in weights])
    step()
    with ThreadPoolExecutor(1) as pool:
        at_each_line(lambda _: wait([pool.submit(step)], 0.002), lambda: nn.save(tmp_path / "file", weights))
    (count,) = np.unique([*safetensors.numpy.load_file(tmp_path / "file").values()])
    assert count > 1


def test_at_no_line_of_a_load_is_a_part_loaded(tmp_path):
    trained().save(tmp_path / "file")
    model, seen = network(), set()
    cells = [x.cell for x in (*model.state().values(), *model.optimizer_updates().updates)]

    def look(_):  # at what Ctrl-C would leave
        seen.add((model.epochs, *(cell.array.tobytes() for cell in cells)))

    at_each_line(look, lambda: model.load(tmp_path / "file"))
    look(None)
    assert sorted(state[0] for state in seen) == [0, 1]


if __name__ == "__main__":
    symdl.config.floatX = "float64"
    globals()[sys.argv[1]](Path(sys.argv[2], "2"), Path(sys.argv[2], "resumed"))
