"""Turns nests into kernels printed as C. Each is tiled and printed once, or else is found in the disk cache."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from symdl.codegen.cache import KernelCache, digest
from symdl.codegen.cpu.loops import tile_loops
from symdl.codegen.cpu.products import tile_product
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.cpu.transpositions import tile_transposition
from symdl.codegen.cpu.vector_printer import Definitions, VectorPrinter
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Nest, leaves
from symdl.codegen.ir.program import CHUNK, THREAD, Code, If, Kernel, Printed
from symdl.codegen.ir.stages import Buffer
from symdl.codegen.ir.structure import Structure, Template, Tilings
from symdl.codegen.passes.tiling import Body
from symdl.codegen.printer import Value, ctype


class Surroundings(NamedTuple):
    """What tiling knows of the loop around a nest: the buffers that it leaves alone, and whether it runs at all."""

    invariant: Container[Buffer] = ()
    is_entered: Expr = E.TRUE


def tile(body: Body, cpu: Cpu, around: Surroundings) -> list[Kernel]:
    """Those whose role is packing are to run once, before the loop."""
    if next(leaves(body))[0].kind != "product":
        return tile_transposition(body, cpu) or tile_loops(body, cpu)
    early, kernels = tile_product(body, cpu, around.invariant)
    return [*(replace(kernel, body=[If(around.is_entered, kernel.body)], role="packing") for kernel in early), *kernels]


def printed(kernel: Kernel, code: Code, cpu: Cpu, definitions: Definitions) -> Printed:
    """Adds a function to `code`."""
    printer = VectorPrinter(code.helpers, cpu, definitions)
    printer.bind(CHUNK, Value(("chunk",), E.INDEX), 0)
    printer.bind(THREAD, Value(("0",), E.INDEX), 0)
    printer.body(kernel.body)
    unpack = []
    for position, (parameter, name) in enumerate(printer.parameters.items()):
        kind = ctype(parameter.dtype)
        if isinstance(parameter, Expr):
            unpack.append(f"{kind} {name} = args[{position}];")
        else:
            unpack.append(f"{kind} *{name} = ({kind} *)args[{position}];")
    text = printer.function("void NAME(const i64 *args, i64 chunk)", unpack)
    # Twins may order their arguments differently, and the linker takes any function of this name.
    symbol = f"k{digest(code.key, text)}_{len(code.functions)}"
    code.functions[symbol] = text
    changed = tuple(x for x in printer.parameters if isinstance(x, Buffer) and x in printer.written)
    return Printed(code, symbol, tuple(printer.parameters), changed)


class KernelMaker:
    def __init__(self, cache: KernelCache | None) -> None:
        self._cache, self._tilings = cache, Tilings()
        self._definitions: Definitions = {}

    def kernels(self, nest: Nest, cpu: Cpu, around: Surroundings) -> list[Kernel]:
        if nest.stages[0].kind != "product":
            around = Surroundings()

        def template(body: Body, structure: Structure) -> Template:
            described = repr(structure.key)
            final, key = (digest(repr(own), described) for own in (replace(cpu, is_draft=False), cpu))
            stored = self._stored(final) or (self._stored(key) if cpu.is_draft else None)
            return stored or self._made(tile(body, cpu, around), Code(key), cpu, structure)

        kernels = self._tilings.kernels(nest, (cpu.grain, around.is_entered), around.invariant.__contains__, template)
        return [replace(kernel, nests=(nest,)) for kernel in kernels]

    def _stored(self, key: str) -> Template | None:
        if self._cache is None or (entry := self._cache.get(key)) is None:
            return None
        return Template(entry.notes.launches, replace(entry.notes, binary=entry.binary))

    def _made(self, tiled: Sequence[Kernel], code: Code, cpu: Cpu, structure: Structure) -> Template:
        kernels = [replace(kernel, body=[printed(kernel, code, cpu, self._definitions)]) for kernel in tiled]
        template = Template.of(kernels, structure)
        code.launches = template.pickled
        return template
