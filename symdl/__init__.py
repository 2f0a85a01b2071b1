"""symdl: Theano's symbolic tensor language, compiled into one native routine for each function."""

import importlib
from typing import TYPE_CHECKING, Any

from symdl.configuration import config  # first, so that a bad flag has a short traceback

# isort: split
from symdl import compile, device_arrays, gof, gradient, ifelse, printing, rewrite, storage, tensor, wiring  # noqa: F401
from symdl.compile import In, Mode, Out, Param, function
from symdl.control.recomputing import checkpoint
from symdl.control.scans import OrderedUpdates, foldl, foldr, map, reduce, scan, scan_checkpoints, until
from symdl.errors import MissingInputError, UnusedInputError
from symdl.graph import Apply, Constant, Variable
from symdl.inspecting.pictures.networks import to_networkx
from symdl.printing import pp, pprint
from symdl.sharing import shared
from symdl.tensor import dot
from symdl.transforms.batching import vectorize
from symdl.transforms.cloning import clone
from symdl.transforms.gradient import Lop, Rop, grad, subgraph_grad
from symdl.transforms.user_ops import Op, OpFromGraph, as_op

if TYPE_CHECKING:
    from symdl import distributed as distributed
    from symdl import nn as nn
    from symdl import sparse as sparse
    from symdl.frontends.sympy.from_sympy import from_sympy as from_sympy
    from symdl.frontends.sympy.to_sympy import to_sympy as to_sympy
    from symdl.inspecting.pictures.explorer import explain as explain

__version__ = "0.1.0"

__all__ = [
    "Apply",
    "Constant",
    "In",
    "Lop",
    "MissingInputError",
    "Mode",
    "Op",
    "OpFromGraph",
    "OrderedUpdates",
    "Out",
    "Param",
    "Rop",
    "UnusedInputError",
    "Variable",
    "as_op",
    "checkpoint",
    "clone",
    "compile",
    "config",
    "device_arrays",
    "dot",
    "foldl",
    "foldr",
    "function",
    "gof",
    "grad",
    "gradient",
    "ifelse",
    "map",
    "pp",
    "pprint",
    "printing",
    "reduce",
    "rewrite",
    "scan",
    "scan_checkpoints",
    "shared",
    "subgraph_grad",
    "tensor",
    "to_networkx",
    "until",
    "vectorize",
]

_LOADED_LATE = {
    "ProfileStats": "inspecting.modes.profiling",
    "explain": "inspecting.pictures.explorer",
    "from_sympy": "frontends.sympy.from_sympy",
    "to_sympy": "frontends.sympy.to_sympy",
}


def __getattr__(name: str) -> Any:
    """What loads when it is first used, which keeps `import symdl` quick."""
    if name in _LOADED_LATE:
        return getattr(importlib.import_module(f"symdl.{_LOADED_LATE[name]}"), name)
    if name in ("distributed", "nn", "sandbox", "sparse"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
