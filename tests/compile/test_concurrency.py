"""Threads, processes, signals and exhaustion: no hang, no crash, and no mix of old and new state."""

import copy
import gc
import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.codegen.cpu.toolchain import Compiler
from symdl.garbage import without_collections
from symdl.graph.shared_variables import HOLDERS

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
x = T.dvector("x")


def counters(length=100_000):
    """Shared variables that are equal after any number of whole calls. They are long enough for the thread team."""
    a, b, count = symdl.shared(np.zeros(length)), symdl.shared(np.zeros(length)), symdl.shared(0.0)
    return [(a, b[::-1] + 1), (b, a + 1), (count, count + 1)]


def agreed(updates):
    (value,) = np.unique(np.concatenate([np.ravel(x.get_value()) for x, _ in updates]))
    return value


@pytest.mark.parametrize("length", [3, 100_000])
def test_many_threads_compile_and_call_one_function_on_changing_shapes(length, mode):
    f = symdl.function([x], (x * x).sum(), updates=(updates := counters(length)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: f(np.full(n % 11, 2.0)), range(400))) == [4 * (n % 11) for n in range(400)]
    assert agreed(updates) == 400


def use_in_child(f, updates):
    before = agreed(updates)
    f(), f()
    assert agreed(updates) == before + 2
    assert symdl.function([x], (x + os.getpid()).sum())(np.zeros(200_000)) == 200_000 * os.getpid()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_works_after_threads_have_run(method):
    f = symdl.function([], updates=(updates := counters()))
    f()
    child = multiprocessing.get_context(method).Process(target=use_in_child, args=(f, updates))
    child.start(), child.join(120), child.kill()
    assert (child.exitcode, agreed(updates)) == (0, 1)


def test_a_child_collects_garbage_although_another_thread_was_in_a_pass():
    inside, leave = threading.Event(), threading.Event()
    (thread := threading.Thread(target=without_collections()(lambda: (inside.set(), leave.wait())))).start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not gc.isenabled()))
    child.start(), leave.set(), child.join(60), thread.join()
    assert (child.exitcode, gc.isenabled()) == (0, True)


def test_a_fork_while_other_threads_call_and_compile():
    f, stop = symdl.function([], updates=(updates := counters())), threading.Event()

    def call():
        while not stop.is_set():
            f()

    def generate():
        while not stop.is_set():
            symdl.function([x], T.nnet.softmax(x)).source()

    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(call), pool.submit(generate)]
        try:
            for _ in range(5):
                child = multiprocessing.get_context("fork").Process(target=use_in_child, args=(f, updates))
                time.sleep(0.02), child.start(), child.join(60), child.kill()
                assert child.exitcode == 0
        finally:
            stop.set()
    assert [task.result() for task in busy] == [None, None]


@pytest.mark.parametrize("rival", ["fork", "FAST_COMPILE", "FAST_RUN"])
def test_a_callback_reads_a_shared_variable_that_a_waiting_thread_also_wants(rival):
    read, held = sorted([symdl.shared(1.0), symdl.shared(1.0)], key=lambda w: id(w.cell))
    inside, totals = threading.Event(), []

    @symdl.as_op(T.dscalar, T.dscalar)
    def nosy(value):
        inside.set(), time.sleep(0.05)
        if not read.cell.lock.acquire(timeout=20):  # so that a deadlock fails the test, and ends
            return 0.0
        read.cell.lock.release()
        return value + read.get_value()

    f = symdl.function([], nosy(held))
    compete = symdl.function([], held + read, mode=None if rival == "fork" else rival)
    compete()
    (thread := threading.Thread(target=lambda: totals.append(f()))).start(), inside.wait(60)
    if rival == "fork":
        (child := multiprocessing.get_context("fork").Process(target=int)).start(), child.join()
    assert (compete(), thread.join(), totals) == (2, None, [2])


def interrupt_after(seconds):
    threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT]).start()


def test_ctrl_c_ends_a_long_loop(mode):
    steps, updates = T.lscalar(), counters()
    last = symdl.scan(T.cos, outputs_info=x, n_steps=steps)[0][-1]
    f = symdl.function([x, steps], last, updates=updates)
    f([1], 1)
    with pytest.raises(KeyboardInterrupt):
        interrupt_after(0.05), f([1], 10**12)
    assert (agreed(updates), f([0], 1), agreed(updates), HOLDERS) == (1, 1, 2, [])


def test_ctrl_c_during_a_compile(tmp_path, monkeypatch):
    f, run = symdl.function([x], x * 7 + os.getpid(), updates=(updates := counters()), device="cpu"), Compiler._run
    os.mkfifo(slow := tmp_path / "slow.h")  # which the compiler waits to read

    def stuck(self, folder, *arguments):
        interrupt_after(0.2), run(self, folder, "-include", str(slow), *arguments)

    monkeypatch.setattr(Compiler, "_run", stuck)
    with pytest.raises(KeyboardInterrupt):
        f([0])
    monkeypatch.undo()
    os.close(os.open(slow, os.O_RDWR))
    assert (agreed(updates), f([0]), agreed(updates)) == (0, os.getpid(), 1)


def test_ctrl_c_at_any_line_of_a_call_leaves_the_old_state_or_the_new(mode):
    f = symdl.function([x], x + 1, updates=(updates := counters(3)))
    f([1])

    def interrupting(frame, event, argument):
        nonlocal lines
        if frame.f_code.co_name in ("_run", "set_together", "_kept"):
            if (lines := lines - 1) == 0:
                raise KeyboardInterrupt
            return interrupting

    for first in range(1, 40):
        lines = first
        sys.settrace(interrupting)
        try:
            f([1])
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert agreed(updates) >= 1
    HOLDERS.clear()


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt, SystemExit])
def test_an_exception_in_a_callback(error, mode):
    @symdl.as_op(T.dscalar, T.dscalar)
    def fussy(value):
        if value < 0:
            raise error
        return value

    f = symdl.function([x], symdl.map(fussy, x)[0], updates=(updates := counters()))
    with pytest.raises(error):
        f([1, 2, -1])
    assert (agreed(updates), f([1]), agreed(updates)) == (0, 1, 1)


@pytest.mark.parametrize("side", [2**20 + 1, 2**21, 2**32, 2**62])
def test_an_allocation_too_big_to_make(side, mode):
    n, updates = T.lscalar(), counters()
    square = T.outer(*[T.ones([n])] * 2) if side < 2**30 else T.ones([n, n])
    f = symdl.function([n], [square + 1, square.cumsum(axis=0)[-1]], updates=updates)
    with pytest.raises(MemoryError):
        f(side)
    assert (agreed(updates), f(2)[1].tolist(), agreed(updates)) == (0, [2, 2], 1)


def held():
    """Resident bytes, open files and mappings."""
    gc.collect()
    with open("/proc/self/statm") as sizes, open("/proc/self/maps") as maps:
        return np.array(
            [int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE"), len(os.listdir("/proc/self/fd")), len([*maps])]
        )


def test_a_million_calls_leave_memory_flat():
    w, n = symdl.shared(np.zeros(3)), T.lscalar()
    f, value = symdl.function([x, n], [x[n], x * 2], updates={w: w + x}), np.ones(3)
    g = symdl.function([x], T.sort(x))

    def calls(count):
        for _ in range(count):
            f(value, 1)
        for _ in range(count // 200):
            g(value), f([1, 1, 1], np.int32(0))
        for _ in range(count // 5000):
            with pytest.raises(IndexError):
                f(value, 3)

    calls(50_000)
    before = held()
    calls(1_000_000)
    assert (held() - before <= [2_000_000, 0, 2]).all()


def test_functions_that_are_compiled_and_dropped_leave_memory_and_files_flat():
    """benchmarks/endurance.py does the same with 5,000 different functions."""

    def functions(count):
        for n in range(count):
            w = symdl.shared(np.ones(20_000))
            assert symdl.function([x], x[0] * (n % 10) + w.sum(), updates={w: w * 2})([1]) == n % 10 + 20_000

    functions(100)
    before = held()
    functions(500)
    assert (held() - before <= [5_000_000, 0, 10]).all()


@pytest.mark.parametrize("length", [3, 100_000])
@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda held: pickle.loads(pickle.dumps(held))])
def test_a_pickle_is_of_one_step_although_another_thread_steps_meanwhile(twin_of, length, mode):
    f = symdl.function([], updates=(updates := counters(length)))
    (a, _), (b, _), (count, _) = updates

    class Pause:
        def __reduce__(self):
            with ThreadPoolExecutor() as pool:
                pool.submit(lambda: (f(), f(), count.set_value(count.get_value()))).result(60)
            return int, ()

    f()
    first, _, second, _, third, _, g = twin_of([a, Pause(), b, Pause(), count, Pause(), f])
    twins = [(first, None), (second, None), (third, None)]
    assert (agreed(twins), g(), agreed(twins), agreed(updates), HOLDERS) == (1, [], 2, 7, [])


def test_a_pickler_that_is_kept_blocks_nobody_and_sees_its_own_threads_steps(mode):
    f = symdl.function([], updates=(updates := counters(3)))
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dump(updates[0][0])
    with ThreadPoolExecutor() as pool:
        pool.submit(f).result(60)
    f(), pickler.dump(updates[2][0]), file.seek(0)
    del pickler
    reader = pickle.Unpickler(file)
    assert (reader.load().get_value()[0], reader.load().get_value(), HOLDERS) == (0, 2, [])
