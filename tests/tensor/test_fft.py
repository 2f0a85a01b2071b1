"""Fourier transforms, against NumPy and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symdl.tensor as T
from symdl.gradient import verify_grad
from tests.support.slow import slow_if_compiled

pytestmark = [pytest.mark.simulated, pytest.mark.usefixtures("mode")]
rng = np.random.default_rng(0)
SHAPES = [(2, 6), (2, 5), (2, 3, 4)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("norm", [None, "ortho", "no_norm"])
def test_transforms_match_numpy(shape, norm):
    signal = rng.normal(size=shape)
    expected = np.fft.rfftn(signal, axes=range(1, len(shape)), norm="ortho" if norm == "ortho" else None)
    spectrum = T.fft.rfft(signal, norm)
    assert_allclose(spectrum.eval() @ [1, 1j], expected, atol=1e-12)
    scale = signal[0].size if norm == "no_norm" else 1
    assert_allclose(T.fft.irfft(spectrum, norm, shape[-1] % 2).eval(), signal * scale)


@slow_if_compiled
@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_match_finite_differences(shape):
    verify_grad(T.fft.rfft, [rng.normal(size=shape)], rng=rng)
    pairs = rng.normal(size=(*shape[:-1], shape[-1] // 2 + 1, 2))
    verify_grad(lambda x: T.fft.irfft(x, is_odd=shape[-1] % 2), [pairs], rng=rng)


def test_the_inverse_needs_pairs():
    with pytest.raises(ValueError, match="imaginary"):
        T.fft.irfft(np.zeros((1, 3, 3))).eval()
