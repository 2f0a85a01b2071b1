"""Dtypes, literals, broadcast flags and Python's operators."""

import numpy as np
import pytest

import symdl
import symdl.tensor as T

pytestmark = pytest.mark.simulated
NAMES = {
    "T": T,
    "np": np,
    **{
        name: T.vector(name, dtype)
        for name, dtype in {
            "f": "float32",
            "x": "float64",
            "i": "int32",
            "c": "bool",
            "u": "uint8",
            "h": "int16",
        }.items()
    },
    "a": T.dscalar("a"),
    "m": T.dmatrix("m"),
}

# expression: its dtype, where None stands for floatX
DTYPES = {
    "T.constant(127)": "int64",
    "T.constant(1.5)": None,
    "T.sqrt(2.)": None,
    "T.exp(T.constant(1))": None,
    "T.vector()": None,
    "T.zeros(3)": None,
    "T.eye(2)": None,
    "T.cast(i, 'floatX')": None,
    "T.alloc(0, 3)": "int64",
    "T.arange(3)": "int64",
    "T.arange(0, 1, .5)": None,
    "T.as_tensor_variable([1, 2])": "int64",
    "T.as_tensor_variable([1.5, 2.])": "float64",
    "f * 2": "float32",
    "f * .1": "float32",
    "f * 10**20": "float32",
    "np.sum([f, f])": "float32",
    "f * 40000": "float32",
    "f * np.float64(.5)": "float64",
    "np.float64(.5) * f": "float64",
    "np.ones(3, 'float32') * f": "float32",
    "np.tanh(f)": "float32",
    "f * i": "float64",
    "f * h": "float32",
    "f * a": "float64",
    "f / f.shape[0]": "float64",
    "i * .5": "float64",
    "i + 1": "int32",
    "i + 2**40": "int64",
    "u + 1": "int16",
    "u - 128": "int16",
    "1 - c": "int8",
    "c * f": "float32",
    "c + c": "bool",
    "c * .5": "float32",
    "(T.constant(1) - .9) * f": "float32",
    "T.switch(c, 1, 0) * f": "float32",
    "T.switch(c, 1, 0) * u": "int16",
    "T.alloc(1., 3) * f": "float32",
    "T.cast(T.constant(1), 'int64') * f": "float64",
    "T.exp(c)": "float32",
    "T.exp(h)": "float32",
    "T.exp(i)": "float64",
    "u / u": None,
    "i / i": None,
    "x < 0": "bool",
    "c.sum()": "int64",
    "u.prod()": "uint64",
    "f.sum()": "float32",
    "f.mean()": "float32",
    "u.mean()": "float64",
    "c.var()": "float64",
    "c.cumsum()": "int64",
    "u.cumprod()": "uint64",
    "c.cumprod() * f": "float32",
    "(1 - c)[None] * f": "float32",
    "c * 100 * 100": "int16",
    "(1 - c) * -10000 + f": "float32",
    "h + 1": "int16",
    "T.dot(c, c)": "int64",
    "T.dot(c, f)": "float32",
    "T.dot(i, i)": "int32",
    "f.argmax()": "int64",
    "T.set_subtensor(i[0], 1.5)": "int32",
}


@pytest.mark.parametrize("floatX", ["float32", "float64"])
@pytest.mark.parametrize("expression", DTYPES)
def test_dtype(expression, floatX, configure):
    configure(floatX=floatX)
    assert eval(expression, NAMES).dtype == (DTYPES[expression] or floatX)


@pytest.mark.parametrize(
    ("expression", "flags"),
    [
        ("x.dimshuffle('x', 0)", (True, False)),
        ("x[None]", (True, False)),
        ("x[:, None]", (False, True)),
        ("m.sum(axis=0, keepdims=True)", (True, False)),
        ("m.reshape((-1, 1))", (False, True)),
        ("T.zeros((1, 3))", (True, False)),
        ("T.constant(np.ones((1, 3)))", (True, False)),
        ("m[0:1]", (False, False)),
        ("T.row()[0:1]", (True, False)),
        ("T.zeros(T.row().shape[::-1])", (False, True)),
        ("T.nnet.softmax(x)", (True, False)),
        ("T.row() + T.col()", (False, False)),
        ("T.unbroadcast(T.row(), 0)", (False, False)),
        ("T.addbroadcast(m, -1)", (False, True)),
    ],
)
def test_broadcast_flags(expression, flags):
    assert eval(expression, NAMES).broadcastable == flags


def test_literals_neither_wrap_nor_lose_digits(mode, configure):
    configure(floatX="float32")
    x, small = T.dscalar(), T.bscalar()
    outputs = [T.constant(100) + T.constant(100), (T.constant(100) + 100) + small, x * 0.1, x * T.switch(x, 0.9, 0.2)]
    assert symdl.function([x, small], outputs)(1.0, 1) == [200, 201, 0.1, 0.9]


def test_float32_sums_accumulate_in_float64(mode):
    x = T.fvector()
    assert x.sum().eval({x: np.array([1e8, *[1] * 8, -1e8], "float32")}) == 8


def test_constructors():
    assert [x.name for x in T.dscalars("xy")] == ["x", "y"]
    assert [x.name for x in T.fmatrices("first", "second")] == ["first", "second"]
    assert [x.type for x in T.ivectors(3)] == [T.TensorType("int32", [False])] * 3
    assert (T.wtensor5().dtype, T.wtensor5().ndim, T.brow().broadcastable) == ("int16", 5, (True, False))
    assert T.lscalar == T.lscalar().type


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("T.vector(dtype='float16')", TypeError, "float16"),
        ("T.zvector()", TypeError, "complex128"),
        ("x * 1j", TypeError, "complex128"),
        ("x + 'one'", TypeError, "real numbers"),
        ("c - c", TypeError, "bool"),
        ("-c", TypeError, "bool"),
        ("x & x", TypeError, "float64"),
        ("bool(x > 0)", TypeError, "switch"),
        ("list(x)", ValueError, "length"),
        ("x[1.5]", TypeError, "integer"),
        ("x[0, 0]", IndexError, "1 axes"),
        ("x[::0]", ValueError, "zero"),
        ("m.shape[2]", IndexError, "length 2"),
        ("m.sum(axis=2)", ValueError, "axis 2"),
        ("m.dimshuffle(0)", ValueError, "broadcastable"),
        ("m.reshape(i)", ValueError, "ndim"),
        ("m.reshape((-1, -1))", ValueError, "one -1"),
        ("T.concatenate([x, m])", TypeError, "same number of axes"),
        ("T.set_subtensor(x, 1)", TypeError, "indexing"),
        ("T.set_subtensor(x[1:], m)", TypeError, "too many"),
    ],
)
def test_refusals_name_the_cause_and_the_line(expression, error, words):
    with pytest.raises(error, match=words) as caught:
        eval(compile(expression, "model.py", "eval"), NAMES)
    assert 'File "model.py", line 1' in str(caught.value)


def test_identity_truth_and_length():
    x, m = NAMES["x"], NAMES["m"]
    assert (x == x, x == m, x != m, bool(x), bool(T.eq(x, x))) == (True, False, True, True, True)
    assert len(list(m.shape)) == len(list(m.shape[::-1] * 2)) == 2
    assert (x + x).owner.inputs == [x, x]
    with pytest.raises(TypeError):
        len(x)
    with pytest.raises(TypeError, match="set_subtensor"):
        x[0] = 1


def test_theanos_keyword_and_argument_forms(mode):
    m, value = NAMES["m"], np.arange(4.0).reshape(2, 2)
    forms = [
        m.reshape(shape=(2, 2)).reshape((2, 2), 2).clip(a_min=0, a_max=9),
        T.stack(tensors=[m[0], m[1]]) + m[:: 2**63, 0].sum(),
        m * np.prod([m.shape[0], m.shape[1]]) / 4 + m.sum(axis=T.constant([0, 1])) - 6,
    ]
    np.testing.assert_array_equal(symdl.function([m], forms)(value), [value] * 3)


def test_integer_arithmetic_on_positions_wraps_as_in_numpy(mode):
    n, numbers = T.lscalar(), np.arange(100_000)
    x = T.dvector()
    outputs = [(r * r * 2654435761 % 1000, r * r * r * r < 0) for r in (T.arange(n), x.shape[0])]
    got = symdl.function([n, x], [*outputs[0], *outputs[1]])(len(numbers), numbers)
    with np.errstate(over="ignore"):
        wanted = [
            part for r in (numbers, np.int64(len(numbers))) for part in (r * r * 2654435761 % 1000, r * r * r * r < 0)
        ]
    for ours, theirs in zip(got, wanted):
        np.testing.assert_array_equal(ours, theirs)
