"""Buffers, and the stages that fill them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import Literal

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import DTYPES
from symdl.codegen.ir.expr import Expr

_numbers = itertools.count()
_LONGEST_NARROW_SUM = 8192
WIDEST_VECTOR = 16  # lanes, on any target
_FEWEST_TILED = 2  # a product with fewer rows or columns runs as ordinary loops
MOST_ELEMENTS = 1 << 44  # far beyond any memory, and far below what overflows an offset


@dataclass(eq=False)
class Buffer:
    """A row-major array, unless another axis is `innermost`, as in channels-last. Its role says whose it is.

    Operands and results are the caller's, provided ones a callback's, locals one kernel's, shared ones a GPU block's.
    """

    dtype: str
    shape: tuple[Expr, ...]
    role: Literal["operand", "result", "provided", "temporary", "local", "shared"] = "temporary"
    position: int = field(default_factory=lambda: next(_numbers))
    lanes: int = 1  # a local with several lanes holds one copy of itself for each vector lane
    innermost: int | None = None

    @property
    def order(self) -> list[int]:
        """Its axes as they lie in memory."""
        return sorted(range(len(self.shape)), key=lambda n: n == self.innermost)

    @cached_property
    def size(self) -> Expr:
        return count(self.shape)

    @property
    def nbytes(self) -> Expr:
        return self.size * (self.lanes * E.itemsize(self.dtype))

    def __getitem__(self, index: Expr | Sequence[Expr]) -> Expr:
        """The element at one index for each axis, or at one flat offset."""
        return E.intern("load", self.dtype, (index,) if isinstance(index, Expr) else tuple(index), self)

    def is_counter(self, arguments: int) -> bool:
        """Whether it is an integer scalar among the first operands, the `arguments`, and so known before any kernel."""
        return self.role == "operand" and self.position < arguments and not self.shape and not E.is_float(self.dtype)

    def __repr__(self) -> str:
        return f"{self.role}{self.position}"


@cache
def axis(number: int) -> Expr:
    """The index along an axis, before a loop has been chosen for it."""
    index = E.symbol(f"axis{number}")
    index.serial = number - 2**32  # it sorts before other symbols, whichever routine asked for it first
    return index


def axes(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """The index of an element of an array with this shape."""
    return tuple(E.ZERO if extent is E.ONE else axis(n) for n, extent in enumerate(shape))


def count(shape: Iterable[Expr]) -> Expr:
    return E.product(map(E.grouped, shape))


def flat_offset(shape: Sequence[Expr], index: Sequence[Expr]) -> Expr:
    if len(index) == 1:
        return index[0]
    assert len(shape) == len(index)
    extents = list(map(E.grouped, shape))
    return E.sum_of_products(([i, *extents[n + 1 :]], 1) for n, i in enumerate(index))


def padded(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """Rows of whole vectors. A partial vector that is stored and soon loaded again stalls the processor."""
    return (*shape[:-1], E.ceil_div(shape[-1], WIDEST_VECTOR) * WIDEST_VECTOR)


def offset_of(load: Expr) -> Expr:
    return load.args[0] if len(load.args) == 1 else _offset(load.param.shape, load.param.innermost, load.args)


@lru_cache(1 << 12)  # the layers of a deep model have the same offsets
def _offset(shape: tuple[Expr, ...], innermost: int | None, index: tuple[Expr, ...]) -> Expr:
    order = sorted(range(len(shape)), key=lambda n: n == innermost)
    return flat_offset([shape[n] for n in order], [index[n] for n in order])


def _has_no_loads(expr: Expr) -> bool:
    return not expr.has_loads


def loads(roots: Iterable[Expr]) -> list[Expr]:
    return [expr for expr in E.walk(roots, _has_no_loads) if expr.op == "load"]


def identity(combine: str, dtype: str, is_running: bool = False) -> Expr:
    """The value that a reduction starts from. A running sum begins with its first term, even if that is -0.0."""
    if combine == "add" and is_running and E.is_float(dtype):
        return E.const(-0.0, dtype)
    if combine not in ("minimum", "maximum"):
        return E.const(combine == "mul", dtype)
    low, high = DTYPES[dtype].limits
    return E.const(low if combine == "maximum" else high, dtype)


@dataclass(eq=False, frozen=True)
class Stage:
    """Computes `value` at every point of `domain` and puts it into the element `target`.

    A map stores each value. A reduce combines them over the `reduced` axes, and a product is a
    reduce that deserves a register tile. A scan stores the running total at each step. A write
    changes some elements of `base`, in order. A map that `is_piece` fills only part of its buffer.

    `origin` is what the caller knows the value as. `place` says which element of that `target` gets.
    A mere copy may have no origin, but it `serves` one.
    """

    kind: Literal["map", "reduce", "product", "scan", "write"]
    target: Expr
    value: Expr
    domain: dict[Expr, Expr]
    combine: str | None = None  # add, mul, minimum, maximum, dot or affine
    reduced: frozenset[Expr] = frozenset()
    base: Buffer | None = None
    is_piece: bool = False
    origin: Hashable = None
    place: Expr | None = None  # its operands are the iterations of the loops around the origin, and then an index
    serves: Hashable = None

    @staticmethod
    def filling(buffer: Buffer, value: Callable[[Expr], Expr]) -> Stage:
        """A map over a whole buffer. `value` is given the element to fill."""
        return Stage("map", whole(buffer), value(whole(buffer)), domain_of(buffer.shape))

    @property
    def out(self) -> Buffer:
        return self.target.param

    @cached_property
    def loads(self) -> list[Expr]:
        return loads([self.value, *self.target.args])

    @cached_property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys([load.param for load in self.loads] + ([self.base] if self.base else [])))

    @property
    def points(self) -> Expr:
        return E.product(self.domain.values())

    @property
    def is_handover(self) -> bool:
        """Whether it writes nothing, and so only gives the contents of its base to another buffer."""
        return self.base is not None and self.points is E.ZERO

    @cached_property
    def work(self) -> int:
        return E.estimate(self.points) * (self.value.cost + 1)

    def combined(self, total: Expr) -> Expr:
        """The running total after this stage's value has joined it."""
        if self.value.op == "pair":
            a, b = self.value.args
            if self.combine == "affine":
                return total * a + b
            return E.apply("fma", a, b, total) if E.is_float(total.dtype) else a * b + total
        return E.apply(self.combine, total, self.value) if self.combine else self.value

    def as_dot(self) -> Stage:
        """A sum of pairs as a product, if both operands are in memory and each is read often enough."""
        a, b = self.value.args
        own = (x.symbols - y.symbols - self.reduced for x, y in ((a, b), (b, a)))
        counts = (E.product(self.domain.get(var, E.ONE) for var in symbols) for symbols in own)
        tiled = a.op == b.op == "load" and min(map(E.estimate, counts)) >= _FEWEST_TILED
        return replace(self, kind="product") if tiled and E.ZERO not in self.domain.values() else self.as_plain_sum()

    def as_plain_sum(self) -> Stage:
        """A product as ordinary loops. A long float sum is kept in a wider dtype, or it would stop growing."""
        length = E.product(self.domain[var] for var in self.reduced)
        dtype, wide = self.value.dtype, DTYPES[self.value.dtype].accumulator
        if dtype == wide or not E.is_float(dtype) or E.at_most(length, E.const(_LONGEST_NARROW_SUM)):
            return replace(self, kind="reduce")
        return replace(self, kind="reduce", combine="add", value=E.cast(self.value.args[0] * self.value.args[1], wide))

    def changed(self, change: Callable[[Expr], Expr]) -> Stage:
        place = None if self.place is None else change(self.place)
        return replace(self, target=change(self.target), value=change(self.value), place=place)

    def substituted(self, values: Mapping[Expr, Expr]) -> Stage:
        """With other values for some indices. The domain stays as it is."""
        return self.changed(lambda root: E.substitute(root, values))

    def with_loads(self, change: Callable[[Expr], Expr]) -> Stage:
        """Passes every memory access, the target's included, through `change`."""
        return self.changed(lambda root: E.rewrite(root, lambda e: change(e) if e.op == "load" else e, _has_no_loads))

    def renamed(self, names: dict[Expr, Expr]) -> Stage:
        if all(map(operator.is_, names, names.values())):
            return self
        return replace(
            self,
            target=E.substitute(self.target, names),
            value=E.substitute(self.value, names),
            place=None if self.place is None else E.substitute(self.place, names),
            domain={names.get(var, var): extent for var, extent in self.domain.items()},
            reduced=frozenset(names.get(var, var) for var in self.reduced),
        )


def pair(a: Expr, b: Expr) -> Expr:
    """The value of a `dot` or `affine` stage: two factors, or a factor and a term."""
    return E.intern("pair", a.dtype, (a, b))


def by_position(buffers: Iterable[Buffer]) -> list[Buffer]:
    """A set's own order would differ from run to run, and the generated code with it."""
    return sorted(buffers, key=lambda buffer: buffer.position)


def whole(buffer: Buffer) -> Expr:
    return buffer[axes(buffer.shape)]


def domain_of(shape: Sequence[Expr]) -> dict[Expr, Expr]:
    return {axis(n): extent for n, extent in enumerate(shape) if extent is not E.ONE}


def with_sources(stages: Sequence[Stage], chosen: Iterable[Stage], read: Iterable[Buffer] = ()) -> list[Stage]:
    """Those `chosen`, those that fill the buffers `read`, and all that they need, in order."""
    wanted, needed, found = set(chosen), set(read), []
    for stage in reversed(stages):
        if stage in wanted or stage.out in needed:
            needed.update(stage.reads)
            found.append(stage)
    return found[::-1]
