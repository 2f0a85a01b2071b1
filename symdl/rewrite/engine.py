"""Applies named rules to a graph, from its inputs to its outputs, until none fires."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from symdl.analysis.checks import Check, collect_checks, same_shape
from symdl.analysis.shapes import Shapes
from symdl.errors import in_pass, user_error
from symdl.graph import Constant, Variable, replace
from symdl.graph import primitives as P
from symdl.graph.walks import forgetting
from symdl.tensor.layout import patternbroadcast
from symdl.tensor.scalar_op import as_dtype

Change = Callable[[Variable, Shapes], Variable | None]
_MOST_COMPARED_BYTES = 4096  # larger constants are merged only if they are one object
_MOST_PENDING = 2000  # replacements that each wait for a replacement of their own


@dataclass(frozen=True)
class Rule:
    """Offers a replacement for nodes of the kinds it `tracks`: scalar operations, primitives, or None for all."""

    name: str
    group: str
    reason: str
    tracks: tuple[Hashable, ...]
    change: Change
    is_builtin: bool = True
    is_default: bool = True  # otherwise a mode has to include it


@dataclass(frozen=True)
class Firing:
    rule: Rule
    before: Variable
    after: Variable
    conformed: Variable  # `after`, with the type and shape of `before`
    scope: object  # the identity of the body that it lies in, if any


RULES: list[Rule] = []


def node_rule(group: str, *tracks: Hashable) -> Callable[[Change], Change]:
    """Registers a function from a node to its replacement, or to None."""

    def register(change: Change) -> Change:
        RULES.append(Rule(change.__name__, group, change.__doc__ or "", tracks or (None,), change))
        return change

    return register


def rules_in(*groups: str) -> list[Rule]:
    return [rule for group in groups for rule in RULES if rule.group == group]


def kind_of(node: Variable) -> object:
    return node.op.scalar if isinstance(node.op, P.Map) else type(node.op)


class Rewriter:
    """With `merge`, equal computations become one node. A replacement keeps the type and shape of the original."""

    def __init__(self, rules: Iterable[Rule], merge: bool = True) -> None:
        self.rules = sorted(rules, key=lambda rule: (rule.is_builtin, None not in rule.tracks))
        self._rules_by_kind: dict[object, list[Rule]] = {}
        self.merge = merge
        self._scope: object = None
        self._bodies: dict[P.Body, P.Body] = {}
        self.shapes = Shapes()
        self.done: dict[Variable, Variable] = {}
        self.log: list[Firing] = []
        self._unchecked: list[Firing] = []
        self._seen: dict[Hashable, Variable] = {}

    def _merged(self, node: Variable) -> Variable:
        key: Hashable = node
        if node.op is not None:
            commutes = isinstance(node.op, P.Map) and node.op.scalar.commutes
            key = node.op, frozenset(node.inputs) if commutes else node.inputs
        elif isinstance(node, Constant) and not node.is_adjustable and node.data.nbytes <= _MOST_COMPARED_BYTES:
            key = node.dtype, node.data.shape, node.data.tobytes(), node.literals is None
        return self._seen.setdefault(key, node)

    def _rewritten(self, body: P.Body) -> P.Body:
        outer, self._scope = self._scope, body.identity
        checks, conditions, results = self.scope(body.checks, body.conditions, body.results)
        self._scope = outer
        return dataclasses.replace(body, checks=checks, conditions=conditions, results=results)

    def _rewritten_side(self, body: P.Body, captured: Sequence[Variable]) -> P.Body:
        """Rules see through what it captures, and it takes from outside whatever is computed there too."""
        roots = tuple(replace(body.roots, dict(zip(body.parameters, captured))))
        count = len(body.conditions)
        with forgetting(self.done, self._seen):
            return self._rewritten(dataclasses.replace(body, conditions=roots[:count], results=roots[count:]))

    def _with_rewritten_bodies(self, node: Variable) -> Variable:
        if not isinstance(node.op, P.ControlFlow):
            return node
        if isinstance(node.op, P.Cond):
            sides = [self._rewritten_side(body, node.inputs[1:]) for body in node.op.bodies]
            with in_pass(node.origin):
                return P.cond(node.inputs[0], sides, node.op.slots, self.done)
        if (body := node.op.body) not in self._bodies:
            self._bodies[body] = new = self._rewritten(body)
            self._bodies[new] = new
        if self._bodies[body] is body:
            return node
        with in_pass(node.origin):
            return dataclasses.replace(node.op, body=self._bodies[body])(*node.inputs)

    def _conformed(self, new: Variable, old: Variable) -> Variable:
        new = as_dtype(new, old.dtype)
        if isinstance(old.op, P.Map) and any(a > b for a, b in zip(new.broadcastable, old.broadcastable, strict=True)):
            return P.Broadcast(old.broadcastable)(new, *self.shapes[old])
        return patternbroadcast(new, old.broadcastable)

    def _replacement(self, node: Variable) -> Variable | None:
        if node.op is None:
            return None
        if (kind := kind_of(node)) not in self._rules_by_kind:
            self._rules_by_kind[kind] = [rule for rule in self.rules if None in rule.tracks or kind in rule.tracks]
        if not (rules := self._rules_by_kind[kind]):
            return None
        with in_pass(node.origin):
            for rule in rules:
                if (new := rule.change(node, self.shapes)) is not None:
                    self.log.append(Firing(rule, node, new, self._conformed(new, node), self._scope))
                    if not rule.is_builtin:
                        self._unchecked.append(self.log[-1])
                    return self.log[-1].conformed
        return None

    def _endless(self, node: Variable) -> Exception:
        recent = [firing.rule for firing in self.log[-20:]]
        names = dict.fromkeys(rule.name for rule in sorted(recent, key=lambda rule: rule.is_builtin))
        problem = f"rewriting does not end, as these rules keep firing on their own results: {', '.join(names)}"
        return user_error(RuntimeError, problem, node.origin)

    def scope(
        self, checks: Sequence[Check], conditions: Sequence[Variable], roots: Sequence[Variable]
    ) -> tuple[tuple[Check, ...], tuple[Variable, ...], tuple[Variable, ...]]:
        """The same of a whole graph or of a loop's body, with more checks for whatever users' rules have built."""
        outer, self._unchecked = self._unchecked, []
        done = self([*conditions, *roots])
        more = collect_checks([firing.conformed for firing in self._unchecked])
        for firing in self._unchecked:
            problem = f"the rule {firing.rule.name!r} has changed a shape, which was {{}}"
            with in_pass(firing.before.origin):
                more += same_shape(firing.conformed, self.shapes[firing.before], problem)
        added, self._unchecked = self([check.condition for check in more]), outer
        return (*checks, *more), (*done[: len(conditions)], *added), tuple(done[len(conditions) :])

    def __call__(self, roots: Sequence[Variable]) -> list[Variable]:
        done = self.done
        awaiting: dict[Variable, tuple[Variable, Variable]] = {}
        stack = list(reversed(roots))
        while stack:
            old = stack[-1]
            if old in awaiting:
                node, new = awaiting.pop(old)
                if new not in done:  # it holds the very node that it replaces
                    raise self._endless(node)
                done[old] = done[node] = done[new]
            if old in done:
                stack.pop()
            elif missing := [x for x in old.inputs if x not in done]:
                stack += reversed(missing)
            else:
                node = old.with_inputs([done[x] for x in old.inputs])
                if self.merge:
                    node = self._merged(self._with_rewritten_bodies(node))
                if node not in done and (replacement := self._replacement(node)) is not None:
                    awaiting[old] = node, replacement
                    stack.append(replacement)
                    if len(awaiting) > _MOST_PENDING:
                        raise self._endless(node)
                else:
                    done[old] = done.setdefault(node, node)
        return [done[root] for root in roots]
