"""Fourier transforms of real data, on SciPy. The first axis is a batch, and a complex number is a pair."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft

from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.graph.types import TensorType
from symdl.tensor.creation import arange
from symdl.tensor.elementwise import eq, sqrt, switch
from symdl.tensor.external import computed_by
from symdl.tensor.guards import having_extents, one_of, with_axes
from symdl.tensor.layout import extents, index_constant, product
from symdl.tensor.scalar_op import as_dtype, checked, floating

_NORMS = (None, "ortho", "no_norm")
_in_pairs = checked("in_pairs", ValueError, "the last axis of irfft's operand must hold a real and an imaginary part")


def _analyse(x: np.ndarray) -> np.ndarray:
    spectrum = scipy.fft.rfftn(x, axes=range(1, x.ndim))
    return np.stack([spectrum.real, spectrum.imag], -1)


def _synthesise(pairs: np.ndarray, length: np.ndarray) -> np.ndarray:
    lengths = (*pairs.shape[1:-2], int(length))
    return scipy.fft.irfftn(pairs[..., 0] + 1j * pairs[..., 1], lengths, norm="forward")


def _copies(length: Variable, dtype: str) -> Variable:
    """How many terms of the whole spectrum each stored one stands for."""
    frequency = arange(length // 2 + 1)
    return as_dtype(switch(eq(2 * frequency % length, 0), 1, 2), dtype)[:, None]


def _of_spectrum(inputs: Sequence[Variable], _: Any, gradients: Sequence[Variable]) -> list[Variable]:
    length = extents(inputs[0])[-1]
    return [_signal(gradients[0] / _copies(length, inputs[0].dtype), length)]


def _of_signal(inputs: Sequence[Variable], _: Any, gradients: Sequence[Variable]) -> list[Variable | None]:
    return [_spectrum(gradients[0]) * _copies(inputs[1], inputs[0].dtype), None]


def _spectrum(x: Variable) -> Variable:
    *others, length = extents(x)
    shape = [*others, length // 2 + 1, index_constant(2)]
    return computed_by("rfft", _analyse, [x], TensorType(x.dtype, [False] * len(shape)), shape, _of_spectrum)


def _signal(pairs: Variable, length: Variable) -> Variable:
    shape = [*extents(pairs)[:-2], length]
    kind = TensorType(pairs.dtype, [False] * len(shape))
    return computed_by("irfft", _synthesise, [pairs, length], kind, shape, _of_signal)


def _points(signal: Variable) -> Variable:
    return as_dtype(product(extents(signal)[1:]), floating(signal.dtype))


@filter_traceback
def rfft(inp: Any, norm: str | None = None) -> Variable:
    """The transform over all axes but the first. A last axis of length n becomes two, of n // 2 + 1 and 2."""
    x = with_axes(inp, "rfft", 2)
    spectrum = _spectrum(as_dtype(x, floating(x.dtype)))
    return spectrum / sqrt(_points(x)) if one_of(norm, _NORMS, "norm") == "ortho" else spectrum


@filter_traceback
def irfft(inp: Any, norm: str | None = None, is_odd: bool = False) -> Variable:
    """The inverse of `rfft`. `is_odd` says whether the signal's last axis had an odd length."""
    x = with_axes(inp, "irfft", 3)
    pairs = having_extents(_in_pairs, as_dtype(x, floating(x.dtype)), [*extents(x)[:-1], index_constant(2)])
    signal = _signal(pairs, 2 * (extents(x)[-2] - 1) + int(one_of(is_odd, (False, True), "is_odd")))
    if one_of(norm, _NORMS, "norm") == "no_norm":
        return signal
    return signal / (sqrt(_points(signal)) if norm == "ortho" else _points(signal))
