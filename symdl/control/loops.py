"""The loop primitive: making one from a traced trip, and its gradient."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import symdl
from symdl import primitives as P
from symdl import tensor as T
from symdl.checks import collect_checks, same_shape
from symdl.control.nesting import levels_of_body
from symdl.graph import Constant, Variable, now, replace, toposort
from symdl.pullbacks import differentiable_inputs
from symdl.rewrite import spell_out
from symdl.shapes import are_harmless
from symdl.tensor.conversion import constant_value, is_float
from symdl.tensor.layout import extent, extents, index_constant


class Carry(NamedTuple):
    """A value that each trip replaces: inside the trip it is `old`, and becomes `new`. All three have one type."""

    old: Variable
    initial: Variable
    new: Variable


class Looped(NamedTuple):
    trips: Variable
    finals: Sequence[Variable]
    histories: Sequence[Variable]
    outputs: Sequence[Variable]


def renewed(x: Constant) -> Variable:
    """A copy that counts as just built."""
    twin = copy.copy(x)
    twin.made_at = now()
    return twin


def row_of(sequence: Variable) -> Variable:
    """A placeholder for one row."""
    return sequence.type.clone(broadcastable=sequence.broadcastable[1:])(sequence.name)


def _row_extents(
    count: Variable, outputs: Sequence[Variable], rows: Mapping[Variable, Variable], carries: Sequence[Carry]
) -> list[list[Variable]]:
    """The extents that the outputs have in the first trip, in terms of variables outside the loop."""
    inside = spell_out([n for y in outputs for n in extents(y)])
    first = {row: sequence[0] for row, sequence in rows.items()} | {carry.old: carry.initial for carry in carries}
    read = set(inside)
    for node in toposort(inside):
        if not isinstance(node.op, P.Size):
            read.update(node.inputs)
        elif node.inputs[0] in rows:  # which holds even if there is no first trip
            first[node] = extent(rows[node.inputs[0]], node.op.axis + 1)
    lengths = replace(inside, first)
    if not read.isdisjoint(rows):  # they take the values of a first trip, which there may not be
        lengths = [P.IfElse()(count > 0, n, index_constant(0)) if not are_harmless([n]) else n for n in lengths]
    outside = iter(lengths)
    return [[next(outside) for _ in range(y.ndim)] for y in outputs]


def _kept_inside(
    order: Sequence[Variable], results: Sequence[Variable], varying: set[Variable], since: int
) -> set[Variable]:
    """What could be computed before the loop but must not: constants, effects, and what one side of a choice needs."""
    from symdl.control.branches import eager_part

    built = [x for x in order if x.op is not None and x.made_at > since]
    kept = {x for x in built if isinstance(x.op, P.Broadcast | P.DimShuffle) and constant_value(x) is not None}
    kept.update(x for x in built if isinstance(x.op, P.Callback) and x.op.has_effect)
    if any(isinstance(x.op, P.IfElse) for x in varying):
        kept |= set(built) - set(toposort(eager_part(results) - varying))
    # The mask that gives an unselected side of a switch exactly zero gradient does not leave the loop.
    masked = {x for node in varying if isinstance(node.op, P.Map) and node.op.scalar is T.switch for x in node.inputs}
    for x in reversed(built):
        if x in masked and isinstance(x.op, P.Map | P.DimShuffle) and is_float(x):
            kept.add(x)
            masked.update(x.inputs)
    return kept


def _depending_on(sources: set[Variable], order: Sequence[Variable]) -> set[Variable]:
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def loop_op(
    parameters: tuple[Variable, ...],
    written: tuple[Variable, ...],
    sequences: int,
    carries: int,
    row_extents: tuple[tuple[int, ...], ...],
    stops: bool,
    truncate: int,
) -> P.Loop:
    """The operation for a body as it was written, with the checks that it needs."""
    from symdl.control.branches import made_lazy  # which makes loops in turn

    runnable = tuple(made_lazy(written))
    checks = collect_checks(runnable)
    for old, new in zip(parameters[sequences : sequences + carries], runnable):
        checks += same_shape(new, extents(old), "a loop's state must keep its shape, {}")
    for y, own in zip(runnable[carries:], row_extents):
        wanted = [parameters[n - 1] for n in own]
        checks += same_shape(y, wanted, "a loop's output must have the same shape, {}, at each step")
    body = P.Body(
        parameters,
        written,
        runnable,
        tuple(checks),
        tuple(check.condition for check in checks),
        levels_of_body(runnable),
    )
    return P.Loop(body, sequences, carries, row_extents, stops, truncate)


def loop(
    count: Variable,
    rows: Mapping[Variable, Variable],
    carries: Sequence[Carry],
    outputs: Sequence[Variable] = (),
    stop: Variable | None = None,
    truncate: int = -1,
    inside: frozenset[Variable] = frozenset(),
    since: int | None = None,
) -> Looped:
    """Repeats a trip at most `count` times. `rows` maps placeholders to sequences of exactly that length.

    What depends on no placeholder is computed once, before the loop, unless it is among `inside`.
    `since` is when the trip began to be built: what is older stays outside, where users can refer to it.
    """
    row_extents = _row_extents(count, outputs, rows, carries)
    results = [*(carry.new for carry in carries), *outputs, *([] if stop is None else [stop])]
    placeholders = [*rows, *(carry.old for carry in carries)]
    order, varying = toposort(results), set(placeholders)
    if since is not None:
        inside |= _kept_inside(order, results, _depending_on(varying, order), since)
    varying = _depending_on(varying | {x for x in inside if not isinstance(x.op, P.Item)}, order)
    edges = [*results, *(x for node in order if node in varying for x in node.inputs)]
    # The trip's own small constants stay inside, where they can be folded.
    folded = {x for x in edges if isinstance(x, Constant) and x.data.size <= 64 and x.made_at >= (since or 0)}
    outer = [x for x in edges if x not in varying and x not in folded]
    constants = {x: x.type(x.name) for x in (*outer, *(n for own in row_extents for n in own))}
    position = {x: n for n, x in enumerate(constants, 1 + len(placeholders))}
    places = tuple(tuple(position[n] for n in own) for own in row_extents)
    parameters, written = (*placeholders, *constants.values()), tuple(replace(results, constants))
    op = loop_op(parameters, written, len(rows), len(carries), places, stop is not None, truncate)
    found = P.items(op(count, *rows.values(), *(carry.initial for carry in carries), *constants))
    return Looped(found[0] if op.stops else count, *op.split_results(found))


def _carries_with_gradient(op: P.Loop, reached: set[int], outputs: Sequence[Variable]) -> list[int]:
    """Those in `reached`, and all that they or `outputs` depend on, trip after trip."""
    old, written = op.split(op.body.parameters)[1], op.body.written
    pending, seen = [*outputs, *(written[n] for n in reached)], set()
    while pending:
        if (x := pending.pop()) not in seen and x.dtype[0] in "ft":
            seen.add(x)
            pending += [written[old.index(x)]] if x.op is None and x in old else differentiable_inputs(x)
    return [n for n, x in enumerate(old) if is_float(x) and (n in reached or x in seen)]


def loop_pullback(
    node: Variable, op: P.Loop, gradients: Sequence[Variable | None], wanted: Sequence[bool]
) -> list[Variable | None]:
    """A second loop, which goes through the trips backwards and recomputes each from the history."""
    sequences, initial, constants = op.split(node.inputs[1:])
    rows, old, held = op.split(op.body.parameters)
    of_finals, of_histories, of_outputs = op.split_results(gradients)
    results = P.items(node)
    trips = results[0] if op.stops else node.inputs[0]
    count = trips if op.truncate < 0 else T.minimum(trips, op.truncate)
    selection, since = {}, now()

    def backwards(sequence: Variable) -> Variable:
        selection[sequence.ndim] = kinds = P.Selection(("range", *["whole"] * (sequence.ndim - 1)))  # type: ignore[arg-type]
        return P.Gather(kinds)(sequence, trips - 1, index_constant(-1), count)

    def row_for(sequence: Variable) -> Variable:
        reverse_rows[row := row_of(sequence)] = backwards(sequence)
        return row

    reverse_rows = {row: backwards(x) for row, x in zip([*rows, *old], [*sequences, *op.split_results(results)[1]])}
    seeds = [(y, row_for(g)) for y, g in zip(op.body.written[op.carries :], of_outputs) if g is not None]
    reached = {n for n, pair in enumerate(zip(of_finals, of_histories)) if pair != (None, None)}
    live = {n: old[n].type() for n in _carries_with_gradient(op, reached, [y for y, _ in seeds])}
    seeds += [(op.body.written[n], g) for n, g in live.items()]
    needed = [x for n, x in enumerate(op.body.parameters) if (n - op.sequences in live if x in old else wanted[n])]
    found = symdl.gradient.stable_gradients(seeds, needed, ())
    found = {x: g for x, g in found.items() if is_float(x)}

    steps: dict[Variable, Carry] = {}
    for n, g in live.items():
        new, later = found.get(old[n], T.zeros_like(g)), of_histories[n]
        start = T.zeros_like(initial[n]) if of_finals[n] is None else of_finals[n]
        steps[old[n]] = Carry(g, start, new if later is None else new + row_for(later))  # type: ignore[arg-type]
    for parameter, x in zip(held, constants):
        if parameter in found:
            steps[parameter] = Carry(total := parameter.type(), T.zeros_like(x), total + found[parameter])
    stacked = [row for row in rows if row in found]
    made = [*(carry.new for carry in steps.values()), *(found[row] for row in stacked)]
    own = {x: renewed(x) for x in toposort(made) if isinstance(x, Constant)}
    inner = iter(replace(made, own | dict(zip(held, constants))))
    carries = [carry._replace(new=next(inner)) for carry in steps.values()]
    back = loop(count, reverse_rows, carries, list(inner), since=since)

    answer = dict(zip(steps, back.finals))
    if op.truncate >= 0:
        answer |= {old[n]: T.switch(count < trips, 0, answer[old[n]]) for n in live}
    for row, g in zip(stacked, back.outputs):
        x = sequences[rows.index(row)]
        is_whole = op.truncate < 0 and not op.stops
        answer[row] = (
            backwards(g)
            if is_whole
            else P.Scatter(selection[x.ndim], False)(T.zeros_like(x), g, *backwards(x).inputs[1:])
        )
    return [answer.get(parameter) for parameter in op.body.parameters]
