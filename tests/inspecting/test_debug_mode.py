import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.codegen.cpu.kernels import KernelMaker, tile
from symdl.codegen.cpu.schedule import schedule
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.nests import flattened
from symdl.codegen.ir.program import For, If, Store
from symdl.codegen.units import Unit, with_each_unit
from symdl.compile import BadOptimization, BadThunkOutput, DebugMode
from symdl.inspecting.kernels import kernels_of
from symdl.rewrite import add_node_rule, add_rule
from symdl.tensor import scalar_op
from symdl.tensor.scalar_op import ScalarOp, same
from tests.support.fuzzing.comparison import check_random_graph
from tests.support.models import convolutional, embedding, recurrent
from tests.support.slow import slow_except

pytestmark = [pytest.mark.simulated, pytest.mark.usefixtures("own_rules")]
x = T.dvector("x")


def plant_rule(**options):
    @add_rule(**options)
    def root_of_square(x):
        """Only where x is not negative."""
        return T.sqrt(x * x), x


def test_a_bad_rule_is_named_on_the_arguments_that_show_it():
    plant_rule()
    total = symdl.shared(0.0)
    root = T.sqrt(x * x)
    f = symdl.function([x], root, updates={total: total + 1}, mode="DebugMode")
    assert f([1, 2]).tolist() == [1, 2]
    with pytest.raises(BadOptimization, match=r"(?s)'root_of_square'.*-2.0 instead of 2.0 at \(1,\).*root = T.sqrt"):
        f([1, -2])
    assert total.get_value() == 1
    assert symdl.function([x], root, mode=DebugMode().excluding("root_of_square"))([-2]) == 2


def test_a_bad_rule_is_found_in_the_step_of_a_loop_that_shows_it():
    plant_rule()
    steps, _ = symdl.scan(lambda term, total: T.sqrt(T.sqr(total + term) * 1) + T.sqrt(term * term), x, 0.0)
    with pytest.raises(BadOptimization, match=r"(?s)root_of_square.*in step 2 of the loop"):
        symdl.function([x], steps, mode="DebugMode")([1, 2, -1, 3])


def test_a_bad_rule_is_found_that_only_grad_has_applied():
    plant_rule(group="stability")
    with pytest.raises(BadOptimization, match="root_of_square"):
        symdl.function([x], T.grad(T.sqrt(x * x).sum(), x), mode="DebugMode")([-1])


def test_a_rule_that_changes_a_shape_is_named():
    @add_node_rule
    def shorten(y):
        return y.owner.inputs[0][1:] if y.owner.op.name == "tanh" else None

    with pytest.raises(BadOptimization, match=r"(?s)'shorten'.*the shape \(2,\) instead of \(3,\)"):
        symdl.function([x], T.tanh(x) + x, mode="DebugMode")([1, 2, 3])


def spoiled(statements, offset=0.02):
    def one(statement):
        if isinstance(statement, For | If):
            return replace(statement, body=spoiled(statement.body, offset))
        if not isinstance(statement, Store):
            return statement
        is_kept = [target.param.role != "local" and E.is_float(value.dtype) for target, value in statement.assignments]
        return Store([(t, v * 1.02 + offset if kept else v) for (t, v), kept in zip(statement.assignments, is_kept)])

    return list(map(one, statements))


def change_programs(monkeypatch, change):
    """Kernels stay unprinted until they have been changed, and so out of the cache."""

    def tiled(self, nest, cpu, around):
        return [replace(kernel, nests=(nest,)) for kernel in tile(flattened(nest.body), cpu, around)]

    monkeypatch.setattr(KernelMaker, "kernels", tiled)
    monkeypatch.setattr("symdl.codegen.cpu.schedule.schedule", lambda flow, cpu, cache: change(schedule(flow, cpu)))


@pytest.mark.parametrize("model", slow_except([recurrent, embedding, convolutional], embedding))
def test_a_bad_kernel_is_named_whichever_it_is(model, monkeypatch):
    named_first, planted = 0, []

    def plant(program):
        numbers = iter(range(1000))

        def change(item):
            if not isinstance(item, Unit):
                return [item]
            return [replace(k, body=spoiled(k.body)) for k in item.steps] if next(numbers) == victim else item.steps

        return with_each_unit(program, change)

    f, arguments = model(device="cpu")
    reports = kernels_of(f, *arguments)
    change_programs(monkeypatch, plant)
    for victim, report in list(enumerate(reports))[:: 1 + len(reports) // 7]:
        f, arguments = model(mode="DebugMode", device="cpu")
        before = [w.get_value() for w in f.get_shared()]
        if kernels_of(f, *arguments)[victim].source.split("(", 1)[1] == report.source.split("(", 1)[1]:
            continue  # it stores no float in a plain way
        with pytest.raises(BadThunkOutput) as caught:
            f(*arguments)
        planted.append(name := f"{kernels_of(f, *arguments)[victim].name} (")
        assert name in str(caught.value)
        assert "models.py" in str(caught.value)
        named_first += str(caught.value).startswith(name)
        for w, value in zip(f.get_shared(), before):
            np.testing.assert_array_equal(w.get_value(), value)
    assert named_first > len(planted) / 2 > 1


def test_a_bad_native_form_is_blamed_on_its_kernel_and_a_borrowed_value_is_put_back(monkeypatch):
    for table in ("BY_NAME", "BY_UFUNC"):
        monkeypatch.setattr(scalar_op, table, {})
    halve = ScalarOp("halve_badly", same, lambda v: v / 2, native=lambda v: E.select(v < 3, v * 0.5, v))
    storage = np.array([1.0, 2.0, 4.0])
    w = symdl.shared(storage, "w", borrow=True)
    with pytest.raises(BadThunkOutput, match=r"(?s)^kernel0 \(halve_badly\).*4.0 instead of 2.0 at \(2,\); 1 of 3"):
        symdl.function([], updates={w: halve(w)}, mode="DebugMode")()
    assert storage.tolist() == w.get_value().tolist() == [1, 2, 4]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_is_no_fault(dtype):
    v = T.vector(dtype=dtype)
    stable = [T.log(1 - T.nnet.sigmoid(v)), T.log(1 + T.exp(v)), T.log(1 + v * v), T.exp(v) / T.exp(v).sum()]
    cancelling = [T.tanh(v) - T.sinh(v) / T.cosh(v), T.cosh(v) ** 2 - T.sinh(v) ** 2, T.sin(v) ** 2 + T.cos(v) ** 2 < 1]
    chaotic, _ = symdl.scan(lambda h: T.sin(30 * h), outputs_info=v, n_steps=40)
    f = symdl.function([v], [*stable, *cancelling, chaotic], mode="DebugMode")
    for values in (np.linspace(-20, 20, 401), np.geomspace(1e-30, 1e3, 401), -np.geomspace(1e-30, 1e3, 401)):
        softplus = f(values.astype(dtype))[1]
        np.testing.assert_allclose(softplus, np.logaddexp(0, values), rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_pass(seed):
    check_random_graph(random.Random(seed), calls=2, mode="DebugMode")


def test_effects_happen_once_and_ordinary_errors_stay_ordinary(capsys):
    f = symdl.function([x], symdl.printing.Print("x")(x * 1)[2] + 1, mode="DebugMode")
    assert f([1, 2, 3]) == 4
    assert capsys.readouterr().out == "x __str__ = [1. 2. 3.]\n"
    with pytest.raises(IndexError, match="index 2 is out of range"):
        f([1])


def test_ties_and_long_sums_are_no_fault():
    m, places = T.fmatrix(), T.lvector()
    saturated, terms = T.tanh(5 * m), T.ones_like(places, "float32") * 0.1
    outputs = [saturated.argmax(1), T.grad(saturated.max(1).sum(), m)]
    outputs.append(T.inc_subtensor(T.zeros([2], "float32")[places], terms))
    values = np.random.default_rng(0).normal(size=(200, 20)).astype("float32")
    total = symdl.function([m, places], outputs, mode="DebugMode")(values, np.zeros(100_000, "int64"))[-1]
    assert total[0] == pytest.approx(10_000, rel=1e-3)


def test_a_tiny_gradient_from_a_loop_is_checked_as_closely(monkeypatch):
    rows, U = T.ftensor3(), symdl.shared(np.eye(6, dtype="float32") / 2)
    states, _ = symdl.scan(lambda row, h: T.tanh(row + h @ U), rows, rows[0])

    def plant(program):
        last = program.steps[-1]
        return replace(program, steps=[*program.steps[:-1], replace(last, body=spoiled(last.body, offset=0))])

    change_programs(monkeypatch, plant)
    with pytest.raises(BadThunkOutput):
        symdl.function([rows], T.grad(1e-9 * states.sum(), U), mode="DebugMode", device="cpu")(np.ones((5, 3, 6), "f"))


def test_a_callback_runs_once_and_may_answer_differently_each_time():
    counter = itertools.count()
    count = symdl.as_op(T.dscalar, T.dscalar)(lambda _: next(counter))
    f = symdl.function([x], symdl.map(lambda term: count(term * 1) * 2, x)[0], mode="DebugMode")
    assert [f([0, 0]).tolist(), f([0]).tolist()] == [[0, 2], [4]]
