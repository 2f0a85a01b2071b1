"""What a launcher tells its processes through the environment. Reading it needs no MPI."""

from __future__ import annotations

import os
from collections.abc import MutableMapping
from contextlib import suppress
from typing import NamedTuple

from symdl.codegen.cpu.target import available_threads
from symdl.configuration import config

# The variables for a process's rank and for their number. A launcher comes before those that it may run under.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    ("PMI_RANK", "PMI_SIZE"),  # MPICH, Intel MPI, Flux, srun --mpi=pmi2
    ("PMI_ID", None),  # MPICH with -pmi-port
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH
    ("PALS_RANKID", None),  # Cray's mpiexec
    ("ALPS_APP_PE", None),  # Cray's aprun
    ("RANK", "WORLD_SIZE"),  # torchrun
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # srun. A batch script, which runs once, has only the first
    ("PMIX_RANK", None),
)
_LOCAL_RANKS = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "LOCAL_RANK", "SLURM_LOCALID")
_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE", "LOCAL_WORLD_SIZE")
_CLAIM = "SYMDL_RANK_HOLDER"


class Launch(NamedTuple):
    """None stands for what the launcher has not said."""

    sign: str  # the variable that shows it, with its value
    rank: int | None
    size: int | None
    local_rank: int | None
    local_size: int | None


def find_launch(environment: MutableMapping[str, str]) -> Launch | None:
    """None for a process that runs alone. Marks the environment, as a rank's children inherit it but are no ranks."""

    def number(*names: str | None) -> int | None:
        values = (environment.get(name or "", "") for name in names)
        return next((int(value) for value in values if value.isdecimal()), None)

    for rank, size in _LAUNCHERS:
        if (value := number(size or rank)) is not None:
            sign = f"{size or rank}={value}"
            launch = Launch(sign, number(rank), number(size), number(*_LOCAL_RANKS), number(*_LOCAL_SIZES))
            break
    else:
        return None
    is_shell = rank == "SLURM_PROCID" and "SLURM_PTY_PORT" in environment  # srun --pty: only this task has a terminal
    if launch.size == 1 or is_shell:
        return None
    holder, _, held = environment.get(_CLAIM, "").partition(" ")
    if held == repr(launch) and holder != str(os.getpid()):
        return None
    environment[_CLAIM] = f"{os.getpid()} {launch!r}"
    return launch


def cores_of(process: int = 0) -> set[int]:
    return os.sched_getaffinity(process) if hasattr(os, "sched_getaffinity") else {0}


class Share:
    """This process's part of its machine."""

    def __init__(self) -> None:
        self._threads = 0  # what this has set, as against the user

    def take(self, local_rank: int | None, sharers: int | None) -> None:
        """`sharers` is how many ranks may use this one's cores."""
        if sharers and config.threads in (0, self._threads) and "OMP_NUM_THREADS" not in os.environ:
            config.threads = self._threads = max(available_threads() // sharers, 1)
        if local_rank is not None and config.device in ("cuda", "gpu"):
            from symdl.codegen.cuda.device import count_devices

            with suppress(RuntimeError):  # the first function will say what is wrong with the GPU
                config.device += str(local_rank % count_devices())

    def estimate(self, launch: Launch) -> None:
        """Until the ranks can compare their cores, suppose that they are spread evenly over the launcher's."""
        sharers = launch.local_size and max(launch.local_size * len(cores_of()) // len(cores_of(os.getppid())), 1)
        self.take(launch.local_rank, sharers)
