"""What a long-lived process holds: `python benchmarks/endurance.py [FUNCTIONS]`.

It makes ten million calls of one function, and then compiles, calls and drops 5,000 that all differ.
"""

import gc
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness.report import heading, row

import symdl
import symdl.tensor as T


def report(done):
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    row(done, f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.1f}", str(len(os.listdir("/proc/self/fd"))), str(mappings))


def main(functions=5000):
    symdl.config.base_compiledir = (cache := tempfile.TemporaryDirectory()).name
    x, total, ones = T.dvector("x"), symdl.shared(np.zeros(3)), np.ones(3)
    f = symdl.function([x], x * 2, updates={total: total + x})
    print(heading("after", "resident MB", "open files", "mappings"))
    for calls in 10**5, 10**6, 10**7:
        for _ in range(calls - int(total.get_value()[0])):
            f(ones)
        report(f"{calls:,} calls")
    for n in range(1, functions + 1):
        w = symdl.shared(np.ones(1000 + n))
        assert symdl.function([x], x[0] * n + w.sum(), updates={w: w * 2})(ones) == 2 * n + 1000
        if n % (functions // 5) == 0 or n == 100:
            report(f"{n:,} functions")
    cache.cleanup()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
