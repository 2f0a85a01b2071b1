"""The tensor functions that rearrange, count and search, against NumPy. Each test compiles many of them at once."""

import pkgutil

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.tensor import extra_ops
from symdl.tensor.constructors import CONSTRUCTORS
from tests.support.formulas import variables_like
from tests.support.operation_table import flags, real, whole


def flat(results):
    return [x for item in results for x in flat(item)] if isinstance(results, list | tuple) else [results]


def assert_alike(symbolic, reference, *values):
    """`reference` may be None for a function of the module, T or np, and then the arguments."""
    inputs = variables_like(values)
    outputs = flat(symbolic(*inputs) if reference else symbolic(T, *inputs))
    wanted = flat(reference(*values) if reference else symbolic(np, *values))
    results = symdl.function(inputs, outputs)(*values)
    for number, (result, expected) in enumerate(zip(results, wanted, strict=True)):
        np.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-13, strict=True, err_msg=f"result {number}")


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_masks_and_nonzero(share, mode):
    def results(lib, x, mask):
        rows, plane = mask[:, 0, 0], mask[0]
        picked = [x[mask], x[rows], x[:, plane], x[rows, :, 1], x[None, ..., plane[0]], x[mask[0, 0, 0]], x[True, 1]]
        return [picked, mask.nonzero(), lib.flatnonzero(x * mask), x.compress(rows, 0), x[[True, False, True]]]

    assert_alike(results, None, real(3, 4, 5), real(3, 4, 5, low=0, high=1) < share)


def test_nonzero_follows_the_data_from_call_to_call():
    x = T.dmatrix()
    f = symdl.function([x], [x.nonzero(return_matrix=True), x.nonzero_values()])
    for shape in [(3, 4), (3, 4), (50, 40), (0, 2), (2, 0), (1, 1)]:
        value = real(*shape) * flags(*shape)
        places, values = f(value)
        np.testing.assert_array_equal(places, np.array(value.nonzero()), strict=True)
        np.testing.assert_array_equal(values, value[value != 0], strict=True)


def test_repeating_and_shifting(mode):
    def results(lib, x, n, counts):
        tiles = [lib.tile(x, reps) for reps in (n, (n, 1), (2, 1, n), (0, 1), ())]
        repeats = [x.repeat(n), x.repeat(counts, 0), x.repeat(counts * 0, 0), x.repeat(counts[:1], 1), x.repeat(0, 1)]
        rolls = [lib.roll(x, n), lib.roll(x, -7, 1), lib.roll(x, 0, 0), lib.roll(x[:0], n, 0)]
        return [tiles, repeats, rolls, lib.diff(x, 2), lib.diff(x > 0, axis=0), lib.bartlett(n + 3), lib.bartlett(1)]

    assert_alike(results, None, real(4, 3), np.int32(2), np.array([2, 0, 3, 0]))
    assert_alike(lambda x, r: T.tile(x, r, ndim=3), lambda x, r: np.tile(x[None], r), real(2, 3), np.array([2, 3]))


def test_diagonals_and_triangles(mode):
    def results(lib, x, k):
        diagonals = [x.diagonal(), x.diagonal(k, 2, 0), x.diagonal(9), x.trace(), lib.diag(x[0], -k)]
        built = [lib.diag(x[0, 0], k), lib.diag(x[0, 0] > 0, -2), lib.tri(k + 2, 4, -1)]
        return [diagonals, built, lib.tril(x, k), lib.triu(x[0], -k), lib.triu(x > 0), lib.tril(x[0, 0][None])]

    assert_alike(results, None, whole(3, 4, 5), np.int64(1))


def test_filled_diagonals():
    def reference(x):
        filled = [x.copy(), x[0, :, :2].copy(), x[0].copy()]
        for matrix in (*filled[:2], filled[2][1:]):
            np.fill_diagonal(matrix, 7)
        return filled

    def results(x):
        return [T.fill_diagonal(x, 7), T.fill_diagonal(x[0, :, :2], 7), T.fill_diagonal_offset(x[0], 7, -1)]

    assert_alike(results, reference, real(4, 4, 4))


def test_sorting_and_searching(mode):
    def results(lib, x, ties):
        orders = [lib.sort(x, None), lib.sort(ties, 0), x.argsort(0), ties.argsort(kind="mergesort")]
        found = [lib.sort(ties[0]).searchsorted(ties, "right"), x[0].searchsorted(x[1, 0], sorter=x[0].argsort())]
        return [orders, found, lib.unique(ties), lib.unique(ties[0], True, True, True), lib.unique(ties % 2, axis=1)]

    assert_alike(results, None, real(3, 9), whole(3, 9, low=0, high=4))
    assert_alike(
        lambda x, k: [T.topk_and_argtopk(x, k, 0), T.argtopk(x, -k), T.sort(T.topk(x, k, None, sorted=False))],
        lambda x, k: [np.sort(x, 0)[::-1][:k], (-x).argsort(0)[:k], x.argsort()[:, k - 1 :: -1], np.sort(x, None)[-k:]],
        real(4, 9),
        np.int32(3),
    )


def test_counting_and_index_arithmetic(mode):
    def results(lib, i, w):
        counts = [lib.bincount(i), lib.bincount(i, w, 20), lib.bincount(i[:0], minlength=2)]
        places = [lib.unravel_index(i, (2, 3, 4), order) for order in "CF"]
        modes = [("raise", "C", 11), ("wrap", "F", 3), ("clip", "C", 3)]
        flats = [lib.ravel_multi_index((i, i // 2), (n, 5), mode, order) for mode, order, n in modes]
        return [counts, places, flats, lib.choose(i % 3, [w, 2.0, w[:, None]]), (i - 4).choose([w, -w], mode="clip")]

    assert_alike(results, None, whole(30, low=0, high=10), real(30))
    assert_alike(lambda y: extra_ops.to_one_hot(y, 4, "int8"), lambda y: np.eye(4, dtype="int8")[y], whole(9) % 8 - 4)


def test_grids_splits_and_permutations():
    def results(lib, n):
        return [list(lib.mgrid[1:n, 0:6:2]), list(lib.ogrid[:n, n:0:-1]), lib.mgrid[2:n]]

    assert_alike(results, None, np.int64(4))
    assert_alike(
        lambda x, sizes: [T.split(x, sizes, 3, 1), T.stacklists([[x, x], [-x, x]]), T.specify_shape(x, (2, 5))],
        lambda x, sizes: [np.split(x, sizes.cumsum()[:-1], 1), np.array([[x, x], [-x, x]]), x],
        real(2, 5),
        np.array([2, 0, 3]),
    )
    assert_alike(
        lambda x, p: [T.inverse_permutation(p), T.permute_row_elements(x, p), T.permute_row_elements(x, p, True)],
        lambda x, p: [p.argsort(), x[p], x[p.argsort()]],
        real(5),
        real(3, 5).argsort(),
    )


def test_einsum(mode):
    forms = ["ii", "ii->i", "ij->", "ji", "ij,jk", "ij,ij->i", "i,j", "ij,kl->il", "iij,j->ij", "bij, bkj -> kbi"]
    forms += ["ij,jk,kl->li", "i,i,i", "ij,ij,ij->j", ",i", "iji", "aB"]

    def results(lib, x):
        operands = [x[0, 0, 0], x[0, 1], x[2], x]
        plain = [[operands[len(term.strip())] for term in form.split("->")[0].split(",")] for form in forms]
        dotted = [lib.einsum("...ij,...j", x, x[0, 0]), lib.einsum("i...,...->...i", x, x[0, 0][:, None])]
        return [[lib.einsum(form, *own) for form, own in zip(forms, plain)], dotted]

    assert_alike(results, None, real(3, 3, 3))


def test_covariance():
    def results(lib, x, often, trust):
        return [lib.cov(x), lib.cov(x[0]), lib.cov(x, -x, False, True), lib.cov(x, x[0], True, False, 2, often, trust)]

    assert_alike(results, None, real(3, 7), whole(7, low=1), real(7, low=1))


def test_no_submodule_hides_a_function():
    modules = {module.name for module in pkgutil.iter_modules(T.__path__)}
    assert not modules & {*CONSTRUCTORS, *(name for name, value in vars(T).items() if callable(value))}


def test_evident_constants():
    x = T.dmatrix()
    evident = [
        T.ones_like(x) * 3,
        T.zeros((3, 4)).shape[0],
        x[None].shape[0] + 2,
        T.constant([3, 3]),
        T.constant([1.0, 3.0])[1],
    ]
    assert [T.get_scalar_constant_value(v) for v in evident] == [3] * 5
    for v in (x, x.shape[0], T.constant([1, 2]), T.ones_like(x).sum()):
        with pytest.raises(T.NotScalarConstantError):
            v.get_scalar_constant_value()
        assert T.extract_constant(v) is v


def test_elemwise_tells_elementwise_operations():
    x = T.dvector()
    assert isinstance(T.Elemwise(T.exp)(x).owner.op, T.Elemwise)
    assert not isinstance(x.dot(x).owner.op, T.Elemwise)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda x, i: x[i > 0], IndexError, "boolean mask"),
        (lambda x, i: T.set_subtensor(x[i > 0], 0), IndexError, "boolean mask"),
        (lambda x, i: T.specify_shape(x, (3, 2)), AssertionError, "specify_shape"),
        (lambda x, i: x.repeat(i, 1), ValueError, "repeats is negative"),
        (lambda x, i: x.repeat(-1, 1), ValueError, "negative"),
        (lambda x, i: T.split(x, i, 3), ValueError, "split"),
        (lambda x, i: T.bincount(i), ValueError, "negative"),
        (lambda x, i: T.choose(i, x), ValueError, "negative or too large"),
        (lambda x, i: T.unravel_index(abs(i), (2, 2)), ValueError, "negative or too large"),
        (lambda x, i: extra_ops.to_one_hot(i, 4), IndexError, "out of range"),
        (lambda x, i: T.einsum("ii", x), ValueError, "differ in length"),
        (lambda x, i: T.einsum("ijk", x), ValueError, "rank 2"),
        (lambda x, i: T.topk(x, 4), ValueError, "4 of 3"),
        (lambda x, i: T.tensordot(x, x, 3), ValueError, "3 axes"),
        (lambda x, i: T.batched_tensordot(x, x, (0, 1)), ValueError, "batch axis"),
        (lambda x, i: T.fill_diagonal(T.diag(i), 0.5), TypeError, "cannot hold"),
    ],
)
def test_bad_input_is_named(build, error, words):
    x, i = T.dmatrix("x"), T.lvector("i")
    with pytest.raises(error, match=words):
        symdl.function([x, i], build(x, i), on_unused_input="ignore")(real(2, 3), [4, -1, 0])


def test_assert_passes_a_value_and_its_gradient_or_fails_with_its_message():
    x = T.dvector()
    y = T.Assert("x must be {positive}")(x, (x > 0).all())
    f = symdl.function([x], [y, T.grad(T.sqr(y).sum(), x)])
    assert np.array_equal(f([3]), [[3], [6]])
    with pytest.raises(AssertionError, match=r"x must be \{positive\}"):
        f([-3])
