"""The jobs in PyTensor. It has no convolutional layer or pooling, so those are products and maxima of slices."""

import functools
import itertools
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as T
from harness.formulas import normalised
from pytensor.tensor.special import log_softmax, softmax

from engines.theano_style import function_and_arguments, operations


def _link_openblas():
    """PyTensor finds no BLAS when installed by pip. The wheel's has a prefix on its names."""
    folder = Path(find_spec("scipy_openblas32").origin).with_name("lib")  # importing it would load it for every job
    routines = [f"{kind}{name}_" for kind in "sd" for name in ("gemm", "gemv", "ger", "dot", "axpy", "scal", "copy")]
    pytensor.config.blas__ldflags = f"-L{folder} -lscipy_openblas -Wl,-rpath,{folder}"
    pytensor.config.gcc__cxxflags += "".join(f" -D{name}=scipy_{name}" for name in routines)


def _over_windows(combine, x, window, stride):
    """Combines the cells of each window: along its rows first, which takes fewer slices than cell by cell."""
    for axis in (2, 1):
        span = (x.shape[axis] - window) // stride * stride + 1
        x = combine([x[(slice(None),) * axis + (slice(n, n + span, stride),)] for n in range(window)])
    return x


def _convolve(x, w, padding=0, stride=1):
    if padding:
        padded = T.zeros((x.shape[0], x.shape[1] + 2 * padding, x.shape[2] + 2 * padding, x.shape[3]), x.dtype)
        x = T.set_subtensor(padded[:, padding:-padding, padding:-padding], x)
    patches = _over_windows(lambda cells: T.concatenate(cells, 3), x, len(w.get_value(borrow=True)), stride)
    return T.dot(patches, w.reshape((-1, w.shape[3])))


def _dropout(seeds, x, kept):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        random = T.random.RandomStream(next(seeds))
    return x * (random.uniform(size=x.shape, dtype="float64") < kept) / kept


def build(job, device, mode):
    if mode != "NUMBA":  # which calls SciPy's
        _link_openblas()
    pytensor.config.floatX = job.dtype.name
    ops = operations(
        pytensor,
        T,
        sigmoid=T.sigmoid,
        relu=lambda x: T.maximum(x, 0),
        softmax=lambda x: softmax(x, axis=-1),
        batched_dot=T.matmul,
        convolve=lambda x, w, b: _convolve(x, w) + b,
        convolve_padded=_convolve,
        batch_norm=lambda x, gain, bias: normalised(ops, x, gain, bias, (0, 1, 2)),
        pool=lambda x: _over_windows(lambda cells: T.maximum(*cells), x, 2, 2),
        flatten=lambda x: x.dimshuffle(0, 3, 1, 2).flatten(2),
        image_mean=lambda x: x.mean((1, 2)),
        dropout=functools.partial(_dropout, itertools.count(1)),
        logsumexp=T.logsumexp,
        logistic_loss=lambda z, y: (T.softplus(z) - y * z).mean(),
        cross_entropies=lambda z, labels: -log_softmax(z, axis=-1)[T.arange(labels.shape[0]), labels],
    )
    step, arguments = function_and_arguments(
        pytensor, T, ops, job.with_channels_last(), None, pytensor.Out, mode=mode, trust_input=True
    )
    return step, arguments, np.asarray
