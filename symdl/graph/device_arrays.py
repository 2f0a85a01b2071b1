"""Takes in the GPU arrays of other libraries, through `__cuda_array_interface__` or DLPack."""

from __future__ import annotations

import gc
import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from symdl import hooks
from symdl.codegen.cuda import dlpack
from symdl.errors import user_error
from symdl.graph.types import TensorType

if TYPE_CHECKING:
    from symdl.codegen.cuda.device import Device, DeviceArray

_WIDEST_ACCESS = 16


def is_device_array(value: Any) -> bool:
    # The class is asked first, because reading the property of symdl's own arrays waits for the device.
    if hasattr(type(value), "is_exposed") or hasattr(value, "__cuda_array_interface__"):
        return True
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    with suppress(BufferError, ValueError):  # raised for an array that lies on no one device
        return value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    return False


def _described(value: Any) -> tuple[dict[str, Any], object]:
    """A device array's `__cuda_array_interface__`, and what keeps its memory alive."""
    if hasattr(type(value), "is_exposed"):
        return value.described(), value
    if (interface := getattr(value, "__cuda_array_interface__", None)) is None:
        return dlpack.imported(value)
    if "stream" not in interface and hasattr(value, "__dlpack__"):
        # PyTorch names no stream, but an export orders its current one before ours.
        with suppress(BufferError):  # it exports only from its current GPU
            value.__dlpack__(stream=dlpack.DEFAULT_STREAM)
    return interface, value


def type_of_device_array(value: Any) -> TensorType:
    interface, _ = _described(value)
    return TensorType(np.dtype(interface["typestr"]), [False] * len(interface["shape"]))


def release_memory() -> None:
    """Gives the GPU memory that symdl keeps for reuse back to the driver, for other libraries to have."""
    from symdl.codegen.cuda.device import open_devices

    gc.collect()
    for device in open_devices():
        device.release_memory()


def take_device_array(
    value: Any, device: Device | None, wanted: TensorType, strict: bool, allow_downcast: bool | None, subject: str
) -> DeviceArray | np.ndarray:
    """`value` itself if it is row-major, aligned and of the wanted dtype, and otherwise a copy on the device.

    With no `device` it stays on its own. Another library's empty array has none, and then comes back as NumPy's.
    """
    from symdl.codegen.cuda.device import DeviceArray, open_device, owner_of

    is_own, (interface, owner) = isinstance(value, DeviceArray), _described(value)
    if is_own and device is None:
        device = value.device
    shape, dtype, pointer = tuple(interface["shape"]), np.dtype(interface["typestr"]), int(interface["data"][0] or 0)
    source = TensorType(dtype, ()).dtype
    wanted.check_array(shape, source, strict, allow_downcast, subject)
    if interface.get("mask") is not None or not dtype.isnative:
        raise user_error(TypeError, f"{subject} is masked or byte-swapped, which symdl cannot read on a GPU")
    if not math.prod(shape):
        return np.empty(shape, wanted.dtype) if device is None else DeviceArray(device, shape, wanted.dtype)
    number = value.device.number if is_own else owner_of(pointer)
    if device is None:
        if number is None:
            raise user_error(ValueError, f"{subject} is not in the memory of any GPU")
        device = open_device(number)
    if number != device.number:
        raise user_error(ValueError, f"{subject} is not in the memory of cuda{device.number}; move it there first")
    if interface.get("stream") is not None:
        device.wait_for(interface["stream"])
    in_order = [dtype.itemsize * math.prod(shape[n + 1 :]) for n in range(len(shape))]
    strides = [
        own if length > 1 else usual
        for own, usual, length in zip(interface.get("strides") or in_order, in_order, shape)
    ]
    if strides == in_order and source == wanted.dtype:
        array = value if is_own else DeviceArray(device, shape, dtype, pointer, owner, is_exposed=True)
        return array.copy() if pointer % _WIDEST_ACCESS else array
    if any(step % dtype.itemsize for step in strides):
        raise user_error(TypeError, f"{subject} has strides {tuple(strides)}, which are not whole elements")
    steps = [step // dtype.itemsize for step in strides]
    before, after = (sum(pick(step * (length - 1), 0) for step, length in zip(steps, shape)) for pick in (min, max))
    flat = DeviceArray(device, (after - before + 1,), dtype, pointer + before * dtype.itemsize, owner, is_exposed=True)
    return hooks.gatherer(device.number, len(shape), source, wanted.dtype)(flat, -before, *shape, *steps)
