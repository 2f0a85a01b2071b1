"""Values and gradients of layers, losses and optimizers, against PyTorch's."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl import nn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("interpreted")]
torch = pytest.importorskip("torch")
torch.set_num_threads(1)
F = torch.nn.functional
rng = np.random.default_rng(0)
LENGTHS = np.array([5, 2, 4])
MASK = np.arange(5) < LENGTHS[:, None]


def compare(ours, theirs, x, parameters=(), mode=None):
    """`theirs` takes the input and the parameters, which get random values. Gradients are of a random projection."""
    for p in parameters:
        p.set_value(rng.normal(size=p.get_value().shape) / 2)
    leaves = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in (x, *(p.get_value() for p in parameters))]
    wanted = theirs(*leaves)
    weights = rng.normal(size=wanted.shape)
    slopes = torch.autograd.grad((wanted * torch.tensor(weights)).sum(), [a for a in leaves if a.requires_grad])
    symbol = T.TensorType(x.dtype, [False] * x.ndim)("x")
    y = ours(symbol)
    gradients = T.grad((y * weights).sum(), [symbol] * (x.dtype.kind == "f") + list(parameters))
    for found, right in zip(symdl.function([symbol], [y, *gradients], mode)(x), [wanted, *slopes], strict=True):
        assert_allclose(found, right.detach().numpy(), rtol=1e-8, atol=1e-10, strict=True)
    return wanted.shape[1:]


def compare_layer(layer, theirs, shape, mode=None, **options):
    layer.build(shape[1:])
    found = compare(lambda x: layer(x, **options), theirs, rng.normal(size=shape), layer.parameters, mode)
    assert layer.output_shape == found


@pytest.mark.parametrize(
    ("name", "theirs"),
    {
        "sigmoid": torch.sigmoid,
        "tanh": torch.tanh,
        "softplus": F.softplus,
        "relu": F.relu,
        "leaky_relu": F.leaky_relu,
        "elu": F.elu,
        "gaussian": lambda x: torch.exp(-x * x),
        "softmax": lambda x: x.softmax(-1),
    }.items(),
)
def test_activations(name, theirs):
    x = rng.normal(size=(3, 2, 4)) * 3
    x[0, 0, 0] = 0
    compare(nn.Activation(name), theirs, x)


IMAGES = (2, 4, 7, 8)
LAYERS = {
    "dense": (lambda: nn.Dense(3, "tanh"), lambda x, w, b: (x @ w + b).tanh(), (5, 4)),
    "dense steps": (lambda: nn.Dense(1, use_bias=False), lambda x, w: x @ w, (2, 5, 4)),
    "maxout": (lambda: nn.Maxout(2, 3), lambda x, w, b: (x @ w + b).view(5, 2, 3).amax(-1), (5, 4)),
    "prelu": (nn.PReLU, F.prelu, (5, 4)),
    "prelu images": (nn.PReLU, F.prelu, IMAGES),
    "flatten": (nn.Flatten, lambda x: x.flatten(1), IMAGES),
    "reshape": (lambda: nn.Reshape((1, 28, 8)), lambda x: x.view(2, 1, 28, 8), IMAGES),
    "max": (nn.MaxPooling2D, lambda x: F.max_pool2d(x, 2), IMAGES),
    "overlapping": (lambda: nn.MaxPooling2D(3, (2, 1)), lambda x: F.max_pool2d(x, 3, (2, 1)), IMAGES),
    "average": (lambda: nn.AveragePooling2D((3, 2), 2), lambda x: F.avg_pool2d(x, (3, 2), 2), IMAGES),
    "global": (nn.GlobalAveragePooling2D, lambda x: x.mean((2, 3)), IMAGES),
    "layer norm": (nn.LayerNormalization, lambda x, *w: F.layer_norm(x, [4], *w), (2, 3, 4)),
    "channel norm": (nn.LayerNormalization, lambda x, *w: F.layer_norm(x.movedim(1, 3), [4], *w).movedim(3, 1), IMAGES),
    "residual": (lambda: nn.Residual(nn.Dense(4, "relu")), lambda x, w, b: x + (x @ w + b).relu(), (5, 4)),
    "shortcut": (
        lambda: nn.Residual([nn.Conv2D(2, 3, 2, "same")], nn.Conv2D(2, 1, 2)),
        lambda x, w, b, v, c: F.conv2d(x, w, b, 2, 1) + F.conv2d(x, v, c, 2),
        IMAGES,
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    make, theirs, shape = LAYERS[name]
    compare_layer(make(), theirs, shape, "FAST_RUN" if name in ("maxout", "layer norm") else None)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("size", "options", "padding"),
    [
        (3, {}, 0),
        (3, {"padding": "same"}, "same"),
        ((2, 4), {"padding": "same"}, "same"),
        (2, {"padding": "same", "dilation": (2, 3)}, "same"),
        ((3, 2), {"padding": "full"}, (2, 1)),
        (3, {"strides": (2, 3), "padding": (0, 2)}, (0, 2)),
        (3, {"strides": 2, "dilation": 2, "groups": 2, "padding": 1}, 1),
    ],
)
def test_convolutions(size, options, padding):
    geometry = options.get("strides", 1), padding, options.get("dilation", 1), options.get("groups", 1)
    mode = "FAST_RUN" if "groups" in options else None
    compare_layer(nn.Conv2D(6, size, **options), lambda *given: F.conv2d(*given, *geometry), IMAGES, mode)


def test_embedding():
    layer = nn.Embedding(6, 3)
    compare(layer, F.embedding, rng.integers(0, 6, (4, 5)), layer.parameters)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4, 5)])
def test_batch_norm_and_its_running_statistics(shape):
    layer = nn.BatchNormalization(momentum=0.7)
    running = torch.zeros(3).double(), torch.ones(3).double()
    for training, mode in [(True, None), (True, "FAST_RUN"), (False, None)]:

        def theirs(x, *weights, training=training):
            return F.batch_norm(x, *running, *weights, training, 0.3)

        compare_layer(layer, theirs, shape, mode, training=training)
        assert_allclose([layer.mean.get_value(), layer.variance.get_value()], torch.stack(running))


def test_batch_norm_leaves_out_padding():
    layer = nn.BatchNormalization(input_shape=(None, 2))
    running = torch.zeros(2).double(), torch.ones(2).double()
    compare(
        lambda x: layer(x, True, MASK)[MASK.nonzero()],
        lambda x, *weights: F.batch_norm(x[MASK], *running, *weights, True),
        rng.normal(size=(3, 5, 2)),
        layer.parameters,
    )
    assert_allclose([layer.mean.get_value(), layer.variance.get_value()], torch.stack(running))


def recurrent(kind, x, weights, lengths, layers=1, both_ways=False, initial=None):
    """PyTorch's outputs and last states, on packed sequences, with our weights."""
    module = getattr(torch.nn, kind)(x.shape[2], 4, layers, batch_first=True, bidirectional=both_ways).double()
    each, values = 4 if kind == "GRU" else 3, []
    for n in range(0, len(weights), each):
        w, u, b, *more = weights[n : n + each]
        values += [w.T, u.T, b, F.pad(more[0], (8, 0)) if more else 0 * b]
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    named = dict(zip(dict(module.named_parameters()), values, strict=True))
    outputs, last = torch.func.functional_call(module, named, (packed, initial))
    return torch.nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True)[0], last


KINDS = {"RNN": nn.SimpleRNN, "GRU": nn.GRU, "LSTM": nn.LSTM}


@pytest.mark.parametrize("kind", KINDS)
def test_recurrent_layers(kind):
    layer = KINDS[kind](4, return_sequences=True)
    compare_layer(layer, lambda x, *weights: recurrent(kind, x, weights, [5] * 3)[0], (3, 5, 2))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("return_sequences", [False, True])
def test_masked_stacked_bidirectional_layers(kind, return_sequences):
    stack = [nn.Bidirectional(KINDS[kind](4, return_sequences=each)) for each in (True, return_sequences)]
    model = nn.Sequential([nn.Masking(np.nan), *stack], (None, 2))

    def theirs(x, *weights):
        outputs, last = recurrent(kind, x, weights, LENGTHS, 2, True)
        return outputs if return_sequences else torch.hstack(list((last[0] if kind == "LSTM" else last)[2:]))

    x, kept = np.where(MASK[..., None], rng.normal(size=(3, 5, 2)), np.nan), MASK[..., None] if return_sequences else 1
    mode = "FAST_RUN" if (kind, return_sequences) == ("GRU", False) else None
    compare(lambda x: model(x) * kept, theirs, x, model.parameters, mode)


def test_first_and_last_states():
    layer, x = nn.LSTM(4, input_shape=(None, 2)), rng.normal(size=(3, 5, 2))
    compare(
        lambda starts: T.stack(layer.run(x, [starts[0], starts[1]], MASK)[1]),
        lambda starts, *w: torch.cat(recurrent("LSTM", torch.tensor(x), w, LENGTHS, initial=starts.split(1))[1]),
        rng.normal(size=(2, 3, 4)),
        layer.parameters,
        "FAST_RUN",
    )


def attention(x, memory, weights, heads, mask=None, causal=False):
    module = torch.nn.MultiheadAttention(6, heads, batch_first=True).double()
    values = [torch.hstack(weights[:6:2]).T, torch.cat(weights[1:6:2]), weights[6].T, weights[7]]
    options = {"key_padding_mask": None if mask is None else torch.tensor(~mask), "average_attn_weights": False}
    options["attn_mask"] = torch.ones(5, 5).triu(1).bool() if causal else None
    named = dict(zip(dict(module.named_parameters()), values, strict=True))
    return torch.func.functional_call(module, named, (x, memory, memory), options)


@pytest.mark.parametrize(
    ("heads", "mask", "causal"), [(1, None, False), (6, None, True), (3, MASK, False), (2, MASK, True)]
)
def test_attention(heads, mask, causal):
    layer, mode = nn.Attention(heads, causal), "FAST_RUN" if heads == 2 else None
    compare_layer(layer, lambda x, *w: attention(x, x, w, heads, mask, causal)[0], (3, 5, 6), mode, mask=mask)


def test_attention_to_a_memory_and_its_weights():
    layer, x = nn.Attention(2, input_shape=(None, 6)), rng.normal(size=(3, 2, 6))
    compare(
        lambda memory: T.concatenate([y.flatten(2) for y in layer.attend(x, memory, MASK)], 1),
        lambda memory, *w: torch.hstack([y.flatten(1) for y in attention(torch.tensor(x), memory, w, 2, MASK)]),
        rng.normal(size=(3, 5, 6)),
        layer.parameters,
    )


SOFT, LABELS, EACH = rng.dirichlet([1] * 4, 5), rng.integers(0, 4, 5), {"reduction": "none"}
LOSSES = {
    "quadratic": ("linear", SOFT, lambda x, t: F.mse_loss(x, t, **EACH).mean(1)),
    "binary_cross_entropy": ("sigmoid", SOFT, lambda x, t: F.binary_cross_entropy_with_logits(x, t, **EACH).mean(1)),
    "cross_entropy": ("softmax", LABELS, lambda x, t: F.cross_entropy(x, t, **EACH)),
    "categorical_crossentropy": ("softmax", SOFT, lambda x, t: F.cross_entropy(x, t, **EACH)),
    "logit_cross_entropy": ("linear", LABELS, lambda x, t: F.cross_entropy(x, t, **EACH)),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("scale", "how"), [(1, None), (1000, "FAST_RUN")])
def test_losses(name, scale, how):
    activation, targets, theirs = LOSSES[name]
    compare(
        lambda x: nn.losses.BY_NAME[name](nn.Activation(activation)(x), targets),
        lambda x: theirs(x, torch.tensor(targets)),
        rng.normal(size=(5, 4)) * scale,
        mode=how,
    )


@pytest.mark.parametrize("padding", [None, "after", "before"])
def test_ctc(padding):
    labels = np.array([[1, 1, 3], [0, -1, 0], [2, 3, 0]])
    lengths, mask = (LENGTHS, MASK[:, :: 1 if padding == "after" else -1]) if padding else ([5] * 3, None)

    def theirs(x):
        x = torch.stack([row.roll(int(n), 0) for row, n in zip(x, lengths)]) if padding == "before" else x
        logs = x.log_softmax(2).transpose(0, 1)
        return F.ctc_loss(logs, torch.tensor(labels).relu(), list(lengths), [3, 0, 2], **EACH)

    mode = "FAST_RUN" if padding == "after" else None
    compare(lambda x: nn.losses.ctc(x, labels, mask), theirs, rng.normal(size=(3, 5, 4)), mode=mode)


def descend(ours, theirs, clip=None, schedule=None, mode=None, dtype="float64"):
    x, starts = rng.normal(size=(6, 3)).astype(dtype), [rng.normal(size=shape).astype(dtype) for shape in [(3, 2), 2]]
    w, b = parameters = [symdl.shared(start) for start in starts]
    step = symdl.function([], updates=ours(((T.dot(x, w) + b) ** 4).mean(), parameters), mode=mode)
    leaves = [torch.tensor(start, requires_grad=True) for start in starts]
    optimizer = theirs(leaves)
    scheduler = schedule and schedule(optimizer)
    for _ in range(8):
        step()
        optimizer.zero_grad()
        ((torch.tensor(x) @ leaves[0] + leaves[1]) ** 4).mean().backward()
        if clip:
            clip(leaves)
        optimizer.step()
        if scheduler:
            scheduler.step()
        for p, leaf in zip(parameters, leaves):
            # PyTorch adds 1e-6 to the norm that it clips by.
            close = 1e-5 if clip or dtype == "float32" else 1e-10
            assert_allclose(p.get_value(), leaf.detach().numpy(), rtol=close, atol=close, strict=True)


OPTIMIZERS = {
    "sgd": ({}, "SGD", {}),
    "momentum": ({"momentum": 0.8}, "SGD", {"momentum": 0.8}),
    "nesterov": ({}, "SGD", {"momentum": 0.9, "nesterov": True}),
    "adagrad": ({"epsilon": 0.1}, "Adagrad", {"eps": 0.1}),
    "rmsprop": ({"epsilon": 0.1}, "RMSprop", {"alpha": 0.9, "eps": 0.1}),
    "adam": ({"beta1": 0.7, "epsilon": 0.1}, "Adam", {"betas": (0.7, 0.999), "eps": 0.1}),
}
CLIPS = {"clip_norm": torch.nn.utils.clip_grad_norm_, "clip_value": torch.nn.utils.clip_grad_value_}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(("decay", "clip"), [(0, None), (0.3, None), (0.3, "clip_norm"), (0, "clip_value")])
def test_optimizers(name, decay, clip):
    options, kind, their_options = OPTIMIZERS[name]
    descend(
        lambda *given: getattr(nn, name)(*given, 0.002, weight_decay=decay, **options, **{clip: 2} if clip else {}),
        lambda leaves: getattr(torch.optim, kind)(leaves, 0.002, weight_decay=decay, **their_options),
        clip and (lambda leaves: CLIPS[clip](leaves, 2)),
    )


SCHEDULES = {
    "StepLR": (nn.schedules.exponential(0.1, 0.3, 3), (3, 0.3)),
    "CosineAnnealingLR": (nn.schedules.cosine(0.1, 7, 0.01), (7, 0.01)),
    "LinearLR": (nn.schedules.warm_up(0.1, 4), (0.25, 1, 3)),
    "LambdaLR": (nn.schedules.warm_up(lambda n: 0.1 / (n + 2), 3), (lambda n: min((n + 1) / 3, 1) / (n + 2),)),
}


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_schedules_and_decoupled_decay(name, dtype, configure):
    configure(floatX="float32")  # which must not round the constants of float64 parameters
    ours, arguments = SCHEDULES[name]
    descend(
        lambda *given: nn.adam(*given, ours, decoupled_decay=0.2),
        lambda leaves: torch.optim.AdamW(leaves, 0.1, weight_decay=0.2),
        schedule=lambda optimizer: getattr(torch.optim.lr_scheduler, name)(optimizer, *arguments),
        mode="FAST_RUN" if name == "CosineAnnealingLR" else None,
        dtype=dtype,
    )


def test_adam_counts_only_the_steps_for_which_a_weight_was_not_frozen(tmp_path, configure):
    configure(mode="FAST_COMPILE", floatX="float64")

    def made():
        model = nn.Sequential([nn.Dense(3, use_bias=False) for _ in range(2)], [3])
        model.compile("adam", "quadratic", learning_rate=0.1)
        return model

    model, x = made(), np.cos(np.arange(12.0) ** 2).reshape(4, 3)
    leaves = [torch.tensor(p.get_value(), requires_grad=True) for p in model.parameters]
    optimizer = torch.optim.Adam(leaves, 0.1)
    for trainable in (False, True, False, True):
        model.save(tmp_path / "file"), (model := made()).load(tmp_path / "file")
        model = copy.deepcopy(model)
        model.layers[0].trainable = leaves[0].requires_grad = trainable
        model.fit(x, x, epochs=3, verbose=False)
        for _ in range(3):
            optimizer.zero_grad()
            ((torch.tensor(x) @ leaves[0] @ leaves[1] - torch.tensor(x)) ** 2).mean().backward()
            optimizer.step()
    assert_allclose([p.get_value() for p in model.parameters], [leaf.detach() for leaf in leaves])
