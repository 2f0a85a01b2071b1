"""symdl: Theano's symbolic tensor language, compiled into one native routine for each function."""

import importlib
from typing import TYPE_CHECKING, Any

from symdl.configuration import config  # first, so that a bad flag has a short traceback

# isort: split
from symdl import compile, gof, gradient, ifelse, printing, rewrite, tensor
from symdl.batching import vectorize
from symdl.cloning import clone
from symdl.compile import In, Mode, Out, Param, function
from symdl.control.scans import OrderedUpdates, foldl, foldr, map, reduce, scan, scan_checkpoints, until
from symdl.errors import MissingInputError, UnusedInputError
from symdl.gradient import Lop, Rop, grad, subgraph_grad
from symdl.graph import Apply, Constant, Variable
from symdl.inspecting.networks import to_networkx
from symdl.printing import pp, pprint
from symdl.shared_variables import shared
from symdl.tensor import dot
from symdl.user_ops import Op, OpFromGraph, as_op

if TYPE_CHECKING:
    from symdl import distributed as distributed
    from symdl import nn as nn
    from symdl import sparse as sparse
    from symdl.inspecting.explorer import explain as explain
    from symdl.inspecting.sympy_export import to_sympy as to_sympy
    from symdl.inspecting.sympy_import import from_sympy as from_sympy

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
    "clone",
    "compile",
    "config",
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

_INSPECTING = {
    "ProfileStats": "profiling",
    "explain": "explorer",
    "from_sympy": "sympy_import",
    "to_sympy": "sympy_export",
}


def __getattr__(name: str) -> Any:
    """What loads when it is first used, which keeps `import symdl` quick."""
    if name in _INSPECTING:
        return getattr(importlib.import_module(f"symdl.inspecting.{_INSPECTING[name]}"), name)
    if name in ("distributed", "nn", "sandbox", "sparse"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
