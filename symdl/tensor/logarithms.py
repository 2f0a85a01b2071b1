"""Logarithms that stay accurate where their operands round to 0 or 1, and products with a logarithm."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symdl.codegen.ir import expr as E
from symdl.graph import Variable
from symdl.graph.primitives import LogSoftmax, LogSumExp, View
from symdl.tensor import approximations
from symdl.tensor.elementwise import eq, erf, exp, expm1, isinf, log, neg, softplus, sqr, switch
from symdl.tensor.scalar_op import CAST, ScalarOp, builtin, floating, is_map
from symdl.tensor.special import erfcx_decay

LOG_2 = math.log(2)
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _in_numpy(name: str, *operands: Any) -> Any:
    if name.startswith("erf"):
        return approximations.from_scipy(name, *operands)
    return getattr(np, {"select": "where", "eq": "equal"}.get(name, name))(*operands)


def _in_code(name: str, *operands: Any) -> E.Expr:
    own: dict[str, Any] = {"erfcx": approximations.erfcx, "select": E.select}
    return own[name](*operands) if name in own else E.apply(name, *operands)


def _defined(name: str, formula: Callable[..., Any], derivative: Callable[..., Any], arity: int = 1) -> ScalarOp:
    """The first argument of `formula` applies a function by its name, so it serves NumPy and generated code alike."""
    return builtin(name, floating, partial(formula, _in_numpy), derivative, partial(formula, _in_code), arity)


def _log1mexp(f: Any, x: Any) -> Any:
    return f("select", x < -LOG_2, f("log1p", -f("exp", x)), f("log", -f("expm1", x)))


def _log_erf(f: Any, x: Any) -> Any:
    return f("select", x < 0.5, f("log", f("erf", x)), f("log1p", -f("erfc", x)))


def _log_erfc(f: Any, x: Any) -> Any:
    return f("select", x < 0.5, f("log1p", -f("erf", x)), f("log", f("erfcx", x)) - x * x)


def _log_half_erfc(f: Any, x: Any) -> Any:
    return f("select", x < 0, f("log1p", f("erfc", -x) * -0.5), f("log", f("erfcx", x) * 0.5) - x * x)


def _log_erfc_slope(x: Variable, y: Variable) -> Variable:
    return -_erfc_hazard(x)


def _xlogy(f: Any, x: Any, y: Any) -> Any:
    return x * f("log", f("select", f("eq", x, 0), 1, y))


def _zero_if_unweighted(f: Any, logs: Any, weight: Any) -> Any:
    return f("select", f("eq", weight, 0) & f("eq", abs(logs), math.inf), 0, logs)


def has_finite_slope(logs: Variable) -> bool:
    """Whether `logs` is computed from logits, so that its derivative is finite even where it is not."""
    while isinstance(logs.op, View) or is_map(logs, neg, CAST):
        logs = logs.inputs[0]
    return isinstance(logs.op, LogSoftmax | LogSumExp) or is_map(logs, softplus)


def _where_weighted(logs: Variable, weight: Variable, y: Variable) -> tuple[Any, int]:
    """A zero gradient times a finite slope needs no mask, which the usual cross-entropies are faster without."""
    return 1 if has_finite_slope(logs) else ~(eq(weight, 0) & isinf(logs)), 0


log1mexp = _defined("log1mexp", _log1mexp, lambda x, y: -exp(x) / (0 - expm1(x)))
log_erf = _defined("log_erf", _log_erf, lambda x, y: exp(-sqr(x)) * _ERF_SLOPE / erf(x))
log_erfc = _defined("log_erfc", _log_erfc, _log_erfc_slope)
log_half_erfc = _defined("log_half_erfc", _log_half_erfc, _log_erfc_slope)
_erfc_hazard = _defined("erfc_hazard", lambda f, x: _ERF_SLOPE / f("erfcx", x), lambda x, y: y * erfcx_decay(x))
shifted_exp = builtin("shifted_exp", floating, np.exp, lambda x, y: y, "exp")  # which no rule shifts again

xlogx = _defined("xlogx", lambda f, x: _xlogy(f, x, x), lambda x, y: 1 + log(x))
xlogy0 = _defined("xlogy0", _xlogy, lambda x, y, z: (log(y), x / switch(eq(x, 0) & ~(y > 0), 1, y)), arity=2)
zero_if_unweighted = _defined("zero_if_unweighted", _zero_if_unweighted, _where_weighted, arity=2)


def weighted(logs: Variable, weight: Variable) -> Variable:
    """`weight * logs`, in which a weight of zero cancels even an infinite logarithm."""
    return weight * zero_if_unweighted(logs, weight)
