"""What a released symdl pickled must load in every later one. Never rewrite a stored file: add another.

`python - model < tests/storage/test_stored_pickles.py > FILE`, or `every_callback`, writes one, with no path in it.
"""

import copy
import gc
import importlib
import io
import pickle
import pickletools
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
import scipy.special

import symdl
import symdl.nn
import symdl.tensor as T
import symdl.tensor.fft
import symdl.tensor.nlinalg
from symdl.sandbox.rng_mrg import MRG_RandomStreams
from symdl.storage.kinds import CODE, OBJECTS, VALUES, code_of
from symdl.storage.writing import encoded
from symdl.tensor.scalar_op import ScalarOp
from symdl.tensor.shared_randomstreams import RandomStreams
from symdl.tensor.signal.pool import pool_2d

WEIGHTS = np.arange(9.0).reshape(3, 3) / 10
ROWS = np.sin(np.arange(12.0)).reshape(4, 3)


def model():
    w, x = symdl.shared(WEIGHTS, "w"), T.dmatrix("x")
    states, _ = symdl.scan(lambda row, state: T.tanh(row + state @ w), x, T.zeros(3, "float64"))
    return {
        "w": w,
        "x": x,
        "classes": T.nnet.softmax(x @ w)[1:],
        "states": states,
        "features": pool_2d(T.nnet.conv2d(x[None, None], w[None, None]), (2, 1), ignore_border=True),
        "sorted": T.sort(x),
        "train": symdl.function([x], updates=[(w, w - T.grad((x @ w).sum(), w))]),
        "sparse": symdl.shared(scipy.sparse.csr_matrix(WEIGHTS)),
        "native_draws": MRG_RandomStreams(1).uniform((3,), dtype="float64"),
        "numpy_draws": RandomStreams(1).uniform((3,), dtype="float64"),
    }


def test_a_stored_model_opens_whole():
    stored = pickle.loads((Path(__file__).parents[1] / "data/symdl_format_2.pkl").read_bytes())
    states = [np.zeros(3)]
    for row in ROWS:
        states.append(np.tanh(row + states[-1] @ WEIGHTS))
    expected = {
        "classes": scipy.special.softmax(ROWS @ WEIGHTS, 1)[1:],
        "states": states[1:],
        "features": [[[[scipy.signal.convolve2d(ROWS, WEIGHTS, "valid").max()]]]],
        "sorted": np.sort(ROWS),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(stored[name].eval({stored["x"]: ROWS}), value)
    for name in ("native_draws", "numpy_draws"):
        np.testing.assert_array_equal(stored[name].eval(), model()[name].eval())
    np.testing.assert_array_equal(stored["sparse"].get_value().toarray(), WEIGHTS)
    stored["train"](ROWS)
    assert stored["w"].name == "w"
    np.testing.assert_allclose(stored["w"].get_value(), WEIGHTS - ROWS.sum(0)[:, None])


def test_every_scalar_operation_loads_in_a_fresh_process():
    for module in pkgutil.walk_packages(symdl.__path__, "symdl."):
        importlib.import_module(module.name)
    operations = [x for x in gc.get_objects() if type(x) is ScalarOp]
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(encoded(operations)), capture_output=True)
    assert done.stdout.decode().strip() == str(operations), done.stderr


def every_callback():
    """Inputs, and outputs that use all the code that a graph can refer to."""
    m, gradient, linalg, factors = T.dmatrix("m"), symdl.gradient, T.nlinalg, T.slinalg
    definite, noise, sparse = m @ m.T + T.eye(3), RandomStreams(1), symdl.sparse.csr_from_dense(m)
    doubled = symdl.OpFromGraph([m], [2 * m], grad_overrides=[gradient.DisconnectedType()()])
    smooth = [T.sort(m), T.topk(m, 2), factors.expm(m), factors.solve(definite, m), factors.cholesky(definite)]
    smooth += [linalg.matrix_inverse(definite), linalg.pinv(definite), linalg.det(m), linalg.eigh(definite)[0]]
    smooth += [linalg.eig(definite)[0], linalg.svd(definite)[1], linalg.svd(definite, compute_uv=False)]
    smooth += [linalg.qr(definite)[1], linalg.lstsq(definite, m)[0], T.fft.irfft(T.fft.rfft(m)), T.iv(1, m), T.jv(1, m)]
    smooth += [T.gammainc(2, definite), gradient.grad_clip(m, -1, 0.5), gradient.grad_scale(m, 3), T.Assert()(m, 1)]
    smooth += [symdl.printing.Print("", [])(m), doubled(m), symdl.sparse.sp_sum(sparse + sparse.T)]
    rough = [T.unique(m), m.argsort(), gradient.undefined_grad(m), noise.normal([2]), noise.choice([2], 5)]
    rough += [noise.permutation(n=4), noise.multinomial([2]), symdl.as_op(T.dmatrix, T.dmatrix)(np.negative)(m)]
    return {
        "m": m,
        "smooth": smooth,
        "rough": rough,
        "streams": noise,
        "updates": symdl.OrderedUpdates(noise.updates()),
    }


def values_and_gradient(graph):
    outputs = [*graph["smooth"], *graph["rough"], T.grad(sum(y.sum() for y in graph["smooth"]), graph["m"])]
    return symdl.function([graph["m"]], outputs, mode="FAST_COMPILE")(WEIGHTS + np.eye(3))


def test_stored_callbacks_compute_and_differentiate():
    stored = pickle.loads((Path(__file__).parents[1] / "data/callbacks_format_2.pkl").read_bytes())
    for found, wanted in zip(values_and_gradient(stored), values_and_gradient(every_callback()), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12)


def test_a_pickle_names_nothing_inside_symdl_and_holds_no_code():
    everything = model(), every_callback()
    everything[0]["train"](ROWS)
    data = pickle.dumps(everything, 2)
    names = {name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"}
    assert {name for name in names if "symdl" in name or "codegen" in name} == {"symdl.storage restore"}
    assert b"ELF" not in data
    assert all(map(code_of, [*VALUES, *OBJECTS, *CODE]))


def test_a_pickle_names_no_folder():
    network = symdl.nn.Sequential([symdl.nn.Dense(2), symdl.nn.BatchNormalization(), symdl.nn.Dropout(0.5)], [3])
    network.compile("adam", "quadratic")
    network.fit(ROWS, ROWS[:, :2], verbose=False)
    x = T.dvector()
    branched = symdl.function([x], symdl.ifelse.ifelse(x[0] > 0, x, -x))
    branched([1])
    data = pickle.dumps([model(), every_callback(), network, branched, Doubling()(x[0]), T.grad(x[0], x)])
    for folder in (Path(__file__).parent, Path(symdl.__file__).parent, Path(np.__file__).parent):
        assert bytes(folder) not in data


def test_a_loaded_graph_blames_its_file_and_line_and_a_deep_copy_the_whole_path():
    x = T.dvector()
    y, line = x[7], sys._getframe().f_lineno
    for (given, twin), file in [
        (copy.deepcopy((x, y)), __file__),
        (pickle.loads(pickle.dumps((x, y))), Path(__file__).name),
    ]:
        with pytest.raises(IndexError, match=re.escape(f'File "{file}", line {line}')):
            twin.eval({given: [1]})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda things: pickle.loads(pickle.dumps(things))])
def test_what_a_gradient_was_derived_from_still_counts_as_used(duplicate):
    x, y, other, w = T.dscalar("x"), T.dscalar("y"), T.dscalar("other"), symdl.shared(1.0)
    hidden = T.exp(y)
    g = T.grad(3 * w + x * x + hidden, w)
    g_first, x, y, other = duplicate([g, x, y, other])
    assert symdl.function([x, y], g_first)(1, 2) == 3
    with pytest.raises(symdl.compile.UnusedInputError):
        symdl.function([x, other], g_first)
    hidden, g_last = duplicate([hidden, g])
    assert symdl.function([hidden], g_last)(1) == 3


def test_a_gradient_does_not_bring_along_the_data_or_the_code_of_its_cost():
    w, data, x = symdl.shared(1.0), symdl.shared(np.zeros(10_000)), T.dscalar()
    g = T.grad(3 * w + data.sum() + symdl.as_op(T.dscalar, T.dscalar)(lambda x: x)(x), w)
    assert len(pickle.dumps(g)) < 10_000


def test_a_newer_format_is_refused():
    with pytest.raises(pickle.UnpicklingError, match="a newer symdl wrote this, in format 3"):
        symdl.storage.restore(3, "node")
    with pytest.raises(pickle.UnpicklingError, match="a newer symdl wrote this: it holds a 'wavelet'"):
        symdl.storage.restore(2, "wavelet")
    with pytest.raises(pickle.UnpicklingError, match="no scalar operation is named 'mine'; import"):
        symdl.storage.restore(2, "scalar", "mine")


@pytest.mark.slow
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda things: pickle.loads(pickle.dumps(things))])
def test_deep_graphs_and_chains_of_default_updates_need_no_recursion(duplicate):
    x = y = T.dscalar("x")
    counters, middle = [symdl.shared(0.0) for _ in range(1000)], []
    for counter in counters:
        y = (y + counter) * 1 + 1
        counter.default_update, y.tag.note = y, "kept"
        middle.append(y)
    y, x, (*_, last), middle = duplicate([y, x, counters, middle])
    assert (middle[-1], last.default_update, middle[0].tag.note) == (y, y, "kept")
    assert symdl.function([x], y, mode="FAST_COMPILE")(0) == last.get_value() == 1000
    assert counters[-1].get_value() == 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda things: pickle.loads(pickle.dumps(things))])
def test_a_long_line_of_shared_variables_that_update_one_another(duplicate):
    line = [symdl.shared(float(n)) for n in range(500)]
    for w, following in zip(line, line[1:] + line[:1]):
        w.default_update = following * 1
    f = symdl.function([], duplicate(line[0]), mode="FAST_COMPILE")
    assert [f(), f(), f(), len(f.get_shared())] == [0, 1, 2, 500]


def test_a_pickler_writes_a_deep_graph_that_another_has_written_since_its_last_dump():
    y = x = T.dscalar()
    for _ in range(1000):
        y = -y
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dump(x), pickle.dumps(y), pickler.dump(y), file.seek(0)
    reader = pickle.Unpickler(file)
    assert symdl.function([reader.load()], reader.load(), mode="FAST_COMPILE")(3) == 3


def test_a_constant_does_not_keep_the_buffer_that_it_was_loaded_from():
    buffers = []
    data = pickle.dumps(T.as_tensor_variable(ROWS) + 0, 5, buffer_callback=buffers.append)
    unaligned = [memoryview(bytearray(b" " + buffer.raw()))[1:] for buffer in buffers]
    y = pickle.loads(data, buffers=unaligned)
    for buffer in unaligned:
        buffer[:] = bytes(len(buffer))
    np.testing.assert_array_equal(y.eval(), ROWS)


def test_a_failed_or_an_interleaved_pickler_loses_nothing():
    w = symdl.shared(1.0)
    w.default_update, y = w + 1, w * 2
    first = pickle.Pickler(file := io.BytesIO())
    y.tag.bad = lambda: None
    with pytest.raises((AttributeError, pickle.PicklingError)):
        pickle.Pickler(io.BytesIO()).dump(y)
    del y.tag.bad
    first.dump(T.dscalar())
    assert pickle.loads(pickle.dumps(w)).default_update.eval() == 2
    pickle.dumps(y), first.dump(y), file.seek(0)
    reader = pickle.Unpickler(file)
    f = symdl.function([], [reader.load(), reader.load()][1])
    assert [f(), f()] == [2, 4]


class Doubling(symdl.Op):
    itypes = otypes = (T.dscalar,)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = 2 * inputs[0]


class CopyingDoubling(Doubling):
    def __getstate__(self):
        return copy.deepcopy(vars(self))


@pytest.mark.parametrize("kind", [Doubling, CopyingDoubling])
def test_an_operation_that_refers_to_its_own_result_or_copies_variables_loses_no_default_update(kind):
    w, op = symdl.shared(1.0), kind()
    w.default_update, y = w + 1, op(w) + 1
    op.kept = y if kind is Doubling else symdl.shared(0)
    f = symdl.function([], pickle.loads(pickle.dumps(y)), mode="FAST_COMPILE")
    assert [f(), f()] == [3, 5]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda things: pickle.loads(pickle.dumps(things))])
def test_what_users_attach_stays_shared_and_may_be_cyclic(duplicate):
    a, b, notes = symdl.shared(1.0), T.dscalar(), {}
    a.tag.notes = b.notes = notes["all"] = notes
    a, b, notes = duplicate([a, b, notes])
    assert a.tag.notes is b.notes is notes is notes["all"]


def test_a_loaded_loop_explains_its_errors_and_a_function_loads_without_its_gpu():
    rows, start = T.dmatrix("rows"), T.dvector("start")
    f = symdl.function([rows, start], symdl.scan(T.add, rows, start)[0], device="cuda7")
    f = pickle.loads(pickle.dumps(f))
    assert f([[1], [2]], [0]).tolist() == [[1], [3]]
    with pytest.raises(ValueError, match=r"(?s)the operands of add differ.*'rows' has shape \(2,\)"):
        f([[1, 2]], [0])


if __name__ == "__main__":
    pickle.dump(globals()[sys.argv[1]](), sys.stdout.buffer, protocol=4)


def test_a_model_may_keep_functions_of_tensors():
    kept = [T.tanh, T.nnet.sigmoid, T.nnet.relu, T.mean, T.max, T.dot, symdl.dot, T.matrix, T.fvector]
    assert pickle.loads(pickle.dumps(kept)) == kept


def test_options_and_operations_on_their_own_name_no_class():
    x = T.dvector("x")
    things = [
        symdl.In(x, value=[1]),
        symdl.Out(x),
        x.type,
        T.slinalg.Solve(lower=True),
        T.slinalg.Cholesky(lower=False),
    ]
    things += [T.Assert("why"), symdl.sparse.csr_matrix().type]
    stream = pickle.dumps(things)
    assert set(re.findall(rb"symdl\.[a-z_]+", stream)) == {b"symdl.storage"}
    given, result, *others = pickle.loads(stream)
    assert (given.value, given.variable is result.variable, others) == ([1], True, things[2:])
