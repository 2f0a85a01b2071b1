"""The targets that the built-in losses and metrics take. A model checks them all before its first step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from symdl.errors import user_error
from symdl.nn import losses
from symdl.nn.layer import Shape

_OF_CLASSES = (losses.cross_entropy, losses.logit_cross_entropy)
_ELEMENTWISE = (losses.quadratic, losses.binary_cross_entropy, losses.binary_accuracy)
_SLACK = 0.02  # by which a distribution of rounded numbers may miss 1


class LabelError(ValueError, IndexError):
    """A label is none of the classes."""


class _Requirement(NamedTuple):
    words: str
    values: np.ndarray
    is_met: np.ndarray
    error: type[Exception] = ValueError


def _whole(y: np.ndarray) -> Iterator[_Requirement]:
    if y.dtype.kind == "f":
        yield _Requirement("labels that are whole numbers", y, np.isfinite(y) & (y == np.round(y)))


def _labels(y: np.ndarray, classes: int | None) -> Iterator[_Requirement]:
    yield from _whole(y)
    if classes is None:
        yield _Requirement("labels from 0", y, y >= 0, LabelError)
    else:
        yield _Requirement(f"labels from 0 to {classes - 1}", y, (y >= 0) & (y < classes), LabelError)


def _probabilities(y: np.ndarray) -> Iterator[_Requirement]:
    yield _Requirement("targets from 0 to 1", y, (y >= -1e-6) & (y <= 1 + 1e-6))


def _transcripts(y: np.ndarray, output: Shape) -> Iterator[_Requirement]:
    yield from _whole(y)
    if y.ndim != 2:
        raise user_error(ValueError, f"ctc takes a row of labels for each example, but y has the shape {y.shape}")
    if output[-1]:
        yield _Requirement(f"labels below {output[-1]}", y, y < output[-1], LabelError)
    if len(output) == 2 and output[0]:
        steps = (y > 0).sum(1) + ((y[:, 1:] == y[:, :-1]) & (y[:, 1:] > 0)).sum(1)  # a blank parts equal labels
        yield _Requirement(f"rows of labels that need at most {output[0]} steps", steps, steps <= output[0])


def _requirements(y: np.ndarray, measure: Any, output: Shape) -> Iterator[_Requirement]:
    if measure is losses.ctc:
        yield from _transcripts(y, output)
    if measure not in (*_OF_CLASSES, *_ELEMENTWISE, losses.accuracy):
        return
    if measure in _OF_CLASSES and output[-1] == 1:
        problem = "needs an output for each class; for one, use binary_cross_entropy"
        raise user_error(ValueError, f"{measure.__name__} {problem}")
    example, lacks_axis = y.shape[1:], y.ndim == len(output)
    is_labels = lacks_axis and measure not in _ELEMENTWISE
    wanted = output[:-1] if is_labels or (lacks_axis and output[-1] in (1, None)) else output
    is_column = output == (1,) and not example
    if not is_column and (len(example) != len(wanted) or any(n not in (None, own) for n, own in zip(wanted, example))):
        raise user_error(ValueError, f"each example gives predictions of shape {output}, but its target has {example}")
    if is_labels:
        yield from _labels(y, None if output[-1] is None else max(output[-1], 2))
    elif measure is losses.quadratic or (measure is losses.accuracy and output[-1] != 1):
        yield _Requirement("finite targets", y, np.isfinite(y))
    else:
        yield from _probabilities(y)
        if measure in _OF_CLASSES:
            totals = y.sum(-1, dtype=float)
            yield _Requirement("distributions that add up to 1", totals, (abs(totals - 1) <= _SLACK) | (totals == 0))


def checked(y: np.ndarray, measures: list[Any], output: Shape, mask: Callable[[], np.ndarray | None]) -> np.ndarray:
    """`y`, for `measures` of predictions of the shape `output` for each example. The first of them is the loss.

    Labels become integers with no axis of their own. At padding a target may be anything: an impossible one becomes 0.
    """
    if measures[0] in _OF_CLASSES and output and output[-1] and y.shape[len(output) :] == (1,):
        y = y[..., 0]
    output = output or (1,)
    for measure in measures:
        for words, values, is_met, error in _requirements(y, measure, output):
            if is_met.all():
                continue
            is_real = None if measure is losses.ctc else mask()
            if is_real is not None and is_real.shape == is_met.shape[: is_real.ndim]:
                y, is_met[~is_real] = y.copy(), True
                y[~is_real] = 0
            if not is_met.all():
                place = tuple(np.argwhere(~is_met)[0])
                found = f"y has {values[place]} in example {place[0]}"
                raise user_error(error, f"{measure.__name__} takes {words}, and {found}")
    is_labels = y.ndim == len(output) and any(measure in _OF_CLASSES for measure in measures)
    return y.astype("int64") if is_labels and y.dtype.kind == "f" else y
