"""`vectorize`: maps a graph over a new leading axis, by one rule for each primitive."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from symdl import tensor as T
from symdl.analysis.stand_ins import as_pairs, as_replacement
from symdl.control.loops import Carry, constants_in, loop, row_of
from symdl.control.state import after
from symdl.control.steps import Step
from symdl.errors import filter_traceback, in_pass, user_error
from symdl.graph import Variable, depending_on, mentioning, replace, scope, toposort
from symdl.graph import primitives as P
from symdl.tensor.conversion import is_float
from symdl.tensor.layout import extent, extents
from symdl.tensor.products import contract
from symdl.transforms.overrides import disconnected_grad, with_gradient


class _NeedsLoop(Exception):
    """The examples may differ in shape or in what they run, so they have to go one by one."""


class _Value(NamedTuple):
    """A variable's counterpart: with a row for each example if `varies`, and otherwise the same for all."""

    x: Variable
    varies: bool


def _moved(x: Variable, source: int, destination: int) -> Variable:
    order = [n for n in range(x.ndim) if n != source]
    return T.dimshuffle(x, [*order[:destination], source, *order[destination:]])


def _padded(value: _Value) -> Variable:
    return value.x if value.varies else T.shape_padleft(value.x)


def _uniform(values: Sequence[_Value]) -> list[Variable]:
    if any(value.varies for value in values):
        raise _NeedsLoop
    return [value.x for value in values]


def _merged(x: Variable) -> Variable:
    """The first two axes as one."""
    first, second, *rest = extents(x)
    return P.Reshape((False, *x.broadcastable[2:]))(x, first * second, *rest)


class _Batch:
    def __init__(self, size: Variable) -> None:
        self.size = size

    def full(self, value: _Value) -> Variable:
        if value.varies:
            return value.x
        return P.Broadcast((False, *value.x.broadcastable))(_padded(value), self.size, *extents(value.x))

    def __call__(self, roots: Sequence[Variable], given: Mapping[Variable, _Value]) -> list[_Value]:
        done = dict(given)
        several: dict[Variable, list[_Value]] = {}
        for node in toposort(roots, given):
            if isinstance(node.op, P.Item) and node.inputs[0] in several:
                done[node] = several[node.inputs[0]][node.op.index]
                continue
            inputs = [done[x] for x in node.inputs]
            with in_pass(node.origin):
                if not any(value.varies for value in inputs):
                    done[node] = _Value(node.with_inputs(_uniform(inputs)), False)
                elif isinstance(node.op, P.Size):
                    done[node] = _Value(extent(inputs[0].x, node.op.axis + 1), False)
                elif isinstance(node.op, P.Loop):
                    with scope() as built:
                        built |= constants_in(node.op.body)
                        several[node] = self._loop(node.op, inputs, built)
                elif isinstance(node.op, P.Call):
                    several[node] = self._call(node.op, inputs)
                else:
                    done[node] = _Value(
                        T.patternbroadcast(self._rule(node, inputs), (False, *node.broadcastable)), True
                    )
        return [done[root] for root in roots]

    def _rule(self, node: Variable, inputs: Sequence[_Value]) -> Variable:
        op: Any = node.op
        first, *rest = inputs
        match op:
            case P.Map():
                return op(*map(_padded, inputs))
            case P.Reduce() | P.Composite():
                return dataclasses.replace(op, axes=tuple(n + 1 for n in op.axes))(first.x)
            case P.Accumulate() | P.Concat():
                return dataclasses.replace(op, axis=op.axis + 1)(*map(self.full, inputs))
            case P.Contract(left, right, out, accumulator):
                a, b = ([-1] * value.varies for value in inputs)
                product = contract(first.x, [*a, *left], rest[0].x, [*b, *right], [-1, *out], accumulator)
                return T.cast(product, node.dtype)
            case P.DimShuffle(order):
                return P.DimShuffle((0, *(None if n is None else n + 1 for n in order)))(first.x)
            case P.Rebroadcast():
                return first.x
            case P.After():
                return op(first.x, *_uniform(rest))
            case P.Reshape() | P.Broadcast() | P.SumTo():
                return type(op)((False, *op.pattern))(first.x, self.size, *_uniform(rest))
            case P.Window(axis):
                return P.Window(axis + 1)(first.x, *_uniform(rest))
            case P.Gather(selection):
                selection, parameters, place = self._selection(selection, rest, first.varies)
                return _moved(P.Gather(selection)(first.x, *parameters), place, 0)
            case P.Scatter(selection, adds):
                selection, parameters, place = self._selection(selection, rest[1:], True)
                return P.Scatter(selection, adds)(self.full(first), _moved(self.full(rest[0]), 0, place), *parameters)
            case P.Correlate():
                return self._correlation(op, *inputs)
            case P.IfElse():
                return op(*_uniform([first]), *map(self.full, rest))
        raise _NeedsLoop

    def _selection(
        self, selection: P.Selection, parameters: Sequence[_Value], in_batch: bool
    ) -> tuple[P.Selection, list[Variable], int]:
        """The selection for all examples, from a tensor that is `in_batch` or not; and the axis that counts them."""
        arrays = selection.arrays(parameters).values()
        if not any(index.varies for index in arrays):
            return P.Selection(("whole", *selection.axes), selection.position + 1), _uniform(parameters), 0
        new: list[Variable] = []
        for _, kind, own in selection.split(parameters):
            new += map(_padded, own) if kind == "array" else _uniform(own)
        if in_batch:
            examples = T.shape_padright(P.Iota()(self.size), _padded(next(iter(arrays))).ndim - 1)
            selection, new = P.Selection(("array", *selection.axes), selection.position), [examples, *new]
        return selection, new, selection.position

    def _correlation(self, op: P.Correlate, images: _Value, filters: _Value) -> Variable:
        """The examples join the images' own batch, or the filters' outputs, or else the groups of both."""
        if not filters.varies:
            axis, result = 0, op(_merged(images.x), filters.x)
        elif not images.varies:
            axis, result = 2, op(images.x, _moved(_merged(_moved(filters.x, 1, 2)), 1, 0))
        else:
            axis, result = 1, op(_moved(_merged(_moved(images.x, 1, 2)), 1, 0), _merged(filters.x))
        own = extent(filters.x, 2) if axis == 2 else extent(images.x, axis + 1)
        lengths = extents(result)
        apart = P.Reshape((False,) * (result.ndim + 1))(result, *lengths[:axis], self.size, own, *lengths[axis + 1 :])
        return _moved(apart, axis, 0)

    def _loop(self, op: P.Loop, inputs: Sequence[_Value], built: set[Variable]) -> list[_Value]:
        """One loop, whose iterations each handle every example."""
        (count,) = _uniform(inputs[:1])
        sequences, initial, constants = op.split(inputs[1:])
        by_iteration = [_moved(value.x, 0, 1) if value.varies else value.x for value in sequences]
        rows = [_Value(row_of(x), value.varies) for x, value in zip(by_iteration, sequences)]
        while True:  # a carried value varies from the start if any iteration can make it vary
            old = [_Value(value.x.type.placeholder(), value.varies) for value in initial]
            new = self(op.body.results, dict(zip(op.body.parameters, [*rows, *old, *constants])))
            if not any(after.varies > before.varies for before, after in zip(initial, new)):
                break
            initial = [_Value(self.full(a), True) if b.varies else a for a, b in zip(initial, new)]
        carries = [Carry(a.x, start.x, self.full(b) if a.varies else b.x) for a, start, b in zip(old, initial, new)]
        outputs = new[op.carries : op.carries + len(op.row_extents)]
        stop = _uniform(new[-1:])[0] if op.stops else None
        done = loop(
            count,
            {row.x: x for row, x in zip(rows, by_iteration)},
            carries,
            [y.x for y in outputs],
            stop,
            op.truncate,
            built=built,
        )
        stacks = zip([*done.histories, *done.outputs], [*initial, *outputs])
        return [
            _Value(done.iterations, False),
            *(_Value(x, value.varies) for x, value in zip(done.finals, initial)),
            *(_Value(_moved(x, 1, 0) if value.varies else x, value.varies) for x, value in stacks),
        ]

    def _call(self, op: P.Call, inputs: Sequence[_Value]) -> list[_Value]:
        arguments, values = op.split(inputs)

        def gradient(given: Sequence[Variable], results: Sequence[Variable], gradients: Any) -> list[Variable | None]:
            varying = [*(x for x, value in zip(given, arguments) if value.varies), *results, *filter(None, gradients)]
            rows = {x: row_of(x) for x in varying}
            own = [rows.get(x, x) for x in (*given, *results)]
            found = op.gradient(own[: len(given)], own[len(given) :], [g and rows[g] for g in gradients])
            parts = iter(vectorize(list(filter(None, found)), {row: x for x, row in rows.items()}))
            return [g and (next(parts) if value.varies else next(parts).sum(0)) for g, value in zip(found, arguments)]

        results = with_gradient(op.label, [value.x for value in arguments], list(map(self.full, values)), gradient)
        return [_Value(x, True) for x in results]


def _one_by_one(roots: Sequence[Variable], stacks: Mapping[Variable, Variable], size: Variable) -> Sequence[Variable]:
    rows = {x: x.type.placeholder(x.name) for x in stacks}
    return loop(size, {rows[x]: stack for x, stack in stacks.items()}, [], replace(roots, rows)).outputs


def _with_states(
    roots: Sequence[Variable], stacks: Mapping[Variable, Variable], size: Variable
) -> tuple[Sequence[Variable], Mapping[Variable, Variable], list[list[Variable]]]:
    """The same graph and stacks, but with a row for each example of any state that the examples move in turn.

    Also gives the writes that each root then relies on.
    """
    if not any(isinstance(x.op, P.WriteState) for x in depending_on(stacks, toposort(roots, stacks)) - stacks.keys()):
        return roots, stacks, [[] for _ in roots]
    rows = {x: x.type.placeholder(x.name) for x in stacks}
    roots, sequences = replace(roots, rows), {rows[x]: stack for x, stack in stacks.items()}
    step = Step(roots, {}, sequences, ())
    carries = step.carried
    writes = {}
    if carries:
        done = loop(size, sequences, carries)
        writes = step.writes(done.finals)
        for carry, history in zip(carries, done.histories):  # a key owes only its number of rows to the stacks
            sequences[carry.old] = history if is_float(history) else disconnected_grad(history)
    return step.results, sequences, [step.behind([root], writes) for root in roots]


@filter_traceback
def vectorize(outputs: Any, replace: Any) -> Any:
    """`outputs` for many examples at once. `replace` maps variables to stacks of their values.

    Each stack, and each result, has a new first axis that counts the examples. The graph becomes a
    loop over them only if it holds a callback, a branch, an end of a loop or an extent that varies.
    """
    stacks: dict[Variable, Variable] = {}
    for x, stack in as_pairs(replace, "replace"):
        if not isinstance(x, Variable):
            raise user_error(TypeError, f"vectorize replaces symbolic variables, not {type(x).__name__}")
        model = x.type.clone(shape=(None, *x.type.shape))(f"a stack of {x}")
        stacks[x] = as_replacement(model, stack, "value")
    if not stacks:
        raise user_error(ValueError, "vectorize needs at least one variable to replace")
    first, *others = stacks
    batch = _Batch(extent(stacks[first], 0))
    for x in others:  # which checks that the stacks have one length
        stacks[x] = P.Reshape(stacks[x].broadcastable)(stacks[x], batch.size, *extents(stacks[x])[1:])
    is_list = isinstance(outputs, list | tuple)
    roots = [T.as_tensor_variable(y) for y in (outputs if is_list else [outputs])]
    plain, varying, writes = _with_states(roots, stacks, batch.size)
    try:
        results = [batch.full(value) for value in batch(plain, {x: _Value(xs, True) for x, xs in varying.items()})]
    except _NeedsLoop:
        results = list(_one_by_one(plain, varying, batch.size))
    results = [mentioning(after(x, *own), [y, *stacks.values()]) for x, y, own in zip(results, roots, writes)]
    return type(outputs)(results) if is_list else results[0]
