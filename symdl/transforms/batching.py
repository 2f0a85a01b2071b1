"""`vectorize`: maps a graph over a new leading axis, by one rule for each primitive."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from symdl import tensor as T
from symdl.analysis.stand_ins import as_pairs, as_replacement
from symdl.control.loops import Carry, constants_in, loop, row_of
from symdl.control.state import after
from symdl.control.steps import Step
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable, depending_on, mentioning, replace, scope, toposort
from symdl.graph import primitives as P
from symdl.tensor.callbacks import Gradient
from symdl.tensor.conversion import is_float
from symdl.tensor.external import Batched, Gradients, Variables, moved_axis
from symdl.tensor.layout import extent, extents
from symdl.tensor.products import contract
from symdl.tensor.scalar_op import is_guard
from symdl.transforms.example_loops import NeedsLoop, batched
from symdl.transforms.overrides import disconnected_grad, with_gradient


def _uniform(values: Sequence[Batched]) -> list[Variable]:
    if any(value.varies for value in values):
        raise NeedsLoop
    return [value.x for value in values]


def _stack_of(node: Variable, stack: Variable) -> Batched:
    return Batched(T.patternbroadcast(stack, (False, *node.broadcastable)), True)


def _merged(x: Variable) -> Variable:
    """The first two axes as one."""
    first, second, *rest = extents(x)
    return P.Reshape((False, *x.broadcastable[2:]))(x, first * second, *rest)


@dataclasses.dataclass(frozen=True)
class BatchedGradient:
    """The chosen `gradient` of a `Call` for one example, applied to each. `varies` has a flag for each argument."""

    gradient: Gradient
    varies: tuple[bool, ...]

    def __call__(self, arguments: Variables, results: Variables, gradients: Gradients) -> Gradients:
        stacks = [*itertools.compress(arguments, self.varies), *results, *filter(None, gradients)]
        rows = {x: row_of(x) for x in stacks}
        own = [rows[x] if varies else x for x, varies in zip(arguments, self.varies)]
        found = self.gradient(own, [rows[y] for y in results], [g and rows[g] for g in gradients])
        parts = iter(vectorize(list(filter(None, found)), {row: x for x, row in rows.items()}))
        return [g and (next(parts) if varies else next(parts).sum(0)) for g, varies in zip(found, self.varies)]


class _Batch:
    def __init__(self, size: Variable) -> None:
        self.size = size

    def full(self, value: Batched) -> Variable:
        return value.stack(self.size)

    def __call__(self, roots: Sequence[Variable], given: Mapping[Variable, Batched]) -> list[Batched]:
        return batched(roots, given, self.size, self._node)

    def _node(self, node: Variable, inputs: Sequence[Batched]) -> Batched | list[Batched]:
        match node.op:
            case P.Size(axis):
                return Batched(extent(inputs[0].x, axis + 1), False)
            case P.Map() if is_guard(node) and not node.ndim and not inputs[0].varies:  # it must pass for every example
                return Batched(node.op(inputs[0].x, T.cast(T.all(inputs[1].x), node.inputs[1].dtype)), False)
            case P.Loop():
                with scope() as built:
                    built |= constants_in(node.op.body)
                    return self._loop(node.op, inputs, built)
            case P.Barrier():
                return Batched(node.op(*(value.x for value in inputs)), inputs[0].varies)
            case P.Call():
                return self._call(node.op, inputs)
            case P.External(routine) if routine.batching and (stacks := routine.batching(node.op, self.size, *inputs)):
                return [_stack_of(result, x) for result, x in zip(P.items(node), stacks, strict=True)]
        return _stack_of(node, self._rule(node, inputs))

    def _rule(self, node: Variable, inputs: Sequence[Batched]) -> Variable:
        op: Any = node.op
        first, *rest = inputs
        match op:
            case P.Map():
                return op(*(value.padded for value in inputs))
            case P.Reduce() | P.Composite():
                return dataclasses.replace(op, axes=tuple(n + 1 for n in op.axes))(first.x)
            case P.Accumulate() | P.Concat():
                return dataclasses.replace(op, axis=op.axis + 1)(*map(self.full, inputs))
            case P.Contract(left, right, out, accumulator):
                a, b = ([-1] if value.varies else [] for value in inputs)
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
                return moved_axis(P.Gather(selection)(first.x, *parameters), place, 0)
            case P.Scatter(selection, adds):
                selection, parameters, place = self._selection(selection, rest[1:], True)
                values = moved_axis(self.full(rest[0]), 0, place)
                return P.Scatter(selection, adds)(self.full(first), values, *parameters)
            case P.Correlate():
                return self._correlation(op, *inputs)
            case P.IfElse():
                return op(*_uniform([first]), *map(self.full, rest))
        raise NeedsLoop

    def _selection(
        self, selection: P.Selection, parameters: Sequence[Batched], in_batch: bool
    ) -> tuple[P.Selection, list[Variable], int]:
        """The selection for all examples, from a tensor that is `in_batch` or not; and the axis that counts them."""
        arrays = selection.arrays(parameters).values()
        if not any(index.varies for index in arrays):
            return P.Selection(("whole", *selection.axes), selection.position + 1), _uniform(parameters), 0
        new: list[Variable] = []
        for _, kind, own in selection.split(parameters):
            new += [index.padded for index in own] if kind == "array" else _uniform(own)
        if in_batch:
            examples = T.shape_padright(P.Iota()(self.size), next(iter(arrays)).padded.ndim - 1)
            selection, new = P.Selection(("array", *selection.axes), selection.position), [examples, *new]
        return selection, new, selection.position

    def _correlation(self, op: P.Correlate, images: Batched, filters: Batched) -> Variable:
        """The examples join the images' own batch, or the filters' outputs, or else the groups of both."""
        if not filters.varies:
            axis, result = 0, op(_merged(images.x), filters.x)
        elif not images.varies:
            axis, result = 2, op(images.x, moved_axis(_merged(moved_axis(filters.x, 1, 2)), 1, 0))
        else:
            axis, result = 1, op(moved_axis(_merged(moved_axis(images.x, 1, 2)), 1, 0), _merged(filters.x))
        own = extent(filters.x, 2) if axis == 2 else extent(images.x, axis + 1)
        lengths = extents(result)
        apart = P.Reshape((False,) * (result.ndim + 1))(result, *lengths[:axis], self.size, own, *lengths[axis + 1 :])
        return moved_axis(apart, axis, 0)

    def _loop(self, op: P.Loop, inputs: Sequence[Batched], built: set[Variable]) -> list[Batched]:
        """One loop, whose iterations each handle every example."""
        count, *_ = _uniform([inputs[0], *(inputs[n] for own in op.row_extents for n in own)])
        sequences, initial, constants = op.split(inputs[1:])
        by_iteration = [moved_axis(value.x, 0, 1) if value.varies else value.x for value in sequences]
        rows = [Batched(row_of(x), value.varies) for x, value in zip(by_iteration, sequences)]
        while True:  # a carried value varies from the start if any iteration can make it vary
            old = [Batched(value.x.type.placeholder(), value.varies) for value in initial]
            new = self(op.body.results, dict(zip(op.body.parameters, [*rows, *old, *constants])))
            if not any(b.varies and not a.varies for a, b in zip(initial, new)):
                break
            initial = [Batched(self.full(a), True) if b.varies else a for a, b in zip(initial, new)]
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
            Batched(done.iterations, False),
            *(Batched(x, value.varies) for x, value in zip(done.finals, initial)),
            *(Batched(moved_axis(x, 1, 0) if value.varies else x, value.varies) for x, value in stacks),
        ]

    def _call(self, op: P.Call, inputs: Sequence[Batched]) -> list[Batched]:
        arguments, values = op.split(inputs)
        if op.gradient is None:
            results = P.items(op(*(value.x for value in inputs)))
            return [Batched(x, value.varies) for x, value in zip(results, values)]
        gradient = BatchedGradient(op.gradient, tuple(value.varies for value in arguments))
        results = with_gradient(op.label, [value.x for value in arguments], list(map(self.full, values)), gradient)
        return [Batched(x, True) for x in results]


def _with_states(
    roots: Sequence[Variable], stacks: Mapping[Variable, Variable], size: Variable
) -> tuple[Sequence[Variable], Mapping[Variable, Variable], list[list[Variable]]]:
    """The graph over new inputs, and their stacks. Among them is any state that the examples move in turn.

    Also gives the writes that each root then relies on.
    """
    rows = {x: x.type.placeholder(x.name) for x in stacks}
    roots, sequences = replace(roots, rows), {rows[x]: stack for x, stack in stacks.items()}
    if not any(isinstance(x.op, P.WriteState) for x in depending_on(sequences, toposort(roots))):
        return roots, sequences, [[] for _ in roots]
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

    Each stack, and each result, has a new first axis that counts the examples. What cannot be batched,
    such as a user's operation or a branch that varies, gets a loop over them to itself.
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
    results = [batch.full(value) for value in batch(plain, {x: Batched(xs, True) for x, xs in varying.items()})]
    results = [mentioning(after(x, *own), [y, *stacks.values()]) for x, y, own in zip(results, roots, writes)]
    return type(outputs)(results) if is_list else results[0]
