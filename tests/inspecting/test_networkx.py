"""Graphs for NetworkX."""

import networkx
import pytest

import symdl
import symdl.tensor as T


def test_a_function_as_a_networkx_graph():
    x, unused, w = T.dmatrix("x"), T.dscalar("unused"), symdl.shared(1.0, "w")
    total = symdl.scan(lambda row, h: T.tanh(h - row), x, T.zeros_like(x[0]))[0].sum()
    graph = symdl.to_networkx(symdl.function([x, unused], total, updates={w: w - total}, on_unused_input="ignore"))
    assert networkx.is_directed_acyclic_graph(graph)
    assert {name for _, name in graph.nodes(data="name")} >= {"x", "unused", "w"}
    ((old, new),) = graph.graph["updates"].items()
    assert {key: source for source, _, key in graph.in_edges(new, keys=True)} == {0: old, 1: graph.graph["outputs"][0]}
    (body,) = (body for _, body in graph.nodes(data="body") if body)
    assert {op for _, op in body.nodes(data="op")} == {"input", "sub", "tanh"}
    assert graph.nodes[new]["file"] == __file__


def test_an_operand_used_twice_has_two_edges():
    x = T.dscalar()
    assert list(symdl.to_networkx(x * x).edges) == [(0, 1, 0), (0, 1, 1)]
    with pytest.raises(TypeError, match="takes a variable"):
        symdl.to_networkx("x")
