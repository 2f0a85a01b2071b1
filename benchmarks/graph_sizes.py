"""How the time of each stage grows with a graph's size: `python benchmarks/graph_sizes.py [OPERATIONS ...]`.

Times are seconds of processor, the C compiler's included, with an empty cache.
"""

import os
import pickle
import sys
import tempfile

import numpy as np
from harness.report import heading, row

import symdl
import symdl.tensor as T


def deep(x, count):
    for n in range(count // 3):
        x = T.sin(x) * (1 + n / count) + 0.1
    return x.sum()


def wide(x, count):
    return T.add(*(T.sin(x * (1 + n / count)) for n in range(count // 3))).sum()


def unrolled(x, count):
    """A recurrent network, written out."""
    weights, state = symdl.shared(np.eye(8) / 2), x
    for _ in range(count // 3):
        state = T.tanh(state @ weights + x)
    return state.sum()


def stacked(x, count):
    return T.stack([x[n % 8] * (1 + n / count) for n in range(count // 3)]).max()


def stages(shape, count):
    x = T.dvector("x")
    cost = shape(x, count)
    yield
    gradient = T.grad(cost, x)
    yield
    f = symdl.function([x], [cost, gradient])
    assert np.isfinite(f(np.linspace(0, 1, 8))[1]).all()
    yield
    pickle.loads(pickle.dumps(f))
    yield


def main():
    symdl.config.base_compiledir = (cache := tempfile.TemporaryDirectory()).name
    list(stages(deep, 3))
    print(heading("graph", "operations", "build", "gradient", "compile", "pickle and load"))
    shapes = [shape for shape in (deep, wide, unrolled, stacked) if shape.__name__ in sys.argv]
    for shape in shapes or (deep, wide, unrolled, stacked):
        for count in [int(word) for word in sys.argv[1:] if word.isdecimal()] or (1000, 10_000, 100_000):
            marks = [sum(os.times()[:4]), *(sum(os.times()[:4]) for _ in stages(shape, count))]
            row(shape.__name__, f"{count:,}", *(f"{seconds:.2f}" for seconds in np.diff(marks)))
    cache.cleanup()


if __name__ == "__main__":
    main()
