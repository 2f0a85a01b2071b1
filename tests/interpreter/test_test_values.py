import copy

import numpy as np
import pytest

import symdl
import symdl.tensor as T
import symdl.tensor.shared_randomstreams
from symdl.interpreter.test_values import get_debug_values, get_test_value


@pytest.fixture
def x(configure):
    configure(compute_test_value="raise")
    x = T.dmatrix("x")
    x.tag.test_value = [[1, 2, 3], [4, 5, 6]]
    return x


def test_values_come_as_variables_are_built(x):
    w = symdl.shared(2.0)
    y = (x**2).sum() * w
    w.set_value(0)
    assert y.tag.test_value == 182
    assert T.grad((x**2).sum(), x).tag.test_value.tolist() == [[2, 4, 6], [8, 10, 12]]
    assert copy.deepcopy(x + 1).tag.test_value[0].tolist() == [2, 3, 4]
    assert T.sort(-x).tag.test_value[0].tolist() == [-3, -2, -1]
    assert symdl.ifelse.ifelse(y > 0, x, -x).tag.test_value[0, 0] == 1
    assert symdl.function([x], x.T @ x)(np.ones((1, 1))) == 1


def test_a_mistake_shows_on_its_line(x):
    with pytest.raises(ValueError, match=r"(?s)dot needs axis 1.*\(from 'x'\) has shape \(2, 3\).*T.dot\(x \* 2, x\)"):
        T.dot(x * 2, x)
    with pytest.raises(IndexError, match="index 5 is out of range"):
        x[5]


def test_a_step_has_the_values_of_the_first(x):
    seen = []

    def step(row, total):
        seen.append((row + total).tag.test_value.tolist())
        return row + total

    totals, _ = symdl.scan(step, x, T.ones(3))
    assert (seen, totals.tag.test_value[-1].tolist()) == ([[2, 3, 4]], [6, 8, 10])
    assert T.grad(totals.sum(), x).tag.test_value[:, 0].tolist() == [2, 1]
    assert symdl.gradient.jacobian(x.sum(axis=1), x).tag.test_value.shape == (2, 2, 3)
    with pytest.raises(ValueError, match="operands of add differ"):
        symdl.scan(step, x, T.ones(2))


def test_an_input_without_one(x, configure):
    lacking = T.dscalar("lacking")
    with pytest.raises(ValueError, match="'lacking' has no test value"):
        x + lacking
    configure(compute_test_value="warn")
    with pytest.warns(UserWarning, match="'lacking' has no test value"):
        y = x + lacking
    configure(compute_test_value="ignore")
    assert not hasattr((y * lacking).tag, "test_value")
    lacking.tag.test_value = 1
    assert y.tag.test_value[0, 0] == 2
    configure(compute_test_value="off")
    assert not hasattr((x + 1).tag, "test_value")


def test_random_and_sparse_variables(x):
    noise = symdl.tensor.shared_randomstreams.RandomStreams(1).uniform(x.shape)
    np.testing.assert_array_equal(noise.tag.test_value, noise.eval({x: x.tag.test_value}))
    m = symdl.sparse.csr_matrix("m")
    m.tag.test_value = [[0, 1]]
    assert symdl.sparse.dot(m, x).tag.test_value.tolist() == [[4, 5, 6]]
    assert get_test_value(m * 2).toarray().tolist() == [[0, 2]]
    assert get_debug_values(x.sum(), 3) == [(21, 3)]
