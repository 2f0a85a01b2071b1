"""Tells `pickle` and `copy.deepcopy` what to write for each thing."""

from __future__ import annotations

import dataclasses
import pickle
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from symdl import primitives as P
from symdl.gradient_rules import NullType
from symdl.graph import Constant, Op, Tag, Variable, toposort
from symdl.shared_variables import Cell, holding
from symdl.storage import VERSION, Storable, restore
from symdl.storage.kinds import METHODS, OBJECTS, VALUES, kind_of
from symdl.tensor.scalar_op import BY_NAME, ScalarOp
from symdl.types import TensorType, TupleType
from symdl.user_ops import Application

_DESCRIBED = ("type", "op", "inputs", "name", "origin", "literals", "data", "cell", "tag")
_METHOD_KINDS = {name: kind for kind, name in METHODS.items()}


class _Progress(threading.local):
    """What the current pickler has done. Each pickler writes this once, as the version, and so starts it afresh.

    Only flatness depends on it: a variable that is wrongly taken to be written is written when it is referred to.
    """

    def __init__(self) -> None:
        self.written: set[int] = set()
        # Those still to come in some variable's list, which lives as long as the pickler that is writing it.
        self.listed: weakref.WeakValueDictionary[int, _Ancestors] = weakref.WeakValueDictionary()
        self.lists: dict[int, list[Variable]] = {}
        self.records: weakref.WeakValueDictionary[Hashable, _Record] = weakref.WeakValueDictionary()

    def __contains__(self, x: object) -> bool:
        return id(x) in self.written

    def __reduce__(self) -> tuple[Any, ...]:
        self.written, self.lists = set(), {}
        self.listed.clear()
        return int, (VERSION,)


_PROGRESS = _Progress()


class _Ancestors:
    def __init__(self, variables: list[Variable]) -> None:
        self.variables = variables

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.variables,)


class _Later:
    """A list that is worked out only when the pickler comes to it."""

    def __init__(self, make: Callable[[Variable], list[Any]], x: Variable) -> None:
        self.make, self.x = make, x

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.make(self.x),)


class _Record:
    """Stands in for something that pickle would otherwise write by its own name."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self.original)


class _Unchanging(_Record):
    def __deepcopy__(self, memo: Any) -> Any:
        return self.original


def encoded(value: Any) -> Any:
    """`value`, with a record in place of each thing of symdl's that does not see to its own pickling."""
    kind = type(value)
    if kind in (tuple, list):
        return kind(map(encoded, value))
    if kind is dict:
        return {key: encoded(item) for key, item in value.items()}
    is_code = kind in (partial, MethodType) or (kind in (FunctionType, type) and kind_of(value))
    if not is_code and (isinstance(value, Storable) or not kind.__module__.startswith("symdl.")):
        return value
    is_op = isinstance(value, Op | ScalarOp)
    key = value if is_op and not isinstance(value, P.Loop) else id(value)  # so that equal operations are written once
    if (record := _PROGRESS.records.get(key)) is None:
        record = _PROGRESS.records[key] = (_Unchanging if is_op else _Record)(value)
    return record


def _described(x: Variable) -> list[Any]:
    earlier = _Ancestors(ancestors) if (ancestors := toposort(x.inputs, _PROGRESS)) else None
    if _PROGRESS.listed.pop(id(x), None) is None:
        _PROGRESS.lists[id(x)] = ancestors
        _PROGRESS.listed.update(dict.fromkeys(map(id, ancestors), earlier))  # type: ignore[arg-type]
    is_plain = type(x.type) is TensorType and x.type.name is None
    kind = (x.dtype, x.broadcastable) if is_plain else x.type
    held = x.data if isinstance(x, Constant) else getattr(x, "cell", None)
    return [earlier, *encoded([type(x), kind, x.op, x.name, tuple(x.origin), x.literals, held]), x.inputs]


def _attributes(x: Variable) -> list[Any]:
    """What users have attached may refer to anything, so it follows the whole list that a variable is in."""
    _PROGRESS.written.add(id(x))
    found = []
    for y in [*_PROGRESS.lists.pop(id(x)), x] if id(x) in _PROGRESS.lists else ():
        own = {name: value for name, value in y.__getstate__().items() if name not in _DESCRIBED}
        if (notes := vars(y.tag) if "tag" in vars(y) else {}) or own:
            found.append((y, encoded(own), encoded(notes)))
    return found


def _fields(value: Any) -> tuple[Any, ...] | None:
    """The kind, and what it is made again from."""
    match value:
        case ScalarOp(name=name):
            if BY_NAME[name] is not value:
                raise pickle.PicklingError(f"a graph that uses {name} cannot be pickled; pickle its shared variables")
            return "scalar", name
        case P.Loop(body, sequences, carries, row_extents, stops, truncate):  # whose checks are collected again
            return "loop", body.parameters, body.written, sequences, carries, row_extents, stops, truncate
        case Cell():
            with holding([value]):
                return "cell", np.array(value.value)
        case TupleType():
            return "tuple type", value.items
        case NullType():
            return "null type", value.why_null, value.dtype, value.broadcastable
        case TensorType() if type(value) is TensorType:
            return "type", value.dtype, value.broadcastable, value.name
        case Application(node=node):  # the node's own variables would lead back to the callback that this is a part of
            operands = [x if isinstance(x, Constant) else x.type(x.name) for x in node.inputs]
            return "application", node.op, operands, [y.type(y.name) for y in node.outputs], vars(node.tag)
        case partial():
            return "partial", value.func, value.args, value.keywords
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
        return restore, (_PROGRESS, "node", _Later(_described, value)), _Later(_attributes, value)
    if isinstance(value, Tag):
        return getattr, (value._variable, "tag")
    if (fields := _fields(value)) is not None:
        return restore, (_PROGRESS, *encoded(fields))
    if (kind := kind_of(type(value))) in OBJECTS:
        return restore, (_PROGRESS, kind), encoded(value.__getstate__())
    return None if isinstance(value, Storable) else value.__reduce_ex__(2)


def reduced_function(arguments: dict[str, Any]) -> tuple[Any, ...]:
    return restore, (_PROGRESS, "function", encoded(arguments))
