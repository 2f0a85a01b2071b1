"""Carries gradients from results back to what they were computed from."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from symdl import tensor as T
from symdl.configuration import config
from symdl.control.conditions import Branches, any_of, common_prefix
from symdl.control.recomputing import Block
from symdl.errors import NullTypeGradError, Origin, in_pass, user_error
from symdl.graph import Variable, replace, scope, toposort
from symdl.graph import primitives as P
from symdl.graph.garbage import without_collections
from symdl.graph.types import NullType
from symdl.rewrite import stabilize
from symdl.tensor.conversion import common_dtype, is_float
from symdl.tensor.layout import broadcast_like
from symdl.tensor.scalar_op import ScalarOp, as_dtype
from symdl.transforms.loop_gradient import Pulled, Seeds, loop_pullback
from symdl.transforms.pullbacks import differentiable_inputs, pullback, unbroadcast_to


class _Cotangent(NamedTuple):
    """A gradient that is exactly zero where `mask` is false, whatever `value` holds there.

    It is also zero, and `value` must not even be computed, unless all its `branches` are taken.
    """

    value: Variable
    mask: Variable | None = None
    has_zeros: bool = False  # whether `value` has the mask's zeros already
    branches: Branches = ()

    def masked(self) -> Variable:
        return self.value if self.mask is None or self.has_zeros else T.switch(self.mask, self.value, 0)


def _outside(parts: Sequence[_Cotangent], around: Branches, x: Variable) -> list[_Cotangent]:
    """Parts of the gradient of `x` that rely only on the branches `around`. Those of one branch are summed in it."""
    terms: dict[Branches, list[Variable]] = defaultdict(list)
    for part in parts:
        if len(part.branches) > len(around):
            terms[part.branches].append(part.masked())
    while deepest := [way for way in terms if len(way) > len(around)]:
        *outer, (condition, _) = max(deepest, key=len)
        sides = [terms.pop((*outer, (condition, is_true)), []) for is_true in (True, False)]
        dtype = common_dtype([*sides[0], *sides[1]])  # that of `x`, unless that is an integer
        sums = [functools.reduce(T.add, own) if own else T.zeros_like(x, dtype) for own in sides]
        sums = [like_gradient_of(as_dtype(total, dtype), x) for total in sums]
        terms[tuple(outer)].append(P.IfElse()(condition, *sums))
    own = [part for part in parts if len(part.branches) == len(around)]
    return own + [_Cotangent(value, branches=around) for value in terms[around]]


def _is_input(x: Variable) -> bool:
    return x.op is None or (isinstance(x.op, P.DimShuffle) and x.inputs[0].op is None)


def _total(parts: Sequence[_Cotangent], x: Variable) -> _Cotangent:
    ways = [part.branches for part in parts]
    prefix = common_prefix(ways)
    parts = _outside(parts, prefix, x)
    branches = prefix if _is_input(x) else any_of(ways)  # `x` itself may never be computed
    masks = list(dict.fromkeys(part.mask for part in parts))
    if len(masks) == 1:
        total = functools.reduce(T.add, (part.value for part in parts))
        return _Cotangent(total, masks[0], all(part.has_zeros for part in parts), branches)
    total = functools.reduce(T.add, (part.masked() for part in parts))
    return _Cotangent(total, None if None in masks else T.or_(*masks), True, branches)


def _through_map(node: Variable, scalar: ScalarOp, g: _Cotangent) -> Iterator[tuple[Variable, _Cotangent]]:
    factors = scalar.derivative(*node.inputs, node) if scalar.derivative else ()
    for x, factor in zip(node.inputs, factors if isinstance(factors, tuple) else [factors]):
        if isinstance(factor, Variable) and factor.dtype == "bool":
            part = _Cotangent(g.value, factor if g.mask is None else g.mask & factor)
        elif factor == 0:
            continue
        elif factor == 1 or factor == -1:
            part = _Cotangent(g.value if factor == 1 else -g.value, g.mask, g.has_zeros)
        else:
            part = _Cotangent(g.value * factor, g.mask)
        if x.broadcastable != node.broadcastable:
            stretched = [n for n, flag in enumerate(x.broadcastable) if flag]
            mask = None if part.mask is None else T.any(part.mask, stretched, keepdims=True)
            part = _Cotangent(unbroadcast_to(part.masked(), x), mask, has_zeros=True)
        yield x, part


def _masked(node: Variable, mask: Variable, values: Sequence[Variable]) -> list[_Cotangent]:
    """The gradient of each input, with the mask of its elements that reach a selected one of the result."""
    match node.op:
        case P.After() | P.WriteState() | P.Barrier():
            return [_Cotangent(values[0], mask, has_zeros=True)]
        case P.Reshape() | P.DimShuffle() | P.Rebroadcast() if all(mask.broadcastable):
            return [_all_or_none(mask, node.inputs[0], values[0])._replace(has_zeros=True)]
        case P.View() | P.Concat() | P.Scatter():  # it moves as the elements do
            reached = pullback(node, broadcast_like(as_dtype(mask, node.dtype), node))
            return [_Cotangent(value, T.neq(count, 0), has_zeros=True) for value, count in zip(values, reached)]
        case P.Reduce(combine):  # it stretches over the terms
            return [_Cotangent(values[0], mask, has_zeros=combine == "add")]
        case P.Composite(axes):
            return [_Cotangent(values[0], T.any(mask, axes, keepdims=True))]
    is_one = all(mask.broadcastable)
    return [_all_or_none(mask, x, g) if is_one else _Cotangent(g) for x, g in zip(node.inputs, values)]


def _all_or_none(mask: Variable, x: Variable, value: Variable, own: Variable | None = None) -> _Cotangent:
    """A mask of one element holds for any operation."""
    mask = T.dimshuffle(mask, ["x"] * x.ndim)
    return _Cotangent(value, mask if own is None else mask & own)


def _through(node: Variable, g: _Cotangent) -> Iterable[tuple[Variable, _Cotangent]]:
    """The branches of each part come on top of those of `g`."""
    if isinstance(node.op, P.Map):
        return _through_map(node, node.op.scalar, g)
    if isinstance(node.op, P.IfElse):
        return [(x, g._replace(branches=((node.inputs[0], side),))) for x, side in zip(node.inputs[1:], (True, False))]
    values = pullback(node, g.masked())
    if g.mask is None:
        return zip(node.inputs, map(_Cotangent, values))
    return zip(node.inputs, _masked(node, g.mask, values))


def _through_loop(
    node: Variable, gradients: Sequence[Variable | None], wanted: Sequence[bool]
) -> Iterator[tuple[Variable, _Cotangent]]:
    for x, part in zip(node.inputs[1:], loop_pullback(node, gradients, wanted, stable_gradients)):
        if part is not None:
            mask = None if part.mask is None else T.shape_padleft(part.mask, x.ndim - part.mask.ndim)
            yield x, _Cotangent(part.gradient, mask, has_zeros=True)


def _through_several(
    node: Variable, gradients: Sequence[Variable | None], wanted: Sequence[bool]
) -> Iterable[tuple[Variable, _Cotangent]]:
    sources = differentiable_inputs(node)
    if isinstance(node.op, P.Loop):
        return _through_loop(node, gradients, wanted) if any(wanted) else ()
    if isinstance(node.op, P.External) and node.op.routine.gradient:
        parts = node.op.routine.gradient(node.inputs, P.items(node), gradients, **node.op.keywords)
    elif isinstance(node.op, P.Callback) and node.op.gradient:
        parts = node.op.gradient(node.inputs, P.items(node), gradients)
    elif isinstance(node.op, P.Call) and node.op.gradient:
        parts = node.op.gradient(node.op.split(node.inputs)[0], P.items(node), gradients)
    elif any(wanted):
        raise user_error(NullTypeGradError, f"{node.op and node.op.name} has no gradient", node.origin)
    else:
        return ()
    return ((x, _Cotangent(T.as_tensor_variable(part))) for x, part in zip(sources, parts) if part is not None)


def like_gradient_of(g: Variable, x: Variable) -> Variable:
    """`g` with the type that the gradient of `x` has."""
    return T.patternbroadcast(as_dtype(g, x.dtype) if is_float(x) else g, x.broadcastable)


class _Backpropagation:
    def __init__(
        self, order: Sequence[Variable], wrt: set[Variable], fixed: set[Variable], blocks: Sequence[Block]
    ) -> None:
        self.blocks = {x: block for block in blocks for x in block.nodes}  # the outermost come last
        self.wrt, self.fixed, self.useful = wrt, fixed, set(wrt)
        for node in order:
            if node not in fixed and not self.useful.isdisjoint(differentiable_inputs(node)):
                self.useful.add(node)
        self.arriving: dict[Variable, list[_Cotangent]] = defaultdict(list)
        self.of_items: dict[Variable, list[tuple[Variable, _Cotangent]]] = defaultdict(list)
        self.found: dict[Variable, Pulled] = {}

    def _send(self, parts: Iterable[tuple[Variable, _Cotangent]], branches: Branches) -> None:
        for x, part in parts:
            if x in self.useful:
                mask = part.mask
                if mask is not None and any(a > b for a, b in zip(x.broadcastable, mask.broadcastable)):
                    mask = T.addbroadcast(mask, *(n for n, flag in enumerate(x.broadcastable) if flag))
                self.arriving[x].append(
                    _Cotangent(like_gradient_of(part.value, x), mask, part.has_zeros, branches + part.branches)
                )

    def _visit_several(self, node: Variable) -> None:
        parts = self.of_items.pop(node)
        ways = [g.branches for _, g in parts]
        parts = [(item, _outside([g], common_prefix(ways), item)[0]) for item, g in parts]
        gradients: list[Variable | None] = [None] * len(P.items(node))
        for item, g in parts:
            assert isinstance(item.op, P.Item)
            value, earlier = g.masked(), gradients[item.op.index]
            gradients[item.op.index] = value if earlier is None else earlier + value
        wanted = [x in self.useful and is_float(x) for x in differentiable_inputs(node)]
        pulled = _through_several(node, gradients, wanted)
        masks = [g.mask for _, g in parts]
        if all(mask is not None and all(mask.broadcastable) for mask in masks):
            is_selected = functools.reduce(T.or_, (T.dimshuffle(mask, ()) for mask in masks))
            pulled = [(x, _all_or_none(is_selected, x, g.value, g.mask)) for x, g in pulled]
        self._send(pulled, any_of(ways))  # `node` itself may never be computed

    def visit(self, node: Variable) -> None:
        parts = self.arriving.pop(node)
        g = _total(parts, node) if parts else None
        if node in self.wrt:
            dtype = node.dtype if is_float(node) else config.floatX
            (whole,) = _outside([g], (), node) if g else [_Cotangent(T.zeros_like(node, dtype))]
            self.found[node] = Pulled(whole.masked(), whole.mask)
        sources = () if node in self.fixed else differentiable_inputs(node)
        for x in sources:
            self.arriving.setdefault(x, [])  # connected, even if its gradient is zero
        if node not in self.blocks:
            self._pass_on(node, g, sources)
            return
        with scope() as built:
            self._pass_on(node, g, sources)
        self.blocks[node].mark_reads(built, [g.value] if g and not g.branches else [])

    def _pass_on(self, node: Variable, g: _Cotangent | None, sources: Sequence[Variable]) -> None:
        if node in self.of_items:
            self._visit_several(node)
        elif g and sources and is_float(node) and isinstance(node.op, P.Item):
            self.of_items[sources[0]].append((node, g))
        elif g and sources and is_float(node):
            self._send(_through(node, g), g.branches)


def _of_gradient(node: Variable) -> Origin:
    file, line, earlier = node.origin
    return Origin(file, line, earlier or (node.op.name if node.op else ""))


def _backpropagate(
    seeds: Seeds, wrt: set[Variable], fixed: set[Variable], blocks: Sequence[Block]
) -> dict[Variable, Pulled]:
    """The gradient of each variable in `wrt` that the seeded ones depend on."""
    order = toposort(x for x, _ in seeds)
    state = _Backpropagation(order, wrt, fixed, blocks)
    for x, seed in seeds:
        state.arriving[x].append(_Cotangent(seed))
    for node in reversed(order):
        if node in state.arriving and node in state.useful:
            with in_pass(_of_gradient(node)):
                state.visit(node)
    return state.found


@without_collections()
def stable_gradients(seeds: Seeds, wrt: Sequence[Variable], fixed: Sequence[Variable] = ()) -> dict[Variable, Pulled]:
    """The stable form is differentiated, but the result refers to the user's variables, as givens need."""
    stable, originals = stabilize([x for x, _ in seeds], [*wrt, *fixed])
    calls = [x for x in toposort(x for x, _ in seeds) if isinstance(x.op, P.Call) and x.op.policy == "recompute"]
    blocks = [Block(*x.op.split([stable[source] for source in x.inputs])) for x in calls]  # type: ignore[union-attr]
    seeds = [(stable[x], g) for x, g in seeds]
    found = _backpropagate(seeds, {stable[x] for x in wrt}, {stable[x] for x in fixed}, blocks)
    for node in toposort((own.gradient for own in found.values()), originals):
        if isinstance(node.type, NullType):
            raise user_error(NullTypeGradError, node.type.why_null, node.origin)
    parts = [part for own in found.values() for part in own if part is not None]
    swapped: dict[Variable | None, Variable] = dict(zip(parts, replace(parts, originals)))
    return {x: Pulled(swapped[own.gradient], swapped.get(own.mask)) for x in wrt if (own := found.get(stable[x]))}
