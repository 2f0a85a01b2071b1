"""Merges kernels of one block, so that a step from one to the next costs a barrier and not a launch.

launch a; launch b                      ->  launch { a; barrier; b }
for t < n: launch { a; barrier; b }     ->  launch { for t < n: a; barrier; b; barrier }
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeGuard

from symdl.codegen.cuda.products import GEMM
from symdl.codegen.cuda.target import Gpu
from symdl.codegen.cuda.tiles import MOST_MERGEABLE_BYTES
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Nest, map_stages, nested
from symdl.codegen.ir.program import Call, Declare, For, Kernel, Step, buffers_of, flat_statements, written
from symdl.cuda_kernels import BLOCK

_MOST_MERGED = 12
_SKELETON_BYTES = 8 << 10  # of shared memory, left for what the skeletons declare themselves
_BARRIER = Call("sync_group", template=[BLOCK])


def _shared_sizes(kernel: Kernel) -> list[int]:
    declared = (s.buffer for s in flat_statements(kernel.body) if isinstance(s, Declare))
    return [buffer.nbytes.param for buffer in declared if buffer.role == "shared"]


def is_mergeable(step: Step) -> TypeGuard[Kernel]:
    """Whether this is a kernel of one block that needs next to no shared memory."""
    if not isinstance(step, Kernel) or step.chunks is not E.ONE:
        return False
    called = {s.function for s in flat_statements(step.body) if isinstance(s, Call)}
    return called.isdisjoint((GEMM, "transposed_tiles")) and max(_shared_sizes(step), default=0) <= MOST_MERGEABLE_BYTES


def fit_one_launch(kernels: Sequence[Kernel], gpu: Gpu) -> bool:
    nbytes = sum(size for kernel in kernels for size in _shared_sizes(kernel))
    return len(kernels) <= _MOST_MERGED and nbytes + _SKELETON_BYTES <= gpu.shared_bytes


def as_one(kernels: Sequence[Kernel]) -> Kernel:
    first, *others = kernels
    body = [*first.body, *(s for kernel in others for s in (_BARRIER, *kernel.body))]
    return Kernel(body, nests=tuple(dict.fromkeys(nest for kernel in kernels for nest in kernel.nests)))


def merged(steps: Iterable[Step], gpu: Gpu) -> Iterator[Step]:
    """A kernel joins only those that it has to wait for anyway. Independent ones overlap in the CUDA graph."""

    def may_join(kernel: Kernel) -> bool:
        awaited = {buffer for earlier in run for buffer in written(earlier.body)}
        return not awaited.isdisjoint(buffers_of(kernel)) and fit_one_launch([*run, kernel], gpu)

    run: list[Kernel] = []
    for step in steps:
        if run and not (is_mergeable(step) and may_join(step)):
            yield as_one(run)
            run = []
        if is_mergeable(step):
            run.append(step)
        else:
            yield step
    if run:
        yield as_one(run)


def repeated(iteration: Kernel, var: Expr, start: Expr, stop: Expr) -> Kernel:
    def in_loop(nest: Nest) -> Nest:
        body = map_stages(nest.body, lambda stage: stage.substituted({var: start + var}))
        return Nest(nested({var: stop - start}, *body))

    body = [For(var, start, stop, [*iteration.body, _BARRIER])]
    return replace(iteration, body=body, nests=tuple(map(in_loop, iteration.nests)))
