"""Arguments: ordinary or extreme numbers, laid out in memory in every way that NumPy allows."""

import numpy as np


def numbers(generator, shape, dtype, is_extreme):
    """Small multiples of a quarter, on which most arithmetic is exact. A few may be extreme instead."""
    kind = np.dtype(dtype).kind
    array = generator.integers(-8, 9, shape)
    array = np.asarray(array / 4 if kind == "f" else array).astype(dtype)
    if is_extreme and kind != "b" and array.size:
        limits = None if kind == "f" else np.iinfo(dtype)
        extremes = [np.nan, np.inf, -np.inf, -0.0, -0.0] if kind == "f" else [limits.min, limits.max, limits.max - 1]
        count = generator.integers(1, 4)
        array.flat[generator.integers(0, array.size, count)] = generator.choice(np.array(extremes, dtype), count)
    return array


def _spaced(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def _unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, "uint8"), 1)
    moved[...] = array
    return moved


def _offset(array):
    """Aligned for its elements, and not for a vector."""
    return np.concatenate([array.ravel()[:1], array.ravel()])[min(array.size, 1) :].reshape(array.shape)


_LAYOUTS = [
    np.asfortranarray,
    _spaced,
    _unaligned,
    _offset,
    lambda array: array[::-1].copy()[::-1],
    lambda array: np.broadcast_to(array[:1], array.shape),
    lambda array: np.concatenate([array, array], -1)[..., : array.shape[-1]],
    lambda array: array.astype(array.dtype.newbyteorder()),
]


def laid_out(generator, array):
    if array.ndim and generator.random() < 0.4:
        array = _LAYOUTS[generator.integers(len(_LAYOUTS))](array)
    if generator.random() < 0.3:
        array.flags.writeable = False
    return array


def with_duplicates(generator, array, format):
    """A SciPy matrix that holds each number as two entries, in no order, and some zeros as entries that cancel."""
    import scipy.sparse

    lines = array if format == "csr" else array.T
    line, place = np.nonzero((lines != 0) | (generator.random(lines.shape) < 0.3))
    data = np.concatenate([lines[line, place] - 1, np.ones(len(line), array.dtype)])
    line, place = np.tile(line, 2), np.tile(place, 2)
    order = np.lexsort([generator.random(len(line)), line])
    indptr = np.searchsorted(line[order], np.arange(len(lines) + 1))
    return getattr(scipy.sparse, f"{format}_matrix")((data[order], place[order], indptr), array.shape)
