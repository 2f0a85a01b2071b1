"""`to_sympy`: a variable as a SymPy expression."""

from __future__ import annotations

import math
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symdl import tensor as T
from symdl.codegen.ir.dtypes import FLOATS
from symdl.errors import filter_traceback, user_error
from symdl.frontends.sympy.names import LOGICAL, SAME, SPELLED_OUT, is_matrix
from symdl.graph import Constant, Variable, toposort
from symdl.graph import primitives as P
from symdl.tensor.logarithms import zero_if_unweighted
from symdl.tensor.scalar_op import CAST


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


def _scalar_meaning(node: Variable, op: P.Map) -> Callable[..., Any] | None:
    source = node.inputs[-1].dtype
    if op.scalar is CAST:
        if "bool" in (source, node.dtype) and source != node.dtype:
            return lambda x: sp.Piecewise((1, x), (0, True)) if source == "bool" else sp.Ne(x, 0)
        truncates = source in FLOATS and node.dtype not in FLOATS
        return lambda x: sp.sign(x) * sp.floor(abs(x)) if truncates else x
    return (LOGICAL | {"switch": SPELLED_OUT["switch"]} if source == "bool" else SAME | SPELLED_OUT).get(op.name)


def _elementwise(node: Variable, args: Sequence[Any]) -> Any:
    assert isinstance(node.op, P.Map)
    meaning, matrices = _scalar_meaning(node, node.op), list(dict.fromkeys(filter(is_matrix, args)))
    if meaning is None or not matrices:
        return meaning and meaning(*args)
    if node.dtype == "bool":
        return None
    scalar, element = node.op.scalar, sp.Dummy("t", real=True)
    rows, columns = (next((n for n in lengths if n != 1), 1) for lengths in zip(*(m.shape for m in matrices)))

    def stretched(x: Any) -> Any:
        if not is_matrix(x):
            return x * sp.OneMatrix(rows, columns)
        x = sp.OneMatrix(rows, 1) * x if x.rows == 1 != rows else x
        return x * sp.OneMatrix(1, columns) if x.cols == 1 != columns else x

    if scalar in (T.add, T.sub):
        return stretched(args[0]) + stretched(args[1]) * (1 if scalar is T.add else -1)
    if scalar in (T.mul, T.true_div) and all(map(is_matrix, args)):
        a, b = map(stretched, args)
        if a.shape != b.shape and any(isinstance(x, sp.MatrixBase) for x in args):
            problem = "SymPy needs shapes in numbers beside a constant; pass MatrixSymbols"
            raise user_error(TypeError, problem, node.origin)
        return sp.HadamardProduct(a, b if scalar is T.mul else b.applyfunc(sp.Lambda(element, 1 / element)))
    if len(matrices) > 1:
        return None
    formula = meaning(*(element if is_matrix(x) else x for x in args))
    factor = formula / element
    return matrices[0].applyfunc(sp.Lambda(element, formula)) if factor.has(element) else factor * matrices[0]


def _product(op: P.Contract, a: Any, b: Any) -> Any:
    if not (op.left and op.right):  # a number times a tensor
        return a * b if (op.left or op.right) == op.out else None
    summed = [label for label in op.left if label not in op.out]
    kept = [label for label in (*op.left, *op.right) if label not in summed]
    is_inner_or_outer = len(summed) == 1 or (not summed and len(kept) == 2)
    if not (is_inner_or_outer and len(kept) == len(op.out) and is_matrix(a) and is_matrix(b)):
        return None
    left = a.T if op.left[0] in summed else a
    result = left * (b if op.right[0] in summed else b.T)
    if not op.out:
        return MatrixElement(result, 0, 0)
    is_row = len(op.out) == 1 and op.out[0] in op.right
    return result.T if is_row or list(op.out) != kept else result


def _summed(node: Variable, x: Any, axes: Sequence[int]) -> Any:
    x = sp.OneMatrix(1, x.rows) * x if 0 in axes else x
    x = x * sp.OneMatrix(x.cols, 1) if 1 in axes else x
    return MatrixElement(x, 0, 0) if all(node.broadcastable) else x


def _exported(node: Variable, args: Sequence[Any]) -> Any:
    """None where SymPy has no such thing. A vector is a column."""
    x = args[0]
    match node.op:
        case P.Map(scalar) if scalar is zero_if_unweighted:
            return x
        case P.Map():
            return _elementwise(node, args)
        case P.Contract() if node.inputs[0].dtype == "bool":
            return _product(node.op, *(_elementwise(T.cast(y, node.dtype), [arg]) for y, arg in zip(node.inputs, args)))
        case P.Contract():
            return _product(node.op, *args)
        case P.Rebroadcast():
            return x
        case P.DimShuffle(order):
            if not is_matrix(x):
                return x
            moves = any(own is not None and own != n for n, own in enumerate(order))
            return (x.T if moves else x) if order else MatrixElement(x, 0, 0)
        case P.Broadcast() if not is_matrix(x) and node.ndim:
            return x * sp.OneMatrix(*[*args[1:], 1][:2]) if not all(node.broadcastable) else x
        case P.Size(axis) if is_matrix(x):
            return x.shape[axis]
        case P.Reduce("add", axes) if is_matrix(x):
            return _summed(node, x, axes)
        case P.Norm(axes, power) if is_matrix(x):
            element, exponent = sp.Dummy("t", real=True), sp.Rational(power)
            total = _summed(node, x.applyfunc(sp.Lambda(element, abs(element) ** exponent)), axes)
            root = sp.Lambda(element, element ** (1 / exponent))
            return total.applyfunc(root) if is_matrix(total) else root(total)
        case P.Concat(axis):
            parts = [own if is_matrix(own) else sp.ImmutableMatrix([own]) for own in args]
            is_whole = all(is_matrix(own) or all(y.broadcastable) for own, y in zip(args, node.inputs))
            if is_whole and all(isinstance(part, sp.MatrixBase) for part in parts):
                return (sp.ImmutableMatrix.hstack if axis else sp.ImmutableMatrix.vstack)(*parts)
    return None


@filter_traceback
def to_sympy(variable: Any, symbols: MutableMapping[Variable, Any] | None = None) -> Any:
    """A SymPy expression. `symbols` gives the symbol for some variables, and gets one for every other input."""
    symbols = {} if symbols is None else symbols
    root = T.as_tensor_variable(variable)
    done = {x: sp.sympify(symbol, strict=True) for x, symbol in symbols.items()}  # which makes matrices immutable
    taken = set(map(str, done.values()))
    for node in toposort([root], symbols):
        args = [done[x] for x in node.inputs]
        if node.ndim > 2 and (node.op is None or any(map(is_matrix, args))):
            raise user_error(TypeError, f"SymPy's matrices have two axes, but {node} has {node.ndim}", node.origin)
        if node.op is None:
            done[node] = _leaf(node, taken)
            if not isinstance(node, Constant):
                symbols[node] = done[node]
        elif (exported := _exported(node, args)) is not None:
            done[node] = exported
        else:
            raise user_error(TypeError, f"SymPy has no form of {node.op.name} on these operands", node.origin)
    return done[root]
