"""Large blocks go back to the system, but not between calls that keep needing them. Run as a program, this measures."""

import ctypes
import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symdl
import symdl.tensor as T

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
MEGABYTE = 2**17  # in float64


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def pages_per_round(*calls):
    def faults(rounds):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for function, size in calls * rounds:
            function(size)
        return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / rounds

    faults(3)
    return faults(4)


def measure():
    ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE, so that each fresh page is a fault
    n = T.lscalar()
    totals = T.cumsum(T.arange(n) * 1.0)
    with_arena, with_result = (symdl.function([n], y, device="cpu") for y in (totals[::-1].cumsum()[-1], totals))
    for function in (with_arena, with_result):
        function(3)
    found = {}
    for name, large, small, size in [
        ("an arena", with_arena, with_arena, 100),
        ("a result", with_result, with_result, 70),
        ("another function's arena", with_arena, with_result, 20),
    ]:
        before = megabytes()
        large(size * MEGABYTE)
        held = megabytes() - before
        small(5), small(5)
        found[name] = held / size, megabytes() - before
    found["pages"] = [
        pages_per_round((with_arena, 3 * MEGABYTE)),
        pages_per_round((with_result, 5 * MEGABYTE)),
        pages_per_round((with_arena, 9 * MEGABYTE), (with_arena, 5)),
        pages_per_round((with_result, 40 * MEGABYTE), *[(with_arena, 5)] * 300),
    ]
    np.testing.assert_array_equal(with_result(MEGABYTE * 3), np.arange(MEGABYTE * 3.0).cumsum())
    return found


@pytest.fixture(scope="module")
def found():
    return json.loads(subprocess.run([sys.executable, __file__], stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("block", ["an arena", "a result", "another function's arena"])
def test_small_calls_after_a_large_one_give_its_memory_back(found, block):
    share_held_at_first, megabytes_left = found[block]
    assert share_held_at_first > 0.9
    assert megabytes_left < 3


def test_steady_and_alternating_calls_take_no_fresh_pages(found):
    assert max(found["pages"]) < 50


if __name__ == "__main__":
    print(json.dumps(measure()))
