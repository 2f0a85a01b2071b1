"""Copies another library's strided array, on its GPU, into one that routines can read."""

from functools import cache

from symdl import tensor as T
from symdl.compile.function import Function, function
from symdl.graph.types import TensorType
from symdl.lowering.computation import Out


@cache
def gatherer(number: int, ndim: int, source: str, target: str) -> Function:
    """A function from a flat array, an offset, each axis's length and each one's stride, to a row-major array."""
    flat, offset = TensorType(source, [False]).placeholder(), TensorType("int64", []).placeholder()
    lengths = [offset.type.placeholder() for _ in range(ndim)]
    steps = [offset.type.placeholder() for _ in range(ndim)]
    place = offset
    for length, step in zip(lengths, steps):
        place = place[..., None] + T.arange(length) * step
    result = Out(T.cast(flat[place], target), on_device=True)
    return function([flat, offset, *lengths, *steps], result, mode="FAST_RUN", device=f"cuda{number}")
