"""The jobs in PyTensor. It has no convolutional layer or pooling, so those are products and maxima of slices."""

import functools
from itertools import product

import numpy as np
import pytensor
import pytensor.tensor as T
import scipy_openblas32
from formulas import normalised
from pytensor.tensor.special import log_softmax, softmax

from engines.theano_style import function_and_arguments, operations


def _link_openblas():
    """PyTensor finds no BLAS when installed by pip. The wheel's has a prefix on its names."""
    folder = scipy_openblas32.get_lib_dir()
    routines = [f"{kind}{name}_" for kind in "sd" for name in ("gemm", "gemv", "ger", "dot", "axpy", "scal", "copy")]
    pytensor.config.blas__ldflags = f"-L{folder} -l{scipy_openblas32.get_library()} -Wl,-rpath,{folder}"
    pytensor.config.gcc__cxxflags += "".join(f" -D{name}=scipy_{name}" for name in routines)


def _windows(x, window, stride):
    """For each cell of a window, its values in all the places of the window."""
    rows, columns = ((x.shape[axis] - window) // stride * stride + 1 for axis in (1, 2))
    return [x[:, i : i + rows : stride, j : j + columns : stride] for i, j in product(range(window), repeat=2)]


def _convolve(x, w, padding=0, stride=1):
    if padding:
        padded = T.zeros((x.shape[0], x.shape[1] + 2 * padding, x.shape[2] + 2 * padding, x.shape[3]), x.dtype)
        x = T.set_subtensor(padded[:, padding:-padding, padding:-padding], x)
    patches = T.concatenate(_windows(x, len(w.get_value(borrow=True)), stride), axis=3)
    return T.dot(patches, w.reshape((-1, w.shape[3])))


def build(job, device, mode):
    _link_openblas()
    pytensor.config.floatX = job.dtype.name
    random = T.random.RandomStream(0)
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
        pool=lambda x: functools.reduce(T.maximum, _windows(x, 2, 2)),
        flatten=lambda x: x.dimshuffle(0, 3, 1, 2).flatten(2),
        image_mean=lambda x: x.mean((1, 2)),
        dropout=lambda x, kept: x * (random.uniform(size=x.shape, dtype="float64") < kept) / kept,
        logsumexp=T.logsumexp,
        logistic_loss=lambda z, y: (T.softplus(z) - y * z).mean(),
        cross_entropies=lambda z, labels: -log_softmax(z, axis=-1)[T.arange(labels.shape[0]), labels],
    )
    options = {"mode": mode, "trust_input": True}
    return *function_and_arguments(
        pytensor, T, ops, job.with_channels_last(), None, pytensor.Out, **options
    ), np.asarray
