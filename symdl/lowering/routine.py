"""A routine, as the cache keeps it beside its machine code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symdl.errors import in_pass
from symdl.graph import Variable
from symdl.graph.primitives import External
from symdl.graph.types import TensorType
from symdl.tensor.external import ROUTINES


class StoredCall(NamedTuple):
    """A call of Python in the optimized graph, for a process that has only the graph as it was written."""

    source: int  # the number of a node there: one with the same callback, or else with the same origin
    external: tuple[str, dict[str, Any]] | None  # a library routine's name and options
    operands: list[tuple[str, tuple[bool, ...]]]  # their types

    @staticmethod
    def of(call: Variable, written: Mapping[Variable, int]) -> StoredCall:
        operands = [(x.dtype, x.broadcastable) for x in call.inputs]
        if not isinstance(call.op, External):  # a user's rule may bring one in, but then the graph is always rewritten
            return StoredCall(next((n for x, n in written.items() if x.op is call.op), 0), None, operands)
        source = next((n for x, n in written.items() if x.origin is call.origin), 0)
        return StoredCall(source, (call.op.name, call.op.keywords), operands)

    def restored(self, written: Sequence[Variable]) -> Variable:
        source = written[self.source]
        op: Any = source.op
        if self.external:
            name, options = self.external
            op = ROUTINES[name].with_options(**options)
        with in_pass(source.origin):
            return op(*(TensorType(*kind).placeholder() for kind in self.operands))


class Routine(NamedTuple):
    source: str
    constants: list[int | np.ndarray]  # a node's number, or a value that the optimizer computed
    results: list[tuple[str, int, int]]  # dtype, rank, and the shared variable that it replaces or -1
    written: list[int]  # the shared variables that are overwritten
    calls: list[StoredCall]
    is_long: bool
    repays_draft: bool
    launcher: str  # the Python that launches CUDA kernels
