"""Random keys and running statistics move exactly when, and as often as, the value that uses them is computed."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl import function, nn, scan, shared
from symdl.control.state import after, read_state, write_state
from symdl.ifelse import ifelse
from symdl.sandbox.rng_mrg import MRG_RandomStreams
from symdl.tensor.shared_randomstreams import RandomStreams

streams = pytest.mark.parametrize("kind", [MRG_RandomStreams, RandomStreams])


class Counter:
    """Counts how often the values that it is applied to are computed."""

    def __init__(self):
        self.count = shared(np.int64(0))

    def __call__(self, x):
        old = read_state(self.count)
        return after(x, write_state(old, old + 1, x))


def rows_of(step, xs):
    return scan(step, xs)[0]


# Each takes a counter, a 3 x 2 matrix and a true condition, and comes with the count after one call.
COUNTS = {
    "once": (lambda tick, x, yes: tick(x), 1),
    "one value used twice": (lambda tick, x, yes: (y := tick(x)) * y, 1),
    "twice": (lambda tick, x, yes: tick(tick(x)) + tick(x), 3),
    "only its shape": (lambda tick, x, yes: T.zeros_like(tick(x)), 0),
    "only its gradient": (lambda tick, x, yes: T.grad(tick(x).sum(), x), 1),
    "with its gradient": (lambda tick, x, yes: (y := tick(x**2)) + T.grad(y.sum(), x), 1),
    "the branch taken": (lambda tick, x, yes: ifelse(yes, tick(x), tick(tick(x))), 1),
    "the branch not taken": (lambda tick, x, yes: ifelse(yes, x, tick(x)), 0),
    "an inner branch not taken": (lambda tick, x, yes: ifelse(yes, ifelse(~yes, tick(x), x), x), 0),
    "one of two branches": (lambda tick, x, yes: ifelse(yes, x, y := tick(x)) + ifelse(x[0, 0] > 0, y, x), 1),
    "the gradient of a branch not taken": (lambda tick, x, yes: T.grad(ifelse(yes, x, tick(x**2)).sum(), x), 0),
    "its Jacobian": (lambda tick, x, yes: symdl.gradient.jacobian(ifelse(yes, x, tick(x**2))[0], x), 0),
    "both sides of a switch": (lambda tick, x, yes: T.switch(yes, x, tick(x)), 1),
    "each step": (lambda tick, x, yes: rows_of(tick, x), 3),
    "no steps": (lambda tick, x, yes: rows_of(tick, x[:0]), 0),
    "until": (lambda tick, x, yes: rows_of(lambda row: (tick(row), symdl.until(row[0] > 2)), x), 2),
    "nested steps": (lambda tick, x, yes: rows_of(lambda row: rows_of(tick, row), x), 6),
    "a loop and its gradient": (lambda tick, x, yes: T.grad(rows_of(lambda row: tick(row**2), x).sum(), x), 3),
    "some steps": (lambda tick, x, yes: rows_of(lambda row: ifelse(row[0] > 2, tick(row), row), x), 2),
    "a loop not taken": (lambda tick, x, yes: ifelse(yes, x, rows_of(tick, x)), 0),
    "before, in and after a loop": (lambda tick, x, yes: tick(rows_of(tick, tick(x))), 5),
    "made before a loop": (lambda tick, x, yes: (y := tick(x[0]), rows_of(lambda row: row * y, x))[1], 1),
    "a fold": (lambda tick, x, yes: symdl.foldl(lambda row, total: total + tick(row), x, x[0])[0], 3),
    "checkpoints": (lambda tick, x, yes: symdl.scan_checkpoints(tick, x, [None], save_every_N=2)[0], 3),
    "a clone": (lambda tick, x, yes: symdl.clone(tick(x), {x: 2 * x}), 1),
    "a clone without it": (lambda tick, x, yes: symdl.clone((y := tick(x)) + 1, {y: x}), 0),
    "an operation, at each step": (
        lambda tick, x, yes: rows_of(symdl.OpFromGraph([row := T.dvector()], [row * tick(T.constant(2.0))]), x),
        3,
    ),
    "each example": (lambda tick, x, yes: symdl.vectorize(tick(row := T.dvector()), {row: x}), 3),
}


@pytest.mark.parametrize("name", COUNTS)
def test_how_often_state_moves(name, mode):
    (build, count), tick = COUNTS[name], Counter()
    x, flag = T.dmatrix(), T.bscalar()
    f = function([x, flag], build(tick, x, flag > 0), on_unused_input="ignore")
    for calls in (1, 2):
        f([[1, 2], [3, 4], [5, 6]], 1)
        assert tick.count.get_value() == calls * count


def test_what_a_function_is_told_about_state():
    x, tick = T.dvector(), Counter()
    y, count = tick(x), tick.count
    for options in ({"no_default_updates": True}, {"no_default_updates": [count]}, {"givens": {y: 2 * x}}):
        function([x], y + 1, **options)([1])
        assert count.get_value() == 0
    function([x], y, updates={count: count + 10})([1])
    assert count.get_value() == 10


def test_passing_on_a_scans_updates_does_not_move_state_twice():
    x, tick = T.dmatrix(), Counter()
    rows, updates = scan(tick, x)
    function([x], rows, updates=updates)(np.ones((3, 1)))
    assert tick.count.get_value() == 3


def test_nor_does_it_move_the_state_of_a_scan_that_is_not_run():
    x, flag, tick = T.dmatrix(), T.bscalar(), Counter()
    rows, updates = scan(tick, x)
    function([x, flag], ifelse(flag, rows, x), updates=updates)(np.ones((3, 1)), 0)
    assert tick.count.get_value() == 0
    function([x], updates=updates)(np.ones((3, 1)))
    assert tick.count.get_value() == 3


def test_state_follows_the_graph_after_pickling():
    x, flag, tick = T.dmatrix(), T.bscalar(), Counter()
    x, flag, y, count = pickle.loads(pickle.dumps([x, flag, ifelse(flag, rows_of(tick, x), x), tick.count]))
    f = function([x, flag], y)
    f(np.ones((3, 1)), 0), f(np.ones((2, 1)), 1)
    assert count.get_value() == 2


@streams
def test_steps_draw_what_as_many_calls_would(kind):
    def uniform():
        return stream.uniform((2,))

    stream = kind(3)
    one = function([], uniform())
    stream = kind(3)
    several = function([], scan(uniform, n_steps=3)[0])
    assert_array_equal([*several(), *several()], [one() for _ in range(6)])


@streams
def test_a_branch_that_is_not_taken_draws_nothing(kind):
    flag = T.bscalar()
    always, sometimes = function([], kind(3).uniform(())), function([flag], ifelse(flag, kind(3).uniform(()), 0))
    assert [sometimes(n) for n in (0, 1, 0, 0, 1)] == [0, always(), 0, 0, always()]


@streams
def test_a_draw_from_before_a_scan_is_one_value(kind):
    noise = kind(3).normal((4,))
    outside, inside = function([], [noise, scan(lambda: noise + 0, n_steps=2)[0]])()
    assert_array_equal(inside, [outside, outside])


def test_the_gradient_of_a_loop_does_not_draw_such_a_value_again():
    x = T.dvector()
    noisy = rows_of(lambda row: row * MRG_RandomStreams(3).uniform(()), x)
    states, _ = scan(lambda h: T.tanh(h + noisy + symdl.clone(noisy, {x: 1 - x})), outputs_info=x, n_steps=2)
    f, at = function([x], [states.sum(), T.grad(states.sum(), x)], no_default_updates=True), np.array([0.3, 0.7])
    assert_allclose(f(at)[1], [(f(at + nudge)[0] - f(at - nudge)[0]) / 2e-6 for nudge in 1e-6 * np.eye(2)], rtol=1e-6)


def test_under_theanos_name_it_is_drawn_at_each_step():
    code = """if True:
        import symdl.compat; symdl.compat.install()
        import theano
        from theano.sandbox.rng_mrg import MRG_RandomStreams
        noise = MRG_RandomStreams(1).uniform(())
        for steps, updates in (theano.scan(lambda: noise, n_steps=3), theano.scan(lambda x: x, None, None, noise, 3)):
            print(len(set(theano.function([], steps, updates=updates)())))
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split() == ["3", "1"]


@streams
def test_clones_and_givens_draw_for_their_own_shapes(kind):
    x, other = T.dvectors("x", "other")
    noisy = x + kind(3).uniform(x.shape)
    for f in (function([other], symdl.clone(noisy, {x: other})), function([other], noisy, givens={x: other})):
        first, second = f(np.zeros(5)), f(np.zeros(5))
        assert first.shape == (5,) and not set(first) & set(second)


@streams
def test_examples_draw_what_as_many_calls_would_and_have_gradients(kind):
    x, xs = T.dvector(), T.dmatrix()
    one = function([x], x * kind(3).normal(x.shape))
    rows = symdl.vectorize(x * kind(3).normal(x.shape), {x: xs})
    got, gradient = function([xs], [rows, T.grad(rows.sum(), xs)])(np.ones((3, 2)))
    assert_allclose([got, gradient], [[one(np.ones(2)) for _ in range(3)]] * 2)


def test_examples_share_a_draw_that_owes_nothing_to_them():
    x, xs = T.dvector(), T.dmatrix()
    assert_array_equal(*symdl.vectorize(x + MRG_RandomStreams(3).normal((2,)), {x: xs}).eval({xs: np.zeros((2, 2))}))


def test_copies_of_a_use_count_in_the_order_of_the_graph():
    x, norm = T.dmatrix(), nn.BatchNormalization(momentum=0.5, input_shape=[1])
    y = norm(x, training=True)
    function([x], symdl.clone(y, {x: 2 * x}) + symdl.clone(y, {x: 4 * x}))([[0], [2]])
    assert_allclose(norm.mean.get_value(), [(2 / 2 + 4) / 2])


def test_statistics_take_each_use_in_the_order_written():
    x, norm = T.dmatrix(), nn.BatchNormalization(momentum=0.5, input_shape=[1])

    def step(k):
        return norm(x + k, training=True) + norm(x * k, training=True)

    function([x], rows_of(step, T.arange(2.0, 4.0)))([[0], [2]])
    mean = 0
    for seen in (3, 2, 4, 3):
        mean = (mean + seen) / 2
    assert_allclose(norm.mean.get_value(), [mean])


def test_a_step_that_reads_statistics_sees_no_use_from_before_the_loop():
    x, norm = T.dmatrix(), nn.BatchNormalization(momentum=0.5, input_shape=[1])
    before = norm(x, training=True)
    steps, _ = scan(lambda: norm(x - norm.mean, training=True), n_steps=2)
    function([x], [before, steps])([[7], [9]])
    first, second = 8 - 0, 8 - 8 / 2
    assert_allclose(norm.mean.get_value(), [((8 / 2 + first) / 2 + second) / 2])
