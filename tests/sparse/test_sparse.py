import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import symdl
import symdl.tensor as T
from symdl import sparse as S
from symdl.graph.primitives import External
from tests.support.slow import slow_except, slow_if_compiled

FORMATS = pytest.mark.parametrize("format", ["csr", "csc"])


def calls_python(f):
    return any(isinstance(x.op, External) for x in f.computation.nodes)


def sample(shape, format="csr", density=0.4, seed=0):
    return sp.random(*shape, density, format, random_state=np.random.default_rng(seed))


def dense(value):
    return value.toarray() if sp.issparse(value) else value


# Each gives a symbolic result and NumPy's, from two 5 x 4 sparse matrices and a dense one.
CASES = {
    "dense": (lambda x, y, d: x.toarray(), lambda x, y, d: x),
    "transpose": (lambda x, y, d: x.T, lambda x, y, d: x.T),
    "by a matrix": (lambda x, y, d: S.structured_dot(x, d.T), lambda x, y, d: x @ d.T),
    "by a vector": (lambda x, y, d: S.dot(x, d[0]), lambda x, y, d: x @ d[0]),
    "a matrix by": (lambda x, y, d: symdl.dot(d.T, x), lambda x, y, d: d.T @ x),
    "a vector by": (lambda x, y, d: S.dot(d[:, 0], x), lambda x, y, d: d[:, 0] @ x),
    "by a sparse": (lambda x, y, d: S.true_dot(x, y.T), lambda x, y, d: x @ y.T),
    "sampled": (lambda x, y, d: S.sampling_dot(d, d[:4], x), lambda x, y, d: x * (d @ d[:4].T)),
    "difference": (lambda x, y, d: x - y, lambda x, y, d: x - y),
    "plus dense": (lambda x, y, d: d + x, lambda x, y, d: d + x),
    "product": (lambda x, y, d: x * y, lambda x, y, d: x * y),
    "times dense": (lambda x, y, d: 2 * x * d + x, lambda x, y, d: 2 * x * d + x),
    "scaled": (lambda x, y, d: S.row_scale(S.col_scale(x, d[0]), d[:, 1]), lambda x, y, d: x * d[0] * d[:, 1:2]),
    "tanh": (lambda x, y, d: S.tanh(x), lambda x, y, d: np.tanh(x)),
    "total": (lambda x, y, d: S.sp_sum(x), lambda x, y, d: x.sum()),
    "column totals": (lambda x, y, d: S.sp_sum(x, 0), lambda x, y, d: x.sum(0)),
    "row totals": (lambda x, y, d: S.sp_sum(x, 1), lambda x, y, d: x.sum(1)),
    "hstack": (lambda x, y, d: S.hstack([x, y], "csr"), lambda x, y, d: np.hstack([x, y])),
    "vstack": (lambda x, y, d: S.vstack([x, y]), lambda x, y, d: np.vstack([x, y])),
    "rows": (lambda x, y, d: x[[4, 0, 0]], lambda x, y, d: x[[4, 0, 0]]),
    "block": (lambda x, y, d: x[1:, ::-2], lambda x, y, d: x[1:, ::-2]),
    "element": (lambda x, y, d: x[-1, 2], lambda x, y, d: x[-1, 2]),
    "diagonal": (lambda x, y, d: S.square_diagonal(S.diag(x)), lambda x, y, d: np.diag(np.diag(x))),
    "from dense": (lambda x, y, d: S.csc_from_dense(d * (d > 0)), lambda x, y, d: d * (d > 0)),
    "rebuilt": (lambda x, y, d: S.CSM(x.format)(*S.csm_properties(x)), lambda x, y, d: x),
}


@slow_if_compiled
@FORMATS
def test_values_match_numpy(mode, format):
    x, y, d = S.matrix(format), S.csr_matrix(), T.matrix()
    results = {name: build(x, y, d) for name, (build, _) in CASES.items()}
    f, D = symdl.function([x, y, d], results), np.random.default_rng(2).normal(size=(5, 4))
    for density in (0.6, 0):
        X, Y = sample((5, 4), format, density), sample((5, 4), seed=1)
        for name, found in f(X, Y, D).items():
            np.testing.assert_allclose(dense(found), CASES[name][1](dense(X), dense(Y), D), atol=1e-14, err_msg=name)
            assert getattr(found, "format", None) == getattr(results[name], "format", None)
            if sp.issparse(found):
                found.check_format()


@pytest.mark.slow
def test_gradients_match_finite_differences_of_numpy():
    x, y, d = S.csr_matrix(), S.csc_matrix(), T.matrix()
    values = [sample((5, 4), density=0.6), sample((5, 4), "csc", 0.6, 1), np.random.default_rng(2).normal(size=(5, 4))]
    results = [build(x, y, d) for build, _ in CASES.values()]
    cost = sum(T.sin(z.toarray() if isinstance(z, S.SparseVariable) else z).sum() for z in results)
    gradients = symdl.function([x, y, d], symdl.grad(cost, [S.csm_data(x), S.csm_data(y), d]))(*values)
    for numbers, gradient in zip([values[0].data, values[1].data, values[2]], gradients):
        for place in np.ndindex(numbers.shape):
            costs = []
            for step in (1e-6, -2e-6):
                numbers[place] += step
                costs.append(sum(np.sin(expected(*map(dense, values))).sum() for _, expected in CASES.values()))
            numbers[place] += 1e-6
            assert gradient[place] == pytest.approx((costs[0] - costs[1]) / 2e-6, abs=1e-5)


@FORMATS
def test_a_gradient_step_keeps_the_pattern_of_a_shared_matrix(format):
    W, D = sample((5, 4), format), np.random.default_rng(0).normal(size=(4, 3))
    weights = symdl.shared(W)
    gradient = symdl.grad(T.sum(S.dot(weights, D) ** 2), weights)
    step = symdl.function([], gradient, updates={weights: weights - 0.1 * gradient})
    expected = 2 * (W @ D) @ D.T * (dense(W) != 0)
    np.testing.assert_allclose(dense(step()), expected)
    np.testing.assert_allclose(dense(weights.get_value()), dense(W) - 0.1 * expected)
    assert weights.get_value().nnz == W.nnz and not calls_python(step)


def untidy(matrix):
    """The same matrix, with each entry in two parts, and each row's in another order."""
    rng, lines = np.random.default_rng(3), np.repeat(np.arange(len(matrix.indptr) - 1), 2 * np.diff(matrix.indptr))
    parts, order = rng.normal(size=matrix.nnz), np.lexsort([rng.random(len(lines)), lines])
    data = np.column_stack([matrix.data - parts, parts]).ravel()
    return type(matrix)((data[order], np.repeat(matrix.indices, 2)[order], 2 * matrix.indptr), matrix.shape)


@FORMATS
@pytest.mark.parametrize("source", ["argument", "shared", "constant", "parts"])
def test_duplicate_entries_mean_their_sum(format, source, configure):
    configure(mode="FAST_COMPILE")
    X, Y, D = sample((5, 4), format, 0.6), sample((5, 4), seed=1), np.random.default_rng(2).normal(size=(5, 4))
    given, argument, y, d = untidy(X), S.matrix(format), S.as_sparse_variable(Y), T.constant(D)
    before = given.copy()
    x = {
        "argument": argument,
        "shared": symdl.shared(given),
        "constant": S.as_sparse_variable(given),
        "parts": S.CSM(format)(*map(symdl.shared, (given.data, given.indices, given.indptr)), X.shape),
    }[source]
    cases = CASES | {
        "ones": (lambda x, y, d: S.sp_ones_like(x.T[1:]), lambda x, y, d: x.T[1:] != 0),
        "plus": (lambda x, y, d: S.structured_add(x * 2, 1), lambda x, y, d: 2 * x + (x != 0)),
        "cast": (lambda x, y, d: (x * 9).astype("int32"), lambda x, y, d: (x * 9).astype("int32")),
        "gradient": (lambda x, y, d: symdl.grad(S.sqr(x).sum(), x), lambda x, y, d: 2 * x),
    }
    kept = symdl.shared(Y)
    results = {name: build(x, y, d) for name, (build, _) in cases.items()}
    for name, found in symdl.function([argument], results, updates={kept: x}, on_unused_input="ignore")(given).items():
        np.testing.assert_allclose(dense(found), cases[name][1](dense(X), dense(Y), D), atol=1e-13, err_msg=name)
    assert kept.get_value().nnz == X.nnz
    assert given.data.tolist() == before.data.tolist() and given.indices.tolist() == before.indices.tolist()


def test_duplicates_in_an_older_pickle_are_added_up():
    kept = symdl.shared(sp.csr_matrix([[1.0, 2.0]]))
    kept.indices.set_value([1, 1])
    assert S.sqr(pickle.loads(pickle.dumps(kept))).eval().toarray().tolist() == [[0, 9]]


def test_duplicate_counts_do_not_wrap():
    ones = sp.coo_matrix((np.ones(300, "int8"), np.zeros((2, 300), int)))
    x = S.csr_matrix(dtype="int32")
    assert x.eval({x: ones}).data.tolist() == [300]
    with pytest.raises(ValueError, match="does not fit in int8"):
        symdl.shared(sp.csr_matrix((ones.data, ones.col, [0, 300])))


def test_entries_that_are_only_unsorted_keep_their_order_and_need_no_sorting():
    weights = symdl.shared(sp.csr_matrix(([1.0, 2, 3], [2, 0, 1], [0, 3])))
    data, *pattern = S.csm_properties(weights)
    step = symdl.function([], data, updates={weights: S.sqr(S.CSR(data + 1, *pattern))})
    assert [step().tolist(), step().tolist()] == [[1, 2, 3], [4, 9, 16]] and not calls_python(step)


DROPPING = {
    "from dense": S.csr_from_dense,
    "from dense, by columns": S.csc_from_dense,
    "true_dot": lambda w: S.true_dot(sp.eye(5), w),
    "true_dot, reversed": lambda w: S.true_dot(w, sp.eye(4, format="csc")),
    "clean": lambda w: S.clean(S.mul(sp.csr_matrix(np.ones((5, 4))), w)),
}


@pytest.mark.parametrize("name", slow_except(DROPPING, next(iter(DROPPING))))
def test_a_zero_that_is_dropped_keeps_its_gradient(name, configure):
    configure(mode="FAST_COMPILE")
    W, Y, D = dense(sample((5, 4))), sample((5, 4), seed=1), np.random.default_rng(2).normal(size=(5, 4))
    w, cases = T.dmatrix(), [case for key, case in CASES.items() if key != "rebuilt"]
    cases.append((lambda x, y, d: S.vstack([x * x, y * x]), lambda x, y, d: np.vstack([x * x, y * x])))
    x = DROPPING[name](w)
    results = [build(x, S.as_sparse_variable(Y), T.constant(D)) for build, _ in cases]
    cost = sum(T.sin(1 + (z.toarray() if isinstance(z, S.SparseVariable) else z)).sum() for z in results)
    outputs = [cost, symdl.grad(cost, w), symdl.grad(cost, x), x, x.size, S.structured_exp(x), x * np.inf]
    value, gradient, structured, stored, size, raised, infinite = symdl.function([w], outputs)(W)

    def reference(at):
        return sum(np.sin(1 + expected(at, dense(Y), D)).sum() for _, expected in cases)

    slopes = [(reference(W + step) - reference(W - step)) / 2e-6 for step in 1e-6 * np.eye(20).reshape(20, 5, 4)]
    assert value == pytest.approx(reference(W))
    np.testing.assert_allclose(gradient.ravel(), slopes, atol=1e-6)
    np.testing.assert_allclose(dense(structured), gradient * (W != 0))
    assert stored.nnz == size == raised.nnz == infinite.nnz == np.count_nonzero(W)


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x.T.T, lambda x: x[:]])
def test_the_gradient_of_a_view_counts_its_own_uses(view):
    x, X = S.csr_matrix(), sample((3, 3))
    seen = view(x)
    gradients = symdl.function([x], symdl.grad(2 * seen.sum() + 5 * x.sum(), [seen, x]), "FAST_COMPILE")(X)
    assert [set(g.data) for g in gradients] == [{2}, {7}]


def test_an_unsigned_operand_is_subtracted():
    X, counts = sample((2, 2)), np.array([[1, 0], [200, 3]], "uint8")
    for y in (counts, sp.csr_matrix(counts)):
        np.testing.assert_allclose(dense(S.sub(X, y).eval()), dense(X) - counts)


def test_what_is_stored():
    untidy = sp.csr_matrix(([1.0, 0, 2, 4], [2, 1, 2, 0], [0, 3, 3, 4]), (3, 3))  # unsorted, repeated and zero
    x, other = S.csr_matrix(), sp.csr_matrix(np.array([[1.0, 0, 5], [0, 1, 0], [0, 0, 0]]))
    outputs = [x.toarray(), S.clean(x), S.structured_exp(x), x * other, S.sp_zeros_like(x), x.shape]
    whole, cleaned, raised, product, zeros, shape = symdl.function([x], outputs)(untidy)
    assert whole.tolist() == [[0, 0, 3], [0, 0, 0], [4, 0, 0]] and shape.tolist() == [3, 3]
    assert (cleaned.data.tolist(), cleaned.indices.tolist(), cleaned.indptr.tolist()) == ([3, 4], [2, 0], [0, 1, 1, 2])
    np.testing.assert_allclose(raised.data, np.exp([0, 3, 4]))
    assert product.data.tolist() == [15] and zeros.nnz == 0 and zeros.shape == (3, 3)


def test_products_call_no_python_and_take_any_shape_and_format():
    x, w = S.csr_matrix("x", "float32"), T.fmatrix("w")
    y = S.dot(x, w)
    f = symdl.function([x, w], [y, symdl.grad((y**2).sum(), w)], allow_input_downcast=True)
    assert not calls_python(f)
    for shape, format in [((300, 200), "csr"), ((1, 7), "coo"), ((0, 3), "csc")]:
        X, W = sample(shape, format, 0.1), np.random.default_rng(0).uniform(size=(shape[1], 19))
        product, gradient = f(w=W, x=X)
        assert product.dtype == "float32"
        np.testing.assert_allclose(product, X @ W, rtol=1e-5)
        np.testing.assert_allclose(gradient, 2 * X.T @ (X @ W), rtol=1e-5)


def test_shared_matrices_givens_and_updates():
    X, x, start = sample((6, 3)), S.csr_matrix(), T.lscalar()
    table, total = symdl.shared(X), symdl.shared(sp.csc_matrix((2, 3)))
    f = symdl.function([start], S.sp_sum(x), givens={x: table[start : start + 2]}, updates=[(total, x + total)])
    assert [f(0), f(3)] == pytest.approx([X[:2].sum(), X[3:5].sum()])
    assert total.get_value().format == "csc"
    np.testing.assert_allclose(dense(total.get_value()), dense(X[:2] + X[3:5]))
    table.set_value(sp.eye(2, 3))
    assert f(0) == 2
    table.default_update = table * 2
    assert [table.eval().sum(), table.eval().sum()] == [2, 4]


def test_a_sparse_input_with_a_default_and_an_update():
    x, scale, X = S.csr_matrix("x"), T.scalar(), sample((3, 3))
    f = symdl.function([scale, symdl.In(x, value=X, update=x * scale)], S.sp_sum(x))
    assert [f(2), f(3), f(1)] == pytest.approx(X.sum() * np.array([1, 2, 6]))
    twin = f.copy()
    assert [twin(5), twin(1)] == pytest.approx(X.sum() * np.array([6, 30]))
    np.testing.assert_allclose(f["x"].data, 6 * X.data)


def test_a_loop_can_read_a_sparse_matrix():
    x, v, X = S.csr_matrix(), T.vector(), sample((4, 4))
    powers, _ = symdl.scan(lambda earlier: S.dot(x, earlier), outputs_info=v, n_steps=3)
    last, gradient = symdl.function([x, v], [powers[-1], symdl.grad(powers[-1].sum(), v)])(X, np.ones(4))
    np.testing.assert_allclose([last, gradient], [dense(X @ X @ X).sum(axis) for axis in (1, 0)])


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda x: S.matrix("bsr"), ValueError, "format"),
        (lambda x: S.as_sparse_variable(np.eye(2)), TypeError, "SciPy"),
        (lambda x: T.exp(x), TypeError, "dense_from_sparse"),
        (lambda x: S.dot(T.matrix(), T.matrix()), TypeError, "neither"),
        (lambda x: symdl.function([x, S.csr_matrix("y")], x.shape), symdl.UnusedInputError, "input 1, 'y'"),
        (lambda x: symdl.function([], x.toarray()), symdl.MissingInputError, "'x'"),
        (lambda x: x.eval({x: sample((2, 2))}), TypeError, "precision"),
        (lambda x: x.eval({x: np.ones(2, "float32")}), TypeError, "2 axes"),
        (lambda x: S.dot(sample((2, 3)), np.ones(4)).eval(), ValueError, "do not match"),
        (lambda x: S.mul(sample((2, 3)), np.ones((2, 4))).eval(), ValueError, "do not match"),
        (lambda x: S.add(sample((2, 3)), sample((3, 3))).eval(), ValueError, "do not match"),
        (lambda x: S.hstack([sample((2, 3)), sample((3, 3))]).eval(), ValueError, "do not match"),
        (lambda x: S.CSR([1.0, 2], [0, 3], [0, 1, 2], [2, 3]).eval(), ValueError, "do not describe"),
        (lambda x: S.CSR([1.0, 2], [0, 1], [0, 2], [2, 3]).eval(), ValueError, "do not describe"),
    ],
)
def test_bad_input(make, error, words):
    with pytest.raises(error, match=words):
        make(S.csr_matrix("x", "float32"))


def test_a_removed_zero_meets_no_infinity_in_a_product():
    x, value = S.csr_matrix(dtype="float64"), sp.csr_matrix(([0.0, 2.0], [0, 1], [0, 2]), (1, 2))
    assert S.dot(S.remove0(x), np.array([np.inf, 3.0])).eval({x: value}).tolist() == [6]
