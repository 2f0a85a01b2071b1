"""Convolutions, their transposes and upsampling, against SciPy and NumPy."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose

import symdl.tensor as T
from symdl import function, shared
from symdl.gradient import verify_grad
from symdl.tensor import nnet
from symdl.tensor.nnet import abstract_conv, dnn
from symdl.tensor.signal import conv as signal_conv

pytestmark = pytest.mark.simulated
rng = np.random.default_rng(0)
x, w, g = T.dtensor4("x"), T.dtensor4("w"), T.dtensor4("g")


def convolved(images, filters, widths=0, subsample=None, filter_flip=True, filter_dilation=None, num_groups=1):
    count = images.ndim - 2
    images = np.pad(images, [(0, 0), (0, 0), *np.broadcast_to(widths, (count, 2))])
    dilation = np.array(filter_dilation or [1] * count)
    spread = np.zeros((*filters.shape[:2], *(np.array(filters.shape[2:]) - 1) * dilation + 1))
    spread[(..., *(slice(None, None, n) for n in dilation))] = filters
    if filter_flip:
        spread = np.flip(spread, range(2, images.ndim))
    group = np.arange(len(filters)) // (len(filters) // num_groups)
    whole = [
        [scipy.signal.correlate(np.split(image, num_groups)[n], one, "valid")[0] for n, one in zip(group, spread)]
        for image in images
    ]
    return np.array(whole)[(..., *(slice(None, None, n) for n in subsample or [1] * count))]


def assert_all_close(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        assert one.shape == np.shape(other)
        assert_allclose(one, other, atol=1e-11)


def assert_transposes(images, filters, output, weights, of_images, of_filters):
    """Each gradient, paired with any operand, gives what the output gives paired with `weights`."""
    assert (of_images.shape, of_filters.shape) == (images.shape, filters.shape)
    assert_allclose([np.vdot(of_images, images), np.vdot(of_filters, filters)], np.vdot(output, weights))


@pytest.mark.parametrize(
    ("border_mode", "widths", "settings"),
    [
        ("valid", 0, {}),
        ("full", [[4], [1]], {"filter_dilation": (2, 1), "subsample": (1, 2)}),
        ("half", 1, {"filter_flip": False, "num_groups": 2}),
        (2, 2, {"subsample": (3, 2), "num_groups": 2}),
        (((0, 3), 1), [[0, 3], [1, 1]], {"filter_dilation": (1, 3)}),
    ],
)
def test_conv2d_and_its_transposes(border_mode, widths, settings, mode):
    given = {"border_mode": border_mode, **settings}
    y = nnet.conv2d(x, w, **given)
    transposes = [
        abstract_conv.conv2d_grad_wrt_inputs(g, w, x.shape, **given),
        abstract_conv.conv2d_grad_wrt_weights(x, g, w.shape, **given),
    ]
    images, filters = rng.normal(size=(2, 4, 7, 9)), rng.normal(size=(6, 4 // settings.get("num_groups", 1), 3, 2))
    wanted = convolved(images, filters, widths, **settings)
    weights = rng.normal(size=wanted.shape)
    got, *gradients = function([x, w, g], [y, *transposes, *T.grad((y * g).sum(), [x, w])])(images, filters, weights)
    assert_all_close([got, *gradients[:2]], [wanted, *gradients[2:]])
    assert_transposes(images, filters, wanted, weights, *gradients[:2])
    steps = settings.get("subsample", (1, 1)), settings.get("filter_dilation")
    assert abstract_conv.get_conv_output_shape(images.shape, filters.shape, border_mode, *steps) == wanted.shape


@pytest.mark.slow
def test_sizes_may_change_between_calls():
    y = nnet.conv2d(x, w, (None, 2, None, None), border_mode="half", subsample=(2, 1))
    f = function([x, w, g], [y, *T.grad((y * g).sum(), [x, w])])
    for batch, rows, columns, size in [(3, 6, 7, 3), (1, 6, 7, 3), (2, 9, 4, 3), (2, 1, 1, 1), (4, 5, 20, 4)]:
        images, filters = rng.normal(size=(batch, 2, rows, columns)), rng.normal(size=(3, 2, size, size))
        wanted = convolved(images, filters, size // 2, (2, 1))
        weights = rng.normal(size=wanted.shape)
        got, *gradients = f(images, filters, weights)
        assert_all_close([got], [wanted])
        assert_transposes(images, filters, wanted, weights, *gradients)
    got, _, of_filters = f(images[:0], filters, weights[:0])
    assert_all_close([got, of_filters], [wanted[:0], 0 * filters])


def test_conv3d_and_its_transposes():
    videos, filters = rng.normal(size=(2, 4, 4, 5, 6)), rng.normal(size=(2, 2, 2, 3, 2))
    settings = {"subsample": (1, 2, 1), "filter_dilation": (1, 1, 2), "num_groups": 2}
    wanted = convolved(videos, filters, [[1], [0], [2]], **settings)
    weights, given = rng.normal(size=wanted.shape), {"border_mode": (1, 0, 2), **settings}
    outputs = [
        nnet.conv3d(shared(videos), shared(filters), videos.shape, filters.shape, **given),
        abstract_conv.conv3d_grad_wrt_inputs(shared(weights), shared(filters), videos.shape, **given),
        abstract_conv.conv3d_grad_wrt_weights(shared(videos), shared(weights), filters.shape, **given),
    ]
    got, *gradients = function([], outputs)()
    assert_all_close([got], [wanted])
    assert_transposes(videos, filters, wanted, weights, *gradients)


def test_transposed_convolution_has_gradients():
    verify_grad(
        lambda a, b: nnet.conv2d_transpose(a, b, (None, 2, 6, 5), border_mode="half", input_dilation=(2, 2)),
        [rng.normal(size=(1, 3, 3, 3)), rng.normal(size=(3, 2, 3, 3))],
    )


def test_unshared_filters_and_their_transposes():
    images, filters = rng.normal(size=(2, 4, 4, 5)), rng.normal(size=(6, 3, 2, 2, 2, 3))
    given = {"subsample": (1, 2), "num_groups": 2}
    wanted, weights = np.zeros((2, 6, 3, 2)), rng.normal(size=(2, 6, 3, 2))
    for row, column in np.ndindex(3, 2):
        wanted[..., row, column] = convolved(images, filters[:, row, column], **given)[..., row, column]
    outputs = [
        nnet.conv2d(shared(images), shared(filters), unshared=True, **given),
        abstract_conv.conv2d_grad_wrt_inputs(shared(weights), shared(filters), images.shape, unshared=True, **given),
        abstract_conv.conv2d_grad_wrt_weights(shared(images), shared(weights), filters.shape, unshared=True, **given),
    ]
    got, *gradients = function([], outputs)()
    assert_all_close([got], [wanted])
    assert_transposes(images, filters, wanted, weights, *gradients)


def test_other_spellings():
    images, filters, mixing = (rng.normal(size=shape) for shape in [(2, 2, 5, 6), (4, 2, 3, 2), (3, 4, 1, 1)])
    a, b, c = map(shared, (images, filters, mixing))
    cases = [
        (
            nnet.conv.conv2d(a, b, images.shape, filters.shape, "full", unroll_batch=2),
            convolved(images, filters, [[2], [1]]),
        ),
        (dnn.dnn_conv(a, b, (1, 1), (2, 1), conv_mode="cross"), convolved(images, filters, 1, (2, 1), False)),
        (nnet.separable_conv2d(a, b[:, :1], c, 2), convolved(convolved(images, filters[:, :1], num_groups=2), mixing)),
        (
            nnet.separable_conv3d(a[:, :, None], b[:, :1, None], c[:, :, None], 2)[:, :, 0],
            convolved(convolved(images, filters[:, :1], num_groups=2), mixing),
        ),
        (
            nnet.causal_conv1d(a[:, :, 0], b[..., 0], (4, 2, 3), filter_dilation=2),
            convolved(images[:, :, 0], filters[..., 0], [4, 0], filter_dilation=[2]),
        ),
        (
            nnet.conv3d2d.conv3d(a[:, :, None], b[:, :, None], (2, 2, 1, 5, 6), None, ("full", "valid", "valid")),
            convolved(images[:, None], filters[:, None], [[1], [0], [0]]).swapaxes(1, 2),
        ),
        (
            signal_conv.conv2d(a[0, 0], b[0, 0], border_mode="full"),
            scipy.signal.convolve2d(images[0, 0], filters[0, 0]),
        ),
        (signal_conv.conv2d(a[0, 0], b[:, 0], (5, 6), (4, 3, 2)), convolved(images[:1, :1], filters[:, :1])[0]),
        (signal_conv.conv2d(a[:, 0], b[:, 0]), convolved(images[:, :1], filters[:, :1])),
    ]
    outputs, wanted = zip(*cases)
    assert_all_close(function([], outputs)(), wanted)


def test_types_of_results():
    one = T.addbroadcast(x, 0, 1, 2)
    assert nnet.conv2d(one, one).broadcastable == (True, True, False, False)
    assert nnet.conv2d(x, w, (1, 1, 3, 3), (1, 1, 3, 3)).broadcastable == (False,) * 4
    assert nnet.conv.conv2d(x, w, (1, 1, 3, 4), (1, 1, 3, 3)).broadcastable == (False, False, True, False)
    assert nnet.conv2d(T.ftensor4(), T.ftensor4(), border_mode="full").dtype == "float32"
    assert abstract_conv.get_conv_output_shape((None, 3, None, 9), (4, 3, 3, 3), "valid", (1, 2)) == (None, 4, None, 4)


@pytest.mark.parametrize(
    ("border_mode", "top"), [("valid", (2, 6, 3, 8)), ("full", (2, 6, 11, 10)), (((1, 0), 2), (2, 6, 4, 12))]
)
def test_each_shape_follows_from_the_other_two(border_mode, top):
    images, filters, settings = (2, 4, 7, 9), (6, 2, 3, 2), (border_mode, (1, 1), (2, 1))
    assert abstract_conv.get_conv_gradinputs_shape(filters, top, *settings, num_groups=2) == images
    assert abstract_conv.get_conv_gradweights_shape(images, top, *settings, num_groups=2) == filters
    assert abstract_conv.get_conv_gradinputs_shape(filters, top, border_mode, (2, 2)) == (2, 2, None, None)
    assert abstract_conv.check_conv_gradinputs_shape((None, 4, x.shape[2], 9), filters, top, *settings)
    assert not abstract_conv.check_conv_gradinputs_shape((2, 4, 7, 8), filters, top, *settings)


def test_shapes_are_checked_by_each_call(mode):
    f = function([x, w], nnet.conv2d(x, w, (2, None, 4, None), (None, None, None, 3), num_groups=2))
    for images, filters, message in [
        ((3, 2, 4, 4), (2, 1, 3, 3), "images do not have the shape declared"),
        ((2, 2, 4, 4), (2, 1, 3, 2), "filters do not have the shape declared"),
        ((2, 3, 4, 4), (2, 1, 3, 3), "num_groups does not divide"),
        ((2, 2, 4, 4), (2, 2, 3, 3), "different numbers of channels"),
        ((2, 2, 4, 2), (2, 1, 3, 3), "larger than the padded images"),
    ]:
        with pytest.raises(ValueError, match=message):
            f(np.ones(images), np.ones(filters))
    n = T.lscalar("n")
    f = function([g, w, n], nnet.conv2d_transpose(g, w, (None, None, n, n), border_mode=2))
    for length in (4, -1):
        with pytest.raises(ValueError, match="would not give the shape"):
            f(np.ones((1, 1, 1, 1)), np.ones((1, 1, 3, 3)), length)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"border_mode": "same"}, "border_mode"),
        ({"border_mode": -1}, "border_mode"),
        ({"border_mode": (1, 1, 1)}, "border_mode"),
        ({"subsample": (0, 1)}, "subsample"),
        ({"filter_dilation": 2}, "filter_dilation"),
        ({"num_groups": 0}, "num_groups"),
        ({"input_shape": (1, 2)}, "declared"),
        ({"imshp_logical": (1, 2, 2)}, "imshp_logical"),
        ({"input_shape": [None] * 4, "image_shape": [None] * 4}, "only one"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        nnet.conv2d(x, w, **settings)


def test_bilinear_upsampling():
    def upsampled(images, down, across):
        for axis, (ratio, step) in ((2, down), (3, across)):
            cells = np.arange(images.shape[axis])
            places = (np.arange(0, len(cells) * ratio, step) - (ratio - 1) // 2) / ratio
            images = np.apply_along_axis(lambda row, at=places, of=cells: np.interp(at, of, row), axis, images)
        return images

    images = rng.normal(size=(2, 3, 3, 4))
    cases = [
        (abstract_conv.bilinear_upsampling(x, 2), upsampled(images, (2, 1), (2, 1))),
        (abstract_conv.bilinear_upsampling(x, shared(3)), upsampled(images, (3, 1), (3, 1))),
        (abstract_conv.bilinear_upsampling(x, frac_ratio=((6, 4), (5, 3))), upsampled(images, (3, 2), (5, 3))),
        (abstract_conv.bilinear_kernel_1D(3), np.array([1, 2, 3, 2, 1]) / 3),
        (abstract_conv.bilinear_kernel_2D((2, 1), normalize=False), [[1], [2], [1]]),
    ]
    outputs, wanted = zip(*cases)
    assert_all_close(function([x], outputs)(images), wanted)
    verify_grad(lambda a: abstract_conv.bilinear_upsampling(a, 2), [images[:1, :2]])
