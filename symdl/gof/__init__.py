"""Graphs as Theano shows them: variables, joined by the `Apply` nodes that own them."""

from symdl.errors import MissingInputError
from symdl.gof import graph
from symdl.gof.graph import FunctionGraph
from symdl.graph import Apply, Constant, Variable
from symdl.graph.types import NullType
from symdl.transforms.user_ops import Op

__all__ = ["Apply", "Constant", "FunctionGraph", "MissingInputError", "NullType", "Op", "Variable", "graph"]
