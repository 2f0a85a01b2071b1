"""Scalar expressions: element values, indices and extents alike.

Expressions are interned, so equal ones are identical. int64 sums and products are kept as
polynomials in normal form, which is what lets extents and strides be compared.

Besides arithmetic, comparisons and the math library's functions, by their names, an `op` may be:

    const, symbol    a number or a named value, in `param`
    poly             a polynomial in its operands, whose terms are in `param`
    load             an element of the buffer in `param`
    quot             a quotient of sizes, which needs no rounding toward minus infinity
    opaque, group    the operand itself, kept from the algebra on sizes or from being multiplied out
    select, cast, bitcast
    pair             the two values of a `dot` or `affine` stage
    place            which element of its origin a stage computes
    fold             all the lanes of a running total, combined by the operation in `param`
    rare             its second operand, or where the first holds, libm's function `param` of the others
    clock            the time in nanoseconds
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Union

import numpy as np

from symdl.codegen.ir.dtypes import DTYPES, FLOATS
from symdl.locks import new_lock

Operand = Union["Expr", int, float]
Terms = dict[tuple["Expr", ...], int]

INDEX = "int64"
UNKNOWN_EXTENT = 100  # what scheduling assumes of an extent that it cannot estimate
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
_MOST_TERMS = 48  # a longer polynomial stays an ordinary sum or product
_FREE = frozenset({"const", "symbol", "poly", "bitcast", "opaque", "group"})
_CHEAP = COMPARISONS | {
    "load",
    "add",
    "sub",
    "mul",
    "neg",
    "fma",
    "and",
    "or",
    "xor",
    "not",
    "select",
    "cast",
    "abs",
    "pair",
}
_COST = dict.fromkeys(_FREE, 0) | dict.fromkeys(_CHEAP, 1) | {"minimum": 2, "maximum": 2, "div": 5, "sqrt": 5}
_FUNCTION_COST = 16

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Expr] = weakref.WeakValueDictionary()
_serials = itertools.count()
_SERIAL = operator.attrgetter("serial")
_INTERNING = new_lock()


def _binary(op: str, swap: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(a: Expr, other: Operand) -> Expr:
        b = other if isinstance(other, Expr) else const(other, a.dtype)
        return _apply(op, a.dtype, (b, a) if swap else (a, b))

    return method


class Expr:
    """One scalar operation on other expressions. `==` is identity; `apply("eq", ...)` compares."""

    __slots__ = (
        "__weakref__", "args", "cost", "dtype", "has_loads", "is_size", "is_small", "op", "param", "serial", "symbols"
    )  # fmt: skip

    def __init__(self, op: str, dtype: str, args: tuple[Expr, ...], param: Any) -> None:
        self.op, self.dtype, self.args, self.param = op, dtype, args, param
        self.serial = next(_serials)
        self.cost, self.has_loads = self.own_cost, op == "load"
        self.symbols: frozenset[Expr] = frozenset()
        for arg in set(args):
            self.cost += arg.cost
            self.has_loads |= arg.has_loads
            self.symbols = self.symbols | arg.symbols if self.symbols else arg.symbols
        # A small index cannot wrap around, so algebra on it is sound. A size is small and never negative.
        self.is_small = self.is_size = False
        if dtype == INDEX:
            if op in ("const", "poly"):
                self.is_small = all(arg.is_size for arg in args) and all(abs(k) < 1 << 48 for k in terms(self).values())
            self.is_size = _is_size(self)
            self.is_small |= self.is_size

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", swap=True)
    __mod__ = _binary("mod")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)

    @property
    def own_cost(self) -> int:
        """Roughly, in simple operations. `cost` includes that of the operands."""
        return _COST.get(self.op, _FUNCTION_COST)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value while the code is being generated")

    def __repr__(self) -> str:
        if self.op in ("const", "symbol"):
            return str(self.param)
        if self.op == "poly":
            return "(" + " + ".join("*".join(map(repr, (k, *atoms))) for atoms, k in self.param) + ")"
        args = ", ".join(map(repr, self.args))
        return f"{self.param}[{args}]" if self.op == "load" else f"{self.op}({args})"


class Symbol:
    """What is known of a named run-time value. `hint` steers scheduling and never a result."""

    def __init__(self, name: str, hint: int, is_size: bool) -> None:
        self.name, self.hint, self.is_size = name, hint, is_size

    def __str__(self) -> str:
        return self.name


def intern(op: str, dtype: str, args: tuple[Expr, ...] = (), param: Any = None) -> Expr:
    key = (op, dtype, args, repr(param) if op == "const" else param)  # repr tells -0.0 from 0.0
    found = _interned.get(key)
    if found is None:
        with _INTERNING:
            found = _interned.setdefault(key, Expr(op, dtype, args, param))
    return found


def symbol(name: str, dtype: str = INDEX, hint: int = UNKNOWN_EXTENT, is_size: bool = True) -> Expr:
    """A fresh symbol. A size is never negative, and too small to overflow an index."""
    made = Expr("symbol", dtype, (), Symbol(name, hint, is_size and dtype == INDEX))
    made.symbols = frozenset({made})
    return made


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def itemsize(dtype: str) -> int:
    return DTYPES[dtype].itemsize


def _wrap(value: int, dtype: str) -> int:
    low, high = DTYPES[dtype].limits
    return (value - low) % (high - low + 1) + low


def const(value: Any, dtype: str = INDEX) -> Expr:
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return intern("const", dtype, (), float(np.dtype(dtype).type(value)))
    return _whole_number(bool(value) if dtype == "bool" else int(value), dtype)


@lru_cache(1 << 12)
def _whole_number(value: int, dtype: str) -> Expr:
    return intern("const", dtype, (), value if dtype == "bool" else _wrap(value, dtype))


def lift(value: Operand, dtype: str = INDEX) -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


def static(expr: Expr) -> Any:
    """The value of a constant, or None."""
    return expr.param if expr.op == "const" else None


def terms(expr: Expr) -> Terms:
    if expr.op == "poly":
        return dict(expr.param)
    if expr.op == "const":
        return {(): expr.param} if expr.param else {}
    return {(expr,): 1}


def polynomial(parts: Terms) -> Expr:
    kept = [(atoms, wrapped) for atoms, k in parts.items() if (wrapped := _wrap(k, INDEX))]
    if not any(atoms for atoms, _ in kept):
        return const(sum(k for _, k in kept))
    if len(kept) == 1 and kept[0][1] == 1 and len(kept[0][0]) == 1:
        return kept[0][0][0]
    kept.sort(key=lambda term: list(map(_SERIAL, term[0])) or [math.inf])
    return intern("poly", INDEX, tuple(dict.fromkeys(a for atoms, _ in kept for a in atoms)), tuple(kept))


def _combine_terms(op: str, left: Terms, right: Terms) -> Terms:
    if op != "mul":
        sign = 1 if op == "add" else -1
        return left | {atoms: left.get(atoms, 0) + sign * k for atoms, k in right.items()}
    total: Terms = {}
    for (a, j), (b, k) in itertools.product(left.items(), right.items()):
        atoms = tuple(sorted(a + b, key=_SERIAL)) if a and b else a or b
        total[atoms] = total.get(atoms, 0) + j * k
    return total


def _is_short(parts: Terms) -> bool:
    return len(parts) <= _MOST_TERMS and max(map(len, parts), default=0) <= 16


def sum_of_products(parts: Iterable[tuple[Sequence[Expr], int]]) -> Expr:
    """Each part is some factors and a coefficient. It makes no expression for what lies on the way."""
    parts, total = list(parts), Terms()
    for factors, k in parts:
        term: Terms = {(): k}
        for factor in factors:
            term = _combine_terms("mul", term, terms(factor)) if _is_short(term) else term
        total = _combine_terms("add", total, term)
        if not _is_short(total):
            return sum((product(factors) * k for factors, k in parts), ZERO)
    return polynomial(total)


def _exact_quotient(a: Expr, b: Expr) -> Expr | None:
    if len(terms(b)) != 1 or not (a.is_small and b.is_small):
        return None
    ((divisors, scale),) = terms(b).items()
    quotient: Terms = {}
    for atoms, k in terms(a).items():
        rest = list(atoms)
        for divisor in divisors:
            if divisor not in rest:
                return None
            rest.remove(divisor)
        if k % scale:
            return None
        quotient[tuple(rest)] = k // scale
    return polynomial(quotient)


def _is_size(expr: Expr) -> bool:
    if expr.op in ("symbol", "group"):
        return expr.op == "group" or bool(expr.param.is_size)
    if expr.op in ("const", "poly"):
        return expr.is_small and all(k >= 0 for k in terms(expr).values())
    if expr.op == "maximum":
        return any(arg.is_size for arg in expr.args) and all(arg.is_small for arg in expr.args)
    return expr.op in ("minimum", "quot", "floordiv") and all(arg.is_size for arg in expr.args)


ZERO, ONE, TRUE, FALSE = const(0), const(1), const(True, "bool"), const(False, "bool")


def at_most(a: Expr, b: Expr, margin: int = 0) -> bool:
    """Whether a + margin <= b provably holds."""
    if not (a.is_small and b.is_small):
        return False
    room = _combine_terms("sub", terms(b), terms(a))
    room[()] = room.get((), 0) - margin
    return all(0 <= k < 1 << 48 for k in room.values())


_FOLD: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor", *COMPARISONS)},
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,  # C would shift a small literal as a 32-bit int
    "shr": operator.rshift,
    "not": lambda a: (not a) if isinstance(a, bool) else ~a,
    "minimum": min,
    "maximum": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "quot": lambda a, b: a // b if b else 0,  # only ever folded for sizes
    "mod": lambda a, b: a % b if b else 0,
}


def _simplify_index(op: str, a: Expr, b: Expr) -> Expr | None:
    if op in ("add", "sub", "mul"):
        parts = _combine_terms(op, terms(a), terms(b))
        return polynomial(parts) if _is_short(parts) else None
    if op in ("floordiv", "quot", "mod"):
        if (quotient := _exact_quotient(a, b)) is not None:
            return ZERO if op == "mod" else quotient
        if op != "quot" and a.is_size and at_most(ONE, b):
            return a - b * apply("quot", a, b) if op == "mod" else apply("quot", a, b)
    elif op in ("minimum", "maximum"):
        for low, high in ((a, b), (b, a)):
            if low is high or at_most(low, high):
                return low if op == "minimum" else high
    elif op in ("lt", "le"):
        if at_most(a, b, op == "lt") or at_most(b, a, op == "le"):
            return const(at_most(a, b, op == "lt"), "bool")
    elif op in ("eq", "ne") and (a is b or at_most(a, b, 1) or at_most(b, a, 1)):
        return const((a is b) == (op == "eq"), "bool")
    return None


def apply(op: str, *operands: Operand) -> Expr:
    """An operation on operands of one dtype, which plain numbers take on."""
    dtypes = [x.dtype for x in operands if isinstance(x, Expr)]
    dtype = dtypes[0] if dtypes else INDEX
    return _apply(op, dtype, tuple([lift(x, dtype) for x in operands]))


@lru_cache(1 << 14)  # index arithmetic repeats itself a great deal
def _apply(op: str, dtype: str, args: tuple[Expr, ...]) -> Expr:
    assert all(arg.dtype == dtype for arg in args), f"{op} of mixed dtypes"
    result = "bool" if op in COMPARISONS else dtype
    if not is_float(dtype) and op in _FOLD and all(arg.op == "const" for arg in args):
        return const(_FOLD[op](*(arg.param for arg in args)), result)
    if dtype == INDEX:
        if op == "neg":
            return 0 - args[0]
        if len(args) == 2 and (simpler := _simplify_index(op, *args)) is not None:
            return simpler
    if dtype == "bool" and op in ("and", "or"):
        for known, other in (args, args[::-1]):
            if known.op == "const":
                return other if known.param == (op == "and") else known
    return intern(op, result, args)


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    dtype = next((x.dtype for x in (then, otherwise) if isinstance(x, Expr)), INDEX)
    a, b = lift(then, dtype), lift(otherwise, dtype)
    if condition.op == "const" or a is b:
        return b if condition is FALSE else a
    if dtype == "bool":
        return condition & a | ~condition & b
    return intern("select", dtype, (condition, a, b))


def cast(x: Expr, dtype: str) -> Expr:
    if x.dtype == dtype:
        return x
    if x.op == "const" and np.isfinite(float(x.param)):
        return const(x.param, dtype)
    if dtype == "bool":
        return apply("ne", x, 0)
    if x.dtype == "bool":
        return select(x, const(1, dtype), 0)
    if is_float(x.dtype) != is_float(dtype):
        # Vector units convert between floats and these two integer types only.
        integer = dtype if is_float(x.dtype) else x.dtype
        if itemsize(integer) < 4 or integer == "uint32":
            return cast(cast(x, "int32" if itemsize(integer) < 4 else "int64"), dtype)
    return intern("cast", dtype, (x,))


def opaque(x: Expr) -> Expr:
    """An index as plain data, which may wrap around, so that no algebra on sizes applies to it."""
    return intern("opaque", INDEX, (x,)) if x.op != "const" and x.is_small else x


def grouped(extent: Expr) -> Expr:
    """An extent that is a sum, as one factor. Multiplied out, a few padded axes make hundreds of terms."""
    return intern("group", INDEX, (extent,)) if extent.op == "poly" and len(extent.param) > 1 else extent


def bitcast(x: Expr, dtype: str) -> Expr:
    return intern("bitcast", dtype, (x,))


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("maximum", a, b)


def ceil_div(a: Operand, b: Operand) -> Expr:
    return (lift(a) + b - 1) // b


def product(factors: Iterable[Expr]) -> Expr:
    total = ONE
    for factor in factors:
        total = total * factor
    return total


def walk(roots: Iterable[Expr], skip: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct subexpression once, operands first, without recursion."""
    seen: set[Expr] = set()
    waiting: list[tuple[Expr, Iterator[Expr]]] = []  # each with those that come after it
    pending = iter(list(roots))
    while True:
        for expr in pending:
            if expr not in seen and not (skip and skip(expr)):
                seen.add(expr)
                if expr.args:
                    waiting.append((expr, pending))
                    pending = iter(expr.args)
                    break
                yield expr
        else:
            if not waiting:
                return
            expr, pending = waiting.pop()
            yield expr


@lru_cache(1 << 12)  # the layers of a deep model have the same offsets
def _rebuilt_polynomial(poly: Expr, args: tuple[Expr, ...]) -> Expr:
    new = dict(zip(poly.args, args))
    return sum_of_products(([new[atom] for atom in atoms], k) for atoms, k in poly.param)


def _rebuild(expr: Expr, args: tuple[Expr, ...]) -> Expr:
    if expr.op == "poly":
        return _rebuilt_polynomial(expr, args)
    if expr.op == "select":
        return select(*args)
    if expr.op in ("opaque", "group"):
        return (opaque if expr.op == "opaque" else grouped)(args[0])
    if expr.op == "cast":
        return cast(args[0], expr.dtype)
    return _apply(expr.op, args[0].dtype, args) if expr.op in _FOLD else intern(expr.op, expr.dtype, args, expr.param)


def rewrite(root: Expr, change: Callable[[Expr], Expr], skip: Callable[[Expr], bool] | None = None) -> Expr:
    """Rebuilds bottom-up, passing each subexpression through `change`."""
    done: dict[Expr, Expr] = {}
    for expr in walk([root], skip):
        args = tuple(map(done.get, expr.args, expr.args))
        done[expr] = change(expr if args == expr.args else _rebuild(expr, args))
    return done.get(root, root)


def substitute(root: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Replaces symbols, all at once."""
    changed = {key: values[key] for key in root.symbols if values.get(key, key) is not key}
    if not changed:
        return root
    return _replace(root, changed, lambda expr: expr.op == "symbol" or expr.symbols.isdisjoint(changed))


def replace(root: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Replaces any subexpressions, all at once."""
    return _replace(root, values, values.__contains__)


def _replace(root: Expr, values: Mapping[Expr, Expr], is_final: Callable[[Expr], bool]) -> Expr:
    done = dict(values)
    for expr in walk([root], is_final):
        args = tuple(map(done.get, expr.args, expr.args))
        done[expr] = expr if args == expr.args else _rebuild(expr, args)
    return done.get(root, root)


@lru_cache(1 << 12)
def estimate(extent: Expr) -> int:
    """A typical value of an extent."""
    guess = static(
        extent if not extent.symbols else substitute(extent, {s: const(s.param.hint, s.dtype) for s in extent.symbols})
    )
    return UNKNOWN_EXTENT if guess is None else max(int(guess), 0)


@lru_cache(1 << 12)
def stride(offset: Expr, var: Expr) -> Expr | None:
    """How far `offset` moves when `var` grows by one, or None if that is not constant."""
    step: Terms = {}
    for atoms, k in terms(offset).items():
        moving = [atom for atom in atoms if var in atom.symbols]
        if moving == [var]:
            step[tuple(atom for atom in atoms if atom is not var)] = k
        elif moving:
            return None
    return polynomial(step)
