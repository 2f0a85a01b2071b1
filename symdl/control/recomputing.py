"""Rematerialisation: a gradient computes a block's values again, so that they need not be kept for it.

    y = checkpoint(f)(x)  ->  the gradient of y reads f(barrier(x, g)), where g is the gradient that has reached y

The gradient only marks what it reads of the block. The copies are made last, so `givens` and `clone` reach both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from symdl.errors import filter_traceback, in_pass, user_error
from symdl.graph import Variable, depending_on, toposort
from symdl.graph import primitives as P
from symdl.graph.compound import flatten, tensors_in


@filter_traceback
def checkpoint(block: Callable[..., Any]) -> Callable[..., Any]:
    """`block`, whose gradient computes again what depends on its arguments, instead of keeping that in memory."""
    if not callable(block):
        raise user_error(TypeError, f"checkpoint takes a function or a layer, not a {type(block).__name__}")

    @filter_traceback
    def checkpointed(*given: Any, **options: Any) -> Any:
        arguments = {x: None for own in (*given, *options.values()) for x in tensors_in(own) if isinstance(x, Variable)}

        def called(y: Any) -> Any:
            """Each result has its own call, so that one is needed without the others."""
            if not isinstance(y, Variable) or y in arguments:
                return y
            read = [x for x in toposort([y], sources=lambda x: () if x in arguments else x.inputs) if x in arguments]
            return P.items(P.Call("checkpoint", len(read), policy="recompute")(*read, y))[0] if read else y

        results, rebuild = flatten(block(*given, **options))
        return rebuild(list(map(called, results)))

    return checkpointed


class Block:
    """The nodes between some arguments and some values."""

    def __init__(self, arguments: Sequence[Variable], values: Sequence[Variable]) -> None:
        self._arguments = tuple(arguments)
        self.nodes = depending_on(arguments, toposort(values, set(arguments))).difference(arguments)
        self._after: Sequence[Variable] | None = None
        self._marked: dict[Variable, Variable] = {}

    def _is_inside(self, x: Variable) -> bool:
        return x.dtype != "tuple" and P.operation_of(x) in self.nodes

    def mark_reads(self, readers: Collection[Variable], after: Sequence[Variable]) -> None:
        """Has new nodes of a gradient read copies. Those are to be computed `after` the values first given here."""
        self._after = after if self._after is None else self._after
        for reader in readers:
            for x in filter(self._is_inside, reader.inputs):
                if x not in self._marked:
                    self._marked[x] = P.Barrier(len(self._arguments))(x, *self._arguments, *self._after)
            reader.inputs = tuple(self._marked.get(x, x) for x in reader.inputs)


def with_recomputed(roots: Sequence[Variable]) -> list[Variable]:
    """Each barrier that names arguments becomes a copy of its value, computed from barriers on those."""
    done: dict[Variable, Variable] = {}
    blocks: dict[tuple[Variable, ...], dict[Variable, Variable]] = defaultdict(dict)
    for node in toposort(roots):
        done[node] = node.with_inputs([done[x] for x in node.inputs])
        if isinstance(node.op, P.Barrier) and node.op.arguments:
            value, *others = done[node].inputs
            arguments, after = others[: node.op.arguments], others[node.op.arguments :]
            if not (copies := blocks[tuple(others)]):
                with in_pass(node.origin):
                    copies |= {x: P.Barrier(0)(x, *after) for x in arguments}
            for x in toposort([value], copies):
                has_effect = isinstance(x.op, P.Callback) and x.op.has_effect
                copies[x] = x if has_effect else x.with_inputs([copies[source] for source in x.inputs])
            done[node] = copies[value]
    return [done[root] for root in roots]
