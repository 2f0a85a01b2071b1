"""Fourier transforms of real data, on SciPy. The first axis is a batch, and a complex number is a pair."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft

from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.graph.primitives import items
from symdl.graph.types import TensorType
from symdl.tensor.creation import arange
from symdl.tensor.elementwise import eq, sqrt, switch
from symdl.tensor.external import Gradients, LibraryRoutine, Requirement, Variables, on_stacks
from symdl.tensor.guards import having_extents, one_of, with_axes
from symdl.tensor.layout import extents, index_constant, product
from symdl.tensor.scalar_op import as_dtype, checked, floating

_NORMS = (None, "ortho", "no_norm")
_in_pairs = checked("in_pairs", ValueError, "the last axis of irfft's operand must hold a real and an imaginary part")


def _analyse(x: np.ndarray, rank: int) -> np.ndarray:
    spectrum = scipy.fft.rfftn(x, axes=range(-rank, 0))
    return np.stack([spectrum.real, spectrum.imag], -1)


def _synthesise(pairs: np.ndarray, length: np.ndarray, rank: int) -> np.ndarray:
    spectrum = pairs[..., 0] + 1j * pairs[..., 1]
    return scipy.fft.irfftn(spectrum, (*spectrum.shape[-rank:-1], int(length)), norm="forward")


def _copies(length: Variable, dtype: str) -> Variable:
    """How many terms of the whole spectrum each stored one stands for."""
    frequency = arange(length // 2 + 1)
    return as_dtype(switch(eq(2 * frequency % length, 0), 1, 2), dtype)[:, None]


def _rfft_gradient(inputs: Variables, _: Variables, gradients: Variables, rank: int) -> Gradients:
    (x,), (g,), length = inputs, gradients, extents(inputs[0])[-1]
    return IRFFT(g / _copies(length, x.dtype), length, rank=rank)


def _irfft_gradient(inputs: Variables, _: Variables, gradients: Variables, rank: int) -> Gradients:
    (pairs, length), (g,) = inputs, gradients
    return [RFFT(g, rank=rank)[0] * _copies(length, pairs.dtype), None]


def _has_points(lengths: Variables) -> list[Requirement]:
    return [Requirement("a signal with at least one point along each axis", n > 0) for n in lengths]


# Both transform the last `rank` axes of the signal, and do not scale.
RFFT = LibraryRoutine(
    "rfft",
    _analyse,
    types=lambda x, rank: [TensorType(x.dtype, [False] * (x.ndim + 1))],
    extents=lambda x, rank: [[*extents(x)[:-1], extents(x)[-1] // 2 + 1, index_constant(2)]],
    requires=lambda x, rank: _has_points(extents(x)[-rank:]),
    gradient=_rfft_gradient,
    batching=on_stacks,
)
IRFFT = LibraryRoutine(
    "irfft",
    _synthesise,
    types=lambda pairs, length, rank: [TensorType(pairs.dtype, [False] * (pairs.ndim - 1))],
    extents=lambda pairs, length, rank: [[*extents(pairs)[:-2], length]],
    requires=lambda pairs, length, rank: _has_points([*extents(pairs)[:-2], length][-rank:]),
    gradient=_irfft_gradient,
    batching=lambda op, size, pairs, length: None if length.varies else items(op(pairs.x, length.x)),
)


def _points(signal: Variable) -> Variable:
    return as_dtype(product(extents(signal)[1:]), floating(signal.dtype))


@filter_traceback
def rfft(inp: Any, norm: str | None = None) -> Variable:
    """The transform over all axes but the first. A last axis of length n becomes two, of n // 2 + 1 and 2."""
    x = with_axes(inp, "rfft", 2)
    (spectrum,) = RFFT(as_dtype(x, floating(x.dtype)), rank=x.ndim - 1)
    return spectrum / sqrt(_points(x)) if one_of(norm, _NORMS, "norm") == "ortho" else spectrum


@filter_traceback
def irfft(inp: Any, norm: str | None = None, is_odd: bool = False) -> Variable:
    """The inverse of `rfft`. `is_odd` says whether the signal's last axis had an odd length."""
    x = with_axes(inp, "irfft", 3)
    pairs = having_extents(_in_pairs, as_dtype(x, floating(x.dtype)), [*extents(x)[:-1], index_constant(2)])
    length = 2 * (extents(x)[-2] - 1) + int(one_of(is_odd, (False, True), "is_odd"))
    (signal,) = IRFFT(pairs, length, rank=x.ndim - 2)
    if one_of(norm, _NORMS, "norm") == "no_norm":
        return signal
    return signal / (sqrt(_points(signal)) if norm == "ortho" else _points(signal))
