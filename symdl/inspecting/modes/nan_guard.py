"""NanGuardMode: names the first operation that makes a NaN, an infinity or a huge number.

One that `switch` then discards does no harm, and gradients make those by design. So each bad element carries its
culprit through elementwise operations and views, and is reported where anything else takes it in.
"""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np

from symdl.analysis.checks import label
from symdl.compile.interpreted import InterpretedFunction
from symdl.errors import user_error
from symdl.graph import Constant, Variable
from symdl.graph import primitives as P
from symdl.graph.numpy_forms import evaluate
from symdl.inspecting.modes.checking import NanGuardMode
from symdl.interpreter.evaluation import Interpreter, Iterations, Values
from symdl.lowering.computation import Computation
from symdl.tensor.conversion import is_float
from symdl.tensor.elementwise import isinf, isnan, switch

_BIG = 1e10
_MEANT = -1  # the culprit of an infinity that the graph holds as a constant, such as the padding of max pooling


class _Culprit(NamedTuple):
    node: Variable
    values: Values  # in its iteration
    made: np.ndarray  # which of its elements it is to blame for
    is_in_loop: bool


class _Guard(Interpreter):
    """`blame` has, for each element of a variable, 0 if it is fine or else one more than the number of its culprit."""

    keeps_values = True

    def __init__(self, computation: Computation) -> None:
        optimized = computation.optimized
        super().__init__(optimized.plain_roots, optimized.checks, optimized.conditions)
        assert isinstance(computation.mode, NanGuardMode)
        self.mode = computation.mode
        self.culprits: list[_Culprit] = []
        self.blame: dict[tuple[Iterations, Variable], np.ndarray] = {}
        self.warned: set[Variable] = set()

    def _is_bad(self, value: np.ndarray) -> np.ndarray:
        mode, finite = self.mode, np.isfinite(value)
        bad = np.isnan(value) & mode.nan_is_error | np.isinf(value) & mode.inf_is_error
        return bad | finite & (np.abs(value) > _BIG) & mode.big_is_error

    def _inherited(self, node: Variable, values: Values, iterations: Iterations, shape: tuple[int, ...]) -> np.ndarray:
        """For each element, the blame of what it was computed from."""
        parts = [self.blame.get((iterations, x)) for x in node.inputs]
        if all(part is None for part in parts):
            is_looped = isinstance(node.op, P.Item) and isinstance(node.inputs[0].op, P.ControlFlow)
            has_passed = is_looped or (node.op is None and iterations)  # on its way into a loop or out of it
            is_meant = ~np.isnan(node.data) if isinstance(node, Constant) else np.full(shape, bool(has_passed))
            return np.where(is_meant, _MEANT, 0)
        if isinstance(node.op, P.View) and parts[0] is not None:
            return evaluate(node, [parts[0].astype(node.dtype), *(values[x] for x in node.inputs[1:])]).astype(int)
        if not isinstance(node.op, P.Map):  # which has had its operands reported, so the rest is its own doing
            harmless = [values[x] if own is None else np.where(own, 0, values[x]) for x, own in zip(node.inputs, parts)]
            return np.where(self._is_bad(evaluate(node, harmless)), 0, _MEANT)
        filled = [np.broadcast_to(0 if part is None else part, shape) for part in parts]
        if node.op.scalar is switch:
            return np.where(values[node.inputs[0]], *filled[1:])
        earliest = np.min([np.where(part > 0, part, len(self.culprits) + 1) for part in filled], axis=0)
        return np.where(earliest <= len(self.culprits), earliest, np.min(filled, axis=0))

    def value(self, node: Variable, values: Values, leaves: Values, iterations: Iterations) -> Any:
        if not isinstance(node.op, P.Map | P.View | P.Size | P.Cond):
            for x in node.inputs:
                self._report(self.blame.get((iterations, x)))
        value = super().value(node, values, leaves, iterations)
        is_bad = self._is_bad(value) if is_float(node) else np.zeros((), bool)
        if not is_bad.any() and not any((iterations, x) in self.blame for x in node.inputs):
            return value
        if isinstance(node.op, P.Map) and node.op.scalar not in (switch, isnan, isinf):
            for x in (x for x in node.inputs if (iterations, x) in self.blame):  # what vanishes here, as in 1 / inf
                self._report(np.where(~is_bad & ~np.isfinite(values[x]), self.blame[iterations, x], 0))
        if is_bad.any():
            blame = self._inherited(node, values, iterations, value.shape)
            operands = [values[x] for x in node.inputs if is_float(x)]
            if operands and not any(np.isnan(x).any() for x in operands):  # as from inf - inf, which nobody means
                blame = np.where(np.isnan(value) & (blame == _MEANT), 0, blame)
            self.culprits.append(_Culprit(node, values, is_bad & (blame == 0), bool(iterations)))
            self.blame[iterations, node] = np.where(is_bad, np.where(blame, blame, len(self.culprits)), 0)
        return value

    def finish(self, values: Values, leaves: Values, iterations: Iterations) -> None:
        for root in self.roots:
            self._report(self.blame.get((iterations, root)))

    def _report(self, blame: np.ndarray | None) -> None:
        if blame is None or not (blame > 0).any():
            return
        node, values, own, is_in_loop = self.culprits[int(blame[blame > 0].min()) - 1]
        if node in self.warned:
            return
        value, place = np.asarray(values[node]), tuple(map(int, np.argwhere(own)[0]))
        kind = "NaN" if np.isnan(value[place]) else "an infinity" if np.isinf(value[place]) else f"{value[place]:.3g}"
        where = f" at {place}, in {own.sum()} of {own.size} elements" if place else ""
        if node.op is None:
            lines = [f"{label(node)} holds {kind}{where}"]
        else:
            source = P.operation_of(node)
            lines = [f"{source.op and source.op.name} made {kind}{where}"]
        if isinstance(node.op, P.Map):
            for x in node.inputs[:3]:
                known_as = label(x).replace("an unnamed input", "an argument of the step") if is_in_loop else label(x)
                lines.append(f"  from {np.broadcast_to(values[x], value.shape)[place]!s}, in {known_as}")
        error = user_error(AssertionError, "\n".join(lines), node.origin)
        if not self.mode.warns:
            raise error
        self.warned.add(node)
        warnings.warn_explicit(str(error), UserWarning, node.origin.file, node.origin.line)


class GuardedFunction(InterpretedFunction):
    def _prepare(self) -> None:
        pass

    def _compute(self, leaves: dict[Variable, Any]) -> list[np.ndarray]:
        return _Guard(self.computation)(leaves)
