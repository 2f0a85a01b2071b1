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
    "callback": "graph.primitives:Callback",
    "if else": "graph.primitives:IfElse",
    "write state": "graph.primitives:WriteState",
    "after": "graph.primitives:After",
    "override": "transforms.overrides:Override",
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
    "gradient rule": "transforms.overrides:_Rule",
    "disconnected type": "transforms.overrides:DisconnectedType",
    "print": "printing:Print",
    "function op": "transforms.user_ops:FromFunctionOp",
    "graph op": "transforms.user_ops:OpFromGraph",
}

# These are only referred to: the classes of variables, and what callbacks and their gradients run.
CODE = {
    "variable": "graph.variables:Variable",
    "constant": "graph.variables:Constant",
    "shared variable": "graph.shared_variables:SharedVariable",
    "random state variable": "random_streams.numpy_streams:RandomStateSharedVariable",
    "one result": "tensor.external:_listed",
    "insist": "tensor.guards:_insist",
    "print attributes": "printing:_print_attributes",
    "clipped gradient": "transforms.overrides:_clipped",
    "scaled gradient": "transforms.overrides:_scaled",
    "undefined gradient": "transforms.overrides:_undefined",
    "sort gradient": "tensor.sorting:_unsorted",
    "top places": "tensor.sorting:_top_places",
    "unique": "tensor.sorting:_distinct",
    "scipy linalg": "tensor.slinalg:_from_scipy",
    "expm gradient": "tensor.slinalg:_expm_gradient",
    "inverse gradient": "tensor.linear_algebra:inverse_gradient",
    "pinv gradient": "tensor.nlinalg:_pinv_gradient",
    "det gradient": "tensor.determinants:_det_gradient",
    "cofactors": "tensor.determinants:_cofactors",
    "cofactors gradient": "tensor.determinants:_cofactors_gradient",
    "cofactors change": "tensor.determinants:_cofactors_change",
    "cofactors change gradient": "tensor.determinants:_change_gradient",
    "det": "tensor.determinants:_det_with_logarithm",
    "inverse or nan": "tensor.determinants:_inverse_or_nan",
    "eigh gradient": "tensor.nlinalg:_eigh_gradient",
    "eig": "tensor.nlinalg:_real_eig",
    "eig gradient": "tensor.nlinalg:_eig_gradient",
    "singular values gradient": "tensor.nlinalg:_values_gradient",
    "svd gradient": "tensor.nlinalg:_svd_gradient",
    "qr gradient": "tensor.nlinalg:_qr_gradient",
    "lstsq": "tensor.nlinalg:_least_squares",
    "lstsq gradient": "tensor.nlinalg:_lstsq_gradient",
    "rfft": "tensor.fft:_analyse",
    "rfft gradient": "tensor.fft:_of_spectrum",
    "irfft": "tensor.fft:_synthesise",
    "irfft gradient": "tensor.fft:_of_signal",
    "scipy special": "tensor.approximations:from_scipy",
    "special gradient": "tensor.special:_by_argument",
    "iv slope": "tensor.special:_iv_slope",
    "iv": "tensor.special:_iv_and_scaled",
    "iv gradient": "tensor.special:_iv_gradient",
    "jv slope": "tensor.special:_jv_slope",
    "gamma density": "tensor.special:_gamma_density",
    "sparse pattern": "sparse.structure:_sort",
    "draw": "random_streams.numpy_streams:_run",
    "draw by method": "random_streams.numpy_streams:_by_method",
    "draw float32 uniform": "random_streams.numpy_streams:_float32_uniform",
    "draw choices": "random_streams.numpy_streams:_choices",
    "draw permutations": "random_streams.numpy_streams:_permutations",
    "draw multinomials": "random_streams.numpy_streams:_multinomials",
}

# Methods that are stored with their objects.
METHODS = {
    "solve": "_solve",
    "factor": "_factor",
    "own gradient": "_gradient",
    "gradient": "gradient",
    "values": "values",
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
