"""Loops whose steps change shared variables, each of which becomes a carried value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from symdl.control.loops import Carry, Looped, loop
from symdl.control.state import after, discharge, read_state, write_state, written_state
from symdl.graph import Constant, Variable, depending_on, reachable, replace, toposort
from symdl.graph.primitives import WriteState
from symdl.graph.shared_variables import SharedVariable

Updates = Mapping[SharedVariable, Variable]


class Step:
    """Computes `results`, and makes the `updates` and the writes that those lead to.

    What is `inside`, or reads an updated variable, is computed at each step. All else is one value, from before the
    loop, and so is whatever is `fixed`.
    """

    def __init__(
        self, results: Sequence[Variable], updates: Updates, inside: Collection[Variable], fixed: Collection[Variable]
    ) -> None:
        # A write that the step has made and also returns, as an inner scan's, takes its turn with any others.
        assigned = {x: new for x, new in updates.items() if written_state(new) is not x or new not in inside}
        roots = [*results, *assigned.values(), *(new for x, new in updates.items() if x not in assigned)]
        order = toposort(roots, fixed)
        # A constant may serve both the step and a value from before it.
        varying = depending_on({*(x for x in inside if not isinstance(x, Constant)), *assigned}, order)
        writes = [x for x in order if isinstance(x.op, WriteState) and x in varying]
        varying = depending_on(varying | {write.inputs[1] for write in writes}, order).difference(fixed)
        self._outside = {x: x for x in toposort(roots) if x.op is not None and x not in varying}
        self._sources: dict[Variable, list[Variable]] = defaultdict(list, {x: [new] for x, new in assigned.items()})
        for write in writes:
            if state := written_state(write):
                self._sources[state].append(write)

        plain, self._written = discharge(roots, lambda state: state not in assigned, self._outside)
        new_values = dict(zip(assigned, plain[len(results) :])) | self._written
        placeholders: dict[Variable, Variable] = {x: x.type.placeholder(x.name) for x in new_values}
        traced = replace([*plain[: len(results)], *new_values.values()], self._outside | placeholders)
        self.results = traced[: len(results)]
        self.carries = {
            x: Carry(placeholders[x], read_state(x) if x in self._written else x, new)
            for x, new in zip(new_values, traced[len(results) :])
        }
        # The loop's write may build on an earlier one, which plain reads do not see. So those get a value of their own.
        self._for_reads: list[Carry] = []
        reads = {write.inputs[1] for write in writes}
        plainly_read = {*roots, *(x for node in order if node in varying and node not in reads for x in node.inputs)}
        for x in filter(plainly_read.__contains__, self._written):
            self._for_reads.append(self.carries[x]._replace(initial=x))
            old = x.type.placeholder(x.name)
            own = {read: old for read in reads if x in read.inputs}
            (new,) = replace([new_values[x]], self._outside | placeholders | own)
            self.carries[x] = Carry(old, read_state(x), new)

    @property
    def carried(self) -> list[Carry]:
        """The `carries`, and any more that they need."""
        return [*self.carries.values(), *self._for_reads]

    def writes(self, finals: Sequence[Variable]) -> dict[SharedVariable, Variable]:
        """Those of the whole loop, given the last value of each of the `carries`."""
        pairs = zip(self.carries.items(), finals)
        return {x: write_state(carry.initial, final) for (x, carry), final in pairs if x in self._written}

    def behind(self, roots: Sequence[Variable], writes: Updates, carries: Sequence[Carry] = ()) -> list[Variable]:
        """Those of the loop's `writes`, and of the writes before it, that some values of a step rely on."""
        earlier = self._sources | {carry.old: [carry.new] for carry in carries}
        found = reachable(roots, lambda x: () if x in self._outside else earlier.get(x, x.inputs))
        before = [x for x in self._outside if x in found and isinstance(x.op, WriteState)]
        return [*before, *(write for state, write in writes.items() if state in found)]


def stateful_loop(
    count: Variable,
    rows: Mapping[Variable, Variable],
    carries: Sequence[Carry],
    outputs: Sequence[Variable],
    stop: Variable | None = None,
    truncate: int = -1,
    *,
    built: Collection[Variable],
    updates: Updates | None = None,
    inside: Collection[Variable] | None = None,
    fixed: Collection[Variable] = (),
) -> tuple[Looped, dict[SharedVariable, Variable]]:
    """`loop`, and the new value of each shared variable that it changes. By default, what is `built` is `inside`."""
    condition = [] if stop is None else [stop]
    results = [*(carry.new for carry in carries), *outputs, *condition]
    step = Step(results, updates or {}, built if inside is None else inside, fixed)
    traced = iter(step.results)
    own = [carry._replace(new=next(traced)) for carry in carries]
    stacked = [next(traced) for _ in outputs]
    done = loop(count, rows, [*own, *step.carried], stacked, next(traced, None), truncate, built=built)
    finals, of_shared = done.finals[: len(own)], done.finals[len(own) :]
    writes = step.writes(of_shared)

    def tied(value: Variable, source: Variable) -> Variable:
        return after(value, *step.behind([source, *condition], writes, carries))

    looped = Looped(
        done.iterations,
        [tied(final, carry.new) for final, carry in zip(finals, carries)],
        done.histories[: len(own)],
        list(map(tied, done.outputs, outputs)),
    )
    return looped, {x: writes.get(x) or tied(final, x) for x, final in zip(step.carries, of_shared)}
