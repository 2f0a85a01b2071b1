"""Tensor types, and which values each accepts."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from symdl.codegen.ir.dtypes import DTYPES
from symdl.configuration import config
from symdl.errors import user_error
from symdl.graph.storable import Storable

if TYPE_CHECKING:
    from symdl.graph.variables import Variable

StaticShape = tuple[int | None, ...]
MOST_AXES = 32

_numpy_name = cache(lambda dtype: dtype.name)  # NumPy computes this property in Python


def dtype_name(dtype: Any) -> str:
    """The name of a supported dtype. None and 'floatX' stand for the default float."""
    if isinstance(dtype, str) and dtype in DTYPES:
        return dtype
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return config.floatX
    try:
        name = _numpy_name(np.dtype(dtype))
    except TypeError:
        name = repr(dtype)
    if name not in DTYPES:
        raise user_error(TypeError, f"the dtype {name} is not supported; use bool, an integer type, float32 or float64")
    return name


def _static_extents(shape: Any) -> StaticShape:
    try:
        extents = tuple(None if n is None else operator.index(n) for n in shape)
    except TypeError:
        raise user_error(TypeError, f"a shape holds a whole number or None for each axis, unlike {shape!r}") from None
    if any(n is not None and not 0 <= n < 1 << 63 for n in extents):
        raise user_error(ValueError, f"the shape {extents} has an extent that no array has; None stands for any")
    return extents


class TensorType(Storable):
    """A dtype, and for each axis whether it is broadcastable: known to have length 1, and so free to stretch.

    It may also hold static extents, which every value is checked against. No operation passes them on to its result's
    type, and they do not count when types are compared: `static_shape` derives them for any variable.
    """

    static_extents: StaticShape | None = None  # its `shape`, if that says more than `broadcastable`

    def __init__(
        self, dtype: Any, broadcastable: Iterable[Any] | None = None, name: str | None = None, shape: Any = None
    ) -> None:
        flags = None if broadcastable is None else tuple(broadcastable)
        self.dtype, self.broadcastable, self.name = dtype_name(dtype), tuple(map(bool, flags or ())), name
        if shape is not None:
            self._take_shape(_static_extents(shape), None if flags is None else self.broadcastable)
        elif flags is None:
            raise user_error(TypeError, "a tensor type needs a shape, or a broadcastable pattern")
        elif flags != self.broadcastable:  # a shape in the place of a pattern, where PyTensor has it
            self._take_shape(_static_extents(flags), None)
        if self.ndim > MOST_AXES:
            raise user_error(ValueError, f"a tensor has at most {MOST_AXES} axes, not {self.ndim}")

    def _take_shape(self, shape: StaticShape, pattern: tuple[bool, ...] | None) -> None:
        if pattern is not None:
            if len(shape) != len(pattern) or any(flag and n not in (1, None) for flag, n in zip(pattern, shape)):
                raise user_error(ValueError, f"the shape {shape} does not fit the type {self}")
            shape = tuple(1 if flag else n for flag, n in zip(pattern, shape))
        self.broadcastable = tuple(n == 1 for n in shape)
        if any(n not in (1, None) for n in shape):
            self.static_extents = shape

    @property
    def shape(self) -> StaticShape:
        """Each extent, or None where it may vary."""
        return self.static_extents or tuple(1 if flag else None for flag in self.broadcastable)

    def without_extents(self) -> TensorType:
        return TensorType(self.dtype, self.broadcastable) if self.static_extents else self

    @property
    def ndim(self) -> int:
        return len(self.broadcastable)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorType) and (self.dtype, self.broadcastable) == (other.dtype, other.broadcastable)

    def __hash__(self) -> int:
        return hash((self.dtype, self.broadcastable))

    def __copy__(self) -> TensorType:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"

    def placeholder(self, name: str | None = None) -> Variable:
        """An input of symdl's own making, such as the parameter of a loop. It has no static extents."""
        from symdl.graph.variables import Variable

        return Variable(self.without_extents(), name=name)

    def __call__(self, name: str | None = None, shape: Any = None) -> Variable:
        """An input that the user declares."""
        variable = self.placeholder(name)
        variable.type = self if shape is None else TensorType(self.dtype, self.broadcastable, shape=shape)
        variable.is_declared = True
        return variable

    make_variable = __call__

    def clone(self, dtype: Any = None, broadcastable: Iterable[Any] | None = None, shape: Any = None) -> TensorType:
        if broadcastable is None and shape is None:
            broadcastable, shape = self.broadcastable, self.static_extents
        return TensorType(dtype or self.dtype, broadcastable, shape=shape)

    def _refuse_loss(self, shape: tuple[int, ...], dtype: object, subject: str) -> NoReturn:
        advice = "Convert it, or pass allow_input_downcast=True to function (allow_downcast=True to shared)."
        raise user_error(
            TypeError, f"{subject} is {dtype} with shape {shape}, and would lose precision as {self.dtype}.\n  {advice}"
        )

    def check_array(
        self, shape: tuple[int, ...], dtype: Any, strict: bool, allow_downcast: bool | None, subject: str
    ) -> None:
        """Refuses an array that this type cannot take, whatever its values."""
        if strict and dtype != self.dtype:
            raise user_error(TypeError, f"{subject} is strict: it must be an array of {self.dtype}, not of {dtype}")
        if len(shape) != self.ndim:
            raise user_error(
                TypeError, f"{subject} must have {self.ndim} axes, but has {len(shape)}, with shape {shape}"
            )
        if any(flag and extent != 1 for flag, extent in zip(self.broadcastable, shape)):
            raise user_error(TypeError, f"{subject} has shape {shape}, but its type {self} has an axis of length 1")
        if self.static_extents and any(wanted not in (n, None) for wanted, n in zip(self.static_extents, shape)):
            raise user_error(TypeError, f"{subject} has shape {shape}, but its type is {self}")
        if not allow_downcast and not np.can_cast(dtype, self.dtype):
            self._refuse_loss(shape, dtype, subject)

    def filter(
        self, value: Any, strict: bool = False, allow_downcast: bool | None = None, subject: str = "the value"
    ) -> np.ndarray:
        """`value` as an array of this type. Arrays may widen; lists and numbers pass if they survive."""
        given, is_array = as_numbers(value, subject), isinstance(value, np.ndarray)
        if strict and not is_array:
            raise user_error(TypeError, f"{subject} is strict: it must be an array, not a {type(value).__name__}")
        self.check_array(given.shape, given.dtype, strict, allow_downcast or not is_array, subject)
        if given.dtype == self.dtype:
            return given
        with np.errstate(all="ignore"):
            array = given.astype(self.dtype)
            is_weak_float = type(value) is float and allow_downcast is None and self.dtype == config.floatX
            if is_array or allow_downcast or is_weak_float:
                return array
            converts_back = np.array_equal(array.astype(given.dtype), given, equal_nan=True)
            if not converts_back or np.any((array < 0) != (given < 0)):
                self._refuse_loss(given.shape, given.dtype, subject)
        return array


class TupleType(TensorType):
    """The type of an operation with several results, which `Item` takes apart."""

    def __init__(self, items: Iterable[TensorType]) -> None:
        self.dtype, self.broadcastable, self.name, self.items = "tuple", (), None, tuple(items)

    def __repr__(self) -> str:
        return f"({', '.join(map(repr, self.items))})"


class NullType(TensorType):
    """The type of a gradient that does not exist. `grad` refuses to give a result that needs one."""

    def __init__(self, why_null: str = "a gradient is undefined", like: TensorType | None = None) -> None:
        super().__init__(like and like.dtype, like.broadcastable if like else ())
        self.why_null = why_null


def is_foreign_array(value: Any) -> bool:
    """Whether it is another library's array, such as a pandas column or a PyTorch tensor."""
    protocols = "__array__", "__array_interface__", "__dlpack__"
    return not isinstance(value, np.ndarray | np.generic) and any(hasattr(type(value), name) for name in protocols)


def as_numbers(value: Any, subject: str) -> np.ndarray:
    """`value` as an array of real numbers."""
    if hasattr(value, "broadcastable"):
        raise user_error(TypeError, f"{subject} must be numbers, not the symbolic variable {value}")
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        raise user_error(TypeError, f"{subject} is a masked array; fill it first")
    try:
        array = np.asarray(value.detach() if getattr(value, "requires_grad", None) is True else value)  # PyTorch's
        if array.dtype == object and is_foreign_array(value):
            # np.asarray does not read DLPack, or join the columns of a table that differ in dtype.
            array = np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.array(array.tolist())
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise user_error(TypeError, f"{subject} is not an array of numbers: {str(error).splitlines()[0]}") from None
    if array.dtype.kind not in "biuf":
        found = array.dtype.name if array.dtype.kind == "c" or isinstance(value, np.ndarray) else type(value).__name__
        raise user_error(TypeError, f"{subject} must hold real numbers of at most 64 bits, not {found}")
    return array
