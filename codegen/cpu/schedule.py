"""Schedules a dataflow for the CPU: fuses it, tiles each nest into kernels, and plans their memory."""

from __future__ import annotations

from dataclasses import replace

from symdl.codegen.cache import KernelCache
from symdl.codegen.cpu.kernels import KernelMaker, Surroundings
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.ir.nests import Nest
from symdl.codegen.ir.program import Dataflow, IfStep, Kernel, LoopStep, Program, Step, written
from symdl.codegen.ir.stages import Buffer
from symdl.codegen.passes.fusion import fuse
from symdl.codegen.passes.inplace import reuse_storage
from symdl.codegen.passes.items import changed_by, guards, items_of
from symdl.codegen.passes.memory import plan_memory


def _packed(packing: list[Kernel]) -> list[Buffer]:
    return [buffer for kernel in packing for buffer in written(kernel.body)]


def _schedule(flow: Dataflow, cpu: Cpu, maker: KernelMaker, around: Surroundings) -> tuple[list[Kernel], Program]:
    """What to run before the loop whose body this is, and the program."""
    program = reuse_storage(fuse(flow), flow.updates)
    steps, before_loop = list[Step](), list[Kernel]()
    # Rows that an iteration's product leaves in several caches are best finished where they are.
    products = (stage for segment in flow.segments for stage in segment.stages if stage.kind == "product")
    is_shared = around.invariant and any(stage.work >= 64 * cpu.grain for stage in products)
    own_cpu = replace(cpu, grain=cpu.grain // 16) if is_shared else cpu
    for step in program.steps:
        if isinstance(step, LoopStep):
            invariant = () if guards(items_of(step.body)) else step.body.outer - changed_by(step.body)
            packing, body = _schedule(step.body, cpu, maker, Surroundings(invariant, step.count > 0))
            steps += [*packing, replace(step, body=body, outer=(*step.outer, *_packed(packing)))]
        elif isinstance(step, IfStep):
            packing, then = _schedule(step.bodies[0], cpu, maker, around if step.is_taken_first else Surroundings())
            _, otherwise = _schedule(step.bodies[1], cpu, maker, Surroundings())
            before_loop += packing
            steps.append(replace(step, bodies=(then, otherwise), outer=(*step.outer, *_packed(packing))))
        elif isinstance(step, Nest):
            for kernel in maker.kernels(step, own_cpu, around):
                (before_loop if kernel.role == "packing" else steps).append(kernel)
        else:
            steps.append(step)
    outer = program.outer.union(_packed(before_loop))
    return before_loop, plan_memory(replace(program, steps=steps, outer=outer))


def schedule(flow: Dataflow, cpu: Cpu, cache: KernelCache | None = None) -> Program:
    return _schedule(flow, cpu, KernelMaker(cache), Surroundings())[1]
