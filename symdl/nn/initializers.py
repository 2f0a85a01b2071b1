"""First values for weights. Each takes a shape, and draws from one generator, which starts from the seed 0.

Two axes are (inputs, outputs). More are (outputs, inputs, *window), as for filters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

Shape = Sequence[int]

generator = np.random.default_rng(0)


def seed(number: int | None) -> None:
    """Restarts the weights, dropout and shuffling of what is built from now on. None starts from a fresh seed."""
    generator.bit_generator.state = np.random.default_rng(number).bit_generator.state


def _fans(shape: Shape) -> tuple[int, int]:
    if len(shape) <= 2:
        return math.prod(shape[:1]), math.prod(shape[-1:])
    return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])


def zeros(shape: Shape) -> np.ndarray:
    return np.zeros(shape)


def ones(shape: Shape) -> np.ndarray:
    return np.ones(shape)


def normal(shape: Shape, std: float = 0.05) -> np.ndarray:
    return generator.normal(0, std, shape)


def uniform(shape: Shape, limit: float = 0.05) -> np.ndarray:
    return generator.uniform(-limit, limit, shape)


def glorot_normal(shape: Shape) -> np.ndarray:
    return normal(shape, math.sqrt(2 / sum(_fans(shape))))


def glorot_uniform(shape: Shape) -> np.ndarray:
    return uniform(shape, math.sqrt(6 / sum(_fans(shape))))


def he_normal(shape: Shape) -> np.ndarray:
    return normal(shape, math.sqrt(2 / _fans(shape)[0]))


def he_uniform(shape: Shape) -> np.ndarray:
    return uniform(shape, math.sqrt(6 / _fans(shape)[0]))


def orthogonal(shape: Shape) -> np.ndarray:
    """Its rows or its columns, whichever are fewer, are orthonormal."""
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(normal((max(rows, columns), min(rows, columns)), 1))
    q = q * np.sign(np.diag(r))  # or the distribution would not be uniform
    return (q if rows >= columns else q.T).reshape(shape)


BY_NAME = {
    function.__name__: function
    for function in (zeros, ones, normal, uniform, glorot_normal, glorot_uniform, he_normal, he_uniform, orthogonal)
}
