"""Prints kernels as CUDA C++."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symdl.codegen.cuda.patterns import combining
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import as_wide_as
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import Address, Call, For, Lambda, expressions, flat_statements
from symdl.codegen.ir.spans import ANY, Span, fits_32_bits, span_of
from symdl.codegen.ir.stages import Buffer
from symdl.codegen.printer import Printer, Value, ctype
from symdl.cuda_kernels import skeleton

_FILES = {
    "reduce_group": "reduce",
    "scan_rows": "scan",
    "scatter_in_order": "scatter",
    "transposed_tiles": "transpose",
    "tiled_product": "product",
}
_LIGHT_BODY = 24  # operations


def _cost(loop: For) -> int:
    """Of one iteration, with the loops inside it unrolled."""
    inner = math.prod(E.estimate(s.stop) for s in flat_statements(loop.body) if isinstance(s, For))
    return inner * sum(3 if expr.op == "quot" else expr.own_cost for expr in E.walk(expressions(loop.body)))


class CudaPrinter(Printer):
    inline = "static __device__ __forceinline__"
    libm_prefix = ""
    clock = inline + ' i64 nanoseconds() { i64 now; asm("mov.u64 %0, %%globaltimer;" : "=l"(now)); return now; }'

    def __init__(self, helpers: dict[str, str]) -> None:
        super().__init__(helpers)
        self.spans: dict[Expr, Span] = {}  # a device has no 64-bit integer unit, so indices are 32 bits where they fit

    def span(self, expr: Expr) -> Span:
        return (expr.param, expr.param) if expr.op == "const" else self.spans.get(expr, ANY)

    def compute(self, expr: Expr, args: Sequence[Value]) -> Value:
        if expr.dtype != E.INDEX or expr.op in ("const", "symbol"):
            return super().compute(expr, args)
        spans = list(map(self.span, self.operands(expr)))
        self.spans[expr] = span = span_of(expr, spans)
        if expr.op == "quot" and all(fits_32_bits(own) and own[0] >= 0 for own in spans):
            text = f"(u32){args[0]} / (u32){args[1]}"
        elif expr.op == "poly" and fits_32_bits(span):
            text = str(super().operator_text(expr, list(map(str, args))))
        else:
            text = self.scalar_text(expr, [f"(i64){x}" if fits_32_bits(own) else str(x) for x, own in zip(args, spans)])
        return self.assign("int32" if fits_32_bits(span) else E.INDEX, [text])

    def let(self, symbol: Expr, value: Expr) -> None:
        self.bind(symbol, self.value(value), self.depth)
        self.spans[symbol] = self.span(value) if value.dtype == E.INDEX else ANY

    def counter_type(self, loop: For) -> str:
        (low, start), (_, stop), (_, step) = map(self.span, (loop.start, loop.stop, loop.step))
        self.spans[loop.var] = low, max(stop - 1, low)
        return "i32" if fits_32_bits((low, max(start, stop + step))) else "i64"

    def literal(self, number: Any, dtype: str) -> str:
        if not E.is_float(dtype) or math.isfinite(number):
            return super().literal(number, dtype)
        bits = np.array(number, dtype).view(as_wide_as(dtype, "i"))  # NVRTC has no INFINITY or NAN
        return {"float32": "__int_as_float({})", "float64": "__longlong_as_double({}LL)"}[dtype].format(bits)

    def definition(self, name: str, dtype: str) -> Callable[..., Expr] | None:
        return None if name == "fma" else super().definition(name, dtype)

    def operator_text(self, expr: Expr, args: Sequence[str]) -> str | None:
        if expr.op not in ("add", "sub", "mul", "neg", "poly") or E.is_float(expr.dtype) or expr.is_small:
            return super().operator_text(expr, args)
        # Signed overflow is undefined, and there is no -fwrapv.
        unsigned = "u64" if E.itemsize(expr.dtype) == 8 else "u32"
        return f"({ctype(expr.dtype)})({super().operator_text(expr, [f'({unsigned}){arg}' for arg in args])})"

    def scalar_text(self, expr: Expr, args: Sequence[str]) -> str:
        if expr.op == "bitcast":
            return f"bit_cast<{ctype(expr.dtype)}, {ctype(expr.args[0].dtype)}>({args[0]})"
        if expr.op == "fold":
            combine = self.argument(combining(expr.param, expr.dtype))
            return f"{self.instance('reduce_group', [expr.args[0].param.lanes])}({args[0]}, {combine})"
        return super().scalar_text(expr, args)

    def storage_class(self, buffer: Buffer) -> str:
        alignment = "alignas(16) " if buffer.shape else ""
        return f"{alignment}__shared__ " if buffer.role == "shared" else alignment

    def loop_prefix(self, loop: For) -> str:
        # Left to itself, the compiler unrolls until it runs out of registers.
        cost = _cost(loop)
        if loop.start is E.ZERO and E.at_most(loop.stop, E.const(16 if cost <= _LIGHT_BODY else 4)):
            return '_Pragma("unroll") '  # so that the arrays which it indexes can live in registers
        iterations = math.ceil(E.estimate(loop.stop) / max(E.estimate(loop.step), 1))
        if iterations <= 4 and cost <= 5 * _LIGHT_BODY:
            return f'_Pragma("unroll {max(iterations, 1)}") '
        return f'_Pragma("unroll {max(min(iterations, 8 * _LIGHT_BODY // max(cost, _LIGHT_BODY)), 1)}") '

    def instance(self, function: str, template: Sequence[object]) -> str:
        if function in _FILES:
            self.helper(function, lambda: skeleton(_FILES[function]))
        return f"{function}<{', '.join(str(item).lower() for item in template)}>"

    def argument(self, given: Expr | Address | Lambda) -> str:
        if not isinstance(given, Lambda):
            return super().argument(given)
        name, formals = self.fresh("step"), {parameter: self.fresh("p") for parameter in given.parameters}
        self.spans |= {x: (0, n.param - 1) for x, n in zip(given.parameters, given.limits) if n.op == "const"}
        kinds = {x: "i32" if fits_32_bits(self.span(x)) else ctype(x.dtype) for x in formals}
        signature = ", ".join(f"{kinds[parameter]} {formal}" for parameter, formal in formals.items())
        returns = "" if given.result is None else f" -> {ctype(given.result.dtype)}"
        with self.block(f"auto {name} = [&]({signature}){returns}", footer="};"):
            for parameter, formal in formals.items():
                self.bind(parameter, Value((formal,), parameter.dtype), self.depth)
            self.statements(given.body)
            if given.result is not None:
                self.line(f"return {self.value(given.result)};")
        return name

    def call_skeleton(self, call: Call) -> None:
        arguments = ", ".join(map(self.argument, call.arguments))
        self.line(f"{self.instance(call.function, call.template)}({arguments});")
