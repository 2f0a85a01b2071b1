"""A long-lived process holds no more as it goes on."""

import gc
import os

import numpy as np
import pytest

import symdl
import symdl.tensor as T

x = T.dvector("x")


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


@pytest.mark.slow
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
