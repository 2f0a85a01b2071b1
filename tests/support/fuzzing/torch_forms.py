"""What each public function means, in PyTorch's float64, so that PyTorch differentiates it.

Floats come as tensors, and whole numbers as NumPy arrays. A sparse matrix is its dense form. At a kink the slope is
the one that docs/reference.md gives.
"""

import functools
import math
import operator

import numpy as np
import torch
from torch.nn import functional

FORMS = {}


def tensor(x):
    return x.double() if isinstance(x, torch.Tensor) else torch.from_numpy(np.array(x, "float64"))


def _on_tensors(**forms):
    """Those whose positional arguments are all tensors."""
    for name, function in forms.items():
        FORMS[name] = lambda *operands, f=function, **options: f(*map(tensor, operands), **options)


def _form(function):
    FORMS[function.__name__.lstrip("_")] = function
    return function


def _on_bits(function):
    return lambda *operands: function(*(x.long() for x in operands))


def _floor_divide(a, b):
    return torch.div(a, b, rounding_mode="floor").detach()


def _dot(a, b):
    return torch.tensordot(a, b, ([-1], [0]))


def _cholesky(a):
    return torch.linalg.cholesky(a.tril() + a.tril(-1).T)


def _eigh(a):
    return list(torch.linalg.eigh(a.tril() + a.tril(-1).T))


def _det(a):
    """By Faddeev and LeVerrier's recurrence. As a polynomial, it has every derivative at a singular matrix too."""
    m, coefficient = torch.zeros_like(a), tensor(1)
    for k in range(1, len(a) + 1):
        m = a @ (m + coefficient * tensor(np.eye(len(a))))
        coefficient = -m.trace() / k
    return coefficient * (-1) ** len(a)


def _solve_lower_triangular(a, b):
    return torch.linalg.solve(a.tril(), b)


_SAME_NAMES = """tanh sigmoid sin cos tan sinh cosh arcsin arccos arctan arcsinh arctanh arctan2 exp exp2 expm1 log log2
    log10 log1p sqrt erf erfc floor ceil round isnan isinf abs neg add sub mul pow matmul lt le gt ge eq zeros_like"""
_on_tensors(**{name: getattr(torch, name) for name in _SAME_NAMES.split()})
_on_tensors(**{name: _on_bits(getattr(operator, name)) for name in ("and_", "or_", "xor", "invert")})
_on_tensors(
    sqr=torch.square,
    inv=torch.reciprocal,
    sgn=torch.sign,
    neq=torch.ne,
    truediv=torch.div,
    floordiv=_floor_divide,
    int_div=_floor_divide,
    mod=torch.remainder,
    gammaln=torch.lgamma,
    psi=torch.digamma,
    gamma=lambda x: torch.lgamma(x).exp(),
    softplus=lambda x: -functional.logsigmoid(-x),
    softsign=functional.softsign,
    elu=lambda x: torch.where(x > 0, x, x.expm1()),
    relu=lambda x: (x + x.abs()) / 2,
    maximum=lambda a, b: torch.where(a >= b, a, b),
    minimum=lambda a, b: torch.where(a <= b, a, b),
    clip=lambda x, low, high: torch.where(x < low, low, torch.where(x > high, high, x)),
    switch=lambda condition, a, b: torch.where(condition != 0, a, b),
    softmax=lambda x, axis=-1: torch.softmax(x, axis),
    logsoftmax=lambda x, axis=-1: torch.log_softmax(x, axis),
    categorical_crossentropy=lambda p, labels: -p[torch.arange(len(p)), labels.long()].log(),
    dot=_dot,
    det=_det,
    eigh=_eigh,
    cholesky=_cholesky,
    solve_lower_triangular=_solve_lower_triangular,
    solve=torch.linalg.solve,
    matrix_inverse=torch.linalg.inv,
    pinv=torch.linalg.pinv,
    expm=torch.linalg.matrix_exp,
    qr=lambda a: list(torch.linalg.qr(a)),
    svd=lambda a, full_matrices: list(torch.linalg.svd(a, full_matrices)),
)
FORMS |= {
    "constant": tensor,
    "part": operator.getitem,
    "extent": lambda x, axis: x.shape[axis],
    "arange": np.arange,
    "eye": lambda n, m, dtype: np.eye(n, m),
    "zeros": lambda shape, dtype: np.zeros(shape),
    "cumsum": lambda x, axis: tensor(x).cumsum(axis),
    "cumprod": lambda x, axis: tensor(x).cumprod(axis),
    "tril": lambda x, k: tensor(x).tril(k),
    "triu": lambda x, k: tensor(x).triu(k),
    "stack": lambda parts, axis=0: torch.stack([tensor(x) for x in parts], axis),
    "concatenate": lambda parts, axis=0: torch.cat([tensor(x) for x in parts], axis),
    "einsum": lambda subscripts, *operands: torch.einsum(subscripts, *map(tensor, operands)),
}
FORMS |= dict.fromkeys(["cast", "unbroadcast", "patternbroadcast"], lambda x, *_: x)


def _reduction(function):
    """`function` reduces the last axis."""

    def reduced(x, axis=None, keepdims=False):
        x = tensor(x)
        axes = list(range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis)
        kept = [n for n in range(x.ndim) if n not in axes]
        rows = x.permute([*kept, *axes]).reshape([*(x.shape[n] for n in kept), math.prod(x.shape[n] for n in axes)])
        result = function(rows, -1)
        return result.reshape([1 if n in axes else x.shape[n] for n in range(x.ndim)]) if keepdims else result

    return reduced


_REDUCTIONS = {
    name: getattr(torch, name) for name in ["sum", "prod", "mean", "argmax", "argmin", "any", "all", "logsumexp"]
}
_REDUCTIONS |= {"max": torch.amax, "min": torch.amin}
_REDUCTIONS["var"] = lambda rows, axis: (rows - rows.mean(axis, keepdim=True)).square().mean(axis)
FORMS |= {name: _reduction(function) for name, function in _REDUCTIONS.items()}


def _places(x):
    return np.arange(math.prod(x.shape)).reshape(tuple(x.shape))


def _taken(x, places):
    return tensor(x).reshape(-1)[torch.from_numpy(np.array(places).ravel())].reshape(np.shape(places))


def _rearranged(function, x, *arguments):
    """NumPy says where each element goes."""
    return _taken(x, function(_places(x), *arguments))


def _dimshuffle(x, *order):
    order = order[0] if order and isinstance(order[0], list) else order
    return np.expand_dims(x.transpose([n for n in order if n != "x"]), [k for k, n in enumerate(order) if n == "x"])


_REARRANGEMENTS = {name: getattr(np, name) for name in ("roll", "repeat", "tile", "reshape", "transpose")} | {
    "getitem": operator.getitem,
    "dimshuffle": _dimshuffle,
    "flatten": lambda x, ndim=1: x.reshape(*x.shape[: ndim - 1], math.prod(x.shape[ndim - 1 :])),
    "alloc": lambda x, *shape: np.broadcast_to(x, shape),
}
FORMS |= {name: functools.partial(_rearranged, function) for name, function in _REARRANGEMENTS.items()}


@_form
def _where_positive(name, x):
    return torch.where(x > 0, FORMS[name](torch.where(x > 0, x, 1)), 0)


@_form
def _sort(x, axis, kind):
    return tensor(x).sort(dim=axis, stable=True).values


@_form
def _set_subtensor(x, key, y):
    places = _places(x)
    places[key] = places.size + _places(y)
    return _taken(torch.cat([tensor(x).reshape(-1), tensor(y).reshape(-1)]), places)


@_form
def _inc_subtensor(x, key, y):
    places = np.array(_places(x)[key])
    terms = tensor(y).broadcast_to(places.shape).reshape(-1)
    return tensor(x).reshape(-1).index_add(0, torch.from_numpy(places.ravel()), terms).reshape(x.shape)


def _windows(images, size, stride, pad, filling=0.0):
    """With two more axes, for the place in each window."""
    windows = functional.pad(tensor(images), (pad[1], pad[1], pad[0], pad[0]), value=filling)
    return windows.unfold(2, size[0], stride[0]).unfold(3, size[1], stride[1])


@_form
def _conv2d(images, filters, border_mode, subsample, filter_flip=True, filter_dilation=(1, 1), num_groups=1):
    filters = tensor(filters).flip(2, 3) if filter_flip else tensor(filters)
    spans = [(length - 1) * gap + 1 for length, gap in zip(filters.shape[2:], filter_dilation)]
    named = {"valid": (0, 0), "half": [n // 2 for n in spans], "full": [n - 1 for n in spans]}
    pad = named.get(border_mode, border_mode)
    return functional.conv2d(tensor(images), filters, None, subsample, pad, filter_dilation, num_groups)


@_form
def _pool_2d(images, size, ignore_border, stride, pad=(0, 0), mode="max"):
    stride = stride or size
    if mode == "max":
        return _windows(images, size, stride, pad, -math.inf).amax((4, 5))
    totals = _windows(images, size, stride, pad).sum((4, 5))
    return totals if mode == "sum" else totals / _windows(torch.ones_like(images), size, stride, pad).sum((4, 5))


def _compressed_rows(data, indices, indptr, shape):
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    return _inc_subtensor(np.zeros(shape), (rows, indices), data)


_AS_IF_DENSE = ["tanh", "sin", "sqr", "expm1", "add", "sub", "mul", "dot", "transpose"]
_SPARSE = {name: FORMS[name] for name in _AS_IF_DENSE} | {
    "CSR": _compressed_rows,
    "CSC": lambda data, indices, indptr, shape: _compressed_rows(data, indices, indptr, shape[::-1]).T,
    "structured_dot": _dot,
    "true_dot": _dot,
    "sampling_dot": lambda x, y, p: p * (x @ y.T),
    "sp_sum": FORMS["sum"],
    "row_scale": lambda x, s: x * s[:, None],
    "vstack": torch.vstack,
    "hstack": torch.hstack,
}
_CONVERSIONS = ["csr_from_dense", "csc_from_dense", "dense_from_sparse", "as_format", "remove0", "clean"]
_SPARSE |= dict.fromkeys(_CONVERSIONS, lambda x, *_: x)
FORMS |= {f"sparse.{name}": function for name, function in _SPARSE.items()}
