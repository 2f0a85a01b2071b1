"""The processes that a launcher has started: joining them, keeping them in step, and ending them together."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import time
import zlib
from importlib import import_module
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from symdl.distributed.launch import Launch, Share, cores_of, find_launch
from symdl.errors import user_error
from symdl.locks import new_lock

if TYPE_CHECKING:
    from symdl.codegen.cuda.device import Device
    from symdl.codegen.cuda.nccl import Communicator

_ENDING = "the end of the program"
_ALTERNATIVE = "For independent runs, pass distributed=False to fit."
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))  # Windows has only the second


def _started_mpi(launch: Launch | None) -> ModuleType:
    """A launcher that MPI cannot talk to either aborts the process, or leaves each one a job of its own."""
    started = f"a launcher has started this process ({launch.sign})" if launch else "MPI is loaded"
    try:
        if "mpi4py.MPI" not in sys.modules:
            import_module("mpi4py").rc(initialize=False, finalize=True)
        mpi = import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        advice = f'Run pip install ".[mpi]" in symdl\'s checkout. {_ALTERNATIVE}'
        raise user_error(ImportError, f"{started}, and joining the others needs mpi4py: {error}.\n  {advice}") from None
    advice = (
        "Use the launcher of mpi4py's MPI, or pip uninstall mpich so that mpi4py takes the system's. " + _ALTERNATIVE
    )
    mismatch = user_error(RuntimeError, f"{started}, but it belongs to another MPI than mpi4py has loaded.\n  {advice}")
    if not mpi.Is_initialized():
        library = mpi.Get_library_version().lower()
        if "pypi.org/p/mpich" in library and "pmix" not in library and "PMIX_RANK" in os.environ and not _has_pmi():
            raise mismatch
        mpi.Init_thread()
    if mpi.COMM_WORLD.size == 1 and launch and (launch.size or launch.rank):
        raise mismatch
    return mpi


def _has_pmi() -> bool:
    """Whether the launcher speaks MPICH's protocol."""
    return "PMI_FD" in os.environ or "PMI_PORT" in os.environ


class Job:
    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.world = mpi.COMM_WORLD.Dup()  # so that the user's own messages cannot be mistaken for these
        self.rank, self.size = self.world.rank, self.world.size
        self._communicators: dict[tuple[int, ...], Communicator | None] = {}  # by every rank's GPU
        self._awaited: list[Any] = []
        atexit.register(self._end_in_step)
        machine, cores = self.world.Split_type(mpi.COMM_TYPE_SHARED), cores_of()
        _SHARE.take(machine.rank, sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores)))
        machine.Free()

    def _end_in_step(self) -> None:
        """`sys.exit` passes no hook, so each process says that it has ended, and one that waits for it finds out."""
        if os.getpid() == _PID and not self.mpi.Is_finalized() and self._compare(_ENDING) is None:
            print(f"symdl: rank {self.rank} has ended while others still wait for it", file=sys.stderr)
            _end_the_job()

    def wait(self, request: Any) -> None:
        """MPI's own waiting spins, which starves other ranks on the same core, and is deaf to Ctrl-C."""
        self._awaited.append(request)  # it holds the buffers, which MPI may still write after Ctrl-C
        while not request.Test():
            _give_way()
        self._awaited.pop()

    def _compare(self, step: str, number: int = 0) -> tuple[int, ...] | None:
        """Every rank's `number`, if all have come to `step`."""
        own, rows = np.array([zlib.crc32(step.encode()), number]), np.empty((self.size, 2), int)
        self.wait(self.world.Iallgather(own, rows))
        codes, numbers = rows.T.tolist()
        return tuple(numbers) if len(set(codes)) == 1 else None

    def meet(self, step: str, gpu: int = 0) -> tuple[int, ...]:
        """Every rank's `gpu`. MPI hangs, or writes out of bounds, unless all ranks make the same call."""
        if os.getpid() != _PID:
            raise user_error(RuntimeError, f"a process forked from rank {self.rank} cannot take part in {step}")
        if (gpus := self._compare(step, gpu)) is None:
            problem = f"rank {self.rank} has come to {step}, but another has come to something else, or has ended"
            raise user_error(RuntimeError, problem)
        return gpus

    def between_gpus(self, device: Device, gpus: tuple[int, ...]) -> Communicator | None:
        """None if some ranks share a GPU, which NCCL does not allow."""
        from symdl.codegen.cuda.nccl import Communicator, new_identity

        if gpus not in self._communicators:
            places = self.world.allgather((self.mpi.Get_processor_name(), device.bus))
            identity = self.world.bcast(new_identity() if self.rank == 0 and len(set(places)) == self.size else None)
            self._communicators[gpus] = identity and Communicator(device, identity, self.rank, self.size)
        return self._communicators[gpus]


def _running_mpi() -> Any:
    """That which symdl or the program has started, if any."""
    mpi: Any = sys.modules.get("mpi4py.MPI")
    return mpi if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _end_the_job() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.2)  # a launcher drops the output that it has not yet passed on
    if mpi := _running_mpi():
        mpi.COMM_WORLD.Abort(1)
    elif _has_pmi() and "mpi4py.MPI" not in sys.modules:
        signal.raise_signal(signal.SIGTERM)  # after a mere exit, MPICH would let the others wait for this one to join


def _end_the_job_on_errors() -> None:
    show_error = sys.excepthook

    def end(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show_error(kind, error, trace)
        if os.getpid() == _PID:
            _end_the_job()

    sys.excepthook = end


_PID, _LAUNCH, _SHARE, _JOINING = os.getpid(), find_launch(os.environ), Share(), new_lock()
_job: Job | None = None
if _LAUNCH:
    _SHARE.estimate(_LAUNCH)
    _end_the_job_on_errors()


def current() -> Job | None:
    """Joins the job, the first time. None in a process that runs alone, which needs no MPI."""
    global _job
    with _JOINING:
        # Under a launcher that is unknown here, the program's own MPI may know better.
        if _job is None and (_LAUNCH or ((mpi := _running_mpi()) and mpi.COMM_WORLD.size > 1)):
            if os.getpid() != _PID:
                advice = "Call symdl.distributed.rank() before the fork, or start workers with spawn."
                raise user_error(RuntimeError, f"a process forked from a rank cannot join its job.\n  {advice}")
            _job = Job(_started_mpi(_LAUNCH))
            if not _LAUNCH:
                _end_the_job_on_errors()
    return _job


def rank() -> int:
    """Which process of the job this is, from 0."""
    return job.rank if (job := current()) else 0


def size() -> int:
    """How many processes the job has."""
    return job.size if (job := current()) else 1
