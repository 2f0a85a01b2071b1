"""What a call on a GPU moves, allocates and launches, and how it fails."""

import copy
import ctypes
import gc
import pickle
import subprocess
import sys
import threading
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl.codegen.cuda.device import DeviceArray, open_device
from symdl.codegen.cuda.graphs import Launcher
from symdl.device_arrays import release_memory

rng = np.random.default_rng(0)


def on_device(value):
    x = T.TensorType(value.dtype, [False] * value.ndim)()
    return symdl.function([x], symdl.Out(x, on_device=True))(value)


def foreign(array, offset=0, **changes):
    """What another library's view of the same memory looks like."""
    interface = array.__cuda_array_interface__ | {"data": (array.pointer + offset, False)} | changes
    return SimpleNamespace(__cuda_array_interface__=interface, base=array)


@pytest.mark.parametrize(("batch", "width"), [(10, 30), (256, 260)], ids=["generated", "cublas"])
@pytest.mark.parametrize("counts", [False, True], ids=["values", "launches"])
def test_a_steady_state_step_is_one_graph_launch_whatever_the_minibatch(batch, width, counts, request, early_cublas):
    points, classes = rng.normal(size=(4 * batch, width)).astype("float32"), rng.integers(0, width, 4 * batch)
    data, labels, i = symdl.shared(points), symdl.shared(classes), T.lscalar()
    w, rows = symdl.shared(np.zeros((width, width), "float32")), slice(i * batch, (i + 1) * batch)
    cost = T.nnet.categorical_crossentropy(T.nnet.softmax(T.dot(data[rows], w)), labels[rows]).mean()
    gpu, cpu = (
        symdl.function([i], cost, updates={w: w - T.grad(cost, w)}, device=device) for device in ("cuda", "cpu")
    )
    losses = [gpu(0), gpu(1)]
    for index in (2, 3, 0):
        if not counts:
            losses.append(gpu(index))
            continue
        did = request.getfixturevalue("counted")(lambda index=index: losses.append(gpu(index)))
        assert (did["submissions"], did["graph launches"], did["graphs made"]) == (1, 1, 0)
        assert did["allocations"] == did["pinned allocations"] == 0
        assert did["bytes uploaded"] + did["bytes downloaded"] < 1024
        assert did["cublas products"] == 2 * (width > 100)
    w.zero()
    assert_allclose(losses, [cpu(index) for index in (0, 1, 2, 3, 0)], rtol=1e-4)


def test_small_steps_are_one_kernel(counted):
    x, w = T.dvector(), symdl.shared(np.zeros(50))
    cost = T.sqr(T.tanh(T.dot(x, w)) - 1)
    f = symdl.function([x], cost, updates={w: w - T.grad(cost, w)})
    assert counted(lambda: f(np.ones(50)))["kernels"] == 3  # two of them bring the argument and take the result


def test_shared_variables_move_only_when_asked_or_needed_elsewhere(counted):
    w = symdl.shared(np.zeros(10_000))
    steps = {
        device: symdl.function([], updates={w: w + 1}, device=device) for device in ("gpu", "gpu0", "cuda1", "cpu")
    }

    def moved(action):
        did = counted(action)
        return did["bytes uploaded"] // 80_000, did["bytes downloaded"] // 80_000

    actions = [
        steps["gpu"],
        steps["gpu0"],
        w.get_value,
        steps["gpu"],
        steps["cuda1"],
        steps["cpu"],
        steps["cpu"],
        steps["gpu"],
    ]
    assert list(map(moved, actions)) == [(1, 0), (0, 0), (0, 1), (0, 0), (1, 1), (0, 1), (0, 0), (1, 0)]
    assert set(w.get_value()) == {7}
    steps["gpu"]()
    w.set_value(np.ones(10_000))
    assert counted(steps["gpu"])["graph launches"] == 1
    assert set(w.get_value()) == {2}


def test_device_arguments_and_results_are_not_copied(counted):
    x = T.fmatrix()
    f, y = symdl.function([x], symdl.Out(x + 1, on_device=True)), [on_device(np.zeros((100, 100), "float32"))]

    def step():
        y[0] = f(foreign(y[0]))

    first = y[0] = f(y[0])
    for _ in range(3):
        step()
    did = counted(step)
    assert (did["allocations"], did["bytes copied"], did["bytes downloaded"], did["graph launches"]) == (0, 0, 0, 1)
    assert (set(first.get().flat), set(np.asarray(y[0]).flat)) == ({1}, {5})


def test_pycuda_arrays_go_in_and_come_out():
    from pycuda import gpuarray

    x, value = T.fvector(), np.arange(10, dtype="float32")
    f = symdl.function([x], symdl.Out(x * 2, on_device=True))
    with open_device(0):
        result = f(gpuarray.to_gpu(value)[2:])
        view = gpuarray.GPUArray(result.shape, result.dtype, gpudata=result.__cuda_array_interface__["data"][0])
        assert_array_equal(view.get(), 2 * value[2:])


def test_device_arguments_of_any_layout_and_dtype():
    value = np.arange(60, dtype="float32").reshape(6, 10)
    base, x = on_device(value), T.dmatrix("x")
    f, same_dtype = symdl.function([x], x + 0), T.fvector()
    for view in (value, value.T, value[::-2, 1::3], value[:0], np.broadcast_to(value[1], (3, 10))):
        offset = view.ctypes.data - value.ctypes.data
        assert_array_equal(f(foreign(base, offset, shape=view.shape, strides=view.strides, stream=1)), view)
    unaligned = foreign(on_device(np.arange(70_001, dtype="float32")), 4, shape=(70_000,))
    assert_array_equal((same_dtype * 2).eval({same_dtype: unaligned}), 2 * np.arange(1, 70_001))
    for bad, error in [
        (foreign(base, shape=(60,)), TypeError),
        (foreign(base, typestr="<c8"), TypeError),
        (foreign(base, data=(value.ctypes.data, False)), ValueError),
    ]:
        with pytest.raises(error):
            f(bad)


def test_shared_variables_take_and_give_device_arrays():
    w, x = symdl.shared(foreign(on_device(np.arange(5000.0)))), T.dvector()
    storage = w.get_value(borrow=True, return_internal_type=True)
    assert isinstance(storage, DeviceArray)
    symdl.function([x], updates={w: w + x[::-1]})(storage)  # an argument that is the variable itself
    assert set(w.get_value()) == {4999}


def test_a_bad_index_changes_nothing_and_leaves_the_device_usable(early_cublas):
    table, other, rows = (
        symdl.shared(np.zeros((300, 260), "float32")),
        symdl.shared(np.ones((260, 260), "float32")),
        T.lvector(),
    )
    f = symdl.function([rows], updates={table: T.inc_subtensor(table[rows], 1), other: T.dot(table[:260], other)})
    for indices in ([0, 1], [0, 300], [-301, 5], [1, 10**12]):  # launched directly, captured, and replayed
        before = table.get_value(), other.get_value()
        if indices == [0, 1]:
            f(indices)
            continue
        with pytest.raises(IndexError, match="out of range"):
            f(indices)
        assert_array_equal(table.get_value(), before[0])
        assert_array_equal(other.get_value(), before[1])
    f([1, 1])
    assert table.get_value()[:3, 0].tolist() == [1, 3, 0]


def test_a_failing_call_is_launched_once(counted):
    table, rows = symdl.shared(np.zeros(5)), T.lvector()
    f = symdl.function([rows], table[rows])

    def fail():
        with pytest.raises(IndexError):
            f([5])

    f([0]), f([1])
    assert counted(fail)["graph launches"] == 1


def test_extents_that_depend_on_device_data():
    x, start = T.dvector(), symdl.shared(0)
    f = symdl.function([x], x[start : start + T.cast(T.sqrt(x.sum()), "int64")], updates={start: start + 1})
    assert [f(np.arange(n)).tolist() for n in (5, 5, 5, 8)] == [[0, 1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5, 6, 7]]


def test_out_of_memory_says_so_and_changes_nothing():
    n, count = T.lscalar(), symdl.shared(0)
    f = symdl.function([n], T.ones((n, n)).cumsum(axis=0).sum(axis=1)[-1], updates={count: count + 1})
    with pytest.raises(MemoryError, match="cuda0 is out of memory"):
        f(2**20)
    assert (f(3), count.get_value()) == (9, 1)


def test_dropped_functions_give_back_their_modules_and_graphs(simulator):
    def alive():
        gc.collect()
        with open_device(0):
            pass
        return [simulator.sim_counter(name) for name in (b"modules alive", b"graphs alive", b"bytes in use")]

    def use_and_drop():
        x = T.dvector()
        f = symdl.function([x], x.sum())
        for length in [5, 5, *range(300, 100, -1), *range(300, 100, -1)]:
            assert f(np.ones(length)) == f(np.ones(length)) == length

    use_and_drop()
    before = alive()
    thread = threading.Thread(target=use_and_drop)
    thread.start()
    thread.join()
    assert alive() == before


def test_a_wrong_device_number_lists_the_right_ones():
    with pytest.raises(RuntimeError, match="no device cuda99; choose from cuda0"):
        symdl.function([], T.constant(1), device="cuda99")()


def test_flags_set_before_import_choose_the_gpu_and_the_process_ends_cleanly():
    script = """\
import os
os.environ["SYMDL_FLAGS"] = os.environ["SYMDL_FLAGS"].replace("device=cuda", "")
os.environ["THEANO_FLAGS"] = "device=gpu,floatX=float32"
import symdl, symdl.tensor as T
x, w = T.scalar(), symdl.shared(1.0)
f = symdl.function([x], x * w, updates={w: w + 1})
print(f(2), f(2), f(2), "__global__" in f.source())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("2.0 4.0 6.0 True\n", "", 0)


def test_a_library_that_cannot_start_leaves_shared_variables_alone(simulator):
    script = """\
import ctypes, numpy as np, symdl, symdl.tensor as T
count, w = symdl.shared(np.zeros(3)), symdl.shared(np.ones((520, 520)))
f = symdl.function([], updates=[(count, count + 1), (w, T.dot(w, w))])
for capacity in (30 << 20, 1 << 30):
    ctypes.CDLL("libcuda.so.1").sim_set_capacity(ctypes.c_size_t(capacity))
    try:
        f()
    except MemoryError:
        print("refused")
    print(count.get_value()[0])
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "refused\n0.0\n1.0\n"
    )


def test_a_spoiled_capture_falls_back_to_launching(simulator, monkeypatch):
    w = symdl.shared(0.0)
    f, kernel = symdl.function([], updates={w: w + 1}), Launcher.kernel

    def meddling(launcher, *arguments):
        if launcher.stream is launcher.device.capture_stream:
            launcher.device.bindings.cuCtxSynchronize()
        kernel(launcher, *arguments)

    monkeypatch.setattr(Launcher, "kernel", meddling)
    f(), f(), f()
    assert w.get_value() == 3


def test_memory_can_be_given_back(simulator):
    release_memory()
    before = simulator.sim_counter(b"bytes in use")
    on_device(np.zeros(5_000_000))
    assert simulator.sim_counter(b"bytes in use") > before + 40_000_000
    release_memory()
    assert simulator.sim_counter(b"bytes in use") <= before


def megabytes_in_use(simulator):
    return simulator.sim_counter(b"bytes in use") / 1e6


def with_arena_and_staging():
    x = T.dvector()
    f = symdl.function([x], x.cumsum()[::-1] + 1)

    def call(length):
        assert_array_equal(f(np.ones(length)), np.arange(length + 1, 1, -1))

    return call


@pytest.mark.parametrize("earlier", [[], [5], [5, 6]], ids=["first routine", "second routine", "same routine"])
def test_a_large_calls_memory_is_given_back_after_small_calls(earlier, simulator):
    call = with_arena_and_staging()
    release_memory()
    before = megabytes_in_use(simulator)
    for length in [*earlier, 300_000]:
        call(length)
    assert megabytes_in_use(simulator) > before + 10
    for _ in range(16):
        call(7)
    assert megabytes_in_use(simulator) < before + 1
    call(300_000)


def test_a_large_call_that_keeps_coming_keeps_its_memory(counted):
    call = with_arena_and_staging()

    def epoch():
        for length in [140_000, *[7] * 40]:
            call(length)

    for _ in range(7):
        epoch()
    for _ in range(4):
        did = counted(epoch)
        assert did["allocations"] == did["pinned allocations"] == did["graphs made"] == 0


def test_an_idle_functions_memory_goes_to_whoever_asks_or_needs_it(simulator):
    call = with_arena_and_staging()
    release_memory()
    before = megabytes_in_use(simulator)
    call(300_000)
    release_memory()
    assert megabytes_in_use(simulator) < before + 1
    call(300_000)
    simulator.sim_set_capacity(ctypes.c_size_t(int((before + 16) * 1e6)))
    try:
        assert open_device(0).upload(np.ones(1_000_000)).get().all()
    finally:
        simulator.sim_set_capacity(ctypes.c_size_t(12 << 30))
    call(300_000)


def test_results_kept_for_reuse_are_given_back_and_the_users_are_not(simulator):
    w = symdl.shared(np.ones(200_000))
    f = symdl.function([], symdl.Out(w + 1, on_device=True))
    kept = f()
    release_memory()
    before = megabytes_in_use(simulator)
    f(), f()
    release_memory()
    assert megabytes_in_use(simulator) < before + 1
    assert (kept.get() == 2).all()


def test_memory_is_not_taken_from_a_call_that_is_under_way():
    @symdl.as_op(itypes=[T.dscalar], otypes=[T.dscalar])
    def releasing(total):
        release_memory()
        return total

    x = T.dvector()
    f = symdl.function([x], (x * releasing(x.sum())).max())
    assert f(np.ones(200_000)) == 200_000


def test_a_call_waits_only_for_what_it_returns(simulator):
    x, w = T.fvector(), symdl.shared(np.zeros((300, 300), "float32"))
    f = symdl.function([x], x.sum(), updates={w: w + T.outer(x, x)})
    ones = np.ones(300, "float32")
    assert [f(ones) for _ in range(3)] == [300] * 3
    kernels = simulator.sim_counter(b"kernels")
    assert set(w.get_value().flat) == {3}
    assert simulator.sim_counter(b"kernels") == kernels + 1  # the update was still queued


def test_queued_calls_each_get_their_own_arguments():
    x, i, total = T.dvector(), T.lscalar(), symdl.shared(np.zeros(4))
    from_host = symdl.function([x, i], updates={total: total * 2 + x * i})
    scaled = symdl.function([x], symdl.Out(x * 2, on_device=True))
    arrays, value, wanted = [on_device(np.full(4, float(n))) for n in range(9)], np.zeros(4), np.zeros(4)
    for n in range(9):
        value[:] = n
        from_host(value, n + 1)
        wanted = wanted * 2 + value * (n + 1)
    results = [scaled(array) for array in arrays]
    assert_array_equal(total.get_value(), wanted)
    assert [result.get()[0] for result in results] == list(range(0, 18, 2))


def test_memory_that_another_library_can_see_is_finished_with(simulator):
    x, w = T.dvector(), symdl.shared(np.zeros(9000))
    f, own = symdl.function([x], updates={w: w + x}), on_device(np.ones(9000))
    for argument, borrows in ((foreign(on_device(np.ones(9000))), False), (own, True)):
        f(own)
        w.get_value(borrow=borrows, return_internal_type=True)
        f(argument)
        kernels = simulator.sim_counter(b"kernels")
        open_device(0).finish()
        assert simulator.sim_counter(b"kernels") == kernels


def test_a_tiny_recurrence_runs_inside_one_kernel(counted):
    x, u = T.dmatrix(), symdl.shared(rng.normal(size=(20, 20)) / 5)
    states = symdl.scan(lambda row, h: T.tanh(row + h @ u), x, T.zeros(20))[0]
    f = symdl.function([x], updates={u: u - T.grad(states.sum(), u)})
    assert counted(lambda: f(np.ones((100, 20))))["kernels"] < 10


def test_a_kernel_waits_for_the_readers_of_the_memory_that_it_takes_as_scratch():
    x, y, value = T.fmatrix(), T.fmatrix(), rng.normal(size=(64, 1 << 14)).astype("float32")
    weights = T.exp(T.sin(y) * T.cos(y))
    f = symdl.function([x, y], [T.cumsum(x, axis=1)[::-1].max(1), (weights / weights.sum(1, keepdims=True)).max(1)])
    launched, replayed = f(value, value), f(value, value)
    assert_array_equal(replayed, launched)


def test_a_stack_of_tiny_loops_fits_the_shared_memory_of_a_block():
    weights, start = rng.normal(size=(10, 8, 8)) / 5, np.ones((3, 8, 8))
    shared, x = list(map(symdl.shared, weights)), T.dtensor3()

    def step(row, state):
        for u in shared:
            state = T.tanh(row + state @ u)
        return state

    states = x
    for _ in range(4):
        states = symdl.scan(step, states, states[0])[0]
    assert_allclose(symdl.function([x], states)(start), symdl.function([x], states, mode="FAST_COMPILE")(start))


def test_an_odd_batch_does_not_turn_later_calls_from_the_first_routine():
    x, batch = T.fmatrix(), rng.normal(size=(3000, 5)).astype("float32")
    f = symdl.function([x], x.sum(0))
    first, _ = f(batch), f(batch[:7])
    tickets = f._loaded[0].session._ticket
    assert_array_equal(f(batch), first)
    assert f._loaded[0].session._ticket > tickets


def test_an_update_is_not_lost_to_a_thread_that_was_moving_the_value(monkeypatch):
    w = symdl.shared(np.zeros(3))
    f = symdl.function([], updates={w: w + 1})
    f()
    fetched = w.get_value()

    class Leaving:
        def __bool__(self):  # the other thread ends its move to the host at this very moment
            w.cell.store(fetched)
            return False

    monkeypatch.setattr("symdl.compile.gpu.HOLDERS", Leaving())
    f()
    assert set(w.get_value()) == {2}


def test_capturing_a_long_loop_takes_little_memory(monkeypatch):
    monkeypatch.setattr("symdl.codegen.cuda.schedule._TINY_ITERATION", 0)
    x = T.dvector()
    f = symdl.function([x], symdl.scan(lambda h: T.tanh(h[::-1] + x), outputs_info=x, n_steps=8000)[0][-1])
    launched = f(np.ones(6))
    tracemalloc.start()
    replayed, (_, peak) = f(np.ones(6)), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(replayed, launched)
    assert peak < 1 << 20


def test_a_shallow_copy_of_a_result_outlives_later_calls():
    x = T.dvector()
    f = symdl.function([x], symdl.Out(x + 1, on_device=True))
    copies = [copy.copy(f(np.full(2, float(n)))) for n in range(5)]
    assert [array.get()[0] for array in copies] == [1, 2, 3, 4, 5]


def test_a_result_on_the_device_pickles_and_copies():
    x = T.dvector()
    result = symdl.function([x], symdl.Out(2 * x, on_device=True))([1, 2])
    assert pickle.loads(pickle.dumps(result)).tolist() == copy.deepcopy(result).get().tolist() == [2, 4]
