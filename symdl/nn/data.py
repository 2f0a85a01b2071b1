"""Turns what `fit`, `evaluate` and `predict` are given into arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from symdl.errors import user_error
from symdl.graph.types import as_numbers
from symdl.nn.plain import Masking


def as_examples(given: Any, role: str) -> np.ndarray:
    if isinstance(given, list | tuple) and not set(map(type, given)) <= {int, float, bool, list, tuple}:
        given = [as_numbers(row, f"an example in {role}") for row in given]  # NumPy would drop a row's mask
    if isinstance(given, list | tuple):
        try:
            given = np.asarray(given)
        except ValueError as error:
            raise user_error(ValueError, f"the examples must have one shape, so pad them: {error}") from None
    array = as_numbers(given, f"{role}, as an array of numbers,")
    if not array.ndim:
        raise user_error(TypeError, f"{role} must be an array of numbers with a row for each example")
    return array


def converted(array: np.ndarray, dtype: str, layers: Iterable[Any] = ()) -> np.ndarray:
    """Floats become `dtype`. Integers stay as they are, and as small."""
    if array.dtype.kind != "f":
        return np.ascontiguousarray(array, array.dtype.name)
    wide = np.ascontiguousarray(array, dtype)
    if array.dtype.itemsize == 2:  # graphs have no float16, so cannot know how it has rounded the value of padding
        for value in (layer.value for layer in layers if isinstance(layer, Masking)):
            with np.errstate(over="ignore"):
                wide[array == np.float16(value)] = value
    return wide
