"""symdl: Theano's symbolic tensor language, compiled into one native routine for each function."""

import importlib
from typing import Any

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
    "from_sympy": "sympy_bridge",
    "to_sympy": "sympy_bridge",
}


def __getattr__(name: str) -> Any:
    """What loads when it is first used, which keeps `import symdl` quick."""
    if name in _INSPECTING:
        return getattr(importlib.import_module(f"symdl.inspecting.{_INSPECTING[name]}"), name)
    if name in ("distributed", "nn", "sandbox", "sparse"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
