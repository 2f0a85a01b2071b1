"""Formulas to and from SymPy. Importing this imports SymPy, which takes half a second."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from symdl import primitives as P
from symdl import tensor as T
from symdl.configuration import config
from symdl.errors import brief, refusal
from symdl.graph import Constant, Variable, toposort
from symdl.tensor import nlinalg
from symdl.tensor.scalar_op import BY_NAME

_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
# Scalar operations that are one SymPy function, and so go both ways.
_SAME: dict[str, Any] = {
    **{name: getattr(sp, name) for name in (*_TRIGONOMETRIC, "exp", "log", "erf", "erfc", "erfinv", "gamma", "floor")},
    **{f"arc{name}": getattr(sp, f"a{name}") for name in (*_TRIGONOMETRIC, "tan2")},
    **{"add": sp.Add, "mul": sp.Mul, "pow": sp.Pow, "mod": sp.Mod, "maximum": sp.Max, "minimum": sp.Min},
    **{"abs": sp.Abs, "sgn": sp.sign, "ceil": sp.ceiling, "gammaln": sp.loggamma},
    **{"lt": sp.Lt, "le": sp.Le, "gt": sp.Gt, "ge": sp.Ge, "eq": sp.Eq, "neq": sp.Ne},
}
_LOGICAL = {"and": sp.And, "or": sp.Or, "xor": sp.Xor, "invert": sp.Not}
_SPELLED_OUT: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("identity", "disconnected_grad", "zero_grad"), lambda x: x),
    "sub": lambda a, b: a - b,
    "true_div": lambda a, b: a / b,
    "int_div": lambda a, b: sp.floor(a / b),
    "neg": lambda x: -x,
    "inv": lambda x: 1 / x,
    "sqr": lambda x: x**2,
    "sqrt": sp.sqrt,
    "exp2": lambda x: 2**x,
    "expm1": lambda x: sp.exp(x) - 1,
    "log1p": lambda x: sp.log(1 + x),
    "log2": lambda x: sp.log(x, 2),
    "log10": lambda x: sp.log(x, 10),
    "sigmoid": lambda x: 1 / (1 + sp.exp(-x)),
    "softplus": lambda x: sp.log(1 + sp.exp(x)),
    "relu": lambda x: sp.Max(x, 0),
    "step": sp.Heaviside,
    "deg2rad": lambda x: x * sp.pi / 180,
    "rad2deg": lambda x: x * 180 / sp.pi,
    "psi": sp.digamma,
    "erfcinv": lambda x: sp.erfinv(1 - x),  # SymPy cannot evaluate its own erfcinv
    "clip": lambda x, low, high: sp.Piecewise((low, x < low), (high, x > high), (x, True)),
    "switch": lambda condition, a, b: sp.Piecewise((a, condition), (b, True)),
    "restore_digits": lambda x, exact: exact if x.is_number and np.float32(x) == np.float32(exact) else x,
}


def _is_matrix(x: Any) -> bool:
    return isinstance(x, sp.MatrixExpr | sp.MatrixBase)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        return sp.true if value else sp.false
    return sp.Integer(value) if math.isfinite(value) and value == int(value) and abs(value) < 2**63 else sp.Float(value)


def _leaf(x: Variable, taken: set[str]) -> Any:
    if isinstance(x, Constant):
        if x.data.size == 1:
            return _number(x.data.item())
        return sp.ImmutableMatrix(x.data.reshape(len(x.data), -1).tolist()).applyfunc(lambda n: _number(float(n)))
    name = "x" if x.name is None else str(x.name)
    name = next(own for own in (name, *(f"{name}_{n}" for n in range(1, len(taken) + 1))) if own not in taken)
    taken.add(name)
    if all(x.broadcastable):
        return sp.Symbol(name, real=True)
    lengths = [1 if flag else sp.Symbol(f"{name}_{axis}") for axis, flag in zip(("rows", "columns"), x.broadcastable)]
    return sp.MatrixSymbol(name, *[*lengths, 1][:2])


def _scalar_meaning(node: Variable) -> Callable[..., Any] | None:
    assert node.op is not None
    name, source = node.op.name, node.inputs[-1].dtype
    if name == "cast":
        if "bool" in (source, node.dtype) and source != node.dtype:
            return lambda x: sp.Piecewise((1, x), (0, True)) if source == "bool" else sp.Ne(x, 0)
        return (lambda x: sp.sign(x) * sp.floor(abs(x))) if source[0] == "f" != node.dtype[0] else (lambda x: x)
    return (_LOGICAL | {"switch": _SPELLED_OUT["switch"]} if source == "bool" else _SAME | _SPELLED_OUT).get(name)


def _elementwise(node: Variable, args: Sequence[Any]) -> Any:
    meaning, matrices = _scalar_meaning(node), list(dict.fromkeys(filter(_is_matrix, args)))
    if meaning is None or not matrices:
        return meaning and meaning(*args)
    if node.dtype == "bool":
        return None
    assert node.op is not None
    name, element = node.op.name, sp.Dummy("t", real=True)
    rows, columns = (next((n for n in lengths if n != 1), 1) for lengths in zip(*(m.shape for m in matrices)))

    def stretched(x: Any) -> Any:
        if not _is_matrix(x):
            return x * sp.OneMatrix(rows, columns)
        x = sp.OneMatrix(rows, 1) * x if x.rows == 1 != rows else x
        return x * sp.OneMatrix(1, columns) if x.cols == 1 != columns else x

    if name in ("add", "sub"):
        return stretched(args[0]) + stretched(args[1]) * (1 if name == "add" else -1)
    if name in ("mul", "true_div") and all(map(_is_matrix, args)):
        a, b = map(stretched, args)
        if a.shape != b.shape and any(isinstance(x, sp.MatrixBase) for x in args):
            raise refusal(TypeError, "SymPy needs shapes in numbers beside a constant; pass MatrixSymbols", node.origin)
        return sp.HadamardProduct(a, b if name == "mul" else b.applyfunc(sp.Lambda(element, 1 / element)))
    if len(matrices) > 1:
        return None
    formula = meaning(*(element if _is_matrix(x) else x for x in args))
    factor = formula / element
    return matrices[0].applyfunc(sp.Lambda(element, formula)) if factor.has(element) else factor * matrices[0]


def _product(op: P.Contract, a: Any, b: Any) -> Any:
    if not (op.left and op.right):  # a number times a tensor
        return a * b if (op.left or op.right) == op.out else None
    summed = [label for label in op.left if label not in op.out]
    kept = [label for label in (*op.left, *op.right) if label not in summed]
    if (
        len(summed) > 1
        or len(kept) != len(op.out)
        or (not summed and len(kept) != 2)
        or not all(map(_is_matrix, (a, b)))
    ):
        return None
    left = a.T if op.left[0] in summed else a
    result = left * (b if op.right[0] in summed else b.T)
    if not op.out:
        return MatrixElement(result, 0, 0)
    is_row = len(op.out) == 1 and op.out[0] in op.right
    return result.T if is_row or list(op.out) != kept else result


def _exported(node: Variable, args: Sequence[Any]) -> Any:
    """None where SymPy has no such thing. A vector is a column."""
    x = args[0]
    match node.op:
        case P.Map():
            return _elementwise(node, args)
        case P.Contract():
            return _product(node.op, *args)
        case P.Reflag():
            return x
        case P.DimShuffle(order):
            if not _is_matrix(x):
                return x
            moves = any(own is not None and own != n for n, own in enumerate(order))
            return (x.T if moves else x) if order else MatrixElement(x, 0, 0)
        case P.Broadcast() if not _is_matrix(x) and node.ndim:
            return x * sp.OneMatrix(*[*args[1:], 1][:2]) if not all(node.broadcastable) else x
        case P.Size(axis) if _is_matrix(x):
            return x.shape[axis]
        case P.Reduce("add", axes) if _is_matrix(x):
            x = sp.OneMatrix(1, x.rows) * x if 0 in axes else x
            x = x * sp.OneMatrix(x.cols, 1) if 1 in axes else x
            return MatrixElement(x, 0, 0) if all(node.broadcastable) else x
        case P.Concat(axis):
            parts = [own if _is_matrix(own) else sp.ImmutableMatrix([own]) for own in args]
            is_whole = all(_is_matrix(own) or all(y.broadcastable) for own, y in zip(args, node.inputs))
            if is_whole and all(isinstance(part, sp.MatrixBase) for part in parts):
                return (sp.ImmutableMatrix.hstack if axis else sp.ImmutableMatrix.vstack)(*parts)
    return None


@brief
def to_sympy(variable: Any, symbols: MutableMapping[Variable, Any] | None = None) -> Any:
    """A SymPy expression. `symbols` gives the symbol for some variables, and gets one for every other input."""
    symbols = {} if symbols is None else symbols
    root = T.as_tensor_variable(variable)
    done = {x: sp.sympify(symbol, strict=True) for x, symbol in symbols.items()}  # which makes matrices immutable
    taken = set(map(str, done.values()))
    for node in toposort([root], symbols):
        args = [done[x] for x in node.inputs]
        if node.ndim > 2 and (node.op is None or any(map(_is_matrix, args))):
            raise refusal(TypeError, f"SymPy's matrices have two axes, but {node} has {node.ndim}", node.origin)
        done[node] = _exported(node, args) if node.op else _leaf(node, taken)
        if done[node] is None:
            raise refusal(TypeError, f"SymPy has no form of {node.op and node.op.name} on these operands", node.origin)
        if node.op is None and not isinstance(node, Constant):
            symbols[node] = done[node]
    return done[root]


def _chained(*factors: Any) -> Variable:
    return functools.reduce(T.dot, factors)


def _matrix_power(x: Variable, exponent: Any) -> Variable:
    if not isinstance(exponent, int):
        raise refusal(TypeError, "the power of a matrix must be a whole number")
    return nlinalg.matrix_power(nlinalg.matrix_inverse(x) if exponent < 0 else x, abs(exponent))


_NAMES = {function: name for name, function in (_SAME | _LOGICAL).items()}
_OTHER_HALF = dict(zip(("csc", "sec", "cot", "csch", "sech", "coth"), _TRIGONOMETRIC))
_RECIPROCALS = {getattr(sp, name): BY_NAME[own] for name, own in _OTHER_HALF.items()}
_OF_RECIPROCALS = {getattr(sp, f"a{name}"): BY_NAME[f"arc{own}"] for name, own in _OTHER_HALF.items()}
_OF_MATRICES: dict[Any, Any] = {
    sp.MatAdd: T.add,
    sp.MatMul: _chained,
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
        for symbol in sorted({*expression.free_symbols, *variables}, key=lambda own: (not _is_matrix(own), str(own))):
            if symbol not in self.done:
                kind = T.matrix if _is_matrix(symbol) else T.lscalar if symbol in lengths else T.scalar
                variables[symbol] = self.done[symbol] = kind(str(symbol))
            if _is_matrix(symbol):
                x = T.as_tensor_variable(self.done[symbol])
                if x.ndim not in (1, 2):
                    raise refusal(TypeError, f"{symbol} is a matrix, but its variable has {x.ndim} axes")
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
        dtype = np.result_type(
            *[x.dtype for x in entries if x.literals is None and x.dtype[0] == "f"] or [config.floatX]
        ).name
        model = functools.reduce(T.fill, [x for x in entries if x.ndim] or entries[:1])
        stacked = T.stack(
            [
                T.fill(model, T.cast(self(entry), dtype)) if model.ndim else T.cast(self(entry), dtype)
                for entry in matrix
            ]
        )
        return stacked.reshape((*map(int, matrix.shape), *(stacked.shape[n] for n in range(1, stacked.ndim))))

    def _power(self, base: Any, exponent: Any) -> Variable:
        if exponent.is_number and exponent.is_negative:
            return 1 / (self(base) if exponent == -1 else self._power(base, -exponent))
        x = self(base)  # a power of whole numbers would wrap around, or refuse a negative exponent
        x = float(x) if isinstance(x, int | float) else T.cast(x, "float64") if x.dtype[0] != "f" else x
        return T.sqrt(x) if exponent == sp.S.Half else T.pow(x, self(exponent))

    def _imported(self, expr: Any) -> Any:
        if isinstance(expr, sp.MatrixBase):
            return self._explicit(expr)
        if expr in (sp.true, sp.false):
            return bool(expr)
        if getattr(expr, "is_number", False) and not _is_matrix(expr) and not isinstance(expr, MatrixElement):
            if expr.is_extended_real is False or expr is sp.zoo:
                raise refusal(TypeError, f"{expr} is complex, and symdl has only real numbers")
            return int(expr) if expr.is_Integer and abs(expr) < 2**31 else float(expr)
        match expr:
            case sp.Pow():
                return self._power(*expr.args)
            case sp.Piecewise():
                *cases, (last, condition) = expr.args
                result = self(last) if condition is sp.true else T.switch(self(condition), self(last), math.nan)
                return functools.reduce(
                    lambda rest, case: T.switch(self(case[1]), self(case[0]), rest), cases[::-1], result
                )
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
            raise refusal(TypeError, f"symdl has no form of SymPy's {expr.func.__name__}, in {str(expr)[:80]}")
        op, args = BY_NAME[_NAMES[expr.func]], list(map(self, expr.args))
        return op(*args) if op.arity == 1 else functools.reduce(op, args)


@brief
def from_sympy(expression: Any, variables: MutableMapping[Any, Variable] | None = None) -> Variable:
    """A variable. `variables` gives the variable for some symbols, and gets a scalar or matrix for every other."""
    try:
        expression = sp.sympify(expression, strict=True)
    except sp.SympifyError:
        raise refusal(TypeError, f"from_sympy takes a SymPy expression, not a {type(expression).__name__}") from None
    return T.as_tensor_variable(_Importer(expression, {} if variables is None else variables)(expression))
