"""Finds twins: nests or kernels that differ only in which buffers and symbols they use.

    tanh(x[i] + b[0]) -> y[i]   and   tanh(z[j] + c[0]) -> w[j]   have one key, with the variables
    (y, x, b)                   and   (w, z, c)

What was made from one twin serves another through a `Template`, which puts each variable in the place of its like.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, Nest, flattened
from symdl.codegen.ir.program import CHUNK, THREAD, Code, Kernel, expressions
from symdl.codegen.ir.stages import Buffer, Stage

Traits = Callable[[Buffer | Expr], Hashable]  # what else a target asks about a buffer or a symbol


class Structure:
    """`key` says all about `item` that a kernel can depend on, with its `variables` numbered by first use."""

    def __init__(self, item: object, traits: Traits = lambda _: None) -> None:
        self.variables: list[Buffer | Expr] = [CHUNK, THREAD]
        self._traits = traits
        self._numbers: dict[Buffer | Expr, int] = {CHUNK: -1, THREAD: -2}
        self._rows: list[Hashable] = []  # one for each buffer and expression, which refers to earlier ones
        outline = self._described(item)
        self.key = outline, *self._rows

    def _add(self, item: Buffer | Expr, row: Hashable) -> None:
        self._numbers[item] = len(self._rows)
        self._rows.append(row)

    def _buffer(self, buffer: Buffer) -> int:
        if buffer not in self._numbers:
            # Outside a kernel's own memory, offsets are flat and only the size is left of a shape.
            is_own = buffer.role in ("local", "shared")
            extents = (buffer.role, *map(self._expr, buffer.shape)) if is_own else self._expr(buffer.size)
            self.variables.append(buffer)
            self._add(buffer, (buffer.dtype, extents, not buffer.shape, buffer.lanes, self._traits(buffer)))
        return self._numbers[buffer]

    def _expr(self, root: Expr) -> int:
        numbers = self._numbers
        if root not in numbers:
            for expr in E.walk([root], numbers.__contains__):
                if expr not in numbers:  # or a buffer's shape has brought it in meanwhile
                    self._add(expr, (expr.op, expr.dtype, self._details(expr)))
        return numbers[root]

    def _details(self, expr: Expr) -> Hashable:
        number = self._numbers.__getitem__
        match expr.op:
            case "const":
                return repr(expr.param)  # which tells -0.0 from 0.0
            case "symbol":
                self.variables.append(expr)
                return expr.param.hint, expr.is_size, self._traits(expr)
            case "poly":
                return tuple(sorted([(k, *sorted(map(number, atoms))) for atoms, k in expr.param]))
            case "load":
                buffer = expr.param
                layout = (buffer.innermost, *map(self._expr, buffer.shape)) if len(expr.args) > 1 else None
                return self._buffer(buffer), layout, *map(number, expr.args)
        return expr.param, *map(number, expr.args)

    def _described(self, item: Any) -> Hashable:
        match item:
            case Expr():
                return "expr", self._expr(item)
            case Stage():
                summed = [pair for pair in item.domain.items() if item.kind == "product" and pair[0] in item.reduced]
                parts = self._described(summed), self._expr(item.target), self._expr(item.value)
                reduced = sorted(self._numbers[var] for var in item.reduced if var in self._numbers)
                return item.kind, item.combine, *parts, *reduced
            case Loop():
                self._add(item.var, "index")  # no variable: kernels that are merged must each have their own
                own = self._expr(item.extent), *map(self._buffer, item.locals)
                return "loop", self._numbers[item.var], *own, self._described(item.body)
            case list() | tuple():
                return tuple(map(self._described, item))
            case Buffer():
                return "buffer", self._buffer(item)
        if is_dataclass(item):
            return type(item).__name__, *(self._described(getattr(item, own.name)) for own in fields(item))
        return repr(item)


def _new_buffer(attributes: dict[str, Any]) -> Buffer:
    return Buffer(**attributes)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, variables: Sequence[Buffer | Expr]) -> None:
        super().__init__(file)
        self.places = {variable: n for n, variable in enumerate(variables)}
        self.code: Code | None = None

    def persistent_id(self, item: object) -> int | str | None:
        if isinstance(item, Code):
            self.code = item
            return "code"
        return self.places.get(item) if isinstance(item, Buffer | Expr) else None

    def reducer_override(self, item: object) -> Any:
        """Buffers and symbols that are no variables are the kernels' own, so each twin gets new ones."""
        if isinstance(item, Buffer):
            return _new_buffer, ({own.name: getattr(item, own.name) for own in fields(item) if own.name != "position"},)
        if not isinstance(item, Expr):
            return NotImplemented
        match item.op:
            case "const":
                return E.const, (item.param, item.dtype)
            case "symbol":
                return E.symbol, (item.param.name, item.dtype, item.param.hint, item.is_size)
            case "poly":
                return E.sum_of_products, (item.param,)
        return E.intern, (item.op, item.dtype, item.args, item.param)


class Template(NamedTuple):
    """Kernels, pickled with numbers in the place of variables. Those that are printed already share their `code`."""

    pickled: bytes
    code: Code | None

    @staticmethod
    def of(kernels: Sequence[Kernel], structure: Structure) -> Template:
        writer = _Writer(file := io.BytesIO(), structure.variables)
        operands_first = list(E.walk(expr for kernel in kernels for expr in expressions(kernel.body)))
        writer.dump((operands_first, kernels))  # so that pickle need not recurse
        return Template(file.getvalue(), writer.code)

    def filled(self, structure: Structure) -> list[Kernel]:
        reader = _Reader(io.BytesIO(self.pickled))
        reader.code, reader.variables = self.code, structure.variables
        return reader.load()[1]


class _Reader(pickle.Unpickler):
    code: Code | None
    variables: Sequence[Buffer | Expr]

    def persistent_load(self, place: Any) -> object:
        return self.code if place == "code" else self.variables[place]


class Tilings:
    """Has each distinct nest of a routine tiled once."""

    def __init__(self) -> None:
        self._templates: dict[Hashable, Template] = {}

    def kernels(
        self, nest: Nest, options: object, traits: Traits, tile: Callable[[Sequence[Loop | Stage], Structure], Template]
    ) -> list[Kernel]:
        """`tile` gets the flattened nest. Besides that, it may depend only on the `options` and the `traits`."""
        structure = Structure((nest.body, options), traits)
        if structure.key not in self._templates:
            # Flattening is slow, but finds more twins: elementwise work on 2 x 6 elements is that on 4 x 3.
            flat = Structure((body := flattened(nest.body), options), traits)
            if flat.key not in self._templates:
                self._templates[flat.key] = tile(body, flat)
            self._templates[structure.key] = Template.of(self._templates[flat.key].filled(flat), structure)
        return self._templates[structure.key].filled(structure)
