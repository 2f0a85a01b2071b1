"""Products leave loops that also hold a branch, an inner loop, a callback, a check or an until. Against PyTorch."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl.codegen.ir.program import LoopStep
from symdl.codegen.passes.items import items_of, nested_items
from symdl.ifelse import ifelse
from symdl.inspecting.kernels import kernels_of
from symdl.lowering import generate

rng = np.random.default_rng(0)
WEIGHTS = [rng.normal(size=shape) / 3 for shape in [(5, 6), (6, 6), (6, 7)]]
W, U, V = map(symdl.shared, WEIGHTS)


class Sine(symdl.Op):
    itypes = otypes = (T.dmatrix,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.sin(inputs[0])

    def infer_shape(self, node, shapes):
        return shapes

    def grad(self, inputs, gradients):
        return [symdl.as_op([T.dmatrix] * 2, T.dmatrix)(lambda x, g: g * np.cos(x))(inputs[0], gradients[0])]


SYMDL = SimpleNamespace(
    tanh=T.tanh,
    sin=T.sin,
    choose=lambda test, a, b: ifelse(test, a(), b()),
    switch=T.switch,
    thrice=lambda step, x: symdl.scan(step, outputs_info=x, n_steps=3)[0][-1],
    in_python=Sine(),
    count=lambda x: T.sum(x[0] > 0),
)

# Each is put before the product with the sequence, after that with the state, or after that with the output.
STEPS = {
    "switch": lambda ops, z: ops.switch(z.sum() > 0, ops.tanh(z), ops.sin(z)),
    "branch": lambda ops, z: ops.choose(z.sum() > 0, lambda: ops.tanh(z), lambda: ops.sin(z)),
    "inner loop": lambda ops, z: ops.thrice(lambda a: ops.tanh(a + z), z),
    "callback": lambda ops, z: ops.in_python(z),
    "check": lambda ops, z: ops.tanh(z) * z[ops.count(z) // 3, 0],
    "until": lambda ops, z: ops.tanh(z),
}
PLACES = "input", "state", "output"


def cell(ops, name, place, weights, row, h):
    def at(here, z):
        return STEPS[name](ops, z) if here == place else ops.tanh(z)

    w, u, v = weights
    h = at("state", at("input", row) @ w + h @ u)
    return h, at("output", h @ v)


def training_step(name, place, **options):
    def step(row, h):
        results = cell(SYMDL, name, place, (W, U, V), row, h)
        return (results, symdl.until(row[0, 0] > 8)) if name == "until" else results

    x = T.dtensor3()
    cost = T.sin(symdl.scan(step, x, [T.zeros((x.shape[1], 6)), None])[0][1]).sum()
    return symdl.function([x], [cost, *T.grad(cost, [x, W, U, V])], **options)


def in_pytorch(name, place, data):
    import torch

    ops = SimpleNamespace(
        tanh=torch.tanh,
        sin=torch.sin,
        choose=lambda test, a, b: a() if test else b(),
        switch=torch.where,
        thrice=lambda step, x: step(step(step(x))),
        in_python=torch.sin,
        count=lambda x: int((x[0] > 0).sum()),
    )
    x, *weights = leaves = [torch.tensor(value, requires_grad=True) for value in (data, *WEIGHTS)]
    h, cost = torch.zeros(x.shape[1], 6, dtype=x.dtype), 0 * sum(leaf.sum() for leaf in leaves)
    for row in x:
        h, y = cell(ops, name, place, weights, row, h)
        cost = cost + y.sin().sum()
        if name == "until" and row[0, 0] > 8:
            break
    return [cost.item(), *torch.autograd.grad(cost, leaves)]


@pytest.mark.slow
@pytest.mark.simulated
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ["branch", "inner loop", "callback", "check"])
def test_values_and_gradients(name, place):
    f = training_step(name, place)
    for length in 7, 9, 1, 0:
        x = rng.normal(size=(length, 4, 5))
        for got, wanted in zip(f(x), in_pytorch(name, place, x), strict=True):
            assert_allclose(got, wanted, rtol=1e-9, atol=1e-11)


@pytest.mark.slow
@pytest.mark.simulated
def test_a_loop_may_stop_anywhere_in_a_block():
    f = training_step("until", "state")
    for length, last in [*((37, last) for last in (0, 3, 4, 6, 15, 16, 20, 36, 99)), (18, 99), (1, 0), (0, 0)]:
        x = rng.normal(size=(length, 4, 5))
        x[last : last + 1, 0, 0] = 9
        wanted = in_pytorch("until", "state", x)
        x[last + 1 :] = np.nan
        for a, b in zip(f(x), wanted, strict=True):
            assert_allclose(a, b, rtol=1e-9, atol=1e-11)


@pytest.fixture
def flows(monkeypatch):
    found, move = [], generate.move_out_of_loops
    monkeypatch.setattr(generate, "move_out_of_loops", lambda flow: found.append(move(flow)) or found[-1])
    return found


def products(items):
    return sum(getattr(item, "combine", None) == "dot" for item in items)


def in_loops(flow):
    """How many products each loop that has any runs in every iteration."""
    counts = (products(nested_items(item)) for item in items_of(flow) if isinstance(item, LoopStep))
    return [count for count in counts if count]


@pytest.mark.parametrize("place", PLACES)
def test_a_branch_leaves_as_many_products_as_a_switch(place, flows):
    for name in "switch", "branch":
        training_step(name, place).source(np.zeros((7, 4, 5)))
    assert in_loops(flows[0]) == in_loops(flows[1]) == [1, 1]
    assert products(items_of(flows[0])) == products(items_of(flows[1]))


@pytest.mark.parametrize(
    ("name", "counts"), [("inner loop", [1, 1]), ("until", [1, 1]), ("callback", [1, 3]), ("check", [1, 1])]
)
def test_other_steps_keep_only_the_products_that_wait_for_them(name, counts, flows):
    training_step(name, "state").source(np.zeros((7, 4, 5)))
    assert in_loops(flows[0]) == counts


def test_a_product_in_a_side_stays_there(flows):
    x = T.dtensor3()
    rows = symdl.map(lambda row: ifelse(row.sum() > 0, row @ W, T.zeros((row.shape[0], 6))), x)[0]
    symdl.function([x], rows).source(np.zeros((7, 4, 5)))
    assert products(items_of(flows[0])) == 0 and in_loops(flows[0]) == []


def test_a_checkpoint_in_a_step_is_recomputed_there(flows):
    x, step = T.dtensor3(), symdl.checkpoint(lambda row, h: T.tanh(row @ W + h @ U))
    cost = symdl.scan(step, x, T.zeros((x.shape[1], 6)))[0].sum()
    symdl.function([x], T.grad(cost, [W, U])).source(np.zeros((7, 4, 5)))
    assert in_loops(flows[0]) == [1, 5]


def test_a_product_waits_for_the_check_on_its_operand():
    x, n = T.dtensor3(), T.lscalar()
    f = symdl.function([x, n], symdl.map(lambda t: x[t] @ W, T.arange(n))[0])
    data = rng.normal(size=(7, 4, 5))
    assert_allclose(f(data, 7), data @ WEIGHTS[0])
    with pytest.raises(IndexError):
        f(data, 10**6)


def test_iterations_that_never_run_cost_nothing():
    def step(t, h):
        h = T.tanh(T.sin(t * T.ones((4, 5))) @ W + h @ U)
        return [t + 1, h], symdl.until(t >= 20)

    n, start = T.lscalar(), T.dmatrix()
    last = symdl.scan(step, outputs_info=[np.float64(0), start], n_steps=n)[0][1][-1]
    wanted = h = rng.normal(size=(4, 6))
    for t in range(21):
        wanted = np.tanh(np.full((4, 5), np.sin(t)) @ WEIGHTS[0] + wanted @ WEIGHTS[1])
    assert_allclose(symdl.function([n, start], last)(10**11, h), wanted)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["branch", "inner loop", "callback", "until"])
def test_weights_are_packed_before_the_loop(name):
    kernels = kernels_of(training_step(name, "state"), np.zeros((7, 4, 5)))
    assert any(kernel.summary.startswith("packing") and kernel.depth == 0 for kernel in kernels)
