"""A scalar operation, and how applying it to tensors decides their dtype and rank."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from symdl import hooks
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import DTYPES, FLOATS
from symdl.codegen.ir.expr import Expr
from symdl.configuration import config
from symdl.errors import filter_traceback, is_in_pass, user_error
from symdl.graph import Constant, Variable
from symdl.graph.primitives import DimShuffle, Map
from symdl.graph.types import dtype_name
from symdl.tensor.bounds import wide_enough
from symdl.tensor.conversion import as_tensor_variable, common_dtype, is_float, is_python_number, total_dtype

BY_NAME: dict[str, ScalarOp] = {}
BY_UFUNC: dict[Any, ScalarOp] = {}
_MOST_LITERALS = 16


# A dtype rule maps the dtype in which the operands meet to the one to compute in, or None to refuse.
def same(dtype: str) -> str:
    return dtype


def numeric(dtype: str) -> str | None:
    return None if dtype == "bool" else dtype


def integral(dtype: str) -> str | None:
    return None if dtype in FLOATS else dtype


def floating(dtype: str) -> str:
    if dtype in FLOATS:
        return dtype
    return "float32" if DTYPES[dtype].itemsize < 4 else "float64"


def fractional(dtype: str) -> str:
    return dtype if dtype in FLOATS else config.floatX


@dataclass(frozen=True)
class Precondition:
    """What an operation needs of its last operand when that is an integer."""

    holds: Callable[[Variable], Variable]
    error: type[Exception]
    message: str  # {} stands for the operand
    guards_memory: bool = False  # whether the result is an extent


@dataclass(frozen=True, eq=False, repr=False)
class ScalarOp:
    """One row of the table of elementwise functions.

    `derivative` takes the operands and the result, and gives a factor for each operand. A bool
    factor selects: where it is false the gradient is zero, whatever it would be multiplied by.
    `native` builds the generated code, which is by default the C function of the same name.
    """

    name: str
    dtype_rule: Callable[[str], str | None]
    numpy: Callable[..., Any]
    derivative: Callable[..., Any] | None = None
    native: Callable[..., Expr] | str | None = None
    arity: int = 1
    conditions: int = 0  # how many leading operands are truth values
    tests: bool = False  # whether the result is one
    commutes: bool = False
    precondition: Precondition | None = None
    is_builtin: bool = False  # then its name is its own, and symdl's source says what it computes

    def __post_init__(self) -> None:
        BY_NAME.setdefault(self.name, self)
        BY_UFUNC.setdefault(self.numpy, self)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return hooks.reduced(self)

    @filter_traceback
    def __call__(self, *operands: Any) -> Variable:
        if self.commutes and len(operands) == 1:
            return as_tensor_variable(operands[0])
        while self.commutes and not self.tests and len(operands) > 2:
            operands = (self(*operands[:2]), *operands[2:])
        if len(operands) != self.arity:
            raise user_error(TypeError, f"{self.name} takes {self.arity} operands, not {len(operands)}")
        variables = [as_tensor_variable(x) for x in operands]
        values = variables[self.conditions :]
        if self.tests and {x.dtype for x in values} == {"int64", "uint64"}:
            return self._compared_exactly(*values)
        weak = all(x.literals is not None for x in values)
        met = common_dtype(values)
        dtype = (fractional if weak and self.dtype_rule is floating else self.dtype_rule)(met)
        if dtype is None:
            raise user_error(TypeError, f"{self.name} does not take {met} ({', '.join(map(str, values))}); cast first")
        if self.is_builtin and not is_in_pass():  # which must keep the types that it finds
            dtype = wide_enough(dtype, self.name, values)
        ndim = max(x.ndim for x in variables)
        dtypes = ["bool"] * self.conditions + [dtype] * len(values)
        inputs = [_operand(*row, ndim) for row in zip(operands, variables, dtypes)]
        result = Map(self, "bool" if self.tests else dtype)(*inputs)
        if weak and not self.tests:
            result.literals = self._literals(values, dtype)
        return result

    def expression(self, operands: Sequence[Expr]) -> Expr:
        """What generated code computes for it."""
        return self.native(*operands) if callable(self.native) else E.apply(self.native or self.name, *operands)

    def _compared_exactly(self, a: Variable, b: Variable) -> Variable:
        """An int64 and a uint64 meet in float64, which cannot tell large neighbours apart."""
        signed, if_negative = (a, self.numpy(-1, 0)) if a.dtype == "int64" else (b, self.numpy(0, -1))
        otherwise = self(cast(a, "uint64"), cast(b, "uint64"))
        return (signed < 0) | otherwise if if_negative else (signed >= 0) & otherwise

    def _literals(self, values: list[Variable], dtype: str) -> np.ndarray:
        wide = "float64" if dtype in FLOATS else dtype
        samples = [np.array([False, True])] * self.conditions + [np.asarray(x.literals, wide) for x in values]
        try:
            with np.errstate(all="ignore"):
                found = np.unique(np.asarray(self.numpy(*np.meshgrid(*samples)), wide))
        except ValueError:  # the precondition is not met, which a call will report
            return np.zeros(1, wide)
        return found if len(found) <= _MOST_LITERALS else found[[0, -1]]


builtin = partial(ScalarOp, is_builtin=True)


def _operand(given: Any, x: Variable, dtype: str, ndim: int) -> Variable:
    if is_python_number(given):
        with np.errstate(over="ignore"):
            return Constant(np.array(float(given) if is_float(x) else given, ndmin=ndim).astype(dtype))
    return pad_left(as_dtype(x, dtype), ndim)


def pad_left(x: Variable, ndim: int) -> Variable:
    if x.ndim == ndim:
        return x
    return keeping_weakness(DimShuffle((None,) * (ndim - x.ndim) + tuple(range(x.ndim)))(x))


def keeping_weakness(view: Variable) -> Variable:
    view.literals = view.inputs[0].literals
    return view


CAST = builtin("cast", same, lambda x: x, lambda x, y: 1, lambda x: x)


def is_map(x: Variable, *scalars: ScalarOp) -> bool:
    """Whether `x` is the result of one of these operations."""
    return isinstance(x.op, Map) and x.op.scalar in scalars


def is_guard(x: Variable) -> bool:
    """Whether it is the result of a `checked` operation: its first operand, provided that a check passes."""
    return isinstance(x.op, Map) and x.op.scalar.precondition is not None and x.op.scalar.precondition.guards_memory


def checked(name: str, error: type[Exception], message: str) -> ScalarOp:
    """An operation that gives its first operand, and fails the call if its second, an integer, is zero."""
    precondition = Precondition(lambda second: as_dtype(second, "bool"), error, message, guards_memory=True)
    return builtin(name, same, lambda x, _: x, native=lambda x, _: x, arity=2, precondition=precondition)


_RESTORE = builtin(
    "restore_digits",
    same,
    lambda x, exact: np.where(x == exact.astype("float32"), exact, x),
    lambda x, exact, y: (1, 0),
    lambda x, exact: E.select(E.apply("eq", x, E.cast(E.cast(exact, "float32"), "float64")), exact, x),
    arity=2,
)


def as_dtype(x: Variable, dtype: str) -> Variable:
    if x.dtype == dtype:
        return x
    converted = Map(CAST, dtype)(x)
    if dtype != "float64" or not is_float(x) or x.literals is None:
        return converted
    for literal in x.literals:
        if abs(literal) < np.finfo("float32").max and literal != float(np.float32(literal)):
            converted = _RESTORE(converted, float(literal))  # floatX has rounded away digits that now count
    return converted


def cast(x: Any, dtype: Any) -> Variable:
    """`x` converted to `dtype`, as by NumPy's astype."""
    variable, name = as_tensor_variable(x), dtype_name(dtype)
    weak_already = variable.dtype == name and variable.literals is not None
    return Map(CAST, name)(variable) if weak_already else as_dtype(variable, name)


def in_common_dtype(*operands: Any) -> list[Variable]:
    variables = [as_tensor_variable(x) for x in operands]
    dtype = common_dtype(variables)
    return [as_dtype(x, dtype) for x in variables]


def product_dtype(dtype: str) -> str:
    """That in which a sum of products is computed, unless another is asked for."""
    return total_dtype(dtype) if DTYPES[dtype].itemsize < 4 else dtype


def as_factors(*operands: Any) -> list[Variable]:
    """In the dtype of their products, for a sum of those that is not a `Contract`."""
    variables = [as_tensor_variable(x) for x in operands]
    dtype = product_dtype(common_dtype(variables))
    return [as_dtype(x, dtype) for x in variables]
