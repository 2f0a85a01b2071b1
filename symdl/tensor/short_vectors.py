"""What a graph shows of short vectors, such as shapes, without being run."""

from __future__ import annotations

from symdl.graph import Constant, Variable
from symdl.graph.primitives import After, Concat, DimShuffle, Gather, Map, Rebroadcast, Reshape, Size
from symdl.tensor.conversion import constant_value, is_float

_LONGEST = 64  # longer vectors are data rather than shapes
_DEEPEST = 12


def _known_number(n: Variable, depth: int) -> int | None:
    if isinstance(n.op, Size) and n.inputs[0].ndim == 1:
        return known_length(n.inputs[0], depth - 1)
    if not isinstance(n.op, Map) or not depth or n.dtype != "int64":
        return constant_value(n)
    numbers = [_known_number(x, depth - 1) for x in n.inputs]
    return None if None in numbers or n.op.scalar.precondition else int(n.op.scalar.numpy(*numbers))


def known_elements(x: Variable, depth: int = _DEEPEST) -> list[Variable] | None:
    """The scalars that a vector is made of."""
    if x.ndim != 1 or depth <= 0:
        return None
    if isinstance(x, Constant):
        return [Constant(x.data[n, ...]) for n in range(len(x.data))] if len(x.data) <= _LONGEST else None
    if x.op == DimShuffle((None,)) and not x.inputs[0].ndim:
        return [x.inputs[0]]
    found = _from_inputs(x, depth - 1) if len(x.inputs) <= _LONGEST else None
    return [DimShuffle(())(x)] if found is None and x.broadcastable[0] else found


def _from_inputs(x: Variable, depth: int) -> list[Variable] | None:
    sources = (
        x.inputs
        if isinstance(x.op, Concat | Map)
        else x.inputs[:1]
        if isinstance(x.op, Rebroadcast | Reshape | Gather | After)
        else ()
    )
    parts = []
    for source in sources:
        if (part := known_elements(source, depth)) is None:
            return None
        parts.append(part)
    if isinstance(x.op, Map):
        length = max(map(len, parts))
        parts = [part * length if source.broadcastable[0] else part for part, source in zip(parts, sources)]
        return [x.op(*row) for row in zip(*parts)] if all(len(part) == length for part in parts) else None
    if isinstance(x.op, Gather) and x.op.selection.axes != ("whole",):
        numbers = [_known_number(n, depth) for n in x.inputs[1:]] if x.op.selection.axes == ("range",) else [None]
        start, step, length = (n or 0 for n in (*numbers, 0, 0)[:3])
        return None if None in numbers else [parts[0][start + step * n] for n in range(length)]
    return [element for part in parts for element in part] if parts else None


def known_length(x: Variable, depth: int = _DEEPEST) -> int | None:
    if isinstance(x, Constant) and x.ndim:
        return len(x.data)
    elements = known_elements(x, depth)
    return None if elements is None else len(elements)


def picked_element(n: Variable) -> Variable:
    """The scalar that `n` picks from a short vector of integers, as `x.shape[0]` does, or else `n`."""
    while isinstance(n.op, Gather) and n.op.selection.axes == ("array",) and not n.ndim and not is_float(n):
        elements, index = known_elements(n.inputs[0]), constant_value(n.inputs[1])
        if elements is None or index is None or not -len(elements) <= index < len(elements):
            break
        n = elements[index]
    return n
