"""Threads and forks: no hang, no crash, and no mix of old and new state."""

import copy
import gc
import io
import multiprocessing
import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.graph.garbage import without_collections
from symdl.graph.shared_variables import HOLDERS
from tests.support.counters import agreed, counters

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
x = T.dvector("x")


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


@pytest.mark.slow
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
