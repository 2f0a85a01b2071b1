"""Collects the stages of a function, deciding which values get memory and which are recomputed."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import Dataflow, Invoke, Let, LoopStep, Require, Segment, Step, buffers_of
from symdl.codegen.ir.stages import (
    Buffer,
    Stage,
    axes,
    axis,
    by_position,
    count,
    domain_of,
    flat_offset,
    loads,
    offset_of,
    pair,
    whole,
    with_sources,
)


class AlwaysFails(Exception):
    """A check that no call with these extents can pass."""

    def __init__(self, status: int) -> None:
        self.status = status


class Source(NamedTuple):
    """What the caller knows a tensor as. With the `iterations` of the loops around it, stages track their places."""

    origin: Hashable
    iterations: tuple[Expr, ...] | None


@dataclass(frozen=True)
class Tensor:
    """An array that need not be in memory: `value` gives its element at `axis(0)`, `axis(1)`, ..."""

    shape: tuple[Expr, ...]
    value: Expr
    source: Source | None = None

    def __post_init__(self) -> None:
        if E.ZERO in self.shape:  # some strides are zero too, so a read could be hoisted out of its empty loop
            zero = E.const(0, self.value.dtype)
            object.__setattr__(self, "value", pair(zero, zero) if self.value.op == "pair" else zero)

    def at(self, index: Sequence[Expr]) -> Expr:
        return E.substitute(self.value, {axis(n): i for n, i in enumerate(index)})

    @property
    def size(self) -> Expr:
        return count(self.shape)

    @property
    def fastest_axis(self) -> int | None:
        """The one along which it reads neighbouring elements, in the load that spans most axes. Or else the last."""
        if (minor := self.minor_axis) is not None:
            return minor
        long = [n for n, extent in enumerate(self.shape) if extent is not E.ONE]
        widest = max(loads([self.value]), key=lambda x: sum(axis(n) in x.symbols for n in long), default=None)
        in_order = [n for n in long if widest is not None and E.stride(offset_of(widest), axis(n)) is E.ONE]
        return [None, *long, *in_order][-1]

    @property
    def minor_axis(self) -> int | None:
        """The one along which it reads a buffer that is not row-major in order. Its results had best lie alike."""
        offsets = (offset_of(load) for load in loads([self.value]) if load.param.innermost is not None)
        return next(
            (n for x in offsets for n in reversed(range(len(self.shape))) if E.stride(x, axis(n)) is E.ONE), None
        )

    @property
    def buffer(self) -> Buffer | None:
        """The buffer whose elements, in order, are this tensor's."""
        load = self.value
        in_order = load.op == "load" and offset_of(load) is flat_offset(self.shape, axes(self.shape))
        return load.param if in_order and load.param.size is self.size else None


class Builder:
    """With a `parent`, builds the body of a loop or a side of a branch, whose start is then the entry."""

    def __init__(self, parent: Builder | None = None, lanes: int = 1, may_fuse: bool = True) -> None:
        self.lanes: int = parent.lanes if parent else lanes  # of the vectors that buffers are laid out for
        self.may_fuse: bool = parent.may_fuse if parent else may_fuse
        self.parent = parent
        self.is_side = False  # of a branch
        self.serving: Hashable = None  # the origin of what is being built
        self.changing: set[Buffer] = set()  # the parent's buffers that the loop writes
        self._transposed: dict[tuple[Expr, tuple[Expr, ...], int], Buffer] = {}
        self.extents: list[Expr] = []
        self.segments = [Segment()]
        self.results: dict[Buffer, tuple[Expr, ...]] = {}
        self.updates: dict[Buffer, Buffer] = {}
        self._claimed: set[Buffer] = set()
        self._own: set[Buffer] = set()
        self._kept: set[Buffer] = set()
        self._names: dict[Expr, Expr] = dict(parent._names) if parent else {}
        self._equal: dict[Expr, Expr] = dict(parent._equal) if parent else {}
        self._late: set[Expr] = set()  # symbols that have no value until some stage has run
        self._named: set[Expr] = set()
        self.branch_outputs: dict[Buffer, list[Expr]] = {}  # each with those of its extents that a side has found
        self._required: set[Expr] = set(parent._required) if parent else {E.TRUE}

    def extent(self, hint: int) -> Expr:
        """An extent that the caller supplies."""
        self.extents.append(E.symbol(f"n{len(self.extents)}", hint=hint))
        return self.extents[-1]

    def canonical(self, expr: Expr) -> Expr:
        """`expr` in the one spelling that the checks so far allow."""
        return E.substitute(expr, self._equal) if not expr.symbols.isdisjoint(self._equal) else expr

    def may_divide(self, tensor: Tensor, moved: Sequence[int]) -> bool:
        """Whether indices along these axes may be any arithmetic. Vector loads need theirs in even steps."""
        return self.lanes == 1 or tensor.fastest_axis not in moved

    def known_on_entry(self, expr: Expr) -> bool:
        return expr.symbols.isdisjoint(self._late) and not self._reads_results(expr)

    def _emit(self, step: Let | Require, expr: Expr) -> None:
        if self.known_on_entry(expr):
            self.segments[0].head.append(step)
            return
        if self._reads_results(expr):
            self.add_step(step)
        else:
            self.segments[-1].head.append(step)

    def _reads_results(self, expr: Expr) -> bool:
        return any(load.param in self._own for load in loads([expr]))

    def add_step(self, step: Step) -> None:
        """It runs after all the stages so far."""
        if self.segments[-1].stages or self.segments[-1].checks:
            self.segments.append(Segment())
        self.segments[-1].head.append(step)

    def provide(self, buffers: Iterable[Buffer], symbols: Iterable[Expr]) -> None:
        """Takes note of what the latest step has defined."""
        self._own.update(buffers)
        self._late.update(symbols)

    def defines(self, expr: Expr) -> bool:
        """Whether it has a symbol that means nothing outside this body."""
        return not (expr.symbols.isdisjoint(self._late) and expr.symbols.isdisjoint(self._named))

    def invoke(
        self, function: int, inputs: Sequence[Tensor], results: Sequence[tuple[str, Sequence[Expr | None]]]
    ) -> list[Tensor]:
        """Calls Python. Each result comes as its dtype and its shape, with None where only the call tells."""
        given = [(self.in_memory(x), tuple(map(self.canonical, x.shape))) for x in inputs]
        outputs, found = [], []
        for dtype, known in results:
            shape = tuple(E.symbol("s") if n is None else self.canonical(n) for n in known)
            outputs.append(Buffer(dtype, shape, "provided"))
            found += [symbol for symbol, n in zip(shape, known) if n is None]
        self.provide(outputs, found)
        self.add_step(Invoke(function, given, outputs, found))
        return [Tensor(buffer.shape, whole(buffer)) for buffer in outputs]

    def repeat(self, var: Expr, count: Expr, body: Builder, stop: Tensor | None) -> Expr:
        """Adds a loop, and returns the number of iterations that it makes."""
        flag = None if stop is None else body.copy(stop)  # taken before the updates
        body._kept.update([flag] if flag else [])
        flow = body.finish()
        iterations = count if flag is None else E.symbol("iterations", hint=E.estimate(count))
        self._late.update([iterations] if flag else [])
        self.add_step(
            LoopStep(var, count, flow, tuple(by_position(flow.outer)), whole(flag) if flag else None, iterations)
        )
        return iterations

    def store(self, buffer: Buffer, row: Expr, tensor: Tensor) -> None:
        """Fills one row of a buffer."""
        self.add("map", buffer[(row, *axes(buffer.shape[1:]))], tensor, is_piece=True)

    def name(self, scalar: Expr) -> Expr:
        """A symbol or constant for a scalar, which is then computed outside the kernels."""
        scalar = self.canonical(scalar)
        if scalar.op in ("const", "symbol"):
            return scalar
        if scalar not in self._names:
            named = E.symbol("s", scalar.dtype, E.estimate(scalar) or E.UNKNOWN_EXTENT, scalar.is_size)
            self._names[scalar] = named
            self._named.add(named)
            self._emit(Let(named, scalar), scalar)
            if not self.known_on_entry(scalar):
                self._late.add(named)
        return self.canonical(self._names[scalar])

    def as_extent(self, scalar: Expr) -> Expr:
        """An integer scalar as a polynomial in symbols."""
        terms = E.terms(self.canonical(scalar))
        return sum((E.product(map(self.name, atoms)) * k for atoms, k in terms.items()), E.ZERO)

    def require(self, condition: Expr, status: int) -> None:
        """A check on extents: everything built afterwards may rely on it."""
        condition = self.canonical(condition)
        if condition is E.FALSE:
            raise AlwaysFails(status)
        if condition in self._required:
            return
        self._required.add(condition)
        self._emit(Require(condition, status), condition)
        if condition.op == "eq" and condition.args[0].dtype == E.INDEX:
            self._unify(*map(self.as_extent, condition.args))

    def _unify(self, a: Expr, b: Expr) -> None:
        for name, value in sorted([(a, b), (b, a)], key=lambda sides: -sides[0].serial):
            no_later = name in self._late or self.known_on_entry(value)
            if name.op == "symbol" and name not in value.symbols and no_later:
                self._equal = {key: E.substitute(old, {name: value}) for key, old in self._equal.items()}
                self._equal[name] = value
                return

    def check(self, condition: Expr, status: int) -> None:
        """A check on data, which no memory access relies on."""
        if condition is E.TRUE:
            return
        if self.known_on_entry(condition):
            self._emit(Require(condition, status, on_data=True), condition)
        else:
            self.segments[-1].checks.append(Require(condition, status, on_data=True))

    def add(self, kind: Any, target: Expr, over: Tensor, **fields: Any) -> Tensor:
        """Adds a stage that runs over a tensor, and returns the buffer that it fills."""
        domain = domain_of([self.canonical(extent) for extent in over.shape])
        fixed = {axis(n): E.ZERO for n in range(len(over.shape)) if axis(n) not in domain} | self._equal
        (origin, iterations), index = over.source or (None, None), axes(over.shape) if kind == "map" else target.args
        place = None if iterations is None or kind == "write" else E.intern("place", E.INDEX, (*iterations, *index))
        stage = Stage(kind, target, over.value, domain, origin=origin, place=place, serves=self.serving, **fields)
        stage = replace(stage.substituted(fixed), reduced=stage.reduced & domain.keys())
        if kind != "write" and stage.combine and not stage.reduced:
            stage = replace(stage, kind="map", combine=None, value=E.cast(_sole_term(stage), stage.out.dtype))
        elif stage.combine == "dot":
            stage = stage.as_dot()
        if stage.out.size is not E.ZERO and not (stage.is_piece and E.ZERO in domain.values()):
            self.segments[-1].stages.append(stage)
        return Tensor(stage.out.shape, whole(stage.out))

    def temporary(self, dtype: str, shape: Sequence[Expr], innermost: int | None = None) -> Buffer:
        buffer = Buffer(dtype, tuple(map(self.canonical, shape)))
        if innermost is not None and innermost < len(shape) and buffer.shape[innermost] is not E.ONE:
            buffer.innermost = innermost if any(n is not E.ONE for n in buffer.shape[innermost + 1 :]) else None
        self._own.add(buffer)
        return buffer

    def copy(self, tensor: Tensor, innermost: int | None = None) -> Buffer:
        buffer = self.temporary(tensor.value.dtype, tensor.shape, innermost)
        self.add("map", whole(buffer), tensor)
        return buffer

    def take_over(self, tensor: Tensor) -> Buffer:
        """A copy to write into. It is a write of nothing, and so goes on in the original's storage if that is dead."""
        base = tensor.buffer
        if base is None or base.shape != tuple(map(self.canonical, tensor.shape)):
            return self.copy(tensor)
        buffer = self.temporary(base.dtype, base.shape)
        self.add("write", buffer[axis(0)], Tensor((E.ZERO,), E.const(0, base.dtype)), base=base)
        return buffer

    def contiguous_along(self, load: Expr, var: Expr, domain: dict[Expr, Expr]) -> Expr:
        """The same element, if need be in a transposed copy of what is read, made before loops that leave it alone."""
        buffer: Buffer = load.param
        moving = [n for n, i in enumerate(load.args) if var in i.symbols]
        if E.stride(offset_of(load), var) is E.ONE or len(load.args) != len(buffer.shape) or len(moving) != 1:
            return load
        maker = inner = self
        while inner.parent and inner.is_invariant(buffer):
            maker, inner = maker if inner.is_side else inner.parent, inner.parent
        maker = self if buffer in maker.changing else maker
        spans = []
        for i, extent in zip(load.args, buffer.shape):
            span = _reach(i, extent, domain)
            spans.append(span if maker is self or all(n.op == "const" for n in (*span, extent)) else (E.ZERO, extent))
        starts, shape = zip(*spans)
        part = Tensor(shape, buffer[[start + i for start, i in zip(starts, axes(shape))]])
        if (key := (part.value, shape, moving[0])) not in maker._transposed:
            maker._transposed[key] = maker.copy(part, moving[0])
        return maker._transposed[key][[i - start for i, start in zip(load.args, starts)]]

    def is_invariant(self, buffer: Buffer) -> bool:
        """Whether this builds the body of a loop, and a buffer is the same in every iteration."""
        return self.parent is not None and buffer not in self._own and buffer not in self.changing

    def in_memory(self, tensor: Tensor) -> Buffer:
        return tensor.buffer or self.copy(tensor)

    def materialized(self, tensor: Tensor) -> Tensor:
        """The same tensor, read from memory. An axis along which it does not vary takes no room."""
        if tensor.value.op in ("const", "symbol") or len(loads([tensor.value])) == tensor.value.cost == 1:
            return tensor
        varying = tuple(n if axis(k) in tensor.value.symbols else E.ONE for k, n in enumerate(tensor.shape))
        return replace(tensor, value=whole(self.copy(replace(tensor, shape=varying), tensor.minor_axis)))

    def _claim(self, tensor: Tensor) -> Buffer:
        buffer = tensor.buffer
        if buffer is None or buffer.role != "temporary" or buffer not in self._own or buffer in self._claimed:
            buffer = self.copy(tensor)
        self._claimed.add(buffer)
        return buffer

    def keep(self, tensor: Tensor) -> Buffer:
        """A buffer of this body's own, which is read after it."""
        buffer = tensor.buffer
        if buffer is None or buffer.role != "provided" or buffer not in self._own:
            buffer = self._claim(tensor)
        self._kept.add(buffer)
        return buffer

    def result(self, tensor: Tensor) -> None:
        buffer = self._claim(tensor)
        buffer.role, buffer.position = "result", len(self.results)
        self.results[buffer] = tuple(map(self.canonical, tensor.shape))

    def update(self, operand: Buffer, tensor: Tensor) -> None:
        if tensor.buffer is not operand and operand.size is not E.ZERO:
            self.updates[operand] = self._claim(tensor)

    def finish(self) -> Dataflow:
        """Drops the stages that nothing reads."""
        needed = {*self._claimed, *self._kept, *self.updates}
        for segment in reversed(self.segments):
            needed.update(buffer for check in segment.checks for buffer in buffers_of(check))
            stores = (stage for stage in segment.stages if stage.out not in self._own)
            segment.stages = with_sources(segment.stages, stores, needed)
            needed.update(buffer for stage in segment.stages for buffer in (stage.out, *stage.reads))
            needed.update(buffer for step in segment.head for buffer in buffers_of(step))
        outer, kept = frozenset(needed - self._own), frozenset(self._kept)
        return Dataflow(self.extents, self.segments, self.results, self.updates, outer, kept, self.may_fuse)


def _reach(index: Expr, extent: Expr, domain: dict[Expr, Expr]) -> tuple[Expr, Expr]:
    """Where an index starts and how many places it spans. That is the whole axis, unless it leaves most of it out."""
    length, moving = E.ONE, index.symbols & domain.keys()
    for var in moving:
        step = E.stride(index, var)
        if step is None or not (E.at_most(E.ONE, step) and E.at_most(E.ONE, domain[var])):
            return E.ZERO, extent
        length = length + step * (domain[var] - 1)
    if moving and 2 * E.estimate(length) > E.estimate(extent):
        return E.ZERO, extent
    return E.substitute(index, dict.fromkeys(moving, E.ZERO)), length


def _sole_term(stage: Stage) -> Expr:
    """What a stage that combines only one value comes to."""
    if stage.value.op != "pair":
        return stage.value
    a, b = stage.value.args
    return b if stage.combine == "affine" else a * b
