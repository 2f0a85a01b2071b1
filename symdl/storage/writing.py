"""Tells `pickle` and `copy.deepcopy` what to write for each thing."""

from __future__ import annotations

import dataclasses
import ntpath
import pickle
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import cache
from itertools import chain
from operator import is_
from types import FunctionType, MethodType
from typing import Any

from symdl.compile.base import Function
from symdl.control.scans import OrderedUpdates
from symdl.graph import Constant, Primitive, Tag, Variable, toposort
from symdl.graph import primitives as P
from symdl.graph.shared_variables import Cell, SharedVariable, Snapshot
from symdl.graph.storable import Storable
from symdl.graph.types import NullType, TensorType, TupleType
from symdl.storage import VERSION, restore
from symdl.storage.kinds import METHODS, OBJECTS, VALUES, kind_of
from symdl.tensor.scalar_op import BY_NAME, ScalarOp
from symdl.transforms.user_ops import Application

_DESCRIBED = ("type", "op", "inputs", "name", "origin", "literals", "data", "cell", "tag")
_METHOD_KINDS = {name: kind for kind, name in METHODS.items()}


class _Progress(threading.local):
    """What the current pickler has done. Each pickler writes this once, as the version, and so starts it afresh.

    Only flatness depends on it: a variable that is wrongly taken to be written is written when it is referred to.
    """

    def __init__(self) -> None:
        # The values live as long as the pickler that has met them, so one that has finished leaves nothing here.
        self.written: weakref.WeakValueDictionary[int, _Ancestors] = weakref.WeakValueDictionary()
        # Those still to come in some variable's list.
        self.listed: weakref.WeakValueDictionary[int, _Ancestors] = weakref.WeakValueDictionary()
        # Of those being written. A cycle comes to one again, and pickle then takes only that second writing's state.
        self.charges: weakref.WeakValueDictionary[int, _Ancestors] = weakref.WeakValueDictionary()
        self.records: weakref.WeakValueDictionary[Hashable, _Record] = weakref.WeakValueDictionary()
        self._snapshot: weakref.ref[Snapshot] | None = None

    def snapshot(self) -> Snapshot:
        """It begins at the pickler's first shared variable, and the records of those keep it alive."""
        snapshot = (self._snapshot and self._snapshot()) or Snapshot()
        self._snapshot = weakref.ref(snapshot)
        return snapshot

    def __contains__(self, x: object) -> bool:
        return id(x) in self.written

    def __reduce__(self) -> tuple[Any, ...]:
        self.written.clear()
        self.listed.clear()
        self._snapshot = None
        return int, (VERSION,)


_PROGRESS = _Progress()


class _Ancestors:
    def __init__(self, variables: list[Variable]) -> None:
        self.variables = variables

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.variables,)


class _Later:
    """A list that is worked out only when the pickler comes to it."""

    def __init__(self, make: Callable[..., list[Any]], *arguments: Any) -> None:
        self.make, self.arguments = make, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.make(*self.arguments),)


class _Record:
    """Stands in for something that pickle would otherwise write by its own name."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self.original)


class _Unchanging(_Record):
    def __deepcopy__(self, memo: Any) -> Any:
        return self.original


class _CellRecord(_Record):
    def __reduce__(self) -> tuple[Any, ...]:
        self.snapshot = _PROGRESS.snapshot()
        return restore, (_PROGRESS, "cell", self.snapshot.read(self.original))


@cache
class _FileName:
    """A pickle is shared with others, so it takes the file's name without its folders. A deep copy keeps them."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (ntpath.basename(self.path),)  # which knows both kinds of slash

    def __deepcopy__(self, memo: Any) -> str:
        return self.path


def _encoded_items(container: Any, within: tuple[int, ...]) -> Any:
    """The very container if it needs no record, since others may refer to it too, and so may its own items."""
    if id(container) in within:
        return container
    kind, within = type(container), (*within, id(container))
    given = container.values() if kind is dict else container
    items = [encoded(item, within) for item in given]
    return container if all(map(is_, items, given)) else kind(zip(container, items) if kind is dict else items)


def encoded(value: Any, within: tuple[int, ...] = ()) -> Any:
    """`value`, with a record in place of each thing of symdl's that does not see to its own pickling."""
    kind = type(value)
    if kind in (tuple, list, dict):
        return _encoded_items(value, within)
    is_code = kind is MethodType or (kind in (FunctionType, type) and kind_of(value))
    if not is_code and (isinstance(value, Storable) or not kind.__module__.startswith("symdl.")):
        return value
    is_op = isinstance(value, Primitive | ScalarOp)
    key = value if is_op and not isinstance(value, P.Loop) else id(value)  # so that equal operations are written once
    if (record := _PROGRESS.records.get(key)) is None:
        record = _PROGRESS.records[key] = (_Unchanging if is_op else _CellRecord if kind is Cell else _Record)(value)
    return record


def _described(x: Variable, charges: _Ancestors) -> list[Any]:
    """Unless `x` is in another's list, it takes charge of its own attributes and of its ancestors'."""
    earlier = _Ancestors(ancestors) if (ancestors := toposort(x.inputs, _PROGRESS)) else None
    if _PROGRESS.listed.pop(id(x), None) is None:
        charges.variables += [*ancestors, x]
        _PROGRESS.listed.update(dict.fromkeys(map(id, ancestors), earlier))  # type: ignore[arg-type]
    is_only_a_pattern = type(x.type) is TensorType and x.type.name is None and not x.type.static_extents
    kind = (x.dtype, x.broadcastable) if is_only_a_pattern else x.type
    held = x.data if isinstance(x, Constant) else getattr(x, "cell", None)
    origin = _FileName(x.origin.file), *x.origin[1:]
    return [earlier, *encoded([type(x), kind, x.op, x.name]), origin, *encoded([x.literals, held]), x.inputs]


def _mentions(x: Variable) -> tuple[Variable, ...]:
    """Those that are written anyway, and the inputs behind the others, which may be large or hold any code."""
    found, seen = list(dict.fromkeys(x.mentions)), set(x.mentions)
    for y in found:  # in an order that is the same in every run, as the bytes must be
        if y not in _PROGRESS:
            found += [z for z in dict.fromkeys((*y.inputs, *y.mentions)) if z not in seen]
            seen.update(y.inputs, y.mentions)
    return tuple(y for y in found if y in _PROGRESS or (y.op is None and not isinstance(y, Constant | SharedVariable)))


def _attributes(x: Variable, charges: _Ancestors) -> list[Any]:
    """What users have attached may refer to anything, so it follows the whole list that a variable is in.

    Attached variables, such as default updates, may have others attached in turn. They all come first, in one list.
    """
    _PROGRESS.written[id(x)] = charges
    _PROGRESS.charges.pop(id(x), None)
    attached: list[Variable] = []
    found = []
    for y in chain(charges.variables, attached):
        own = {name: value for name, value in y.__getstate__().items() if name not in _DESCRIBED}
        if y.mentions:
            own["mentions"] = _mentions(y)
        if (notes := vars(y.tag) if "tag" in vars(y) else {}) or own:
            found.append((y, encoded(own), encoded(notes)))
            for z in toposort([z for z in (*own.values(), *notes.values()) if isinstance(z, Variable)], _PROGRESS):
                _PROGRESS.written[id(z)] = _PROGRESS.listed[id(z)] = charges
                attached.append(z)
    return [*((z, {}, {}) for z in attached), *found]


def _fields(value: Any) -> tuple[Any, ...] | None:
    """The kind, and what it is made again from."""
    match value:
        case ScalarOp(name=name):
            if BY_NAME[name] is not value:
                raise pickle.PicklingError(f"a graph that uses {name} cannot be pickled; pickle its shared variables")
            return "scalar", name
        case P.Loop(body, sequences, carries, row_extents, stops, truncate):  # whose checks are collected again
            return "loop", body.parameters, body.results, sequences, carries, row_extents, stops, truncate
        case Function():
            return "function", value._arguments()
        case P.External():
            return "external", value.name, value.keywords
        case TupleType():
            return "tuple type", value.items
        case NullType():
            return "null type", value.why_null, value.dtype, value.broadcastable
        case TensorType() if type(value) is TensorType:
            return "type", value.dtype, value.broadcastable, value.name, value.static_extents
        case Application(node=node):  # the node's own variables would lead back to the callback that this is a part of
            operands = [x if isinstance(x, Constant) else x.type.placeholder(x.name) for x in node.inputs]
            return "application", node.op, operands, [y.type.placeholder(y.name) for y in node.outputs], vars(node.tag)
        case MethodType():
            is_own = value.__func__.__module__.startswith("symdl.")
            return "method", value.__self__, _METHOD_KINDS[value.__name__] if is_own else value.__name__, is_own
        case FunctionType() | type():
            return "code", kind_of(value)
    kind = kind_of(type(value))
    return (kind, *(getattr(value, field.name) for field in dataclasses.fields(value))) if kind in VALUES else None


def reduced(value: Any) -> Any:
    """As from `__reduce__`, or None for what has no kind."""
    if isinstance(value, Variable):
        charges = _PROGRESS.charges.setdefault(id(value), _Ancestors([]))
        return restore, (_PROGRESS, "node", _Later(_described, value, charges)), _Later(_attributes, value, charges)
    if isinstance(value, Tag):
        return getattr, (value._variable, "tag")
    if isinstance(value, OrderedUpdates):
        return restore, (VERSION, "updates"), None, None, iter(value.items())
    if (fields := _fields(value)) is not None:
        return restore, (_PROGRESS, *encoded(fields))
    if (kind := kind_of(type(value))) in OBJECTS:
        return restore, (_PROGRESS, kind), encoded(value.__getstate__())
    return None if isinstance(value, Storable) else value.__reduce_ex__(2)
