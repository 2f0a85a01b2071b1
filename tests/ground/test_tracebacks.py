"""What a user sees of an error: under ten lines, among them the one that is at fault."""

import traceback

import numpy as np
import pytest

import symdl
import symdl.tensor as T

m, v, i = T.dmatrix("m"), T.dvector("v"), T.lvector("i")
ARGUMENTS = np.ones((3, 4)), np.ones(5), [0, 9]


def shapes_in_a_step(row, total):
    return T.tanh(row + total)  # fault


def index_in_a_later_step(n):
    return v[n] * 2  # fault


def type_in_a_step(row):
    return T.dot(row, row)[0]  # fault


def python_in_a_step(row):
    return row.no_such_method()  # fault


def python_in_an_operation(array):
    return 1 // 0  # fault


def state_that_grows(state):
    return T.concatenate([state, state])  # fault


def assertion_in_a_step(n):
    return T.Assert("too large")(n, n < 5)  # fault


def factor_in_a_step(row):
    return T.slinalg.cholesky(-T.diag(row))  # fault


def wrong_arity():
    return symdl.map(shapes_in_a_step, m)  # fault


def fused():
    product = T.exp(m) * v  # fault
    return T.tanh(product + 1).sum()


def no_gradient():
    return symdl.as_op(T.dvector, T.dvector)(np.sort)(v).sum()  # fault


def convolution():
    return T.nnet.conv2d(m[None, None], T.ones((2, 3, 1, 1)))  # fault


CASES = {
    "shapes in a loop": lambda: symdl.scan(shapes_in_a_step, m, v)[0],
    "shapes in a loop's gradient": lambda: T.grad(symdl.scan(shapes_in_a_step, m, v)[0].sum(), m),
    "nested loops": lambda: symdl.map(lambda n: symdl.scan(shapes_in_a_step, m * n, v)[0], i)[0],
    "index in a loop": lambda: symdl.map(index_in_a_later_step, i)[0],
    "type in a loop": lambda: symdl.map(type_in_a_step, m),
    "Python in a loop": lambda: symdl.map(python_in_a_step, m),
    "growing state": lambda: symdl.scan(state_that_grows, outputs_info=v, n_steps=3)[0],
    "assertion": lambda: symdl.map(assertion_in_a_step, i)[0],
    "SciPy in a loop": lambda: symdl.map(factor_in_a_step, m)[0],
    "arity of a step": wrong_arity,
    "callback": lambda: symdl.as_op(T.dvector, T.dvector)(python_in_an_operation)(v),
    "fused kernel": fused,
    "gradient": lambda: T.grad(fused(), v),
    "no gradient": lambda: T.grad(no_gradient(), v),
    "convolution": convolution,
}


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE", "DebugMode"])
@pytest.mark.parametrize("name", CASES)
def test_an_error_is_short_and_names_the_line(name, mode):
    with pytest.raises(Exception) as caught:
        symdl.function([m, v, i], CASES[name](), mode=mode, on_unused_input="ignore")(*ARGUMENTS)
    entry = caught.tb
    while entry.tb_next and entry.tb_next.tb_frame.f_code.co_name == "<lambda>":  # a script has one frame here
        entry = entry.tb_next
    text = "".join(traceback.format_exception(caught.type, caught.value, entry))
    assert len([line for line in text.splitlines() if line.strip(" ~^")]) < 10, text  # but for Python's own carets
    assert "# fault" in text, text


def test_a_print_stays_in_its_step(capsys, mode):
    symdl.function([v], symdl.scan(lambda: symdl.printing.Print("v")(v) * 2, n_steps=3)[0])([1])
    assert capsys.readouterr().out == "v __str__ = [1.]\n" * 3
