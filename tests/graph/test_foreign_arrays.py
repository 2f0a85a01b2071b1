"""Other libraries' arrays as operands, arguments and shared values."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T

VALUES = np.array([1.0, 2.0, 4.0])


class Convertible:
    def __array__(self, dtype=None, copy=None):
        return VALUES.copy()


class Exporting:
    def __dlpack__(self, **options):
        return VALUES.copy().__dlpack__(**options)

    def __dlpack_device__(self):
        return VALUES.__dlpack_device__()


class Describing:
    __array_interface__ = VALUES.__array_interface__


MAKERS = {
    "column": ("pandas", lambda pd: pd.Series(VALUES, index=[9, 8, 7])),
    "nullable column": ("pandas", lambda pd: pd.Series([1, 2, 4], dtype="Float64")),
    "mixed table": ("pandas", lambda pd: pd.DataFrame({"a": [True], "b": [2.0], "c": pd.array([4])})),
    "tensor": ("torch", lambda torch: torch.tensor(VALUES)),
    "parameter": ("torch", lambda torch: torch.nn.Parameter(torch.tensor(VALUES))),
    "by DLPack": ("numpy", lambda _: Exporting()),
    "by its interface": ("numpy", lambda _: Describing()),
    "any other": ("numpy", lambda _: Convertible()),
}


@pytest.fixture(params=MAKERS)
def foreign(request):
    library, make = MAKERS[request.param]
    return make(pytest.importorskip(library))


def test_an_operand_on_either_side(foreign):
    x, point = T.dvector(), np.array([3.0, 0.5, 2.0])
    operations = [operator.sub, operator.mul, operator.truediv, operator.pow, operator.lt, T.maximum]
    results = [[operation(foreign, x), operation(x, foreign)] for operation in operations]
    operations[-1] = np.maximum
    wanted = [[operation(VALUES, point), operation(point, VALUES)] for operation in operations]
    found = symdl.function([x], [y.flatten() for pair in results for y in pair], mode="FAST_COMPILE")(point)
    assert_allclose(found, np.concatenate(wanted))


def test_an_argument_and_a_shared_value(foreign, mode):
    kept = symdl.shared(foreign)
    x = kept.type()
    step = symdl.function([x], updates={kept: kept + x})
    for _ in range(2):
        step(foreign)
        assert_array_equal(kept.get_value().ravel(), 2 * VALUES, strict=True)
        kept.set_value(foreign)
    assert_array_equal(kept.get_value().ravel(), VALUES)


def test_a_column_that_pandas_lends_is_not_written(mode):
    column = pytest.importorskip("pandas").Series(VALUES, copy=True)
    kept, is_lent = symdl.shared(column, borrow=True), np.asarray(column).flags.writeable
    symdl.function([], updates={kept: kept + 1})()
    assert_array_equal(kept.get_value(), VALUES + 1)
    assert is_lent or column.tolist() == VALUES.tolist()


@pytest.mark.parametrize("items", [["1", "2"], [True, None]])
def test_a_column_of_other_things_is_refused(items):
    column = pytest.importorskip("pandas").Series(items)
    for use in (symdl.shared, T.exp):
        with pytest.raises(TypeError, match="real numbers"):
            use(column)
