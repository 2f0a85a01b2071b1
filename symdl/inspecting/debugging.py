"""DebugMode: checks each rewrite and each kernel against the interpreter, on the arguments of each call.

The routine shows what each kernel has made. The interpreter then goes through the same graph, compares each value that
it meets, and carries on from the kernel's own. So rounding does not build up, and the first difference is the fault.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from codegen.instruments import Claim, with_probes
from codegen.program import Program
from codegen.units import Unit
from symdl import primitives as P
from symdl.checks import label
from symdl.compile.compiled import Compilation, CompiledFunction
from symdl.compile.computation import Computation, numbered
from symdl.compile.interpreter import Rehearsal, Trips, Values
from symdl.compile.routine import Instrument
from symdl.compile.wrapping import Wrapper
from symdl.errors import BadOptimization, BadThunkOutput, refusal
from symdl.graph import Constant, Variable, toposort
from symdl.inspecting.kernels import KernelReport, reports_of
from symdl.inspecting.rounding import are_close, within_rounding
from symdl.rewrite.engine import Firing, Rewriter, rules_in
from symdl.shared_variables import SharedVariable, holding


def _difference(found: np.ndarray, expected: np.ndarray, passes: Any, index: Any) -> str:
    wrong = ~np.asarray(passes)
    place = tuple(int(np.asarray(i)[wrong][0]) for i in index)
    first = f"{found[wrong][0]!s} instead of {expected[wrong][0]!s}"
    return f"{first} at {place}; {wrong.sum()} of {wrong.size} elements differ" if place else first


def _firings_in_gradients(computation: Computation) -> list[Firing]:
    """`grad` has stabilised its cost, which the function need not compute."""
    costs = [y for x in computation.nodes if x.origin.gradient_of or x.mentions for y in x.mentions]
    rewriter = Rewriter(computation.optimizer.stabilizing)
    rewriter(costs)
    return rewriter.log


class _RuleChecker(Rehearsal):
    """Runs the graph as written. It tries the rules once the checks have passed, on the leaves of each trip."""

    keeps_values = True

    def __init__(self, computation: Computation) -> None:
        super().__init__(computation.roots, computation.checks)
        # What the composites mean is how they are spelled out, so those rules cannot be wrong.
        fired = [*computation.optimized.firings, *_firings_in_gradients(computation)]
        firings, spell = [f for f in fired if f.rule.group != "composites"], Rewriter(rules_in("composites"))
        self.by_leaf: dict[Variable | None, list[tuple[Firing, Variable, Variable]]] = defaultdict(list)
        leaf_of: dict[Variable, Variable | None] = {}
        for firing in firings:
            before, after = spell([firing.before, firing.conformed])
            for x in toposort([before], leaf_of):
                own = None if x.op or isinstance(x, Constant) else x
                leaf_of[x] = next(filter(None, map(leaf_of.get, x.inputs)), own)
            self.by_leaf[leaf_of[before]].append((firing, before, after))
        self.turn = {id(firing): n for n, firing in enumerate(firings)}

    def finish(self, values: Values, leaves: Values, trips: Trips) -> None:
        due = [row for leaf in (*leaves, *[None] * (not trips)) for row in self.by_leaf.get(leaf, ())]
        known, unwatched = dict(leaves), _KeepingRehearsal([], (), ())

        def value_of(root: Variable) -> Any:
            for node in toposort([root], known):
                known[node] = unwatched.value(node, known, leaves, trips)
            return np.asarray(known[root])

        for firing, before, after in sorted(due, key=lambda row: self.turn[id(row[0])]):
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
                raise refusal(BadOptimization, message, firing.before.origin)


class _KeepingRehearsal(Rehearsal):
    keeps_values = True


def _wrong_rewrite(
    firing: Firing, found: np.ndarray, expected: np.ndarray, before: Variable, after: Variable, known: Values
) -> str:
    if found.shape != expected.shape:
        return f"the shape {found.shape} instead of {expected.shape}"
    if are_close(found, expected).all():
        return ""
    common = {*toposort([after]), *(x for x in toposort([before]) if x.op is None or isinstance(x.op, P.Item))}
    steps = toposort([before], common - {before})
    passes = within_rounding(found, ..., steps, known)
    for x in steps if firing.rule.group == "stability" else ():  # to stay finite is what such a rule is for
        lost = ~np.isfinite(known[x])
        passes |= lost if lost.shape == found.shape else lost.any()
    return "" if passes.all() else _difference(found, expected, passes, np.indices(found.shape))


class _Shown(NamedTuple):
    """Elements of a value that a routine has made. A result of the call has no unit."""

    unit: Unit | None
    places: tuple[np.ndarray, ...]
    elements: np.ndarray


class _Probes(Instrument):
    tracks_places = True

    def __init__(self) -> None:
        self.probes: list[tuple[Unit, list[Claim]]] = []
        self.reports: dict[Unit, KernelReport] = {}
        self.forget()

    def forget(self) -> None:
        self.shown: dict[Hashable, list[_Shown]] = defaultdict(list)
        self.answers: dict[Hashable, list[np.ndarray]] = {}
        self.ran: dict[Unit, None] = {}

    def added_to(self, program: Program, operands: int, on_gpu: bool) -> tuple[Program, Sequence[np.ndarray]]:
        self._first = len(self.probes)
        return with_probes(program, self.probes), []

    def loaded(self, compilation: Compilation) -> None:
        units = (unit for unit, _ in self.probes[self._first :])
        self.reports |= zip(units, reports_of(compilation.computation, compilation.generated))

    def probed(self, number: int, words: Iterator[int], fetch: Callable[..., np.ndarray]) -> None:
        unit, claims = self.probes[number]
        self.ran[unit] = None
        for claim in claims:
            address, (offsets, *index) = claim.read(words)
            if not offsets.size:
                continue
            assert isinstance(claim.origin, tuple)
            (*loops, node), first = claim.origin, int(offsets.min())
            start = address + first * np.dtype(claim.buffer.dtype).itemsize
            elements = fetch(start, (int(offsets.max()) + 1 - first,), claim.buffer.dtype)[offsets.ravel() - first]
            places = np.array(index).reshape(len(index), offsets.size)
            order = np.lexsort([np.zeros(offsets.size), *places[: len(loops)]])
            changes = np.flatnonzero(np.diff(places[: len(loops), order]).any(axis=0)) + 1
            for chosen in np.split(order, changes):  # work that has left a loop does many trips at once
                trips = tuple(zip(loops, places[: len(loops), chosen[0]].tolist()))
                self.shown[trips, node].append(_Shown(unit, tuple(places[len(loops) :, chosen]), elements[chosen]))

    def may_have_spoiled(self, unit: Unit, nodes: set[Variable], reader: Unit | None) -> bool:
        """Whether a unit has stored, unseen, one of these values or a copy that `reader` has read."""
        if unit.is_packing:
            return reader is not None and not {*unit.served}.isdisjoint(reader.served)
        claimed = {claim.origin for own, claims in self.probes if own is unit for claim in claims}
        unseen = [stage for stage, _ in unit.stages if stage.out.role != "local" and stage.origin not in claimed]
        read = {buffer for stage, _ in reader.stages for buffer in stage.reads} if reader else set()
        return any(
            s.origin[-1] in nodes if isinstance(s.origin, tuple) else s.out in read or s.out.role == "operand"
            for s in unseen
        )

    def called_back(self, op: Any, arrays: Sequence[np.ndarray], call: Callable[[], list[np.ndarray]]) -> Any:
        key = _call_key(op, arrays)  # before the call, which may change its copies
        self.answers[key] = [np.array(x) for x in call()]
        return self.answers[key]


def _call_key(op: P.Callback, arrays: Sequence[np.ndarray]) -> Hashable:
    return op, *((x.shape, x.tobytes()) for x in arrays)


class _KernelChecker(Rehearsal):
    keeps_values = True

    def __init__(self, computation: Computation, probes: _Probes) -> None:
        optimized, self.probes = computation.optimized, probes
        super().__init__(optimized.plain_roots, optimized.checks, optimized.conditions)

    def call(self, node: Variable, op: P.Callback, arrays: list[np.ndarray]) -> Sequence[np.ndarray]:
        return self.probes.answers.get(_call_key(op, arrays)) or super().call(node, op, arrays)

    def value(self, node: Variable, values: Values, leaves: Values, trips: Trips) -> Any:
        value = super().value(node, values, leaves, trips)
        for shown in self.probes.shown.get((trips, node), ()):
            value = np.array(value)
            self._compare(node, shown, {**values, node: value}, trips)
            value[shown.places] = shown.elements if node.ndim else shown.elements[0]
        return value

    def _compare(self, node: Variable, shown: _Shown, values: Values, trips: Trips) -> None:
        value = values[node]
        if any(np.any((i < 0) | (i >= n)) for i, n in zip(shown.places, value.shape)):
            raise self._blamed(node, shown, [node], f"elements outside its shape, {value.shape}")
        found = shown.elements if node.ndim else shown.elements.reshape(())
        if not are_close(found, expected := np.asarray(value[shown.places])).all():
            given = {x for x in values if x.op is None or isinstance(x.op, P.Item) or (trips, x) in self.probes.shown}
            steps = [node] if node.op is None or isinstance(node.op, P.Item) else toposort([node], given - {node})
            if not (passes := within_rounding(found, shown.places, steps, values)).all():
                raise self._blamed(node, shown, steps, _difference(found, expected, passes, shown.places))

    def _blamed(self, node: Variable, shown: _Shown, steps: Sequence[Variable], problem: str) -> Exception:
        """A kernel that shows nothing, such as a scatter, is known by the first that reads what it has made."""
        probes, near = self.probes, set(steps)
        near.update(*(numbered([x.inputs[0]]) for y in steps for x in (y, *y.inputs) if isinstance(x.op, P.Item)))
        units = [shown.unit, *(unit for unit in probes.ran if probes.may_have_spoiled(unit, near, shown.unit))]
        suspects = [probes.reports[unit] for unit in dict.fromkeys(units) if unit]
        first, *others = [f"{report.name} ({report.summary[:60]})" for report in suspects] or ["the routine"]
        message = f"{first} is wrong about {label(node)}\n  it gives {problem}"
        doubt = f"\n  unless the fault is in {' or '.join(others[:3])}, which cannot be checked alone" * bool(others)
        return refusal(BadThunkOutput, message + doubt, node.origin)


@contextmanager
def _undone_on_error(shared: Sequence[SharedVariable]) -> Iterator[list[np.ndarray]]:
    """Gives copies of the values, and puts those back if need be, into the very arrays that users may have borrowed."""
    with holding(x.cell for x in shared):
        before = [(x.cell.array, x.cell.lent, x.cell.resident, np.array(x.cell.value)) for x in shared]
        try:
            yield [copy for *_, copy in before]
        except BaseException:
            for x, (array, lent, resident, copy) in zip(shared, before):
                x.cell.array, x.cell.lent, x.cell.resident = array, lent, resident
                if resident is not None:
                    resident.set(copy)
                elif array is not None and array.flags.writeable:
                    array[...] = copy
            raise


class VerifiedFunction(Wrapper):
    def _prepare(self) -> None:
        super()._prepare()
        self._probes, self._turn = _Probes(), threading.RLock()
        self._check_rules = _RuleChecker(self.computation)
        self._check_kernels = _KernelChecker(self.computation, self._probes)
        if isinstance(self._inner, CompiledFunction):
            self._inner._instrument = self._probes

    def _results(self, args: Sequence[Any]) -> list[Any]:
        computation, probes = self.computation, self._probes
        with self._turn, _undone_on_error(computation.shared) as old_values:
            given = [np.array(self._inner._convert(n, x)) for n, x in enumerate(args)]
            leaves = dict(zip(computation.leaves, [*given, *old_values]))
            self._check_rules(leaves)  # first, as the code for a wrong graph may not be safe to run
            try:
                results = self._inner(*args)
                if isinstance(self._inner, CompiledFunction):
                    made = [*results, *(x.cell.value for x in computation.updates)]
                    for root, value in zip(computation.optimized.plain_roots, map(np.asarray, made)):
                        index = tuple(np.indices(value.shape).reshape(value.ndim, value.size))
                        probes.shown[(), root].append(_Shown(None, index, value.ravel()))
                    self._check_kernels(leaves)
            finally:
                probes.forget()
        return results
