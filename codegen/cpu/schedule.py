"""Schedules a dataflow for the CPU: fuses it, tiles each nest into kernels, and plans their memory."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from symdl.codegen.cpu.loops import tile_loops
from symdl.codegen.cpu.products import tile_product
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.cpu.transpositions import tile_transposition
from symdl.codegen.ir.nests import Nest, flattened
from symdl.codegen.ir.program import (
    Dataflow,
    If,
    IfStep,
    Kernel,
    LoopStep,
    Program,
    Step,
    written,
)
from symdl.codegen.ir.stages import Buffer
from symdl.codegen.passes.fusion import fuse
from symdl.codegen.passes.inplace import reuse_storage
from symdl.codegen.passes.memory import plan_memory


def _tile(nest: Nest, cpu: Cpu, fixed: Container[Buffer], before_loop: list[Kernel]) -> list[Kernel]:
    body = flattened(nest.body)
    if nest.stages[0].kind == "product":
        early, kernels = tile_product(body, cpu, fixed)
        before_loop += [replace(kernel, nests=(nest,), role="packing") for kernel in early]
    else:
        kernels = tile_transposition(body, cpu) or tile_loops(body, cpu)
    return [replace(kernel, nests=(nest,)) for kernel in kernels]


def _schedule(flow: Dataflow, cpu: Cpu, fixed: Container[Buffer]) -> tuple[list[Kernel], Program]:
    """What to run before the loop whose body this is, and the program."""
    program = reuse_storage(fuse(flow), flow.updates)
    steps, before_loop = list[Step](), list[Kernel]()
    for step in program.steps:
        if isinstance(step, LoopStep):
            changing = {*step.body.updates, *(stage.out for segment in step.body.segments for stage in segment.stages)}
            is_plain = len(step.body.segments) == 1 and not step.body.segments[0].head
            # Rows that an iteration's product leaves in several caches are best finished where they are.
            products = (stage for stage in step.body.segments[0].stages if stage.kind == "product")
            is_shared = any(stage.work >= 64 * cpu.grain for stage in products)
            inside = replace(cpu, grain=cpu.grain // 16) if is_plain and is_shared else cpu
            early, body = _schedule(step.body, inside, step.body.outer - changing if is_plain else ())
            early = [replace(kernel, body=[If(step.count > 0, kernel.body)]) for kernel in early]
            steps += [
                *early,
                replace(step, body=body, outer=(*step.outer, *(b for k in early for b in written(k.body)))),
            ]
        elif isinstance(step, IfStep):
            steps.append(step.with_bodies(lambda side: schedule(side, cpu)))
        else:
            steps += _tile(step, cpu, fixed, before_loop) if isinstance(step, Nest) else [step]
    outer = program.outer.union(buffer for kernel in before_loop for buffer in written(kernel.body))
    return before_loop, plan_memory(replace(program, steps=steps, outer=outer))


def schedule(flow: Dataflow, cpu: Cpu) -> Program:
    return _schedule(flow, cpu, ())[1]
