"""A bad call names its cause and the line that built the operation, briefly, and changes nothing."""

import traceback

import numpy as np
import pytest

import symdl
import symdl.tensor as T

pytestmark = pytest.mark.simulated
x, y, m, n, rows = T.dvector("x"), T.dvector("y"), T.dmatrix("m"), T.lscalar("n"), T.lvector("rows")
GOOD = {"x": np.ones(3), "y": np.ones(3), "m": np.ones((3, 3)), "n": 3, "rows": np.array([1, 2, 1])}

BAD_CALLS = [
    (lambda: x + y, {"y": np.ones(4)}, ValueError, ["'x' has shape (3,)", "'y' has shape (4,)"]),
    (lambda: x * y, {"y": np.ones(1)}, ValueError, ["broadcastable"]),
    (lambda: m - x, {"x": np.ones(2)}, ValueError, ["'m' has shape (3, 3)", "'x' has shape (2,)"]),
    (lambda: (x + y).shape, {"y": np.ones(4)}, ValueError, ["(4,)"]),
    (lambda: (rows + x.astype("int64")) * 0, {"x": np.ones(4)}, ValueError, ["(4,)"]),
    (lambda: T.dot(m, x), {"x": np.ones(5)}, ValueError, ["dot", "(3, 3)", "(5,)"]),
    (lambda: T.concatenate([m, x[None]]), {"x": np.ones(2)}, ValueError, ["axis 1"]),
    (lambda: m.reshape((n, -1)), {"n": 2}, ValueError, ["'m' has shape (3, 3)"]),
    (lambda: x * 2 + T.exp(y), {"y": np.ones(4)}, ValueError, ["(from 'x')", "(from 'y')"]),
    (lambda: m.reshape((3, -1)), {"m": np.ones((2, 2))}, ValueError, ["(3, -1)"]),
    (lambda: m.reshape((m.shape[0], -1)), {"m": np.ones((0, 2))}, ValueError, ["-1"]),
    (lambda: m[:2, :2].reshape((n - 2, 4))[0], {"n": 2**62 + 3}, ValueError, ["too large"]),
    (lambda: T.arange(0, 5, x[0]), {"x": np.zeros(3)}, ValueError, ["zero step"]),
    (lambda: m.reshape((n, 3)), {"n": -3}, ValueError, ["(-3, 3)"]),
    (lambda: T.alloc(m, n, 3), {"n": 5}, ValueError, ["(5, 3)", "'m'"]),
    (lambda: T.zeros((n, 2)), {"n": -1}, ValueError, ["negative"]),
    (lambda: T.zeros((rows.min(),)), {"rows": np.array([1, -2, 3])}, ValueError, ["(-2,)"]),
    (lambda: T.addbroadcast(m[: 4 - n], 0), {"n": 2}, ValueError, ["length 1"]),
    (lambda: x.max(), {"x": np.ones(0)}, ValueError, ["empty"]),
    (lambda: x[::n], {"n": 0}, ValueError, ["zero"]),
    (lambda: T.set_subtensor(m[0], x), {"x": np.ones(2)}, ValueError, ["'x' has shape (2,)"]),
    (lambda: x[n - 1], {"n": 4}, IndexError, ["index 3", "'x' has shape (3,)"]),
    (lambda: x[2], {"x": np.ones(2)}, IndexError, ["index 2"]),
    (lambda: m[:, rows], {"rows": np.array([0, -4, 1])}, IndexError, ["index -4", "'rows'", "axis 1"]),
    (lambda: m[rows], {"m": np.ones((0, 100_000))}, IndexError, ["index 1"]),
    (lambda: x[rows[rows]], {"rows": np.array([0, 7, 1])}, IndexError, ["index 7"]),
    (lambda: T.inc_subtensor(x[rows], 1), {"rows": np.array([2**40] * 3)}, IndexError, [str(2**40)]),
    (
        lambda: T.nnet.categorical_crossentropy(T.nnet.softmax(m), rows),
        {"rows": np.array([0, 3, 1])},
        IndexError,
        ["index 3"],
    ),
    (
        lambda: T.nnet.categorical_crossentropy(m, rows),
        {"rows": np.array([0])},
        ValueError,
        ["'rows' has shape (1,)", "'m' has shape (3, 3)"],
    ),
    (lambda: 7 // rows, {"rows": np.array([1, 0, 1])}, ZeroDivisionError, ["'rows'"]),
    (lambda: rows % n, {"n": 0}, ZeroDivisionError, ["'n'"]),
    (lambda: 2**rows, {"rows": np.array([1, -1, 1])}, ValueError, ["negative"]),
]


@pytest.mark.parametrize("warmed_up", [False, True])
@pytest.mark.parametrize(("build", "changes", "error", "words"), BAD_CALLS)
def test_bad_call(build, changes, error, words, warmed_up, mode):
    weights, output = symdl.shared(np.zeros(40)), build()
    f = symdl.function([x, y, m, n, rows], output, updates={weights: weights + 1}, on_unused_input="ignore")
    if warmed_up:
        f(**GOOD)
    with pytest.raises(error) as caught:
        f(*(GOOD | changes).values())
    message = str(caught.value)
    assert all(word in message for word in words), message
    assert f'File "{__file__}", line {build.__code__.co_firstlineno}' in message
    assert len("".join(traceback.format_exception(caught.value)).splitlines()) < 10
    assert set(weights.get_value()) == {warmed_up}
    f(**GOOD)
    assert set(weights.get_value()) == {warmed_up + 1}


@pytest.mark.parametrize("length", [2**20, 2**32, 2**62])
def test_an_impossible_allocation_is_refused(length, mode):
    count = symdl.shared(0)
    f = symdl.function([n], T.ones((n, n, n)), updates={count: count + 1})
    with pytest.raises(MemoryError):
        f(length)
    assert (count.get_value(), f(2).sum()) == (0, 8)


def test_a_bad_index_leaves_a_table_as_it_was(mode):
    table = symdl.shared(np.zeros((4, 2)))
    f = symdl.function([rows], updates={table: T.inc_subtensor(table[rows], 1)})
    with pytest.raises(IndexError):
        f([0, 1, 4])
    f([0, 3, 3])
    assert table.get_value()[:, 0].tolist() == [1, 0, 0, 2]


def test_the_most_negative_integer_divides_by_minus_one_without_a_trap(mode):
    lowest = np.iinfo("int64").min
    assert symdl.function([rows, n], [rows // n, rows % n])([lowest], -1) == [lowest, 0]


def test_names_never_reach_the_generated_code():
    hostile = T.dvector('*/ #include "x"\n')
    f = symdl.function([hostile], hostile * 2)
    assert f([1]) == 2
    assert "include" not in f.source()
