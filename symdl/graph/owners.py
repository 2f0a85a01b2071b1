"""Walks over variables and the `Apply` nodes that own them, as Theano shows a graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from symdl.errors import user_error
from symdl.graph.variables import Apply, Variable
from symdl.graph.walks import toposort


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


def ops(i: Collection[Variable], o: Iterable[Variable]) -> set[Apply]:
    return set(io_toposort(i, o))


def variables(i: Collection[Variable], o: Sequence[Variable]) -> list[Variable]:
    """The variables from `i` to `o`, with the unused outputs of their owners."""
    return list(dict.fromkeys([*ancestors(o, i), *(y for node in io_toposort(i, o) for y in node.outputs)]))


def orphans(i: Collection[Variable], o: Iterable[Variable]) -> list[Variable]:
    """The variables with no owner that `o` needs, other than `i`."""
    return [x for x in inputs(o, i) if x not in i]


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
