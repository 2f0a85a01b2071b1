"""Linear algebra: values against NumPy and SciPy, and two derivatives against finite differences."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from numpy import linalg
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl.errors import NullTypeGradError
from symdl.tensor import nlinalg, slinalg
from tests.support.derivatives import check_derivatives, slopes
from tests.support.operation_table import Case, real

SQUARE, TALL, WIDE = real(4, 4) / 2 + np.diag([4.0, 8, 12, 16]), real(5, 3), real(3, 5)
CASES = []


def case(name, symbolic, reference, *arguments):
    """Several results are joined into one vector."""

    def joined(lib, function, *given):
        results = function(*given)
        several = results if isinstance(results, list | tuple) else [results]
        return lib.concatenate([x.flatten().astype(given[0].dtype) for x in several])

    CASES.append(Case(name, partial(joined, T, symbolic), partial(joined, np, reference), arguments))


def leading(u, s, vt):
    return [u[:, :3], s, vt[:3]]


case("inverse", nlinalg.matrix_inverse, linalg.inv, SQUARE)
case("det", nlinalg.det, linalg.det, SQUARE / 8)
case("eig", nlinalg.eig, linalg.eig, SQUARE)
case("expm", slinalg.expm, scipy.linalg.expm, real(3, 3))
case("kron", slinalg.kron, np.kron, TALL, real(2))
case("solve", slinalg.solve, linalg.solve, SQUARE, real(4))
case("tensorinv", nlinalg.tensorinv, linalg.tensorinv, SQUARE.reshape(2, 2, 4))
case(
    "tensorsolve",
    partial(nlinalg.tensorsolve, axes=[0]),
    partial(linalg.tensorsolve, axes=[0]),
    SQUARE.reshape(4, 2, 2),
    real(2, 2),
)
case("powers", *(lambda a, m=m: [m.matrix_power(a, n) for n in (-2, 0, 5)] for m in (nlinalg, linalg)), SQUARE / 9)
case("matrix_dot", nlinalg.matrix_dot, lambda *factors: linalg.multi_dot(factors), WIDE, TALL, real(3))
for lower, letter, solver in [
    (True, "L", slinalg.solve_lower_triangular),
    (False, "U", slinalg.solve_upper_triangular),
]:
    case(f"eigh {letter}", nlinalg.Eigh(letter), partial(linalg.eigh, UPLO=letter), SQUARE)
    case(f"cholesky {letter}", slinalg.Cholesky(lower), partial(scipy.linalg.cholesky, lower=lower), SQUARE)
    case(f"solve {letter}", solver, partial(scipy.linalg.solve_triangular, lower=lower), SQUARE, real(4, 2))
    case(f"eigvalsh {letter}", *(partial(m.eigvalsh, lower=lower) for m in (slinalg, scipy.linalg)), real(4, 4), SQUARE)
for name, matrix, right in [("tall", TALL, real(5, 2)), ("wide", WIDE, real(3))]:
    case(f"pinv {name}", nlinalg.pinv, linalg.pinv, matrix)
    case(f"svd {name}", *(lambda a, m=m: leading(*m.svd(a)) for m in (nlinalg, linalg)), matrix)
    case(f"qr {name}", nlinalg.qr, linalg.qr, matrix)
    case(f"lstsq {name}", nlinalg.lstsq(), linalg.lstsq, matrix, right)
case("complete qr", *(lambda a, m=m: [m.qr(a, "complete")[0][:, :3], m.qr(a, "r")] for m in (nlinalg, linalg)), TALL)
_ORDERS = [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]
case("norms", *(lambda a, m=m: [m.norm(a[0], 3)] + [m.norm(a, n) for n in _ORDERS] for m in (nlinalg, linalg)), TALL)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-4)])
def test_values(dtype, tolerance, mode):
    values = [[value.astype(dtype) for value in case.arguments] for case in CASES]
    inputs = [[T.TensorType(dtype, [False] * value.ndim)() for value in row] for row in values]
    f = symdl.function([x for row in inputs for x in row], [case.symbolic(*row) for case, row in zip(CASES, inputs)])
    results = f(*(value for row in values for value in row))
    for case, row, result in zip(CASES, values, results):
        np.testing.assert_allclose(result, case.reference(*row), tolerance, tolerance, err_msg=case.name, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_derivatives(case, configure):
    configure(mode="FAST_COMPILE")  # the formulas are what is tested
    check_derivatives(case)


def test_a_gaussian_likelihood_has_its_textbook_gradient():
    k, y = T.dmatrix(), T.dvector()
    factor = slinalg.cholesky((k + k.T) / 2)
    cost = T.sqr(slinalg.solve_lower_triangular(factor, y)).sum() + 2 * T.log(T.diag(factor)).sum()
    f = symdl.function([k, y], T.grad(cost, k))
    for n in (4, 7):
        root, point = real(n, n), real(n)
        covariance = root @ root.T + np.eye(n)
        weights = linalg.solve(covariance, point)
        np.testing.assert_allclose(
            f(covariance, point), linalg.inv(covariance) - np.outer(weights, weights), atol=1e-12
        )


def test_failures(mode):
    a = T.dmatrix()
    for result, value, error in [
        (slinalg.cholesky(a), -SQUARE, linalg.LinAlgError),
        (nlinalg.matrix_inverse(a), TALL, linalg.LinAlgError),
        (nlinalg.eig(a)[0], [[0, 1], [-1, 0]], ValueError),
        (T.grad(nlinalg.svd(a)[0].sum(), a), TALL, NullTypeGradError),
    ]:
        with pytest.raises(error):
            result.eval({a: value})
    factor = slinalg.Cholesky(on_error="nan")(a)
    results = symdl.function([a], [factor, T.grad(factor.sum(), a)])(-SQUARE)
    assert np.isnan(results).all(axis=(1, 2)).tolist() == [True, False] and np.isnan(results[1][-1]).all()
    with pytest.raises(TypeError, match="2 axes"):
        nlinalg.det(T.dvector())


def gradient_at(cost, value):
    a = T.matrix(dtype=value.dtype.name)
    return symdl.function([a], T.grad(cost(a), a), mode="FAST_COMPILE")(value)


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_a_determinant_of_any_rank_has_two_derivatives(rank):
    value, weights = np.round(4 * real(3, rank)) @ np.round(4 * real(rank, 3)), real(3, 3)
    assert_allclose(gradient_at(nlinalg.det, value), slopes(linalg.det, value, 1), atol=1e-9)
    second = gradient_at(lambda a: (T.grad(nlinalg.det(a), a) * weights).sum(), value)
    assert_allclose(second, slopes(lambda a: (slopes(linalg.det, a, 1) * weights).sum(), value, 1), atol=1e-9)


def test_the_third_derivative_of_a_determinant():
    first, second = real(4, 4), real(4, 4)
    found = gradient_at(lambda a: (T.grad((T.grad(nlinalg.det(a), a) * first).sum(), a) * second).sum(), SQUARE)
    inner = lambda a: (slopes(linalg.det, a, 1) * first).sum()  # noqa: E731
    assert_allclose(found, slopes(lambda a: (slopes(inner, a, 1) * second).sum(), SQUARE, 1), atol=1e-8)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_logarithms_of_determinants_that_do_not_fit(scale, mode):
    a, value = T.fmatrix(), (SQUARE * scale).astype("float32")
    det = nlinalg.det(a)
    costs = [T.log(det), T.log(abs(nlinalg.det(a[::-1][[1, 0, 2, 3]]))), -2 * T.log(1 / T.sqrt(det)), T.log(det**2) / 2]
    f = symdl.function([a], [*costs, T.log(nlinalg.det(a[[1, 0, 2, 3]])), *(T.grad(cost, a) for cost in costs)])
    found = f(value)
    assert_allclose(found[:5], [linalg.slogdet(value)[1]] * 4 + [np.nan], rtol=1e-6)
    assert_allclose(found[5:], [linalg.inv(value).T] * 4, rtol=1e-5)


def test_a_singular_matrix_in_an_unselected_branch_has_no_gradient():
    guarded = lambda a: T.switch(nlinalg.det(a) > 0, T.log(nlinalg.det(a)), 0)  # noqa: E731
    assert not gradient_at(guarded, np.ones((2, 2))).any()


def test_a_singular_determinant_keeps_its_gradient_in_a_sum_under_a_logarithm():
    cost, value = lambda m, log, a: log(m.det(a) + m.det(a + np.eye(2))), np.ones((2, 2))
    assert_allclose(gradient_at(partial(cost, nlinalg, T.log), value), slopes(partial(cost, linalg, np.log), value))


def with_spectrum(*values):
    basis = linalg.qr(SQUARE[: len(values), : len(values)] % 1)[0]
    return basis * values @ basis.T


def matrix_log(a):
    w, v = nlinalg.eigh(a)
    return (v * T.log(w) @ v.T)[0, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("cost", "value"),
    [
        (matrix_log, np.eye(2)),
        (matrix_log, with_spectrum(2, 2, 5)),
        (lambda a: nlinalg.eig(a)[1][0, 0], np.eye(2)),
        (lambda a: T.sqr(nlinalg.eig(a)[0]).sum(), np.array([[1.0, 1], [0, 1]])),
        (lambda a: nlinalg.svd(a)[0][0, 1], with_spectrum(2, -2, 5)),
        (lambda a: nlinalg.svd(a)[2][1].sum(), np.ones((2, 3))),
        (lambda a: T.sqr(nlinalg.qr(a)[1]).sum(), np.ones((3, 2))),
        (lambda a: T.grad(T.sqr(nlinalg.eigh(a)[0]).sum(), a)[1, 0], np.eye(2)),
    ],
)
def test_arbitrary_vectors_give_no_finite_gradient(cost, value, dtype):
    assert np.isnan(gradient_at(cost, value.astype(dtype))).any()


@pytest.mark.parametrize(
    ("cost", "value"),
    [
        (lambda m, a: (m.eigh(a)[0] ** 3).sum(), with_spectrum(2, 2, 5)),
        (lambda m, a: (m.eig(a)[0] ** 3).sum(), np.diag([2.0, 2, 5])),
        (lambda m, a: m.eigh(a)[1][0, -1] ** 2 + m.eigh(a)[1][:, 2:].sum() ** 2, with_spectrum(0, 0, 5)),
        (lambda m, a: (m.svd(a)[1] ** 2).sum(), np.ones((4, 3))),
        (lambda m, a: m.svd(a)[0][1, 0] * m.svd(a)[2][0].sum(), np.outer([1.0, 2, 3, 4], [3, 1, 2])),
        (lambda m, a: m.qr(a)[0][1, 0], np.ones((3, 2))),
        (lambda m, a: m.pinv(a, 0.3)[1].sum(), real(4, 3) * [8, 6, 0.5]),
        (lambda m, a: m.lstsq(a, np.arange(4.0), 0.3)[0][1], real(4, 3) * [8, 6, 0.5]),
    ],
)
def test_what_does_not_depend_on_arbitrary_vectors_has_its_gradient(cost, value):
    wanted = slopes(lambda a: np.real(cost(linalg, a)), value)
    assert_allclose(gradient_at(partial(cost, nlinalg), value), wanted, atol=1e-6)


def test_the_gradient_of_expm_is_linear_in_a_huge_factor():
    value = real(3, 3)
    found = gradient_at(lambda a: 1e150 * slinalg.expm(a)[0, 1], value)
    assert_allclose(found / 1e150, slopes(lambda a: scipy.linalg.expm(a)[0, 1], value), atol=1e-7)


def test_no_arbitrary_vector_shows_in_the_gradient_of_a_repeated_value():
    a = T.dmatrix()
    w, s = nlinalg.eigh((a + a.T) / 2)[0], nlinalg.svd(a, compute_uv=False)
    costs = [w[0], w.min(), s[2], w[2], T.log(s).sum()]
    f = symdl.function([a], [T.grad(cost, a) for cost in costs], mode="FAST_COMPILE")
    q = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    picked, least, smallest, largest, _ = f(q * [1, 1, 2] @ q.T)
    assert np.isnan(picked).all()
    assert_allclose([least, smallest, largest], [q * g @ q.T for g in ([0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1])])
    assert_allclose(np.diag(f(np.diag([1, 1e-17, 1e-20]))[-1]), [1, 1e17, 1e20])
