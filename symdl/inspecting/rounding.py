"""Tells a wrong value from one that is only rounded differently.

No fixed tolerance can: a difference may cancel, and a comparison may flip. So the operations in question are run
again with every float disturbed a little, and a value passes if it lies within the spread that results.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symdl import primitives as P
from symdl.graph import Variable
from symdl.numpy_forms import evaluate

_DISTURBANCE = {"float32": 5e-5, "float64": 1e-10}  # relative, and enough for the error of a long sum
_NEGLIGIBLE = {"float32": 1e-30, "float64": 1e-290}
_PAIRS_OF_TRIALS = 5
_SPREADS = 4


def _disturbed(node: Variable, value: Any, random: np.random.Generator, sign: int) -> Any:
    if node.dtype not in _DISTURBANCE:
        return value
    size = np.where(np.isfinite(value), np.abs(value), 0)
    if isinstance(node.op, P.Item) and size.size:  # a loop's sum over its trips may have cancelled
        size = size + size.mean() + 1e-2
    amount = _DISTURBANCE[node.dtype] * size + np.finfo(node.dtype).tiny * (size > 0)
    return (value + amount * random.choice([-sign, sign], size.shape) * random.uniform(0.5, 1.5, size.shape)).astype(
        node.dtype
    )


def _trials(steps: Sequence[Variable], values: Mapping[Variable, Any]) -> list[np.ndarray]:
    """Values of the last step. Each disturbance is also tried in reverse, so that both sides of an edge are met."""
    sources = dict.fromkeys(x for node in steps for x in node.inputs if x not in steps and x.dtype != "tuple")
    found = []
    for seed, sign in ((seed, sign) for seed in range(_PAIRS_OF_TRIALS) for sign in (1, -1)):
        random = np.random.default_rng(seed)
        trial = {x: _disturbed(x, np.asarray(values[x]), random, sign) for x in sources}
        try:
            for node in steps:
                is_given = node.op is None or isinstance(node.op, P.Item)
                exact = values[node] if is_given else evaluate(node, [trial[x] for x in node.inputs])
                trial[node] = exact if isinstance(node.op, P.View) else _disturbed(node, exact, random, sign)
        except (IndexError, ValueError):  # an index or an extent has moved
            continue
        found += [trial[steps[-1]]] * (trial[steps[-1]].shape == values[steps[-1]].shape)
    return found


def are_close(found: np.ndarray, expected: np.ndarray, margin: Any = 0) -> np.ndarray:
    if expected.dtype.kind != "f":
        return (found == expected) | (np.abs(found.astype(float) - expected) < margin)
    name = expected.dtype.name
    return np.isclose(found, expected, _DISTURBANCE[name], margin + _NEGLIGIBLE[name], equal_nan=True)


def within_rounding(found: np.ndarray, index: Any, steps: Sequence[Variable], values: Mapping[Variable, Any]) -> Any:
    """Which elements could be those at `index` of the result of `steps`, whose operands are taken as right."""
    expected = np.asarray(values[steps[-1]][index])
    passes, spread = are_close(found, expected), np.zeros(expected.shape)
    for trial in _trials(steps, values):
        other = np.asarray(trial[index])
        passes |= are_close(found, other) | (np.isfinite(other) != np.isfinite(expected))
        spread = np.maximum(spread, np.nan_to_num(np.abs(other.astype(float) - expected), posinf=0))
    return passes | are_close(found, expected, _SPREADS * spread)
