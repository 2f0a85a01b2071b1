"""Every operation: how symdl spells it, an independent reference, and the arguments to try it on."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.special

import symdl.tensor as T

_rng = np.random.default_rng(0)


def real(*shape, low=-2.0, high=2.0):
    return np.asarray(_rng.uniform(low, high, shape))


def positive(*shape):
    return real(*shape, low=0.3, high=2.5)


def whole(*shape, low=-9, high=10, dtype="int32"):
    return np.asarray(_rng.integers(low, high, shape)).astype(dtype)


def nonzero(*shape, dtype="int32"):
    return (whole(*shape, low=1) * _rng.choice([-1, 1], shape)).astype(dtype)


def flags(*shape):
    return whole(*shape, low=0, high=2, dtype="bool")


@dataclass
class Case:
    """Float arguments are tried as float64 and float32. The result's dtype is the reference's, or else `dtype`."""

    name: str
    symbolic: object
    reference: object
    arguments: tuple
    dtype: str | None = None


CASES = []


def case(name, symbolic, reference, *arguments, dtype=None):
    CASES.append(Case(name, symbolic, reference, arguments, dtype))


def alike(name, function, *arguments, dtype=None):
    """For what is spelled the same on variables and on arrays."""
    case(name, function, function, *arguments, dtype=dtype)


N = 37  # a few whole vectors and a partial one, at every width
_SMOOTH = ["exp", "exp2", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "arctan", "arcsinh"]
for name in [*_SMOOTH, "floor", "ceil", "trunc", "round", "square", "deg2rad", "rad2deg", "isnan", "isinf"]:
    case(name, getattr(T, name), getattr(np, name), real(N))
for name in ["log", "log2", "log10", "log1p", "sqrt"]:
    case(name, getattr(T, name), getattr(np, name), positive(N))
for name in ["tan", "arcsin", "arccos", "arctanh"]:
    case(name, getattr(T, name), getattr(np, name), real(N, low=-0.9, high=0.9))
case("arccosh", T.arccosh, np.arccosh, 1 + positive(N))
case("inv", T.inv, np.reciprocal, positive(N))
case("erf", T.erf, scipy.special.erf, real(N))
case("erfc", T.erfc, scipy.special.erfc, real(N))
for name in ["gamma", "gammaln", "psi", "erfcx", "i0", "i1", "j0", "j1"]:
    case(name, getattr(T, name), getattr(scipy.special, name), positive(N))
for name in ["erfinv", "erfcinv"]:
    case(name, getattr(T, name), getattr(scipy.special, name), real(N, low=0.1, high=0.9))
for name in ["iv", "jv", "gammainc", "gammaincc"]:
    case(name, *(partial(getattr(lib, name), np.float32(2.5)) for lib in (T, scipy.special)), positive(N))
case("xlogy0", T.xlogx.xlogy0, scipy.special.xlogy, real(N) * (np.arange(N) % 2), positive(N))
case("sigmoid", T.nnet.sigmoid, scipy.special.expit, real(N))
case("softplus", T.nnet.softplus, lambda x: np.logaddexp(x, 0), real(N))
case("relu", T.nnet.relu, lambda x: np.maximum(x, 0), real(N))
case("leaky relu", lambda x: T.nnet.relu(x, 0.25), lambda x: np.where(x > 0, x, x / 4), real(N))
case("elu", T.nnet.elu, lambda x: np.where(x > 0, x, np.expm1(x)), real(N))
case("hard_sigmoid", T.nnet.hard_sigmoid, lambda x: np.clip(x / 5 + 0.5, 0, 1), 2 * real(N))
case("softsign", T.nnet.softsign, lambda x: x / (1 + abs(x)), real(N))
case(
    "round away",
    lambda x: T.round(x / 2, "half_away_from_zero"),
    lambda x: np.sign(x) * ((abs(x) + 1) // 2),
    whole(N),
    dtype="float64",
)
case("iround", T.iround, np.round, real(N), dtype="int64")
case("arctan2", T.arctan2, np.arctan2, real(N), real(N))
case("clip", T.clip, np.clip, real(5, N), real(N, high=-0.5), positive(5, 1))
case("switch", T.switch, np.where, flags(5, N), real(N), real(5, 1))
case("isclose", lambda x, y: T.isclose(x, y, 0.5), lambda x, y: np.isclose(x, y, 0.5), real(N), real(N))
alike("power", lambda x, y: x**y, positive(N), real(N))
alike(
    "constant powers", lambda x: x**0 + x**1 + x**2 + x**3 + x**6 + x**7 + x**-1 + x**-2 + x**0.5 + x**-0.5, positive(N)
)
alike("integer power", lambda x, y: x**y, whole(N), whole(N, low=0))
alike("true division", lambda x, y: x / y, real(5, N), positive(N))
alike("integer true division", lambda x, y: x / y, whole(N), nonzero(N))

for kind, a, b in [
    ("float", real(3, N), positive(N)),
    *(
        (dtype, whole(3, N, dtype=dtype), nonzero(N, dtype=dtype))
        for dtype in ("int8", "uint16", "int32", "uint32", "int64", "uint64")
    ),
]:
    alike(f"{kind} arithmetic", lambda x, y: x * y - (x + y) * -x + abs(x), a, b)
    alike(f"{kind} floor division", lambda x, y: x // y, a, b)
    alike(f"{kind} modulo", lambda x, y: x % y, a, b)
    alike(f"{kind} order", lambda x, y: (x < y) ^ (x >= y + y) | (x > y) & ~(x <= y * y), a, b)
    case(f"{kind} equality", lambda x, y: T.eq(x, y) | T.neq(x, x * y), lambda x, y: (x == y) | (x != x * y), a, b)
    case(
        f"{kind} extremes",
        lambda x, y: T.maximum(x, y) * T.minimum(x, y + y),
        lambda x, y: np.maximum(x, y) * np.minimum(x, y + y),
        a,
        b,
    )
    case(f"{kind} sign", T.sgn, np.sign, a)
    total = a.sum().dtype if a.itemsize < 4 else None  # floats are tried in both precisions
    case(f"{kind} dot", T.dot, lambda x, y, total=total: np.dot(x.astype(total or x.dtype), y), a, b)
    for name in ("max", "argmin"):
        alike(f"{kind} {name}", lambda x, name=name: getattr(x, name)(axis=1), a)
alike("bitwise", lambda x, y: x & y ^ ~x | y, whole(N), whole(N))
alike("bool arithmetic", lambda x, y: x + y * x, flags(N), flags(N))
alike("bool max", lambda x: x.max(axis=0), flags(2, N))
for source in ("bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float64"):
    for target in ("bool", "int8", "uint16", "int32", "uint64", "float32"):
        value = 50 * positive(N) if source == "float64" else whole(N, low=-100, high=100, dtype=source)
        alike(f"cast {source} to {target}", lambda x, target=target: x.astype(target), value)

for axis, keepdims in [(None, False), (0, False), (-1, True), ((0, 2), False), ((1, 2), True)]:
    for name in ["sum", "prod", "mean", "var", "std", "max", "min"]:
        alike(
            f"{name} {axis}",
            lambda x, n=name, a=axis, k=keepdims: getattr(x, n)(axis=a, keepdims=k),
            real(3, 2, 19, low=0.7, high=1.4),
        )
    for name in ("any", "all"):
        alike(
            f"{name} {axis}",
            lambda x, n=name, a=axis, k=keepdims: getattr(x, n)(axis=a, keepdims=k),
            whole(3, 2, 4, low=0, high=3),
        )
    case(
        f"logsumexp {axis}",
        lambda x, a=axis, k=keepdims: T.logsumexp(x, a, k),
        lambda x, a=axis, k=keepdims: scipy.special.logsumexp(x, a, keepdims=k),
        real(3, 2, 19),
    )
for axis in (None, 0, 1):
    for name in ("argmax", "argmin", "cumsum", "cumprod"):
        alike(f"{name} {axis}", lambda x, n=name, a=axis: getattr(x, n)(axis=a), real(3, 18, low=0.7, high=1.4))
alike("sum of int8", lambda x: x.sum(), whole(300, low=100, high=127, dtype="int8"))
alike("sum of uint8", lambda x: x.sum(), whole(300, low=100, high=255, dtype="uint8"))
alike("sum of bool", lambda x: x.sum(axis=0), flags(300, 3))
alike("mean of integers", lambda x: x.mean(), whole(N))
alike("var with ddof", lambda x: x.var(axis=0, ddof=1), real(5, 3))
alike("sum of nothing", lambda x: x.sum(axis=0), real(0, 3))
case(
    "norm",
    lambda x: x.norm(2) + x.norm(1) + x.norm(np.inf),
    lambda x: sum(np.linalg.norm(x, n) for n in (2, 1, np.inf)),
    real(N),
)
case("ptp", T.ptp, np.ptp, real(N))


def dot_of_any_ranks(a, b):
    return np.dot(a, b) if b.ndim < 3 or not a.ndim else np.tensordot(a, b, (-1, -2))


for left, right in [
    ((7,), (7,)),
    ((5, 7), (7,)),
    ((7,), (7, 19)),
    ((13, 7), (7, 19)),
    ((2, 3, 4), (4, 5)),
    ((2, 3, 4), (5, 4, 6)),
    ((), (3,)),
    ((4, 0), (0, 5)),
]:
    case(f"dot {left} {right}", T.dot, dot_of_any_ranks, real(*left), real(*right))
for left, right in [
    ((5, 7), (7, 6)),
    ((2, 5, 3), (2, 3, 4)),
    ((5, 3), (2, 3, 4)),
    ((2, 1, 4, 3), (3, 3, 5)),
    ((3,), (2, 3, 4)),
]:
    alike(f"matmul {left} {right}", lambda x, y: x @ y, real(*left), real(*right))
alike("transposed product", lambda x, y: x.T @ y.T, real(7, 13), real(19, 7))
alike("integer product", lambda x, y: x @ y, whole(13, 7), whole(7, 19))
case("outer", T.outer, np.outer, real(2, 3), real(N))

case("dimshuffle", lambda x: x.dimshuffle(2, "x", 0), lambda x: x[:, 0].T[:, None], real(3, 1, 5))
alike("transpose", lambda x: x.transpose(1, 2, 0).T.swapaxes(0, 1), real(3, 4, 5))
alike("reshape", lambda x: x.reshape((4, -1)).T.reshape(2, 3, 10), real(3, 4, 5))
alike("reshape by shape", lambda x: x.reshape((x.shape[0] * x.shape[1], x.shape[2])), real(3, 4, 5))
alike("flatten", lambda x: x.T.flatten(), real(3, 4, 5))
alike("squeeze", lambda x: x.squeeze(), real(3, 1, 5))
case("flatten to two axes", lambda x: x.flatten(2), lambda x: x.reshape(3, 20), real(3, 4, 5))
case("shape", lambda x: x.shape * x.size, lambda x: np.array(x.shape) * x.size, real(3, 4))
case(
    "concatenate",
    lambda x, y: T.concatenate([x, y, x], 1),
    lambda x, y: np.concatenate([x, y, x], 1),
    real(3, 19),
    real(3, 2),
)
case("stack", lambda x, y: T.stack([x, y], -1), lambda x, y: np.stack([x, y], -1), real(3, 4), real(3, 4))
case("stack scalars", T.stack, lambda *scalars: np.stack(scalars), real(), real(), real())
case(
    "alloc", lambda x, n: T.alloc(x, n, 2, 5), lambda x, n: np.broadcast_to(x, (n, 2, 5)), real(5), whole(low=3, high=4)
)
case("alloc stretches", lambda x: T.alloc(x[:1], 3, 5), lambda x: np.broadcast_to(x[:1], (3, 5)), real(2, 5))
case("zeros and ones", lambda x: T.zeros(x.shape) + T.ones((2, 1, 1)), lambda x: np.ones((2, *x.shape)), real(3, 4))
case("ones_like", lambda x: T.ones_like(x) + x.zeros_like(), np.ones_like, whole(3, 4))
case("arange", T.arange, np.arange, *(np.int64(n) for n in (40, -7, -3)))
case("arange of floats", lambda n: T.arange(0, n, 0.25), lambda n: np.arange(0, n, 0.25), np.int32(9))
case("eye", lambda n: T.eye(n, 5, 1), lambda n: np.eye(n, 5, 1), np.int64(4))

_rows, _columns = np.array([2, 0, -1, 2]), np.array([1, -5, 3, 1])
KEYS = {
    "integer": 1,
    "slices": np.s_[1:, ::2],
    "backwards": np.s_[::-1, 3:0:-2, -1],
    "past the ends": np.s_[-9:9, 7:],
    "new axes": np.s_[None, ..., None, 1:],
    "array": _rows,
    "two arrays": np.s_[_rows, _columns],
    "arrays apart": np.s_[_rows, :, _columns],
    "integer and array apart": np.s_[1, :, _columns],
    "arrays after a slice": np.s_[1:, _rows, _columns],
    "arrays that broadcast": np.s_[_rows[:, None], _columns],
    "matrix of indices": np.s_[:, _rows.reshape(2, 2)],
    "arrays around a new axis": np.s_[:, _rows, None, _columns],
    "mask": np.s_[1:, np.arange(30).reshape(5, 6) % 4 == 1],
}


def _changed(x, key, y, adds):
    x = x.copy()
    if adds:
        np.add.at(x, key, y)
    else:
        x[key] = y
    return x


for name, key in KEYS.items():
    part = np.zeros((3, 5, 6))[key].shape
    alike(f"index {name}", lambda x, key=key: x[key], real(3, 5, 6))
    for function in (T.set_subtensor, T.inc_subtensor):
        case(
            f"{function.__name__} {name}",
            lambda x, y, key=key, function=function: function(x[key], y),
            lambda x, y, key=key, adds=function is T.inc_subtensor: _changed(x, key, y, adds),
            real(3, 5, 6),
            real(*part),
        )
alike("symbolic indices", lambda x, i, rows: x[rows, i], real(4, 5), np.int8(-2), whole(N, low=-4, high=4))
for bounds in [(1, 4, 2), (-2, -9, -1), (3, 1, 1), (-9, 9, 4)]:
    alike(f"symbolic slice {bounds}", lambda x, i, j, k: x[i:j:k], real(6, 2), *map(np.int32, bounds))
case("take", lambda x, i: T.take(x, i, 1, "wrap"), lambda x, i: np.take(x, i, 1, mode="wrap"), real(3, 4), whole(5))
alike("symbolic mask", lambda x: x[x > 0], real(4, 5))
for function in (T.set_subtensor, T.inc_subtensor):
    case(
        f"{function.__name__} of a scalar under a mask",
        lambda x, y, mask, function=function: function(x[mask], y),
        lambda x, y, mask, adds=function is T.inc_subtensor: _changed(x, mask, y, adds),
        real(N, 3),
        real(),
        flags(N),
    )


def twin(name, function, *arguments):
    """For what `T` and NumPy spell the same. The function takes the module first."""
    case(name, partial(function, T), partial(function, np), *arguments)


twin("tile and roll", lambda lib, x: lib.roll(lib.tile(x, (2, 1, 3)), 2, 2), real(3, 4))
twin("repeat", lambda lib, x, counts: x.repeat(counts, 1).repeat(2, 0), real(3, 4), np.array([0, 3, 1, 2]))
twin("diag and triu", lambda lib, x: lib.diag(lib.diag(x, 1), -1) + lib.triu(x), real(4, 4))
twin("choose", lambda lib, i, x: lib.choose(i, x, mode="wrap"), whole(2, 5), real(3, 5))
twin("sort", lambda lib, x: lib.sort(x, 0), real(7, 3))
case("topk", lambda x: T.topk(x, 2), lambda x: np.sort(x)[:, :-3:-1], real(3, 7))
twin("tensordot", lambda lib, x, y: lib.tensordot(x, y, ((2, 0), (0, 1))), real(2, 3, 4), real(4, 2, 5))
twin("tensordot over no axes", lambda lib, x, y: lib.tensordot(x, y, 0), real(2, 3), real(4))
twin("einsum", lambda lib, *operands: lib.einsum("iij,jk,kl->li", *operands), real(2, 2, 3), real(3, 4), real(4, 5))
for left, right in [((3, 4, 5), (3, 5, 2)), ((3, 4), (3, 4)), ((3,), (3, 2)), ((3, 2, 4), (3, 5, 4, 2))]:
    case(
        f"batched_dot {left} {right}",
        T.batched_dot,
        lambda x, y: np.stack(list(map(np.dot, x, y))),
        real(*left),
        real(*right),
    )
case("batched_tensordot", T.batched_tensordot, partial(np.einsum, "bij,bijk->bk"), real(2, 3, 4), real(2, 3, 4, 5))

case("softmax", T.nnet.softmax, lambda x: scipy.special.softmax(x, -1), real(5, N))
case("softmax of a vector", T.nnet.softmax, lambda x: scipy.special.softmax(x)[None], real(N))
case("softmax down columns", lambda x: T.nnet.softmax(x, axis=1), lambda x: scipy.special.softmax(x, 1), real(2, 3, 19))
case("logsoftmax", T.nnet.logsoftmax, lambda x: scipy.special.log_softmax(x, -1), real(N, 3))
case(
    "binary_crossentropy",
    lambda x, t: T.nnet.binary_crossentropy(T.nnet.sigmoid(x), t),
    lambda x, t: np.logaddexp(0, x) - t * x,
    real(N),
    real(N, low=0, high=1),
)
case(
    "categorical_crossentropy of labels",
    lambda x, labels: T.nnet.categorical_crossentropy(T.nnet.softmax(x), labels),
    lambda x, labels: -scipy.special.log_softmax(x, 1)[np.arange(19), labels],
    real(19, 4),
    whole(19, low=0, high=4),
)
case(
    "categorical_crossentropy",
    T.nnet.categorical_crossentropy,
    lambda p, t: -(t * np.log(p)).sum(1),
    positive(5, 4),
    positive(5, 4),
)
