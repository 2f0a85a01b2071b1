"""Joins the two sides of a branch into one step, and decides where its results lie.

A result goes straight into a buffer from outside if both sides make it and its extents are known beforehand.
Any other stays in the memory of the side that has made it, which yields its address and its extents.
"""

from __future__ import annotations

from collections.abc import Sequence

from symdl.codegen.building.builder import Builder, Tensor
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import IfStep, Yield
from symdl.codegen.ir.stages import Buffer, by_position, whole

Made = Sequence[tuple[Builder, Tensor]]  # a result, as each side that makes it has it


def _inner_output(side: Builder, tensor: Tensor) -> Buffer | None:
    """The output of a branch inside `side` that `tensor` is, if it can be used outside as it is."""
    buffer = tensor.buffer
    if buffer not in side.branch_outputs or tensor.shape != buffer.shape:
        return None
    return None if any(side.defines(n) for n in buffer.shape if n not in side.branch_outputs[buffer]) else buffer


class Branch:
    """Build both `sides`, `join` or `pass_on` each result, and `finish`."""

    def __init__(self, builder: Builder, condition: Expr) -> None:
        self.builder, self.condition = builder, builder.name(condition)
        self.sides = [Builder(builder), Builder(builder)]
        for side in self.sides:
            side.is_side = True
        self._filled: list[Buffer] = []
        self._outputs: dict[Buffer, list[Expr]] = {}  # each with the symbols that the sides give values

    def _extent(self, made: Made, axis: int) -> Expr | None:
        """In terms that hold outside."""
        own = [side.canonical(tensor.shape[axis]) for side, tensor in made]
        known = [n for (side, _), n in zip(made, own) if not side.defines(n)]
        for n in known:
            if all(side.canonical(n) is other for (side, _), other in zip(made, own)):
                return n
        if len(known) == 2 and all(n.is_size for n in known):
            return self.builder.name(E.select(self.condition, *known))
        return None

    def _shape(self, made: Made, flags: Sequence[bool]) -> list[Expr | None]:
        return [E.ONE if is_broadcastable else self._extent(made, axis) for axis, is_broadcastable in enumerate(flags)]

    def join(self, made: Made, dtype: str, flags: Sequence[bool]) -> Tensor:
        """A result that is read whichever side has run. A side that always fails has not made it."""
        shape = self._shape(made, flags)
        known = [n for n in shape if n is not None]
        if len(known) < len(flags):
            return self.pass_on(made, dtype, flags)
        self._filled.append(buffer := self.builder.temporary(dtype, known))
        for side, tensor in made:
            side.update(buffer, tensor)
        return Tensor(buffer.shape, whole(buffer))

    def pass_on(self, made: Made, dtype: str, flags: Sequence[bool]) -> Tensor:
        """A result that takes no memory outside, and is read only if a side that makes it has run."""
        if len(made) == 1 and (inner := _inner_output(*made[0])):
            self._outputs[inner] = made[0][0].branch_outputs[inner]
            return Tensor(inner.shape, whole(inner))
        known = self._shape(made, flags)
        found = {axis: E.symbol("s") for axis, n in enumerate(known) if n is None}
        output = Buffer(dtype, tuple(found[axis] if n is None else n for axis, n in enumerate(known)), "provided")
        self._outputs[output] = list(found.values())
        for side, tensor in made:
            extents = {symbol: side.canonical(tensor.shape[axis]) for axis, symbol in found.items()}
            source = side.keep(tensor)
            if output.size is not E.ZERO:
                side.add_step(Yield(output, source, extents))
        return Tensor(output.shape, whole(output))

    def finish(self) -> None:
        flows = tuple(side.finish() for side in self.sides)
        outer = by_position({*self._filled, *flows[0].outer, *flows[1].outer})
        found = tuple(symbol for symbols in self._outputs.values() for symbol in symbols)
        self.builder.branch_outputs |= self._outputs
        self.builder.add_step(IfStep(self.condition, flows, tuple(outer), tuple(self._outputs), found))
        self.builder.provide(self._outputs, found)
