"""Generated code follows the properties of its target, whose hardware need not be there."""

import subprocess
import sys

import pytest

import symdl
import symdl.tensor as T
from symdl.codegen.cpu.target import INSTRUCTION_SETS, Cpu
from symdl.codegen.cuda.target import Gpu
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.program import Declare, Kernel, flat_statements
from symdl.codegen.units import units_of
from symdl.lowering.generate import generate
from symdl.lowering.variants import Variant


def program_of(inputs, output, shapes, target):
    return generate(symdl.function(inputs, output, mode="FAST_RUN").computation, Variant(shapes), target).program


def first_kernel(program):
    return next(step for step in program.steps if isinstance(step, Kernel))


@pytest.mark.parametrize(("simd", "extent"), [("avx2", 8), ("avx512", 32)])
def test_a_batch_of_eight_is_innermost_only_where_it_fills_a_vector(simd, extent):
    x, w = T.ftensor4(), T.ftensor4()
    shapes = (8, 16, 12, 12), (32, 16, 3, 3)
    program = program_of([x, w], T.nnet.conv2d(x, w), shapes, Cpu(INSTRUCTION_SETS[simd], threads=1))
    (loops,) = (loops for unit in units_of(program) for stage, loops in unit.stages if stage.kind == "product")
    assert E.static(loops[-1].extent) == extent


@pytest.mark.parametrize("gpu", [Gpu(), Gpu(multiprocessors=40, resident_threads=1024), Gpu(multiprocessors=6)])
def test_a_long_sum_has_about_as_many_threads_as_the_gpu_runs_at_once(gpu):
    x = T.fvector()
    threads = 256 * E.static(first_kernel(program_of([x], x.sum(), ((1 << 26,),), gpu)).chunks)
    assert 0.7 < threads / (gpu.multiprocessors * gpu.resident_threads) < 1.42


def test_tiles_fit_the_shared_memory_of_a_block():
    def shared_bytes(gpu):
        a, b = T.dmatrices("ab")
        kernel = first_kernel(program_of([a, b], a @ b, ((2000, 60), (60, 1000)), gpu))
        declared = (s.buffer for s in flat_statements(kernel.body) if isinstance(s, Declare))
        return sum(E.static(buffer.nbytes) for buffer in declared if buffer.role == "shared")

    assert shared_bytes(Gpu(shared_bytes=8192)) <= 8192 < shared_bytes(Gpu())


def test_gpus_of_one_model_have_one_key():
    assert repr(Gpu()) == repr(Gpu(number=3, tf32=True)) != repr(Gpu(capability=80))


def test_making_a_function_imports_neither_a_back_end_nor_cuda():
    script = """\
import sys, symdl
symdl.function([], symdl.tensor.constant(1), device="cpu")
print(*(name for name in sys.modules if name.endswith(("schedule", "cuda.device", "pycuda"))))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
