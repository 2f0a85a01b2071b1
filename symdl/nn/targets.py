"""The forms in which a model takes the targets of the built-in losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from symdl.errors import refusal
from symdl.nn import losses
from symdl.nn.layer import Shape


def as_targets(y: np.ndarray, loss: Any, output: Shape) -> np.ndarray:
    """Labels become integers with no axis of their own. `output` is the shape of one example's predictions."""
    takes_labels = loss in (losses.cross_entropy, losses.logit_cross_entropy)
    if not output or not output[-1] or not (takes_labels or loss in (losses.quadratic, losses.binary_cross_entropy)):
        return y
    if takes_labels and output[-1] == 1:
        raise refusal(ValueError, f"{loss.__name__} needs an output for each class; for one, use binary_cross_entropy")
    if takes_labels and y.ndim == len(output) + 1 and y.shape[-1] == 1:
        y = y[..., 0]
    if takes_labels and y.ndim == len(output):
        return _as_labels(y)
    example = y.shape[1:] or (1,)
    if len(example) == len(output) and example[-1] != output[-1]:
        raise refusal(ValueError, f"each example gives predictions of shape {output}, but its target has {y.shape[1:]}")
    return y


def _as_labels(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind != "f":
        return y
    if not (is_whole := np.isfinite(y) & (y == np.round(y))).all():
        raise refusal(ValueError, f"labels must be whole numbers, and y has {y[~is_whole][0]}")
    return y.astype("int64")
