import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl.gradient import DisconnectedInputError, GradientError, disconnected_grad, verify_grad, zero_grad

pytestmark = [pytest.mark.simulated, pytest.mark.usefixtures("mode")]
x = T.dvector("x")


@pytest.mark.parametrize(
    ("build", "point", "wanted"),
    [
        (lambda: T.nnet.relu(x), [-1, 0, 1], [0, 0.5, 1]),
        (lambda: T.maximum(x, 0), [-1, 0], [0, 1]),
        (lambda: T.maximum(0, x), [0, 1], [0, 1]),
        (lambda: abs(x), [-2, 0], [-1, 0]),
        (lambda: T.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda: x.max(), [3, 1, 3], [0.5, 0, 0.5]),
        (lambda: x.prod(), [0, 2, 3], [6, 0, 0]),
        (lambda: x.prod(), [0, 0, 3], [0, 0, 0]),
        (lambda: x.cumprod(), [3, 0, 2], [1, 9, 0]),
        (lambda: x**0 + x**2, [0], [0]),
        (lambda: T.round(x) + T.floor(x) + T.sgn(x) + (x > 0) + x.argmax() + x.astype("int32"), [0.3], [0]),
        (lambda: x[[0, 0, 1]], [1, 2, 3], [2, 1, 0]),
        (lambda: T.set_subtensor(T.zeros(2)[[1, 0, 1]], x), [1, 2, 3], [0, 1, 1]),
        (lambda: T.set_subtensor(x[1:], 0), [1, 2], [1, 0]),
        (lambda: T.set_subtensor(T.zeros(4)[1:], x), [1], [3]),
        (lambda: zero_grad(x) * 2, [1], [0]),
        (lambda: disconnected_grad(x) * x, [3], [3]),
        # An unselected branch contributes nothing, even where its own slope is NaN or infinite.
        (lambda: T.switch(x > 0, T.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25]),
        (lambda: T.switch(x > 0, T.log(x) * T.log(x), x), [0, 1], [1, 0]),
        (lambda: T.switch(x > 0, T.switch(x > 1, T.sqrt(x - 1), T.sqrt(x)), 0), [-1, 0.25, 5], [0, 1, 0.25]),
        (lambda: T.switch(x[::-1] > 0, T.sqrt(x)[::-1], 0), [0, 4], [0, 0.25]),
        (
            lambda: T.switch(x[:, None] > 0, T.sqrt(x)[:, None] * T.ones((1, 2)), 0)[:, 0] * 0 + T.maximum(x, 1),
            [4],
            [1],
        ),
        (lambda: T.switch(x[:, None] > np.zeros(2), T.sqrt(x)[:, None], 0), [0, 4], [0, 0.5]),
        (lambda: T.maximum(T.sqrt(x), 1), [0, 4], [0, 0.25]),
        (lambda: T.nnet.elu(x), [1000], [1]),
    ],
)
def test_gradient_at_kinks_ties_and_guards(build, point, wanted):
    assert_allclose(T.grad(build().sum(), x).eval({x: point}), wanted, atol=1e-15)


def test_second_derivative_of_a_guarded_branch_is_finite():
    first = T.grad(T.switch(x > 0, T.sqrt(x), 0).sum(), x)
    assert_allclose(T.grad(first.sum(), x).eval({x: [-1, 0, 4]}), [0, 0, -1 / 32])


def test_the_result_mirrors_wrt_and_has_its_dtype():
    f, a, i = T.fvector(), T.dscalar(), T.iscalar()
    cost = (f * a).sum() + i * 0.5 + i * i * 0.5
    assert T.grad(cost, f).type == f.type
    assert [type(T.grad(cost, wrt)) for wrt in ([f, a], (f, a), [])] == [list, tuple, list]
    assert T.grad(cost, i).eval({f: [1], a: 1, i: 3}) == 0.5


def test_disconnected_inputs():
    i = T.lscalar("i")
    for cost, wrt in [(T.dscalar(), x), (x.shape[0] * 1.0, x), (x[i], i), (disconnected_grad(x).sum(), x)]:
        with pytest.raises(DisconnectedInputError, match=repr(wrt.name)):
            T.grad(cost, wrt)
    with pytest.warns(UserWarning, match="'x'"):
        assert_array_equal(T.grad(i * 1.0, x, disconnected_inputs="warn").eval({x: [1, 2]}), [0, 0])
    assert T.grad(i * 1.0, x, disconnected_inputs="ignore", return_disconnected="None") is None


def test_intermediates_constants_and_known_gradients():
    hidden = x * 2
    cost = (hidden * x).sum()
    gradients = [
        *T.grad(cost, [x, hidden]),
        *T.grad(cost, [x, hidden], consider_constant=[hidden]),
        T.grad(None, x, known_grads={hidden: x * 10}),
        T.grad(x.sum(), x, known_grads={hidden: np.ones(1)}),
    ]
    assert symdl.function([x], gradients)([3]) == [12, 3, 6, 3, 60, 3]


def test_twin_expressions_are_told_apart():
    one, other = T.exp(x), T.exp(x)
    assert symdl.function([x], T.grad((one + 3 * other).sum(), [one, other]))([0]) == [1, 3]


def test_no_stability_rule_looks_inside_wrt():
    p = T.nnet.sigmoid(x)
    assert T.grad(T.log(p).sum(), p).eval({x: [0]}) == 2


def test_an_intermediate_in_wrt_leaves_the_other_gradients_stable():
    p = T.nnet.sigmoid(x)
    assert T.grad(-T.log(1 - p).sum(), [x, p])[0].eval({x: [40]}) == 1


def test_givens_reach_into_a_stabilised_gradient():
    loss = T.log(T.nnet.sigmoid(x)) * 2
    g = T.grad(T.sqr(loss).sum(), x)
    assert symdl.function([x], g, givens={loss: np.array([5.0])})([0]) == 2 * 5 * 2 * 0.5


def test_names_and_bad_arguments():
    cost = x.sum()
    cost.name = "cost"
    assert (T.grad(cost, x).name, T.grad(cost, x, add_names=False).name) == ("(dcost/dx)", None)
    for arguments, error in [
        ((x, x), TypeError),
        ((cost, [1.0]), TypeError),
        ((None, x), ValueError),
        ((cost, x, None, "no"), ValueError),
    ]:
        with pytest.raises(error):
            T.grad(*arguments)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_verify_grad_accepts_the_right_gradient_and_rejects_a_wrong_one(dtype):
    point = [np.random.default_rng(0).normal(size=shape).astype(dtype) for shape in [(2, 3), (3,)]]
    verify_grad(lambda a, b: T.tanh(T.dot(a, b)), point)
    with pytest.raises(GradientError, match="input 1"):
        verify_grad(lambda a, b: a * zero_grad(b), point)


@pytest.mark.slow
def test_a_very_deep_graph():
    y, value, slope = x, np.array([0.5]), 1
    for _ in range(1200):
        y, value, slope = T.tanh(y), np.tanh(value), slope / np.cosh(value) ** 2
    assert_allclose(symdl.function([x], [y, T.grad(y.sum(), x)])([0.5]), [value, slope], rtol=1e-9)


@pytest.mark.parametrize(
    "between",
    [
        lambda s: T.dot(s, s),
        T.cumsum,
        T.sort,
        lambda s: symdl.gradient.grad_scale(s, 2),
        lambda s: symdl.scan(lambda row, total: total * row, s, s[0])[0],
    ],
)
def test_a_scalar_condition_masks_the_gradient_through_anything(between, mode):
    v = T.dvector()
    cost = T.switch(v.min() > 0, between(T.sqrt(v)).sum(), v.sum())
    assert T.grad(cost, v).eval({v: [-1, 4]}).tolist() == [1, 1]
