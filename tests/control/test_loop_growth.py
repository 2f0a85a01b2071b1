"""Loops whose steps touch a few rows take time and memory for those rows only."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl.codegen.cpu.target import INSTRUCTION_SETS, Cpu
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.program import Allocate, Kernel, LoopStep
from symdl.gradient import verify_grad
from symdl.ifelse import ifelse
from symdl.lowering.generate import generate
from symdl.lowering.variants import Variant
from tests.support.slow import slow_except, slow_if_compiled

WIDTH = 3
CPU = Cpu(INSTRUCTION_SETS["avx2"], threads=1)


def steps(step, x, *states, **options):
    return symdl.scan(step, T.arange(2, x.shape[0]), list(states) or None, **options)[0]


def written(x, step):
    return steps(step, x, x * 0.5)[-1]


def twice(t, s):
    s = T.set_subtensor(s[t], T.tanh(s[t - 1] * s[t]))
    return T.inc_subtensor(s[t - 2, 1], s[t, 0] ** 2)


def sometimes(t, s):
    return ifelse(s[t, 0] > 0, T.set_subtensor(s[t], T.tanh(s[t - 1])), s)


def around_a_branch(t, s):
    s = T.inc_subtensor(s[t], T.sin(s[t - 1]))
    s = ifelse(t % 3, s, ifelse(s[t, 0] > 0, T.set_subtensor(s[t - 1], s[t] ** 2), s))
    return T.set_subtensor(s[t - 2], s[t - 2] * s[t - 1])


def remembering(t, memory, h):
    memory = T.set_subtensor(memory[t], h)
    return memory, T.tanh(memory[t - 1] + memory[t] * memory[t - 2])


def with_an_output(x):
    states, rows = steps(lambda t, s: (T.set_subtensor(s[t], T.cos(s[t - 1])), s[t] * s[t - 2]), x, x, None)
    return states[-1][2:] * rows


LOOKUPS = {
    "two rows": lambda x: steps(lambda t: x[t] * x[t - 1], x),
    "a slice and a row": lambda x: steps(lambda t: x[t - 2 : t].prod(0) * x[t], x),
    "elements": lambda x: steps(lambda t: x[t][2] * x[t - 1, 0] * x.T[1, t], x),
    "a branch": lambda x: steps(lambda t: ifelse(x[t, 0] > 0, T.sin(x[t]), x[t - 1] ** 2), x),
    "beside a branch": lambda x: steps(lambda t, h: x[t - 1] * ifelse(t % 2, T.tanh(h + x[t]), h), x, x[0]),
    "a switch": lambda x: steps(lambda t: T.switch(x[t, 0] > 0, T.log(x[t, 0]), x[t - 1, 1]), x),
    "an inner loop": lambda x: steps(lambda t: symdl.map(lambda k: x[t - k] ** 2, T.arange(3))[0].sum(0) * x[t], x),
    "a written state": lambda x: written(x, lambda t, s: T.set_subtensor(s[t], x[t] ** 2)),
    "one that is read": lambda x: written(x, lambda t, s: T.set_subtensor(s[t], T.tanh(s[t - 1] * x[t]))),
    "two writes": lambda x: written(x, twice),
    "a write in a branch": lambda x: written(x, sometimes),
    "a state and an output": with_an_output,
    "part of a row": lambda x: written(x, lambda t, s: T.set_subtensor(s[t, :2], s[t - 1, 1:] ** 2 / 4)),
    "a read of what was written": lambda x: steps(remembering, x, x, x[0])[1],
    "part of the last state": lambda x: steps(sometimes, x, x).dimshuffle(2, 0, 1)[1:, -1, 3],
    "the last state as a slice": lambda x: steps(twice, x, x / 2)[-1:],
    "nested branches": lambda x: steps(lambda t: ifelse(t % 2, ifelse(t % 3, x.T[:, t], x[t - 1] * x[t]), x[t - 2]), x),
}


def program_of(outputs, x, rows):
    computation = symdl.function([x], outputs, device="cpu").computation
    variant = Variant(((rows, WIDTH), *(w.get_value().shape for w in computation.shared)))
    return generate(computation, variant, CPU).program


def work(program):
    """Elements that the kernels go over, counting a branch as taken."""
    kernels = {nest: None for step in program.steps if isinstance(step, Kernel) for nest in step.nests}
    own = sum(E.estimate(stage.points) for nest in kernels for stage in nest.stages)
    return own + sum(E.estimate(step.count) * work(step.body) for step in program.steps if isinstance(step, LoopStep))


def memory(program):
    return sum(E.estimate(step.arena_bytes) for step in program.all_steps() if isinstance(step, Allocate))


@pytest.mark.parametrize("name", slow_except(LOOKUPS, "two rows"))
def test_gradients_of_rows_that_are_looked_up_or_written(name):
    def gradient(x):
        return T.grad(T.sin(LOOKUPS[name](x)).sum(), x)

    rng = np.random.default_rng(1)
    verify_grad(LOOKUPS[name], [rng.normal(size=(26, WIDTH))], rng=rng, n_tests=1)
    verify_grad(gradient, [rng.normal(size=(6, WIDTH))], rng=rng, n_tests=1)


@pytest.mark.parametrize("name", LOOKUPS)
def test_they_grow_with_the_steps_and_no_faster(name):
    x = T.dmatrix()
    cost = T.sqr(LOOKUPS[name](x)).sum()
    short, long = (program_of([cost, T.grad(cost, x)], x, rows) for rows in (10_000, 40_000))
    assert work(long) < 5 * work(short) and memory(long) < 5 * memory(short)


def test_so_they_do_in_a_routine_that_was_made_for_a_few_steps():
    x = T.dmatrix()
    gradient = T.grad(T.sqr(LOOKUPS["a read of what was written"](x)).sum(), x)
    program = generate(symdl.function([x], gradient).computation, Variant(((~0, WIDTH),), hints=(4,)), CPU).program
    loops = [step for step in program.steps if isinstance(step, LoopStep)]
    nests = [nest for loop in loops for step in loop.body.steps if isinstance(step, Kernel) for nest in step.nests]
    assert nests and all(stage.points.op == "const" for nest in nests for stage in nest.stages)


@pytest.mark.simulated
def test_writes_in_place_give_numpys_values():
    x, s = T.dmatrix(), np.random.default_rng(2).normal(size=(40, WIDTH))
    got, s = written(x, around_a_branch).eval({x: s}), s / 2
    for t in range(2, 40):
        s[t] += np.sin(s[t - 1])
        s[t - 1] = s[t] ** 2 if t % 3 == 0 and s[t, 0] > 0 else s[t - 1]
        s[t - 2] *= s[t - 1]
    assert_allclose(got, s)
    verify_grad(lambda x: written(x, around_a_branch), [s[:30] / 9], rng=np.random.default_rng(2), n_tests=1)
    short, long = (program_of(written(x, around_a_branch), x, rows) for rows in (10_000, 40_000))
    assert work(long) < 5 * work(short)


@slow_if_compiled
@pytest.mark.parametrize("place", [lambda t: slice(t, t + 3), lambda t: slice(2 * t, 2 * t + 2), lambda t: slice(t)])
def test_slices_whose_length_varies_are_undone_too(place, mode):
    def step(t, s):
        return ifelse(t % 3, T.set_subtensor(s[place(t)], T.sin(s[place(t)] * s[t - 1])), s)

    rng = np.random.default_rng(4)
    verify_grad(lambda x: written(x, step), [rng.normal(size=(9, WIDTH))], rng=rng, n_tests=1)


@pytest.mark.simulated
def test_a_row_that_only_the_other_branch_would_read_need_not_exist():
    x, n = T.dvector(), T.lscalar()

    def step(t, s):
        return ifelse(t < x.shape[0], T.set_subtensor(s[t], s[t] * x[t]), s)

    f = symdl.function([x, n], T.grad(symdl.reduce(step, T.arange(n), x)[0].sum(), x))
    assert_allclose(f([1, 2, 3], 7), [2, 4, 6])
    assert f([], 7).size == 0


TAILS = [-1, -3, (-2, 0), slice(-4, None), slice(-5, -1, 2), (slice(-2, None), 1)]


@pytest.mark.slow
@pytest.mark.parametrize("key", TAILS, ids=str)
@pytest.mark.parametrize("stops", [False, True])
def test_only_the_last_rows_are_kept_if_no_others_are_read(key, stops):
    def step(row, h):
        return [h / 2 + row, T.outer(h, row) @ T.outer(row, h), *[symdl.until(row[0] > 20)] * stops]

    x = T.dmatrix()
    stacks, _ = symdl.scan(step, x, [x[0], None])
    f = symdl.function([x], [y[key] for y in stacks])
    for rows in (11, 3, 30):
        value = np.arange(rows * WIDTH, dtype=float).reshape(rows, WIDTH)
        h, states, products = value[0], [], []
        for row in value[: 8 if stops else None]:
            products.append(np.outer(h, row) @ np.outer(row, h))
            states.append(h := h / 2 + row)
        for got, want in zip(f(value), (states, products)):
            assert_allclose(got, np.array(want)[key])
    assert memory(program_of([y[key] for y in stacks], x, 10**7)) < 10_000


@pytest.mark.simulated
@pytest.mark.parametrize("rows", [3, 4, 9])
def test_a_truncated_gradient_keeps_the_steps_that_it_goes_through(rows):
    x, w = T.dmatrix(), symdl.shared(0.5)
    states, _ = symdl.scan(lambda row, h: w * h + row, x, x[0], truncate_gradient=4)
    gradient, value = T.grad(states[-1].sum(), w), np.random.default_rng(3).normal(size=(rows, WIDTH))
    h, slope = value[0], 0
    for t, row in enumerate(value):
        h, slope = 0.5 * h + row, 0.5 * slope + h * (t >= rows - 4)
    assert_allclose(gradient.eval({x: value}), slope.sum())
    assert memory(program_of(gradient, x, 10**7)) < 10_000
