"""SymPy checks each rewrite rule that is an identity, and each scalar derivative."""

import itertools
from functools import partial

import numpy as np
import pytest
import sympy as sp

import symdl.tensor as T
from symdl.graph import Constant, toposort
from symdl.rewrite.patterns import IDENTITIES
from symdl.tensor import elementwise, special
from symdl.tensor.scalar_op import ScalarOp

MEANINGS = {
    "add": sp.Add,
    "mul": sp.Mul,
    "pow": sp.Pow,
    "sub": lambda a, b: a - b,
    "true_div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "inv": lambda x: 1 / x,
    "sqr": lambda x: x**2,
    "abs": sp.Abs,
    "sgn": sp.sign,
    "invert": lambda x: -x - 1,
    "identity": lambda x: x,
    "expm1": lambda x: sp.exp(x) - 1,
    "exp2": lambda x: 2**x,
    "log1p": lambda x: sp.log(1 + x),
    "log2": lambda x: sp.log(x, 2),
    "log10": lambda x: sp.log(x, 10),
    "sigmoid": lambda x: 1 / (1 + sp.exp(-x)),
    "softplus": lambda x: sp.log(1 + sp.exp(x)),
    "deg2rad": lambda x: x * sp.pi / 180,
    "rad2deg": lambda x: x * 180 / sp.pi,
    "complement": lambda p: 1 - p,
    "hypot": lambda a, b: sp.sqrt(a**2 + b**2),
    "softsign": lambda x: x / (1 + sp.Abs(x)),
    "isinf": lambda x: sp.Eq(abs(x), sp.oo),
    "relu": lambda x: sp.Max(x, 0),
    "step": sp.Heaviside,
    "maximum": sp.Max,
    "minimum": sp.Min,
    "clip": lambda x, low, high: sp.Piecewise((low, x < low), (high, x > high), (x, True)),
    "int_div": lambda a, b: sp.floor(a / b),
    "mod": lambda a, b: a - b * sp.Function("constant")(0),  # between its jumps, for whichever quotient
    "switch": lambda c, a, b: sp.Piecewise((a, c), (b, True)),
    "eq": sp.Eq,
    "lt": sp.Lt,
    "gt": sp.Gt,
    "and": sp.And,
    "gammaln": sp.loggamma,
    "psi": sp.digamma,
    "tri_gamma": sp.trigamma,
    "polygamma2": lambda x: sp.polygamma(2, x),
    "erfcx": lambda x: sp.exp(x**2) * sp.erfc(x),
    "erfcinv": lambda x: sp.erfinv(1 - x),
    **{f"i{order}": partial(sp.besseli, order) for order in (0, 1)},
    **{f"j{order}": partial(sp.besselj, order) for order in (0, 1)},
}
DOMAINS = {"erfinv": sp.Interval(-1, 1), "erfcinv": sp.Interval(0, 2)}  # outside which SymPy raises


def meaning(name):
    return MEANINGS.get(name) or getattr(sp, name.replace("arc", "a"))


def to_sympy(root, symbols):
    done = dict(symbols)
    for node in toposort([root], symbols):
        if isinstance(node, Constant):
            done[node] = sp.Rational(node.data.item())
        else:
            function = sp.Not if (node.op.name, node.dtype) == ("invert", "bool") else meaning(node.op.name)
            done[node] = function(*(done[x] for x in node.inputs))
    return done[root]


@pytest.mark.parametrize("name", IDENTITIES)
def test_both_sides_of_a_rule_are_equal(name):
    sides = IDENTITIES[name]
    kind = T.lscalar if "inversion" in name else T.dscalar
    symbols = {kind(): sp.Symbol(f"x{n}", real=True) for n in range(sides.__code__.co_argcount)}
    before, after = (to_sympy(side, symbols) for side in sides(*symbols))
    assert sp.simplify(before - after) == 0 or sp.simplify(sp.exp(before) - sp.exp(after)) == 0


DIFFERENTIABLE = {
    op
    for op in (vars(elementwise) | vars(special)).values()
    if isinstance(op, ScalarOp) and op.derivative and not op.conditions
}


@pytest.mark.parametrize("op", sorted(DIFFERENTIABLE, key=str), ids=str)
def test_derivative_matches_sympy(op):
    symbols = {T.dscalar(): sp.Symbol(f"x{n}", real=True) for n in range(op.arity)}
    factors = op.derivative(*symbols, op(*symbols))
    points = [-sp.Rational(7, 10), sp.Rational(3, 10), sp.Rational(17, 10)]
    compared = 0
    for factor, symbol in zip(factors if isinstance(factors, tuple) else [factors], symbols.values(), strict=True):
        function = meaning(op.name)(*symbols.values())
        for point in itertools.permutations(points, op.arity):
            if op.name in DOMAINS and point[0] not in DOMAINS[op.name]:
                continue
            at = dict(zip(symbols.values(), point))
            true = (
                function.diff(symbol)
                .subs(at)
                .replace(sp.Function("constant"), lambda _, p=point: sp.floor(p[0] / p[-1]))
            )
            if function.subs(at).is_real is not False and true.evalf().is_real:
                value = to_sympy(T.as_tensor_variable(factor), dict(zip(symbols, point)))
                np.testing.assert_allclose(float(bool(value) if value.is_Boolean else value), float(true), rtol=1e-14)
                compared += 1
    assert compared >= op.arity
