"""Times each family of operations, forward and gradient, small and large, beside NumPy and PyTorch."""

import sys

import numpy as np
import scipy.sparse
import scipy.special
import torch
import torch.nn.functional as F
from harness.report import microseconds, row
from harness.timing import let_threads_sleep, seconds
from numpy.lib.stride_tricks import sliding_window_view

import symdl
import symdl.tensor as T
from symdl.sandbox.rng_mrg import MRG_RandomStreams

rng = np.random.default_rng(0)


def real(*shape):
    return rng.uniform(0.1, 0.9, shape).astype("float32")


def square(n):
    return [real(n, n)]


def images(n):
    return [real(1 + n // 32, 8, 12 + n // 30, 12 + n // 30)]


def numpy_recurrence(x, w, tanh=np.tanh, stack=np.stack):
    states = [x[0] * 0]
    for u in x:
        states.append(tanh(u + states[-1] @ w))
    return stack(states[1:])


def everywhere(function):
    return [lambda *arrays, module=module: function(module, *arrays) for module in (T, np, torch)]


def sparse_product(n):
    matrix = scipy.sparse.random(n, n, 0.02, "csr", "float32", rng)
    theirs = torch.sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape)
    return (
        [real(n, 64)],
        lambda x: symdl.sparse.dot(symdl.sparse.as_sparse_variable(matrix), x),
        matrix.dot,
        theirs.matmul,
    )


# name: a function from a size to the arguments, and the operation in symdl, NumPy and PyTorch
FAMILIES = {
    "arithmetic": lambda n: (square(n), *everywhere(lambda m, x: x * x + 1 / x)),
    **{
        name: lambda n, name=name: (square(n), *everywhere(lambda m, x: getattr(m, name)(x)))
        for name in ("exp", "log2", "sinh", "tan", "arctan", "arcsin", "arcsinh")
    },
    "gammaln": lambda n: (square(n), T.gammaln, scipy.special.gammaln, torch.lgamma),
    "erfinv": lambda n: (square(n), T.erfinv, scipy.special.erfinv, torch.erfinv),
    "reduction": lambda n: (square(n), *everywhere(lambda m, x: x.sum(0) + x.mean(1))),
    "cumsum": lambda n: (square(n), *everywhere(lambda m, x: x.cumsum(1))),
    "einsum": lambda n: ([real(8, n // 4, n // 4)], *everywhere(lambda m, x: m.einsum("bij,bkj->bik", x, x))),
    "rows by index": lambda n: ([real(n, n), rng.integers(0, n, n)], *everywhere(lambda m, x, i: x[i])),
    "boolean mask": lambda n: (square(n), *everywhere(lambda m, x: x[x > 0.5])),
    "concatenate": lambda n: (square(n), *everywhere(lambda m, x: m.concatenate([x, x], 1))),
    "tile": lambda n: (square(n), *everywhere(lambda m, x: m.tile(x, (2, 2)))),
    "convolution": lambda n: (
        [*images(n), real(16, 8, 3, 3)],
        lambda x, w: T.nnet.conv2d(x, w, filter_flip=False),
        lambda x, w: np.einsum("nchwij,ocij->nohw", sliding_window_view(x, (3, 3), (2, 3)), w, optimize=True),
        F.conv2d,
    ),
    "max pooling": lambda n: (
        images(n),
        lambda x: T.signal.pool.pool_2d(x, (2, 2), ignore_border=True),
        lambda x: sliding_window_view(x, (2, 2), (2, 3))[:, :, ::2, ::2].max((4, 5)),
        lambda x: F.max_pool2d(x, 2),
    ),
    "batch normalisation": lambda n: (
        images(n),
        lambda x: T.nnet.bn.batch_normalization_train(
            x, *(T.ones((1, 8, 1, 1), "float32") * k for k in (1, 0)), "spatial"
        )[0],
        lambda x: (x - x.mean((0, 2, 3), keepdims=True)) / np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-4),
        lambda x: F.batch_norm(x, None, None, training=True, eps=1e-4),
    ),
    "scan": lambda n: (
        [real(50, 1 + n // 32, n // 8 + 8), real(n // 8 + 8, n // 8 + 8) / n],
        lambda x, w: symdl.scan(lambda u, h: T.tanh(u + T.dot(h, w)), x, T.zeros_like(x[0]))[0],
        numpy_recurrence,
        lambda x, w: numpy_recurrence(x, w, torch.tanh, torch.stack),
    ),
    "random normal": lambda n: (
        square(n),
        lambda x: x * MRG_RandomStreams().normal(x.shape, dtype="float32"),
        lambda x: x * rng.standard_normal(x.shape, "float32"),
        lambda x: x * torch.randn_like(x),
    ),
    "sparse product": lambda n: sparse_product(5 * n),
    "sort": lambda n: (square(n), T.sort, np.sort, lambda x: x.sort()[0]),
    "solve": lambda n: (
        [real(n, n) + n * np.eye(n, dtype="float32"), real(n, 4)],
        T.slinalg.solve,
        np.linalg.solve,
        torch.linalg.solve,
    ),
}


def main(names):
    row("family", "size", "symdl", "NumPy", "PyTorch", "symdl gradient", "PyTorch gradient")
    row(*["---"] * 7)
    for name, (size, n) in ((name, size) for name in names for size in (("small", 16), ("large", 1000))):
        values, symbolic, in_numpy, in_torch = FAMILIES[name](n)
        inputs, tensors = [T.TensorType(x.dtype, [False] * x.ndim)() for x in values], list(map(torch.tensor, values))
        output = symbolic(*inputs)
        forward, backward = (
            symdl.function(inputs, y, on_unused_input="ignore")
            for y in (output, T.grad(T.sqr(output).sum(), inputs[0]))
        )
        if not name.startswith("random"):
            np.testing.assert_allclose(forward(*values), in_numpy(*values), rtol=1e-3, atol=1e-4)

        def torch_backward(x, *rest, in_torch=in_torch):
            x = x.detach().requires_grad_()
            return torch.autograd.grad(in_torch(x, *rest).square().sum(), x)

        timed = [
            (forward, values),
            (in_numpy, values),
            (in_torch, tensors),
            (backward, values),
            (torch_backward, tensors),
        ]
        row(name, size, *(let_threads_sleep() or microseconds(seconds(*pair)) for pair in timed))


if __name__ == "__main__":
    main(sys.argv[1:] or FAMILIES)
