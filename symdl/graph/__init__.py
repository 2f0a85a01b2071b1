"""Variables, their types, the primitives that join them, and walks over the graphs that they form."""

from symdl.graph.variables import Apply, Constant, Equality, Primitive, Tag, Variable, mentioning, scope
from symdl.graph.walks import depending_on, mentioned, reachable, replace, toposort

__all__ = [
    "Apply", "Constant", "Equality", "Primitive", "Tag", "Variable", "depending_on", "mentioned", "mentioning",
    "reachable", "replace", "scope", "toposort",
]  # fmt: skip
