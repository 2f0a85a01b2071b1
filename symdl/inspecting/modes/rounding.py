"""Tells a wrong value from one that is only rounded differently.

No fixed tolerance can: a difference may cancel, and a comparison may flip. So the operations in question are run
again with every float disturbed a little, and a value passes if it lies within the spread that results.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.interpreter.evaluation import Interpreter, Iterations, Values
from symdl.tensor.elementwise import eq, neq
from symdl.tensor.scalar_op import is_map

_DISTURBANCE = {"float32": 5e-5, "float64": 1e-10}  # relative
_OF_TF32 = 1e-3
_NEGLIGIBLE = {"float32": 1e-30, "float64": 1e-290}
_TRIALS = 10
_SPREADS = 4


def _longest_sum(node: Variable, operands: Sequence[Any], result: np.ndarray) -> float:
    """How many terms may have been added one after another, each with an error of the same sign."""
    match node.op:
        case P.Contract():
            return math.sqrt(operands[0].size * operands[1].size / max(result.size, 1))
        case P.Scatter(selection):
            return max((index.size for index in selection.arrays(operands[2:]).values()), default=1)
        case P.Accumulate(_, axis):
            return result.shape[axis]
    return 1


class _Trial(Interpreter):
    """Disturbs each value that it computes, and each that it is given. The next trial does just the opposite."""

    keeps_values = True

    def __init__(self, number: int, given: Mapping[tuple[Iterations, Variable], Any], has_tf32: bool) -> None:
        super().__init__([], (), ())
        self.random, self.sign = np.random.default_rng(number // 2), (-1) ** number
        self.given, self.has_tf32 = given, has_tf32

    def disturbed(self, node: Variable, value: Any, terms: float = 1) -> Any:
        if node.dtype not in _DISTURBANCE:
            return value
        share = max(_DISTURBANCE[node.dtype], terms * np.finfo(node.dtype).eps / 8)
        share = max(share, _OF_TF32) if self.has_tf32 and node.dtype == "float32" else share
        size = np.where(np.isfinite(value), np.abs(value), 0)
        amount = (share * size + np.finfo(node.dtype).tiny * (size > 0)) * self.random.uniform(0.5, 1.5, size.shape)
        return (value + amount * self.random.choice([-self.sign, self.sign], size.shape)).astype(node.dtype)

    def computed(self, node: Variable, values: Values, leaves: Values, iterations: Iterations) -> Any:
        operands = [values[x] for x in node.inputs]
        if is_map(node, eq, neq) and self.sign > 0:  # near ties may be ties
            near = 8 * _DISTURBANCE.get(node.inputs[0].dtype, 0)
            return np.asarray(np.isclose(operands[0], operands[1], near, 0) == is_map(node, eq))
        value = super().value(node, values, leaves, iterations)
        is_exact = node.op is None or isinstance(node.op, P.View | P.Item | P.ControlFlow)
        return value if is_exact else self.disturbed(node, value, _longest_sum(node, operands, value))

    def value(self, node: Variable, values: Values, leaves: Values, iterations: Iterations) -> Any:
        if (iterations, node) in self.given:
            return self.disturbed(node, self.given[iterations, node])
        return self.computed(node, values, leaves, iterations)


def are_close(found: np.ndarray, expected: np.ndarray, margin: Any = 0) -> np.ndarray:
    if expected.dtype.kind != "f":
        return (found == expected) | (margin > 0)  # a whole number that can flip may flip to anything
    name = expected.dtype.name
    return np.isclose(found, expected, _DISTURBANCE[name], margin + _NEGLIGIBLE[name], equal_nan=True)


class Doubt:
    """How far rounding could move values. Inside loops, it starts afresh from those that are `given`."""

    def __init__(self, given: Mapping[tuple[Iterations, Variable], Any], has_tf32: bool = False) -> None:
        self._trials = [_Trial(number, given, has_tf32) for number in range(_TRIALS)]
        self._loops: dict[tuple[_Trial, Iterations, Variable], Any] = {}  # each gradient of a loop would run it again

    def _results(self, steps: Sequence[Variable], values: Values, iterations: Iterations) -> Iterator[np.ndarray]:
        own = set(steps)
        sources = dict.fromkeys(x for node in steps for x in node.inputs if x not in own)
        for trial in self._trials:
            made = {x: trial.disturbed(x, values[x]) for x in sources}
            try:
                for node in steps:
                    if not isinstance(node.op, P.ControlFlow):
                        made[node] = trial.computed(node, made, values, iterations)
                    elif (key := (trial, iterations, node)) in self._loops:
                        made[node] = self._loops[key]
                    else:
                        made[node] = self._loops[key] = trial.computed(node, made, values, iterations)
            except (ArithmeticError, AssertionError, IndexError, ValueError):  # an index or an extent has moved
                continue
            if made[steps[-1]].shape == values[steps[-1]].shape:
                yield made[steps[-1]]

    def allows(
        self, found: np.ndarray, index: Any, steps: Sequence[Variable], values: Values, iterations: Iterations = ()
    ) -> Any:
        """Which elements could be those at `index` of the result of `steps`, whose operands are taken as right."""
        expected = np.asarray(values[steps[-1]][index])
        passes = are_close(found, expected)
        for result in self._results(steps, values, iterations):
            other = np.asarray(result[index])
            spread = np.nan_to_num(np.abs(other.astype(float) - expected), posinf=0)
            passes |= are_close(found, expected, _SPREADS * spread) | (np.isfinite(other) != np.isfinite(expected))
            if passes.all():
                break
        return passes


def difference(found: np.ndarray, expected: np.ndarray, passes: Any, index: Any) -> str:
    wrong = ~np.asarray(passes)
    place = tuple(int(np.asarray(i)[wrong][0]) for i in index)
    first = f"{found[wrong][0]!s} instead of {expected[wrong][0]!s}"
    return f"{first} at {place}; {wrong.sum()} of {wrong.size} elements differ" if place else first
