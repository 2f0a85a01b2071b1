"""DLPack for GPU memory, to and from the dict of `__cuda_array_interface__`. The layouts are those of dlpack.h."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
DEFAULT_STREAM = 1  # the same number in DLPack and in the driver, where it is CU_STREAM_LEGACY
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_content_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: Any) -> _Tensor:
    if _name_of(capsule) == b"dltensor_versioned":
        return _VersionedTensor.from_address(_content_of(capsule, b"dltensor_versioned")).tensor
    return _Tensor.from_address(_content_of(capsule, b"dltensor"))


def exported(interface: dict[str, Any], number: int, owner: object) -> Any:
    """A capsule for row-major memory on that GPU, which keeps `owner` alive.

    NumPy makes it, without reading the memory: its deleter is in C, and so is safe in any thread and at exit.
    """
    layout = {key: interface[key] for key in ("version", "shape", "typestr", "data")}
    capsule = np.asarray(SimpleNamespace(__array_interface__=layout, owner=owner)).__dlpack__()
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id, tensor.data = CUDA, number, interface["data"][0]
    return capsule


def imported(value: Any) -> tuple[dict[str, Any], object]:
    """The description of another library's array, and what keeps its memory alive.

    The capsule stays unconsumed, so its own destructor tells the library when the memory is free.
    """
    try:
        capsule = value.__dlpack__(stream=DEFAULT_STREAM, max_version=(1, 0))
    except TypeError:  # the standard's way to meet a library from before version 1.0
        capsule = value.__dlpack__(stream=DEFAULT_STREAM)
    tensor = _tensor_in(capsule)
    itemsize = tensor.bits // 8
    has_numpy_dtype = tensor.code in _KINDS and tensor.lanes == 1 and itemsize
    interface = {
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "typestr": f"={_KINDS[tensor.code]}{itemsize}" if has_numpy_dtype else f"|V{itemsize}",
        "data": ((tensor.data or 0) + tensor.byte_offset, False),
        "strides": tuple(step * itemsize for step in tensor.strides[: tensor.ndim]) if tensor.strides else None,
        "stream": DEFAULT_STREAM,
    }
    return interface, capsule
