"""All-reduce and broadcast, as operations in a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from symdl import tensor as T
from symdl.codegen.ir.dtypes import DTYPES, FLOATS
from symdl.distributed import job
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.primitives import Gather, Reshape, Selection
from symdl.tensor.callbacks import callback
from symdl.tensor.guards import one_of
from symdl.tensor.layout import count, extents, index_constant

if TYPE_CHECKING:
    from symdl.codegen.cuda.device import DeviceArray


@dataclass(frozen=True)
class _Exchange:
    """The callback. It combines the ranks' vectors, or with a `root` gives all of them that rank's."""

    combine: str = "sum"
    root: int | None = None

    @property
    def name(self) -> str:
        return "all_reduce" if self.root is None else "broadcast"

    def __call__(self, vector: np.ndarray | DeviceArray) -> Sequence[Any]:
        if (own := job.current()) is None:  # the graph comes from a pickle
            return [np.asarray(vector)]
        how = self.combine if self.root is None else f"from {self.root}"
        step = f"{self.name} ({how}) of {vector.size} {vector.dtype} numbers"
        if isinstance(vector, np.ndarray):
            own.meet(f"{step} on the host")
        else:
            gpus = own.meet(f"{step} on a GPU", vector.device.number)
            if vector.size and (nccl := own.between_gpus(vector.device, gpus)):
                if self.root is None:
                    return [nccl.all_reduce(vector, self.combine)]
                return [nccl.broadcast(vector, self.root)]
            vector = vector.get()
        if self.root is None:
            own.wait(own.world.Iallreduce(own.mpi.IN_PLACE, vector, getattr(own.mpi, self.combine.upper())))
        else:
            own.wait(own.world.Ibcast(vector, self.root))
        return [vector]

    def gradient(self, inputs: Sequence[Variable], results: Sequence[Variable], given: Any) -> list[Variable]:
        """Of the sum of all the ranks' costs."""
        total = all_reduce(given[0])
        if self.root is not None:
            return [total if job.rank() == self.root else T.zeros_like(total)]
        if self.combine == "sum":
            return [total]
        is_chosen = T.cast(T.eq(inputs[0], results[0]), total.dtype)
        return [total * is_chosen / all_reduce(is_chosen)]

    def of(self, tensors: Sequence[Variable]) -> list[Variable]:
        """MPI and NCCL do not say what a NaN does to a maximum, and ranks would differ, so flags travel too."""
        if self.combine == "sum" or (dtype := tensors[0].dtype) not in FLOATS:
            return self._in_one_buffer(tensors)
        flags = [T.cast(T.isnan(x), dtype) for x in tensors]
        done = self._in_one_buffer([*tensors, *(flags if self.combine == "max" else (-x for x in flags))])
        return [T.switch(T.eq(flag, 0), x, np.array(np.nan, dtype)) for x, flag in zip(done, done[len(tensors) :])]

    def _in_one_buffer(self, tensors: Sequence[Variable]) -> list[Variable]:
        dtype = tensors[0].dtype
        wide = "int32" if DTYPES[dtype].itemsize < 4 else dtype  # NCCL has no 16 bits, and MPI no sums of bools
        whole = T.unbroadcast(T.concatenate([T.cast(x, wide).flatten() for x in tensors]), 0)
        (done,) = callback(
            self.name, self, [whole], [whole.type], self.gradient, [extents(whole)], has_effect=True, on_device=True
        )
        parts, start = [], index_constant(0)
        for x in tensors:
            part = Gather(Selection(("range",)))(done, start, index_constant(1), count(x))
            parts.append(T.cast(Reshape(x.broadcastable)(part, *extents(x)), dtype))
            start = start + count(x)
        return parts


def _exchanged(exchange: _Exchange, given: Any) -> list[Variable]:
    tensors = [T.as_tensor_variable(x) for x in (given if isinstance(given, list | tuple) else [given])]
    if job.size() == 1:
        return tensors
    by_dtype: dict[str, list[int]] = defaultdict(list)
    for n, x in enumerate(tensors):
        by_dtype[x.dtype].append(n)
    done = {n: y for own in by_dtype.values() for n, y in zip(own, exchange.of([tensors[n] for n in own]))}
    return [done[n] for n in range(len(tensors))]


@filter_traceback
def all_reduce(tensors: Any, op: str = "sum") -> Any:
    """The 'sum', 'mean', 'max' or 'min' over the ranks, element by element, of a tensor or of each in a list."""
    one_of(op, ("sum", "mean", "max", "min"), "op")
    results = _exchanged(_Exchange("sum" if op == "mean" else op), tensors)
    results = [x / job.size() for x in results] if op == "mean" else results
    return results if isinstance(tensors, list | tuple) else results[0]


@filter_traceback
def broadcast(tensors: Any, root: int = 0) -> Any:
    """The value that a tensor, or each in a list, has on the rank `root`. Its shape must be the same on all."""
    if root not in range(job.size()):
        raise user_error(ValueError, f"the root must be a rank from 0 to {job.size() - 1}, not {root!r}")
    results = _exchanged(_Exchange(root=int(root)), tensors)
    return results if isinstance(tensors, list | tuple) else results[0]
