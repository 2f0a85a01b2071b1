"""Stability rules for functions that round to their limits: exp, sigmoid, tanh, erf and erfc."""

from __future__ import annotations

import math
from collections.abc import Callable

from symdl.analysis.shapes import Shapes
from symdl.graph import Variable
from symdl.rewrite import stability  # noqa: F401  (its plainer rules come first)
from symdl.rewrite.engine import node_rule
from symdl.rewrite.patterns import behind_views
from symdl.rewrite.spellings import Affine, argument_of, as_affine, as_power
from symdl.tensor.conversion import is_float
from symdl.tensor.elementwise import (
    abs_,
    add,
    erf,
    erfc,
    exp,
    expm1,
    log,
    log1p,
    sigmoid,
    sinh,
    sqr,
    sub,
    switch,
    tanh,
)
from symdl.tensor.logarithms import LOG_2, log1mexp, log_erf, log_erfc, log_half_erfc
from symdl.tensor.scalar_op import ScalarOp, is_map

# function(x) - limit = factor * distance(x), under the key (function, limit)
_DISTANCES: dict[tuple[ScalarOp, float], tuple[float, Callable[[Variable], Variable]]] = {
    (exp, 1): (1, expm1),
    (expm1, -1): (1, exp),
    (sigmoid, 1): (-1, lambda x: sigmoid(-x)),
    (tanh, 1): (-2, lambda x: sigmoid(-2 * x)),
    (tanh, -1): (2, lambda x: sigmoid(2 * x)),
    (erf, 1): (-1, erfc),
    (erf, -1): (1, lambda x: erfc(-x)),
    (erfc, 1): (-1, erf),
    (erfc, 2): (-1, lambda x: erfc(-x)),
}


def _without_cancelling(form: Affine) -> Variable | None:
    source, show = behind_views(form.core)
    key = getattr(source.op, "scalar", None), -form.offset / form.scale if form.scale else 0
    if key not in _DISTANCES:
        return None
    factor, distance = _DISTANCES[key]
    found = distance(show(source.inputs[0]))
    return found if factor * form.scale == 1 else found * (factor * form.scale)


@node_rule("stability", add, sub)
def distance_from_a_limit(node: Variable, shapes: Shapes) -> Variable | None:
    """Close to the limit, the difference cancels."""
    return _without_cancelling(as_affine(node)) if is_float(node) else None


@node_rule("stability", log1p)
def log_of_distance_from_a_limit(node: Variable, shapes: Shapes) -> Variable | None:
    """Close to the limit, the operand rounds to -1."""
    form = as_affine(node.inputs[0])
    if (distance := _without_cancelling(form.times(1, 1))) is not None:
        return log(distance)
    base, exponent = as_power(form.core)
    if (form.offset, form.scale, exponent) == (0, -1, 2) and is_map(base, tanh):
        x = base.inputs[0]
        return switch(abs_(x) > 20, 2 * (LOG_2 - abs_(x)), -log1p(sqr(sinh(x))))
    return None


def log_of_tail(x: Variable) -> Variable | None:
    """The logarithm of a multiple of erfc, of erf or of 1 - exp."""
    offset, scale, core = as_affine(x)
    if offset or not scale:
        return None
    if scale > 0 and (z := argument_of(erfc, core)) is not None:
        found, scale = (log_half_erfc(z), 1) if scale == 0.5 else (log_erfc(z), scale)
    elif scale < 0 and (z := argument_of(expm1, core)) is not None:
        found, rate = log1mexp(z), as_affine(z)
        if (rate.offset, rate.scale) == (0, -1) and (u := argument_of(exp, rate.core)) is not None:  # Gumbel's tail
            found = switch(u < -40, u, switch(u > 40, 0, found))
    elif (z := argument_of(erf, core)) is not None:
        found = log_erf(z if scale > 0 else -z)
    else:
        return None
    return found if abs(scale) == 1 else found + math.log(abs(scale))
