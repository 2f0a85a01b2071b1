"""Each way that the CPU lays out, tiles and shares work, against the interpreter or NumPy, on whole numbers."""

import mmap
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl.codegen.cpu.target import supported_instruction_sets
from symdl.codegen.ir.program import LoopStep
from symdl.lowering import generate
from symdl.tensor.signal.pool import pool_2d
from tests.support.formulas import added_at, assert_all_close, computed, variables_like

rng = np.random.default_rng(0)
SETS = supported_instruction_sets()


def whole(*shape, dtype="float32"):
    return rng.integers(-2, 3, shape).astype(dtype)


@pytest.fixture(params=[(SETS[0], 2), (SETS[len(SETS) // 2], 3), (SETS[-1], 64)], ids=str)
def machine(request, configure):
    configure(simd=request.param[0], threads=request.param[1])


ONE_KERNEL = r"(?s)\A(?!.*kernel1)"
# name: (formula, arguments, a pattern that the C must match)
KERNELS = {
    "transposed operand": (lambda a, b: abs(a @ b.T), [whole(37, 75), whole(91, 75)], "transpose_f32"),
    "shared depth": (lambda a, b: abs(a.T @ b), [whole(20_011, 7), whole(20_011, 5)], "parallel"),
    "along the depth": (lambda a, b: abs(a @ b.T), [whole(7, 20_011), whole(5, 20_011)], r"MIX\(v"),
    "rows of two axes": (
        lambda a, b: a[:, 1:] @ b,
        [whole(9, 8, 33, dtype="int32"), whole(33, 41, dtype="int32")],
        ONE_KERNEL,
    ),
    "far apart": (lambda a, b: a.T @ b, [whole(770, 769), whole(770, 771)], "transpose_f32"),
    "transposition": (
        lambda x, y: x.swapaxes(0, 2) - y,
        [whole(131, 3, 70), whole(70, 3, 131, dtype="float64")],
        "transpose_f32",
    ),
    "few long rows, in the inner loop": (lambda x: x.sum(0) + x.max(0), [whole(21, 5003)], r"\n {4,}for .* < 21;"),
    "many rows, in blocks of 8": (lambda x, v: v @ x + x.min(0), [whole(1003, 77), whole(1003)], r"\b126\b"),
    "short outer loop": (lambda x, y: (x[:, 1:] * y).sum((0, 1)), [whole(3, 701, 90), whole(90)], "parallel"),
    "small table": (added_at, [whole(9, 21), rng.integers(-9, 9, 20_001), whole(20_001, 21)], "parallel"),
    "29 columns of a product": (lambda a, b: (a @ b)[3:-2, 20:50:2], [whole(30, 9), whole(9, 70)], r"\b29\b"),
    "merged axes": (lambda x: (x.swapaxes(0, 1) + 1).reshape((-1, 19))[5:], [whole(7, 11, 19)], ONE_KERNEL),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name, machine):
    formula, values, expected = KERNELS[name]
    inputs = variables_like(values)
    f = symdl.function(inputs, formula(*inputs))
    assert_array_equal(f(*values), formula(*values))
    assert re.search(expected, f.source().partition("} Host;")[2]) or symdl.config.device != "cpu"


def network(x, first, second, dense, overlaps):
    y = T.nnet.relu(T.nnet.conv2d(x, first, border_mode=1, subsample=(2, 1)) + 0.5)
    y = pool_2d(y, (3, 3), True, (2, 2)) if overlaps else pool_2d(y, (2, 2), True)
    y = T.nnet.conv2d(y - y.mean((0, 2, 3), keepdims=True), second, border_mode="half")
    return T.sin(T.concatenate([y, -y], 1).flatten(2)[:, :40] @ dense).sum()


@pytest.mark.slow
@pytest.mark.parametrize("batches", [(16, 29, 0), (1, 2)], ids=["batch innermost", "channels innermost"])
@pytest.mark.parametrize("overlaps", [False, True])
def test_a_convolutional_network_at_changing_batch_sizes(batches, overlaps, machine):
    weights = [rng.normal(size=shape) / 4 for shape in [(16, 3, 3, 3), (5, 16, 3, 3), (40, 7)]]
    inputs = [T.dtensor4(), *variables_like(weights)]
    cost = network(*inputs, overlaps)
    compiled, interpreted = (
        symdl.function(inputs, [cost, *T.grad(cost, inputs)], mode=mode) for mode in ("FAST_RUN", "FAST_COMPILE")
    )
    for batch in batches:
        images = rng.normal(size=(batch, 3, 13, 11))
        for got, wanted in zip(compiled(images, *weights), interpreted(images, *weights)):
            assert_allclose(got, wanted, rtol=1e-9, atol=1e-11)


@pytest.mark.slow
def test_a_recurrence_whose_threads_keep_their_rows(machine):
    values = [rng.normal(size=(6, 19, 130)), rng.normal(size=(130, 130)) / 12]
    x, u = inputs = variables_like(values)
    cost = symdl.scan(lambda row, h: T.tanh(row + h @ u), x, T.zeros_like(x[0]))[0].sum()
    compiled, interpreted = (
        symdl.function(inputs, T.grad(cost, inputs), mode=mode) for mode in ("FAST_RUN", "FAST_COMPILE")
    )
    for length in (6, 4):
        for got, wanted in zip(compiled(values[0][:length], values[1]), interpreted(values[0][:length], values[1])):
            assert_allclose(got, wanted, rtol=1e-9, atol=1e-11)


def test_a_product_whose_operand_repeats_along_the_depth():
    a, b = whole(1, 100), np.broadcast_to(whole(1, 33), (100, 33))
    inputs = variables_like([a, b])
    for left, right in [(a, b), (np.broadcast_to(whole(1, 100), (33, 100)), b)]:
        assert_array_equal(symdl.function(inputs, T.dot(*inputs))(left, right), left @ right)


def test_only_the_part_that_is_read_is_transposed(monkeypatch):
    flows, narrow = [], generate.narrow
    monkeypatch.setattr(generate, "narrow", lambda flow: flows.append(narrow(flow)) or flows[-1])
    values = [whole(16, 3, 5, 900), whole(3, 3, 1, 1), whole(8, 20), whole(9000, 20), np.array(7)]
    x, w, h, table, i = inputs = variables_like(values)
    outputs = [
        T.nnet.conv2d(x[..., i : i + 6], w),
        symdl.scan(lambda y: T.tanh(T.nnet.conv2d(y, w) / 9), outputs_info=x[..., :6], n_steps=50)[0].sum(0),
        symdl.scan(lambda y: T.tanh(y @ table[5:25].T / 99), outputs_info=h, n_steps=3)[0],
    ]
    compiled, interpreted = (symdl.function(inputs, outputs, mode=mode) for mode in ("FAST_RUN", "FAST_COMPILE"))
    for got, wanted in zip(compiled(*values), interpreted(*values)):
        assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
    compiled.source(*values)
    loops = [step.body for segment in flows[0].segments for step in segment.head if isinstance(step, LoopStep)]
    made = [stage.out for flow in (flows[0], *loops) for segment in flow.segments for stage in segment.stages]
    assert all(buffer.size.param <= 16 * 3 * 5 * 6 for buffer in made if buffer.innermost is not None)


@pytest.mark.parametrize(
    ("formula", "calls"),
    [
        (
            lambda a, b: a @ b,
            [[whole(m, k), whole(k, m)] for m, k in [(7, 40_000), (8, 40_001), (1000, 300)]],
        ),
        (
            added_at,
            [[whole(n, 20), rng.integers(0, 5, 100_000), whole(100_000, 20)] for n in (5, 6, 50_000)],
        ),
    ],
    ids=["product", "scatter"],
)
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's count of resident pages")
def test_threads_get_no_copies_of_a_result_that_has_grown(formula, calls, configure):
    configure(threads=64)
    inputs, pages = variables_like(calls[0]), []
    f = symdl.function(inputs, formula(*inputs))
    for values in calls:
        assert_array_equal(f(*values), formula(*values))
        pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    assert (pages[-1] - pages[-2]) * mmap.PAGESIZE < 64 << 20 or symdl.config.device != "cpu"


def test_an_update_in_place_that_lies_crosswise_to_its_kernel_is_stored():
    def trained(mode):
        w, v = (symdl.shared(np.sin(np.arange(3200.0) + n).reshape(16, 8, 5, 5)) for n in range(2))
        images = T.dtensor4()
        maps = T.nnet.conv2d(images, w, (None, 8, 12, 12), (16, 8, 5, 5)) + 1
        features = T.signal.pool.pool_2d(maps, (2, 2), ignore_border=True).flatten(2)
        plain = w - 1e-6 * T.grad(T.sqr(features @ np.ones((256, 10))).sum(), w)
        step = 0.9 * v + plain - w  # Nesterov's momentum, as Lasagne writes it
        symdl.function([images], updates=[(w, 0.9 * step + plain), (v, step)], mode=mode)(np.ones((2, 8, 12, 12)))
        return w.get_value(), v.get_value()

    np.testing.assert_allclose(trained("FAST_RUN"), trained("FAST_COMPILE"), atol=1e-9)


def test_repeated_indices_all_count(mode):
    x, index = np.arange(19 * 19, dtype="float32").reshape(19, 19), np.arange(37) % 5 - 2
    counts = np.bincount(index % 19, minlength=19)

    def added(x, i):
        sparse_step = x - 2 * T.inc_subtensor(T.zeros_like(x)[i], x[i])
        return [T.inc_subtensor(x[:, i], x[:, i]), T.inc_subtensor(x[i[:, None], i], 1), sparse_step]

    assert_all_close(
        computed(added, x, index), [x + x * counts, x + np.outer(counts, counts), x - 2 * x * counts[:, None]]
    )


def test_products_take_any_strides():
    a, b = T.fmatrices("ab")
    f, base = (
        symdl.function([a, b], [a.dot(b), a[0].dot(b[:, ::-2])]),
        np.arange(1600, dtype="float32").reshape(40, 40) % 7,
    )
    overlapping = np.lib.stride_tricks.sliding_window_view(base[0], 17)[:17]
    views = [base[33::-2, 1:35:2].T, np.broadcast_to(base[:17, :1], (17, 17)), overlapping]
    for left in views:
        for right in views:
            assert_all_close(f(left, right), [left.copy() @ right.copy(), left[0].copy() @ right[:, ::-2].copy()])
