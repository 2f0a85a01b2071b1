"""The gradient of a loop, which is another loop."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from symdl import tensor as T
from symdl.analysis.shapes import are_harmless
from symdl.control.loops import Carry, constants_in, row_of
from symdl.control.steps import stateful_loop
from symdl.graph import Variable, reachable, replace, scope
from symdl.graph import primitives as P
from symdl.rewrite import decompose
from symdl.tensor.conversion import is_float
from symdl.tensor.layout import extents, index_constant
from symdl.transforms.journal import Journal
from symdl.transforms.patches import patched, with_patched_sums
from symdl.transforms.pullbacks import differentiable_inputs


def _carries_with_gradient(op: P.Loop, reached: set[int], outputs: Sequence[Variable]) -> list[int]:
    """Those in `reached`, and all that they or `outputs` depend on, iteration after iteration."""
    old, results = op.split(op.body.parameters)[1], op.body.results

    def sources(x: Variable) -> Sequence[Variable]:
        if not (is_float(x) or x.dtype == "tuple"):
            return ()
        return [results[old.index(x)]] if x.op is None and x in old else differentiable_inputs(x)

    seen = reachable([*outputs, *(results[n] for n in reached)], sources)
    return [n for n, x in enumerate(old) if is_float(x) and (n in reached or x in seen)]


class Pulled(NamedTuple):
    """A gradient. Where a `mask` is false it is zero, and so is that of whatever lies behind it."""

    gradient: Variable
    mask: Variable | None = None  # a scalar, or of the gradient's rank


Seeds = Sequence[tuple[Variable, Variable]]  # variables, each with its gradient
Differentiate = Callable[[Seeds, Sequence[Variable]], dict[Variable, Pulled]]


def _of_initial_states(op: P.Loop, gradients: Mapping[int, Variable], skipped: Variable) -> dict[int, Pulled]:
    """Given those of the carried values after `skipped` iterations. A tap may still hold an initial state then."""
    old = op.split(op.body.parameters)[1]
    position = {x: n for n, x in enumerate(old)}
    parts: dict[int, dict[tuple[int, int], Variable]] = defaultdict(dict)
    for n, g in gradients.items():
        source: int | None = n
        for delay in range(op.carries):
            if source is not None:
                parts[source][n, delay] = T.switch(T.eq(skipped, delay), g, 0)
                source = position.get(op.body.results[source])
    return {
        n: Pulled(functools.reduce(T.add, own.values()), skipped <= max(delay for _, delay in own))
        for n, own in parts.items()
    }


def _shaped_as(row: Variable, g: Variable) -> Variable:
    """Its own extents may be known only by running an iteration, of which there may be none."""
    return g if are_harmless(decompose(extents(g))) else P.Reshape(g.broadcastable)(g, *extents(row))


def _ever(mask: Variable, x: Variable) -> Carry:
    """Which elements of `x` any iteration has selected."""
    shape = [index_constant(1) if flag else n for flag, n in zip(mask.broadcastable, extents(x))]
    so_far = mask.type.placeholder()
    return Carry(so_far, T.patternbroadcast(T.zeros(shape, "bool"), mask.broadcastable), so_far | mask)


def loop_pullback(
    node: Variable, gradients: Sequence[Variable | None], wanted: Sequence[bool], differentiate: Differentiate
) -> list[Pulled | None]:
    """A second loop, which goes through the iterations backwards and recomputes each from the history."""
    assert isinstance(node.op, P.Loop)
    with scope() as built:
        built |= constants_in(node.op.body)
        return _backwards(node, node.op, gradients, wanted, differentiate, built)


def _backwards(
    node: Variable,
    op: P.Loop,
    gradients: Sequence[Variable | None],
    wanted: Sequence[bool],
    differentiate: Differentiate,
    built: set[Variable],
) -> list[Pulled | None]:
    sequences, initial, constants = op.split(node.inputs[1:])
    rows, old, held = op.split(op.body.parameters)
    of_finals, of_histories, of_outputs = op.split_results(gradients)
    journal = Journal(node, op)
    forward = journal.recording()
    iterations = forward.iterations
    count = iterations if op.truncate < 0 else T.minimum(iterations, op.truncate)
    last_first = iterations - 1, index_constant(-1), count

    def backwards(sequence: Variable) -> Variable:
        return P.Gather(P.Selection.along(0, sequence.ndim))(sequence, *last_first)

    def row_for(sequence: Variable) -> Variable:
        reverse_rows[row := row_of(sequence)] = backwards(sequence)
        return row

    def latest(stack: Variable) -> Variable:
        """Spelled as a tail, so that the loop need keep no other rows."""
        if op.truncate <= 0:
            return backwards(stack)
        along = P.Gather(P.Selection.along(0, stack.ndim))
        return along(stack[-op.truncate :], count - 1, index_constant(-1), count)

    reverse_rows = {row: backwards(x) for row, x in zip(rows, sequences)}
    reverse_rows |= {old[n]: latest(x) for n, x in enumerate(forward.histories) if n not in journal.earlier}
    reverse_rows |= {row: latest(x) for row, x in zip(journal.entries, forward.outputs)}
    seeds = [(y, row_for(g)) for y, g in zip(op.body.results[op.carries :], of_outputs) if g is not None]
    reached = {n for n, pair in enumerate(zip(of_finals, of_histories)) if pair != (None, None)}
    live = {n: old[n].type.placeholder() for n in _carries_with_gradient(op, reached, [y for y, _ in seeds])}
    seeds += [(op.body.results[n], g) for n, g in live.items()]
    needed = [x for n, x in enumerate(op.body.parameters) if (n - op.sequences in live if x in old else wanted[n])]
    pulled = differentiate(seeds, needed)
    found = {x: own.gradient for x, own in pulled.items() if is_float(x)}
    if journal.earlier:  # the gradient of such a state is kept in place too
        found = dict(zip(found, with_patched_sums(list(found.values()))))

    steps: dict[Variable, Carry] = {}
    for n, g in live.items():
        new, later = found.get(old[n], T.zeros_like(g)), of_histories[n]
        start = T.zeros_like(initial[n]) if of_finals[n] is None else of_finals[n]
        steps[old[n]] = Carry(g, start, new if later is None else new + row_for(later))  # type: ignore[arg-type]
    selected: dict[Variable, Carry] = {}
    for parameter, x in zip(held, constants):
        if parameter in found:
            if x.op is not None and (mask := pulled[parameter].mask) is not None:
                selected[parameter] = _ever(mask, x)
            total = parameter.type.placeholder()
            steps[parameter] = Carry(total, T.zeros_like(x), patched(total, found[parameter]))
    stacked = [row for row in rows if row in found]
    carries = [*steps.values(), *selected.values()]
    made = [*(carry.new for carry in carries), *(_shaped_as(row, found[row]) for row in stacked)]
    # A state that has no history is carried back too.
    latest_states = {old[n]: own[op.body.results[n]] for n, own in journal.earlier.items()}
    versions = {x: value for own in journal.earlier.values() for x, value in own.items()}
    versions = dict(zip(versions, replace(list(versions.values()), journal.outer | latest_states)))  # for its shape
    inner = iter(replace(made, dict(zip(held, constants)) | versions))
    carries = [carry._replace(new=next(inner)) for carry in carries]
    carries += [Carry(latest_states[old[n]], forward.finals[n], versions[old[n]]) for n in journal.earlier]
    back, _ = stateful_loop(count, reverse_rows, carries, list(inner), built=built)

    # A loop of no iterations reads nothing, and only hands on its initial states.
    handed_on, has_run = {old[n] for n in live if of_finals[n] is not None}, iterations > 0
    answer = {x: Pulled(g, None if x in handed_on else has_run) for x, g in zip(steps, back.finals)}
    answer |= {x: Pulled(answer[x].gradient, mask) for x, mask in zip(selected, back.finals[len(steps) :])}
    if op.truncate >= 0:
        early = _of_initial_states(op, {n: answer[old[n]].gradient for n in live}, iterations - count)
        answer |= {old[n]: pulled for n, pulled in early.items()}
    for row, g in zip(stacked, back.outputs):
        x = sequences[rows.index(row)]
        is_whole, put = op.truncate < 0 and not op.stops, P.Scatter(P.Selection.along(0, x.ndim), False)
        answer[row] = Pulled(backwards(g) if is_whole else put(T.zeros_like(x), g, *last_first))
    return [answer.get(parameter) for parameter in op.body.parameters]
