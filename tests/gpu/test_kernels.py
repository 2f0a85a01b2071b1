"""Each skeleton and each way of sharing a nest among threads, against NumPy."""

import re

import numpy as np
import pytest
import scipy.special
from engines import ENGINES
from harness.jobs import JOBS, make_job
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl.codegen.cuda.device import DeviceArray, open_device
from symdl.codegen.cuda.nvrtc import compile_module
from symdl.codegen.cuda.tiles import candidates
from symdl.tensor.correlation import correlate
from tests.support.formulas import added_at, variables_like

rng = np.random.default_rng(0)


def whole(*shape, dtype="float32"):
    return rng.integers(-4, 5, shape).astype(dtype)


def assigned(x, rows, y):
    x = x.copy()
    x[rows] = y
    return x


def same(function):
    return function, function


ROWS = rng.integers(0, 40, 900)
# name: (symbolic, NumPy, arguments, what the kernels must contain)
KERNELS = {
    "wide with a tail": (*same(lambda x, y: x * y + 1), [whole(70_001), whole(70_001)], "move_wide<4, true>"),
    "wide rows": (
        *same(lambda x, b: x + b),
        [whole(300, 128, dtype="float64"), whole(128, dtype="float64")],
        "move_wide<2, true>",
    ),
    "short rows": (*same(lambda x: x.max(1)), [whole(500, 13)], "reduce_group<16>"),
    "warp rows": (*same(lambda x: x.sum(1)), [whole(700, 200)], "reduce_group<32>"),
    "block rows": (*same(lambda x: x.argmin(1)), [whole(5, 3000)], "reduce_group<256>"),
    "columns": (*same(lambda x: x.sum(0)), [whole(3001, 70)], "kernel1"),
    "few columns": (*same(lambda x: x.min(0)), [whole(90_001, 3)], "kernel1"),
    "channels": (*same(lambda x: x.sum((0, 2))), [whole(40, 6, 1100)], "reduce_group"),
    "whole": (*same(lambda x: (x * x).sum()), [whole(300_007)], "kernel1"),
    "both ways": (*same(lambda x: x.sum(0)[:9] + x.sum(1)[:9]), [whole(600, 300)], "reduce_group"),
    "softmax": (T.nnet.softmax, lambda x: scipy.special.softmax(x, 1), [whole(9, 1000)], "__shared__ u8"),
    "long softmax": (T.nnet.softmax, lambda x: scipy.special.softmax(x, 1), [whole(3, 20_001)], "reduce_group<256>"),
    "row used twice": (*same(lambda x, w: (x @ w) @ x), [whole(200, 300), whole(300)], "reduce_group"),
    "warp scan": (*same(lambda x: x.cumsum(1)), [whole(11, 100)], "scan_rows<32"),
    "block scan": (*same(lambda x: x.cumsum()), [whole(5003, dtype="int64")], "scan_rows<256"),
    "scatter add": (
        lambda x, i, y: T.inc_subtensor(x[i], y),
        added_at,
        [whole(40, 600), ROWS, whole(900, 600)],
        "scatter_in_order<",
    ),
    "rare additions": (
        lambda x, i, y: T.inc_subtensor(x[i], y),
        added_at,
        [whole(40, 600), ROWS[:50], whole(50, 600)],
        "scatter_in_order<512>(1, ",
    ),
    "last write wins": (
        lambda x, i, y: T.set_subtensor(x[i], y),
        assigned,
        [whole(40), ROWS, whole(900)],
        "scatter_in_order<",
    ),
    "transpose": (*same(lambda x, y: x.swapaxes(1, 2) + y), [whole(3, 70, 45), whole(3, 45, 70)], "transposed_tiles<"),
    "small product": (*same(lambda a, b: abs(a @ b)), [whole(10, 784), whole(784, 16)], "tiled_product<"),
    "tiles": (
        *same(lambda a, b, c: abs(a.T @ b + c)),
        [whole(70, 130), whole(70, 131), whole(131)],
        "tiled_product<f32, i32",
    ),
    "large tiles": (*same(lambda a, b: a @ b.T), [whole(750, 19), whole(730, 19)], "tiled_product<f32, i32"),
    "integer tiles": (
        *same(lambda a, b: a @ b),
        [whole(2, 300, 40, dtype="int32"), whole(2, 40, 290, dtype="int32")],
        "tiled_product<i32, i32",
    ),
}


def compiled(symbolic, values):
    inputs = variables_like(values)
    return symdl.function(inputs, symbolic(*inputs))


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name, either_order):
    symbolic, reference, values, expected = KERNELS[name]
    f = compiled(symbolic, values)
    assert_allclose(f(*values), reference(*values), rtol=1e-5)
    assert expected in f.source().partition('extern "C"')[2]


@pytest.mark.parametrize("seed", range(12))
def test_any_way_to_tile_a_product(seed, monkeypatch):
    own = np.random.default_rng(seed)

    def any_tiles(problem, in_one_block):
        return own.choice([tiles for tiles in candidates(problem, in_one_block) if bool(tiles.stage) == seed % 2])

    def formula(a, b):
        return abs((a.T if seed & 2 else a) @ (b.T if seed & 4 else b)) + seed

    monkeypatch.setattr("symdl.codegen.cuda.products.choose_tiles", any_tiles)
    rows, depth, columns = own.integers(17, 150, 3)
    shapes = (depth, rows) if seed & 2 else (rows, depth), (columns, depth) if seed & 4 else (depth, columns)
    values = [whole(*shape, dtype="float64" if seed % 3 else "float32") for shape in shapes]
    assert_array_equal(compiled(formula, values)(*values), formula(*values))


PRODUCTS = {
    "plain": (lambda a, b: a @ b, (260, 270), (270, 250)),
    "both transposed, with an epilogue": (lambda a, b: abs(a.T @ b.T) + 1, (270, 260), (250, 270)),
    "transposed result": (lambda a, b: (a @ b).T, (260, 270), (270, 250)),
    "sliced": (lambda a, b: a[3:, 1:] @ b[::2, :-5], (263, 271), (540, 255)),
    "strided both ways": (lambda a, b: a[::2, ::2] @ b[::-1], (520, 540), (270, 250)),
    "batched": (lambda a, b: a @ b.swapaxes(1, 2), (3, 200, 170), (3, 190, 170)),
    "batches reversed": (lambda a, b: a[::-1] @ b, (3, 200, 170), (3, 170, 190)),
    "three axes": (lambda a, b: a.swapaxes(0, 1) @ b, (13, 20, 270), (270, 250)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_large_products_through_cublas(name, dtype, early_cublas):
    function, *shapes = PRODUCTS[name]
    values = [whole(*shape, dtype=dtype) for shape in shapes]
    f = compiled(function, values)
    for rows in (None, None, -1, 0):  # launched, replayed, with symbolic extents, and empty
        a = (
            values[0][:, :rows]
            if name.startswith(("batch", "three")) or "both transposed" in name
            else values[0][:rows]
        )
        assert_array_equal(f(a, values[1]), function(a, values[1]))
    assert "tiled_product" not in f.source(*values)


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_is_used_only_on_request(tf32, configure, counted, early_cublas):
    configure(tf32=tf32)
    values = [whole(260, 260)] * 2
    did = counted(lambda: compiled(T.dot, values)(*values))
    assert (did["cublas products"], did["tf32 products"]) == (not tf32, tf32)


def test_a_kernel_of_many_operands_fits_the_oldest_limit_on_parameters():
    weights = [symdl.shared(np.full(2, n, "float32")) for n in range(520)]
    f = symdl.function([], T.concatenate(weights))
    for _ in range(2):
        assert_array_equal(f(), np.arange(520).repeat(2))
    assert max(line.count(",") for line in f.source().splitlines() if "__global__" in line) < 512


def test_a_kernel_in_a_replayed_loop_can_find_its_operands_in_the_block(monkeypatch):
    monkeypatch.setattr("symdl.codegen.cuda.routine._MOST_PARAMETERS", 0)
    f = compiled(lambda x: symdl.scan(lambda row, total: total + row, x, T.zeros_like(x[0]))[0], [whole(1, 1)])
    for rows in (3, 3, 4, 4, 4):
        x = whole(rows, 40_000)
        assert_array_equal(f(x), x.cumsum(0))
    assert "block_[" in f.source()


def test_offsets_past_two_to_the_31():
    device, length = open_device(0), 2**31 + 64
    big = DeviceArray(device, (length,), "int8")
    DeviceArray(device, (64,), "int8", big.pointer + 2**31, big).set(np.arange(64, dtype="int8"))
    x, i = T.bvector(), T.lvector()
    f = symdl.function([x, i], [x[-3:], x[i], x.reshape((-1, 64))[-1].sum()])
    assert [result.tolist() for result in f(big, [2**31 + 7])] == [[61, 62, 63], [7], 2016]


@pytest.mark.parametrize("size", ["listed", "awkward", "large"])
@pytest.mark.parametrize("name", JOBS)
def test_benchmark_kernels_spill_no_registers(name, size):
    job = make_job(name, size, blank=True)
    f, *_ = ENGINES["symdl"](job, "cpu")
    gpu = symdl.function(f.computation.inputs, f.computation.outputs, updates=f.computation.updates, device="cuda")
    _, log = compile_module(gpu.source(*job.inputs), "sm_90", ["--ptxas-options=-v", "--no-cache"])
    spills = re.findall(r"(\d+) bytes spill", log)
    assert set(spills) == {"0"}
    assert "pragma" not in log


CONVOLUTIONS = {
    "1-D": ((3, 1, 9, 300), (1, 16, 9, 3), (1,), (2,)),
    "2-D in groups, with strides": ((4, 2, 5, 21, 20), (2, 24, 5, 3, 3), (2, 1), (1, 1)),
    "3-D": ((2, 1, 4, 9, 10, 8), (1, 16, 4, 2, 3, 2), (1, 1, 1), (1, 1, 1)),
}


def convolution_step(name, device):
    images, filters, *steps = CONVOLUTIONS[name]
    x, w = (
        T.TensorType("float32", [False] * len(images))(),
        symdl.shared(np.random.default_rng(1).integers(-2, 3, filters).astype("float32")),
    )
    y = correlate(x, w, *steps)
    of_images, of_filters = T.grad(abs(y).sum(), [x, w])
    return symdl.function([x], [y, of_images, of_filters], updates={w: w - T.sgn(of_filters)}, device=device)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_and_their_gradients_match_the_cpu(name):
    gpu, cpu = (convolution_step(name, device) for device in ("cuda", "cpu"))
    images = whole(*CONVOLUTIONS[name][0])
    for batch in (images, images, images[1:], images[:0]):
        for got, wanted in zip(gpu(batch), cpu(batch)):
            assert_array_equal(got, wanted)
