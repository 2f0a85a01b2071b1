"""`shared`, which chooses the kind of shared variable for a value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.device_arrays import is_device_array, type_of_device_array
from symdl.graph.shared_variables import SharedObject, shared_tensor
from symdl.graph.types import as_numbers, is_foreign_array


@filter_traceback
def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Iterable[bool] | None = None,
    target: str | None = None,
) -> Any:
    """A variable that holds a copy of `value`, or with `borrow` the array itself."""
    if isinstance(value, Variable):
        raise user_error(TypeError, f"shared takes a value, not the symbolic variable {value}")
    if is_device_array(value):
        kind = type_of_device_array(value)
        variable = shared(np.zeros([1] * kind.ndim, kind.dtype), name, strict, allow_downcast, False, broadcastable)
        variable.set_value(value)
        return variable
    if is_foreign_array(value):
        value = as_numbers(value, "the value of a shared variable")
    if isinstance(value, np.ndarray | np.number | np.bool_ | int | float | complex):
        return shared_tensor(np.asanyarray(value), name, strict, allow_downcast, borrow, broadcastable)

    from symdl.random_streams import RandomStateSharedVariable  # most programs need neither
    from symdl.sparse.variables import SparseSharedVariable, is_scipy_matrix

    if isinstance(value, np.random.RandomState):
        return RandomStateSharedVariable(value, name)
    if is_scipy_matrix(value):
        return SparseSharedVariable(value, name, strict, allow_downcast)
    return SharedObject(value, name, borrow)
