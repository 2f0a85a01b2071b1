"""Einstein's notation for sums of products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from symdl.errors import user_error
from symdl.graph import Variable
from symdl.tensor.diagonals import diagonal
from symdl.tensor.guards import having_extents
from symdl.tensor.layout import dimshuffle, extent
from symdl.tensor.products import Term, broadcast_by_label, contract
from symdl.tensor.scalar_op import as_factors, checked, in_common_dtype

_TYPICAL_EXTENT = 8  # the order of the products is chosen before any extent is known
_square = checked("square", ValueError, "the axes of an operand of einsum that share a letter differ in length")


def _labels(letters: str, dotted: int) -> list[int]:
    """A number for each axis. Those that '...' stands for count down from the right, so that they line up."""
    before, dots, after = letters.partition("...")
    return [*map(ord, before), *range(-dotted if dots else 0, 0), *map(ord, after)]


def _without_repeats(term: Term) -> Term:
    x, labels = term
    while repeated := [label for label, count in Counter(labels).items() if count > 1]:
        x = having_extents(_square, x, [extent(x, labels.index(label)) for label in labels])
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        x, labels = diagonal(x, 0, *pair), [label for n, label in enumerate(labels) if n not in pair] + repeated[:1]
    return Term(x, labels)


def _summed(term: Term, kept: Container[int]) -> Term:
    axes = [n for n, label in enumerate(term.labels) if label not in kept]
    (x,) = as_factors(term.value)
    total = x.sum(axes, x.dtype) if axes else term.value
    return Term(total, [label for label in term.labels if label in kept])


def _multiplied(a: Term, b: Term, needed: Sequence[int]) -> Term:
    a, b = _summed(a, [*needed, *b.labels]), _summed(b, [*needed, *a.labels])
    out = [label for label in dict.fromkeys(needed) if label in a.labels + b.labels]
    return Term(contract(*a, *b, out), out)


def _order_of_products(subscripts: str, operands: Sequence[Variable]) -> list[Any]:
    """NumPy finds the order, and any fault in the subscripts."""
    try:
        np.einsum(subscripts, *(np.empty((1,) * x.ndim) for x in operands))
    except ValueError as error:
        ranks = ", ".join(str(x.ndim) for x in operands)
        raise user_error(
            ValueError, f"einsum cannot apply {subscripts!r} to operands of rank {ranks}: {error}"
        ) from None
    stand_ins = (np.broadcast_to(0.0, (_TYPICAL_EXTENT,) * x.ndim) for x in operands)
    return np.einsum_path(subscripts, *stand_ins)[0][1:]


def einsum(subscripts: str, *operands: Any) -> Variable:
    """As `numpy.einsum`. Only broadcastable axes stretch."""
    if not isinstance(subscripts, str) or not operands:
        raise user_error(TypeError, "einsum takes a string of subscripts, and then its operands")
    values, subscripts = in_common_dtype(*operands), subscripts.replace(" ", "")
    order = _order_of_products(subscripts, values)
    inputs, arrow, output = subscripts.partition("->")
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    dotted = [x.ndim - len(letters.replace("...", "")) for x, letters in zip(values, inputs.split(","))]
    out = _labels(output, max(dotted))
    terms = [_without_repeats(Term(x, _labels(own, n))) for x, own, n in zip(values, inputs.split(","), dotted)]
    terms = broadcast_by_label(terms, {label for term in terms for label in term.labels})
    for group in order:
        product, *factors = [terms.pop(n) for n in sorted(group, reverse=True)][::-1]
        while factors:
            factor = factors.pop()
            product = _multiplied(product, factor, out + [label for term in terms + factors for label in term.labels])
        terms.append(product)
    result, labels = _summed(terms[0], out)
    return dimshuffle(result, [labels.index(label) for label in out])
