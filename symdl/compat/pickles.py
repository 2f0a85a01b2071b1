"""Loads what Theano pickled. Shared variables become symdl's, and the rest of its objects inert remnants."""

from __future__ import annotations

import _pickle
import copyreg
import importlib
import inspect
import io
import pickle
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partialmethod
from typing import Any, NoReturn

import numpy as np

from symdl.errors import user_error
from symdl.graph.shared_variables import SharedObject, SharedVariable
from symdl.graph.types import TensorType
from symdl.sharing import shared

__all__ = ["Container", "scratchpad"]

_PACKAGES = ("theano", "cuda_ndarray", "pygpu")


class Container:
    """Theano's holder of a shared value. It lasts only while a pickle loads."""


class scratchpad:
    """Theano's class for `tag`."""


class Remnant:
    """Stands for one of Theano's graphs, operations or functions. It keeps their attributes, and does nothing."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Remnant:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def __setitem__(self, key: Any, value: Any) -> None:
        """Pickle fills a subclass of dict with this."""

    def extend(self, items: Any) -> None:
        """And one of list with this."""

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        advice = "only shared variables work, so build the model again and give it their values"
        raise user_error(TypeError, f"this {type(self).__name__} is from a pickle of Theano's; {advice}")

    __array__ = eval = __call__


class Function(Remnant):
    def __init__(self, maker: Any, *storage: Any) -> None:
        self.maker = maker

    def get_shared(self) -> list[Any]:
        return [spec.variable for spec in self.maker.inputs if not isinstance(spec.variable, Remnant)]


def _older_maker(attributes: dict[str, Any]) -> Remnant:
    maker = Remnant()
    vars(maker).update(attributes)
    return maker


class _Holder(SharedObject):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = SharedObject  # type: ignore[assignment]
        SharedObject.__init__(self, state["container"].storage[0], state["name"], borrow=True)


def _host_array(array: np.ndarray, context: Any = None) -> np.ndarray:
    return array


def _method(owner: Any, name: str) -> Any:
    """A bound method is pickled as a call of getattr."""
    return getattr(owner, name, owner) if isinstance(owner, Remnant) else getattr(owner, name)


def _reconstructed(kind: type, base: type, value: Any) -> Any:
    """Protocols 0 and 1 make an object as its built-in base, which a remnant lacks."""
    return kind() if issubclass(kind, Remnant) else vars(copyreg)["_reconstructor"](kind, base, value)


_COUNTERPARTS = {
    "CudaNdarray_unpickler": _host_array,
    "GpuArray_unpickler": _host_array,
    "_constructor_Function": Function,
    "_constructor_FunctionMaker": _older_maker,
    "SharedVariable": _Holder,
    "OrderedDict": OrderedDict,
    "OrderedUpdates": OrderedDict,
}


@cache
def _counterpart(module: str, name: str) -> Any:
    if name in _COUNTERPARTS:
        return _COUNTERPARTS[name]
    if name == "SparseTensorSharedVariable":
        from symdl.sparse import SparseSharedVariable

        return type(name, (SparseSharedVariable,), {"__setstate__": _load_shared})
    if name.endswith("SharedVariable"):
        return SharedVariable
    with suppress(ImportError, AttributeError):
        found = getattr(importlib.import_module(module), name)
        if name.islower() and callable(found) and not inspect.isclass(found):  # such as a layer's activation
            return found
    return type(name, (Remnant,), {})


def _find_class(unpickler: Any, usual: Callable[[Any, str, str], Any], module: str, name: str) -> Any:
    if module.partition(".")[0] in _PACKAGES:
        return _counterpart(module, name)
    found = usual(unpickler, module, name)
    if found is vars(copyreg)["_reconstructor"]:
        return _reconstructed
    return _method if found is getattr else found


def _load_type(self: TensorType, state: dict[str, Any]) -> None:
    TensorType.__init__(self, state["dtype"], state["broadcastable"], state.get("name"))


def _load_shared(self: Any, state: dict[str, Any]) -> None:
    held, pattern = state["container"], getattr(state["type"], "broadcastable", None)
    value = held.storage[0]
    if getattr(value, "dtype", None) == "float16":
        value = value.astype("float32")
    made = shared(value, state["name"], held.strict, getattr(held, "allow_downcast", None), broadcastable=pattern)
    self.__class__ = type(made)  # in place, as the pickle's graphs refer to it already
    # The rest is what the program itself attached to the variable. A default update is a graph, and cannot run.
    internal = ("type", "name", "container", "tag", "owner", "index", "auto_name", "default_update")
    vars(self).update({name: value for name, value in state.items() if name not in internal} | vars(made))
    vars(self.tag).update(vars(state["tag"]))


def _load_plainly(self: Any, state: Any) -> None:
    """What pickle does for a class without `__setstate__`."""
    for part in state if isinstance(state, tuple) else [state]:
        for name, value in (part or {}).items():
            setattr(self, name, value)


def _accept(kind: Any, telltale: str, load: Callable[[Any, dict[str, Any]], None]) -> None:
    load_own = getattr(kind, "__setstate__", _load_plainly)

    def set_state(self: Any, state: Any) -> None:
        (load if isinstance(state, dict) and telltale in state else load_own)(self, state)

    kind.__setstate__ = set_state


class Unpickler(pickle.Unpickler):
    find_class = partialmethod(_find_class, pickle.Unpickler.find_class)


def load(file: Any, **options: Any) -> Any:
    return Unpickler(file, **options).load()


def loads(data: Any, /, **options: Any) -> Any:
    return load(io.BytesIO(data), **options)


def accept_theano_pickles() -> None:
    """Only an unpickler gets remnants: to a program's own imports, a name that symdl lacks stays missing."""
    _accept(TensorType, "numpy_dtype", _load_type)
    _accept(SharedVariable, "container", _load_shared)
    for module in (pickle, _pickle):
        vars(module).update(Unpickler=Unpickler, load=load, loads=loads)
    in_python = vars(pickle)["_Unpickler"]  # which joblib and pandas build on
    in_python.find_class = partialmethod(_find_class, in_python.find_class)
