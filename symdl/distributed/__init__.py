"""Many processes on one job, through MPI, and NCCL between GPUs.

Importing this under `mpiexec` joins the job. It gives the process a GPU of its own, or its share of the cores.
"""

from symdl.distributed.collectives import all_reduce, broadcast
from symdl.distributed.job import rank, size

__all__ = ["all_reduce", "broadcast", "rank", "size"]
