"""`shared`, which chooses the kind of shared variable for a value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.compound import is_scipy_matrix
from symdl.graph.device_arrays import is_device_array, type_of_device_array
from symdl.graph.shared_variables import SharedObject, SharedVariable, shared_tensor
from symdl.graph.types import TensorType, as_numbers, is_foreign_array


@filter_traceback
def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Iterable[bool] | None = None,
    target: str | None = None,
    shape: Any = None,
) -> Any:
    """A variable that holds a copy of `value`, or with `borrow` the array itself. `shape` fixes extents."""
    if isinstance(value, Variable):
        raise user_error(TypeError, f"shared takes a value, not the symbolic variable {value}")
    if is_device_array(value):
        kind = type_of_device_array(value)
        pattern = kind.broadcastable if broadcastable is None else broadcastable
        variable = SharedVariable(TensorType(kind.dtype, pattern, shape=shape), name, strict, allow_downcast)
        variable.cell.store(np.zeros(0, kind.dtype))  # until it is replaced
        variable.set_value(value)
        return variable
    if is_foreign_array(value):
        value = as_numbers(value, "the value of a shared variable")
    if isinstance(value, np.ndarray | np.number | np.bool_ | int | float | complex):
        return shared_tensor(np.asanyarray(value), name, strict, allow_downcast, borrow, broadcastable, shape)
    if shape is not None:
        raise user_error(TypeError, f"only a dense array takes a shape, not a {type(value).__name__}")

    from symdl.random_streams import RandomStateSharedVariable  # most programs need neither
    from symdl.sparse.variables import SparseSharedVariable

    if isinstance(value, np.random.RandomState):
        return RandomStateSharedVariable(value, name)
    if is_scipy_matrix(value):
        return SparseSharedVariable(value, name, strict, allow_downcast)
    return SharedObject(value, name, borrow)
