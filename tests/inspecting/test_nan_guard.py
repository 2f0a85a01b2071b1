import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.compile import NanGuardMode
from symdl.configuration import change_flags
from tests.support.derivatives import declared
from tests.support.models import convolutional, embedding, recurrent
from tests.support.operation_table import CASES

x = T.dvector("x")


def complaint(outputs, values, **options):
    with pytest.raises(AssertionError) as caught:
        symdl.function([x], outputs, mode=NanGuardMode(**options))(values)
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


def test_the_first_operation_is_named_with_its_operand_and_line():
    logarithm = T.log(x - 2)
    message = complaint(T.tanh(logarithm * 3).sum(), [3, 1, 4])
    assert message.startswith("log made NaN at (1,), in 1 of 3 elements\n  from -1.0, in the result of sub (from 'x')")
    assert message.endswith("logarithm = T.log(x - 2)")


@pytest.mark.parametrize(
    ("output", "value", "start"),
    [
        (x + 1, np.nan, "'x' holds NaN"),
        (T.exp(x).argmax(), 1000, "exp made an infinity"),
        (T.tanh(1 / x), 0, "true_div made an infinity"),
        (x + T.log(np.array([-0.5])), 1, "log made NaN"),
        (x + T.zeros_like(x) / T.zeros_like(x), 1, "true_div made NaN"),
        (x * np.array([np.nan]), 1, "a constant holds NaN"),
        ((x[:, None] * np.array([[-np.inf, 0], [9e9, 9e9]])).sum(axis=1), [1, 1], "sum made 1.8e+10 at (1, 0)"),
        (T.sqrt(x) > 0, -1, "sqrt made NaN"),
        (T.outer(x, x)[::-1].sum(), 1e6, "mul made 1e+12"),
        (T.switch(x > 0, -np.inf, 0) + np.inf, 1, "add made NaN"),
        (T.switch(x < 1, T.log(x), T.sqrt(x - 2)), 1, "sqrt made NaN"),
    ],
)
def test_what_is_found(output, value, start):
    assert complaint(output, np.ravel(value)).startswith(start)


def test_in_a_gradient_and_in_a_loop():
    norm = T.sqrt(abs(x).sum())
    assert "in the gradient of sqrt: norm = T.sqrt" in complaint(T.grad(norm, x), [0, 0])
    roots, _ = symdl.scan(lambda term, total: T.sqrt(total + term), x, 0.0)
    assert "sqrt made NaN" in (message := complaint(roots, [4, 7, -9, 1]))
    assert "in step 2 of the loop" in message
    assert "in the gradient of sqrt: roots, _ =" in complaint(T.grad(roots.sum(), x), [4, -2, 1])


def test_what_is_discarded_meant_or_stabilised_passes():
    guarded = T.switch(x > 0, T.log(x), 0)
    masked = T.nnet.softmax(T.switch(x > 0, x, -np.inf))
    outputs = [guarded, T.grad(guarded.sum(), x), masked[0], T.log(1 + T.exp(1000 * x)), T.clip(x, 0, np.inf)]
    results = symdl.function([x], outputs, mode="NanGuardMode")([-1, 1])
    assert np.array(results).tolist() == [[0, 0], [0, 1], [0, 1], [0, 1000], [0, 1]]


def test_library_code_raises_no_false_alarm():
    for model in (convolutional, embedding, recurrent):
        (guarded, arguments), (plain, _) = model(mode="NanGuardMode"), model(mode="FAST_COMPILE")
        np.testing.assert_allclose(*([f(*arguments), f(*arguments)] for f in (guarded, plain)), rtol=1e-5)
    for case in CASES:
        wanted, inputs = np.asarray(case.reference(*case.arguments)), declared(case.arguments)
        if all(np.all(np.abs(value) < 1e10) for value in (wanted, *case.arguments)):
            f = symdl.function(inputs, case.symbolic(*inputs), mode="NanGuardMode", on_unused_input="ignore")
            np.testing.assert_allclose(f(*case.arguments), wanted, rtol=1e-5, atol=1e-6)


def test_options_and_flags():
    w = symdl.shared(1.0)
    assert symdl.function([x], 1 / x, mode=NanGuardMode(inf_is_error=False))([0]) == np.inf
    assert complaint(T.sin(1 / x), [0], inf_is_error=False).startswith("sin made NaN")
    with pytest.raises(AssertionError):
        symdl.function([x], updates={w: T.log(x).sum()}, mode="NanGuardMode")([-1])
    assert w.get_value() == 1
    with change_flags({"NanGuardMode.action": "warn", "NanGuardMode.big_is_error": "False"}, mode="NanGuardMode"):
        f = symdl.function([x], [T.log(x), x * 1e20])
    with pytest.warns(UserWarning, match="log made NaN") as caught:
        assert f([-1])[1] == -1e20
    assert len(caught) == 1
