"""Ctrl-C, a callback's exception or a lack of memory ends a call, and leaves the old state or the new."""

import os
import signal
import sys
import threading
from contextlib import contextmanager

import pytest

import symdl
import symdl.tensor as T
from symdl.codegen.cpu.toolchain import Compiler
from symdl.graph.shared_variables import HOLDERS
from tests.support.counters import agreed, counters

x = T.dvector("x")


@contextmanager
def ctrl_c_after(seconds):
    timer = threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()  # or a test that fails early would end the whole run


@pytest.mark.simulated
def test_ctrl_c_ends_a_long_loop(mode):
    steps, updates = T.lscalar(), counters()
    last = symdl.scan(T.cos, outputs_info=x, n_steps=steps)[0][-1]
    f = symdl.function([x, steps], last, updates=updates)
    f([1], 1)
    with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.05):
        f([1], 10**12)
    assert (agreed(updates), f([0], 1), agreed(updates), HOLDERS) == (1, 1, 2, [])


def test_ctrl_c_during_a_compile(tmp_path, monkeypatch):
    f, run = symdl.function([x], x * 7 + os.getpid(), updates=(updates := counters()), device="cpu"), Compiler._run
    os.mkfifo(slow := tmp_path / "slow.h")  # which the compiler waits to read

    def stuck(self, folder, *jobs):
        with ctrl_c_after(0.2):
            run(self, folder, *(["-include", str(slow), *arguments] for arguments in jobs))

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
