"""Prints kernels in the scalar C that every target shares.

Each operation gets a line of its own, in the outermost scope where its operands exist. Nothing
that a user wrote is printed, so no name can turn into code.
"""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import DTYPES
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.functions import DEFINITIONS
from symdl.codegen.ir.program import Address, Call, Declare, For, If, Kernel, Lambda, Let, Statement, Store, written
from symdl.codegen.ir.stages import Buffer, offset_of

TYPEDEFS = "\n".join(dict.fromkeys(f"typedef {row.c_builtin} {row.ctype};" for row in DTYPES.values()))

INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "quot": "/", "shl": "<<", "shr": ">>"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&", "or": "|", "xor": "^"},
}
PREFIX = {"neg": "-", "not": "~", "opaque": "", "group": ""}


def ctype(dtype: str) -> str:
    return DTYPES[dtype].ctype


def indented(lines: Sequence[str]) -> list[str]:
    return ["  " + line for line in lines]


@dataclass(frozen=True)
class Value:
    """C expressions of element type `dtype`: one scalar, or vectors of `width` lanes side by side."""

    parts: tuple[str, ...]
    dtype: str
    width: int = 1

    def __str__(self) -> str:
        return self.parts[0]


@dataclass
class Scope:
    lines: list[str] = field(default_factory=list)
    known: list[Expr] = field(default_factory=list)
    guards: bool = False  # whether the loads inside may be invalid outside


class KernelTable:
    """Names the kernels of a file. Twins have one key, and so one name and one text."""

    def __init__(self) -> None:
        self.names: dict[Any, str] = {}  # by key
        self.texts: dict[str, str] = {}  # by name
        self.launched: dict[Kernel, tuple[str, str]] = {}
        self._counts: Counter[str] = Counter()

    def add(self, kernel: Kernel, key: Hashable, text: str) -> str:
        """`text` has NAME where the name goes."""
        if key not in self.names:
            prefix = "tally" if kernel.role == "tally" else "kernel"  # so that a profile renumbers nothing
            self.names[key] = name = f"{prefix}{self._counts[prefix]}"
            self._counts[prefix] += 1
            self.texts[name] = text.replace("NAME", name, 1)
        name = self.names[key]
        self.launched[kernel] = name, self.texts[name]
        return name


class Printer:
    """Prints one C function. The `helpers` that it needs collect in a table shared by a whole file."""

    inline = "static inline"
    libm_prefix = "__builtin_"
    clock = (
        "int clock_gettime(int, i64 *);\nstatic i64 nanoseconds(void) {\n  i64 now[2];\n"
        f"  clock_gettime({getattr(time, 'CLOCK_MONOTONIC', 1)}, now);\n  return now[0] * 1000000000 + now[1];\n}}"
    )

    def __init__(self, helpers: dict[str, str]) -> None:
        self.helpers = helpers
        self.parameters: dict[Buffer | Expr, str] = {}  # what the function uses and does not define
        self.names: dict[Buffer, str] = {}
        self.written: set[Buffer] = set()
        self.scopes = [Scope()]
        self.values: dict[Expr, tuple[Value, int]] = {}  # with the depth of the scope that has it
        self.depth = 0  # where lines are going
        self._transient: set[Expr] = set()  # what depends on memory that the function writes
        self._counter = itertools.count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._counter)}"

    def line(self, *text: str) -> None:
        self.scopes[self.depth].lines += text

    def bind(self, expr: Expr, value: Value, depth: int) -> None:
        self.values[expr] = value, depth
        self.scopes[depth].known.append(expr)

    @contextmanager
    def block(self, header: str, guards: bool = False, footer: str = "}") -> Iterator[None]:
        self.scopes.append(Scope(guards=guards))
        self.depth = len(self.scopes) - 1
        yield
        scope = self.scopes.pop()
        self.depth = len(self.scopes) - 1
        for expr in scope.known:
            self.values.pop(expr, None)
        self.line(header + " {", *indented(scope.lines), footer)

    def name_of(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            self.names[buffer] = self.parameters[buffer] = self.fresh("b")
        return self.names[buffer]

    def helper(self, name: str, define: Callable[[], str]) -> str:
        if name not in self.helpers:
            self.helpers[name] = define()  # whatever it needs gets into the table first
        return name

    # Expressions

    def type_name(self, dtype: str, width: int = 1) -> str:
        return ctype(dtype)

    def assign(self, dtype: str, texts: Sequence[str], width: int = 1) -> Value:
        names = tuple(self.fresh("v") for _ in texts)
        self.line(*(f"{self.type_name(dtype, width)} {name} = {text};" for name, text in zip(names, texts)))
        return Value(names, dtype, width)

    def literal(self, number: Any, dtype: str) -> str:
        if E.is_float(dtype):
            suffix = DTYPES[dtype].c_suffix
            special = '__builtin_nan{}("")' if math.isnan(number) else "__builtin_inf{}()"
            text = f"{abs(number)!r}{suffix}" if math.isfinite(number) else special.format(suffix)
            return f"(-{text})" if math.copysign(1, number) < 0 else text
        if abs(number) >= 1 << 31:
            return f"({ctype(dtype)}){number % (1 << 64)}ULL"
        return f"({number})" if number < 0 else str(int(number))

    def operands(self, expr: Expr) -> Sequence[Expr]:
        return [offset_of(expr)] if expr.op == "load" else expr.args

    def value(self, root: Expr) -> Value:
        here, stack = self.depth, [root]
        while stack:
            expr = stack[-1]
            operands = () if expr in self.values else self.operands(expr)
            if missing := [operand for operand in operands if operand not in self.values]:
                stack += reversed(missing)
                continue
            if expr not in self.values:
                if not self._transient.isdisjoint(operands) or (expr.op == "load" and self.is_volatile(expr.param)):
                    self._transient.add(expr)
                self.depth = here if expr in self._transient else self.earliest_depth(expr, operands)
                self.bind(expr, self.compute(expr, [self.values[operand][0] for operand in operands]), self.depth)
            stack.pop()
        self.depth = here
        return self.values[root][0]

    def is_volatile(self, buffer: Buffer) -> bool:
        return buffer in self.written

    def earliest_depth(self, expr: Expr, operands: Sequence[Expr]) -> int:
        guarded = (depth for depth, scope in enumerate(self.scopes) if scope.guards and expr.op == "load")
        return max([0, *guarded, *(self.values[operand][1] for operand in operands)])

    def compute(self, expr: Expr, args: Sequence[Value]) -> Value:
        if expr.op == "const":
            return Value((self.literal(expr.param, expr.dtype),), expr.dtype)
        if expr.op == "symbol":
            self.parameters[expr] = self.fresh("n")
            return Value((self.parameters[expr],), expr.dtype)
        return self.assign(expr.dtype, [self.scalar_text(expr, [str(arg) for arg in args])])

    def scalar_text(self, expr: Expr, args: Sequence[str]) -> str:
        match expr.op:
            case "load":
                return f"{self.name_of(expr.param)}[{args[0]}]" + (" != 0" if expr.dtype == "bool" else "")
            case "select":
                return "{} ? {} : {}".format(*args)
            case "cast":
                return f"({ctype(expr.dtype)}){args[0]}"
            case "bitcast":
                return f"((union {{ {ctype(expr.args[0].dtype)} a; {ctype(expr.dtype)} b; }}){{{args[0]}}}).b"
            case "not" if expr.dtype == "bool":
                return f"!{args[0]}"
            case "clock":
                return f"{self.helper('nanoseconds', lambda: self.clock)}()"
            case "rare":
                return f"{args[0]} ? {self.libm(expr.param, expr.dtype, args[2:])} : {args[1]}"
        return self.operator_text(expr, args) or self.call(expr.op, expr.dtype, args)

    def operator_text(self, expr: Expr, args: Sequence[str]) -> str | None:
        if expr.op in INFIX:
            return f"{args[0]} {INFIX[expr.op]} {args[1]}"
        if expr.op in PREFIX:
            return PREFIX[expr.op] + args[0]
        if expr.op != "poly":
            return None
        names, text = dict(zip(expr.args, args)), ""
        for atoms, k in expr.param:
            factors = [names[atom] for atom in atoms]
            if abs(k) != 1 or not atoms:
                factors.append(self.literal(abs(k), E.INDEX))
            text += (" - " if k < 0 else " + ") + " * ".join(factors)
        return text.removeprefix(" + ").strip()

    def libm(self, name: str, dtype: str, args: Sequence[str]) -> str:
        name = "fabs" if name == "abs" else name
        return f"{self.libm_prefix}{name}{DTYPES[dtype].c_suffix}({', '.join(args)})"

    def definition(self, name: str, dtype: str) -> Callable[..., Expr] | None:
        """How this target builds a function, or None where it calls the math library."""
        return None if E.is_float(dtype) and name in ("abs", "copysign") else DEFINITIONS.get(name)

    def call(self, name: str, dtype: str, args: Sequence[str]) -> str:
        define = self.definition(name, dtype)
        return self.call_defined(name, define, dtype, args) if define else self.libm(name, dtype, args)

    def for_helper(self, width: int) -> Printer:
        return type(self)(self.helpers)

    def call_defined(
        self, name: str, define: Callable[..., Expr], dtype: str, args: Sequence[str], width: int = 1
    ) -> str:
        kind = self.type_name(dtype, width)

        def text() -> str:
            inner = self.for_helper(width)
            formals = [E.symbol(f"x{n}", dtype, is_size=False) for n in range(len(args))]
            for formal in formals:
                inner.bind(formal, Value((str(formal),), dtype, width), 0)
            inner.line(f"return {inner.value(define(*formals))};")
            signature = f"{self.inline} {kind} {name}_{kind}({', '.join(f'{kind} {x}' for x in formals)})"
            return inner.function(signature)

        return f"{self.helper(f'{name}_{kind}', text)}({', '.join(args)})"

    # Statements

    def function(self, signature: str, preamble: Sequence[str] = ()) -> str:
        return "\n".join([signature + " {", *indented([*preamble, *self.scopes[0].lines]), "}"])

    def body(self, statements: Sequence[Statement]) -> None:
        self.written.update(written(statements))
        self.statements(statements)

    def forget_memory(self) -> None:
        for expr in self._transient:
            self.values.pop(expr, None)
        self._transient.clear()

    def statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            match statement:
                case Store(assignments):
                    ready = [(t, self.value(v), [self.value(x) for x in self.operands(t)]) for t, v in assignments]
                    for target, value, address in ready:
                        self.store(target, value, address)
                case Declare():
                    self.declare(statement)
                case Let(symbol, value):
                    self.let(symbol, value)
                case Call():
                    self.call_skeleton(statement)
                case For():
                    self.loop(statement)
                case If(condition, body):
                    with self.block(f"if ({self.value(condition)})", guards=True):
                        self.statements(body)
            self.forget_memory()

    def let(self, symbol: Expr, value: Expr) -> None:
        self.bind(symbol, self.assign(symbol.dtype, self.value(value).parts), self.depth)

    def argument(self, given: Expr | Address | Lambda) -> str:
        if isinstance(given, Address):
            return f"{self.name_of(given.element.param)} + {self.value(offset_of(given.element))}"
        assert isinstance(given, Expr), "C has no lambdas"
        return str(self.value(given))

    def call_skeleton(self, call: Call) -> None:
        raise NotImplementedError(f"this target has no {call.function}")

    def store(self, target: Expr, value: Value, address: Sequence[Value]) -> None:
        self.line(f"{self.name_of(target.param)}[{address[0]}] = {value};")

    def element_type(self, buffer: Buffer) -> tuple[str, int]:
        """The C type of a local's elements, and how many of those one element takes."""
        return ctype(buffer.dtype), 1

    def storage_class(self, buffer: Buffer) -> str:
        return ""

    def declare(self, local: Declare) -> None:
        name = self.names[local.buffer] = self.fresh("t")
        self.written.add(local.buffer)
        kind, count = self.element_type(local.buffer)
        if local.home is None:
            self.line(
                f"{self.storage_class(local.buffer)}{kind} {name}[{max(E.static(local.buffer.size), 1) * count}];"
            )
        else:
            self.written.add(local.home.param)
            self.line(
                f"{kind} *{name} = ({kind} *)({self.name_of(local.home.param)} + {self.value(local.home.args[0])});"
            )

    def loop_prefix(self, loop: For) -> str:
        return ""

    def counter_type(self, loop: For) -> str:
        return "i64"

    def loop(self, loop: For) -> None:
        with self.counting(loop, loop.var, loop.step):
            self.statements(loop.body)

    @contextmanager
    def counting(self, loop: For, var: Expr, step: Expr) -> Iterator[None]:
        i = self.fresh("k")
        start, stop, by = map(self.value, (loop.start, loop.stop, step))
        with self.block(
            f"{self.loop_prefix(loop)}for ({self.counter_type(loop)} {i} = {start}; {i} < {stop}; {i} += {by})"
        ):
            self.bind(var, Value((i,), E.INDEX), self.depth)
            yield
