"""Lowers whole graphs: a function, and inside it the bodies of loops and branches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

from symdl.analysis.checks import Check
from symdl.analysis.shapes import declared_shapes, is_given_extent, needing_no_tensor
from symdl.codegen.building.branching import Branch
from symdl.codegen.building.builder import AlwaysFails, Builder, Source, Tensor
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import Barrier, Require, Segment
from symdl.codegen.ir.stages import Buffer, axes, whole
from symdl.codegen.ir.statuses import FAILED_IN_BODY
from symdl.control.overwriting import changed_from, is_overwritten, overwritten_by
from symdl.graph import Constant, Variable, reachable, toposort
from symdl.graph import primitives as P
from symdl.lowering.computation import Computation
from symdl.lowering.nodes import Lowering
from symdl.lowering.variants import Variant
from symdl.rewrite.last_rows import last_rows

_SMALL_PART = 8  # times smaller than the whole


def _live_carries(op: P.Loop, wanted: set[int]) -> list[int]:
    """The carried values that the wanted results depend on."""
    body, old = op.body, op.split(op.body.parameters)[1]
    finals, histories, outputs = op.split_results([n in wanted for n in range(op.stacks.stop)])
    live = {n for n in range(op.carries) if finals[n] or histories[n]}
    always = [*compress(body.results[op.carries :], outputs), *body.results[len(op.stacks) :]]

    def sources(x: Variable) -> Sequence[Variable]:
        if x.op is None and x in old:
            return [body.results[old.index(x)]]
        return () if is_given_extent(x) else x.inputs

    needed = reachable([*always, *body.conditions, *(body.results[n] for n in live)], sources)
    return [n for n, x in enumerate(old) if n in live or x in needed]


def _reads_of_overwritten(order: Sequence[Variable]) -> dict[Variable, None]:
    """Oldest version first. If an iteration copies these out before it writes, the write can be in place."""
    place = {x: n for n, x in enumerate(order)}
    changed = {x for node in order for x in changed_from(node)}
    reads = [x for x in order if isinstance(x.op, P.Gather) and x.inputs[0] in changed]
    return dict.fromkeys(sorted(reads, key=lambda x: place.get(x.inputs[0], -1)))


def _between_barriers(order: Sequence[Variable]) -> list[list[Variable]]:
    """The tensors that wait for no barrier, those that wait for one, and so on."""
    if not any(isinstance(x.op, P.Barrier) for x in order):
        return []
    waits: dict[Variable, int] = {}
    groups: dict[int, list[Variable]] = defaultdict(list)
    for x in order:
        waits[x] = max((waits.get(source, 0) for source in x.inputs), default=0) + isinstance(x.op, P.Barrier)
        if x.op is not None and x.dtype != "tuple":
            groups[waits[x]].append(x)
    return [groups[n] for n in range(max(groups) + 1)]


def _row(buffer: Buffer, number: Expr) -> Tensor:
    return Tensor(buffer.shape[1:], buffer[(number, *axes(buffer.shape[1:]))])


class BodyScope(Lowering):
    function: FunctionScope

    def __init__(self, builder: Builder, guesses: bool, loops: dict[Variable, Expr]) -> None:
        super().__init__(builder, guesses)
        self.loops = loops  # those around it, each with the number of its iteration
        self.wanted: dict[Variable, set[int]] = defaultdict(set)
        self.several: dict[Variable, dict[int, Tensor]] = {}
        self.sequences: set[Variable] = set()
        self.tails: dict[tuple[Variable, int], int] = {}
        self.early_reads: dict[Variable, None] = {}

    def lower(self, checks: Iterable[tuple[int, Check, Variable]], roots: Sequence[Variable]) -> list[Tensor]:
        """Each check comes with its status and its optimized condition."""
        checks = list(checks)
        captured = dict.fromkeys(x for x in self.tensors if x.op is not None)
        order = toposort([*(condition for *_, condition in checks), *roots], captured)
        self.uses.update(roots)
        self.returned = {(x.inputs[0], x.op.index) for x in roots if isinstance(x.op, P.Item)}
        self.tails, self.early_reads = last_rows(order, roots), _reads_of_overwritten(order if self.loops else ())
        for node in reversed(order):
            passes_on = isinstance(node.op, P.View) and not isinstance(node.op, P.Gather)
            for x in () if isinstance(node.op, P.Size) else set(node.inputs):
                self.uses[x] += self.uses[node] if passes_on else 1
            if isinstance(node.op, P.Item):
                self.wanted[node.inputs[0]].add(node.op.index)
            elif isinstance(node.op, P.Loop):
                self.sequences.update(node.op.split(node.inputs[1:])[0])

        for x in captured:
            if self.uses[x] > 1:
                self.tensors[x] = self._maybe_materialized(x, self.tensors[x])

        # Checks on plain extents go first: all the rest then sees equal extents spelled alike.
        plain = needing_no_tensor(order)
        for status, check, condition in sorted(checks, key=lambda row: row[2] not in plain or row[1].on_data):
            (self.builder.check if check.on_data else self.builder.require)(self._tensor(condition).value, status)
        for x in self.early_reads:
            self._tensor(x)
        for tensors in _between_barriers(order)[:-1]:
            for x in tensors:
                self._tensor(x)
            self.builder.add_step(Barrier())
        return [self._tensor(root) for root in roots]

    def _maybe_materialized(self, node: Variable, tensor: Tensor) -> Tensor:
        tensor = super()._maybe_materialized(node, tensor)
        if node in self.early_reads:
            size = self._current(node.inputs[0]).size
            if size.op != "const" or _SMALL_PART * E.estimate(tensor.size) <= size.param:  # a hint may be far off
                return replace(tensor, value=whole(self.builder.copy(tensor)))
        return tensor

    def _source(self, node: Variable) -> Source:
        return Source((*self.loops, node), tuple(self.loops.values()) if self.function.tracks_places else None)

    def _tensor(self, root: Variable) -> Tensor:
        for node in toposort([root], self.tensors):
            self.builder.serving = (*self.loops, node)
            if isinstance(node.op, P.Item):
                self.tensors[node] = replace(self.several[node.inputs[0]][node.op.index], source=self._source(node))
            elif node.dtype == "tuple":
                if node not in self.several:
                    self.several[node] = self._several(node)
            elif node.op is not None:
                self.tensors[node] = self._maybe_materialized(node, self._lower(node))
                if node in self.sequences:  # at once, so that a gradient's loop walks back over the same memory
                    self._repeated(node)
        return self._current(root)

    def _several(self, node: Variable) -> dict[int, Tensor]:
        if isinstance(node.op, P.Loop):
            return self._loop(node, node.op)
        if isinstance(node.op, P.Cond):
            return self._cond(node, node.op)
        return self._python_call(node)

    def _inside(self, builder: Builder, given: dict[Variable, Tensor], loops: dict[Variable, Expr]) -> BodyScope:
        inner = BodyScope(builder, guesses=False, loops=loops)
        inner.function, inner.tensors = self.function, given
        return inner

    def _body(self, body: P.Body, roots: Sequence[Variable]) -> list[Tensor] | None:
        """None if it always fails, which is no error unless it runs."""
        try:
            return self.lower(((FAILED_IN_BODY, *pair) for pair in zip(body.checks, body.conditions)), roots)
        except AlwaysFails:
            self.builder.segments = [Segment([Require(E.FALSE, FAILED_IN_BODY)])]
            return None

    def _cond(self, node: Variable, op: P.Cond) -> dict[int, Tensor]:
        test, *captured = map(self._current, node.inputs)
        wanted = sorted(self.wanted[node])
        # In a loop, a state that the sides change a little stays where it is.
        in_place = {position: n for n, position in overwritten_by(op).items() if n in wanted and self.loops}
        buffers = {n: self.builder.take_over(captured[position]) for position, n in in_place.items()}
        found = {n: Tensor(buffer.shape, whole(buffer)) for n, buffer in buffers.items()}
        for position, n in in_place.items():
            captured[position] = found[n]

        branch = Branch(self.builder, test.value)
        made: dict[int, list[tuple[Builder, Tensor]]] = defaultdict(list)
        for side, (body, builder) in enumerate(zip(op.bodies, branch.sides)):
            if branch.condition is (E.TRUE if side else E.FALSE):
                continue
            builder.changing.update(buffers.values())
            roots = {n: x for n, x in op.results_of(side).items() if n in wanted}
            inner = self._inside(builder, dict(zip(body.parameters, captured)), self.loops)
            for n, tensor in zip(roots, inner._body(body, list(roots.values())) or ()):
                if n in buffers:
                    builder.update(buffers[n], tensor)
                else:
                    made[n].append((builder, tensor))
        for n, kind in enumerate(P.item_types(node)):
            if n in wanted and n not in found:
                place = branch.join if all(n in slots for slots in op.slots) else branch.pass_on
                found[n] = place(made[n], kind.dtype, kind.broadcastable)
        branch.finish()
        return found

    def _leaf(self, x: Variable) -> Tensor:
        if isinstance(x, Constant) and x.data.size == 1 and not (x.is_adjustable and self.function.reads_coefficients):
            return Tensor((E.ONE,) * x.ndim, E.const(x.data.item(), x.dtype))
        buffer = self.function.operand(x)
        if steps := self.function.strides.get(x):
            shape = tuple(self.function.leaf_shapes[x])
            view = Tensor(shape, buffer[sum((i * step for i, step in zip(axes(shape), steps)), E.ZERO)])
            is_reused = self.uses[x] > 1
            return Tensor(shape, whole(self.builder.copy(view))) if is_reused and 1 not in steps else view
        is_counter = buffer.is_counter(len(self.function.computation.inputs))
        return Tensor(buffer.shape, self.builder.name(whole(buffer)) if is_counter else whole(buffer))

    def _python_call(self, node: Variable) -> dict[int, Tensor]:
        results = []
        for kind, declared in zip(P.item_types(node), declared_shapes(node)):
            lengths: list[Expr | None] = [None] * kind.ndim
            if declared is not None:
                lengths = [self.builder.as_extent(self._tensor(n).value) for n in declared]
            results.append((kind.dtype, [E.ONE if flag else n for flag, n in zip(kind.broadcastable, lengths)]))
        self.builder.serving = (*self.loops, node)
        self.function.calls.append(node)
        operands = [self._current(x) for x in node.inputs]
        return dict(enumerate(self.builder.invoke(len(self.function.calls) - 1, operands, results)))

    def _loop(self, node: Variable, op: P.Loop) -> dict[int, Tensor]:
        builder, body, wanted = self.builder, op.body, self.wanted[node]
        count = self._extent(node.inputs[0])
        (sequences, initial, constants), (rows, old, held) = op.split(node.inputs[1:]), op.split(body.parameters)
        live = _live_carries(op, wanted)
        iteration = E.symbol("iteration", hint=0)

        given = {parameter: self._repeated(x) for parameter, x in zip(held, constants)}
        for row, x in zip(rows, sequences):
            sequence = self._repeated(x)
            given[row] = Tensor(sequence.shape[1:], sequence.at([iteration, *axes(sequence.shape[1:])]))
        starts = [self._current(x) for x in initial]
        shapes = [x.shape for x in starts]
        shapes += [tuple(self._extent(node.inputs[n]) for n in own) for own in op.row_extents]
        stacked = [n for n, position in enumerate(op.stacks) if position in wanted]
        # Where only the last rows are read, they form a ring buffer. A store into one could leave the loop.
        kept = {n: max(last, 2) for n in stacked if (last := self.tails.get((node, op.stacks[n])))}
        rings = {n: rows for n, rows in kept.items() if not E.at_most(count, E.const(rows))}
        # A value whose history or output is wanted goes from row to row of one buffer, and needs no copies.
        follows = {
            n: state
            for state in live
            for n in stacked
            if n == state or (n >= op.carries and body.results[n] is body.results[state])
            if n not in rings and (node, op.stacks[n]) not in self.returned  # which needs a buffer of its own
        }
        states = {n: builder.temporary(old[n].dtype, (count + 1, *shapes[n])) for n in sorted(set(follows.values()))}
        for n, buffer in states.items():
            builder.store(buffer, E.ZERO, starts[n])
        in_place = {n for n in live if self.loops and is_overwritten(op, n)}
        carried = {
            n: (builder.take_over if n in in_place else builder.copy)(starts[n]) for n in live if n not in states
        }
        lengths = {n: builder.as_extent(E.minimum(count, rows)) for n, rows in rings.items()}
        stacks = {
            n: builder.temporary(body.results[n].dtype, (lengths.get(n, count), *shapes[n]))
            for n in stacked
            if n not in follows
        }
        given |= dict(zip(old, starts)) | {old[n]: _row(buffer, iteration) for n, buffer in states.items()}
        given |= {old[n]: Tensor(shapes[n], whole(buffer)) for n, buffer in carried.items()}

        inner = self._inside(Builder(builder), given, self.loops | {node: iteration})
        inner.builder.changing.update(states.values(), carried.values())
        outputs = [old[n] if n < op.carries else body.results[n] for n in stacks]
        condition, stop = body.results[len(op.stacks) :], None
        if results := inner._body(body, [*(body.results[n] for n in live), *outputs, *condition]):
            for (n, stack), made in zip(stacks.items(), results[len(live) :]):
                # A name keeps the store in the loop, where the iterations come in order.
                inner.builder.store(stack, inner.builder.name(iteration % rings[n]) if n in rings else iteration, made)
            stop = results[-1] if op.stops else None
            for n, new in zip(live, results):
                if n in states:
                    inner.builder.store(states[n], iteration + 1, new)
                else:
                    inner.builder.update(carried[n], new)
        iterations = builder.repeat(iteration, count, inner.builder, stop)

        found = {0: Tensor((), iterations)}
        found |= {op.finals[n]: Tensor(buffer.shape, whole(buffer)) for n, buffer in carried.items()}
        found |= {op.finals[n]: _row(buffer, iterations) for n, buffer in states.items()}
        for n in stacked:
            buffer = stacks.get(n) or states[follows[n]]
            first, *rest = axes(shape := (iterations, *buffer.shape[1:]))
            first = first % rings[n] if n in rings else first + int(n in follows and n >= op.carries)
            found[op.stacks[n]] = Tensor(shape, buffer[(first, *rest)])
        return found


class FunctionScope(BodyScope):
    def __init__(self, computation: Computation, variant: Variant, lanes: int, tracks_places: bool) -> None:
        builder = Builder(lanes=lanes, may_fuse="fusion" in computation.optimizer.passes)
        super().__init__(builder, variant.guesses, loops={})
        self.function, self.computation, self.tracks_places = self, computation, tracks_places
        symbols = [self.builder.extent(hint) for hint in variant.hints]
        self.leaf_shapes: dict[Variable, Sequence[Expr]] = {
            leaf: [E.const(n) if n >= 0 else symbols[~n] for n in shape]
            for leaf, shape in zip(computation.leaves, variant.shapes)
        }
        self.strides = {computation.inputs[n]: steps for n, steps in variant.strides}
        self.reads_coefficients = variant.reads_coefficients
        self.operands: dict[Variable, Buffer] = {}
        self.constants: list[Constant] = []
        self.calls: list[Variable] = []  # of Python, as the routine numbers them
        self.replaced: list[Variable] = []  # shared variables whose new value is a result, as its shape may differ

    def run(self) -> None:
        computation, builder, optimized = self.computation, self.builder, self.computation.optimized
        checks = ((n, *pair) for n, pair in enumerate(zip(optimized.checks, optimized.conditions), 1))
        results = self.lower(checks, optimized.plain_roots)
        for tensor in results[: len(computation.outputs)]:
            builder.result(tensor)
        for target, tensor in zip(computation.updates, results[len(computation.outputs) :]):
            if self._canonical(tensor.shape) == self._canonical(self.leaf_shapes[target]):
                builder.update(self.operand(target), tensor)
            else:
                builder.result(tensor)
                self.replaced.append(target)

    def operand(self, x: Variable) -> Buffer:
        """Made at its first use, by when the checks have shown which of its extents are equal."""
        if x not in self.operands:
            if isinstance(x, Constant):
                shape, position = tuple(map(E.const, x.data.shape)), len(self.leaf_shapes) + len(self.constants)
                self.constants.append(x)
            else:
                shape, position = self._canonical(self.leaf_shapes[x]), self.computation.nodes[x]
            if steps := self.strides.get(x):
                shape = (sum(((n - 1) * step for n, step in zip(shape, steps)), E.ONE),)
            self.operands[x] = Buffer(x.dtype, shape, "operand", position)
        return self.operands[x]

    def _lower(self, node: Variable) -> Tensor:
        if isinstance(node.op, P.Size) and node.inputs[0] in self.leaf_shapes:
            return Tensor((), self.leaf_shapes[node.inputs[0]][node.op.axis])
        return super()._lower(node)
