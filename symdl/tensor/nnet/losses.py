"""Losses, and other measures of a classifier."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.tensor.conversion import as_tensor_variable, is_float
from symdl.tensor.creation import zeros
from symdl.tensor.elementwise import log, softplus
from symdl.tensor.indexing import inc_subtensor, subtensor
from symdl.tensor.layout import concatenate, extent, positions, reshape
from symdl.tensor.logarithms import weighted
from symdl.tensor.nnet.activations import softmax
from symdl.tensor.reductions import argmax, max_and_argmax, sum
from symdl.tensor.sorting import unique


@filter_traceback
def binary_crossentropy(output: Any, target: Any) -> Variable:
    p, t = as_tensor_variable(output), as_tensor_variable(target)
    return -(weighted(log(p), t) + weighted(log(1 - p), 1 - t))


@filter_traceback
def categorical_crossentropy(coding_dist: Any, true_dist: Any) -> Variable:
    """The loss of each distribution along the last axis, given true distributions or integer labels."""
    p, truth = as_tensor_variable(coding_dist), as_tensor_variable(true_dist)
    if truth.ndim == p.ndim:
        return -sum(weighted(log(p), truth), axis=-1)
    if truth.ndim != p.ndim - 1 or is_float(truth):
        raise user_error(
            TypeError, f"for {p} ({p.type}), {truth} ({truth.type}) is neither distributions nor integer labels"
        )
    rows = [extent(p, n) for n in range(truth.ndim)]
    labels = reshape(truth, rows)  # one label for each row, where indexing alone would stretch a single one
    return -log(subtensor(p, (*(positions(labels, n) for n in range(truth.ndim)), labels)))


@filter_traceback
def sigmoid_binary_crossentropy(output: Any, target: Any) -> Variable:
    """`binary_crossentropy(sigmoid(output), target)`, with no overflow in any mode."""
    logit, t = as_tensor_variable(output), as_tensor_variable(target)
    return weighted(softplus(-logit), t) + weighted(softplus(logit), 1 - t)


@filter_traceback
def crossentropy_categorical_1hot(coding_dist: Any, true_one_of_n: Any) -> Variable:
    p, labels = as_tensor_variable(coding_dist), as_tensor_variable(true_one_of_n)
    if (p.ndim, labels.ndim) != (2, 1):
        raise user_error(TypeError, f"this loss takes a matrix and a vector of labels, not {p.type} and {labels.type}")
    return categorical_crossentropy(p, labels)


@filter_traceback
def crossentropy_softmax_1hot(x: Any, y_idx: Any) -> list[Variable]:
    """The loss of each row of logits, and their softmax."""
    p = softmax(x)
    return [crossentropy_categorical_1hot(p, y_idx), p]


@filter_traceback
def crossentropy_softmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> list[Variable]:
    return crossentropy_softmax_1hot(as_tensor_variable(x) + b, y_idx)


@filter_traceback
def crossentropy_softmax_argmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> list[Variable]:
    loss, p = crossentropy_softmax_1hot_with_bias(x, b, y_idx)
    return [loss, p, argmax(p, -1)]


@filter_traceback
def crossentropy_softmax_max_and_argmax_1hot(x: Any, y_idx: Any) -> list[Variable]:
    loss, p = crossentropy_softmax_1hot(x, y_idx)
    return [loss, p, *max_and_argmax(p, -1)]


@filter_traceback
def crossentropy_softmax_max_and_argmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> list[Variable]:
    return crossentropy_softmax_max_and_argmax_1hot(as_tensor_variable(x) + b, y_idx)


@filter_traceback
def confusion_matrix(actual: Any, pred: Any) -> list[Variable]:
    """How often each actual label (a row) met each predicted one (a column), and the labels in that order."""
    actual, pred = as_tensor_variable(actual), as_tensor_variable(pred)
    if (actual.ndim, pred.ndim) != (1, 1):
        raise user_error(ValueError, f"the labels must be two vectors, not {actual.type} and {pred.type}")
    order, places = unique(concatenate([actual, reshape(pred, [extent(actual, 0)])]), return_inverse=True)
    rows, columns = places[: extent(actual, 0)], places[extent(actual, 0) :]
    return [inc_subtensor(zeros([extent(order, 0)] * 2, "int64")[rows, columns], 1), order]
