"""The name that each class and function has in a pickle, and where it is now. A name is never changed or reused."""

from __future__ import annotations

import pickle
import pkgutil
from functools import cache
from typing import Any

# These are stored as their fields, in order.
VALUES = {
    "map": "graph.primitives:Map",
    "reduce": "graph.primitives:Reduce",
    "accumulate": "graph.primitives:Accumulate",
    "contract": "graph.primitives:Contract",
    "dimshuffle": "graph.primitives:DimShuffle",
    "reflag": "graph.primitives:Rebroadcast",
    "reshape": "graph.primitives:Reshape",
    "broadcast": "graph.primitives:Broadcast",
    "sum to": "graph.primitives:SumTo",
    "window": "graph.primitives:Window",
    "selection": "graph.primitives:Selection",
    "gather": "graph.primitives:Gather",
    "scatter": "graph.primitives:Scatter",
    "concat": "graph.primitives:Concat",
    "iota": "graph.primitives:Iota",
    "size": "graph.primitives:Size",
    "softmax": "graph.primitives:Softmax",
    "shares": "graph.primitives:Shares",
    "log softmax": "graph.primitives:LogSoftmax",
    "log sum exp": "graph.primitives:LogSumExp",
    "norm": "graph.primitives:Norm",
    "correlate": "graph.primitives:Correlate",
    "item": "graph.primitives:Item",
    "python callback": "graph.primitives:Callback",
    "if else": "graph.primitives:IfElse",
    "write state": "graph.primitives:WriteState",
    "barrier": "graph.primitives:Barrier",
    "after": "graph.primitives:After",
    "call": "graph.primitives:Call",
    "batched gradient": "transforms.batching:BatchedGradient",
    "in": "lowering.computation:In",
    "out": "lowering.computation:Out",
    "sparse type": "sparse.variables:SparseType",
    "solve": "tensor.slinalg:Solve",
    "cholesky": "tensor.slinalg:Cholesky",
    "assert": "tensor.guards:Assert",
    "exchange": "distributed.collectives:_Exchange",
}

# These are stored as their attributes.
OBJECTS = {
    "mode": "lowering.modes:Mode",
    "debug mode": "inspecting.modes.checking:DebugMode",
    "nan guard mode": "inspecting.modes.checking:NanGuardMode",
    "sparse variable": "sparse.variables:SparseVariable",
    "sparse shared variable": "sparse.variables:SparseSharedVariable",
    "updates": "control.scans:OrderedUpdates",
    "shared object": "graph.shared_variables:SharedObject",
    "native streams": "random_streams.native_streams:MRG_RandomStreams",
    "numpy streams": "random_streams.numpy_streams:RandomStreams",
    "disconnected type": "transforms.overrides:DisconnectedType",
    "print": "printing:Print",
    "function op": "transforms.user_ops:FromFunctionOp",
    "graph op": "transforms.user_ops:OpFromGraph",
}

# These are only referred to: the classes of variables, and functions that symdl gives to its own operations.
CODE = {
    "variable": "graph.variables:Variable",
    "constant": "graph.variables:Constant",
    "shared variable": "graph.shared_variables:SharedVariable",
    "random state variable": "random_streams.numpy_streams:RandomStateSharedVariable",
    "print attributes": "printing:_print_attributes",
    "clipped gradient": "transforms.overrides:_clipped",
    "scaled gradient": "transforms.overrides:_scaled",
    "undefined gradient": "transforms.overrides:_undefined",
}

# Methods that are stored with their objects.
METHODS = {
    "own gradient": "_gradient",
    "gradient": "gradient",
}

_PLACES = VALUES | OBJECTS | CODE
_KINDS = {f"symdl.{place}": kind for kind, place in _PLACES.items()}


def kind_of(code: Any) -> str | None:
    """Of a class or a function."""
    return _KINDS.get(f"{code.__module__}:{code.__qualname__}")


@cache
def code_of(kind: str) -> Any:
    if kind not in _PLACES:
        raise pickle.UnpicklingError(f"a newer symdl wrote this: it holds a {kind!r}, which this one does not know")
    return pkgutil.resolve_name(f"symdl.{_PLACES[kind]}")
