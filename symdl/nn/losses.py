"""Losses and metrics. Each takes predictions and targets, and gives a value for each example, or each of its steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.nn.layer import as_index, as_mask

_NEVER = -1e30


def _alike(predictions: Any, targets: Any) -> tuple[Variable, Variable]:
    """With shapes that must match, as broadcasting would be a silent mistake. A single column may lack its axis."""
    p, t = T.as_tensor_variable(predictions), T.as_tensor_variable(targets)
    p, t = (T.shape_padright(x) if x.ndim < max(p.ndim, t.ndim, 2) else x for x in (p, t))
    if p.ndim != t.ndim:
        raise user_error(TypeError, f"the predictions have {p.ndim} axes, so the targets need as many, or one fewer")
    return T.unbroadcast(p, *range(p.ndim)), T.unbroadcast(T.cast(t, p.dtype), *range(p.ndim))


@filter_traceback
def quadratic(predictions: Any, targets: Any) -> Variable:
    """The mean squared difference along the last axis."""
    p, t = _alike(predictions, targets)
    return T.sqr(p - t).mean(axis=-1)


@filter_traceback
def binary_cross_entropy(probabilities: Any, targets: Any) -> Variable:
    """The mean along the last axis. After a sigmoid it is computed from the logits, and so stays finite."""
    return T.nnet.binary_crossentropy(*_alike(probabilities, targets)).mean(axis=-1)


@filter_traceback
def cross_entropy(probabilities: Any, targets: Any, mask: Any = None) -> Variable:
    """For integer labels or distributions. After a softmax it is computed from the logits, and so stays finite.

    Where the `mask` is false, a label may be any number, and the value means nothing.
    """
    p, t = T.as_tensor_variable(probabilities), T.as_tensor_variable(targets)
    if t.ndim == p.ndim:
        p, t = _alike(p, t)
    elif t.dtype not in T.float_dtypes:
        if t.ndim == p.ndim - 1 > 1:  # or labels of another shape, but as many, would be taken
            t = T.specify_shape(t, [p.shape[axis] for axis in range(t.ndim)])
        t = as_index(T.switch(mask, t, 0) if mask is not None and np.ndim(mask) == t.ndim else t, p.shape[-1])
    return T.nnet.categorical_crossentropy(p, t)


@filter_traceback
def logit_cross_entropy(logits: Any, targets: Any, mask: Any = None) -> Variable:
    return cross_entropy(T.nnet.softmax(logits, axis=-1), targets, mask)


@filter_traceback
def ctc(logits: Any, labels: Any, mask: Any = None) -> Variable:
    """For (batch, time, symbol) logits, of which symbol 0 is the blank. Labels below 1 are padding.

    A step at which the `mask` is false is a blank for certain, so padding may lie at either end.
    """
    logits, labels, mask = T.as_tensor_variable(logits), T.as_tensor_variable(labels), as_mask(mask)
    if logits.ndim != 3:
        raise user_error(
            TypeError, f"ctc takes logits of shape (batch, time, symbol), but {logits} has {logits.ndim} axes"
        )
    logits = T.switch(logits < _NEVER, _NEVER, logits)  # minus infinity would have no gradient
    if mask is not None:
        blank = T.cast(T.switch(T.arange(logits.shape[2]) > 0, _NEVER, 0), logits.dtype)
        logits = T.switch(mask[:, :, None], logits, blank)
    lengths = T.alloc(logits.shape[1], logits.shape[0])
    return T.nnet.ctc.ctc(logits.swapaxes(0, 1), T.switch(labels > 0, T.cast(labels, "int64"), -1), lengths)


@filter_traceback
def accuracy(predictions: Any, targets: Any) -> Variable:
    """Whether the likeliest class is the target. A single column is the probability of class 1."""
    p, t = T.as_tensor_variable(predictions), T.as_tensor_variable(targets)

    def likeliest(scores: Variable) -> Variable:
        return T.switch(T.eq(scores.shape[-1], 1), scores[..., 0] > 0.5, scores.argmax(axis=-1))

    if t.ndim == p.ndim - 1:
        return T.cast(T.eq(likeliest(p), t), p.dtype)
    p, t = _alike(p, t)
    return T.cast(T.eq(likeliest(p), likeliest(T.specify_shape(t, p.shape))), p.dtype)


@filter_traceback
def binary_accuracy(probabilities: Any, targets: Any) -> Variable:
    """The fraction of the last axis that is on the right side of a half."""
    p, t = _alike(probabilities, targets)
    return T.cast(T.eq(p > 0.5, t > 0.5), p.dtype).mean(axis=-1)


BY_NAME = {
    **{f.__name__: f for f in (quadratic, binary_cross_entropy, cross_entropy, logit_cross_entropy, ctc)},
    **dict.fromkeys(("mse", "mean_squared_error"), quadratic),  # Keras's names
    **dict.fromkeys(("categorical_crossentropy", "sparse_categorical_crossentropy"), cross_entropy),
    "binary_crossentropy": binary_cross_entropy,
}
METRICS = BY_NAME | {"accuracy": accuracy, "acc": accuracy, "binary_accuracy": binary_accuracy}
