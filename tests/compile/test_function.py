"""What `function` and `shared` promise, compiled and interpreted alike."""

import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symdl
import symdl.tensor as T
from symdl import In, Out, function, shared
from tests.support.slow import slow_if_compiled

pytestmark = [pytest.mark.simulated, pytest.mark.usefixtures("mode")]


def test_results_have_the_form_of_the_outputs():
    x = T.dscalar()
    one = function([x], x + 1)(1)
    assert (type(one), one.shape, one) == (np.ndarray, (), 2)
    assert function([x], (x, Out(x + 1, borrow=True)))(1) == [1, 2]
    assert function([x], {"next": x + 1})(1) == {"next": 2}
    assert function([])() == []


@pytest.mark.parametrize(
    ("kind", "value", "accepted"),
    [
        (T.dvector, np.ones(2, "float32"), True),
        (T.dvector, np.ones(2, ">f8"), True),
        (T.dvector, range(3), True),
        (T.fvector, np.ones(2), False),
        (T.ivector, np.ones(2, "int64"), False),
        (T.fvector, [0.5], True),
        (T.fvector, [0.1], False),
        (T.ivector, [], True),
        (T.fscalar, 0.1, False),
        (T.fscalar, 0.5, True),
        (T.fscalar, np.nan, True),
        (T.fscalar, 2**24 + 1, False),
        (T.iscalar, 2.0, True),
        (T.iscalar, 1.5, False),
        (T.iscalar, 2**31, False),
        (T.lscalar, np.uint8(3), True),
        (T.TensorType("uint64", ()), -1, False),
        (T.dscalar, True, True),
        (T.dscalar, [1.0], False),
        (T.dscalar, "1", False),
        (T.dscalar, None, False),
        (T.dscalar, 1j, False),
        (T.drow, np.ones((2, 2)), False),
        (T.dmatrix, [[1.0], [1.0, 2.0]], False),
        (T.dvector, np.ma.array([1.0, 2.0], mask=[0, 1]), False),
    ],
)
def test_arguments_convert_only_without_loss(kind, value, accepted):
    x = kind("x")
    f = function([x], x)
    f(np.zeros([1] * x.ndim, x.dtype))
    if accepted:
        assert_array_equal(f(value), np.asarray(value).astype(x.dtype), strict=True)
    else:
        with pytest.raises(TypeError, match="'x'"):
            f(value)


def test_downcasts_are_allowed_on_request(configure):
    i, f = T.iscalar(), T.fvector()
    assert function([i, f], [i, f], allow_input_downcast=True)(1.5, np.array([0.1])) == [1, np.float32(0.1)]
    configure(floatX="float32")
    x = T.scalar()
    assert function([x], x)(0.1) == np.float32(0.1)


def test_strict_inputs_take_only_exact_arrays():
    x = T.dvector()
    f = function([In(x, strict=True)], x)
    assert f(np.ones(1)) == 1
    for value in ([1.0], np.ones(1, "float32")):
        with pytest.raises(TypeError, match="strict"):
            f(value)


def test_arguments_of_any_layout():
    x = T.dmatrix()
    f, base = function([x], T.dot(x, x.T) + x[:, :1].sum()), np.arange(96.0).reshape(8, 12)
    unaligned = np.frombuffer(b"." + base.tobytes(), "float64", offset=1).reshape(8, 12)
    for value in (base[::-1, ::-1], base[::2, ::3], base.T, np.broadcast_to(base[0], (5, 12)), unaligned, base[:0]):
        assert_array_equal(f(value), value @ value.T + value[:, :1].sum())


def test_defaults_and_keywords():
    x, y, z = T.dscalars("xyz")
    f = function([x, In(y, value=2), symdl.Param(z, default=3, name="scale")], (x + y) * z)
    assert [f(1), f(1, 0), f(1, scale=10), f(y=1, x=1), f(1)] == [9, 3, 30, 6, 9]
    for args, keywords, words in [
        ((), {}, "missing"),
        ((1, 2, 3, 4), {}, "takes 3"),
        ((1,), {"x": 1}, "twice"),
        ((1,), {"z": 1}, "no input"),
    ]:
        with pytest.raises(TypeError, match=words):
            f(*args, **keywords)


def test_an_input_with_an_update_keeps_state():
    step, total = T.dscalars("step", "total")
    f = function([step, In(total, value=10, update=total + step)], total)
    assert [f(1), f(2), f["total"], f(1, 0), f(0)] == [10, 11, 13, 0, 1]


def test_updates_all_read_old_values():
    a, b, m = shared(np.array([1.0, 2.0])), shared(np.array([10.0, 20.0])), shared(np.arange(400.0).reshape(20, 20))
    old = m.get_value()
    assert_array_equal(function([], a, updates=[(a, b), (b, a[::-1]), (m, m.T + T.dot(m, m))])(), [1, 2])
    assert_array_equal([a.get_value(), b.get_value()], [[10, 20], [2, 1]])
    assert_array_equal(m.get_value(), old.T + old @ old)


def test_an_update_may_change_the_shape():
    log, x = shared(np.zeros(0)), T.dvector()
    append = function([x], updates={log: T.concatenate([log, x])})
    for n in range(5):
        append([n] * n)
    assert_array_equal(log.get_value(), [1, 2, 2, 3, 3, 3, 4, 4, 4, 4])


def test_updates_convert_only_without_loss():
    wide, narrow, small = shared(np.zeros((1, 2))), shared(np.float32(0)), shared(np.uint8(0))
    row = T.frow()
    function([row], updates={wide: row, narrow: 0.1, small: 200})([[1, 2]])
    assert (wide.get_value().tolist(), narrow.get_value(), small.get_value()) == ([[1, 2]], np.float32(0.1), 200)
    for updates, error in [
        ({narrow: wide.sum()}, TypeError),
        ({small: 0.5}, TypeError),
        ({wide: narrow}, TypeError),
        ({row: row}, TypeError),
        ([(narrow, 1), (narrow, 2)], ValueError),
    ]:
        with pytest.raises(error):
            function([], updates=updates)


def test_default_updates():
    count, other = shared(0), shared(0)
    assert not hasattr(count, "default_update")
    count.default_update, other.default_update = count + 1 + 0 * other, other + 5
    assert [count.eval(), count.eval(), other.get_value()] == [0, 1, 10]
    function([], count, no_default_updates=True)()
    function([], count, no_default_updates=[count])()
    assert count.get_value() == 2
    function([], count, updates={count: 7})()
    assert count.get_value() == 7


def test_givens_replace_inputs_shared_and_intermediates_at_once():
    x, y, s = T.dscalar("x"), T.dscalar("y"), shared(3.0)
    hidden = x * 2
    out = hidden + s
    assert function([y], out, givens={x: y + 1, s: s * 10})(1) == 34
    assert function([], out, givens=[(hidden, np.float64(1))])() == 4
    assert function([hidden], out)(5) == 8
    with pytest.raises(RuntimeError):
        function([x], out, givens={x: y})
    with pytest.raises(TypeError):
        function([y], out, givens={x: T.stack(y, y)})


def test_unused_and_missing_inputs():
    x, y = T.dscalars("xy")
    with pytest.raises(symdl.UnusedInputError, match="'y'"):
        function([x, y], x)
    with pytest.warns(UserWarning, match="'y'"):
        assert function([x, y], x, on_unused_input="warn")(1, 2) == 1
    with pytest.raises(symdl.UnusedInputError, match="twice"):
        function([x, x], x)
    with pytest.raises(symdl.MissingInputError, match="'y'"):
        function([x], x + y)
    with pytest.raises(TypeError, match="givens"):
        function([shared(1.0)], x)
    with pytest.raises(TypeError, match="list"):
        function(x, x)


@pytest.mark.parametrize("shape", [(), (3,), (50_000,)])
def test_results_are_the_callers_own(shape):
    x, total = T.TensorType("float64", [False] * len(shape))(), shared(np.zeros(shape))
    f = function([x], [x, total, total + x, total + x], updates={total: total + x})
    argument = np.ones(shape)
    kept = [[result[...] for result in f(argument)] for _ in range(4)]  # views alone keep them alive
    for n, results in enumerate(kept):
        assert_array_equal([result.flat[0] for result in results], [1, n, n + 1, n + 1])
    arrays = [argument, total.get_value(borrow=True), *kept[-1]]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_a_result_that_was_tampered_with_is_not_recycled():
    x = T.dscalar()
    f, watchers = function([x], x + 1), []
    for spoil in (
        lambda r: r.resize(1, 1),
        lambda r: r.setflags(write=False),
        lambda r: watchers.append(weakref.ref(r)),
    ):
        f(0), spoil(f(0))
        results = [f(n) for n in range(3)]
        assert [(r.shape, r.flags.writeable, r.item()) for r in results] == [((), True, n + 1) for n in range(3)]
        assert all(watcher() is None or watcher() == 1 for watcher in watchers)


def test_shared_copies_unless_borrowed():
    value = np.ones(3)
    own, lent = shared(value), shared(value, borrow=True)
    value += 1
    own.get_value()[:] = 5
    assert (own.get_value()[0], lent.get_value()[0]) == (1, 2)
    assert lent.get_value(borrow=True) is value
    own.set_value([1, 2])
    assert own.get_value().tolist() == [1, 2]
    with pytest.raises(TypeError):
        own.set_value(np.ones((1, 1)))
    with pytest.raises(TypeError):
        shared(np.float32(0)).set_value(np.array(0.5))
    assert [shared(1).dtype, shared(1.0).dtype, shared([1, 2]).get_value()] == ["int64", "float64", [1, 2]]


def test_borrowed_storage_that_overlaps_is_not_corrupted():
    value = np.arange(100.0)
    a, b, x = shared(value, borrow=True), shared(value, borrow=True), T.dvector()
    function([], updates={a: a + b[::-1]})()
    assert_array_equal([a.get_value(), b.get_value()], [np.full(100, 99), np.arange(100)])
    function([x], updates={b: b + x[::-1]})(b.get_value(borrow=True))
    assert_array_equal(b.get_value(), np.full(100, 99))
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    c = shared(frozen, borrow=True)
    function([], updates={c: c + 1})()
    assert (c.get_value()[0], frozen[0]) == (1, 0)


@pytest.mark.parametrize("size", [3, 300_000])
def test_threads_take_turns_on_shared_variables(size):
    total = shared(np.zeros(size))
    functions, torn = [function([], total.max() - total.min(), updates={total: total + n}) for n in (1, 2)], []

    def work(f):
        for _ in range(100):
            torn.extend([float(f()), np.ptp(total.get_value())])

    threads = [threading.Thread(target=work, args=(f,)) for f in functions * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(torn), max(torn), total.get_value()[0]) == (800, 0, 600)


def test_givens_reach_weak_constants_and_shapes(configure):
    configure(floatX="float32")
    x, c = T.dmatrix(), T.constant(0.1)
    shape = x.shape
    assert function([x], [x * c, T.grad((x * c).sum(), c)], givens={c: np.float32(5)})([[2]]) == [10, 2]
    assert function([], T.zeros(shape), givens={shape: np.array([7, 8])})().shape == (7, 8)
    assert function([shape], shape[0] * 2)([3, 4]) == 6


def test_a_clipped_slice_on_the_first_call():
    x, y, k = T.dvector(), T.dvector(), T.lscalar()
    assert function([x, y, k], x[k * 4 : (k + 1) * 4] + y)(np.arange(10.0), np.ones(2), 2).tolist() == [9, 10]


def test_threads_take_turns_on_an_inputs_state():
    total = T.dvector()
    f = function([In(total, value=np.zeros(100_000), update=total + 1)])
    threads = [threading.Thread(target=lambda: [f() for _ in range(200)]) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert f[total][0] == 400


@slow_if_compiled
@pytest.mark.parametrize(
    "view",
    [
        np.transpose,
        lambda x: x[::2],
        lambda x: x[:, ::3],
        lambda x: x[1:, 2:],
        lambda x: x[::-1],
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
    ids=["transposed", "rows", "columns", "corner", "reversed", "repeated"],
)
def test_arguments_with_strides(view):
    values, x = np.random.default_rng(0).integers(-4, 5, (101, 90)).astype("float64"), T.dmatrix()

    def formulas(x):
        return [x * 2, x.sum(0), x.max(1), x.T @ x, x.reshape((-1,))[7:], x[[3, 1]], x]

    f, once = symdl.function([x], formulas(x)), symdl.function([x], x.ravel() + 1)
    for given in (
        view(values),
        view(values + 1),
        view(values).copy(),
        view(np.asfortranarray(values)),
        view(values[1:]),
    ):
        assert_array_equal(once(given), given.ravel() + 1)
        for got, wanted in zip(f(given), formulas(given)):
            assert_array_equal(got, wanted)


def test_a_view_of_a_borrowed_array_is_read_before_the_update():
    memory, x = np.arange(12_000.0), T.dvector()
    w = symdl.shared(memory[9000:], borrow=True)
    wanted = memory[9000:] + memory[::4][::-1]
    symdl.function([x], updates={w: w + x[::-1]})(memory[::4])
    assert_array_equal(w.get_value(), wanted)


@pytest.mark.parametrize(
    "step",
    [lambda a, b: (b.T, a), lambda a, b: (a + a.T, b[::-1] + a), lambda a, b: (a - a[0], b + a.dot(b) / 64)],
    ids=["swapped", "mirrored", "reread"],
)
def test_updates_and_results_are_untouched_by_what_is_written_later(mode, step):
    values = list(np.random.default_rng(0).integers(-9, 9, (2, 21, 21)).astype(float))
    a, b = map(symdl.shared, values)
    f = symdl.function([], [a, b[::-1]], updates=list(zip((a, b), step(a, b))))
    results, wanted = [f() for _ in range(3)], []
    for _ in range(3):
        wanted.append([values[0], values[1][::-1]])
        values = step(*values)
    assert_array_equal(results, wanted)
