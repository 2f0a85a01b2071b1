"""Interval arithmetic on the integers that are computed from masks and Python numbers.

`(x > 0) * 100` lies from 0 to 100, so it is int8, and leaves a float32 that it meets float32. Times 100 again it may
reach 10,000, so that product is computed in int16.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from symdl.codegen.ir.dtypes import DTYPES, INTEGERS, SIGNED
from symdl.graph import Constant, Variable, toposort
from symdl.graph import primitives as P

Bounds = tuple[int, int]

_FOUND: WeakKeyDictionary[Variable, Bounds | None] = WeakKeyDictionary()


def _hull(*operands: Bounds) -> Bounds:
    return min(low for low, _ in operands), max(high for _, high in operands)


def _magnitude(a: Bounds) -> int:
    return max(-a[0], a[1])


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _power(base: Bounds, exponent: Bounds) -> Bounds:
    most = max(_magnitude(base), 1) ** min(max(exponent[1], 0), 64)  # 2**64 is past every dtype already
    return -most if base[0] < 0 else 0, most


def _bitwise(a: Bounds, b: Bounds) -> Bounds:
    low, high = _hull(a, b)
    limit = 1 << max(high, ~low).bit_length()
    return -limit if low < 0 else 0, limit - 1


_ARITHMETIC: dict[str, Callable[..., Bounds]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": _product,
    "sqr": lambda a: (0, _magnitude(a) ** 2),
    "pow": _power,
    "neg": lambda a: (-a[1], -a[0]),
    "abs": lambda a: (0, _magnitude(a)),
    "int_div": lambda a, b: (-_magnitude(a) if min(a[0], b[0]) < 0 else 0, _magnitude(a)),
    "mod": lambda a, b: _hull((0, 0), b),
    "sgn": lambda a: (-1 if a[0] < 0 else 0, 1),
    **dict.fromkeys(["and", "or", "xor"], _bitwise),
    **dict.fromkeys(["maximum", "minimum", "clip", "switch"], _hull),
    **dict.fromkeys(["cast", "identity", "random_draw", "zero_grad", "disconnected_grad"], _hull),
}


def holds(dtype: str, bounds: Bounds) -> bool:
    low, high = DTYPES[dtype].limits
    return low <= bounds[0] and bounds[1] <= high


def _sources(x: Variable) -> Sequence[Variable]:
    """The inputs whose bounds give those of `x`."""
    if x in _FOUND or x.dtype not in INTEGERS or x.literals is not None:
        return ()
    match x.op:
        case P.Map(scalar) if scalar.is_builtin and scalar.name in _ARITHMETIC:
            return x.inputs[scalar.conditions :]
        case P.View() | P.Reduce("maximum" | "minimum"):
            return x.inputs[:1]
        case P.Scatter(adds=False):
            return x.inputs[:2]
        case P.IfElse():
            return x.inputs[1:]
        case P.Concat():
            return x.inputs
        case P.Item(index) if isinstance(loop := x.inputs[0].op, P.Loop):
            _, _, outputs = loop.split_results(range(index + 1))  # a carried value may outgrow any bounds
            rows = loop.body.results[loop.carries :]
            return [row for position, row in zip(outputs, rows) if position == index]
    return ()


def _combined(rule: Callable[..., Bounds], operands: Sequence[Variable]) -> Bounds | None:
    found = [_FOUND[x] for x in operands]
    return rule(*found) if found and None not in found else None


def _inferred(x: Variable) -> Bounds | None:
    if x.dtype not in INTEGERS:
        return (0, 1) if x.dtype == "bool" else None
    numbers = x.data if isinstance(x, Constant) else x.literals
    if numbers is not None:
        return (int(numbers.min()), int(numbers.max())) if numbers.size else None
    bounds = _combined(_ARITHMETIC.get(x.op.name, _hull) if x.op else _hull, _sources(x))
    return bounds if bounds and holds(x.dtype, bounds) else None


def wide_enough(dtype: str, operation: str, operands: Sequence[Variable]) -> str:
    """`dtype`, or a wider one if the operands have bounds by which the result may not fit in it."""
    if dtype not in INTEGERS or DTYPES[dtype].itemsize == 8 or operation not in _ARITHMETIC:
        return dtype
    if all(isinstance(x, Constant) for x in operands):  # arrays keep their dtypes, as inputs do
        return dtype
    for x in toposort(operands, sources=_sources):
        if x not in _FOUND:
            _FOUND[x] = _inferred(x)
    bounds = _combined(_ARITHMETIC[operation], operands)
    if bounds is None or holds(dtype, bounds):
        return dtype
    return next((wider for wider in SIGNED if np.can_cast(dtype, wider) and holds(wider, bounds)), "int64")
