"""Walks over graphs. Nothing here recurses: graphs may be very deep."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from symdl.graph.variables import Variable


def toposort(
    roots: Iterable[Variable],
    known: Container[Variable] = (),
    sources: Callable[[Variable], Sequence[Variable]] = attrgetter("inputs"),
) -> list[Variable]:
    """Everything that `roots` depend on, inputs first. What is `known` is left out, with all behind it."""
    order: list[Variable] = []
    seen: set[Variable] = set()
    waiting: list[tuple[Variable, Iterator[Variable]]] = []  # each with those that come after it
    pending = iter(list(roots))
    while True:
        for variable in pending:
            if variable not in seen and variable not in known:
                seen.add(variable)
                waiting.append((variable, pending))
                pending = iter(sources(variable))
                break
        else:
            if not waiting:
                return order
            variable, pending = waiting.pop()
            order.append(variable)


def depending_on(sources: Iterable[Variable], order: Sequence[Variable]) -> set[Variable]:
    """`sources`, and what is computed from them among variables that are in topological `order`."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def reachable(roots: Iterable[Variable], following: Callable[[Variable], Iterable[Variable]]) -> set[Variable]:
    """`roots`, and all that `following` leads to from them. Unlike the inputs of a graph, it may lead in circles."""
    found, pending = set(), list(roots)
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            pending += following(x)
    return found


def mentioned(roots: Iterable[Variable], replacements: Mapping[Variable, Variable]) -> set[Variable]:
    """All that `roots` need or mention, with `replacements` in place of their keys."""
    return reachable(roots, lambda x: [replacements[x]] if x in replacements else [*x.inputs, *x.mentions])


def replace(roots: Sequence[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    """`roots` with some variables swapped, all at once, for others of the same type."""
    done = dict(replacements)
    for variable in toposort(roots, replacements):
        done[variable] = variable.with_inputs([done[source] for source in variable.inputs])
    return [done[root] for root in roots]


def in_order(
    root: Variable, done: Container[Variable], needs: Callable[[Variable], Sequence[Variable]]
) -> Iterator[tuple[Variable, Sequence[Variable]]]:
    """Each variable that is not `done` with what it `needs`, after those. The caller enters it in `done`."""
    stack: list[tuple[Variable, Sequence[Variable] | None]] = [(root, None)]
    while stack:
        x, sources = stack.pop()
        if sources is not None:
            yield x, sources
        elif x not in done:
            stack.append((x, sources := needs(x)))
            stack += [(source, None) for source in reversed(sources)]


@contextmanager
def forgetting(*tables: dict[Any, Any]) -> Iterator[None]:
    """Takes out again what is added to `tables` inside, as what one side of a branch computes is not there after it."""
    sizes = list(map(len, tables))
    yield
    for table, size in zip(tables, sizes):
        while len(table) > size:
            table.popitem()
