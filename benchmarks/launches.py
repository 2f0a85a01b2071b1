"""Counts the launches of each job's CUDA program, and the bytes that they move. Needs no GPU."""

from engines import ENGINES
from harness.jobs import JOBS, make_job
from harness.report import heading, row
from harness.width_jobs import WIDTH_JOBS

from symdl.codegen.cuda.target import Gpu
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.program import Kernel, LoopStep, expressions
from symdl.codegen.ir.stages import loads
from symdl.lowering.generate import generate
from symdl.lowering.variants import Variant


def bytes_touched(kernel, trips):
    """Each buffer once, but only a trip's share of one that has a row for each."""
    shares = {}
    for load in loads(expressions(kernel.body)):
        if load.param.role not in ("local", "shared"):
            shares[load.param] = max((count for var, count in trips.items() if var in load.symbols), default=1)
    return sum(E.estimate(buffer.nbytes) / share for buffer, share in shares.items())


def launches_and_bytes(program, trips):
    launches = nbytes = 0
    for step in program.steps:
        if isinstance(step, Kernel):
            launches, nbytes = launches + 1, nbytes + bytes_touched(step, trips)
        elif isinstance(step, LoopStep):
            count = E.estimate(step.count)
            inner = launches_and_bytes(step.body, trips | {step.var: count})
            launches, nbytes = launches + count * inner[0], nbytes + count * inner[1]
    return launches, nbytes


def main():
    print(heading("job", "launches", "MB moved", "MB of arguments and state"))
    for name in (*JOBS, *WIDTH_JOBS):
        if not (job := make_job(name, "listed", blank=True)).library:
            f, arguments, _ = ENGINES["symdl"](job, "cpu")
            values = [*arguments, *(x.get_value() for x in f.get_shared())]
            program = generate(f.computation, Variant(tuple(x.shape for x in values)), Gpu()).program
            launches, nbytes = launches_and_bytes(program, {})
            row(name, launches, f"{nbytes / 1e6:.2f}", f"{sum(x.nbytes for x in values) / 1e6:.2f}")


if __name__ == "__main__":
    main()
