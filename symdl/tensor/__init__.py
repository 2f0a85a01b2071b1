"""Theano's tensor language, written as plain functions over symdl's primitives."""

# mypy: implicit-reexport
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from symdl.errors import filter_traceback
from symdl.graph import Constant, Variable
from symdl.tensor import layout, nnet, scalar_op, short_vectors
from symdl.tensor.arranging import (
    choose, compress, inverse_permutation, mgrid, ogrid, permute_row_elements, repeat, roll, split, stacklists, tile,
)  # fmt: skip
from symdl.tensor.constructors import CONSTRUCTORS, tensor
from symdl.tensor.conversion import as_tensor_variable, constant
from symdl.tensor.creation import alloc, arange, eye, fill, identity_like, ones, ones_like, second, zeros, zeros_like
from symdl.tensor.diagonals import diag, diagonal, fill_diagonal, fill_diagonal_offset, trace, tri, tril, triu
from symdl.tensor.einstein import einsum
from symdl.tensor.elementwise import (
    abs, abs_, add, and_, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, bitwise_and, bitwise_not,
    bitwise_or, bitwise_xor, ceil, ceil_intdiv, clip, copy, cos, cosh, deg2rad, divmod, eq, erf, erfc, exp, exp2, expm1,
    floor, floor_div, ge, gt, int_div, inv, invert, iround, isclose, isinf, isnan, le, log, log1p, log2, log10, lt,
    maximum, minimum, mod, mul, neg, neq, or_, pow, power, rad2deg, round, round_half_away_from_zero,
    round_half_to_even, sgn, sin, sinh, sqr, sqrt, square, sub, switch, tan, tanh, true_div, trunc, where, xor,
)  # fmt: skip
from symdl.tensor.extra_ops import bartlett, bincount, diff, ravel_multi_index, unravel_index
from symdl.tensor.guards import Assert, assert_, assert_op, specify_shape
from symdl.tensor.indexing import inc_subtensor, set_subtensor, subtensor, take, take_along_axis
from symdl.tensor.tensor_variable import Elemwise, TensorVariable
from symdl.tensor.layout import (
    addbroadcast, concatenate, dimshuffle, flatten, get_vector_length, horizontal_stack, join, patternbroadcast,
    reshape, shape, shape_padaxis, shape_padleft, shape_padright, squeeze, stack, swapaxes, transpose, unbroadcast,
    vertical_stack,
)  # fmt: skip
from symdl.tensor.masks import flatnonzero, nonzero, nonzero_values
from symdl.tensor.products import batched_dot, batched_tensordot, cov, dot, matmul, outer, tensordot
from symdl.tensor.reductions import (
    all, allclose, any, argmax, argmin, cumprod, cumsum, largest, logsumexp, max, max_and_argmax, mean, min, norm, prod,
    ptp, smallest, std, sum, var,
)  # fmt: skip
from symdl.tensor.scalar_op import cast
from symdl.tensor.sorting import argsort, argtopk, searchsorted, sort, topk, topk_and_argtopk, unique
from symdl.tensor.special import (
    chi2sf, erfcinv, erfcx, erfinv, gamma, gammainc, gammaincc, gammal, gammaln, gammau, i0, i1, iv, j0, j1, jv, psi,
    tri_gamma,
)  # fmt: skip
from symdl.graph.types import TensorType
from symdl.codegen.ir.dtypes import of_kinds

TensorConstant, as_tensor = Constant, as_tensor_variable
Tensor, tensor_copy, newaxis = TensorType, copy, None

all_dtypes, discrete_dtypes, integer_dtypes = list(of_kinds("biuf")), list(of_kinds("biu")), list(of_kinds("iu"))
int_dtypes, uint_dtypes = list(of_kinds("i")), list(of_kinds("u"))
float_dtypes, continuous_dtypes = list(of_kinds("f")), list(of_kinds("f"))
complex_dtypes: list[str] = []

if TYPE_CHECKING:  # the commonest of the names that are made at run time, here or in symdl.wiring
    from symdl.analysis.questions import extract_constant, get_scalar_constant_value, static_shape
    from symdl.transforms.gradient import Lop, Rop, grad, hessian, jacobian
    from symdl.inspecting.modes.finite_differences import verify_grad

    _constructor: Callable[..., Variable] = CONSTRUCTORS["scalar"]
    scalar = vector = matrix = row = col = tensor3 = tensor4 = tensor5 = _constructor
    iscalar = ivector = imatrix = lscalar = lvector = lmatrix = _constructor
    fscalar = fvector = fmatrix = ftensor3 = ftensor4 = dscalar = dvector = dmatrix = dtensor3 = dtensor4 = _constructor

    def __getattr__(name: str) -> Any: ...


def _published(name: str, function: Any) -> Any:
    """With short tracebacks, and a place by which it pickles, since models keep such functions as `T.mean`."""
    public = filter_traceback(function)
    public.__module__, public.__qualname__ = __name__, name
    return public


globals().update(CONSTRUCTORS)
globals().update({
    name: _published(name, value)
    for name, value in globals().items()
    if isinstance(value, FunctionType) and value.__module__.startswith(f"{__name__}.")
})  # fmt: skip
