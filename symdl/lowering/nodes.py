"""Translates the primitives of an optimized graph into the stages that `codegen` fuses and compiles.

sum(exp(x.T), axis=1)
becomes
reduce add: t[i] = exp(x[j, i]), in which the view and the map are inlined
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from symdl.codegen.building.arranging import (
    LONGEST_INLINED_CONCAT,
    concatenated,
    put_at_even_steps,
    put_by_writing,
    put_in_own_rows,
    reshaped,
)
from symdl.codegen.building.builder import Builder, Source, Tensor
from symdl.codegen.building.layouts import with_layouts
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import DTYPES
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.stages import axes, axis, loads, pair, whole
from symdl.codegen.ir.statuses import WRONG_GUESS
from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.tensor.elementwise import and_, invert, or_, switch, xor
from symdl.tensor.indexing import slice_bound
from symdl.tensor.scalar_op import CAST

_MOST_INLINED_COST = 150  # keeps each expression, and so each substitution, small


def _is_cheap(tensor: Tensor) -> bool:
    """Whether computing a value again costs about as little as reading it back."""
    value = tensor.value
    reads = loads([value])
    whole_reads = sum(load.symbols == value.symbols for load in reads)
    return whole_reads <= 1 and value.cost <= (3 if reads and not whole_reads else 12)


def _may_wrap(value: Expr) -> bool:
    """Whether arithmetic on extents has outgrown anything that could be the size of an array."""
    terms = E.terms(value).items() if value.op == "poly" else ()
    return any(abs(k) >= 1 << 20 or any(atoms.count(atom) > 2 for atom in atoms) for atoms, k in terms if atoms)


def _common_shape(shapes: Sequence[Sequence[Expr]]) -> tuple[Expr, ...]:
    """The one that operands of one rank stretch to."""
    return tuple(next((n for n in lengths if n is not E.ONE), E.ONE) for lengths in zip(*shapes))


def _summands(value: Expr, combine: str, accumulator: str, summed: dict[Expr, Expr]) -> Expr:
    """What a reduction combines. Counts and positions that 32 bits hold exactly fill twice as many lanes in them."""
    if value.op == "select" and E.at_most(count := E.product(summed.values()), E.const(1 << 24)):
        condition, first, second = value.args
        if value.dtype == "float32" and (E.static(first), E.static(second)) == (1, 0):
            return value
        position = first.args[0] if first.op == "opaque" else first
        if combine == "minimum" and position in summed and second is count - 1:
            return E.select(condition, E.cast(position, "int32"), second.param)
    return E.cast(value, accumulator)


class Lowering:
    """The primitives that are only tensor work. `scopes` adds inputs, checks, loops and callbacks."""

    def __init__(self, builder: Builder, guesses: bool) -> None:
        self.builder, self.guesses = builder, guesses
        self.tensors: dict[Variable, Tensor] = {}
        self._slices: dict[tuple[Variable, int], dict[Expr, Tensor]] = {}  # what is put where along an axis
        self.uses: Counter[Variable] = Counter()

    def _leaf(self, x: Variable) -> Tensor:
        raise NotImplementedError

    def _source(self, node: Variable) -> Source:
        raise NotImplementedError

    def _canonical(self, shape: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple([self.builder.canonical(n) if n.symbols else n for n in shape])

    def _current(self, x: Variable) -> Tensor:
        if x not in self.tensors:
            self.tensors[x] = self._leaf(x)
        tensor = self.tensors[x]
        shape = self._canonical(tensor.shape)
        return tensor if shape == tensor.shape else replace(tensor, shape=shape)

    def _extent(self, n: Variable) -> Expr:
        return self.builder.as_extent(self._current(n).value)

    def _maybe_materialized(self, node: Variable, tensor: Tensor) -> Tensor:
        """Gives a value memory, or a name, where that beats computing it wherever it is used."""
        value, tensor = tensor.value, Tensor(tensor.shape, tensor.value, self._source(node))
        if not node.ndim and not E.is_float(node.dtype) and not value.has_loads:
            if value.dtype == E.INDEX:
                return replace(tensor, value=self.builder.as_extent(value))
            return tensor if value.cost <= _MOST_INLINED_COST else replace(tensor, value=self.builder.name(value))
        is_work = isinstance(node.op, P.Map | P.Gather | P.Contract | P.Scatter)
        is_shared = is_work and self.uses[node] > 1 and not _is_cheap(tensor)
        if value.cost > _MOST_INLINED_COST or is_shared or (is_work and not self.builder.may_fuse):
            return self.builder.materialized(tensor)
        return tensor

    def _repeated(self, x: Variable) -> Tensor:
        """A tensor whose elements are each about to be read many times."""
        tensor = self._current(x)
        varies = any(axis(n) in tensor.value.symbols for n in range(x.ndim))
        if varies and tensor.value.cost > 1:
            self.tensors[x] = tensor = self.builder.materialized(tensor)
        return tensor

    def _reduced(
        self,
        node: Variable,
        kind: str,
        shape: Sequence[Expr],
        over: Tensor,
        combine: str,
        summed: Sequence[int],
        innermost: int | None = None,
    ) -> Tensor:
        dtype = over.value.dtype if kind == "product" else node.dtype  # a register tile stores its totals as they are
        out = self.builder.temporary(dtype, shape, over.minor_axis if innermost is None else innermost)
        over = replace(over, source=self._source(node))
        return self.builder.add(kind, whole(out), over, combine=combine, reduced=frozenset(map(axis, summed)))

    def _lower(self, node: Variable) -> Tensor:
        first, *rest = node.inputs
        match node.op:
            case P.Map():
                return self._map(node, node.op)
            case P.Contract():
                return self._contract(node, node.op)
            case P.Gather(selection):
                return self._gather(first, selection, rest)
            case P.Scatter(selection, adds):
                return self._as_concat(node, selection) or self._scatter(node, selection, adds)
            case P.Concat(n):
                return concatenated(self.builder, [self._current(part) for part in node.inputs], n)
            case P.Iota():
                length = [self._extent(first)]
                return Tensor(tuple(length), axes(length)[0])
            case P.Reshape():
                return reshaped(self.builder, self._current(first), tuple(map(self._extent, rest)))
            case P.Broadcast():
                return self._broadcast(first, tuple(map(self._extent, rest)))
        x = self._current(first)
        match node.op:
            case P.Rebroadcast() | P.Barrier():
                return replace(x, value=x.at(axes(x.shape)))
            case P.DimShuffle(order):
                index = [axis(order.index(n)) if n in order else E.ZERO for n in range(first.ndim)]
                return Tensor(tuple(E.ONE if n is None else x.shape[n] for n in order), x.at(index))
            case P.Reduce(combine, summed, accumulator):
                shape = tuple(E.ONE if n in summed else extent for n, extent in enumerate(x.shape))
                terms = _summands(x.value, combine, accumulator, {axis(n): x.shape[n] for n in summed})
                return self._reduced(node, "reduce", shape, replace(x, value=terms), combine, summed)
            case P.Accumulate(combine, n):
                value = pair(x.value, self._current(rest[0]).value) if rest else x.value
                return self._reduced(node, "scan", x.shape, replace(x, value=value), combine, [n])
            case P.Size(n):
                return Tensor((), x.shape[n])
            case P.Window(n):
                count, step, size, dilation = map(self._extent, rest)
                shape = (*x.shape[:n], count, *x.shape[n + 1 :], size)
                *index, within = axes(shape)
                index[n] = index[n] * step + within * dilation
                return Tensor(shape, self._repeated(first).at(index))
            case P.SumTo():
                return self._sum_to(node, x, tuple(map(self._extent, rest)))
        raise NotImplementedError(f"{node.op} has no native form")

    def _map(self, node: Variable, op: P.Map) -> Tensor:
        operands = [self._current(x) for x in node.inputs]
        shape, args = _common_shape([operand.shape for operand in operands]), []
        for x, operand in zip(node.inputs, operands):
            is_stretched = operand.value.symbols and operand.shape.count(E.ONE) > shape.count(E.ONE)
            args.append((self._repeated(x) if is_stretched else operand).value)
        scalar = op.scalar
        if scalar is slice_bound and not node.ndim and self._guess_in_range(*args):
            return Tensor(shape, args[0])
        if args[-1].dtype == "bool" and scalar not in (and_, or_, xor, invert, switch, CAST):
            args = [E.cast(arg, "int8") for arg in args]
        if node.ndim:
            args = [E.opaque(arg) for arg in args]
        value = scalar.expression(args)
        return Tensor(shape, E.cast(E.opaque(value) if _may_wrap(value) else value, op.dtype))

    def _guess_in_range(self, bound: Expr, length: Expr, low: Expr) -> bool:
        """Supposes that a slice needs no clipping, so that x[i*b:(i+1)*b] is seen to have b rows."""
        in_range = (bound >= 0) & (bound <= length + low)
        if not self.guesses or bound.op == "const" or in_range is E.FALSE or not self.builder.known_on_entry(in_range):
            return False
        self.builder.require(in_range, WRONG_GUESS)
        return True

    def _broadcast(self, source: Variable, shape: tuple[Expr, ...]) -> Tensor:
        x = self._current(source)
        if x.shape != shape:
            x = self._repeated(source)
        moves = [
            E.ONE if old is new else self.builder.name(E.cast(E.apply("ne", old, 1), E.INDEX))
            for old, new in zip(x.shape, shape)
        ]
        return Tensor(shape, x.at([i * move for i, move in zip(axes(shape), moves)]))

    def _sum_to(self, node: Variable, x: Tensor, shape: tuple[Expr, ...]) -> Tensor:
        if x.shape == shape:
            return x
        # Each result is the sum of a window, which is one element long or else the whole axis.
        both = (*shape, *(old - new + 1 for old, new in zip(x.shape, shape)))
        index = [i + j for i, j in zip(axes(both), axes(both)[node.ndim :])]
        terms = Tensor(both, E.cast(x.at(index), DTYPES[node.dtype].accumulator))
        return self._reduced(node, "reduce", shape, terms, "add", range(node.ndim, len(both)))

    def _contract(self, node: Variable, op: P.Contract) -> Tensor:
        sides = list(zip(node.inputs, (op.left, op.right)))
        lengths = {name: n for x, names in reversed(sides) for name, n in zip(names, self._current(x).shape)}
        labels = [*op.out, *(name for name in op.left if name not in op.out)]
        shape = tuple(lengths[name] for name in labels)
        index = dict(zip(labels, axes(shape)))

        def factor(x: Variable, names: Sequence[int]) -> Expr:
            reused = any(lengths[name] is not E.ONE for name in labels if name not in names)
            if op.accumulator:
                narrow = self._current(x)
                wide = Tensor(narrow.shape, E.cast(narrow.value, op.accumulator))
                tensor = self.builder.materialized(wide) if reused else wide
            else:
                tensor = self._repeated(x) if reused else self._current(x)
            return tensor.at([index[name] for name in names])

        a, b = (factor(*side) for side in sides)
        if E.is_float(node.dtype) and all(n is E.ONE for n in shape[node.ndim :]):
            return Tensor(shape[: node.ndim], E.cast(a * b, node.dtype))
        innermost = None
        if self.builder.lanes > 1 and a.op == b.op == "load":
            windows = [index[names[-1]] if isinstance(x.op, P.Window) else None for x, names in sides]
            a, b, innermost = with_layouts(self.builder, shape, node.ndim, (a, b), windows)
        terms, summed = Tensor(shape, pair(a, b)), range(node.ndim, len(shape))
        total = self._reduced(node, "product", shape[: node.ndim], terms, "dot", summed, innermost)
        return replace(total, value=E.cast(total.value, node.dtype))

    def _select(
        self, x_shape: Sequence[Expr], selection: P.Selection, parameters: Sequence[Variable]
    ) -> tuple[tuple[Expr, ...], list[Expr]]:
        """The shape of a selection, and where each of its elements lies in the indexed tensor."""
        parts = selection.slices(parameters)
        sliced = [self._extent(own[2]) if own else x_shape[n] for n, own in parts.items()]
        arrays = {n: self._current(array) for n, array in selection.arrays(parameters).items()}
        indexed = _common_shape([array.shape for array in arrays.values()])
        shape = tuple(selection.arrange(sliced, indexed))
        position = list(axes(shape))
        among_arrays = [position.pop(selection.position) for _ in indexed]
        index = {
            n: self._extent(own[0]) + self._extent(own[1]) * i if own else i
            for (n, own), i in zip(parts.items(), position)
        }
        for n, array in arrays.items():
            i, length = array.at(among_arrays), x_shape[n]
            if i not in among_arrays or not E.at_most(indexed[among_arrays.index(i)], length):
                # Held in range, so that the check on it may come later.
                i = E.maximum(E.minimum(E.select(i < 0, i + length, i), length - 1), 0)
            index[n] = i
        return shape, [index[n] for n in range(len(x_shape))]

    def _gather(self, source: Variable, selection: P.Selection, parameters: Sequence[Variable]) -> Tensor:
        x = self._current(source)
        shape, index = self._select(x.shape, selection, parameters)
        if E.estimate(E.product(shape)) > E.estimate(x.size):
            x = self._repeated(source)
        return Tensor(shape, x.at(index))

    def _as_concat(self, node: Variable, selection: P.Selection) -> Tensor | None:
        """Slices that are put into zeros side by side until they fill them, as the gradients of slices are."""
        base, values, *parameters = node.inputs
        if "array" in selection.axes:
            return None
        x = self._current(base)
        shape, index = self._select(x.shape, selection, parameters)
        cut = [n for n, i in enumerate(axes(x.shape)) if index[n] is not i or shape[n] is not x.shape[n]]
        if len(cut) != 1:
            return None
        (joined,) = cut
        start = index[joined] - axes(shape)[joined]
        parts = {} if E.static(x.value) == 0 else self._slices.get((base, joined))
        if parts is None or start in parts or len(parts) > LONGEST_INLINED_CONCAT:
            return None
        if not start.symbols.isdisjoint(axes(shape)):
            return None
        parts = self._slices[node, joined] = parts | {start: replace(self._current(values), shape=shape)}
        in_order, end = list[Tensor](), E.ZERO
        while end in parts and len(in_order) < len(parts) and parts[end].shape[joined] is not E.ZERO:
            in_order.append(parts[end])
            end = end + parts[end].shape[joined]
        is_full = len(in_order) == len(parts) and end is x.shape[joined]
        return concatenated(self.builder, in_order, joined) if is_full else None

    def _scatter(self, node: Variable, selection: P.Selection, adds: bool) -> Tensor:
        x, values = map(self._current, node.inputs[:2])
        shape, index = self._select(x.shape, selection, node.inputs[2:])
        if x.value.op == "const" and (found := put_in_own_rows(x, values.value, shape, index, adds)):
            return found
        values = replace(values, shape=shape)
        is_padding = x.value.op == "const" and "array" not in selection.axes
        if is_padding and (found := put_at_even_steps(self.builder, x, values, index, adds)):
            return found
        return put_by_writing(self.builder, x, values, index, adds, self._source(node))
