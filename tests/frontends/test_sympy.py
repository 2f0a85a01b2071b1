"""Formulas to and from SymPy, against SymPy's own evaluation."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl.frontends.sympy.names import SAME, SPELLED_OUT
from symdl.tensor.scalar_op import BY_NAME

rng = np.random.default_rng(0)
a, b = sp.symbols("a b", real=True)
n = sp.Symbol("n")
A, B, v = sp.MatrixSymbol("A", 3, 3), sp.MatrixSymbol("B", 3, 3), sp.MatrixSymbol("v", 3, 1)
VALUES = {a: 0.4, b: -1.3, A: rng.normal(size=(3, 3)), B: rng.normal(size=(3, 3)), v: rng.normal(size=(3, 1))}


def evaluated(expression, values):
    exact = {key: sp.ImmutableMatrix(x) if np.ndim(x) else x for key, x in values.items()}
    result = expression.subs(exact).doit()
    if isinstance(result, sp.MatrixExpr | sp.MatrixBase):
        return np.array(sp.Matrix(result).evalf().tolist(), float)
    return float(bool(result) if result.is_Boolean else result)


@pytest.mark.parametrize(
    "expression",
    [
        sp.sqrt(a) / 3 + a**-2 - b ** sp.Integer(3) + a ** sp.Rational(-1, 2) + a**b + sp.pi * 10**30,
        sp.atan2(a, b) * sp.loggamma(a) + sp.Max(a, b, 0.1) + sp.Mod(b, a) + sp.digamma(a) + sp.Heaviside(b),
        sp.Piecewise((a, (a > 1) | (b > 0)), (b, sp.Ne(a, b) & (a <= 1)), (0, True)),
        sp.Matrix([[a * b, 1], [sp.Rational(1, 3), sp.cos(b)]]),
        sp.Integer(7),
        a * A * B.T + A.inv() - B**2 + A**-2 + sp.Identity(3),
        sp.Trace(A) * sp.Determinant(B) + (v.T * A * v)[0, 0],
        sp.HadamardProduct(A, B).applyfunc(sp.tanh) * v,
    ],
    ids=range(8),
)
def test_from_sympy(expression):
    variables = {}
    result = symdl.from_sympy(expression, variables)
    f = symdl.function(list(variables.values()), result)
    assert_allclose(f(*map(VALUES.get, variables)), evaluated(expression, VALUES), rtol=1e-12)


def test_a_model_runs_over_arrays_and_has_gradients():
    x, y, model = T.dvector(), T.dscalar(), sp.exp(-a * b) * sp.sin(a) / (1 + a**2)
    jacobian = sp.Matrix([model, 2 * b]).jacobian([a, b])
    result, entries = (symdl.from_sympy(expression, {a: x, b: y}) for expression in (model, jacobian))
    gradient, matrices = symdl.function([x, y], [T.grad(result.sum(), x), entries])([0.1, 0.7, 2.0], 0.5)
    wanted = np.stack([evaluated(jacobian, {a: point, b: 0.5}) for point in (0.1, 0.7, 2.0)], -1)
    assert_allclose(matrices, wanted, rtol=1e-13)
    assert_allclose(gradient, wanted[0, 0], rtol=1e-13)


def test_a_symbolic_dimension_is_its_matrix_s():
    square, x = sp.MatrixSymbol("M", n, n), T.dmatrix()
    result = symdl.from_sympy(square + sp.Identity(n) / n, {square: x})
    assert_allclose(result.eval({x: np.ones((4, 4))}), 1 + np.eye(4) / 4)
    assert symdl.from_sympy(sp.OneMatrix(n, 2), {square: x}).eval({x: np.ones((3, 3))}).shape == (3, 2)
    assert symdl.from_sympy(sp.Identity(n), alone := {}).eval({alone[n]: 5}).shape == (5, 5)


@pytest.mark.parametrize("name", sorted((SAME | SPELLED_OUT).keys() & BY_NAME.keys() - {"restore_digits"}))
def test_each_scalar_operation_goes_to_sympy_and_back(name):
    op, symbols = BY_NAME[name], {}
    inputs, values = (
        [T.dscalar("x") for _ in range(op.arity)],
        [{"arccosh": 1.3, "log1mexp": -0.3}.get(name, 0.3), 0.8, 1.1],
    )
    result = op(*inputs)
    expression = symdl.to_sympy(result, symbols)
    wanted = symdl.function(inputs, result, mode="FAST_COMPILE")(*values[: op.arity])
    assert_allclose(evaluated(expression, {symbols[x]: own for x, own in zip(inputs, values)}), wanted, rtol=1e-13)
    again = symdl.from_sympy(expression, {symbol: x for x, symbol in symbols.items()})
    assert_allclose(symdl.function(inputs, again, mode="FAST_COMPILE")(*values[: op.arity]), wanted, rtol=1e-13)


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, w, u, s: T.tanh(m @ w.T + u) * s,
        lambda m, w, u, s: m.norm(3, 1) * u.norm(2) + T.nnet.sigmoid_binary_crossentropy(u, u),
        lambda m, w, u, s: (u @ m) @ (w.T @ u) / (s + 1),
        lambda m, w, u, s: m * w / (w + 5) - T.outer(u, m.sum(0)) + u[:, None],
        lambda m, w, u, s: T.sqr(m).sum() + m.sum(1) * [1.0, 2.5, 3.0],
        lambda m, w, u, s: T.stack([T.stack([s, s * s]), T.stack([T.exp(s), s - 1])]),
    ],
    ids=range(6),
)
def test_matrices_go_to_sympy_and_back(formula):
    inputs = [T.dmatrix("m"), T.dmatrix("w"), T.dvector("u"), T.dscalar("s")]
    values = [rng.normal(size=shape) for shape in [(3, 4), (3, 4), (3,), ()]]
    symbols = dict(zip(inputs, [sp.MatrixSymbol("m", 3, 4), sp.MatrixSymbol("w", 3, 4), v, a]))
    result = formula(*inputs)
    run = lambda y: symdl.function(inputs, y, mode="FAST_COMPILE", on_unused_input="ignore")(*values)  # noqa: E731
    found = evaluated(symdl.to_sympy(result, symbols), dict(zip(symbols.values(), values)))
    assert_allclose(np.reshape(found, run(result).shape), run(result), rtol=1e-12)
    again = symdl.from_sympy(symdl.to_sympy(result, symbols), {symbol: x for x, symbol in symbols.items()})
    assert_allclose(run(again).reshape(run(result).shape), run(result), rtol=1e-12)


def test_inputs_get_symbols_of_their_own():
    w, first, second, symbols = T.dmatrix("w"), T.dvector("x"), T.dvector("x"), {}
    assert str(symdl.to_sympy(w @ first - second, symbols)) == "w*x - x_1"
    assert symbols[w].shape == sp.symbols("w_rows w_columns")


def test_what_has_no_counterpart_is_refused_by_name():
    for convert, given, message in [
        (symdl.from_sympy, sp.zeta(a), "no form of SymPy's zeta"),
        (symdl.from_sympy, a + sp.I, "complex"),
        (symdl.from_sympy, "a + b", "not a str"),
        (symdl.to_sympy, T.dvector().cumsum(), "no form of accumulate"),
        (symdl.to_sympy, T.dvector() * [1.0, 2.0], "shapes in numbers"),
        (symdl.to_sympy, T.dtensor3() + 1, "two axes"),
    ]:
        with pytest.raises(TypeError, match=message):
            convert(given)


def test_reciprocal_functions_powers_of_integers_and_a_quadratic_forms_gradient():
    s, n = sp.symbols("s n")
    x, k = T.dscalar("x"), T.lscalar("k")
    formulas = [f(s) for f in (sp.cot, sp.sec, sp.csc, sp.coth, sp.sech, sp.csch, sp.acot, sp.asec, sp.acsc, sp.acoth)]
    formulas += [sp.asech(1 / s), sp.acsch(s), n**20, 2 ** (-n)]
    f = symdl.function([x, k], [symdl.from_sympy(own, {s: x, n: k}) for own in formulas])
    np.testing.assert_allclose(f(1.5, 11), [float(own.subs({s: 1.5, n: 11})) for own in formulas], rtol=1e-12)
    v, m = T.dvector("v"), T.dmatrix("m")
    symbols = {v: sp.Matrix([1, 2]), m: sp.Matrix([[1, 2], [3, 4]])}
    assert list(symdl.to_sympy(T.grad(v @ m @ v, v), symbols).doit()) == [12, 21]
