"""Products that use only some blocks of a matrix, chosen for each example."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.indexing import inc_subtensor, take
from symdl.tensor.layout import shape_padaxis, shape_padleft, shape_padright
from symdl.tensor.products import contract


def _blocks(matrix: Any, rows: Any, columns: Any) -> Variable:
    """(batch, row block, column block, row, column), from the blocks' numbers for each example."""
    matrix, rows, columns = map(as_tensor_variable, (matrix, rows, columns))
    if (ranks := (matrix.ndim, rows.ndim, columns.ndim)) != (4, 2, 2):
        raise user_error(TypeError, f"the matrix of blocks and its two indices need 4, 2 and 2 axes, not {ranks}")
    return matrix[shape_padright(rows), shape_padaxis(columns, 1)]


@filter_traceback
def sparse_block_gemv(o: Any, W: Any, h: Any, inputIdx: Any, outputIdx: Any) -> Variable:
    """o[b, j] plus the sum over i of h[b, i] @ W[inputIdx[b, i], outputIdx[b, j]]."""
    return contract(h, (0, 1, 3), _blocks(W, inputIdx, outputIdx), range(5), (0, 2, 4)) + o


@filter_traceback
def sparse_block_outer(o: Any, x: Any, y: Any, xIdx: Any, yIdx: Any, alpha: Any = 1) -> Variable:
    """`o`, with `alpha` times the outer product of x[b, i] and y[b, j] added to block xIdx[b, i], yIdx[b, j]."""
    x, y = as_tensor_variable(x), as_tensor_variable(y)
    return inc_subtensor(_blocks(o, xIdx, yIdx), alpha * x[:, :, None, :, None] * y[:, None, :, None, :])


@filter_traceback
def sparse_block_dot(W: Any, h: Any, inputIdx: Any, b: Any, outputIdx: Any) -> Variable:
    """`sparse_block_gemv` with the chosen blocks of a bias. A single example may lack the batch axis."""
    if as_tensor_variable(h).ndim == 2:
        h, inputIdx, outputIdx = map(shape_padleft, (h, inputIdx, outputIdx))
    return sparse_block_gemv(take(b, outputIdx, 0), W, h, inputIdx, outputIdx)
