"""Runs a graph one NumPy call at a time."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from symdl.analysis.checks import Check
from symdl.errors import user_error
from symdl.graph import Constant, Variable, toposort
from symdl.graph.numpy_forms import evaluate
from symdl.graph.primitives import Body, Callback, Cond, Item, Loop, PythonCall, Size, item_types
from symdl.rewrite import decompose
from symdl.tensor.callbacks import call_python

Values = Mapping[Variable, Any]  # an array on a GPU is fetched only if more than its shape is needed
Iterations = tuple[tuple[Variable, int], ...]  # the loops around an operation, each with the number of its iteration


class Interpreter:
    """Computes `roots`, testing each of `checks` before the operation that it guards.

    A graph that comes with the `conditions` of its checks is run as it is. Subclasses may watch it run.
    """

    keeps_values = False

    def __init__(
        self, roots: Sequence[Variable], checks: Sequence[Check] = (), conditions: Sequence[Variable] | None = None
    ) -> None:
        if conditions is None:
            plain = decompose([*(check.condition for check in checks), *roots])
            conditions, roots = plain[: len(checks)], plain[len(checks) :]
        self._plan(Body((), tuple(roots), tuple(checks), tuple(conditions), identity=None))

    def _plan(self, body: Body) -> Self:
        self.body, self.roots = body, body.results
        self._inner: dict[Body, Interpreter] = {}
        self.order = toposort(body.roots, {x for x in body.parameters if x.op is not None})
        self.checks = dict(reversed(list(zip(body.conditions, body.checks))))
        last_reader = {x: node for node in self.order for x in node.inputs}
        self.dying: dict[Variable, list[Variable]] = defaultdict(list)
        self.wanted = {(node.inputs[0], node.op.index) for node in self.order if isinstance(node.op, Item)}
        for x in () if self.keeps_values else last_reader.keys() - set(self.roots):
            self.dying[last_reader[x]].append(x)
        return self

    def __call__(self, leaves: Values, iterations: Iterations = ()) -> list[np.ndarray]:
        """The results may be views of the leaves and of each other."""
        return self._run({}, leaves, iterations)

    def _of(self, body: Body) -> Interpreter:
        if body not in self._inner:
            self._inner[body] = copy.copy(self)._plan(body)
        return self._inner[body]

    def _run(self, values: dict[Variable, Any], leaves: Values, iterations: Iterations) -> list[np.ndarray]:
        for x in self.checks.keys() & values.keys():  # a side has captured the condition
            if not np.asarray(values[x]):
                raise failure(self.checks[x], leaves)
        with np.errstate(all="ignore"):
            for node in self.order:
                if node not in values:
                    values[node] = self.value(node, values, leaves, iterations)
                if node in self.checks and not np.asarray(values[node]):
                    raise failure(self.checks[node], leaves)
                for x in self.dying.get(node, ()):
                    del values[x]
            self.finish(values, leaves, iterations)
        return [np.asarray(values[root]) for root in self.roots]

    def value(self, node: Variable, values: Values, leaves: Values, iterations: Iterations) -> Any:
        if node.op is None:
            return node.data if isinstance(node, Constant) else leaves[node]
        if isinstance(node.op, Item):
            return values[node.inputs[0]][node.op.index]
        if isinstance(node.op, PythonCall):
            return self.call(node, [np.array(values[x]) for x in node.inputs])
        if isinstance(node.op, Cond):
            return self._cond(node, node.op, values, leaves, iterations)
        if isinstance(node.op, Loop):
            return self._loop(node, node.op, [np.asarray(values[x]) for x in node.inputs], iterations)
        return _evaluate(node, [values[x] for x in node.inputs])

    def call(self, node: Variable, arrays: list[np.ndarray]) -> Sequence[np.ndarray]:
        return call_python(node, arrays)

    def finish(self, values: Values, leaves: Values, iterations: Iterations) -> None:
        """Comes at the end of the graph, of each iteration of a loop, and of a side of a branch."""

    def _cond(self, node: Variable, op: Cond, values: Values, leaves: Values, iterations: Iterations) -> list[Any]:
        test, *captured = (values[x] for x in node.inputs)
        side = 0 if np.asarray(test) else 1
        given = dict(values) if self.keeps_values else {}
        given |= zip(op.bodies[side].parameters, captured)
        made = dict(zip(op.slots[side], self._of(op.bodies[side])._run(given, leaves, iterations)))
        return [made.get(n, np.zeros((0,) * x.ndim, x.dtype)) for n, x in enumerate(item_types(node))]

    def _loop(self, node: Variable, op: Loop, inputs: Sequence[np.ndarray], outer: Iterations) -> list[np.ndarray]:
        body = op.body
        sequences, carried, constants = op.split(inputs[1:])
        shapes = [x.shape for x in carried] + [tuple(int(inputs[n]) for n in own) for own in op.row_extents]
        stacks: list[list[np.ndarray]] = [[] for _ in shapes]
        iterations = 0
        while iterations < inputs[0]:
            given = [*(x[iterations, ...] for x in sequences), *carried, *constants]
            try:
                results = self._of(body)(dict(zip(body.parameters, given)), (*outer, (node, iterations)))
            except Exception as error:
                error.add_note(f"  in step {iterations} of the loop at {node.origin}")
                raise
            for position, stack, row in zip(op.stacks, stacks, [*carried, *results[op.carries :]]):
                if self.keeps_values or (node, position) in self.wanted:
                    stack.append(row)
            carried, iterations = results[: op.carries], iterations + 1
            if op.stops and results[-1]:
                break
        rows = zip(stacks, body.results, shapes)
        return [
            np.array(iterations),
            *carried,
            *(np.array(stack, x.dtype).reshape(len(stack), *shape) for stack, x, shape in rows),
        ]


class DryRun(Interpreter):
    """Runs a graph again, for a look at its values, without repeating its effects."""

    def call(self, node: Variable, arrays: list[np.ndarray]) -> Sequence[np.ndarray]:
        return arrays if isinstance(node.op, Callback) and node.op.has_effect else super().call(node, arrays)


def _evaluate(node: Variable, values: Sequence[np.ndarray]) -> np.ndarray:
    try:
        return evaluate(node, values if isinstance(node.op, Size) else list(map(np.asarray, values)))
    except (IndexError, MemoryError, ValueError) as error:
        # The checks have passed, so a ValueError is NumPy refusing a size that overflows.
        raise user_error(
            IndexError if isinstance(error, IndexError) else MemoryError, str(error), node.origin
        ) from None


def failure(check: Check, leaves: Values) -> Exception:
    """The exception for a check that does not hold, with the values that it is about."""
    return check.failure(lambda x: DryRun([x])(leaves)[0])
