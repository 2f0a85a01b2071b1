"""Graphs for NetworkX."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from symdl.compile.base import Function
from symdl.errors import brief, refusal
from symdl.graph import Constant, Variable, toposort
from symdl.primitives import Loop
from symdl.shared_variables import SharedVariable

if TYPE_CHECKING:
    import networkx


def _graph(inputs: list[Variable], outputs: list[Variable], updates: dict[Any, Variable]) -> networkx.MultiDiGraph:
    import networkx

    order = toposort([*inputs, *outputs, *updates.values(), *updates])
    number = {x: n for n, x in enumerate(order)}
    graph = networkx.MultiDiGraph(
        outputs=[number[y] for y in outputs], updates={number[old]: number[new] for old, new in updates.items()}
    )
    for x, n in number.items():
        leaf = "constant" if isinstance(x, Constant) else "shared" if isinstance(x, SharedVariable) else "input"
        facts = {"name": x.name, "type": str(x.type), "file": x.origin.file, "line": x.origin.line}
        graph.add_node(n, op=x.op.name if x.op else leaf, variable=x, **facts)
        if isinstance(x.op, Loop):
            graph.nodes[n]["body"] = _graph(list(x.op.body.parameters), list(x.op.body.results), {})
        graph.add_edges_from((number[source], n, position, {}) for position, source in enumerate(x.inputs))
    return graph


@brief
def to_networkx(obj: Any) -> networkx.MultiDiGraph:
    """Variables as they were written, or a function as it was optimized. An edge's key is its operand's position."""
    if isinstance(obj, Function):
        computation, roots = obj.computation, obj.maker.fgraph.outputs
        count = len(computation.outputs)
        return _graph(list(computation.inputs), roots[:count], dict(zip(computation.updates, roots[count:])))
    variables = list(obj) if isinstance(obj, list | tuple) else [obj]
    if not all(isinstance(x, Variable) for x in variables):
        raise refusal(TypeError, "to_networkx takes a variable, a list of variables or a function")
    return _graph([], variables, {})
