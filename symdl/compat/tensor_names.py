"""Theano's other names for what is in `symdl.tensor`."""

from symdl.graph.shared_variables import SharedVariable
from symdl.sharing import shared

TensorSharedVariable = ScalarSharedVariable = SharedVariable
_shared = tensor_constructor = shared
