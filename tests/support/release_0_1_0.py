"""What the files in `data/0.1.0` hold, and what each graph should compute. Never rewrite those: add a release's own.

Release 0.1.0 wrote them by `python - FOLDER < release_0_1_0.py`, which puts no path in them. Only it runs the
functions that build graphs. A later symdl runs the references, `network` and the exports.
"""

import lzma
import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.special

import symdl
import symdl.tensor as T
import symdl.tensor.fft
import symdl.tensor.nlinalg
from symdl import gradient, nn, sparse
from symdl.ifelse import ifelse
from symdl.sandbox.rng_mrg import MRG_RandomStreams
from symdl.tensor.shared_randomstreams import RandomStreams
from symdl.tensor.signal.pool import pool_2d

POINT = np.array([[0.81, 0.23, 0.42], [0.17, 0.66, 0.34], [0.58, 0.12, 0.93]])
WEIGHTS = np.cos(np.arange(9.0)).reshape(3, 3)
PATTERN = np.array([[1.0, 0, 2], [0, 0, 3], [4, 5, 0]])
X = np.sin(np.arange(48.0) ** 2).reshape(16, 3)
Y = (X[:, 0] > 0).astype(int)
OPTIMIZERS = ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam"]

# By name: a function of a symbolic matrix, and the same in NumPy.
SMOOTH, ROUGH = {}, {}
# By name: a function that gives its argument, and its gradient in terms of the one that it is given.
STEERED = {}


def smooth(name, build, reference=None):
    SMOOTH[name] = build, reference or build


def rough(name, build, reference=None):
    ROUGH[name] = build, reference or build


def scalar(name):
    return T.scalar_op.BY_NAME[name]


def applied(name, *operands):
    return scalar(name)(*operands)


def whole(m):
    return (m * 20).astype("int64")


def definite(m):
    return m @ m.T + np.eye(3)


def tall(m):
    return m[:, :2]


# Scalar operations
_NUMPY_NAMES = {"neg": "negative", "sgn": "sign", "sqr": "square", "inv": "reciprocal", "round_half_to_even": "rint"}
for name in [
    "neg", "abs", "sqr", "inv", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan",
    "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arctanh", "deg2rad", "rad2deg", "sgn", "floor",
    "ceil", "trunc", "round_half_to_even",
]:  # fmt: skip
    smooth(name, partial(applied, name), getattr(np, _NUMPY_NAMES.get(name, name)))
for name in ["erf", "erfc", "psi", "gamma", "gammaln", "erfcx", "erfinv", "erfcinv", "i0", "i1", "j0", "j1"]:
    smooth(name, partial(applied, name), getattr(scipy.special, name))
for name, reference in {
    "sigmoid": scipy.special.expit,
    "softplus": lambda m: np.logaddexp(m, 0),
    "relu": lambda m: np.maximum(m, 0),
    "step": lambda m: 1.0 * (m > 0),
    "round_half_away_from_zero": np.rint,
    "identity": np.positive,
    "barrier": np.positive,
}.items():
    smooth(name, lambda m, name=name: applied(name, 4 * m - 1), lambda m, f=reference: f(4 * m - 1))
for name, reference in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "true_div": np.divide,
    "int_div": np.floor_divide,
    "mod": np.mod,
    "pow": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "arctan2": np.arctan2,
}.items():
    smooth(name, lambda m, name=name: applied(name, m, m.T + 0.013), lambda m, f=reference: f(m, m.T + 0.013))
for name, reference in {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "neq": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "extent_div": np.floor_divide,
}.items():
    rough(
        name, lambda m, name=name: applied(name, whole(m), whole(m).T), lambda m, f=reference: f(whole(m), whole(m).T)
    )
smooth("arccosh", lambda m: T.arccosh(1 + m), lambda m: np.arccosh(1 + m))
smooth("tri_gamma", T.tri_gamma, partial(scipy.special.polygamma, 1))
smooth("switch", lambda m: T.switch(m > 0.5, m * m, -m), lambda m: np.where(m > 0.5, m * m, -m))
smooth("clip", lambda m: m.clip(0.2, 0.7))
rough("invert", lambda m: ~whole(m))
rough("isnan and isinf", lambda m: T.isnan(T.log(m - 0.5)) | T.isinf(m), lambda m: m < 0.5)


def _weak_in_float32(m):
    with symdl.configuration.change_flags(floatX="float32"):
        return m * T.switch(m > 0.5, 0.1, 0.7)


smooth("restore_digits", _weak_in_float32, lambda m: m * np.where(m > 0.5, 0.1, 0.7))

_OF_VALUES = [
    "inferable", "countable", "in_range", "large_enough", "declared_images", "declared_filters", "divisible",
    "transposable", "enlarging", "within_activations", "allowed_padding", "repeatable", "partition", "cubic", "square",
    "binnable", "one_weight_each", "long_enough", "enough_choices", "sparse_shapes", "sparse_parts", "in_pairs",
]  # fmt: skip
# These give their first operand, and fail the call if their second is zero.
GUARDS = {
    **dict.fromkeys(_OF_VALUES, ValueError),
    "specified_shape": AssertionError,
    "covers": IndexError,
    "is_class": IndexError,
    "covering": TypeError,
    "centred": TypeError,
    "only_leading": TypeError,
}

# Primitives
smooth("reductions", lambda m: m.sum(0) + m.prod(1) + m.max(0) * m.min(1) + m.mean())
smooth("running totals", lambda m: m.cumsum(0) * m.cumprod(1))
smooth("products", lambda m: m @ m.T @ m[0])
smooth("views", lambda m: m.T.reshape((9,))[::-2][: whole(m)[0, 1]])
smooth("reflag", lambda m: T.addbroadcast(m[:1], 0) * m, lambda m: m[:1] * m)
smooth("broadcast", lambda m: T.alloc(m[:1], 2, 3, 3), lambda m: np.broadcast_to(m[:1], (2, 3, 3)))
smooth("gather", lambda m: m[[2, 0, 2], 1:] * m[m > 0.6].sum())
smooth("inc_subtensor", lambda m: T.inc_subtensor(m[[0, 0]], m[1:]), lambda m: np.stack([m.sum(0), m[1], m[2]]))
smooth("set_subtensor", lambda m: T.set_subtensor(m[1], m[0] ** 2), lambda m: np.stack([m[0], m[0] ** 2, m[2]]))
smooth("concat", lambda m: T.concatenate([m, m * T.arange(m.shape[1])]), lambda m: np.vstack([m, m * np.arange(3)]))
smooth("softmax", T.nnet.softmax, lambda m: scipy.special.softmax(m, 1))
smooth("log softmax", T.nnet.logsoftmax, lambda m: scipy.special.log_softmax(m, 1))
smooth("log sum exp", lambda m: T.logsumexp(m, 0), lambda m: scipy.special.logsumexp(m, 0))
smooth(
    "convolution",
    lambda m: T.nnet.conv2d(m[None, None], m[None, None, :2], border_mode="full")[0, 0],
    lambda m: scipy.signal.convolve2d(m, m[:2]),
)
for mode, combine in {"max": np.max, "sum": np.sum, "average_exc_pad": np.mean}.items():
    smooth(
        f"{mode} pooling",
        lambda m, mode=mode: pool_2d(m, (2, 2), True, (1, 1), mode=mode),
        lambda m, f=combine: f(np.lib.stride_tricks.sliding_window_view(m, (2, 2)), axis=(2, 3)),
    )
rough("argmax", lambda m: m.argmax(1))
rough("bincount", lambda m: T.extra_ops.bincount(whole(m)[0], m[1]), lambda m: np.bincount(whole(m)[0], m[1]))


# Branches and loops
def _recurrence(m, step=lambda state, row, m: np.tanh(row + state @ m)):
    states = [np.zeros(3)]
    for row in m:
        states.append(step(states[-1], row, m))
    return np.array(states[1:])


def _scanned(step, m, **options):
    return symdl.scan(lambda row, state: step(state, row, m), m, T.zeros(3, "float64"), **options)[0]


def _taps(m):
    start = {"initial": m[:2], "taps": [-2, -1]}
    return symdl.scan(lambda a, b, older, old: a * older + b * old, {"input": m, "taps": [0, 1]}, start)[0]


def _taps_in_numpy(m):
    first = m[0] * m[0] + m[1] * m[1]
    return np.stack([first, m[1] * m[1] + m[2] * first])


def _until(m):
    return symdl.scan(lambda x: (2 * x, symdl.until(2 * x[0] > 5)), outputs_info=m[0], n_steps=9)[0]


smooth("branch taken", lambda m: ifelse(m[0, 0] > 0, m @ m, m[whole(m)[0]]), lambda m: m @ m)
smooth("branch not taken", lambda m: ifelse(m[0, 0] < 0, m[whole(m)[0]], T.exp(m)), np.exp)
smooth(
    "nested branches of several values",
    lambda m: T.mul(*ifelse(m[0, 0] > 0, [ifelse(m[0, 1] > 0.5, m, m**3), m.T], [-m, m])),
    lambda m: m**3 * m.T,
)
smooth("loop", partial(_scanned, lambda state, row, m: T.tanh(row + state @ m)), _recurrence)
smooth(
    "loop backwards",
    partial(_scanned, lambda state, row, m: row + state * row, go_backwards=True),
    lambda m: _recurrence(m[::-1], lambda state, row, m: row + state * row),
)
smooth("loop with taps", _taps, _taps_in_numpy)
smooth("loop that stops", _until, lambda m: m[0] * np.array([[2], [4], [8]]))
smooth(
    "branch in a loop",
    partial(_scanned, lambda state, row, m: ifelse(row[0] > 0.5, T.sin(state + row), state @ m)),
    partial(_recurrence, step=lambda state, row, m: np.sin(state + row) if row[0] > 0.5 else state @ m),
)
smooth(
    "loop in a branch",
    lambda m: ifelse(m[0, 0] > 0, _scanned(lambda state, row, m: T.tanh(row + state @ m), m), m),
    _recurrence,
)
smooth(
    "loop in a loop",
    lambda m: symdl.map(lambda row: symdl.foldl(lambda x, total: total * x + 1, row, row[0])[0], m)[0],
    lambda m: ((m[:, 0] ** 2 + 1) * m[:, 1] + 1) * m[:, 2] + 1,
)
smooth("jacobian", lambda m: gradient.jacobian(m[0] * m[1], m)[:, 0], lambda m: np.diag(m[1]))

# Callbacks
linalg, factors = T.nlinalg, T.slinalg
smooth("sort", T.sort, np.sort)
smooth("topk", lambda m: T.topk(m, 2), lambda m: np.sort(m)[:, :0:-1])
smooth("expm", factors.expm, scipy.linalg.expm)
smooth("solve", lambda m: factors.solve(m, m.T), lambda m: np.linalg.solve(m, m.T))
smooth(
    "triangular solve",
    lambda m: factors.solve_lower_triangular(m, m[0]),
    lambda m: scipy.linalg.solve_triangular(m, m[0], lower=True),
)
smooth("cholesky", lambda m: factors.cholesky(definite(m)), lambda m: np.linalg.cholesky(definite(m)))
smooth("inverse", linalg.matrix_inverse, np.linalg.inv)
smooth("pinv", lambda m: linalg.pinv(tall(m)), lambda m: np.linalg.pinv(tall(m)))
smooth("det", linalg.det, np.linalg.det)
smooth("singular values", partial(linalg.svd, compute_uv=False), np.linalg.svdvals)
for name, use in {
    "eigh": lambda lib, m: lib.eigh(definite(m))[1] ** 2 * lib.eigh(definite(m))[0],
    "eig": lambda lib, m: lib.eig(definite(m))[1] ** 2 @ lib.eig(definite(m))[0],
    "svd": lambda lib, m: lib.svd(m)[0] ** 2 * lib.svd(m)[1] + lib.svd(m)[2] ** 2,
    "thin svd": lambda lib, m: lib.svd(tall(m), full_matrices=False)[0] ** 2,
    "qr": lambda lib, m: lib.qr(m)[0] + lib.qr(m, "complete")[1],
    "lstsq": lambda lib, m: lib.lstsq(tall(m), m[2], -1)[0] + lib.lstsq(tall(m), m[2], -1)[1].sum(),
}.items():
    smooth(name, partial(use, linalg), partial(use, np.linalg))
smooth("rfft", lambda m: T.fft.rfft(m)[..., 0], lambda m: np.fft.rfft(m).real)
smooth("irfft", lambda m: T.fft.irfft(m[None, :, :2]), lambda m: np.fft.irfft(m[:, 0] + 1j * m[:, 1])[None])
for name in ["iv", "jv", "gammainc", "gammaincc"]:
    smooth(name, partial(getattr(T, name), 2.5), partial(getattr(scipy.special, name), 2.5))
smooth("assert", lambda m: T.Assert("why")(m, m[0, 0] > 0), np.positive)
smooth("print", symdl.printing.Print("", []), np.positive)
smooth("graph op", lambda m: symdl.OpFromGraph([m], [m * m])(m.T), lambda m: m.T**2)
rough("argsort", T.argsort, np.argsort)
rough("unique", lambda m: T.add(*T.unique(whole(m) // 5, return_counts=True)), lambda m: np.array([3, 3, 4, 5]))
rough("searchsorted", lambda m: T.searchsorted(T.sort(m[0]), m), lambda m: np.searchsorted(np.sort(m[0]), m))
rough("as_op", lambda m: symdl.as_op(T.dmatrix, T.dmatrix)(np.negative)(m), np.negative)


def _exchanged(m):
    """In a job of one rank, `all_reduce` itself adds nothing to a graph."""
    from symdl.distributed.collectives import _Exchange

    return _Exchange().of([m])[0] * _Exchange(root=0).of([m])[0]


smooth("collectives", _exchanged, np.square)

# Sparse values
smooth("sparse sum", lambda m: (sparse.csr_from_dense(m) + sparse.csr_from_dense(m).T).toarray(), lambda m: m + m.T)
smooth("sparse constant", lambda m: sparse.dot(scipy.sparse.csc_matrix(PATTERN), m), lambda m: PATTERN @ m)
smooth(
    "sparse parts",
    lambda m: sparse.CSR(m[0], [2, 0, 1], [0, 1, 1, 3], [3, 3])[1:].toarray(),
    lambda m: np.array([[0, 0, 0], [m[0, 1], m[0, 2], 0]]),
)


# Gradients that are chosen
def _overridden(m, **overrides):
    return symdl.OpFromGraph([x := m.type()], [x + 0], **overrides)(m)


def _tripled():
    return symdl.OpFromGraph([x := T.dmatrix(), g := T.dmatrix()], [3 * g + 0 * x])


STEERED["grad_clip"] = lambda m: gradient.grad_clip(m, -0.25, 0.5), lambda g: g.clip(-0.25, 0.5)
STEERED["grad_scale"] = lambda m: gradient.grad_scale(m, 3), lambda g: 3 * g
STEERED["zero_grad"] = lambda m: (m + gradient.zero_grad(m)) / 2, lambda g: g / 2
STEERED["disconnected_grad"] = lambda m: (m + gradient.disconnected_grad(m)) / 2, lambda g: g / 2
STEERED["override"] = lambda m: _overridden(m, grad_overrides=_tripled()), lambda g: 3 * g
STEERED["default override"] = lambda m: _overridden(m, grad_overrides=["default"]), lambda g: g
STEERED["disconnected override"] = (
    lambda m: (m + _overridden(m, grad_overrides=[gradient.DisconnectedType()()])) / 2,
    lambda g: g / 2,
)
STEERED["truncated loop"] = (
    lambda m: _scanned(lambda state, row, m: row + 0 * state, m, truncate_gradient=2),
    lambda g: g * [[0], [1], [1]],
)


def weights_like(value):
    """Of the elements of a result, in the cost whose gradient is stored."""
    return np.cos(np.arange(np.size(value))).reshape(np.shape(value))


def _graph(build, reference, is_differentiated):
    m = T.dmatrix("m")
    y = build(m)
    return m, y, T.grad((y * weights_like(reference(POINT))).sum(), m) if is_differentiated else None


def _with_next_results(inputs, outputs, *arguments):
    """The pickle of a graph that has state, and what two calls then give."""
    f = symdl.function(inputs, outputs, mode="FAST_COMPILE")
    f(*arguments)
    return pickle.dumps((inputs, outputs), 4), [f(*arguments), f(*arguments)]


def _native_draws():
    noise, p = MRG_RandomStreams(7), T.constant(POINT / POINT.sum(1, keepdims=True))
    draws = [noise.uniform((3,), dtype="float32"), noise.normal((3,)), noise.truncated_normal((3,))]
    draws += [noise.binomial((4,), 3), noise.multinomial(n=5, pvals=p), noise.choice(4, p=p)]
    return noise, [*draws, noise.choice(2, p=p, replace=False)]


def _numpy_draws():
    noise = RandomStreams(7)
    draws = [noise.uniform((3,)), noise.normal((3,)), noise.binomial((3,), 9), noise.random_integers((3,), 0, 9)]
    draws += [noise.poisson((3,)), noise.choice((3,), 9), noise.permutation(n=5), noise.multinomial((2,), 9)]
    return noise, draws


def _noisy_loop():
    noise = MRG_RandomStreams(7)
    walk, updates = symdl.scan(lambda x: x + noise.normal((2,)), outputs_info=T.zeros(2, "float64"), n_steps=3)
    return symdl.function([], walk, updates=updates)


def _functions():
    x, total, w = T.dmatrix("x"), T.dscalar("total"), symdl.shared(WEIGHTS, "w")
    count, s = symdl.shared(0, "count"), sparse.csr_dmatrix("s")
    count.default_update = count + 1
    looped = _scanned(lambda state, row, m: T.tanh(row + state @ w), x).sum()
    chosen = ifelse(x[0, 0] > 0, (x @ w).sum(), T.sqr(w).sum())
    modes = [symdl.Mode("py", None), symdl.compile.DebugMode(), symdl.compile.NanGuardMode()]
    kept = symdl.In(total, value=1.0, update=total + x.sum())
    return {
        "w": w,
        "loop": symdl.function([x], [looped, T.grad(looped, w)]),
        "branch": symdl.function([x], chosen, updates=[(w, w - T.grad(chosen, w))]),
        "state": symdl.function([x, kept], {"total": symdl.Out(total), "count": count}, name="tally"),
        "modes": [symdl.function([x], 2 * x, mode=mode) for mode in modes],
        "sparse": symdl.function([s, x], [s.T, sparse.dot(s, x), T.grad(sparse.dot(s, x).sum(), s)]),
    }


def _values():
    s, w = symdl.shared(scipy.sparse.csc_matrix(PATTERN), "s"), symdl.shared(np.float32(WEIGHTS), "w")
    w.tag.role, m = "weight", T.dmatrix("m")
    return {
        "sparse": s,
        "product": sparse.dot(s, w),
        "updates": symdl.OrderedUpdates({w: 2 * w}),
        "object": symdl.shared({"a": [1]}),
        "generator": symdl.shared(np.random.RandomState(3)),
        "type": T.TensorType("int8", [True, False], "named"),
        "operations": [factors.Solve(), factors.Cholesky(lower=False), T.Assert("why")],
        "m": m,
        "undefined": [gradient.undefined_grad(m), _overridden(m, grad_overrides=[gradient.NullType("why")()])],
    }


def network(optimizer):
    inner = nn.Sequential([nn.Dense(3, "tanh"), nn.BatchNormalization(), nn.Dropout(0.25)])
    layers = [nn.Residual([inner, nn.PReLU()]), nn.Reshape([3, 1]), nn.Bidirectional(nn.GRU(1)), nn.Dropout(0.25)]
    model = nn.Sequential([*layers, nn.LayerNormalization(), nn.Dense(2, "softmax")], [3])
    model.compile(optimizer, "cross_entropy", learning_rate=nn.schedules.cosine(0.05, 20))
    return model


def exported_step():
    """Each shared variable of the model has a value of its own, so that their order shows in the weights file."""
    layers = [nn.Dense(3), nn.BatchNormalization(), nn.Dropout(0.5), nn.SimpleRNN(3), nn.BatchNormalization()]
    model, x = nn.Sequential(layers, input_shape=[None, 3]), T.dtensor3("x")
    for n, (_, variable) in enumerate(sorted(model.state().items())):
        variable.set_value(np.full_like(variable.get_value(), n))
    cost = T.sqr(model(x, training=True)).sum()
    return symdl.function([x], cost, updates=nn.adam(cost, model.parameters), name="step")


def exported(weights):
    x, w, count = T.dvector("x"), symdl.shared(weights, "w"), symdl.shared(np.int32(weights.any()), "count")
    return symdl.function([x], (x @ w + POINT[0]) * count, updates={count: count + 1}, name="model")


def _write_model(folder):
    nn.seed(1)
    model = network("adam")
    model.compile("adam", "cross_entropy", learning_rate=0.05)
    model.fit(X, Y, 8, verbose=False)
    stored = pickle.dumps(model, 4)
    results = [model.fit(X, Y, 8, verbose=False)["loss"][0], model.predict(X[:4]), model(X, training=True).eval()]
    (folder / "model.xz").write_bytes(lzma.compress(pickle.dumps((stored, results), 4)))


def _write(folder):
    things = {name: _graph(*case, True) for name, case in SMOOTH.items()}
    things |= {name: _graph(*case, False) for name, case in ROUGH.items()}
    things |= {name: _graph(build, np.positive, True) for name, (build, _) in STEERED.items()}
    n, x = T.lscalar("n"), T.dmatrix("x")
    things["guards"] = n, {name: applied(name, 5, n) for name in GUARDS}
    things |= {"functions": _functions(), "values": _values(), "numpy streams": _numpy_draws()}
    stored, results = {name: pickle.dumps(thing, 4) for name, thing in things.items()}, {}
    stored |= {f"protocol {n}": pickle.dumps(things["loop"], n) for n in (0, 2, 5)}

    noise, draws = _native_draws()
    stored["native streams"] = pickle.dumps((noise, draws), 4)
    f = symdl.function([], [*draws, noise.uniform((2,))])
    results["native streams"] = [f(), f()]
    stored["noisy loop"] = pickle.dumps(f := _noisy_loop(), 4)
    results["noisy loop"] = [f(), f()]

    nn.seed(1)
    drop, norm = nn.Dropout(0.5), nn.BatchNormalization(momentum=0.75, input_shape=[3])
    outputs = [drop(x, training=True), drop(x, training=True)]
    stored["dropout"], results["dropout"] = _with_next_results([x], outputs, X)
    trained = norm(x, training=True)
    step = symdl.function([x], trained)
    stored["batch normalization"] = pickle.dumps((x, trained, norm(x), step, norm.mean, norm.variance), 4)

    for name in OPTIMIZERS:
        model = network(name)
        model.fit(X, Y, 8, verbose=False, checkpoint=folder / f"{name}.safetensors")
        results[name] = [model.predict(X[:4]), model.fit(X, Y, 8, verbose=False)["loss"][0], model.predict(X[:4])]
    layer = nn.Dense(3, input_shape=[3])
    layer.weight.set_value(WEIGHTS)
    updates = nn.adam(layer(x).sum(), layer.parameters)
    symdl.function([x], updates=updates)(POINT)
    nn.save(folder / "listed.safetensors", [layer, updates])

    exported(WEIGHTS).export(folder)
    exported_step().export(folder)
    for source in folder.glob("*.[ch]"):
        source.unlink()
    kinds = symdl.storage.kinds
    names = {"kinds": [*kinds.VALUES, *kinds.OBJECTS, *kinds.CODE, *kinds.METHODS, *symdl.storage.reading._MAKERS]}
    names["scalars"] = list(T.scalar_op.BY_NAME)
    everything = {"pickles": stored, "results": results, "names": names}
    (folder / "pickles.xz").write_bytes(lzma.compress(pickle.dumps(everything, 4)))


if __name__ == "__main__":
    import symdl.storage.reading

    _write(Path(sys.argv[1]))
    _write_model(Path(sys.argv[1]))
