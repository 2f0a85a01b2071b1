"""Reshapes, joins and changed copies of tensors: as index arithmetic where that is cheap, and otherwise as stages.

x.reshape(m, n)[i, j]          is  x[i * n + j]
zeros(9)[::2] = v, element i   is  v[i // 2] if i % 2 == 0 else 0
concatenate([a, b])            is  a buffer, with one piece for a and one for b
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from symdl.codegen.building.builder import Builder, Source, Tensor
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.stages import axes, axis, flat_offset, loads, offset_of, whole

LONGEST_INLINED_CONCAT = 8
_MOST_PADDING = 8  # times as many elements; beyond that, filling and writing is less work


def _matching_axes(old: Sequence[Expr], new: Sequence[Expr]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of long axes that have as many elements in one shape as in the other."""
    ours, theirs = ([n for n, extent in enumerate(shape) if extent is not E.ONE] for shape in (old, new))
    ends = {E.product(new[n] for n in theirs[:end]): end for end in range(1, len(theirs))}
    start = their_start = 0
    for end in range(1, len(ours)):
        if (their_end := ends.get(E.product(old[n] for n in ours[:end]), 0)) > their_start:
            yield ours[start:end], theirs[their_start:their_end]
            start, their_start = end, their_end
    yield ours[start:], theirs[their_start:]


def _flat_if_simpler(load: Expr, divisions: set[Expr]) -> Expr:
    cancels = not divisions.isdisjoint(E.walk(load.args)) and divisions.isdisjoint(E.walk([offset_of(load)]))
    return load.param[offset_of(load)] if cancels else load


def reshaped(builder: Builder, x: Tensor, shape: tuple[Expr, ...]) -> Tensor:
    """Splitting axes is index arithmetic. Merging them takes divisions, unless they lie in order in memory."""
    if x.value.symbols.isdisjoint(map(axis, range(len(x.shape)))):
        return Tensor(shape, x.value)
    index, merged = [E.ZERO] * len(x.shape), []
    for old, new in _matching_axes(x.shape, shape):
        place = flat_offset([shape[n] for n in new], [axis(n) for n in new])
        for n in reversed(old[1:]):
            outer = E.apply("quot", place, E.maximum(x.shape[n], 1))
            place, index[n] = outer, place - outer * E.grouped(x.shape[n])
        if old:
            index[old[0]] = place
        if len(old) > 1:
            merged += old
    value = x.at(index)
    if merged:
        divisions = {e for e in E.walk(index) if e.op == "quot"}
        value = E.rewrite(value, lambda e: _flat_if_simpler(e, divisions) if e.op == "load" else e)
        if not divisions.isdisjoint(E.walk([value])) and not builder.may_divide(x, merged):
            value = builder.in_memory(x)[flat_offset(shape, axes(shape))]
    return Tensor(shape, value)


def concatenated(builder: Builder, parts: Sequence[Tensor], joined: int) -> Tensor:
    starts = [E.ZERO]
    for part in parts:
        starts.append(starts[-1] + part.shape[joined])
    shape = (*parts[0].shape[:joined], starts[-1], *parts[0].shape[joined + 1 :])
    if len(parts) == 1 or (len(parts) <= LONGEST_INLINED_CONCAT and all(part.size is E.ONE for part in parts)):
        value = parts[-1].value
        for part, start in zip(parts[:-1], starts):
            value = E.select(E.apply("eq", axis(joined), start), part.value, value)
        return Tensor(shape, value)
    out = builder.temporary(parts[0].value.dtype, shape, parts[0].minor_axis)
    for part, start in zip(parts, starts):
        index = [i + start if n == joined else i for n, i in enumerate(axes(part.shape))]
        builder.add("map", out[index], part, is_piece=True)
    return Tensor(shape, whole(out))


def _changed_where(x: Tensor, hit: Expr, value: Expr, adds: bool) -> Tensor:
    return Tensor(x.shape, E.select(hit, x.value + value if adds else value, x.value))


def put_in_own_rows(x: Tensor, value: Expr, shape: Sequence[Expr], index: Sequence[Expr], adds: bool) -> Tensor | None:
    """Values that each have rows of a constant to themselves, as with one label for each example."""
    own = [i for i in axes(shape) if i is not E.ZERO]
    if not all(i in index and x.shape[index.index(i)] is shape[axes(shape).index(i)] for i in own):
        return None
    back = {i: axis(index.index(i)) for i in own}
    hit = E.TRUE
    for i, wanted in zip(axes(x.shape), index):
        hit = hit & E.apply("eq", i, E.substitute(wanted, back))
    return _changed_where(x, hit, E.substitute(value, back), adds)


def put_at_even_steps(builder: Builder, x: Tensor, values: Tensor, index: Sequence[Expr], adds: bool) -> Tensor | None:
    """Values put at even steps into a constant. A comparison tells each element whether it has one."""
    place, hit = list(axes(x.shape)), E.TRUE
    moved = [n for n, i in enumerate(index) if i is not place[n] or values.shape[n] is not x.shape[n]]
    if not builder.may_divide(values, moved) or E.estimate(x.size) > _MOST_PADDING * E.estimate(values.size):
        return None
    for n in moved:
        start = E.substitute(index[n], {axis(n): E.ZERO})
        step = E.substitute(index[n], {axis(n): E.ONE}) - start if axis(n) in index[n].symbols else E.ONE
        if not (E.at_most(E.ONE, step) and E.at_most(E.ONE, values.shape[n]) and start.is_size):
            return None
        nearest = E.minimum(E.maximum(place[n] - start, 0) // step, values.shape[n] - 1)
        place[n], hit = nearest, hit & E.apply("eq", start + nearest * step, place[n])
    return _changed_where(x, hit, values.at(place), adds)


def put_by_writing(
    builder: Builder, x: Tensor, values: Tensor, index: Sequence[Expr], adds: bool, source: Source
) -> Tensor:
    """Any values, put into any tensor by a stage of their own."""
    minor = x.minor_axis
    if x.value.op == "const" and values.minor_axis is not None and axis(values.minor_axis) in index:
        minor = index.index(axis(values.minor_axis))
    base = builder.in_memory(x) if minor is None else builder.copy(x, minor)
    if any(load.param is base for load in loads([values.value])):
        values = Tensor(values.shape, whole(builder.copy(values)))  # or the base could not be overwritten
    out = builder.temporary(base.dtype, x.shape, minor)
    return builder.add("write", out[index], replace(values, source=source), combine="add" if adds else None, base=base)
