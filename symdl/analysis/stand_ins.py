"""Checks what users put in the place of a variable: updates, givens and other replacements."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from symdl import hooks
from symdl.analysis.checks import label
from symdl.errors import user_error
from symdl.graph.compound import Compound, is_scipy_matrix
from symdl.tensor import as_tensor_variable, patternbroadcast
from symdl.tensor.conversion import common_dtype
from symdl.tensor.guards import having_extents
from symdl.tensor.layout import filled_in
from symdl.tensor.scalar_op import as_dtype, checked

_as_declared = checked("declared_shape", ValueError, "a replacement lacks the static extents of what it replaces")


def as_pairs(given: Any, what: str) -> list[tuple[Any, Any]]:
    pairs = list(given.items() if isinstance(given, Mapping) else () if given is None else given)
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise user_error(TypeError, f"{what} must be a dict, or a list of (variable, expression) pairs")
    return pairs


def tensor_pairs(given: Any, what: str) -> Iterator[tuple[Any, Any]]:
    """The same, with a pair for each part of a compound value."""
    for old, new in as_pairs(given, what):
        yield from zip(old.parts, old.parts_of(new, f"value in {what}")) if isinstance(old, Compound) else [(old, new)]


def as_symbolic(x: Any) -> Any:
    if is_scipy_matrix(x):
        return hooks.sparse_constant(x)
    return x if isinstance(x, Compound) else as_tensor_variable(x)


def as_type_of(model: Any, value: Any, role: str) -> Any:
    """`value` as a stand-in for `model`, provided that nothing is lost."""
    if isinstance(model, Compound):
        return model.with_parts([as_type_of(*pair, role) for pair in zip(model.parts, model.parts_of(value, role))])
    x = as_tensor_variable(value)
    lossless = common_dtype([x, model.type.placeholder()]) == model.dtype
    if not lossless and x.literals is not None:
        with np.errstate(all="ignore"):
            lossless = np.array_equal(x.literals.astype(model.dtype), x.literals)
    if x.ndim != model.ndim or not lossless:
        advice = "" if x.ndim != model.ndim else f"; cast it to {model.dtype} if that is meant"
        raise user_error(TypeError, f"{label(model)} is {model.type}, but its {role} is {x.type}{advice}", x.origin)
    return patternbroadcast(as_dtype(x, model.dtype), model.broadcastable)


def as_replacement(model: Any, value: Any, role: str = "replacement") -> Any:
    """The same, with a check on the static extents of `model`, which the graph may have been built to rely on."""
    x = as_type_of(model, value, role)
    if isinstance(model, Compound) or not model.type.static_extents or x.type.shape == model.type.shape:
        return x
    return having_extents(_as_declared, x, filled_in(model.type.shape, x))


def in_one_form(a: Any, b: Any) -> tuple[Any, Any]:
    """Two values, either of which may turn out to be the result. If they are compound, their parts then correspond."""
    a, b = as_symbolic(a), as_symbolic(b)
    model, other = (a, b) if isinstance(a, Compound) else (b, a)
    if not isinstance(model, Compound):
        return a, b
    model = model.widened_for(other)
    other = model.with_parts(model.parts_of(other, "alternative"))
    return (model, other) if isinstance(a, Compound) else (other, model)
