"""Single operations at random shapes, by kind. A kind draws `(description, arguments, formula(ops, *arguments))`."""

import math
from functools import partial

import numpy as np


def _extent(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _shape(rng, rank):
    """Of 3,000 to 2,000,000 elements, divided unevenly among the axes."""
    size = _extent(rng, 3000, 2_000_000)
    return tuple(max(2, round(size**share)) for share in rng.dirichlet([1.5] * rank))


def _named(shape):
    return "x".join(map(str, shape))


def product_of(draw, m, k, n, flips):
    """`flips` says which operands are stored transposed."""
    shapes = [shape[::-1] if flip else shape for shape, flip in zip([(m, k), (k, n)], flips)]
    description = " @ ".join(_named(shape) + ".T" * flip for shape, flip in zip(shapes, flips))
    return description, list(map(draw, shapes)), lambda ops, a, b: (a.T if flips[0] else a) @ (b.T if flips[1] else b)


def _flips(rng):
    return rng.integers(0, 2, 2).tolist()


def skinny_product(rng, draw):
    return product_of(draw, *rng.permutation([_extent(rng, 2, 16), *_shape(rng, 2)]).tolist(), _flips(rng))


def transposed_product(rng, draw):
    return product_of(draw, *(_extent(rng, 20, 900) for _ in range(3)), [(0, 1), (1, 0), (1, 1)][rng.integers(3)])


def vector_product(rng, draw):
    shape = _shape(rng, 2)
    shapes = [shape, shape[1:]] if rng.integers(2) else [shape[:1], shape]
    return " @ ".join(map(_named, shapes)), list(map(draw, shapes)), lambda ops, a, b: a @ b


def batched_product(rng, draw):
    batch, m, k, n = (_extent(rng, 3, 130) for _ in range(4))
    shapes = [(batch, m, k), (batch, k, n)]
    return " @ ".join(map(_named, shapes)), list(map(draw, shapes)), lambda ops, a, b: a @ b


def reduction(name, rng, draw):
    shape = _shape(rng, rng.integers(2, 4))
    axis = int(rng.integers(len(shape)))
    return f"{_named(shape)}, axis {axis}", [draw(shape)], lambda ops, x: getattr(ops, name)(x, axis)


def transposition(rng, draw):
    shape = _shape(rng, rng.integers(2, 5))
    while (axes := tuple(rng.permutation(len(shape)).tolist())) == tuple(sorted(axes)):
        pass
    return f"{_named(shape)} to {axes}", [draw(shape)], lambda ops, x: ops.transposed_copy(x, axes)


def _view(rng, draw, rows, columns):
    """An argument that is not contiguous."""
    views = {
        "in Fortran order": lambda: draw((columns, rows)).T,
        "of every other row": lambda: draw((2 * rows, columns))[::2],
        "of every other column": lambda: draw((rows, 2 * columns))[:, ::2],
        "of the first columns": lambda: draw((rows, columns + 7))[:, :columns],
    }
    name = rng.choice(list(views))
    return f"{rows}x{columns} {name}", views[name]()


def strided_arithmetic(rng, draw):
    description, view = _view(rng, draw, *_shape(rng, 2))
    return description, [view], lambda ops, x: x * x


def strided_sum(rng, draw):
    (description, view), axis = _view(rng, draw, *_shape(rng, 2)), int(rng.integers(2))
    return f"{description}, axis {axis}", [view], lambda ops, x: ops.sum(x, axis)


def strided_product(rng, draw):
    m, k, n = (_extent(rng, 20, 700) for _ in range(3))
    description, view = _view(rng, draw, m, k)
    return f"{description} @ {k}x{n}", [view, draw((k, n))], lambda ops, a, b: a @ b


KINDS = {
    "skinny product": skinny_product,
    "transposed product": transposed_product,
    "product with a vector": vector_product,
    "batched product": batched_product,
    **{name: partial(reduction, name) for name in ("sum", "max", "argmax")},
    "transposition": transposition,
    "arithmetic on a view": strided_arithmetic,
    "sum of a view": strided_sum,
    "product of a view": strided_product,
}


def drawer(dtype):
    """Draws arrays of small whole numbers, for which every engine's answer is exact."""
    rng = np.random.default_rng(0)
    return lambda shape: rng.integers(-3, 4, shape, "int8").astype(dtype)
