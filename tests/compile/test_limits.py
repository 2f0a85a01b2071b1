"""What the reference promises works, and one step further is refused."""

import pickle

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.ifelse import ifelse


def nested_scans(x, depth):
    if not depth:
        return T.sin(x)
    return symdl.scan(lambda h: nested_scans(h, depth - 1), outputs_info=x, n_steps=1)[0][-1]


def choices(x, count, last):
    for k in range(count):
        last = ifelse(T.eq(x, k), T.sin(x + k), last)
    return last


def test_sixteen_scans_lie_in_one_another():
    x = T.dscalar()
    assert symdl.function([x], nested_scans(x, 16))(0.5) == pytest.approx(np.sin(0.5))
    with pytest.raises(ValueError, match=r"at most 16 scans(.|\n)*test_limits"):
        nested_scans(x, 17)


@pytest.mark.slow
def test_a_hundred_levels_lie_in_one_another():
    x = T.dscalar()
    f = symdl.function([x], choices(x, 84, nested_scans(x, 16)))
    for g in f, pickle.loads(pickle.dumps(f)):
        assert [g(0), g(83), g(0.5)] == pytest.approx(np.sin([0, 166, 0.5]))
    assert "sin" in symdl.printing.debugprint(f, file="str")


@pytest.mark.parametrize("branches, scans", [(101, 0), (85, 16), (3000, 0)])
def test_deeper_branches_are_refused(branches, scans):
    x = T.dscalar()
    with pytest.raises(ValueError, match=r"at most 100 ifelse(.|\n)*test_limits"):
        symdl.function([x], choices(x, branches, nested_scans(x, scans)))


def test_a_tensor_has_32_axes():
    shape = [2 if axis % 8 == 0 else 1 for axis in range(32)]
    x, value = T.TensorType("float64", [False] * 32)(), np.arange(16.0).reshape(shape)
    found = x.T.cumsum(7)[..., ::-1].max(15).eval({x: value})
    np.testing.assert_array_equal(found, value.T.cumsum(7)[..., ::-1].max(15))
    with pytest.raises((TypeError, ValueError), match="32"):
        T.shape_padleft(x)


def test_an_array_past_the_size_limit_is_refused(mode):
    n = T.lscalar()
    with pytest.raises(MemoryError, match="too large"):
        symdl.function([n], T.zeros((n, n)))(2**22)


def test_branches_on_one_condition_count_as_one_level():
    y, test = (x := T.dscalar()), x > 0
    for _ in range(150):
        y = ifelse(test, y + 1, x)
    assert symdl.function([x], y)(1) == 151


def test_arrays_past_two_to_the_31_elements():
    values = np.zeros(2**31 + 64, "int8")  # whose untouched pages take no memory
    values[[5, -3]] = 1, 9
    x, places = T.bvector(), T.lvector()
    rows = x.reshape((-1, 64))
    f = symdl.function([x, places], [x.shape[0], x.sum(), x[places], rows.max(0)[-3:], x[::-1][2]])
    assert [y.tolist() for y in f(values, [2**31 + 61, 5])] == [2**31 + 64, 10, [9, 1], [9, 0, 0], 9]
