"""Prints loops that run several lanes at a time, in the vector extension of GCC and Clang.

A value is as many registers side by side as its dtype needs for the loop's lanes. A bool is a mask
with the element size of whatever was compared.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symdl.codegen.cpu.derived_math import INLINE, SLOW_AT_ZERO
from symdl.codegen.cpu.intrinsics import CONVERT, MIX, instruction, intrinsic, transposition
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import as_wide_as
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.functions import DEFINITIONS
from symdl.codegen.ir.program import Call, For
from symdl.codegen.ir.stages import Buffer, loads, offset_of
from symdl.codegen.printer import INFIX, PREFIX, Printer, Value, ctype

Definitions = dict[str, dict[str, str]]  # for each helper, the texts of those that it needs and then its own


def _signed(dtype: str) -> str:
    return as_wide_as(dtype, "i")


def _stored_as(dtype: str) -> str:
    return "int8" if dtype == "bool" else dtype


def runs_lane_by_lane(expr: Expr, cpu: Cpu) -> bool:
    """Whether an operation has no vector form here."""
    if expr.op in ("quot", "floordiv", "mod"):
        return True
    plain = {"const", "symbol", "poly", "load", "select", "cast", "bitcast", "pair", "fold", *PREFIX, *INFIX}
    is_defined = expr.op in DEFINITIONS or (cpu.has_fma and expr.op in INLINE)
    return not (expr.op in plain or expr.op in cpu.isa.instructions or is_defined)


class VectorPrinter(Printer):
    def __init__(self, helpers: dict[str, str], cpu: Cpu, definitions: Definitions, lanes: int = 1) -> None:
        super().__init__(helpers)
        self.cpu, self.definitions, self.lanes = cpu, definitions, lanes
        self.var: Expr | None = None  # the index that differs from lane to lane
        self.first = E.ZERO  # its value in the first lane
        self.active: str | None = None  # how many lanes are in use, if not always all
        self.loop_depth = 0
        self.inner_locals: set[Buffer] = set()

    def for_helper(self, width: int) -> Printer:
        return VectorPrinter(self.helpers, self.cpu, self.definitions, width)

    def helper(self, name: str, define: Callable[[], str]) -> str:
        """Each kernel collects its own helpers, since it may be compiled apart. A helper is printed once for all."""
        if name not in self.helpers:
            if name not in self.definitions:
                own, self.helpers = self.helpers, {}
                super().helper(name, define)
                self.definitions[name], self.helpers = self.helpers, own
            self.helpers.update(self.definitions[name])
        return name

    def definition(self, name: str, dtype: str) -> Callable[..., Expr] | None:
        if self.cpu.has_fma and (name in INLINE or name == "fma"):
            return INLINE.get(name)
        return super().definition(name, dtype)

    # Types and conversions

    def width(self, dtype: str, lanes: int = 0) -> int:
        return min(lanes or self.lanes, self.cpu.lanes(E.itemsize(dtype)))

    def type_name(self, dtype: str, width: int = 1) -> str:
        if width == 1:
            return ctype(dtype)
        name, size = f"{ctype(dtype)}x{width}", E.itemsize(dtype)
        attributes = f"vector_size({size * width}), aligned({size})"
        return self.helper(name, lambda: f"typedef {ctype(dtype)} {name} __attribute__(({attributes}));")

    def element_type(self, buffer: Buffer) -> tuple[str, int]:
        width = self.width(buffer.dtype, buffer.lanes)
        if self.var is not None:
            self.inner_locals.add(buffer)
        return self.type_name(_stored_as(buffer.dtype), width), buffer.lanes // width

    def intrinsic(self, kind: str, dtype: str, width: int, *args: object) -> str:
        vector = self.type_name(dtype, width)

        def text() -> str:
            mask = self.type_name(_signed(dtype), width)
            return intrinsic(self.cpu, kind, vector, mask, E.itemsize(dtype), width)

        return f"{self.helper(f'{kind}_{vector}', text)}({', '.join(map(str, args))})"

    def vector(self, value: Value, dtype: str, lanes: int = 0) -> Value:
        """`value` in vectors of `dtype`: a scalar is repeated, and a mask resized."""
        if value.width > 1:
            return self.convert(value, dtype)
        width = self.width(dtype, lanes)
        text = self.intrinsic("splat", dtype, width, f"-{value}" if value.dtype == "bool" else value)
        return Value((text,) * ((lanes or self.lanes) // width), dtype, width)

    def convert(self, value: Value, dtype: str) -> Value:
        if value.dtype == dtype:
            return value
        if {E.itemsize(value.dtype), E.itemsize(dtype)} in ({1, 8}, {2, 8}):
            value = self.convert(value, "int32")  # GCC would do the long jump lane by lane
        width = self.width(dtype)
        span = max(width, value.width)
        before, after = self.type_name(value.dtype, span), self.type_name(dtype, span)
        pieces, texts = span // value.width, []
        for n in range(0, len(value.parts), pieces):
            source = ", ".join(value.parts[n : n + pieces])
            if pieces > 1:
                layout = f"union {{ {self.type_name(value.dtype, value.width)} p[{pieces}]; {before} w; }}"
                source = f"(({layout}){{{{{source}}}}}).w"
            converted = f"{self.helper('CONVERT', lambda: CONVERT)}({source}, {after}, {span})"
            if span == width:
                texts.append(converted)
            else:
                name = self.fresh("w")
                layout = f"union {{ {after} w; {self.type_name(dtype, width)} p[{span // width}]; }}"
                self.line(f"{layout} {name} = {{{converted}}};")
                texts += [f"{name}.p[{k}]" for k in range(span // width)]
        return self.assign(dtype, texts, width)

    def lane_numbers(self, dtype: str) -> Value:
        width = self.width(dtype)
        rows = (", ".join(map(str, range(n, n + width))) for n in range(0, self.lanes, width))
        return Value(tuple(f"({self.type_name(dtype, width)}){{{row}}}" for row in rows), dtype, width)

    def blend(self, mask: Value, then: Value, otherwise: Value) -> Value:
        kind, bits = self.type_name(then.dtype, then.width), self.type_name(_signed(then.dtype), then.width)
        masks = self.vector(mask, _signed(then.dtype)).parts
        if E.itemsize(then.dtype) == 8 and not self.cpu.isa.features:  # GCC 12 can crash on 64-bit blends for SSE2
            bits = self.type_name("int32", 2 * then.width)
            masks = tuple(f"({bits}){m}" for m in masks)
        rows = zip(masks, then.parts, otherwise.parts)
        texts = [f"({kind})((({bits}){a} & {m}) | (({bits}){b} & ~{m}))" for m, a, b in rows]
        return self.assign(then.dtype, texts, then.width)

    # One lane at a time

    def spill(self, value: Value) -> str:
        """Puts a value where `.e[l]` reaches its lanes."""
        name, kind = self.fresh("w"), self.type_name(value.dtype, value.width)
        layout = f"union {{ {kind} p[{len(value.parts)}]; {ctype(value.dtype)} e[{self.lanes}]; }}"
        self.line(f"{layout} {name} = {{{{{', '.join(value.parts)}}}}};")
        return name

    def lane_by_lane(self, start: Value, args: Sequence[Value], text: Callable[[list[str]], str]) -> Value:
        """`start`, with each lane in use replaced by the scalar C that `text` gives."""
        elements = [f"{self.spill(arg)}.e[l]" if arg.width > 1 else str(arg) for arg in args]
        name = self.spill(start)
        self.line(f"for (i64 l = 0; l < {self.active or self.lanes}; l++) {name}.e[l] = {text(elements)};")
        return self.assign(start.dtype, [f"{name}.p[{n}]" for n in range(len(start.parts))], start.width)

    def zeros(self, dtype: str) -> Value:
        return self.vector(Value(("0",), dtype), dtype)

    # Memory

    def lane_stride(self, access: Expr) -> Expr | None:
        """The distance between the elements that neighbouring lanes touch, if there is just one."""
        offset = offset_of(access)
        if any(load.param.lanes > 1 for load in loads([offset])):
            return None
        step = E.ZERO if self.var is None else E.stride(offset, self.var)
        return None if access.param.lanes > 1 and step is not E.ZERO else step

    def _counts_lanes(self, expr: Expr) -> bool:
        return expr is self.var or (expr.op == "cast" and expr.dtype == "int32" and expr.args[0] is self.var)

    def operands(self, expr: Expr) -> Sequence[Expr]:
        if self._counts_lanes(expr):
            return [self.first]
        if expr.op == "fold":
            return [offset_of(expr.args[0])]
        if expr.op != "load" or self.var is None or (step := self.lane_stride(expr)) in (None, E.ZERO):
            return super().operands(expr)
        assert step is not None
        return [E.substitute(offset_of(expr), {self.var: self.first}), step]

    def earliest_depth(self, expr: Expr, operands: Sequence[Expr]) -> int:
        if expr.op == "fold":
            return len(self.scopes) - 1
        return max(super().earliest_depth(expr, operands), self.loop_depth if self.var in expr.symbols else 0)

    def registers(self, buffer: Buffer, offset: Value, lanes: int) -> Value:
        """The leading `lanes` of an element that has a copy for each lane."""
        width = self.width(buffer.dtype, buffer.lanes)
        count = buffer.lanes // width
        base = f"{offset} * {count} + " if str(offset) != "0" else ""
        parts = tuple(f"{self.name_of(buffer)}[{base}{n}]" for n in range(lanes // width))
        return Value(parts, _stored_as(buffer.dtype), width)

    def is_partial(self, access: Expr) -> bool:
        """Whether an access must skip the idle lanes, as it need not along a local's padded row."""
        if self.var is None or not self.active or access.param.role != "local":
            return bool(self.active)
        row = access.param.shape[-1]
        return row % self.lanes is not E.ZERO or (offset_of(access) - self.var) % row is not E.ZERO

    def in_use(self, dtype: str) -> Value:
        numbers = self.lane_numbers(_signed(dtype))
        tests = [f"{part} < ({ctype(numbers.dtype)}){self.active}" for part in numbers.parts]
        return self.assign(numbers.dtype, tests, numbers.width)

    def places(self, buffer: Buffer, offset: Value, step: Value) -> list[tuple[str, str]]:
        """For each register of an access, its address and how many of its lanes are in use."""
        width = self.width(buffer.dtype)
        start = f"{self.name_of(buffer)} + {offset}"
        if buffer.dtype == "bool":
            start = f"({ctype(_stored_as(buffer.dtype))} *){start}"
        places = [(start, self.active or str(width))]
        for n in range(width, self.lanes, width):
            places.append((f"{start} + {n} * {step}", f"{self.active} - {n}" if self.active else str(width)))
        return places

    def load(self, access: Expr, address: Sequence[Value]) -> Value:
        buffer: Buffer = access.param
        dtype, width = _stored_as(buffer.dtype), self.width(buffer.dtype)
        if address[0].width > 1:
            memory = f"(({ctype(dtype)} *){self.name_of(buffer)})"
            place = "{}" if buffer.lanes == 1 else f"{{}} * {buffer.lanes} + l"
            return self.lane_by_lane(self.zeros(dtype), address, lambda at: f"{memory}[{place.format(*at)}]")
        if buffer.lanes > 1:
            return self.assign(dtype, self.registers(buffer, address[0], self.lanes).parts, width)
        texts = []
        for pointer, count in self.places(buffer, *address):
            if str(address[1]) != "1":
                texts.append(self.intrinsic("load_strided", dtype, width, pointer, address[1], count))
            elif self.is_partial(access):
                texts.append(self.intrinsic("load", dtype, width, pointer, count))
            else:
                texts.append(f"*({self.type_name(dtype, width)} *)({pointer})")
        return self.assign(dtype, texts, width)

    def store(self, target: Expr, value: Value, address: Sequence[Value]) -> None:
        buffer: Buffer = target.param
        if buffer.lanes == 1 and len(address) == 1:
            assert value.width == address[0].width == 1, "the lanes of a loop collide in memory"
            super().store(target, value, address)
            return
        lanes = self.lanes if self.var is not None else buffer.lanes
        dtype = _stored_as(buffer.dtype)
        value = self.vector(value, dtype, lanes)
        if buffer.dtype == "bool":
            value = Value(tuple(f"-{part}" for part in value.parts), dtype, value.width)
        if buffer.lanes > 1:
            home = self.registers(buffer, address[0], lanes)
            if self.active and buffer not in self.inner_locals:  # a running total skips the idle lanes
                value = self.blend(self.in_use(dtype), value, home)
            self.line(*(f"{register} = {part};" for register, part in zip(home.parts, value.parts)))
            return
        for (pointer, count), part in zip(self.places(buffer, *address), value.parts):
            if str(address[1]) != "1":
                self.line(self.intrinsic("store_strided", dtype, value.width, pointer, address[1], part, count) + ";")
            elif self.is_partial(target):
                self.line(self.intrinsic("store", dtype, value.width, pointer, part, count) + ";")
            else:
                self.line(f"*({self.type_name(dtype, value.width)} *)({pointer}) = {part};")

    def loop(self, loop: For) -> None:
        if loop.lanes == 1:
            super().loop(loop)
            return
        first = E.symbol("first")
        with self.counting(loop, first, loop.step * loop.lanes):
            self.var, self.first, self.lanes, self.loop_depth = loop.var, first, loop.lanes, self.depth
            self.active = str(self.value(E.minimum(loop.stop - first, loop.lanes))) if loop.masked else None
            self.statements(loop.body)
            self.var, self.lanes, self.active = None, 1, None

    def call_skeleton(self, call: Call) -> None:
        assert call.function == "transpose", f"the CPU has no {call.function}"
        dtype = str(call.template[0])
        width = self.cpu.lanes(E.itemsize(dtype))
        vector, indices = (self.type_name(kind, width) for kind in (dtype, _signed(dtype)))
        self.helper("MIX", lambda: MIX)
        for kind in ("load", "store"):  # defines those that the transposition calls
            self.intrinsic(kind, dtype, width)
        name = self.helper(f"transpose_{vector}", lambda: transposition(vector, indices, width))
        self.line(f"{name}({', '.join(map(self.argument, call.arguments))});")

    # Operations

    def vector_call(self, name: str, dtype: str, width: int, args: Sequence[str]) -> str:
        if name in INFIX:
            return f"{args[0]} {INFIX[name]} {args[1]}"
        if name in self.cpu.isa.instructions and E.is_float(dtype):
            kind, size = self.type_name(dtype, width), E.itemsize(dtype)
            function = self.helper(f"{name}_{kind}", lambda: instruction(self.cpu, name, kind, size, width, len(args)))
            return f"{function}({', '.join(args)})"
        return self.call_defined(name, self.definition(name, dtype) or DEFINITIONS[name], dtype, args, width)

    def fold(self, combine: str, buffer: Buffer, offset: Value) -> Value:
        """Combines the lanes of one element pairwise."""
        value = self.registers(buffer, offset, buffer.lanes)
        dtype, width, parts = value.dtype, value.width, list(value.parts)

        def combined(a: str, b: str) -> str:
            return str(self.assign(dtype, [self.vector_call(combine, dtype, width, [a, b])], width))

        while len(parts) > 1:
            parts.append(combined(parts.pop(0), parts.pop(0)))
        total, distance = parts[0], width
        while distance := distance // 2:
            order = ", ".join(str(lane ^ distance) for lane in range(width))
            mix, indices = self.helper("MIX", lambda: MIX), self.type_name(_signed(dtype), width)
            total = combined(total, f"{mix}({total}, {total}, {indices}, {order})")
        return self.assign(dtype, [f"{total}[0]"])

    def patched_by_libm(self, expr: Expr, mask: Value, value: Value, *args: Value) -> Value:
        result = self.assign(value.dtype, value.parts, value.width)
        wanted = self.intrinsic("any", mask.dtype, mask.width, " | ".join(mask.parts))
        with self.block(f"if (__builtin_expect({wanted}, 0))"):
            patched = self.lane_by_lane(value, [mask, value, *args], lambda lane: self.scalar_text(expr, lane))
            self.line(*(f"{name} = {part};" for name, part in zip(result.parts, patched.parts)))
        return result

    def compute(self, expr: Expr, args: Sequence[Value]) -> Value:
        op, dtype = expr.op, expr.dtype
        if self._counts_lanes(expr):
            numbers = self.lane_numbers(dtype)
            return self.assign(dtype, [f"{part} + ({ctype(dtype)}){args[0]}" for part in numbers.parts], numbers.width)
        if op == "fold":
            return self.fold(expr.param, expr.args[0].param, args[0])
        if op == "load" and (expr.param.lanes > 1 or len(args) > 1 or args[0].width > 1):
            value = self.load(expr, args)
            return self.assign("int8", [f"{p} != 0" for p in value.parts], value.width) if dtype == "bool" else value
        if all(arg.width == 1 for arg in args):
            return super().compute(expr, args)
        if op == "cast":
            return self.convert(args[0], dtype)
        if op == "select":
            return self.blend(args[0], self.vector(args[1], dtype), self.vector(args[2], dtype))
        if op == "rare":
            return self.patched_by_libm(expr, *args)
        if runs_lane_by_lane(expr, self.cpu):
            return self.lane_by_lane(self.zeros(dtype), args, lambda lane: self.scalar_text(expr, lane))
        common = max((arg.dtype for arg in args if arg.width > 1), key=E.itemsize)
        vectors = [self.vector(arg, common) for arg in args]
        if self.active and op in SLOW_AT_ZERO:
            vectors[0] = self.blend(self.in_use(dtype), vectors[0], self.vector(Value(("1",), dtype), dtype))
        width, rows = vectors[0].width, list(zip(*(vector.parts for vector in vectors)))
        dtype = _signed(common) if dtype == "bool" else dtype
        if op == "bitcast":
            texts = [f"({self.type_name(dtype, width)}){row[0]}" for row in rows]
        elif op in E.COMPARISONS and common in ("int64", "uint64") and not self.cpu.isa.features:
            # SSE2 has no such instruction, and GCC 12 can crash as it makes up for that.
            lanes = [[self.operator_text(expr, [f"({x})[{n}]" for x in row]) for n in range(width)] for row in rows]
            texts = [f"({self.type_name(dtype, width)}){{{', '.join(f'-({x})' for x in own)}}}" for own in lanes]
        else:
            texts = [self.operator_text(expr, row) or self.vector_call(op, dtype, width, row) for row in rows]
        if op in E.COMPARISONS:  # the compilers disagree on whether a 64-bit lane is long or long long
            texts = [f"({self.type_name(dtype, width)})({text})" for text in texts]
        return self.assign(dtype, texts, width)
