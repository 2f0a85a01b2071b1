"""`from_sympy`: a SymPy expression as a variable."""

from __future__ import annotations

import functools
import math
from collections.abc import MutableMapping
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from symdl import tensor as T
from symdl.configuration import config
from symdl.errors import filter_traceback, user_error
from symdl.frontends.sympy.names import LOGICAL, SAME, TRIGONOMETRIC, is_matrix
from symdl.graph import Variable
from symdl.tensor import nlinalg
from symdl.tensor.scalar_op import BY_NAME


def _matrix_power(x: Variable, exponent: Any) -> Variable:
    if not isinstance(exponent, int):
        raise user_error(TypeError, "the power of a matrix must be a whole number")
    return nlinalg.matrix_power(nlinalg.matrix_inverse(x) if exponent < 0 else x, abs(exponent))


_NAMES = {function: name for name, function in (SAME | LOGICAL).items()}
_OTHER_HALF = dict(zip(("csc", "sec", "cot", "csch", "sech", "coth"), TRIGONOMETRIC))
_RECIPROCALS = {getattr(sp, name): BY_NAME[own] for name, own in _OTHER_HALF.items()}
_OF_RECIPROCALS = {getattr(sp, f"a{name}"): BY_NAME[f"arc{own}"] for name, own in _OTHER_HALF.items()}
_OF_MATRICES: dict[Any, Any] = {
    sp.MatAdd: T.add,
    sp.MatMul: lambda *factors: functools.reduce(T.dot, factors),
    sp.HadamardProduct: T.mul,
    sp.Transpose: T.transpose,
    sp.Inverse: lambda x, _: nlinalg.matrix_inverse(x),
    sp.MatPow: _matrix_power,
    sp.Trace: nlinalg.trace,
    sp.Determinant: nlinalg.det,
    sp.Identity: T.eye,
    sp.ZeroMatrix: lambda *shape: T.zeros(shape),
    sp.OneMatrix: lambda *shape: T.ones(shape),
    MatrixElement: lambda x, i, j: x[i, j],
}


class _Importer:
    def __init__(self, expression: Any, variables: MutableMapping[Any, Variable]) -> None:
        self.done: dict[Any, Any] = dict(variables)
        lengths = {n for matrix in expression.atoms(sp.MatrixExpr) for n in matrix.shape}
        # Matrices come first, since they give the symbols in their shapes a meaning.
        for symbol in sorted({*expression.free_symbols, *variables}, key=lambda own: (not is_matrix(own), str(own))):
            if symbol not in self.done:
                kind = T.matrix if is_matrix(symbol) else T.lscalar if symbol in lengths else T.scalar
                variables[symbol] = self.done[symbol] = kind(str(symbol))
            if is_matrix(symbol):
                x = T.as_tensor_variable(self.done[symbol])
                if x.ndim not in (1, 2):
                    raise user_error(TypeError, f"{symbol} is a matrix, but its variable has {x.ndim} axes")
                self.done[symbol] = x = x if x.ndim == 2 else x[:, None]
                self.done |= {
                    n: x.shape[axis] for axis, n in enumerate(symbol.shape) if n.is_Symbol and n not in self.done
                }

    def __call__(self, expr: Any) -> Any:
        """A variable, or a Python number, which then takes the dtype of what it meets."""
        if expr not in self.done:
            self.done[expr] = self._imported(expr)
        return self.done[expr]

    def _explicit(self, matrix: Any) -> Variable:
        """Where the entries are tensors, their axes follow the matrix's."""
        entries = [T.as_tensor_variable(self(entry)) for entry in matrix]
        if not entries:
            return T.zeros(tuple(map(int, matrix.shape)))
        floats = [x.dtype for x in entries if x.literals is None and x.dtype in T.float_dtypes]
        dtype = np.result_type(*floats).name if floats else config.floatX
        model = functools.reduce(T.fill, [x for x in entries if x.ndim] or entries[:1])
        converted = [T.cast(self(entry), dtype) for entry in matrix]
        stacked = T.stack([T.fill(model, x) if model.ndim else x for x in converted])
        return stacked.reshape((*map(int, matrix.shape), *(stacked.shape[n] for n in range(1, stacked.ndim))))

    def _power(self, base: Any, exponent: Any) -> Variable:
        if exponent.is_number and exponent.is_negative:
            return 1 / (self(base) if exponent == -1 else self._power(base, -exponent))
        x = self(base)  # a power of whole numbers would wrap around, or refuse a negative exponent
        if isinstance(x, int | float):
            x = float(x)
        elif x.dtype not in T.float_dtypes:
            x = T.cast(x, "float64")
        return T.sqrt(x) if exponent == sp.S.Half else T.pow(x, self(exponent))

    def _imported(self, expr: Any) -> Any:
        if isinstance(expr, sp.MatrixBase):
            return self._explicit(expr)
        if expr in (sp.true, sp.false):
            return bool(expr)
        if getattr(expr, "is_number", False) and not is_matrix(expr) and not isinstance(expr, MatrixElement):
            if expr.is_extended_real is False or expr is sp.zoo:
                raise user_error(TypeError, f"{expr} is complex, and symdl has only real numbers")
            return int(expr) if expr.is_Integer and abs(expr) < 2**31 else float(expr)
        match expr:
            case sp.Pow():
                return self._power(*expr.args)
            case sp.Piecewise():
                *cases, (last, condition) = expr.args
                result = self(last) if condition is sp.true else T.switch(self(condition), self(last), math.nan)
                for value, condition in reversed(cases):
                    result = T.switch(self(condition), self(value), result)
                return result
            case sp.Heaviside():
                x = self(expr.args[0])
                return T.switch(T.eq(x, 0), self(expr.args[1]), BY_NAME["step"](x))
            case sp.polygamma() if expr.args[0] == 0:
                return T.psi(self(expr.args[1]))
            case ElementwiseApplyFunction():
                element = sp.Dummy("t", real=True)
                self.done[element] = self(expr.expr)
                return T.fill(self(expr.expr), self(expr.function(element)))
        if expr.func in _RECIPROCALS:
            return 1 / _RECIPROCALS[expr.func](self(expr.args[0]))
        if expr.func in _OF_RECIPROCALS:
            return _OF_RECIPROCALS[expr.func](T.true_div(1.0, self(expr.args[0])))
        if type(expr) in _OF_MATRICES:
            return _OF_MATRICES[type(expr)](*map(self, expr.args))
        if expr.func not in _NAMES:
            raise user_error(TypeError, f"symdl has no form of SymPy's {expr.func.__name__}, in {str(expr)[:80]}")
        op, args = BY_NAME[_NAMES[expr.func]], list(map(self, expr.args))
        return op(*args) if op.arity == 1 else functools.reduce(op, args)


@filter_traceback
def from_sympy(expression: Any, variables: MutableMapping[Any, Variable] | None = None) -> Variable:
    """A variable. `variables` gives the variable for some symbols, and gets a scalar or matrix for every other."""
    try:
        expression = sp.sympify(expression, strict=True)
    except sp.SympifyError:
        raise user_error(TypeError, f"from_sympy takes a SymPy expression, not a {type(expression).__name__}") from None
    return T.as_tensor_variable(_Importer(expression, {} if variables is None else variables)(expression))
