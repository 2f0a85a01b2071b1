"""Walks over variables and their owners."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from symdl.errors import user_error
from symdl.graph import Apply, Constant, Variable, toposort
from symdl.rewrite.engine import Rewriter
from symdl.transforms.cloning import clone

__all__ = [
    "Apply", "Constant", "FunctionGraph", "Variable", "ancestors", "equal_computations", "inputs", "io_toposort",
    "is_same_graph", "list_of_nodes", "ops", "orphans", "stack_search", "variables",
]  # fmt: skip


def stack_search(start: deque, expand: Callable[[Any], Any], mode: str = "bfs", build_inv: bool = False) -> Any:
    """All that `expand` leads to from `start`, in the order met. `build_inv` adds a dict of what led to each."""
    if mode not in ("bfs", "dfs"):
        raise user_error(ValueError, f"the mode must be 'bfs' or 'dfs', not {mode!r}")
    met: dict[int, Any] = {}
    led_from: dict[Any, list[Any]] = {}
    while start:
        item = start.popleft() if mode == "bfs" else start.pop()
        if id(item) not in met:
            met[id(item)] = item
            for following in expand(item) or ():
                start.append(following)
                if build_inv:
                    led_from.setdefault(following, []).append(item)
    return (list(met.values()), led_from) if build_inv else list(met.values())


def ancestors(variable_list: Iterable[Variable], blockers: Collection[Variable] | None = None) -> list[Variable]:
    """The variables and all that they are computed from, depth first, going no further than `blockers`."""
    stops = set(blockers or ())
    return stack_search(deque(variable_list), lambda x: x.owner and x not in stops and x.owner.inputs[::-1], "dfs")


def inputs(variable_list: Iterable[Variable], blockers: Collection[Variable] | None = None) -> list[Variable]:
    """The ancestors with no owner: inputs, shared variables and constants."""
    return [x for x in ancestors(variable_list, blockers) if x.owner is None]


def io_toposort(inputs: Collection[Variable], outputs: Iterable[Variable]) -> list[Apply]:
    """The nodes between `inputs` and `outputs`, each after those that it reads."""
    outputs = list(outputs)
    shown = set(ancestors(outputs, inputs))  # which leaves out the inner parts of a user's operation
    return list(dict.fromkeys(x.owner for x in toposort(outputs, set(inputs)) if x in shown and x.owner))


list_of_nodes = io_toposort


def ops(i: Collection[Variable], o: Iterable[Variable]) -> set[Apply]:
    return set(io_toposort(i, o))


def variables(i: Collection[Variable], o: Sequence[Variable]) -> list[Variable]:
    """The variables from `i` to `o`, with the unused outputs of their owners."""
    return list(dict.fromkeys([*ancestors(o, i), *(y for node in io_toposort(i, o) for y in node.outputs)]))


def orphans(i: Collection[Variable], o: Iterable[Variable]) -> list[Variable]:
    """The variables with no owner that `o` needs, other than `i`."""
    return [x for x in inputs(o, i) if x not in i]


def _all_same(xs: Sequence[Variable], ys: Sequence[Variable]) -> bool:
    merged = Rewriter([])([*xs, *ys])
    return len(xs) == len(ys) and merged[: len(xs)] == merged[len(xs) :]


def is_same_graph(var1: Variable, var2: Variable, givens: Any = None) -> bool:
    """Whether the two apply the same operations to the same inputs, once `givens` are swapped in."""
    return _all_same(*([x] for x in clone([var1, var2], givens)))


def equal_computations(xs: Sequence[Variable], ys: Sequence[Variable], in_xs: Any = None, in_ys: Any = None) -> bool:
    """Whether `xs` are to `in_xs` as `ys` are to `in_ys`."""
    in_xs, in_ys = list(in_xs or ()), list(in_ys or ())
    is_alike = [x.type for x in in_xs] == [y.type for y in in_ys]
    return is_alike and _all_same(xs, clone(list(ys), list(zip(in_ys, in_xs))))


class FunctionGraph:
    """A view of the graph between some inputs and outputs. It cannot be edited."""

    def __init__(self, inputs: Iterable[Variable], outputs: Iterable[Variable]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)

    def toposort(self) -> list[Apply]:
        return io_toposort(self.inputs, self.outputs)

    @property
    def apply_nodes(self) -> set[Apply]:
        return ops(self.inputs, self.outputs)

    @property
    def variables(self) -> set[Variable]:
        return {*self.inputs, *variables(self.inputs, self.outputs)}
