import gzip
import importlib
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import convolve2d

from tests.support.example_programs import EXAMPLES, is_png

FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def example(configure, tmp_path, monkeypatch):
    configure(floatX="float32")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def idx(array):
    array = np.asarray(array, "uint8")
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_folder(folder, images, labels, name="{}-{}-idx{}-ubyte", test="t10k", pack=bytes):
    for part, rows in ("train", slice(None)), (test, slice(-2, None)):
        (folder / name.format(part, "images", 3)).write_bytes(pack(idx(images[rows])))
        (folder / name.format(part, "labels", 1)).write_bytes(pack(idx(labels[rows])))


PIXELS, LABELS = np.random.default_rng(0).integers(0, 256, (5, 28, 28)), np.array([3, 1, 4, 9, 0])


@pytest.mark.parametrize(
    "spelling",
    [{}, {"name": "{}-{}.idx{}-ubyte"}, {"name": "{}-{}-idx{}-ubyte.gz", "pack": gzip.compress}, {"test": "test"}],
)
def test_files_are_read_under_their_usual_names(example, tmp_path, spelling):
    write_folder(tmp_path, PIXELS, LABELS, **spelling)
    for (images, labels), rows in zip(example("digits").load(tmp_path, count=4), [slice(4), slice(-2, None)]):
        np.testing.assert_allclose(images, PIXELS[rows, None] / 255, rtol=1e-6)
        np.testing.assert_array_equal(labels, LABELS[rows])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t10k-labels-idx1-ubyte", None, "has no t10k-labels-idx1-ubyte"),
        ("train-images-idx3-ubyte", idx(PIXELS)[:-1], "idx3-ubyte should have 3,936 bytes, but has 3,935"),
        ("train-images-idx3-ubyte", idx(PIXELS)[:9], "idx3-ubyte does not hold images"),
        ("train-images-idx3-ubyte", idx(LABELS), "idx3-ubyte does not hold images"),
        ("train-labels-idx1-ubyte", b"", "idx1-ubyte does not hold labels"),
        ("train-images-idx3-ubyte", gzip.compress(idx(PIXELS))[:99], "idx3-ubyte cannot be read"),
        ("train-labels-idx1-ubyte", idx(LABELS[:4]), "5 train images, and 4 labels"),
        ("train-labels-idx1-ubyte", idx(LABELS + 1), "labels from 0 to 9"),
        ("train-images-idx3-ubyte", idx(PIXELS[:, 1:]), "must be 28 by 28"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_file_gets_a_short_message(example, tmp_path, name, content, message):
    write_folder(tmp_path, PIXELS, LABELS)
    if content is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        example("digits").load(tmp_path)


def test_a_missing_folder_is_named(example):
    with pytest.raises(SystemExit, match="nowhere is not a folder"):
        example("digits").load("nowhere")


def accuracy_of_nearest_mean(example, count):
    (images, labels), (test_images, test_labels) = example("digits").load(count=count)
    distances = [np.square(test_images - images[labels == n].mean(axis=0)).sum(axis=(1, 2, 3)) for n in range(10)]
    return np.mean(np.argmin(distances, axis=0) == test_labels)


@pytest.mark.parametrize("floatX", ["float64", "float32"])
def test_filters_match_scipy(example, configure, floatX):
    configure(floatX=floatX)
    image, results = example("image_filters").main()
    for mode in "valid", "same", "full":
        wanted = [convolve2d(image, weights, mode) for weights in example("image_filters").FILTERS.values()]
        np.testing.assert_allclose(results[mode], wanted, atol=1e-5)
    assert is_png("image_filters.png")


@pytest.mark.slow
@pytest.mark.cpu_only
@pytest.mark.parametrize(("name", "options"), [("digit_classifier", {}), ("lenet", {}), ("lenet", {"rbf": True})])
def test_classifier_beats_the_nearest_mean(example, name, options):
    accuracy, _ = example(name).main(count=2880, **options)
    assert accuracy > accuracy_of_nearest_mean(example, 2880) + 0.1
    assert is_png(f"{name}.png")


@pytest.mark.slow
@pytest.mark.cpu_only
@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.parametrize(("name", "least"), [("digit_classifier", 0.88), ("lenet", 0.89)])
def test_accuracy_on_fashion_mnist(example, name, least):
    assert example(name).main(FASHION, plot=False)[0] >= least


@pytest.mark.slow
@pytest.mark.cpu_only
def test_residual_network_beats_the_nearest_mean(example):
    history = example("residual_network").main(count=2880, blocks=1, kinds=["residual"])["residual"]
    assert history["val_accuracy"][-1] > accuracy_of_nearest_mean(example, 2880) + 0.1
    assert is_png("residual_network.png")


@pytest.mark.slow
@pytest.mark.cpu_only
def test_autoencoder_beats_pca(example):
    errors = example("autoencoder").main(count=2880, code_size=4, hidden=128, epochs=30)
    assert errors["autoencoder"] < 0.95 * errors["PCA"]
    assert is_png("autoencoder.png")


@pytest.mark.slow
@pytest.mark.cpu_only
def test_rbm_mends_images(example):
    wrong, _ = example("rbm").main(count=1920, hidden=128)
    blank = example("digits").load(count=1920)[1][0].round().mean()
    assert wrong["mended"] < 0.8 * min(wrong["damaged"], blank)
    assert is_png("rbm.png")


def run_old_library(library, folder, flags=""):
    """Runs its example through the command, in a process of its own, and returns the numbers that it prints."""
    if not find_spec(library):
        pytest.skip(f"needs {library}: pip install Keras==2.2.4 Lasagne==0.1 'setuptools<80'")
    environment = os.environ | {"HOME": str(folder), "SYMDL_FLAGS": f"{os.environ['SYMDL_FLAGS']},{flags}"}
    command = [sys.executable, "-m", "symdl", "run", EXAMPLES / f"{library}_convnet.py", folder]
    run = subprocess.run(command, env=environment, cwd=EXAMPLES.parent, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return {key: float(value) for key, value in re.findall(r"(.+) = (\S+)", run.stdout)}


def write_digits(example, folder, count):
    for part, (images, labels) in zip(["train", "t10k"], example("digits").load(count=count)):
        (folder / f"{part}-images-idx3-ubyte").write_bytes(idx(255 * images[:, 0]))
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(idx(labels))


@pytest.mark.slow
@pytest.mark.cpu_only
@pytest.mark.parametrize("library", ["keras", "lasagne"])
def test_old_library_beats_the_nearest_mean(example, tmp_path, library):
    write_digits(example, tmp_path, 2000)
    assert run_old_library(library, tmp_path)["test accuracy"] > accuracy_of_nearest_mean(example, 2000) + 0.1


def weights(result):
    return np.concatenate([p.get_value().ravel() for p in result[1].parameters])


TINY = {
    "digit_classifier": ({}, weights),
    "lenet": ({"rbf": True}, weights),
    "residual_network": (
        {"blocks": 1, "channels": 2, "kinds": ["residual"]},
        lambda found: found["residual"]["val_loss"],
    ),
    "autoencoder": ({"code_size": 2, "hidden": 8}, lambda errors: errors["autoencoder"]),
    "rbm": ({"hidden": 8}, lambda result: result[1]),
}


@pytest.mark.gpu_only
class TestDeviceAgreesWithTheCpu:
    @pytest.mark.parametrize("name", TINY)
    def test_example(self, example, configure, monkeypatch, name):
        options, learned = TINY[name]
        monkeypatch.setattr(example(name), "find_spec", lambda _: None)  # as if without Matplotlib
        configure(floatX="float64")  # in float32, Adam makes whole steps out of rounding errors
        found = learned(example(name).main(count=4, epochs=2, **options))
        configure(device="cpu")
        np.testing.assert_allclose(found, learned(example(name).main(count=4, epochs=2, **options)), atol=1e-7)

    @pytest.mark.parametrize("library", ["keras", "lasagne"])
    def test_old_library(self, example, tmp_path, library):
        write_digits(example, tmp_path, 2)
        wanted = run_old_library(library, tmp_path, "device=cpu")
        assert run_old_library(library, tmp_path) == pytest.approx(wanted, abs=0.01)
