"""Backpropagation on e = (a + b) * (b + 1): by hand, one edge of the graph at a time, and then by `grad`."""

import pygraphviz

import symdl
import symdl.tensor as T

FORMULAS = {"a": "a", "b": "b", "c": "c = a + b", "d": "d = b + 1", "e": "e = c * d"}
EDGES = [("c", "e"), ("d", "e"), ("a", "c"), ("b", "c"), ("b", "d")]  # from the output back to the inputs


def draw(values, slopes, derivatives):
    graph = pygraphviz.AGraph(directed=True, rankdir="BT", nodesep=0.9)
    graph.node_attr.update(shape="box", style="rounded,filled", fillcolor="aliceblue", fontname="sans-serif")
    graph.edge_attr.update(fontname="sans-serif", fontcolor="firebrick")
    for name, formula in FORMULAS.items():
        backward = f'<font color="firebrick">de/d{name} = {derivatives[name]:g}</font>'
        graph.add_node(name, label=f"<{formula} = {values[name]:g}<br/>{backward}>")
    for (source, target), slope in slopes.items():
        graph.add_edge(source, target, label=f"  d{target}/d{source} = {slope:g}")
    graph.draw("backpropagation.png", prog="dot")
    print("saved backpropagation.png")


def main(at=(2, 1)):
    a, b = T.scalar("a"), T.scalar("b")
    c, d = a + b, b + 1
    e = c * d
    nodes = {"a": a, "b": b, "c": c, "d": d, "e": e}

    def evaluate(expressions):
        results = symdl.function([a, b], list(expressions.values()), on_unused_input="ignore")(*at)
        return dict(zip(expressions, map(float, results)))

    # Forward: the value of each node, and how fast it changes with each node that feeds it.
    values = evaluate(nodes)
    slopes = evaluate({(source, target): T.grad(nodes[target], nodes[source]) for source, target in EDGES})

    # Backward: the chain rule multiplies along a path, and adds where paths meet, as they do at b.
    by_hand = {"a": 0.0, "b": 0.0, "c": 0.0, "d": 0.0, "e": 1.0}
    for source, target in EDGES:
        by_hand[source] += by_hand[target] * slopes[source, target]

    by_grad = evaluate({"a": T.grad(e, a), "b": T.grad(e, b)})
    print(f"e = {values['e']:g}")
    for name in "ab":
        print(f"de/d{name} by hand = {by_hand[name]:g}")
        print(f"de/d{name} by grad = {by_grad[name]:g}")
    draw(values, slopes, by_hand)
    return [by_hand["a"], by_hand["b"]], [by_grad["a"], by_grad["b"]]


if __name__ == "__main__":
    main()
