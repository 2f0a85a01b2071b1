"""Lets writes and updates reuse storage whose old contents are dead, and copies where they are not.

An operand is overwritten only after the last step that can fail, so a call is all or nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, Nest, map_stages, runs
from symdl.codegen.ir.program import (
    ControlFlow,
    Dataflow,
    Invoke,
    Let,
    Program,
    Require,
    Segment,
    Step,
    buffers_of,
)
from symdl.codegen.ir.stages import Buffer, Stage, axis, domain_of, offset_of
from symdl.codegen.passes.fusion import nest_of


def _copy(source: Buffer, destination: Buffer, served: Stage | None) -> Nest:
    domain = domain_of([destination.size])
    index = axis(0) if domain else E.ZERO
    return nest_of(Stage("map", destination[index], source[index], domain, serves=served and served.origin))


def _run_holding(body: Sequence[Loop | Stage], stage: Stage) -> list[Stage]:
    for item in runs(body):
        found = _run_holding(item.body, stage) if isinstance(item, Loop) else item
        if stage in found:
            return found
    return []


def _can_overwrite(nest: Nest, writer: Stage, old: Buffer) -> bool:
    """Whether the nest reads each element of `old` only in the very run that replaces it."""
    reads = [(stage, load) for stage in nest.stages for load in stage.loads if load.param is old]
    run = _run_holding(nest.body, writer) if writer.kind == "map" else []
    place = offset_of(writer.target)
    return all(stage in run and stage.kind != "product" and offset_of(load) is place for stage, load in reads)


def _element(load: Expr, homes: dict[Buffer, Buffer]) -> Expr:
    if load.op != "load" or (home := homes.get(load.param)) is None:
        return load
    return home[load.args if (home.shape, home.order) == (load.param.shape, load.param.order) else offset_of(load)]


def with_homes(body: Dataflow, homes: dict[Buffer, Buffer]) -> Dataflow:
    def moved(stage: Stage) -> Stage:
        base = stage.base and homes.get(stage.base, stage.base)
        return replace(stage.with_loads(lambda load: _element(load, homes)), base=base)

    segments = [
        Segment([_moved(x, homes) for x in s.head], list(map(moved, s.stages)), [_moved(x, homes) for x in s.checks])
        for s in body.segments
    ]
    updates = {homes.get(old, old): new for old, new in body.updates.items()}
    return replace(body, segments=segments, updates=updates, outer=frozenset(homes.get(x, x) for x in body.outer))


def _moved(step: Step, homes: dict[Buffer, Buffer]) -> Any:
    def move(load: Expr) -> Expr:
        return homes[load.param][offset_of(load)] if load.op == "load" and load.param in homes else load

    if homes.keys().isdisjoint(buffers_of(step)):
        return step
    if isinstance(step, ControlFlow):  # whose bodies are not yet scheduled
        outer = tuple(homes.get(buffer, buffer) for buffer in step.outer)
        return replace(step.with_bodies(lambda body: with_homes(body, homes)), outer=outer)
    if isinstance(step, Invoke):
        return replace(step, inputs=[(homes.get(buffer, buffer), shape) for buffer, shape in step.inputs])
    if isinstance(step, Nest):
        return replace(step, body=map_stages(step.body, lambda stage: replace(stage.with_loads(move), base=None)))
    if isinstance(step, Let):
        return Let(step.symbol, E.rewrite(step.value, move))
    assert isinstance(step, Require)
    return replace(step, condition=E.rewrite(step.condition, move))


def reuse_storage(program: Program, updates: dict[Buffer, Buffer]) -> Program:
    steps = program.steps
    last_use = {buffer: n for n, step in enumerate(steps) for buffer in buffers_of(step)}
    last_use |= dict.fromkeys(updates.values(), len(steps))
    last_failure = max((n for n, step in enumerate(steps) if not isinstance(step, Nest)), default=-1)
    nests = {n: step for n, step in enumerate(steps) if isinstance(step, Nest)}
    writers = {stage.out: (n, stage) for n, nest in nests.items() for stage in nest.stages}

    # A write continues in its base when nothing else wants the base.
    handed = {buffer for _, stage in writers.values() if stage.is_handover for buffer in (stage.out, stage.base)}
    pinned = {b for step in steps if isinstance(step, ControlFlow | Invoke) for b in buffers_of(step)} - handed
    pinned |= program.outer | program.kept
    homes: dict[Buffer, Buffer] = {}
    continues: dict[Buffer, Buffer] = {}
    for out, (n, stage) in reversed(writers.items()):
        base = stage.base
        if (
            base
            and base.role == "temporary"
            and base not in pinned
            and last_use[base] == n
            and _can_overwrite(nests[n], stage, base)
        ):
            homes[base], continues[out] = homes.get(out, out), base

    commits = []
    for operand, new in updates.items():
        chain = [new]
        while chain[-1] in continues:
            chain.append(continues[chain[-1]])
        n, first = writers.get(chain[-1], (-1, None))
        is_safe = (
            first
            and not first.is_piece
            and pinned.isdisjoint(chain)
            and (last_failure < n or operand.role != "operand")
        )
        is_unread = operand not in last_use and operand.role != "operand"  # as the result of a branch is
        if is_unread or (
            first and is_safe and last_use.get(operand, -1) <= n and _can_overwrite(nests[n], first, operand)
        ):
            homes |= dict.fromkeys(chain, operand)
        else:
            commits.append(_copy(new, operand, first))

    placed: list[Step] = []
    for step in steps:
        for stage in step.stages if isinstance(step, Nest) else ():
            home = homes.get(stage.out, stage.out)
            if stage.base and (source := homes.get(stage.base, stage.base)) is not home:
                placed.append(_copy(source, home, stage))
        if not (isinstance(step, Nest) and step.stages[0].is_handover):
            placed.append(_moved(step, homes))
    return replace(program, steps=placed + commits)
