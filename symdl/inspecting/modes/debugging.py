"""DebugMode: checks each rewrite and each kernel against the interpreter, on the arguments of each call.

The routine shows what each kernel has made. The interpreter then goes through the same graph, compares each value that
it meets, and carries on from the kernel's own. So rounding does not build up, and the first difference is the fault.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from symdl.analysis.checks import label
from symdl.codegen.instruments import Claim, with_probes
from symdl.codegen.ir.program import Program
from symdl.codegen.units import Unit
from symdl.compile.compiled import Compilation, CompiledFunction
from symdl.compile.wrapping import Wrapper
from symdl.errors import BadThunkOutput, user_error
from symdl.graph import Variable, toposort
from symdl.graph import primitives as P
from symdl.graph.shared_variables import SharedVariable, holding
from symdl.inspecting.kernels import KernelReport, reports_of
from symdl.inspecting.modes.replaying import Recording, Replay
from symdl.inspecting.modes.rounding import Doubt, are_close, difference
from symdl.inspecting.modes.rule_checking import RuleChecker
from symdl.interpreter.evaluation import Iterations, Values
from symdl.locks import new_lock
from symdl.lowering.computation import Computation, numbered
from symdl.lowering.watching import Instrument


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
        self.recording = Recording()
        self.forget()

    def forget(self) -> None:
        self.shown: dict[Hashable, list[_Shown]] = defaultdict(list)
        self.recording.clear()
        self.ran: dict[Unit, None] = {}

    def added_to(self, program: Program, operands: int) -> tuple[Program, Sequence[np.ndarray]]:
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
            for chosen in np.split(order, changes):  # work that has left a loop does many iterations at once
                iterations = tuple(zip(loops, places[: len(loops), chosen[0]].tolist()))
                self.shown[iterations, node].append(_Shown(unit, tuple(places[len(loops) :, chosen]), elements[chosen]))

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

    def called_back(
        self, node: Variable, arrays: Sequence[np.ndarray], call: Callable[[], Sequence[np.ndarray]]
    ) -> Any:
        operands = [np.array(x) for x in arrays]  # before the call, which may change them
        self.recording.add(node, operands, results := [np.array(x) for x in call()])
        return results


class _KernelChecker(Replay):
    def __init__(self, computation: Computation, probes: _Probes, has_tf32: bool) -> None:
        optimized, self.probes, self.recording = computation.optimized, probes, probes.recording
        super().__init__(optimized.plain_roots, optimized.checks, optimized.conditions)
        self.trusted: dict[tuple[Iterations, Variable], Any] = {}
        self.doubt = Doubt(self.trusted, has_tf32)

    def value(self, node: Variable, values: Values, leaves: Values, iterations: Iterations) -> Any:
        value = super().value(node, values, leaves, iterations)
        for shown in self.probes.shown.get((iterations, node), ()):
            value = np.array(value)
            self._compare(node, shown, ChainMap({node: value}, values), iterations)  # type: ignore[arg-type]
            value[shown.places] = shown.elements if node.ndim else shown.elements[0]
        if (iterations, node) in self.probes.shown or isinstance(node.op, P.PythonCall):
            self.trusted[iterations, node] = value
        return value

    def _compare(self, node: Variable, shown: _Shown, values: Values, iterations: Iterations) -> None:
        value = values[node]
        if any(np.any((i < 0) | (i >= n)) for i, n in zip(shown.places, value.shape)):
            raise self._blamed(node, shown, [node], f"elements outside its shape, {value.shape}")
        found = shown.elements if node.ndim else shown.elements.reshape(())
        if not are_close(found, expected := np.asarray(value[shown.places])).all():
            trusted = {x for x in values if x.op is None or (iterations, x) in self.trusted}
            steps = toposort([node], trusted - {node})
            if not (passes := self.doubt.allows(found, shown.places, steps, values, iterations)).all():
                raise self._blamed(node, shown, steps, difference(found, expected, passes, shown.places))

    def _blamed(self, node: Variable, shown: _Shown, steps: Sequence[Variable], problem: str) -> Exception:
        """A kernel that shows nothing, such as a scatter, is known by the first that reads what it has made."""
        probes, near = self.probes, set(steps)
        near.update(*(numbered([x.inputs[0]]) for x in steps if isinstance(x.op, P.Item)))
        units = [shown.unit, *(unit for unit in probes.ran if probes.may_have_spoiled(unit, near, shown.unit))]
        suspects = [probes.reports[unit] for unit in dict.fromkeys(units) if unit]
        first, *others = [f"{report.name} ({report.summary[:60]})" for report in suspects] or ["the routine"]
        message = f"{first} is wrong about {label(node)}\n  it gives {problem}"
        doubt = f"\n  unless the fault is in {' or '.join(others[:3])}, which cannot be checked alone" if others else ""
        return user_error(BadThunkOutput, message + doubt, node.origin)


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
        self._probes, self._turn = _Probes(), new_lock()
        self._check_rules = RuleChecker(self.computation, self._probes.recording)
        if isinstance(self._inner, CompiledFunction):
            self._inner._instrument = self._probes

    def _check_kernels(self, leaves: Values, results: Sequence[Any]) -> None:
        made = [*results, *(x.cell.value for x in self.computation.updates)]
        for root, value in zip(self.computation.optimized.plain_roots, map(np.asarray, made)):
            places = tuple(np.indices(value.shape).reshape(value.ndim, value.size))
            self._probes.shown[(), root].append(_Shown(None, places, value.ravel()))
        self._probes.recording.rewind()
        _KernelChecker(self.computation, self._probes, self._target.tf32)(leaves)

    def _results(self, args: Sequence[Any]) -> list[Any]:
        with self._turn, _undone_on_error(self.computation.shared) as old_values, ExitStack() as stack:
            stack.callback(self._probes.forget)
            given = [np.array(self._inner._convert(n, x)) for n, x in enumerate(args)]
            leaves = dict(zip(self.computation.leaves, [*given, *old_values]))
            try:
                results = self._inner(*args)
            except (IndexError, ValueError) as error:
                if getattr(error, "blames_input", False) and self.computation.optimizer.has_custom_rules:
                    self._check_rules(leaves)  # one of which may be the cause
                raise
            self._check_rules(leaves)
            if isinstance(self._inner, CompiledFunction):
                self._check_kernels(leaves, results)
        return results
