"""Whatever release 0.1.0 stored opens whole: it runs, differentiates and goes on as it would have."""

import io
import lzma
import pickle
import shutil

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl import nn
from symdl.graph import toposort
from symdl.graph.primitives import Callback
from tests.support import library_calls
from tests.support import release_0_1_0 as release
from tests.support.c_programs import call_in_c, run_in_c
from tests.support.derivatives import slopes
from tests.support.paths import DATA
from tests.support.release_0_1_0 import PATTERN, POINT, WEIGHTS, X, Y, weights_like
from tests.support.slow import slow_except

pytestmark = pytest.mark.usefixtures("interpreted")
FOLDER = DATA / "0.1.0"
STORED = pickle.loads(lzma.decompress((FOLDER / "pickles.xz").read_bytes()))
RESULTS = STORED["results"]  # what 0.1.0 went on to compute, where no other library draws the same numbers
ROUTINES = pickle.loads(lzma.decompress((FOLDER / "routines.xz").read_bytes()))


def loaded(name):
    return pickle.loads(STORED["pickles"][name])


def check_smooth(m, y, stored_gradient, reference):
    weights = weights_like(reference(POINT))
    value, *gradients = symdl.function([m], [y, stored_gradient, T.grad((y * weights).sum(), m)])(POINT)
    assert_allclose(value, reference(POINT), rtol=1e-10, atol=1e-14)
    assert_allclose(gradients, [slopes(lambda at: np.sum(reference(at) * weights), POINT)] * 2, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", release.SMOOTH)
def test_a_graph_has_its_value_and_its_gradient(name):
    check_smooth(*loaded(name), release.SMOOTH[name][1])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in release.SMOOTH if "loop" in name or "branch" in name])
def test_loops_and_branches_compile_and_their_stored_gradients_differentiate(name, configure):
    (m, y, g), reference = loaded(name), release.SMOOTH[name][1]
    second = T.grad((g * WEIGHTS).sum(), m, disconnected_inputs="ignore")
    f = symdl.function([m], [g, second])
    assert_allclose(f(POINT)[1], slopes(lambda at: np.sum(f(at)[0] * WEIGHTS), POINT), rtol=1e-5, atol=1e-7)
    configure(mode="FAST_RUN")
    check_smooth(m, y, g, reference)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_other_protocols_and_a_second_pickling(protocol):
    graph = pickle.loads(pickle.dumps(loaded(f"protocol {protocol}"), protocol))
    check_smooth(*graph, release.SMOOTH["loop"][1])


@pytest.mark.parametrize("name", release.ROUGH)
def test_a_graph_without_a_gradient_has_its_value(name):
    m, y, _ = loaded(name)
    assert_array_equal(y.eval({m: POINT}), release.ROUGH[name][1](POINT))


@pytest.mark.parametrize("name", release.STEERED)
def test_a_chosen_gradient_is_kept(name):
    m, y, stored_gradient = loaded(name)
    outputs = [y, stored_gradient, T.grad((y * WEIGHTS).sum(), m)]
    wanted = release.STEERED[name][1](WEIGHTS)
    assert_allclose(symdl.function([m], outputs)(POINT), [POINT, wanted, wanted])


def test_each_guard_passes_and_fails():
    n, guarded = loaded("guards")
    for name, error in release.GUARDS.items():
        assert guarded[name].eval({n: 1}) == 5
        with pytest.raises(error):
            guarded[name].eval({n: 0})


def test_functions_run_on_their_shared_variables():
    def looped(w):
        return release._recurrence(POINT, lambda state, row, _: np.tanh(row + state @ w)).sum()

    stored = loaded("functions")
    value, gradient = stored["loop"](POINT)
    assert_allclose(value, looped(WEIGHTS))
    assert_allclose(gradient, slopes(looped, WEIGHTS), rtol=1e-6)
    assert_allclose(stored["branch"](-POINT), np.sum(WEIGHTS**2))
    assert_allclose(stored["branch"](POINT), np.sum(POINT @ -WEIGHTS))
    assert_allclose(stored["w"].get_value(), -WEIGHTS - POINT.sum(0)[:, None])
    assert [stored["state"](PATTERN) for _ in range(2)] == [{"total": 1, "count": 0}, {"total": 16, "count": 1}]
    assert [str(f.maker.mode) for f in stored["modes"]] == ["FAST_COMPILE", "DebugMode", "NanGuardMode"]
    assert_array_equal([f(POINT) for f in stored["modes"]], [2 * POINT] * 3)
    turned, product, gradient = stored["sparse"](scipy.sparse.csr_matrix(PATTERN), POINT)
    wanted = [PATTERN.T, PATTERN @ POINT, (PATTERN != 0) * POINT.sum(1)]
    assert_allclose([turned.toarray(), product, gradient.toarray()], wanted)


def test_values_and_operations_on_their_own():
    stored = loaded("values")
    ((w, doubled),) = stored["updates"].items()
    assert (w.name, w.tag.role, w.dtype, stored["sparse"].format) == ("w", "weight", "float32", "csc")
    assert_array_equal(doubled.eval(), 2 * np.float32(WEIGHTS))
    assert_array_equal(stored["sparse"].get_value().toarray(), PATTERN)
    stored["sparse"].set_value(scipy.sparse.csc_matrix(PATTERN.T))
    assert_allclose(stored["product"].eval(), PATTERN.T @ w.get_value())
    assert stored["object"].get_value() == {"a": [1]}
    assert stored["generator"].get_value().rand() == np.random.RandomState(3).rand()
    assert (stored["type"], stored["type"].name) == (T.brow, "named")
    solve, cholesky, insist = stored["operations"]
    assert_allclose(solve(POINT, WEIGHTS).eval(), np.linalg.solve(POINT, WEIGHTS))
    assert_allclose(cholesky(POINT @ POINT.T).eval(), np.linalg.cholesky(POINT @ POINT.T).T)
    with pytest.raises(AssertionError, match="why"):
        insist(1, 0).eval()
    for y in stored["undefined"]:
        assert_array_equal(y.eval({stored["m"]: POINT}), POINT)
        with pytest.raises(symdl.gradient.NullTypeGradError):
            T.grad(y.sum(), stored["m"])


def test_numpy_streams_draw_numpys_numbers():
    noise, draws = loaded("numpy streams")
    seeds = np.random.RandomState(7)
    samplers = [
        lambda r: r.uniform(size=3),
        lambda r: r.normal(size=3),
        lambda r: r.binomial(9, 0.5, 3),
        lambda r: r.randint(0, 10, 3),
        lambda r: r.poisson(1, 3),
        lambda r: r.choice(9, 3),
        lambda r: r.permutation(5),
        lambda r: r.multinomial(9, [0.5, 0.5], 2),
        lambda r: r.uniform(size=2),
    ]
    generators = [np.random.RandomState(seeds.randint(2**30)) for _ in samplers]
    f = symdl.function([], [*draws, noise.uniform((2,))])
    for _ in range(2):
        np.testing.assert_equal(f(), [sample(r) for sample, r in zip(samplers, generators)])


def test_native_streams_go_on_and_can_be_seeded_again(mode):
    noise, draws = loaded("native streams")
    f = symdl.function([], [*draws, noise.uniform((2,))])
    first, second = f(), f()
    noise.seed(7)
    for found, wanted in zip([first, second, f()], [*RESULTS["native streams"], RESULTS["native streams"][0]]):
        for draw, known in zip(found, wanted, strict=True):
            assert_allclose(draw, known, rtol=1e-12)


def test_a_function_that_draws_in_a_loop_goes_on():
    f = loaded("noisy loop")
    assert_allclose([f(), f()], RESULTS["noisy loop"], rtol=1e-12)


def test_dropout_goes_on_to_its_next_masks(mode):
    (x,), outputs = loaded("dropout")
    f = symdl.function([x], [*outputs, T.grad(outputs[0].sum(), x)])
    for wanted in RESULTS["dropout"]:
        *found, gradient = f(X)
        assert_array_equal(found, wanted)
        assert_array_equal(gradient * X, wanted[0])


def test_batch_normalization_moves_its_statistics_in_training_alone(mode):
    def standard(x):
        return (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)

    x, trained, inferred, step, mean, variance = loaded("batch normalization")
    value, gradient = symdl.function([x], [trained, T.grad((trained * X[::-1]).sum(), x)])(X)
    assert_allclose([value, step(X)], [standard(X)] * 2)
    assert_allclose(gradient, slopes(lambda at: np.sum(standard(at) * X[::-1]), X), atol=1e-7)
    kept = 0.75**2
    moved = (1 - kept) * X.mean(0), kept + (1 - kept) * X.var(0, ddof=1)
    assert_allclose(inferred.eval({x: X}), (X - moved[0]) / np.sqrt(moved[1] + 1e-5))
    assert_allclose([mean.get_value(), variance.get_value()], moved)


@pytest.mark.parametrize("optimizer", release.OPTIMIZERS)
def test_training_goes_on_from_a_checkpoint(optimizer):
    model, (before, loss, after) = release.network(optimizer), RESULTS[optimizer]
    model.load(FOLDER / f"{optimizer}.safetensors")
    assert model.epochs == 1
    assert_allclose(model.predict(X[:4]), before, rtol=1e-9)
    assert_allclose(model.fit(X, Y, 8, verbose=False)["loss"], loss, rtol=1e-7)
    assert_allclose(model.predict(X[:4]), after, rtol=1e-6)


def test_training_goes_on_from_a_pickled_model():
    stored, (loss, predictions, noisy) = pickle.loads(lzma.decompress((FOLDER / "model.xz").read_bytes()))
    model = pickle.loads(stored)
    assert_allclose(model.fit(X, Y, 8, verbose=False)["loss"], loss, rtol=1e-7)
    assert_allclose(model.predict(X[:4]), predictions, rtol=1e-6)
    assert_allclose(model(X, training=True).eval(), noisy, rtol=1e-6)
    assert model.epochs == 2


def test_a_checkpoint_of_a_layer_and_its_updates():
    x, layer = T.dmatrix(), nn.Dense(3, input_shape=[3])
    updates = nn.adam(layer(x).sum(), layer.parameters)
    nn.load(FOLDER / "listed.safetensors", [layer, updates])
    symdl.function([x], updates=updates)(POINT)  # with a constant gradient, each step of Adam is the rate
    assert_allclose(layer.weight.get_value(), WEIGHTS - 2e-3)


def test_an_exported_library_opens_the_weights(tmp_path, configure):
    configure(mode="FAST_RUN", device="cpu")
    f = release.exported(np.zeros((3, 3)))
    f.export(tmp_path)
    shutil.copy(FOLDER / "model.weights", tmp_path)
    wanted = POINT[1] @ WEIGHTS + POINT[0]
    assert_allclose(run_in_c(tmp_path, 2 * call_in_c(f, [POINT[1]])), [wanted, 2 * wanted])


def test_a_training_step_has_its_weights_in_the_same_order(tmp_path):
    release.exported_step().export(tmp_path)
    assert (tmp_path / "step.weights").read_bytes() == (FOLDER / "step.weights").read_bytes()


def test_the_pickles_hold_every_kind_and_every_scalar_operation_of_the_release():
    found = {"kinds": set(), "scalars": set()}

    def noting(version, kind, *fields):
        found["kinds"].add(kind)
        if kind in ("code", "scalar"):
            found["kinds" if kind == "code" else "scalars"].add(fields[0])
        elif kind == "method":
            found["kinds"].add(fields[1])
        return symdl.storage.restore(version, kind, *fields)

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            return noting if (module, name) == ("symdl.storage", "restore") else super().find_class(module, name)

    for data in STORED["pickles"].values():
        Noting(io.BytesIO(data)).load()
    assert {key: set(names) - found[key] for key, names in STORED["names"].items()} == {
        "kinds": set(),
        "scalars": set(),
    }


@pytest.mark.parametrize("name", slow_except(ROUTINES, "lower_triangular", "topk", "irfft", "unique", "draws"))
def test_a_library_routine_keeps_its_options_through_a_second_pickle(name):
    data, wanted = ROUTINES[name]
    inputs, outputs = pickle.loads(pickle.dumps(pickle.loads(data)))
    assert not any(isinstance(x.op, Callback) for x in toposort(outputs))
    if inputs:  # the last output is a gradient, which is now taken again
        outputs, wanted = [*outputs, T.grad(library_calls.cost_of(outputs[:-1]), *inputs)], [*wanted, wanted[-1]]
    found = symdl.function(inputs, outputs)(*(library_calls.POINT for _ in inputs))
    for result, value in zip(found, wanted, strict=True):
        assert_allclose(result, value, rtol=1e-8, atol=1e-11, strict=True)
