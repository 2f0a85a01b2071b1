"""The public name of what gives a GPU's memory back."""

from symdl.graph.device_arrays import release_memory

__all__ = ["release_memory"]
