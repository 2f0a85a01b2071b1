"""What a graph shows of short vectors, such as shapes, without being run."""

from __future__ import annotations

import numpy as np

from symdl.graph import Constant, Variable
from symdl.graph.primitives import After, Concat, DimShuffle, Gather, Map, Rebroadcast, Reshape, Size
from symdl.tensor.constants import constant_value, known_number
from symdl.tensor.conversion import is_float

_LONGEST = 64  # longer vectors are data rather than shapes
_DEEPEST = 12


def _known_index(n: Variable, depth: int) -> int | None:
    """A bound of a slice, which may depend on the length of the vector."""

    def with_length(x: Variable) -> Variable:
        is_length = isinstance(x.op, Size) and x.op.axis == 0
        length = known_length(x.inputs[0], depth - 1) if is_length else None
        return x if length is None else Constant(np.array(length))

    number = known_number(n, depth, with_length)
    return None if number is None else int(number)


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
    if not isinstance(x.op, Concat | Map | Rebroadcast | Reshape | Gather | After):
        return None
    sources = x.inputs if isinstance(x.op, Concat | Map) else x.inputs[:1]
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
        if x.op.selection.axes != ("range",):
            return None
        start, step, count = (_known_index(n, depth) for n in x.inputs[1:])
        if start is None or step is None or count is None:
            return None
        return [parts[0][start + step * n] for n in range(count)]
    return [element for part in parts for element in part]


def known_length(x: Variable, depth: int = _DEEPEST) -> int | None:
    if isinstance(x, Constant) and x.ndim:
        return len(x.data)
    if x.type.static_extents and x.type.shape[0] is not None:
        return x.type.shape[0]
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
