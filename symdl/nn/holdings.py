"""What a layer holds: other layers, shared variables and random streams, in its attributes and in collections."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Collection, Iterable, Iterator, MappingView, Sequence
from functools import cache, partial
from itertools import chain, count
from operator import is_
from types import FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any, Self, cast

import numpy as np

from symdl.graph import Variable
from symdl.graph.compound import Compound
from symdl.graph.shared_variables import SharedVariable
from symdl.nn.random_keys import FOLDER, RandomKeys, reseed
from symdl.random_streams.base import Streams

_SETTINGS = (str, int, float, np.number, np.bool_, type(None), FunctionType)
_MOST_WATCHED = 64  # a longer collection that holds nothing is data, such as a vocabulary
_RUN = "copying a run"  # in the memo of a deep copy
_serials = count()


class State(dict[str, Any]):
    """Knows its `layer`, so that to save or load it is to save or load that."""

    layer: Holder

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Holder:
    """The side of a layer that has to do with what it holds."""

    has_settings = True  # whether a model is traced again when a number or a function among its attributes changes
    is_run = False  # whether it is in training, so that a deep copy of it must go on alike
    trainable = True
    bookkeeping = frozenset({"_own", "_ranks", "input_shape", "output_shape"})  # attributes that hold no parts

    def _start_holding(self) -> None:
        self._own: dict[str, tuple[Any, bool]] = {}  # each variable, and whether it is a weight to train
        self._serial, self._copies, self._random_keys = next(_serials), 0, RandomKeys()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_serial" not in state:  # 0.1.0 pickled it
            self._start_holding()
        vars(self).update(state)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """Its random streams draw other numbers than the original's."""
        is_outermost_run = self.is_run and _RUN not in memo
        if is_outermost_run:
            memo[_RUN] = True
        twin = memo[id(self)] = copy.copy(self)
        twin.__dict__ = copy.deepcopy(dict(vars(twin)), memo)
        twin._serial = next(_serials)
        if _RUN not in memo:
            self._copies += 1
            for _, thing in held_by(twin):
                if isinstance(thing, Streams):
                    reseed(thing, self._copies)
        if is_outermost_run:
            del memo[_RUN]
        return twin

    @property
    def parts(self) -> Sequence[Any]:
        """The layers among its attributes, and in lists among them. Paths number these, and name all others."""
        groups = (value if isinstance(value, list | tuple) else [value] for value in vars(self).values())
        return [part for group in groups for part in group if isinstance(part, Holder)]

    def state(self) -> dict[str, Any]:
        """All its shared variables by their paths: parameters, running statistics and random keys."""
        state = State(Holdings(self).state())
        state.layer = self
        return state

    @property
    def parameters(self) -> list[Any]:
        """The shared variables to train. Those of a layer that is not `trainable`, or is within one, are left out."""
        return Holdings(self).parameters()


_HELD = (Holder, SharedVariable, Compound, Streams)
_by_type: Any = cache  # mypy takes no class for hashable


@_by_type
def _is_collection(kind: Any) -> bool:
    return issubclass(kind, Iterable | SimpleNamespace | partial | MethodType) or dataclasses.is_dataclass(kind)


@_by_type
def _may_hold(kind: Any) -> bool:
    if issubclass(kind, _HELD):
        return True
    if issubclass(kind, str | bytes | np.generic | type) or kind.__module__.startswith("symdl."):
        return False
    return _is_collection(kind) or kind.__module__ != "builtins"


def _stores(group: Any) -> Iterator[tuple[Collection[Any], Iterable[Any]]]:
    """The items of a group, with their names. Its own iteration is not used, as that may read a file, or never end."""
    if isinstance(group, dict | MappingProxyType):
        yield group.values(), (key if isinstance(key, str | int) else n for n, key in enumerate(group))
        yield group.keys(), range(len(group))
    elif isinstance(group, list | tuple | deque | set | frozenset | MappingView):
        yield cast(Collection[Any], group), range(len(group))
    elif isinstance(group, np.ndarray) and group.dtype == object:
        yield list(group.flat), range(group.size)
    elif isinstance(group, partial):
        yield [group.func, group.args, group.keywords], ["func", "args", "keywords"]
    elif isinstance(group, MethodType):
        yield [group.__self__], ["self"]
    if hasattr(group, "__dict__"):
        yield vars(group).values(), vars(group)
    if hasattr(group, "__slots__") and isinstance(state := object.__getstate__(group), tuple):
        yield state[1].values(), state[1]


def _age(thing: Any) -> tuple[int, str]:
    return (thing._serial, "") if isinstance(thing, Holder) else (-1, str(getattr(thing, "name", "")))


def _found_in(
    value: Any, path: str, seen: dict[int, Any], watched: list[Any], in_object: bool = False
) -> Iterator[tuple[str, Any]]:
    """Any object may serve as a namespace. Those within it are passed over, as they lead to all of a program."""
    is_object = not _is_collection(type(value))
    if isinstance(value, _HELD):
        yield path, value
    elif id(value) not in seen and not (is_object and in_object):
        seen[id(value)] = value
        found: list[tuple[str, Any]] = []
        for items, names in _stores(value):
            start = len(watched)
            watched.append(items)
            if kinds := set(filter(_may_hold, set(map(type, items)))):
                for name, item in zip(names, items):
                    if type(item) in kinds:
                        found += _found_in(item, f"{path}.{name}", seen, watched, in_object or is_object)
            if len(items) > _MOST_WATCHED and not found:
                del watched[start:]
        if isinstance(value, set | frozenset):  # whose own order differs from run to run
            found = [(f"{path}.{n}", thing) for n, thing in enumerate(sorted((x for _, x in found), key=_age))]
        yield from found


def held_by(layer: Holder, watched: list[Any] | None = None) -> list[tuple[str, Any]]:
    """Each thing with its path, but not what the layers among them hold. The collections on the way are `watched`."""
    found: list[tuple[str, Any]] = []
    seen: dict[int, Any] = {}
    for name, value in vars(layer).items():
        if _may_hold(type(value)) and name not in layer.bookkeeping:
            found += _found_in(value, name, seen, [] if watched is None else watched)
    return found


@dataclasses.dataclass
class Place:
    """Where a layer is first met. `is_numbered` if the way there is through `parts` alone."""

    layer: Holder
    prefix: str
    holder: Place | None
    is_numbered: bool
    held: list[tuple[str, Any]]


def _add_once(paths: dict[str, Any], known: set[Any], path: str, variable: Any) -> None:
    if variable not in known:
        known.add(variable)
        while path in paths:  # as for the keys 1 and "1" of a dict
            path += "'"
        paths[path] = variable


class Holdings:
    """All the layers within one, itself included, each once. Layers may be shared, and may refer to their holders."""

    def __init__(self, root: Holder) -> None:
        self.root = root
        self.places: dict[int, Place] = {}
        self._watched: list[Any] = []
        self._visit(root, "", None, is_numbered=True)
        for place in (pending := list(self.places.values())):
            for path, thing in place.held:
                if isinstance(thing, Holder):
                    pending += self._visit(thing, f"{place.prefix}{path}.", place, is_numbered=False)
        self.layers = [place.layer for place in self.places.values()]
        self.frozen = self._frozen_layers()
        self._lengths, self._items = list(map(len, self._watched)), list(chain.from_iterable(self._watched))

    def _visit(self, layer: Holder, prefix: str, holder: Place | None, is_numbered: bool) -> list[Place]:
        if id(layer) in self.places:
            return []
        place = self.places[id(layer)] = Place(layer, prefix, holder, is_numbered, held_by(layer, self._watched))
        self._watched += [vars(layer).values(), layer._own.values()]
        visited = [place]
        for n, part in enumerate(layer.parts):
            visited += self._visit(part, f"{prefix}{n}.", place, is_numbered)
        return visited

    def _frozen_layers(self) -> set[int]:
        """The ids of those that are not trainable, and of all that they hold but their own holders."""
        frozen: set[int] = set()
        for place in self.places.values():
            if not place.layer.trainable:
                passed, holder, pending = set(), place.holder, [place.layer]
                while holder is not None:
                    passed.add(id(holder.layer))
                    holder = holder.holder
                while pending:
                    if id(layer := pending.pop()) not in passed and id(layer) not in frozen:
                        frozen.add(id(layer))
                        pending += [thing for _, thing in self.places[id(layer)].held if isinstance(thing, Holder)]
                        pending += layer.parts
        return frozen

    def is_current(self) -> bool:
        """Whether no attribute or collection has been touched. Each `predict` asks, so it runs no loop in Python."""
        items = chain.from_iterable(self._watched)
        return list(map(len, self._watched)) == self._lengths and all(map(is_, items, self._items))

    def outline(self) -> list[Any]:
        """What a graph of these layers depends on, apart from which are frozen. Two of them can be compared."""
        found: list[Any] = []
        for place in self.places.values():
            layer = place.layer
            found.append([(path, _age(x), id(x)) for path, x in place.held])
            if not layer.has_settings:
                continue
            for name, value in vars(layer).items():
                if isinstance(value, (*_SETTINGS, Variable)) and name not in ("trainable", "_copies"):
                    found.append((name, id(value) if isinstance(value, Variable) else value))
        return found

    def weights(self) -> list[SharedVariable]:
        """Those that are trained unless they are frozen."""
        return list(dict.fromkeys(x for layer in self.layers for x, trainable in layer._own.values() if trainable))

    def parameters(self) -> list[SharedVariable]:
        kept = {x for layer in self.layers if id(layer) in self.frozen for x, _ in layer._own.values()}
        return [x for x in self.weights() if x not in kept]

    def declared(self, only_numbered: bool = False) -> dict[str, SharedVariable]:
        """Those from `add_weight` and `keep`, by their paths."""
        paths: dict[str, SharedVariable] = {}
        known: set[SharedVariable] = set()
        for place in self.places.values():
            if place.is_numbered or not only_numbered:
                for name, (x, _) in place.layer._own.items():
                    _add_once(paths, known, place.prefix + name, x)
        return paths

    def state(self) -> dict[str, SharedVariable]:
        """Those that are declared, the keys of random draws, and any other shared variables among the attributes."""
        paths = self.declared()
        known = set(paths.values())
        for place in self.places.values():  # a key that two functions use is under both of its names
            paths |= {f"{place.prefix}{FOLDER}{name}": key for name, key in place.layer._random_keys.by_name().items()}
        known.update(paths.values())
        for place in self.places.values():
            for path, thing in place.held:
                if isinstance(thing, SharedVariable):
                    _add_once(paths, known, place.prefix + path, thing)
                elif isinstance(thing, Compound):
                    for n, part in enumerate(thing.parts):
                        if isinstance(part, SharedVariable):
                            _add_once(paths, known, f"{place.prefix}{path}.{n}", part)
                elif isinstance(thing, Streams):
                    for n, (key, _) in enumerate(thing.updates()):
                        _add_once(paths, known, f"{place.prefix}{path}.{FOLDER}{n}", key)
        return paths
