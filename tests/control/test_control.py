"""Loops, branches, callbacks and correlation, against plain Python and finite differences."""

import re

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl import function, scan, shared, until
from symdl.gradient import NullTypeGradError, verify_grad
from symdl.graph.primitives import Gather, Selection
from symdl.ifelse import ifelse
from symdl.tensor.callbacks import callback
from symdl.tensor.correlation import correlate, windows
from tests.support.slow import slow_if_compiled

pytestmark = [pytest.mark.simulated, pytest.mark.usefixtures("mode")]
rng = np.random.default_rng(0)
x, m, n = T.dvector("x"), T.dmatrix("m"), T.lscalar("n")
FIVE = np.arange(5.0)


def second_order(fun):
    """A function whose gradient check covers the second derivatives of `fun`."""
    return lambda *inputs: T.concatenate([g.flatten() for g in T.grad(T.sin(fun(*inputs)).sum(), list(inputs))])


def rnn(inputs, start, weights, **options):
    return scan(lambda u, h, w: T.tanh(u + T.dot(h, w)), inputs, start, weights, **options)[0]


def test_a_recurrence_at_changing_lengths():
    t, w = T.dtensor3(), rng.normal(size=(17, 17)) / 4
    f = function([t, m], rnn(t, m, w))
    for steps, batch in [(6, 5), (9, 5), (0, 5), (1, 2), (3, 40)]:
        inputs, states = rng.normal(size=(steps, batch, 17)), [rng.normal(size=(batch, 17))]
        for u in inputs:
            states.append(np.tanh(u + states[-1] @ w))
        assert_allclose(f(inputs, states[0]), np.array(states)[1:], atol=1e-13)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"sequences": {"input": x, "taps": [-1, 0, 1]}}, [[0, 1, 2], [1, 2, 3], [2, 3, 4]]),
        ({"sequences": [{"input": x, "taps": [-1]}, {"input": x, "taps": [1]}]}, [[0, 1], [1, 2], [2, 3], [3, 4]]),
        ({"sequences": {"input": x, "taps": [-1, 0]}, "go_backwards": True}, [[3, 4], [2, 3], [1, 2], [0, 1]]),
        ({"sequences": [x, x[2:]]}, [[0, 2], [1, 3], [2, 4]]),
        ({"sequences": x, "n_steps": 2, "go_backwards": True}, [[4], [3]]),
    ],
)
def test_which_rows_a_step_sees(options, wanted):
    assert scan(lambda *rows: T.stack(rows), **options)[0].eval({x: FIVE}).tolist() == wanted


def test_output_taps_and_outputs_without_state():
    info = [None, {"initial": x, "taps": [-2, -1]}]
    (doubled, fibonacci), _ = scan(lambda a, b: (2 * b, a + b), outputs_info=info, n_steps=n)
    assert_array_equal(function([x, n], [doubled, fibonacci])([0, 1], 5), [[2, 2, 4, 6, 10], [1, 2, 3, 5, 8]])


def test_until_includes_the_step_that_meets_it():
    start = T.dscalar()
    values, _ = scan(lambda v: (2 * v, until(2 * v > 5)), outputs_info=start, n_steps=10**6)
    f = function([start], [values, T.grad(values.sum(), start)])
    assert [[a.tolist() for a in f(value)] for value in (1, 4)] == [[[2, 4, 8], 14], [[8], 2]]


def test_updates_are_seen_by_later_steps_and_persist_only_if_passed_on():
    total = shared(1)
    seen, updates = scan(lambda frozen: ([total, frozen], {total: total * 2}), non_sequences=total + 0, n_steps=3)
    assert_array_equal(function([], seen)(), [[1, 2, 4], [1, 1, 1]])
    function([], updates=updates)()
    assert total.get_value() == 8
    with pytest.raises(symdl.MissingInputError):
        scan(lambda: total + 1, n_steps=2, strict=True)


def test_default_updates_advance_at_each_step():
    ticket = shared(0)
    ticket.default_update = ticket + 1
    tickets, updates = scan(lambda: ticket * 10, n_steps=3)
    f = function([], tickets, updates=updates)
    assert [f().tolist(), f().tolist()] == [[0, 10, 20], [30, 40, 50]]


def test_initial_states_convert_only_without_loss():
    assert scan(T.add, x, 0)[0].eval({x: [0.5, 1]}).tolist() == [0.5, 1.5]
    with pytest.raises(ValueError, match="state"):
        scan(lambda v, total: T.stack(v, total), x, 0.0)


def test_map_reduce_folds_and_checkpoints():
    def digits(v, total):
        return 10 * total + v

    saved, _ = symdl.scan_checkpoints(digits, x, 0.0, save_every_N=2)
    outputs = [
        symdl.map(T.neg, x)[0],
        symdl.foldl(digits, x, 0.0)[0],
        symdl.foldr(digits, x, 0.0)[0],
        saved,
        T.grad(saved[-1], x),
    ]
    wanted = [[-1, -2, -3], 123, 321, [12, 123], [100, 10, 1]]
    assert [result.tolist() for result in function([x], outputs)([1, 2, 3])] == wanted


LOOPS = {
    "recurrence": (rnn, [(4, 5, 6), (5, 6), (6, 6)]),
    "backwards, last state": (lambda *a: rnn(*a, go_backwards=True)[-1], [(4, 3), (3,), (3, 3)]),
    "taps": (
        lambda s, first: scan(
            lambda p, q, a, b: p * a + T.sin(q * b), {"input": s, "taps": [-1, 1]}, {"initial": first, "taps": [-3, -1]}
        )[0],
        [(7, 2), (3, 2)],
    ),
    "nested": (
        lambda s, w: scan(lambda row, h: scan(lambda v, k: T.tanh(k * w + v), row, h)[0][-1], s, w)[0],
        [(3, 4), (2,)],
    ),
    "until": (lambda s: scan(lambda v, i, t: (T.sin(t + v), until(i >= 2)), [s, T.arange(9)], 0.0)[0], [(5,)]),
    "indexed table": (lambda table: scan(lambda i, h: h * table[i], np.array([1, 0, 1]), table[0])[0], [(2, 3)]),
    "branch in a loop": (lambda s: scan(lambda v, t: ifelse(v > 0, T.sqrt(v) * t, t - v), s, 1.0)[0], [(6,)]),
    "loop in a branch": (lambda s: ifelse(s.sum() < 99, scan(T.mul, s, 1.0)[0], s[1:] / 0), [(3,)]),
}


@slow_if_compiled
@pytest.mark.parametrize("name", LOOPS)
def test_first_and_second_derivatives(name):
    fun, shapes = LOOPS[name]
    point = [rng.normal(size=shape) / 2 for shape in shapes]
    verify_grad(fun, point, n_tests=1)
    verify_grad(second_order(fun), point, n_tests=1)


def test_truncation_keeps_the_gradient_of_the_last_steps():
    start = T.dscalar()
    sums, _ = scan(T.add, x, start, truncate_gradient=2)
    gradients = function([x, start], [T.grad(sums[-1], x), *T.grad(sums.sum(), [x, start])])
    assert [g.tolist() for g in gradients(np.ones(4), 0)] == [[0, 0, 1, 1], [0, 0, 2, 1], 0]
    assert gradients(np.ones(2), 0)[2] == 2


@slow_if_compiled
@pytest.mark.parametrize("taps", [[-3], [-3, -1], [-2, -1]], ids=str)
@pytest.mark.parametrize("steps, kept", [(3, 2), (4, 2), (2, 1), (2, 5), (6, 1), (0, 2)])
def test_truncation_reaches_the_initial_states_that_the_last_steps_read(taps, steps, kept, mode):
    start, first = T.dvector(), np.arange(1.0, 1 - taps[0])
    info = {"initial": start, "taps": taps}
    states, _ = scan(lambda *earlier: 2 * sum(earlier), outputs_info=info, n_steps=steps, truncate_gradient=kept)
    slopes = list(np.eye(len(first)))
    for t in range(steps):
        slopes.append(2 * sum(slopes[tap] for tap in taps) * (t >= steps - kept))
    assert_allclose(T.grad(states.sum(), start).eval({start: first}), sum(slopes[len(first) :], 0 * first))


def test_loops_and_folds_of_no_steps_pass_on_only_their_initial_states(mode):
    x, rows = T.dvector(), T.dvector()

    def step(row, total):
        return total + row * T.log(x).sum() + T.dot(T.sqrt(x), x)

    stack, folded = scan(step, rows, x[1] ** 2)[0], symdl.foldr(step, rows, x[1] ** 2)[0]
    f = function([x, rows], [T.grad(stack.sum(), x), T.grad(folded, x), T.stack([folded, folded])])
    assert_array_equal(f([0, 3], []), [[0, 0], [0, 6], [9, 9]])


@pytest.mark.parametrize("options", [{"n_steps": 0}, {"n_steps": 3, "truncate_gradient": 2}], ids=str)
def test_an_initial_state_that_no_gradient_reaches_gives_no_nan(options, mode):
    states, _ = scan(T.sin, outputs_info=T.sqrt(x), **options)
    assert_array_equal(T.grad(states.sum() + x.sum(), x).eval({x: [0, 1]}), [1, 1])


def test_a_value_that_a_step_reads_can_be_replaced_by_one_of_another_shape(mode):
    hidden, other = T.tanh(x), T.dvector()
    stack, _ = scan(lambda k: hidden * k, T.arange(1.0, 3.0))
    for f in (function([hidden], stack), function([other], symdl.clone(stack, {hidden: other}))):
        assert_array_equal(f([1, 2]), [[1, 2], [2, 4]])


@pytest.mark.parametrize("step", [T.nlinalg.matrix_inverse, lambda a: T.nlinalg.qr(a)[1]])
def test_the_gradient_of_no_rows_has_their_shape(step, mode):
    stack = T.dtensor3()
    assert T.grad(T.tanh(scan(step, stack)[0]).sum(), stack).eval({stack: np.ones((0, 3, 3))}).shape == (0, 3, 3)


def test_a_gradient_inside_a_step():
    y = T.sin(x) * x[::-1]
    rows, _ = scan(lambda i, y, x: T.grad(y[i], x), T.arange(2), non_sequences=[y, x])
    assert_allclose(rows.eval({x: [1, 2]}), [[2 * np.cos(1), np.sin(1)], [np.sin(2), np.cos(2)]])


def test_a_loop_whose_last_state_alone_is_read_keeps_no_history(configure):
    configure(device="cpu")
    states, _ = scan(lambda v: v[::-1] + 1, outputs_info=x, n_steps=2000)
    f = function([x], states[-1])
    assert set(f(np.zeros(1000))) == {2000}
    assert sum(map(int, re.findall(r"host->arena\(host, \d+, (\d+)\)", f.source(np.zeros(1000))))) < 40_000


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: scan(lambda i: x[i], T.arange(n))[0], IndexError, "index 5"),
        (lambda: scan(lambda v: v, x, n_steps=n)[0], ValueError, "too short"),
        (lambda: scan(lambda v: v[1:], outputs_info=x, n_steps=n)[0], ValueError, "keep its shape"),
        (lambda: scan(lambda i: x[:i], T.arange(n))[0], ValueError, "same shape"),
        (lambda: scan(lambda v: v, outputs_info=x, n_steps=n - 7)[0][-1], IndexError, "index -1"),
    ],
)
def test_an_error_in_a_loop_names_its_line_and_changes_nothing(build, error, words):
    calls = shared(0)
    with pytest.raises(error, match=words) as caught:
        function([x, n], build(), updates={calls: calls + 1})(FIVE, 7)
    assert f"line {build.__code__.co_firstlineno}" in str(caught.value)
    assert calls.get_value() == 0


def test_the_branch_not_taken_is_not_computed_and_gives_no_gradient():
    hidden = T.sqrt(x)
    chosen = ifelse(n < x.shape[0], hidden[n] * x, x[:2] * 3)
    f = function([x, n], [chosen, *T.grad(chosen.sum(), [x, hidden])])
    assert [a.tolist() for a in f([-1, 0, 4], 99)] == [[-3, 0], [3, 3, 0], [0, 0, 0]]
    assert [a.tolist() for a in f([1, 4], 1)] == [[2, 8], [2, 3.25], [0, 5]]
    with pytest.raises(TypeError):
        ifelse(n, x, m)


def test_a_long_chain_of_branches_stays_small():
    y = x
    for k in range(25):
        y = ifelse(n > k, y + 1, y * 2)
    assert function([x, n], y)([0], 22) == 176


def test_callbacks():
    def positive_part(values):
        return values[values > 0], np.flatnonzero(values > 0)

    def gradient(inputs, results, gradients):
        return [T.set_subtensor(T.zeros_like(inputs[0])[results[1]], gradients[0])]

    kept, _ = callback("positive", positive_part, [x * 2], [x.type, T.lvector], gradient)
    f = function([x], [kept + 1, T.grad(T.sqr(kept).sum(), x)])
    for value in (np.array([1.0, -2, 3]), np.array([-1.0]), FIVE):
        assert [a.tolist() for a in f(value)] == [
            (2 * value[value > 0] + 1).tolist(),
            (8 * value * (value > 0)).tolist(),
        ]
    in_order, _ = symdl.map(lambda row: callback("sort", lambda v: [np.sort(v)], [row], [row.type])[0], m)
    assert in_order.eval({m: [[2, 1], [3, 4]]}).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(NullTypeGradError, match="sort"):
        T.grad(in_order.sum(), m)


def test_an_exception_in_a_callback_comes_through_and_changes_nothing():
    calls = shared(0)
    (y,) = callback("inverse", lambda v: [1 // int(v)], [n], [n.type])
    f = function([n], y, updates={calls: calls + 1})
    with pytest.raises(ZeroDivisionError):
        f(0)
    assert (f(1), calls.get_value()) == (1, 1)


@slow_if_compiled
@pytest.mark.parametrize(("strides", "dilations"), [((1, 1), (1, 1)), ((2, 3), (2, 1))])
def test_correlation(strides, dilations):
    images, filters = rng.normal(size=(2, 2, 3, 9, 21)), rng.normal(size=(2, 5, 3, 2, 3))
    spread = np.zeros((2, 5, 3, 1 + dilations[0], 3))
    spread[..., :: dilations[0], :] = filters
    wanted = [
        [[scipy.signal.correlate(x, w, "valid")[0] for w in ws] for x, ws in zip(image, spread)] for image in images
    ]
    got = correlate(shared(images), shared(filters), strides, dilations).eval()
    assert_allclose(got, np.array(wanted)[..., :: strides[0], :: strides[1]], atol=1e-12)
    verify_grad(
        second_order(lambda a, b: correlate(a, b, strides, dilations) / 4),
        [images[:, :1, :2, :5, :6], filters[:1, :2, :2]],
        1,
    )


def test_windows():
    assert windows(x, 0, 2, 2, 2).eval({x: FIVE}).tolist() == [[0, 2], [2, 4]]
    verify_grad(lambda a: windows(a, 0, 3).max(-1), [rng.normal(size=(6, 2))])


def test_inputs_that_a_step_or_branch_ignores_are_used_and_connected():
    assert function([x, m], scan(lambda v, _: v, x, non_sequences=m)[0])([1], [[2]]) == 1
    assert T.grad(ifelse(x.sum() > 0, 0.0, 1.0), x).eval({x: [1]}) == 0


@slow_if_compiled
def test_padded_convolutions_at_changing_sizes():
    images, w = T.dtensor5(), shared(rng.normal(size=(5, 2, 3, 3, 3)))
    gradients = T.grad(T.sin(T.nnet.conv3d(images, w, border_mode="half")).sum(), [images, w])
    f, reference = function([images], gradients), function([images], gradients, mode="FAST_COMPILE")
    for shape in [(2, 2, 6, 7, 8), (3, 2, 6, 7, 8), (1, 2, 5, 9, 12)]:
        value = rng.normal(size=shape)
        for got, wanted in zip(f(value), reference(value)):
            assert_allclose(got, wanted, atol=1e-10)


def never_run(*arrays):
    raise AssertionError("the other branch ran")


@pytest.mark.parametrize(
    "build",
    [
        lambda: callback("never_run", never_run, [x], [x.type])[0],
        lambda: T.ones([10 // n], "float64"),
        lambda: x.reshape((n, -1)).sum(0),
        lambda: x[x > x[n + 9]],
    ],
)
def test_a_branch_is_not_run_to_find_its_shape(build):
    assert_array_equal(function([x, n], ifelse(n > 0, build(), x))(FIVE, 0), FIVE)


def test_a_gradient_runs_nothing_of_the_other_branch():
    cost = ifelse(n > 0, T.slinalg.cholesky(m).sum(), m.sum())
    assert_array_equal(function([m, n], T.grad(cost, m))(-np.eye(2), 0), np.ones((2, 2)))


@pytest.mark.parametrize("count, expected", [(0, 0), (1, 2), (2, 2 + 4 * np.log(0.5))])
def test_a_value_that_only_branches_use_has_no_gradient_unless_one_is_taken(count, expected):
    common = T.log(x[1 - n] * n.clip(0, 1))
    cost = ifelse(n > 0, common, 0.0) + ifelse(n > 1, common**2, 1.0)
    assert_allclose(function([x, n], T.grad(cost, x))([0.5], count), [expected])


def test_the_gradient_of_a_chain_of_conditionals_grows_with_its_length():
    def size(depth):
        state = x
        for level in range(depth):
            state = ifelse(state.sum() > level, T.sin(state), state * 2)
        return len(function([x], T.grad(state.sum(), x)).computation.nodes)

    assert size(12) < 2.5 * size(6)


def test_a_branch_in_a_loop_is_lazy_even_where_every_step_would_do_the_same():
    totals, _ = scan(lambda v, total: total + ifelse(v > 0, T.sqrt(m[n, 0]) * v, v), x, np.float64(0))
    f = function([x, m, n], [totals[-1], T.grad(totals[-1], m)])
    for row in (0, 7):
        total, gradient = f([-1, -2], [[-4]], row)
        assert (total, gradient) == (-3, 0)
    assert [y.item() for y in f([1, -2], [[4]], 0)] == [0, 0.25]


def test_no_step_runs_to_find_the_shape_of_no_steps():
    rows, _ = scan(lambda row: callback("never_run", never_run, [row], [row.type])[0], m)
    assert len(function([m], rows)(np.zeros((0, 3)))) == 0


def test_givens_and_gradients_reach_a_constant_that_a_loop_uses():
    factor = T.constant(np.array([2.0, 3.0]))
    last = scan(lambda state: state * factor, None, x, n_steps=2)[0][-1]
    f = function([x, m], [last, *T.grad(last.sum(), [x, factor])], givens={factor: m[0]})
    assert_array_equal(f([1, 1], [[5, 6]]), [[25, 36], [25, 36], [10, 12]])


def test_map_and_reduce_take_their_options_by_position():
    reversed_rows = symdl.map(lambda v: v, x, None, -1, True)[0]
    digits = symdl.reduce(lambda v, total: total * 10 + v, x, np.float64(0), None, True)[0]
    assert [y.tolist() for y in function([x], [reversed_rows, digits])([1, 2])] == [[2, 1], 21]


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: scan(lambda v: v, x, truncate_gradient=1.5), "whole number"),
        (lambda: scan(lambda v: v, {"input": x, "taps": [0.5]}), "whole numbers"),
        (lambda: scan(lambda v: v, {"input": x, "tap": [-1]}), "not 'tap'"),
        (lambda: scan(lambda v: (v, until(v > 0), until(v > 1)), x), "only one until"),
        (lambda: symdl.scan_checkpoints(lambda v: v, x, save_every_N=-2), "positive"),
        (lambda: symdl.scan_checkpoints(lambda v: (v, until(v > 0)), x), "until"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_a_branch_is_stabilised_though_its_operand_is_used_outside():
    chance = T.nnet.sigmoid(x)
    cost = ifelse(n > 0, -T.log(chance).sum(), 0.0) + chance.sum()
    assert function([x, n], cost, mode="FAST_RUN")([-800], 1) == 800


def test_an_unselected_side_of_a_switch_in_a_loop_has_zero_gradient():
    totals, _ = scan(lambda v, total: total + T.switch(v > 0, T.sqrt(m[0, 0]) * v, v), x, np.float64(0))
    f = function([x, m], T.grad(totals[-1], m))
    assert [f([-1, -2], [[-4]]).item(), f([1, -2], [[4]]).item()] == [0, 0.25]


def test_a_scalar_branch_can_be_indexed_by_nothing():
    x = T.dscalar()
    picked = Gather(Selection(()))(ifelse(x > 0, T.exp(x), -x))
    assert picked.eval({x: -2.0}) == 2


def test_a_step_may_multiply_what_a_users_op_returns(mode):
    halve, xs, w = symdl.as_op([T.dmatrix], [T.dmatrix])(lambda a: a / 2), T.dtensor3(), T.dmatrix()
    f = symdl.function([xs, w], symdl.scan(lambda x: halve(x) @ w, xs)[0])
    assert (f(np.ones((4, 2, 2)), np.ones((2, 3))) == np.ones((4, 2, 3))).all()
