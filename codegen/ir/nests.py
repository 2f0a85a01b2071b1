"""Loop nests, which stages are fused into, and ways to walk them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.stages import Buffer, Stage, count, offset_of


@dataclass(eq=False, frozen=True)
class Loop:
    """Runs `body` for each `var` below `extent`. `locals` live for one iteration."""

    var: Expr
    extent: Expr
    body: tuple[Loop | Stage, ...]
    locals: tuple[Buffer, ...] = ()

    @property
    def is_reduced(self) -> bool:
        """Whether a stage inside combines values over its iterations."""
        return any(self.var in stage.reduced for stage, _ in leaves(self.body))


@dataclass(eq=False, frozen=True)
class Nest:
    """Stages that run as one kernel. The stages that follow a product in its run are its epilogue."""

    body: tuple[Loop | Stage, ...]

    @cached_property
    def stages(self) -> list[Stage]:
        return [stage for stage, _ in leaves(self.body)]


def leaves(body: Iterable[Loop | Stage], path: tuple[Loop, ...] = ()) -> Iterator[tuple[Stage, tuple[Loop, ...]]]:
    """Each stage in order, with the loops around it."""
    for item in body:
        if isinstance(item, Loop):
            yield from leaves(item.body, (*path, item))
        else:
            yield item, path


def runs(body: Iterable[Loop | Stage]) -> Iterator[Loop | list[Stage]]:
    """Loops, and between them runs of stages. A run reads all it needs before it stores anything."""
    for is_loop, items in itertools.groupby(body, lambda item: isinstance(item, Loop)):
        if is_loop:
            yield from (item for item in items if isinstance(item, Loop))
        else:
            yield [item for item in items if isinstance(item, Stage)]


def map_stages(body: Iterable[Loop | Stage], change: Callable[[Stage], Stage]) -> tuple[Loop | Stage, ...]:
    return tuple(
        replace(item, body=map_stages(item.body, change)) if isinstance(item, Loop) else change(item) for item in body
    )


def extents_by_index(loops: Iterable[Loop]) -> dict[Expr, Expr]:
    """The domain of a stage that runs over `loops`."""
    return {loop.var: loop.extent for loop in loops}


def nested(domain: dict[Expr, Expr], *body: Loop | Stage) -> tuple[Loop | Stage, ...]:
    """`body` inside one loop for each axis of `domain`, the first outermost."""
    for var, extent in reversed(domain.items()):
        body = (Loop(var, extent, body),)
    return body


def flattened(body: Iterable[Loop | Stage]) -> tuple[Loop | Stage, ...]:
    """The same work with flat offsets, and with one loop wherever two walk memory as one."""
    flat = map_stages(body, lambda stage: stage.with_loads(lambda load: load.param[offset_of(load)]))
    return tuple(map(_collapsed, flat))


def _collapsed(item: Loop | Stage) -> Loop | Stage:
    if isinstance(item, Stage):
        return item
    outer = replace(item, body=tuple(map(_collapsed, item.body)))
    inner = outer.body[0]
    if len(outer.body) > 1 or outer.locals or not isinstance(inner, Loop):
        return outer
    for stage, _ in leaves(inner.body):
        summed = [var in stage.reduced for var in (outer.var, inner.var)]
        if summed[0] != summed[1]:
            return outer
        for access in (stage.target, *stage.loads):  # a quick look, which spares most loops the substitution
            far, near = (E.stride(access.args[0], loop.var) for loop in (outer, inner))
            if far is not None and near is not None and far is not near * E.grouped(inner.extent):
                return outer
    # If the inner index can stand for both, writing it so makes the outer one cancel out.
    both = {inner.var: inner.var - outer.var * E.grouped(inner.extent)}
    body = map_stages(inner.body, lambda stage: stage.substituted(both))
    if any(outer.var in stage.value.symbols | stage.target.symbols for stage, _ in leaves(body)):
        return outer
    return Loop(inner.var, count([outer.extent, inner.extent]), body, inner.locals)
