"""The table of elementwise functions, and those that are written in terms of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.primitives import Map, View
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import as_tensor_variable, is_float
from symdl.tensor.scalar_op import Precondition, ScalarOp, builtin, cast, floating, fractional, integral, numeric, same

_binary = partial(builtin, arity=2)
_from_math = partial(np.vectorize, otypes=[float])
_comparison = partial(builtin, dtype_rule=same, arity=2, tests=True)
_NOT_ZERO = Precondition(lambda b: neq(b, 0), ZeroDivisionError, "integer division or modulo by zero, in {}")
_NOT_NEGATIVE = Precondition(lambda b: b >= 0, ValueError, "an integer cannot be raised to a negative power, in {}")


def _power_derivative(x: Variable, p: Variable, y: Variable) -> tuple[Variable, Variable]:
    at_zero = eq(x, 0)  # where the usual formulas multiply zero by infinity
    lowered = x ** switch(eq(p, 0) & at_zero, 1, p - 1)
    slope, known = p * lowered, constant_value(p)
    if known is None or -0.5 < known < 0.25:  # a small factor may bring a power that overflows back into range
        slope = switch(isinf(lowered) & ~at_zero, p * y / x, slope)
    return slope, y * log(switch(at_zero, 1, x))


def _arctan2_derivative(a: Variable, b: Variable, y: Variable) -> tuple[Variable, Variable]:
    length = hypot(a, b)  # its square may overflow or vanish
    return b / length / length, -a / length / length


def _hypot_derivative(a: Variable, b: Variable, y: Variable) -> tuple[Variable, Variable]:
    length = switch(eq(y, 0), math.inf, y)
    return a / length, b / length


def _is_near_the_inputs(x: Variable, depth: int = 4) -> bool:
    """Whether it is a short elementwise formula of inputs. A layer's is not, and would have to be kept for a slope."""
    if not x.inputs:
        return True
    if not depth or not isinstance(x.op, Map | View):
        return False
    sources = x.inputs if isinstance(x.op, Map) else x.inputs[:1]
    return all(_is_near_the_inputs(source, depth - 1) for source in sources)


def _sigmoid_derivative(x: Variable, y: Variable) -> Variable:
    return y * (sigmoid(-x) if _is_near_the_inputs(x) else complement(y))


def _tanh_derivative(x: Variable, y: Variable) -> Variable:
    if not _is_near_the_inputs(x):
        return 1 - sqr(y)
    tail = sigmoid(-2 * abs_(x))
    return switch(abs_(x) > 1, 4 * tail * complement(tail), 1 - sqr(y))


def _native_hypot(a: Expr, b: Expr) -> Expr:
    """Scales by a power of two, which is exact, where a square would overflow or vanish."""
    size, exponent = E.apply("abs", a) + E.apply("abs", b), np.finfo(a.dtype).maxexp
    limit, factor = 2.0 ** (exponent // 3), E.const(2.0 ** (exponent * 2 // 3), a.dtype)
    scale = E.select(size > limit, 1 / factor, E.select(size < 1 / limit, factor, 1))
    a, b = a * scale, b * scale
    return E.apply("sqrt", a * a + b * b) / scale


def _native_sign(x: Expr) -> Expr:
    return E.select(x > 0, 1, E.select(x < 0, -1, E.apply("abs", x) if E.is_float(x.dtype) else x))


def _round_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


add = _binary("add", same, np.add, lambda a, b, y: (1, 1), commutes=True)
sub = _binary("sub", numeric, np.subtract, lambda a, b, y: (1, -1))
mul = _binary("mul", same, np.multiply, lambda a, b, y: (b, a), commutes=True)
true_div = _binary("true_div", fractional, np.true_divide, lambda a, b, y: (inv(b), -(y / b)), "div")
int_div = _binary("int_div", same, np.floor_divide, None, "floordiv", precondition=_NOT_ZERO)
mod = _binary("mod", same, np.mod, lambda a, b, y: (1, -(a // b)), precondition=_NOT_ZERO)
pow = _binary(
    "pow",
    same,
    np.power,
    _power_derivative,
    lambda a, b: E.apply("pow" if E.is_float(a.dtype) else "integer_power", a, b),
    precondition=_NOT_NEGATIVE,
)
maximum = _binary("maximum", same, np.maximum, lambda a, b, y: (~(a < b), a < b))
minimum = _binary("minimum", same, np.minimum, lambda a, b, y: (~(a > b), a > b))
arctan2 = _binary("arctan2", floating, np.arctan2, _arctan2_derivative, "atan2")
hypot: ScalarOp = _binary("hypot", floating, np.hypot, _hypot_derivative, _native_hypot)
switch = builtin("switch", same, np.where, lambda c, a, b, y: (0, c, ~c), E.select, arity=3, conditions=1)

lt = _comparison("lt", numpy=np.less)
le = _comparison("le", numpy=np.less_equal)
gt = _comparison("gt", numpy=np.greater, native=lambda a, b: a > b)
ge = _comparison("ge", numpy=np.greater_equal, native=lambda a, b: a >= b)
eq = _comparison("eq", numpy=np.equal, commutes=True)
neq: ScalarOp = _comparison("neq", numpy=np.not_equal, native="ne", commutes=True)
isnan = builtin("isnan", same, np.isnan, native=lambda x: E.apply("ne", x, x), tests=True)
isinf = builtin("isinf", floating, np.isinf, native=lambda x: E.apply("eq", E.apply("abs", x), math.inf), tests=True)

and_ = _binary("and", integral, np.bitwise_and, commutes=True)
or_ = _binary("or", integral, np.bitwise_or, commutes=True)
xor = _binary("xor", integral, np.bitwise_xor, commutes=True)
invert = builtin("invert", integral, np.invert, native="not")

neg = builtin("neg", numeric, np.negative, lambda x, y: -1)
abs_ = builtin("abs", same, np.abs, lambda x, y: sgn(x))
sgn: ScalarOp = builtin("sgn", numeric, np.sign, native=_native_sign)
sqr = builtin("sqr", same, np.square, lambda x, y: 2 * x, lambda x: x * x)
inv: ScalarOp = builtin("inv", floating, np.reciprocal, lambda x, y: -sqr(y), lambda x: 1 / x)
sqrt = builtin("sqrt", floating, np.sqrt, lambda x, y: inv(2 * y))
floor = builtin("floor", floating, np.floor)
ceil = builtin("ceil", floating, np.ceil)
trunc = builtin("trunc", floating, np.trunc)
round_half_to_even = builtin("round_half_to_even", floating, np.rint, native="rint")
round_half_away_from_zero = builtin("round_half_away_from_zero", floating, _round_away, native="round")

exp = builtin("exp", floating, np.exp, lambda x, y: y)
exp2 = builtin("exp2", floating, np.exp2, lambda x, y: y * math.log(2))
expm1 = builtin("expm1", floating, np.expm1, lambda x, y: exp(x))
log = builtin("log", floating, np.log, lambda x, y: inv(x))
log2 = builtin("log2", floating, np.log2, lambda x, y: inv(x * math.log(2)))
log10 = builtin("log10", floating, np.log10, lambda x, y: inv(x * math.log(10)))
log1p = builtin("log1p", floating, np.log1p, lambda x, y: inv(1 + x))
sin = builtin("sin", floating, np.sin, lambda x, y: cos(x))
cos: ScalarOp = builtin("cos", floating, np.cos, lambda x, y: -sin(x))
tan = builtin("tan", floating, np.tan, lambda x, y: 1 + sqr(y))
arcsin = builtin("arcsin", floating, np.arcsin, lambda x, y: inv(sqrt((1 - x) * (1 + x))), "asin")
arccos = builtin("arccos", floating, np.arccos, lambda x, y: -inv(sqrt((1 - x) * (1 + x))), "acos")
arctan = builtin("arctan", floating, np.arctan, lambda x, y: sqr(inv(hypot(x, 1))), "atan")
sinh = builtin("sinh", floating, np.sinh, lambda x, y: cosh(x))
cosh: ScalarOp = builtin("cosh", floating, np.cosh, lambda x, y: sinh(x))
tanh = builtin("tanh", floating, np.tanh, _tanh_derivative)
arcsinh = builtin("arcsinh", floating, np.arcsinh, lambda x, y: inv(hypot(x, 1)), "asinh")
arccosh = builtin("arccosh", floating, np.arccosh, lambda x, y: inv(sqrt(x - 1) * sqrt(x + 1)), "acosh")
arctanh = builtin("arctanh", floating, np.arctanh, lambda x, y: inv((1 - x) * (1 + x)), "atanh")
deg2rad = builtin("deg2rad", floating, np.deg2rad, lambda x, y: math.pi / 180, lambda x: x * (math.pi / 180))
rad2deg = builtin("rad2deg", floating, np.rad2deg, lambda x, y: 180 / math.pi, lambda x: x * (180 / math.pi))
erf = builtin("erf", floating, _from_math(math.erf), lambda x, y: exp(-sqr(x)) * (2 / math.sqrt(math.pi)))
erfc = builtin("erfc", floating, _from_math(math.erfc), lambda x, y: exp(-sqr(x)) * (-2 / math.sqrt(math.pi)))

# The stability rules leave this spelling of 1 - p alone, where a second sigmoid would cost more than it gains.
complement = builtin("complement", floating, lambda p: 1 - p, lambda p, y: -1, lambda p: 1 - p)
sigmoid = builtin(
    "sigmoid", floating, lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))), _sigmoid_derivative
)
softplus = builtin("softplus", floating, lambda x: np.logaddexp(x, 0), lambda x, y: sigmoid(x))
softsign = builtin(
    "softsign",
    floating,
    lambda x: x / (1 + np.abs(x)),
    lambda x, y: sqr(inv(1 + abs_(x))),
    lambda x: x / (1 + E.apply("abs", x)),
)
rectify = builtin("relu", floating, lambda x: np.maximum(x, 0), lambda x, y: step(x), lambda x: E.select(x <= 0, 0, x))
step: ScalarOp = builtin(
    "step",
    floating,
    lambda x: np.heaviside(x, 0.5),
    native=lambda x: E.select(x > 0, 1, E.select(x < 0, 0, x + 0.5)),
)
identity = builtin("identity", same, lambda x: x, lambda x, y: 1, lambda x: x)


def _clip(where: Callable[..., Any], x: Any, low: Any, high: Any) -> Any:
    return where(x < low, low, where(x > high, high, x))


_clamp = builtin(
    "clip",
    same,
    partial(_clip, np.where),
    lambda x, low, high, y: (~(x < low) & ~(x > high), x < low, ~(x < low) & (x > high)),
    partial(_clip, E.select),
    arity=3,
)


def clip(x: Any, min: Any, max: Any) -> Variable:
    """`x` limited to the range from `min` to `max`."""
    return _clamp(x, min, max)


def round(a: Any, mode: str | None = None) -> Variable:
    """The nearest whole number. `mode` is 'half_to_even' (the default) or 'half_away_from_zero'."""
    if mode not in (None, "half_to_even", "half_away_from_zero"):
        raise user_error(ValueError, f"the rounding mode must be 'half_to_even' or 'half_away_from_zero', not {mode!r}")
    a = as_tensor_variable(a)
    rounding = round_half_away_from_zero if mode == "half_away_from_zero" else round_half_to_even
    return rounding(a) if is_float(a) else a


def iround(a: Any, mode: str | None = None) -> Variable:
    return cast(round(a, mode), "int64")


def divmod(a: Any, b: Any) -> tuple[Variable, Variable]:
    return int_div(a, b), mod(a, b)


def ceil_intdiv(a: Any, b: Any) -> Variable:
    return int_div(a, b) + neq(mod(a, b), 0)


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Variable:
    a, b = (x if is_float(x) else cast(x, "float64") for x in map(as_tensor_variable, (a, b)))
    close = eq(a, b) | (abs_(a - b) <= atol + rtol * abs_(b)) & ~isinf(b)
    return close | isnan(a) & isnan(b) if equal_nan else close


def copy(x: Any, name: str | None = None) -> Variable:
    """A new variable with the same value."""
    made = identity(x)
    made.name = name
    return made


abs = abs_
square = sqr
power = pow
where = switch
floor_div = int_div
bitwise_and, bitwise_or, bitwise_xor, bitwise_not = and_, or_, xor, invert
