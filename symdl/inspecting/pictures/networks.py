"""Graphs for NetworkX."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from symdl.compile.base import Function
from symdl.errors import filter_traceback
from symdl.graph import Constant, Variable, replace, toposort
from symdl.graph.primitives import Cond, Loop
from symdl.graph.shared_variables import SharedVariable
from symdl.inspecting.roots import outputs_and_updates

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
        elif isinstance(x.op, Cond):
            for key, body in zip(("then", "otherwise"), x.op.bodies):
                given = {old: old.type.placeholder(old.name) for old in body.parameters}
                graph.nodes[n][key] = _graph(list(given.values()), replace(body.results, given), {})
        graph.add_edges_from((number[source], n, position, {}) for position, source in enumerate(x.inputs))
    return graph


@filter_traceback
def to_networkx(obj: Any) -> networkx.MultiDiGraph:
    """Variables as they were written, or a function as it was optimized. An edge's key is its operand's position."""
    inputs = list(obj.computation.inputs) if isinstance(obj, Function) else []
    return _graph(inputs, *outputs_and_updates(obj, "to_networkx"))
