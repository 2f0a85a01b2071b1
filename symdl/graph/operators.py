"""The operators and methods of a variable. Each hands over to a function in `symdl.tensor`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

import symdl
from symdl.errors import filter_traceback, user_error

if TYPE_CHECKING:
    from symdl.graph.variables import Variable

_ORDERINGS = "lt", "le", "gt", "ge"


def _method(name: str) -> Callable[..., Variable]:
    def method(*args: Any, out: None = None, **keywords: Any) -> Variable:  # np.sum(x) passes `out`
        if out is not None:
            raise user_error(TypeError, "a symbolic result cannot be written to `out`")
        return getattr(symdl.tensor, name)(*args, **keywords)

    method.__doc__ = f"See `symdl.tensor.{name}`."
    return filter_traceback(method)


equal, unequal = _method("eq"), _method("neq")


def python_value(x: Any) -> Any:
    """An integer, or what Python code makes of a variable that comes from `==` or `!=`. Otherwise None."""
    return x if isinstance(x, int | np.bool_) else x._variable.in_python if isinstance(x, Operators) else None


def _operator(name: str, on_numbers: Any = None) -> tuple[Callable[[Any, Any], Variable], ...]:
    """With `on_numbers`, Python code can still count comparisons, as in `if sum(n == -1 for n in shape) > 1`."""

    def apply(left: Any, right: Any) -> Variable:
        result = getattr(symdl.tensor, name)(left, right)
        if on_numbers and (a := python_value(left)) is not None and (b := python_value(right)) is not None:
            result.in_python = on_numbers(a, b)
        return result

    def method(left: Any, right: Any) -> Variable:
        if getattr(right, "__array_ufunc__", True) is None:  # NumPy's way of asking for the reflected method
            return NotImplemented
        return apply(left, right)

    return filter_traceback(method), filter_traceback(lambda right, left: apply(left, right))


def equality(is_equal: bool) -> Callable[[Any, Any], Any]:
    def method(left: Any, right: Any) -> Any:
        if isinstance(right, _COMPARABLE) or hasattr(right, "__array__"):
            return symdl.graph.Equality(left, right, is_equal)
        return NotImplemented

    return method


class Operators:
    __pandas_priority__ = 5000  # above a DataFrame's, so that pandas leaves an operator to the variable

    __add__, __radd__ = _operator("add", operator.add)
    __sub__, __rsub__ = _operator("sub", operator.sub)
    __mul__, __rmul__ = _operator("mul", operator.mul)
    __truediv__, __rtruediv__ = _operator("true_div")
    __floordiv__, __rfloordiv__ = _operator("int_div")
    __mod__, __rmod__ = _operator("mod")
    __divmod__, __rdivmod__ = _operator("divmod")
    __pow__, __rpow__ = _operator("pow")
    __matmul__, __rmatmul__ = _operator("matmul")
    __and__, __rand__ = _operator("and_", operator.and_)
    __or__, __ror__ = _operator("or_", operator.or_)
    __xor__, __rxor__ = _operator("xor", operator.xor)
    __lt__, __le__, __gt__, __ge__ = (_operator(name, getattr(operator, name))[0] for name in _ORDERINGS)
    __eq__, __ne__, __hash__ = equality(True), equality(False), object.__hash__
    __neg__, __abs__, __invert__ = _method("neg"), _method("abs_"), _method("invert")
    __getitem__ = _method("subtensor")

    sum, prod, mean, var, std = _method("sum"), _method("prod"), _method("mean"), _method("var"), _method("std")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    all, any, ptp, norm = _method("all"), _method("any"), _method("ptp"), _method("norm")
    cumsum, cumprod, dot, take = _method("cumsum"), _method("cumprod"), _method("dot"), _method("take")
    astype, round, copy = _method("cast"), _method("round"), _method("copy")
    flatten, ravel, squeeze, swapaxes = _method("flatten"), _method("flatten"), _method("squeeze"), _method("swapaxes")
    zeros_like, ones_like, fill = _method("zeros_like"), _method("ones_like"), _method("fill")
    nonzero, nonzero_values, choose = _method("nonzero"), _method("nonzero_values"), _method("choose")
    sort, argsort, searchsorted = _method("sort"), _method("argsort"), _method("searchsorted")
    repeat, diagonal, trace = _method("repeat"), _method("diagonal"), _method("trace")
    get_scalar_constant_value = _method("get_scalar_constant_value")

    exp, exp2, expm1, sqrt = _method("exp"), _method("exp2"), _method("expm1"), _method("sqrt")
    log, log2, log10, log1p = _method("log"), _method("log2"), _method("log10"), _method("log1p")
    sin, cos, tan = _method("sin"), _method("cos"), _method("tan")
    sinh, cosh, tanh = _method("sinh"), _method("cosh"), _method("tanh")
    arcsin, arccos, arctan = _method("arcsin"), _method("arccos"), _method("arctan")
    arcsinh, arccosh, arctanh = _method("arcsinh"), _method("arccosh"), _method("arctanh")
    floor, ceil, trunc = _method("floor"), _method("ceil"), _method("trunc")
    deg2rad, rad2deg = _method("deg2rad"), _method("rad2deg")

    @property
    def _variable(self) -> Variable:
        return cast("Variable", self)

    @property
    def T(self) -> Variable:
        return symdl.tensor.transpose(self)

    @property
    def shape(self) -> Variable:
        return symdl.tensor.shape(self)

    @property
    def size(self) -> Variable:
        return symdl.tensor.layout.count(self._variable)

    def dimshuffle(self, *pattern: Any) -> Variable:
        return symdl.tensor.dimshuffle(self, pattern[0] if len(pattern) == 1 else pattern)

    def reshape(self, shape: Any, *more: Any, ndim: int | None = None) -> Variable:
        """Takes a shape and perhaps `ndim`, or the extents one by one."""
        if not more:
            return symdl.tensor.reshape(self, shape, ndim)
        is_shape = isinstance(shape, list | tuple) or getattr(shape, "ndim", 0) == 1
        return (
            symdl.tensor.reshape(self, shape, *more) if is_shape else symdl.tensor.reshape(self, (shape, *more), ndim)
        )

    def clip(self, a_min: Any, a_max: Any, out: None = None) -> Variable:
        return symdl.tensor.clip(self, a_min, a_max)

    def compress(self, condition: Any, axis: int | None = None) -> Variable:
        return symdl.tensor.compress(condition, self, axis)

    def transpose(self, *axes: Any) -> Variable:
        return symdl.tensor.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @filter_traceback
    def eval(self, inputs_to_values: Mapping[Variable, Any] | None = None) -> np.ndarray:
        """Computes this variable. The function that it compiles is kept for the next time."""
        given = inputs_to_values or {}
        functions = self.__dict__.setdefault("_functions", {})
        if tuple(given) not in functions:
            functions[tuple(given)] = symdl.function(list(given), self, profile=False, on_unused_input="ignore")
        return functions[tuple(given)](*given.values())

    def _repr_latex_(self) -> str | None:
        """What a notebook shows."""
        from symdl.inspecting.notation.latex import latex

        return None if self._variable.dtype == "tuple" else f"$\\displaystyle {latex(self._variable)}$"

    def __pos__(self) -> Variable:
        return self._variable

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if ufunc in (np.equal, np.not_equal) and method == "__call__":
            return symdl.graph.Equality(self, inputs[1] if inputs[0] is self else inputs[0], ufunc is np.equal)
        function = symdl.tensor.matmul if ufunc is np.matmul else symdl.tensor.scalar_op.BY_UFUNC.get(ufunc)
        return function(*inputs) if function and method == "__call__" and not keywords else NotImplemented

    def __bool__(self) -> bool:
        if self._variable.in_python is not None:
            return bool(self._variable.in_python)
        tensor = symdl.tensor
        if tensor.scalar_op.is_map(self._variable, tensor.lt, tensor.le, tensor.gt, tensor.ge):
            raise user_error(TypeError, "a symbolic comparison has no truth value; use tensor.switch")
        return True

    def __int__(self) -> int:
        if self._variable.in_python is None:
            raise user_error(TypeError, f"{self} is symbolic, and has no value until it is computed")
        return int(self._variable.in_python)

    def __iter__(self) -> Iterator[Variable]:
        length = symdl.tensor.short_vectors.known_length(self._variable)
        if length is None:
            raise user_error(ValueError, f"cannot iterate over {self}: its length is not known until it is computed")
        return (self[n] for n in range(length))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise user_error(TypeError, "variables cannot be assigned to; use tensor.set_subtensor(x[...], value)")


_COMPARABLE = (Operators, int, float, list, tuple, range, Number)
