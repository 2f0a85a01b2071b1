"""What each scalar operation is in SymPy. Importing this imports SymPy, which takes half a second."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
# Scalar operations that are one SymPy function, and so go both ways.
SAME: dict[str, Any] = {
    **{name: getattr(sp, name) for name in (*TRIGONOMETRIC, "exp", "log", "erf", "erfc", "erfinv", "gamma", "floor")},
    **{f"arc{name}": getattr(sp, f"a{name}") for name in (*TRIGONOMETRIC, "tan2")},
    **{"add": sp.Add, "mul": sp.Mul, "pow": sp.Pow, "mod": sp.Mod, "maximum": sp.Max, "minimum": sp.Min},
    **{"abs": sp.Abs, "sgn": sp.sign, "ceil": sp.ceiling, "gammaln": sp.loggamma},
    **{"lt": sp.Lt, "le": sp.Le, "gt": sp.Gt, "ge": sp.Ge, "eq": sp.Eq, "neq": sp.Ne},
}
LOGICAL = {"and": sp.And, "or": sp.Or, "xor": sp.Xor, "invert": sp.Not}
SPELLED_OUT: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("identity", "disconnected_grad", "zero_grad"), lambda x: x),
    "sub": lambda a, b: a - b,
    "true_div": lambda a, b: a / b,
    "int_div": lambda a, b: sp.floor(a / b),
    "neg": lambda x: -x,
    "inv": lambda x: 1 / x,
    "sqr": lambda x: x**2,
    "sqrt": sp.sqrt,
    "exp2": lambda x: 2**x,
    "expm1": lambda x: sp.exp(x) - 1,
    "log1p": lambda x: sp.log(1 + x),
    "log2": lambda x: sp.log(x, 2),
    "log10": lambda x: sp.log(x, 10),
    "sigmoid": lambda x: 1 / (1 + sp.exp(-x)),
    "softplus": lambda x: sp.log(1 + sp.exp(x)),
    "complement": lambda p: 1 - p,
    "hypot": lambda a, b: sp.sqrt(a**2 + b**2),
    "shifted_exp": sp.exp,
    "log1mexp": lambda x: sp.log(1 - sp.exp(x)),
    "log_erf": lambda x: sp.log(sp.erf(x)),
    "log_erfc": lambda x: sp.log(sp.erfc(x)),
    "log_half_erfc": lambda x: sp.log(sp.erfc(x) / 2),
    "erfc_hazard": lambda x: 2 * sp.exp(-(x**2)) / (sp.sqrt(sp.pi) * sp.erfc(x)),
    "xlogx": lambda x: x * sp.log(x),
    "xlogy0": lambda x, y: x * sp.log(y),
    "softsign": lambda x: x / (1 + sp.Abs(x)),
    "relu": lambda x: sp.Max(x, 0),
    "step": sp.Heaviside,
    "deg2rad": lambda x: x * sp.pi / 180,
    "rad2deg": lambda x: x * 180 / sp.pi,
    "psi": sp.digamma,
    "erfcinv": lambda x: sp.erfinv(1 - x),  # SymPy cannot evaluate its own erfcinv
    "clip": lambda x, low, high: sp.Piecewise((low, x < low), (high, x > high), (x, True)),
    "switch": lambda condition, a, b: sp.Piecewise((a, condition), (b, True)),
    "restore_digits": lambda x, exact: exact if x.is_number and np.float32(x) == np.float32(exact) else x,
}


def is_matrix(x: Any) -> bool:
    return isinstance(x, sp.MatrixExpr | sp.MatrixBase)
