"""Losses and metrics. Each takes predictions and targets, and gives a value for each example, or each of its steps."""

from __future__ import annotations

from typing import Any

from symdl import Variable
from symdl import tensor as T
from symdl.errors import brief, refusal


def _alike(predictions: Any, targets: Any) -> tuple[Variable, Variable]:
    """With shapes that must match, as broadcasting would be a silent mistake. A single column may lack its axis."""
    p, t = T.as_tensor_variable(predictions), T.as_tensor_variable(targets)
    p, t = (T.shape_padright(x) if x.ndim < max(p.ndim, t.ndim, 2) else x for x in (p, t))
    if p.ndim != t.ndim:
        raise refusal(TypeError, f"the predictions have {p.ndim} axes, so the targets need as many, or one fewer")
    return T.unbroadcast(p, *range(p.ndim)), T.unbroadcast(T.cast(t, p.dtype), *range(p.ndim))


@brief
def quadratic(predictions: Any, targets: Any) -> Variable:
    """The mean squared difference along the last axis."""
    p, t = _alike(predictions, targets)
    return T.sqr(p - t).mean(axis=-1)


@brief
def binary_cross_entropy(probabilities: Any, targets: Any) -> Variable:
    """The mean along the last axis. After a sigmoid it is computed from the logits, and so stays finite."""
    return T.nnet.binary_crossentropy(*_alike(probabilities, targets)).mean(axis=-1)


@brief
def cross_entropy(probabilities: Any, targets: Any) -> Variable:
    """For integer labels or distributions. After a softmax it is computed from the logits, and so stays finite."""
    p, t = T.as_tensor_variable(probabilities), T.as_tensor_variable(targets)
    return T.nnet.categorical_crossentropy(*(_alike(p, t) if t.ndim == p.ndim else (p, t)))


@brief
def logit_cross_entropy(logits: Any, targets: Any) -> Variable:
    return cross_entropy(T.nnet.softmax(logits, axis=-1), targets)


@brief
def ctc(logits: Any, labels: Any, mask: Any = None) -> Variable:
    """For (batch, time, symbol) logits, of which symbol 0 is the blank. Labels below 1 are padding.

    The `mask` is true for each sequence's first steps, up to its length.
    """
    logits, labels = T.as_tensor_variable(logits), T.as_tensor_variable(labels)
    lengths = T.alloc(logits.shape[1], logits.shape[0]) if mask is None else T.cast(mask, "bool").sum(axis=1)
    return T.nnet.ctc.ctc(logits.swapaxes(0, 1), T.switch(labels > 0, T.cast(labels, "int64"), -1), lengths)


@brief
def accuracy(predictions: Any, targets: Any) -> Variable:
    """Whether the likeliest class is the target. A single column is the probability of class 1."""
    p, t = T.as_tensor_variable(predictions), T.as_tensor_variable(targets)
    is_binary, is_whole = T.eq(p.shape[-1], 1), t.ndim == p.ndim
    labels = T.switch(is_binary, t[..., 0] > 0.5, t.argmax(axis=-1)) if is_whole else t
    return T.cast(T.eq(T.switch(is_binary, p[..., 0] > 0.5, p.argmax(axis=-1)), labels), p.dtype)


@brief
def binary_accuracy(probabilities: Any, targets: Any) -> Variable:
    """The share of the last axis that is on the right side of a half."""
    p, t = _alike(probabilities, targets)
    return T.cast(T.eq(p > 0.5, t > 0.5), p.dtype).mean(axis=-1)


BY_NAME = {
    **{f.__name__: f for f in (quadratic, binary_cross_entropy, cross_entropy, logit_cross_entropy, ctc)},
    **{f.__name__: f for f in (accuracy, binary_accuracy)},
    **dict.fromkeys(("mse", "mean_squared_error"), quadratic),  # Keras's names
    **dict.fromkeys(("categorical_crossentropy", "sparse_categorical_crossentropy"), cross_entropy),
    "binary_crossentropy": binary_cross_entropy,
}
