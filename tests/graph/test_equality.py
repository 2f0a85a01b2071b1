"""`==` and `!=` are masks in a graph, and tell variables apart in Python."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symdl
import symdl.sparse
import symdl.tensor as T
from symdl.ifelse import ifelse

WORDS = np.array([5, 0, 2, 0])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x == 0,
        lambda x: 0 != x,  # noqa: SIM300
        lambda x: x == x[::-1],
        lambda x: x != x,
        lambda x: np.array([5, 1, 2, 1]) == x,
        lambda x: np.int64(2) != x,
        lambda x: np.not_equal(x, [5, 0, 1, 1]),
        lambda x: x == [5, 0, 1, 1],
        lambda x: (x != 0).sum(),
        lambda x: ~(x == 0) & (x != 5),
        lambda x: (x == 0) == (x > 2),
        lambda x: 1.5 * (x == 0),
        lambda x: x[x != 0],
        lambda x: x[:, None] == x,
    ],
)
def test_masks_are_numpys(build):
    x = T.lvector()
    assert_array_equal(build(x).eval({x: WORDS}), build(WORDS))


def test_a_mask_chooses_and_stops():
    n = T.lscalar()
    counts, _ = symdl.scan(lambda k: (k + 1, symdl.until(k + 1 == n)), outputs_info=np.int64(0), n_steps=9)
    f = symdl.function([n], [counts, ifelse(n != 3, 1, 2), T.switch(n == 3, 1, 2)])
    assert [x.tolist() for x in f(3)] == [[1, 2, 3], 2, 1]


def test_python_still_tells_variables_apart(configure):
    configure(compute_test_value="raise")
    x, y, key = T.vector(), T.matrix(), symdl.shared(np.zeros(3))
    assert x == x and x != y and x != 0 and key != np.zeros(3)
    assert not (x == y or x != x or x == 0 or x == None or x == "x" or x == [])  # noqa: E711
    assert [y, key, 0, x].index(x) == 3 and x not in (y, None, "x", np.ones(2)) and [x, y] == [x, y] != [y, x]
    assert {x: 1, y: 2}[y] == 2 and len({x, y, x}) == 2


def test_conditions_that_are_joined_or_compared_keep_that_meaning():
    x, y = T.vectors("x", "y")
    assert (x == y) | (x == x) and (x != y) & True and (x == x) ^ (x == y) and (x == y) == 0 and (x == x) == np.True_
    assert not ((x == y) | (x != x) or (x == y) & (x == x) or (x == x) != (y == y))


def test_python_can_count_comparisons():
    x, y = T.lscalars("x", "y")
    count = sum(n == x for n in [x, y, 3, x])
    assert count == 2 and count > 1 and not 2 * count - 1 >= 4 and int(count) == 2
    assert count.eval({x: 3, y: 3}) == 4
    with pytest.raises(TypeError, match="symbolic"):
        int(x + 1)


def test_an_array_counts_as_it_was_at_the_comparison():
    x, wanted = T.lvector(), WORDS.copy()
    mask = x == wanted
    wanted[:] = 9
    assert mask.eval({x: WORDS}).all()


def test_a_sparse_matrix_is_not_silently_true():
    matrix = symdl.sparse.csr_matrix()
    assert matrix != 0 and matrix in [0, matrix]
    with pytest.raises(TypeError, match="dense_from_sparse"):
        T.sum(matrix != 0)


def test_a_mask_keeps_that_meaning_once_it_is_used():
    x = T.lvector()
    mask = x == 0
    assert mask.sum().eval({x: WORDS}) == 2 and not mask


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_mask_that_was_never_used_is_copied(duplicate):
    x = T.lvector()
    x, mask = duplicate([x, x != 0])
    assert_array_equal(mask.eval({x: WORDS}), WORDS != 0)


def test_an_error_names_the_line_of_the_comparison():
    x, y = T.vectors("x", "y")
    mask = x == y
    with pytest.raises(ValueError, match=f"{mask.origin.line}"):
        symdl.function([x, y], mask.sum())([1, 2], [1, 2, 3])
    assert mask.origin.line == y.origin.line + 1
