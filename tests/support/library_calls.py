"""Every library routine with every option, as a function of a float64 matrix of 4 by 3.

Release 0.1.0 wrote `data/0.1.0/routines.xz` by `python - < library_calls.py > FILE`. Never rewrite that.
"""

import lzma
import pickle
import sys
from functools import partial

import numpy as np

import symdl
import symdl.sparse
import symdl.tensor as T
import symdl.tensor.fft
import symdl.tensor.nlinalg
from symdl.tensor.shared_randomstreams import RandomStreams

POINT = np.abs(np.sin(np.arange(1.0, 13) ** 2)).reshape(4, 3) + 0.1
linalg, factors = T.nlinalg, T.slinalg


def square(m):
    return m[:3] + 3 * T.eye(3, dtype="float64")


def definite(m):
    return m.T @ m + T.tril(m[1:], -1) / 8 + T.eye(3, dtype="float64")  # whose two triangles differ


def solved(structure, m):
    return [factors.Solve(structure)(square(m), b) for b in (m[3], m.T)]


def pattern(data):
    return symdl.sparse.CSR(data, [2, 0, 1], [0, 1, 1, 3], [3, 3])


def leading(results):
    """Without the vectors that complete a basis."""
    return [x[:3, :3] if x.ndim == 2 else x for x in results]


# Those that `vectorize` needs no loop for.
STACKED = {
    **{name: partial(solved, name) for name in ("general", "symmetric", "lower_triangular", "upper_triangular")},
    "cholesky": lambda m: [factors.cholesky(definite(m)), factors.Cholesky(False, "nan")(definite(m))],
    "inverse": lambda m: [linalg.matrix_inverse(square(m))],
    "det": lambda m: [linalg.det(square(m)), T.log(abs(linalg.det(m[1:])))],
    "expm": lambda m: [factors.expm(m[1:])],
    "eigh": lambda m: [x**2 for side in "LU" for x in linalg.eigh(definite(m), side)],
    "eigvalsh": lambda m: [factors.eigvalsh(square(m), definite(m))],
    "svd": lambda m: [x**2 for x in (*leading(linalg.svd(m)), *linalg.svd(m.T, False))],
    "singular values": lambda m: [linalg.svd(m, compute_uv=False)],
    "sort": lambda m: [T.sort(m), T.sort(m, 0, "stable"), T.sort(m, None), T.argsort(m, 0, "heapsort")],
    "topk": lambda m: [*T.topk_and_argtopk(m, 2), T.topk(m, -3, 0, sorted=False).sum(0)],
    "searchsorted": lambda m: [m * T.searchsorted([0.3, 0.7], m, side) for side in ("left", "right")],
    "rfft": lambda m: [T.fft.rfft(m), T.fft.rfft(m[None], "ortho")],
    "irfft": lambda m: [T.fft.irfft(m.reshape((2, 3, 2)), is_odd=True), T.fft.irfft(m.reshape((1, 2, 3, 2)))],
    "bessel": lambda m: [T.iv(1.5, m), T.jv(np.arange(3.0), m), T.iv(T.floor(m[0] * 3).astype("int64"), m)],
    "gamma": lambda m: [T.gammainc(2.5, m), T.gammaincc(T.floor(m[0, 0] * 3 + 1).astype("int64"), m)],
    "sparse": lambda m: [(pattern(m[0]) + pattern(m[1]).T).toarray()],
    "assert": lambda m: [T.Assert("why")(m, m[0, 0] > 0, 1)],
}
LOOPED = {
    "pinv": lambda m: [linalg.pinv(m)],
    "eig": lambda m: [linalg.eig(m.T @ m)[1] ** 2 @ linalg.eig(m.T @ m)[0]],
    "qr": lambda m: [*linalg.qr(m), *leading(linalg.qr(m, "complete")), linalg.qr(m.T, "r")],
    "raw qr": lambda m: [m, *linalg.qr(symdl.gradient.disconnected_grad(m), "raw")],
    "lstsq": lambda m: [*linalg.lstsq(m, m[:, 0] ** 2), linalg.lstsq(m[:, :2], m**2)[0]],
    "unique": lambda m: [m, *(x.max() for x in T.unique(T.cast(m * 2, "int64"), True, False, True, axis=0))],
    "sorted vector": lambda m: [m * T.searchsorted(T.sort(m[0]), m)],
}
CALLS = STACKED | LOOPED


def cost_of(results):
    return sum(T.sin(y).sum() for y in results if y.dtype == "float64")


def draws():
    noise = RandomStreams(3)
    found = [noise.uniform((1, 2), dtype=dtype) for dtype in ("float32", "float64")]
    found += [noise.normal((), dtype="float64"), noise.binomial((2, 2), 9, dtype="int8"), noise.poisson(lam=[1, 5])]
    found += [noise.random_integers((3,), 0, 9), noise.choice((2,), [5, 6, 7], False), noise.permutation((2,), 4)]
    return [*found, noise.multinomial(n=[3, 9], pvals=[0.25, 0.75])]


def _stored(inputs, outputs, *arguments):
    return pickle.dumps((inputs, outputs), 4), symdl.function(inputs, outputs, mode="FAST_COMPILE")(*arguments)


if __name__ == "__main__":
    m = T.dmatrix("m")
    stored = {name: _stored([m], [*build(m), T.grad(cost_of(build(m)), m)], POINT) for name, build in CALLS.items()}
    sys.stdout.buffer.write(lzma.compress(pickle.dumps(stored | {"draws": _stored([], draws())}, 4)))
