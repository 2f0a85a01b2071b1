"""State that shows whether each call was whole."""

import numpy as np

import symdl


def counters(length=100_000):
    """Shared variables that are equal after any number of whole calls. They are long enough for the thread team."""
    a, b, count = symdl.shared(np.zeros(length)), symdl.shared(np.zeros(length)), symdl.shared(0.0)
    return [(a, b[::-1] + 1), (b, a + 1), (count, count + 1)]


def agreed(updates):
    (value,) = np.unique(np.concatenate([np.ravel(x.get_value()) for x, _ in updates]))
    return value
