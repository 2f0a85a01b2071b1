"""Pooling and patches, against plain loops."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symdl.tensor as T
from symdl import function
from symdl.tensor.nnet.dnn import dnn_pool
from symdl.tensor.nnet.neighbours import images2neibs, neibs2images
from symdl.tensor.signal.downsample import max_pool_2d
from symdl.tensor.signal.pool import Pool, max_pool_2d_same_size, pool_2d, pool_3d

pytestmark = pytest.mark.simulated
rng = np.random.default_rng(0)
x, m = T.dtensor4("x"), T.dmatrix("m")
MODES = ["max", "sum", "average_inc_pad", "average_exc_pad"]


def starts(length, size, step, pad, ignore_border):
    if ignore_border:
        return range(-pad, length + pad - size + 1, step)
    return [start for start in range(0, length, step) if start == 0 or start - step + size < length]


def pooled(images, ws, ignore_border, stride, pad, kind):
    """The result, and the gradient of half the sum of its squares."""
    axes, steps = tuple(range(-len(ws), 0)), stride or ws
    corners = [starts(*row, ignore_border) for row in zip(images.shape[axes[0] :], ws, steps, pad)]
    result, gradient = np.zeros(images.shape[: axes[0]] + tuple(map(len, corners))), np.zeros(images.shape)
    for place, corner in zip(np.ndindex(result.shape[axes[0] :]), itertools.product(*corners)):
        key = (..., *(slice(max(start, 0), start + size) for start, size in zip(corner, ws)))
        window = images[key]
        shares = window == window.max(axes, keepdims=True) if kind == "max" else np.ones(window.shape)
        if kind != "sum":
            shares = shares / (
                np.prod(ws) if kind == "average_inc_pad" and ignore_border else shares.sum(axes, keepdims=True)
            )
        value = (shares * window).sum(axes, keepdims=True)
        result[(..., *place)] = value.squeeze(axes)
        gradient[key] += shares * value
    return [result, gradient]


@pytest.mark.parametrize(
    "settings",
    [((2, 2), True, (2, 2), (1, 1)), ((3, 2), False, None, (0, 0)), ((2, 3, 3), True, (1, 2, 2), (1, 1, 2))],
    ids=str,
)
def test_only_real_cells_share_the_gradient_of_minus_infinity(settings, mode):
    y = (pool_2d if len(settings[0]) == 2 else pool_3d)(x, *settings)
    f, marks = function([x], [y, T.grad(y.sum(), x)]), np.where(rng.random((2, 3, 4, 5)) < 0.9, 1.0, 2.0)
    wanted = pooled(marks, *settings, "max")
    result, gradient = f(np.where(marks == 1, -np.inf, marks))
    assert_array_equal(result, np.where(wanted[0] < 1.5, -np.inf, 2))
    assert_allclose(gradient, wanted[1] / marks)
    marks[0, 0, 0, 0] = np.nan
    result, gradient = f(np.where(marks == 1, -np.inf, marks))
    assert gradient[0, 0, 0, 0] == np.isnan(result).sum() and gradient.sum() == pytest.approx(result.size)


def with_gradient(y):
    return [y, T.grad((y**2).sum() / 2, x)]


def tied(*shape):
    """Negative, so that padding with zeros would win a maximum."""
    return -rng.integers(1, 5, shape).astype(float)


@pytest.mark.parametrize(
    "settings",
    [
        ((2, 3), True, None, (0, 0)),
        ((2, 3), False, None, (0, 0)),
        ((2, 2), True, (2, 2), (1, 1)),
        ((3, 3), True, (2, 1), (1, 2)),
        ((3, 2), False, (2, 3), (0, 0)),
        ((2, 2, 3), False, (1, 2, 2), (0, 0, 0)),
    ],
    ids=str,
)
def test_values_and_gradients(settings, mode):
    pool = pool_2d if len(settings[0]) == 2 else pool_3d
    f = function([x], [y for kind in MODES for y in with_gradient(pool(x, *settings, kind))])
    images = tied(2, 3, 7, 10)
    wanted = [y for kind in MODES for y in pooled(images, *settings, kind)]
    for got, expected in zip(f(images), wanted, strict=True):
        assert_allclose(got, expected, strict=True)
    assert tuple(Pool.out_shape(images.shape, *settings, ndim=len(settings[0]))) == wanted[0].shape


def test_sizes_may_change_between_calls():
    cases = [((2, 2), True, None, (0, 0), "max"), ((3, 3), False, (2, 2), (0, 0), "average_exc_pad")]
    f = function([x], [y for case in cases for y in with_gradient(pool_2d(x, *case))])
    for shape in [(3, 2, 6, 6), (1, 2, 6, 6), (2, 2, 9, 5), (2, 1, 1, 4), (0, 2, 4, 4)]:
        images = tied(*shape)
        for got, wanted in zip(f(images), [y for case in cases for y in pooled(images, *case)]):
            assert_allclose(got, wanted, strict=True)


def test_symbolic_windows():
    ws, stride, pad = T.ivector("ws"), T.lvector("stride"), T.lvector("pad")
    f = function([x, ws, stride, pad], [*with_gradient(pool_2d(x, ws, True, stride, pad)), pool_2d(x, ws, mode="sum")])
    images = tied(1, 2, 6, 7)
    for size, step, width in [((2, 2), (1, 2), (0, 1)), ((3, 4), (3, 1), (2, 0))]:
        wanted = [*pooled(images, size, True, step, width, "max"), pooled(images, size, False, None, (0, 0), "sum")[0]]
        for got, expected in zip(f(images, size, step, width), wanted):
            assert_allclose(got, expected, strict=True)
    for bad, message in [
        (((0, 2), (1, 1), (0, 0)), "not positive"),
        (((2, 2), (1, 0), (0, 0)), "not positive"),
        (((2, 2), (1, 1), (-1, 0)), "padding is negative"),
        (((2, 2), (1, 1), (2, 0)), "narrower"),
    ]:
        with pytest.raises(ValueError, match=message):
            f(images, *bad)


def test_other_spellings_and_dtypes():
    images = tied(2, 1, 5, 5)
    wanted = pooled(images, (3, 3), True, (1, 1), (1, 1), "max")[0]
    outputs = [
        pool_2d(x, ds=(3, 3), ignore_border=True, st=(1, 1), padding=(1, 1)),
        max_pool_2d(x, (3, 3), True, (1, 1), (1, 1)),
        dnn_pool(x, (3, 3), pad=(1, 1)),
        pool_2d(x.astype("int8"), (3, 3), True, (1, 1), (1, 1)),
    ]
    assert_array_equal(function([x], outputs)(images), [wanted] * 4)
    assert outputs[-1].dtype == "int8"
    assert {pool_2d(T.fmatrix(), (2, 2), mode=kind).dtype for kind in MODES} == {"float32"}
    assert pool_2d(T.addbroadcast(x, 1, 3), (2, 1), True).broadcastable == (False, True, False, False)


def test_max_pool_of_the_same_size():
    got = max_pool_2d_same_size(m, (2, 2)).eval({m: [[1, 2, 5, 5, 9], [4, 3, 0, 1, 9], [9, 9, 9, 9, 9]]})
    assert got.tolist() == [[0, 0, 5, 5, 0], [4, 0, 0, 0, 0], [0, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"ws": (2, 2), "pad": (1, 1)}, NotImplementedError, "ignore_border"),
        ({"ws": (2, 2), "pad": (2, 0), "ignore_border": True}, NotImplementedError, "narrower"),
        ({"ws": (2, 2), "mode": "mean"}, ValueError, "mode"),
        ({"ws": (2, 0)}, ValueError, "at least 1"),
        ({"ws": (2, 2.5)}, TypeError, "integer"),
        ({"ws": (2, 2), "ds": (2, 2)}, ValueError, "only one"),
        ({}, ValueError, "ws"),
    ],
)
def test_bad_settings_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        pool_2d(x, **settings)


def test_patches():
    def patches(images, size, step):
        view = np.lib.stride_tricks.sliding_window_view(images, size, (2, 3))
        return view[:, :, :: step[0], :: step[1]].reshape(-1, size[0] * size[1])

    images = rng.normal(size=(2, 2, 5, 6))
    ring = [(0, 0), (0, 0), (1, 1), (1, 1)]
    cases = [
        (images2neibs(x, (3, 2), (2, 2)), patches(images, (3, 2), (2, 2))),
        (images2neibs(x, (2, 4), mode="ignore_borders"), patches(images, (2, 4), (2, 4))),
        (images2neibs(x, (3, 3), (2, 1), "half"), patches(np.pad(images, ring), (3, 3), (2, 1))),
        (images2neibs(x, (2, 2), (1, 2), "full"), patches(np.pad(images, ring), (2, 2), (1, 2))),
        (images2neibs(x, (3, 3), (2, 4), "wrap_centered"), patches(np.pad(images, ring, "wrap"), (3, 3), (2, 4))),
        (neibs2images(images2neibs(x, (5, 2)), (5, 2), x.shape), images),
        (
            neibs2images(images2neibs(x, (2, 3), mode="ignore_borders"), (2, 3), x.shape, "ignore_borders"),
            images * (np.arange(5) < 4)[:, None],
        ),
    ]
    f = function([x], [case[0] for case in cases])
    for got, (_, wanted) in zip(f(images), cases):
        assert_array_equal(got, wanted, strict=True)
    with pytest.raises(TypeError, match="do not end at the image's edge"):
        f(images[:, :, :4])
