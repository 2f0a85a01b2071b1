"""Conditions that a call checks, attached to the variables that rely on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.primitives import External, Reshape, items
from symdl.graph.storable import Storable
from symdl.graph.types import TensorType
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.elementwise import eq
from symdl.tensor.external import Batched, LibraryRoutine, Variables
from symdl.tensor.layout import as_shape, extents, filled_in, index_constant
from symdl.tensor.reductions import all as everywhere
from symdl.tensor.scalar_op import ScalarOp, as_dtype, checked

_specified = checked("specified_shape", AssertionError, "a tensor does not have the shape given to specify_shape")


def provided(check: ScalarOp, condition: Variable, x: Variable) -> Variable:
    """`x`, provided that `condition` holds everywhere. `check`, made by `checked`, has the error."""
    holds = as_dtype(everywhere(condition), "int64")
    if not x.ndim:
        return x + as_dtype(check(index_constant(0), holds), x.dtype)
    first, *others = extents(x)
    return Reshape(x.broadcastable)(x, check(first, holds), *others)


def having_extents(check: ScalarOp, x: Variable, wanted: Sequence[Variable]) -> Variable:
    """`x`, provided that it has these extents."""
    agreed = [check(n, as_dtype(eq(n, own), "int64")) for n, own in zip(wanted, extents(x), strict=True)]
    return Reshape(x.broadcastable)(x, *agreed) if agreed else x


def specify_shape(x: Any, shape: Any) -> Variable:
    """`x`. A call fails unless it has this shape, in which None stands for any extent."""
    x = as_tensor_variable(x)
    given = as_shape(shape, x.ndim) if isinstance(shape, Variable) else list(shape) if np.iterable(shape) else [shape]
    if len(given) != x.ndim:
        raise user_error(AssertionError, f"{x} has {x.ndim} axes, but the shape has {len(given)} entries")
    wanted = filled_in(given, x)
    specified = having_extents(_specified, x, wanted)
    if specified is not x:  # which axes stretch stays as it is, so an extent of 1 is left out
        numbers = [n if n is not None and n >= 0 and n != 1 else None for n in map(constant_value, wanted)]
        specified.type = x.type.clone(shape=[1 if flag else n for flag, n in zip(x.broadcastable, numbers)])
    return specified


def _insist(*conditions: Any, message: str) -> int:
    if not all(conditions):
        raise AssertionError(message)
    return 1


def _for_all_examples(op: External, size: Variable, *conditions: Batched) -> Variables:
    (passed,) = items(op(*(everywhere(condition.x) for condition in conditions)))
    return [Batched(passed, varies=False).stack(size)]


ASSERT = LibraryRoutine(
    "assert",
    _insist,
    types=lambda *conditions, message: [TensorType("int64", ())],
    extents=lambda *conditions, message: [[]],
    batching=_for_all_examples,
)


@dataclass(frozen=True)
class Assert(Storable):
    """Gives its first operand. A call fails with `msg` unless the others, which are scalars, are all true."""

    msg: str = "an Assert failed"

    def __call__(self, value: Any, *conditions: Any) -> Variable:
        tests = [with_axes(condition, "a condition of Assert", 0, 0) for condition in conditions]
        (passed,) = ASSERT(*tests, message=str(self.msg))
        return provided(_specified, passed, as_tensor_variable(value))


assert_op = assert_ = Assert()


def with_axes(x: Any, who: str, least: int, most: int | None = None) -> Variable:
    """`x` as a variable, whose number of axes must be in a range."""
    x = as_tensor_variable(x)
    if x.ndim < least or (most is not None and x.ndim > most):
        wanted = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
        raise user_error(TypeError, f"{who} takes a tensor with {wanted} axes, but {x} has {x.ndim}")
    return x


def one_of(value: Any, choices: Sequence[Any], what: str) -> Any:
    if value not in choices:
        raise user_error(ValueError, f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
