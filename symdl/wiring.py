"""Joins the layers: fills in the hooks, and puts Theano's names in packages that lie below what those stand for."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import symdl.tensor.nnet.ctc  # noqa: F401
from symdl import compile, gradient, hooks, tensor
from symdl.analysis import questions
from symdl.errors import nearest
from symdl.inspecting.modes.checking import DebugMode, NanGuardMode
from symdl.lowering.modes import MODE_CLASSES
from symdl.transforms.gradient import grad


@cache
def _resolved(name: str) -> Any:
    module, attribute = name.split(":")
    return getattr(import_module(module), attribute)


def _imported_on_first_call(name: str) -> Callable[..., Any]:
    return lambda *arguments: _resolved(name)(*arguments)


def _in_tensor(name: str) -> Any:
    """A submodule, imported on first use."""
    if name[:1].isalpha() and name.isidentifier() and find_spec(f"symdl.tensor.{name}"):
        return import_module(f"symdl.tensor.{name}")
    raise AttributeError(f"symdl.tensor has no {name!r}; the nearest name is {nearest(name, vars(tensor))!r}")


def _in_compile(name: str) -> Any:
    if name != "ProfileStats":
        raise AttributeError(f"module 'symdl.compile' has no attribute {name!r}")
    return _resolved("symdl.inspecting.modes.profiling:ProfileStats")  # which loads the code generator


hooks.reduced = _imported_on_first_call("symdl.storage.writing:reduced")
hooks.try_out = _imported_on_first_call("symdl.interpreter.test_values:try_out")
hooks.get_test_value = _imported_on_first_call("symdl.interpreter.test_values:get_test_value")
hooks.grad = grad
hooks.sparse_constant = _imported_on_first_call("symdl.sparse.variables:as_sparse_variable")
hooks.gatherer = _imported_on_first_call("symdl.compile.gathering:gatherer")
hooks.profiled = _imported_on_first_call("symdl.inspecting.modes.profiling:ProfiledFunction")
hooks.notebook_svg = _imported_on_first_call("symdl.inspecting.pictures.drawing:notebook_svg")

MODE_CLASSES.update(DebugMode=DebugMode, DEBUG_MODE=DebugMode, NanGuardMode=NanGuardMode)
vars(compile).update(DebugMode=DebugMode, NanGuardMode=NanGuardMode, __getattr__=_in_compile)
vars(tensor).update(__getattr__=_in_tensor)
for _name in ("grad", "verify_grad", "Rop", "Lop", "jacobian", "hessian", "consider_constant"):
    setattr(tensor, _name, getattr(gradient, _name))
for _name in ("static_shape", "get_scalar_constant_value", "extract_constant", "NotScalarConstantError"):
    setattr(tensor, _name, getattr(questions, _name))
