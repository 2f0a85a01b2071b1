"""Rematerialisation: a gradient computes a block's values again, so that they need not be kept for it.

y = checkpoint(f)(x)  ->  the gradient of y reads f(barrier(x, g)), where g is the gradient that has reached y
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
        arguments = [x for value in (*given, *options.values()) for x in tensors_in(value) if isinstance(x, Variable)]
        results, rebuild = flatten(block(*given, **options))
        made = [y for y in results if isinstance(y, Variable) and y.op is not None and y not in set(arguments)]
        call = P.Call("checkpoint", len(arguments), policy="recompute")(*arguments, *made)
        called = dict(zip(made, P.items(call)))
        return rebuild([called.get(y, y) if isinstance(y, Variable) else y for y in results])

    return checkpointed


class Block:
    """The nodes between some arguments and some values."""

    def __init__(self, arguments: Sequence[Variable], values: Sequence[Variable]) -> None:
        self._arguments = dict.fromkeys(arguments)
        order = toposort(values, self._arguments)
        inside = depending_on(arguments, order)
        self.nodes = [x for x in order if x in inside]
        self._copies: dict[Variable, Variable] = {}
        self.originals: dict[Variable, Variable] = {}

    def copy_of(self, node: Variable, after: Sequence[Variable]) -> Variable:
        """The first time, all are copied, to be computed `after` some values. Effects and writes stay single."""
        if not self._copies:
            with in_pass(node.origin):
                self._copies = {x: P.Barrier()(x, *after) for x in self._arguments}
            for x in self.nodes:
                has_effect = isinstance(x.op, P.WriteState) or (isinstance(x.op, P.Callback) and x.op.has_effect)
                self._copies[x] = x if has_effect else x.with_inputs([self._copies.get(y, y) for y in x.inputs])
            self.originals = {copy: x for x, copy in self._copies.items()}
        return self._copies[node]
