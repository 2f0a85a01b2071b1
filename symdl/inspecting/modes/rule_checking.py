"""Computes both sides of each rewrite that has fired, on the arguments of a call."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from symdl.analysis.checks import label
from symdl.errors import BadOptimization, user_error
from symdl.graph import Variable, toposort
from symdl.graph import primitives as P
from symdl.inspecting.modes.replaying import Recording, Replay
from symdl.inspecting.modes.rounding import Doubt, are_close, difference
from symdl.interpreter.evaluation import Iterations, Values
from symdl.lowering.computation import Computation
from symdl.rewrite.engine import Firing, Rewriter, rules_in


def _firings_in_gradients(computation: Computation) -> list[Firing]:
    """`grad` has stabilised its cost, which the function need not compute."""
    costs = [y for x in computation.nodes for y in x.mentions]
    rewriter = Rewriter(computation.optimizer.stabilizing)
    rewriter(costs)
    return rewriter.log


class RuleChecker(Replay):
    """Runs the graph as written. It tries the rules once the checks have passed, in each body that runs."""

    def __init__(self, computation: Computation, recording: Recording) -> None:
        super().__init__(computation.runnable, computation.checks)
        self.unwatched = Replay([], (), ())
        self.recording = self.unwatched.recording = recording
        self.by_scope: dict[object, list[tuple[Firing, Variable, Variable]]] = defaultdict(list)
        decomposer = Rewriter(rules_in("composites"))
        for firing in [*computation.optimized.firings, *_firings_in_gradients(computation)]:
            if firing.rule.group != "composites":  # a composite means its decomposition, which so cannot be wrong
                before, after = decomposer([firing.before, firing.conformed])
                self.by_scope[firing.scope].append((firing, before, after))

    def finish(self, values: Values, leaves: Values, iterations: Iterations) -> None:
        known = dict(leaves)

        def value_of(root: Variable) -> Any:
            for node in toposort([root], known):
                known[node] = self.unwatched.value(node, known, leaves, iterations)
            return np.asarray(known[root])

        for firing, before, after in self.by_scope.get(self.body.identity, ()):
            try:
                expected = value_of(before)
            except Exception:  # the function never computes it here: it may need only its shape
                continue
            try:
                problem = _wrong_rewrite(firing, value_of(after), expected, before, after, known)
            except (IndexError, MemoryError, ValueError) as error:
                problem = f"an error: {str(error).splitlines()[0]}"
            if problem:
                message = f"the rule {firing.rule.name!r} changes {label(firing.before)}\n  it gives {problem}"
                raise user_error(BadOptimization, message, firing.before.origin)


def _wrong_rewrite(
    firing: Firing, found: np.ndarray, expected: np.ndarray, before: Variable, after: Variable, known: Values
) -> str:
    if found.shape != expected.shape:
        return f"the shape {found.shape} instead of {expected.shape}"
    if are_close(found, expected).all():
        return ""
    common = {*toposort([after]), *(x for x in toposort([before]) if x.op is None or isinstance(x.op, P.Item))}
    steps = toposort([before], common - {before})
    passes = Doubt({}).allows(found, ..., steps, known)
    if firing.rule.group == "stability":  # to stay finite is what such a rule is for
        for lost in (~np.isfinite(known[x]) for x in steps):
            passes |= lost if lost.shape == found.shape else lost.any()
    return "" if passes.all() else difference(found, expected, passes, np.indices(found.shape))
