"""Vectorises memory accesses: a thread takes several neighbouring iterations, and moves 16 bytes at a time.

for i < n: y[i] = f(x[i])
->  for u < n / 4: load a = x[4u : 4u + 4]; for e < 4: b[e] = f(a[e]); store y[4u : 4u + 4] = b
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop
from symdl.codegen.ir.program import Address, Call, Declare, For, If, Statement, Store
from symdl.codegen.ir.stages import Buffer, loads

_WIDE_BYTES = 16  # every buffer starts on such a boundary
_MOST_REPEATED_OPERATIONS = 60  # a longer body is not bound by memory


def widened(loop: Loop, body: Sequence[Statement]) -> tuple[Loop, Sequence[Statement]]:
    """A shorter loop with a body that does the same work, or else the same loop and body."""
    store = body[0]
    if len(body) > 1 or not isinstance(store, Store):
        return loop, body
    targets, values = zip(*store.assignments)
    in_order = [x for x in loads([*values, *targets]) if x.param.lanes == 1 and E.stride(x.args[0], loop.var) is E.ONE]
    width = min(_WIDE_BYTES // max((E.itemsize(x.dtype) for x in in_order), default=_WIDE_BYTES), 4)
    wide = [x for x in in_order if (x.args[0] - loop.var) % width is E.ZERO]
    if not wide or sum(1 for _ in E.walk(values)) > _MOST_REPEATED_OPERATIONS:
        return loop, body

    unit, element = E.symbol("unit"), E.symbol("element")
    start = unit * width
    held = {x: Buffer(x.dtype, (E.const(width),), "local") for x in wide}

    def move(x: Expr, to_memory: bool) -> Call:
        registers, memory = held[x][E.ZERO], E.substitute(x, {loop.var: start})
        target, source = (memory, registers) if to_memory else (registers, memory)
        to_global = to_memory and x.param.role != "local"
        return Call("move_wide", [Address(target, is_written=True), Address(source)], [width, to_global])

    def in_registers(root: Expr) -> Expr:
        return E.substitute(E.replace(root, {x: held[x][element] for x in wide}), {loop.var: start + element})

    each = Store([(in_registers(target), in_registers(value)) for target, value in store.assignments])
    whole: list[Statement] = [
        *map(Declare, held.values()),
        *(move(x, to_memory=False) for x in loads(values) if x in held),
        For(element, E.ZERO, E.const(width), [each]),
        *(move(x, to_memory=True) for x in targets if x in held),
    ]
    if loop.extent % width is not E.ZERO:
        fits = start + width <= loop.extent
        whole = [If(fits, whole), If(~fits, [For(loop.var, start, loop.extent, body)])]
    return replace(loop, var=unit, extent=E.ceil_div(loop.extent, width)), whole
