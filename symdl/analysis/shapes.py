"""The extents of any variable, as scalars computed from the extents of the graph's inputs."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence

from symdl.errors import in_pass
from symdl.graph import Constant, Variable, reachable, toposort
from symdl.graph import primitives as P
from symdl.tensor import add, switch
from symdl.tensor.correlation import count_windows
from symdl.tensor.layout import index_constant
from symdl.tensor.short_vectors import picked_element

Shape = Sequence[Variable]


def declared_shapes(call: Variable) -> Sequence[Shape | None]:
    """Of the results of an `External` or a `Callback`, where they are known before it runs."""
    op = call.op
    assert isinstance(op, P.PythonCall)
    if isinstance(op, P.Callback):
        return [None] * len(op.gives)
    with in_pass(call.origin):
        return op.routine.extents(*call.inputs, **op.keywords)


def is_opaque(x: Variable) -> bool:
    """Whether the extents of a variable are known only once it has a value."""
    if isinstance(x.op, P.Item) and isinstance(x.inputs[0].op, P.PythonCall):
        return declared_shapes(x.inputs[0])[x.op.index] is None
    return x.op is None or (isinstance(x.op, P.Item) and isinstance(x.inputs[0].op, P.Cond))


def is_given_extent(n: Variable) -> bool:
    """Whether this is an extent of an input, which needs none of its data."""
    return isinstance(n.op, P.Size) and n.inputs[0].op is None


def are_harmless(lengths: Sequence[Variable], known: Container[Variable] = ()) -> bool:
    """Whether some extents are plain arithmetic that cannot fail, so that computing them in vain does no harm."""
    return all(
        x.op is None
        or isinstance(x.op, P.Size)
        or (isinstance(x.op, P.Map) and not x.ndim and not x.op.scalar.precondition)
        for x in toposort(lengths, known)
    )


def _agreed(lengths: Sequence[Variable]) -> Variable:
    """The most telling of some extents that are checked to be equal."""
    for n in lengths:
        if isinstance(n, Constant):
            return n
    return lengths[0]


class Shapes:
    """`shapes[x]` is the shape of x. Extents that an operation passes on, and equal constants, are one object.

    Those of the variables that are `given` are read off them, as an input's are.
    """

    def __init__(self, given: Container[Variable] = ()) -> None:
        self._given = given
        self._known: dict[Variable, Shape] = {}
        self._constant = functools.cache(index_constant)
        self.one = self._constant(1)

    def __getitem__(self, x: Variable) -> Shape:
        if x not in self._known:
            for node in toposort([x], self._known, lambda y: () if y in self._given else y.inputs):
                if not node.ndim:
                    self._known[node] = []
                    continue
                with in_pass(node.origin):
                    shape = self._infer(node)
                self._known[node] = [self.one if flag else n for flag, n in zip(node.broadcastable, shape, strict=True)]
        return self._known[x]

    def resolve(self, n: Variable) -> Variable:
        """An extent, seen through the tensor that it was read off."""
        n = picked_element(n)
        if isinstance(n, Constant):
            return self._constant(n.data.item())
        return self[n.inputs[0]][n.op.axis] if isinstance(n.op, P.Size) else n

    def broadcast(self, inputs: Sequence[Variable]) -> Shape:
        """The shape that operands of one rank agree on."""
        spanning = [x for x in inputs if not all(x.broadcastable)]
        if len(spanning) == 1:
            return self[spanning[0]]
        axes = zip(*(zip(self[x], x.broadcastable) for x in inputs))
        return [_agreed([n for n, flag in axis if not flag] or [self.one]) for axis in axes]

    def _of_choice(self, test: Variable, then: Variable, otherwise: Variable) -> Shape:
        """An extent is lazy too, unless it is harmless or comes from an earlier choice that both sides read."""

        def read_by(side: Variable) -> set[Variable]:
            return reachable([side], lambda x: () if isinstance(x.op, P.IfElse | P.Size) else x.inputs)

        pairs, known = list(zip(self[then], self[otherwise])), set[Variable]()
        if not all(a is b or are_harmless([a, b]) for a, b in pairs):
            common = read_by(then) & read_by(otherwise)
            known = {n for x in common if isinstance(x.op, P.IfElse) and x in self._known for n in self[x]}
        return [a if a is b else (switch if are_harmless([a, b], known) else P.IfElse())(test, a, b) for a, b in pairs]

    def _of_loop(self, loop: Variable, op: P.Loop, index: int) -> Shape:
        most, *operands = loop.inputs
        _, initial, _ = op.split(operands)
        count = P.Item(0)(loop) if op.stops else self.resolve(most)
        finals = [self[x] for x in initial]
        histories = [[count, *shape] for shape in finals]
        outputs = [[count, *(self.resolve(loop.inputs[n]) for n in own)] for own in op.row_extents]
        return [(), *finals, *histories, *outputs][index]

    def _infer(self, node: Variable) -> Shape:
        if is_opaque(node) or node in self._given:
            known = node.data.shape if isinstance(node, Constant) else node.type.shape
            return [P.Size(axis)(node) if n is None else self._constant(n) for axis, n in enumerate(known)]
        x, *rest = node.inputs
        match node.op:
            case P.Map():
                return self.broadcast(node.inputs)
            case P.DimShuffle(order):
                return [self.one if axis is None else self[x][axis] for axis in order]
            case P.Reshape() | P.Broadcast() | P.SumTo():
                return [self.resolve(n) for n in rest]
            case P.Iota():
                return [self.resolve(x)]
            case P.Contract(left, right, out):
                labelled = [*zip(left, self[x]), *zip(right, self[rest[0]])]
                return [_agreed([n for own, n in labelled if own == label]) for label in out]
            case P.Gather(selection):
                sliced = [
                    self.resolve(own[2]) if own else self[x][axis] for axis, own in selection.slices(rest).items()
                ]
                return selection.arrange(sliced, self.broadcast(list(selection.arrays(rest).values())))
            case P.Window(axis):
                return [*self[x][:axis], self.resolve(rest[0]), *self[x][axis + 1 :], self.resolve(rest[2])]
            case P.Correlate(strides, dilations):
                counts = map(count_windows, self[x][3:], strides, self[rest[0]][3:], dilations)
                return [*self[x][:2], self[rest[0]][1], *counts]
            case P.IfElse():
                return self._of_choice(*node.inputs)
            case P.Item() if (value := P.called_value(node)) is not None:
                return self[value]
            case P.Item(index) if isinstance(x.op, P.Loop):
                return self._of_loop(x, x.op, index)
            case P.Item(index) if isinstance(x.op, P.External):
                return [self.resolve(n) for n in declared_shapes(x)[index] or ()]
            case P.After():  # a loop has to run for its number of iterations
                return [node.op(n, *rest) if isinstance(n.op, P.Item) else n for n in self[x]]
            case P.Concat(axis):
                total = functools.reduce(add, (self[part][axis] for part in node.inputs))
                others = list(map(_agreed, zip(*(self[part] for part in node.inputs))))
                return [*others[:axis], total, *others[axis + 1 :]]
        return self[x]  # but for the axes that its type marks as broadcastable


def needing_no_tensor(order: Sequence[Variable]) -> set[Variable]:
    """The variables that follow from extents and scalars alone."""
    found: set[Variable] = set()
    for node in order:
        if is_given_extent(node) or (not node.ndim and node.dtype != "tuple" and found.issuperset(node.inputs)):
            found.add(node)
    return found
