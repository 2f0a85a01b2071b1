"""Copies of a graph, with some of its variables replaced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symdl import tensor as T
from symdl.analysis.stand_ins import as_replacement, as_symbolic, as_type_of, tensor_pairs
from symdl.errors import filter_traceback, in_pass, user_error
from symdl.graph import Constant, Variable, depending_on, toposort
from symdl.graph import primitives as P
from symdl.graph import replace as swap
from symdl.graph.compound import flatten
from symdl.tensor.scalar_op import CAST


def _retyped(node: Variable, inputs: Sequence[Variable]) -> Variable:
    """Elementwise operations follow their inputs' new types. Others convert them back, if nothing is lost."""
    if isinstance(node.op, P.Map):
        return T.cast(inputs[0], node.dtype) if node.op.scalar is CAST else node.op.scalar(*inputs)
    if isinstance(node.op, P.Size) and inputs[0].ndim == node.inputs[0].ndim:
        return node.op(*inputs)
    pairs = zip(node.inputs, inputs)
    return node.with_inputs(
        [new if new.type == old.type else as_type_of(old, new, "replacement") for old, new in pairs]
    )


def _copied(roots: Sequence[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    order = toposort(roots, replacements)
    changed = depending_on(replacements, order)
    # A draw that no replacement reaches is the same draw, even if the copy is made in a step of a loop.
    kept = toposort(x for x in order if isinstance(x.op, P.WriteState) and x not in changed)
    done = {x: x for x in kept} | dict(replacements)
    for node in toposort(roots, done):
        inputs = [done[x] for x in node.inputs]
        if all(new.type == old.type for new, old in zip(inputs, node.inputs)):
            done[node] = node.recomputed(inputs) if node.op else node
        else:
            with in_pass(node.origin):
                done[node] = _retyped(node, inputs)
        if "tag" in vars(node) and done[node] not in (node, *inputs):
            stale = ("test_value",) if node in changed else ()
            vars(done[node].tag).update({key: note for key, note in vars(node.tag).items() if key not in stale})
    return [done[root] for root in roots]


@filter_traceback
def clone(output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True) -> Any:
    """A copy of a variable, or of a list of them, with the swaps in `replace` made all at once.

    Without `strict`, a replacement may have another type. Without `share_inputs`, the inputs are
    copied too; the copy of a shared variable has the same storage.
    """
    if not isinstance(replace, Mapping | list | tuple | None):
        raise user_error(ValueError, f"replace must be a dict or a list of pairs, not a {type(replace).__name__}")
    replacements = {}
    for old, new in tensor_pairs(replace, "replace"):
        if not isinstance(old, Variable):
            raise user_error(TypeError, f"clone replaces symbolic variables, not {type(old).__name__}")
        keeps_type = not strict and isinstance(new, Variable)
        replacements[old] = new if keeps_type else as_replacement(old, new)
    roots, rebuild = flatten(
        list(map(as_symbolic, output)) if isinstance(output, list | tuple) else as_symbolic(output)
    )
    copies = _copied(roots, replacements)
    if not share_inputs:
        copies = swap(copies, {x: x.clone() for x in toposort(copies) if not x.op and not isinstance(x, Constant)})
    return rebuild(copies)
