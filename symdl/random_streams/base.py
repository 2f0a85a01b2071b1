"""What both kinds of stream do: keep a state for each random variable, and work out its shape and dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from symdl import tensor as T
from symdl.configuration import config
from symdl.control.state import after
from symdl.errors import NullTypeGradError, user_error
from symdl.graph import Variable
from symdl.graph.shared_variables import SharedVariable
from symdl.graph.storable import Storable
from symdl.graph.types import dtype_name
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import common_dtype
from symdl.tensor.guards import provided
from symdl.tensor.layout import as_shape, extent, index_constant
from symdl.tensor.scalar_op import builtin, checked, pad_left, same


def _no_derivative(*_: Variable) -> NoReturn:
    advice = "write it as avg + std * noise, or pass it in consider_constant"
    raise user_error(NullTypeGradError, f"a random draw has no gradient for its distribution's parameters; {advice}")


_drawn = builtin("random_draw", same, lambda x: x, _no_derivative, lambda x: x)
_fitting = checked("draw_fits", ValueError, "a random draw does not fit in its dtype; ask for a wider one")


def may_wrap(dtype: Any) -> bool:
    """Whether it is an integer that an ordinary count or index can outgrow."""
    return dtype_name(dtype) in ("int8", "uint8", "int16", "uint16")


def result_dtype(dtype: Any, *parameters: Any) -> str:
    """The one asked for, or else that of the parameters, but at least floatX."""
    if dtype is not None:
        return dtype_name(dtype)
    return common_dtype([T.TensorType(config.floatX, ()).placeholder(), *map(T.as_tensor_variable, parameters)])


def draw_shape(size: Any, ndim: int | None, *parameters: Variable) -> list[Variable]:
    """The extents that `size` asks for. None, or -1 for one axis, stands for those of the parameters."""
    rank = max((x.ndim for x in parameters), default=0)
    shape = [index_constant(-1)] * (ndim or rank) if size is None else as_shape(size, ndim)
    if len(shape) < rank:
        raise user_error(ValueError, f"the size has {len(shape)} axes, but a parameter of the distribution has {rank}")
    padded = [pad_left(x, len(shape)) for x in parameters]
    for axis, wanted in enumerate(map(constant_value, shape)):
        if wanted == -1 and axis >= len(shape) - rank:
            shape[axis] = next((extent(x, axis) for x in padded if not x.broadcastable[axis]), index_constant(1))
        elif wanted is not None and wanted < 0:
            raise user_error(
                ValueError, f"axis {axis} of the draw has neither a valid size nor a parameter to give one"
            )
    return shape


def as_probabilities(given: Any, name: str) -> Variable:
    if given is None or not (pvals := T.as_tensor_variable(given)).ndim:
        raise user_error(TypeError, f"{name} must be given, with the probabilities along its last axis")
    return pvals


def leading_shape(size: Any, ndim: int | None, rows: Variable, *parameters: Variable) -> Sequence[Variable]:
    """`draw_shape` for a parameter whose last axis belongs to each single draw."""
    return draw_shape(size, ndim, rows.sum(-1), *parameters)


class Streams(Storable):
    def __init__(self, seed: Any) -> None:
        self.default_instance_seed = seed
        self.state_updates: list[tuple[SharedVariable, Variable]] = []
        self._restart(seed)

    def _restart(self, seed: Any) -> None:
        raise NotImplementedError

    def _deal(self) -> Any:
        """The first state of the next random variable."""
        raise NotImplementedError

    def seed(self, seed: Any = None) -> None:
        """Gives each random variable the state that a new stream with this seed would."""
        self._restart(self.default_instance_seed if seed is None else seed)
        for state, _ in self.state_updates:
            state.set_value(self._deal())

    def updates(self) -> list[tuple[SharedVariable, Variable]]:
        return list(self.state_updates)

    def _adopt(self, sample: Variable, dtype: Any, state: SharedVariable, following: Variable) -> Variable:
        """`sample` as a random variable of this stream. `following` is the write that moves its state on."""
        result = T.cast(sample, dtype)
        if sample.dtype == "int64" and may_wrap(result.dtype):
            result = provided(_fitting, T.eq(result, sample), result)
        result = _drawn(after(result, following))
        state.tag.is_rng = True
        vars(state).update(default_update=following)
        vars(result).update(rng=state, rstate=state, update=(state, following))
        self.state_updates.append((state, following))
        return result
