"""Makes the loop primitive from a traced iteration."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from typing import NamedTuple

from symdl import tensor as T
from symdl.control.needs import surely_needed
from symdl.graph import Constant, Variable, depending_on, replace, toposort
from symdl.graph import primitives as P
from symdl.rewrite import decompose
from symdl.tensor.constants import constant_value
from symdl.tensor.layout import extent, extents, index_constant
from symdl.tensor.scalar_op import is_map


class Carry(NamedTuple):
    """A value that each iteration replaces: inside it is `old`, and becomes `new`. All three have one type."""

    old: Variable
    initial: Variable
    new: Variable


class Looped(NamedTuple):
    iterations: Variable
    finals: Sequence[Variable]
    histories: Sequence[Variable]
    outputs: Sequence[Variable]


def constants_in(body: P.Body) -> set[Variable]:
    return {x for x in toposort(body.results) if isinstance(x, Constant)}


def row_of(sequence: Variable) -> Variable:
    """A placeholder for one row."""
    return sequence.type.clone(broadcastable=sequence.broadcastable[1:]).placeholder(sequence.name)


def _for_any_count(lengths: Sequence[Variable], rows: Collection[Variable], count: Variable) -> list[Variable]:
    """Extents may need the values in a first row. Without one, a choice takes its first side, and the rest are zero."""
    guesses: dict[Variable, Variable | None] = dict.fromkeys(rows)  # of what needs those values
    for x in toposort(lengths):
        inputs = [guesses.get(source, source) for source in x.inputs]
        if any(source in guesses for source in x.inputs) and not (isinstance(x.op, P.Size) and x.inputs[0] in rows):
            if not x.ndim and (isinstance(x.op, P.IfElse) or is_map(x, T.switch)) and inputs[0] is None:
                guesses[x] = inputs[1]
            else:
                known = [source for source in inputs if source is not None]
                guesses[x] = x.recomputed(known) if len(known) == len(inputs) else None
    zero = index_constant(0)
    return [P.IfElse()(count > 0, n, T.maximum(guesses[n] or zero, zero)) if n in guesses else n for n in lengths]


def _row_extents(
    count: Variable,
    outputs: Sequence[Variable],
    rows: Mapping[Variable, Variable],
    carries: Sequence[Carry],
    outer: Collection[Variable],
) -> list[list[Variable]]:
    """The extents that the outputs have in the first iteration, in terms of variables outside the loop.

    They do not look behind the `outer` values that an iteration reads, as `givens` may replace those.
    """
    opaque = {x: x.type.placeholder() for x in outer if x.op is not None and x.ndim}
    inside = decompose([n for y in replace(outputs, opaque) for n in extents(y)])
    first = {row: sequence[0] for row, sequence in rows.items()} | {carry.old: carry.initial for carry in carries}
    for node in toposort(inside):
        if isinstance(node.op, P.Size) and node.inputs[0] in rows:  # which holds even if there is no first iteration
            first[node] = extent(rows[node.inputs[0]], node.op.axis + 1)
    lengths = replace(_for_any_count(inside, rows, count), {count: count} | first)
    outside = iter(replace(lengths, {stand_in: x for x, stand_in in opaque.items()}))
    return [[next(outside) for _ in range(y.ndim)] for y in outputs]


def _hoisted(
    results: Sequence[Variable], placeholders: Sequence[Variable], built: Container[Variable]
) -> set[Variable]:
    """Loop-invariant code motion: what is computed once, before the loop, which then gets one gradient for it all.

    What the iteration has `built` moves only if every iteration needs it and it has no effect, or if it is free.
    A `Call` has one on the gradient, which `grad_clip` is to clip in each iteration.
    """
    order = toposort(results)
    own = [x for x in order if x.op is not None and x in built]
    effects = (x for x in own if isinstance(x.op, P.Call) or (isinstance(x.op, P.Callback) and x.op.has_effect))
    fills = (x for x in own if isinstance(x.op, P.Broadcast | P.DimShuffle) and constant_value(x) is not None)
    inside = depending_on([*placeholders, *effects, *fills], order)  # constants stay where they can be folded
    needed, hoisted = surely_needed(results), set[Variable]()
    for x in order:
        is_free = x.op is None or (isinstance(x.op, P.DimShuffle | P.Item) and x.inputs[0] in hoisted)
        if x not in inside and (x in needed or x not in built or is_free):
            hoisted.add(x)
    return hoisted


def loop(
    count: Variable,
    rows: Mapping[Variable, Variable],
    carries: Sequence[Carry],
    outputs: Sequence[Variable] = (),
    stop: Variable | None = None,
    truncate: int = -1,
    built: Collection[Variable] | None = None,
) -> Looped:
    """Repeats an iteration at most `count` times. `rows` maps placeholders to sequences of exactly that length.

    What the iteration has not `built` stays outside, where users can refer to it, unless it depends on a placeholder.
    """
    results = [*(carry.new for carry in carries), *outputs, *([] if stop is None else [stop])]
    placeholders = [*rows, *(carry.old for carry in carries)]
    hoisted = _hoisted(results, placeholders, built or ())
    edges = [*results, *(x for node in toposort(results, hoisted) for x in node.inputs)]
    # The iteration's own small constants stay inside, where they can be folded.
    folded = {x for x in edges if isinstance(x, Constant) and x.data.size <= 64 and (built is None or x in built)}
    outer = [x for x in edges if x in hoisted and x not in folded]
    row_extents = _row_extents(count, outputs, rows, carries, outer)
    constants = {x: x.type.placeholder(x.name) for x in (*outer, *(n for own in row_extents for n in own))}
    position = {x: n for n, x in enumerate(constants, 1 + len(placeholders))}
    places = tuple(tuple(position[n] for n in own) for own in row_extents)
    parameters, results_inside = (*placeholders, *constants.values()), tuple(replace(results, constants))
    op = P.Loop(P.Body(parameters, results_inside), len(rows), len(carries), places, stop is not None, truncate)
    found = P.items(op(count, *rows.values(), *(carry.initial for carry in carries), *constants))
    return Looped(found[0] if op.stops else count, *op.split_results(found))
