"""A GPU: its context, stream and memory through PyCUDA, and arrays in that memory."""

from __future__ import annotations

import ctypes
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from symdl.codegen.cuda import dlpack
from symdl.codegen.cuda.installation import DeviceError, check_driver, cuda_module, library, series
from symdl.codegen.cuda.target import Gpu
from symdl.locks import new_lock

if TYPE_CHECKING:
    from symdl.codegen.cuda.session import Session

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING
_OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY
_NOT_READY = 600  # CUDA_ERROR_NOT_READY
_DEVICE_ORDINAL = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


def out_of_memory(problem: str) -> MemoryError:
    advice = "Use a smaller batch, or drop functions and shared variables that you no longer need."
    error = MemoryError(f"{problem}.\n  {advice}")
    error.__dict__["blames_input"] = True
    return error


def checked(answer: tuple[Any, ...]) -> Any:
    """What a function of cuda-bindings returns after its status."""
    status, *rest = answer
    if status == _OUT_OF_MEMORY:
        raise out_of_memory("the GPU is out of memory")
    if status != 0:
        raise DeviceError(f"a CUDA call failed with {status.name}")
    return rest[0] if len(rest) == 1 else rest


class Resource:
    """Holds a PyCUDA object. It is released under its context, which may not be current when this dies."""

    def __init__(self, device: Device, held: Any, release: Callable[[Any], object] | None = None) -> None:
        self.held, self._dead, self._key = held, device.dead, object()
        device.resources[self._key] = held, release

    def __del__(self) -> None:
        self.held = None
        self._dead.append(self._key)


class _Inherited:
    """Takes the place of a lock in the child of a fork, where the driver refuses every call."""

    def acquire(self) -> None:
        raise DeviceError(
            "CUDA does not survive a fork.\n  Start the process with the spawn method, or use device=cpu."
        )

    def release(self, *exception: object) -> None:
        pass

    __enter__, __exit__ = acquire, release


def count_devices() -> int:
    """Starts the driver. This makes no context, which would take memory on a GPU that may be another process's."""
    driver = cuda_module("pycuda.driver")
    try:
        driver.init()
    except driver.Error as error:
        advice = "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device=cpu. After a fork, use the spawn method."
        raise DeviceError(f"no GPU can be used ({error}).\n  {advice}") from None
    return driver.Device.count()


def owner_of(pointer: int) -> int | None:
    """The number of the GPU whose memory this is, if any. This too makes no context."""
    count_devices()
    # Through cuda-bindings the answer is always 0, in most of its releases.
    number, ask = ctypes.c_int(), library("cuda").cuPointerGetAttribute
    return None if ask(ctypes.byref(number), _DEVICE_ORDINAL, ctypes.c_uint64(pointer)) else number.value


class Device:
    """Entering a device makes its primary context current, and keeps other threads out.

    PyCUDA is called only inside, and its errors leave as a DeviceError or a MemoryError.
    """

    def __init__(self, number: int) -> None:
        self.number, self.driver = number, cuda_module("pycuda.driver")
        self.bindings = cuda_module("cuda.bindings.driver")  # for graphs, which PyCUDA lacks
        if number >= (count := count_devices()):
            choices = ", ".join(f"cuda{n}" for n in range(count))
            raise DeviceError(f"there is no device cuda{number}; choose from {choices}")
        self.resources: dict[object, tuple[Any, Callable[[Any], object] | None]] = {}
        self.dead: deque[object] = deque()
        self.sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self.lock: Any = threading.RLock()
        try:
            check_driver(series(), "the installed cuda-bindings")
            self._open(self.driver.Device(number))
        except self.driver.Error as error:
            raise self._translated(error) from None

    def _open(self, hardware: Any) -> None:
        driver, attribute = self.driver, self.driver.device_attribute
        self.name, self.bus = hardware.name(), hardware.pci_bus_id()
        major, minor = hardware.compute_capability()
        self.gpu = Gpu(
            self.number,
            capability=10 * major + minor,
            multiprocessors=hardware.get_attribute(attribute.MULTIPROCESSOR_COUNT),
            resident_threads=hardware.get_attribute(attribute.MAX_THREADS_PER_MULTIPROCESSOR),
            registers=hardware.get_attribute(attribute.MAX_REGISTERS_PER_MULTIPROCESSOR),
            shared_bytes=hardware.get_attribute(attribute.MAX_SHARED_MEMORY_PER_BLOCK),
            float64_slowdown=hardware.get_attribute(attribute.SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO),
        )
        self._context = hardware.retain_primary_context()
        # PyCUDA aborts if its objects die at exit with no current context, so they are left to the system.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        with self:
            self.stream = driver.Stream()  # ordered with the default stream, which other libraries use
            self._handles = self.bindings.CUcontext(self._context.handle), self.bindings.CUstream(self.stream.handle)
            self.capture_stream = driver.Stream(_NON_BLOCKING)
            self._pool, self._pinned_pool = driver.DeviceMemoryPool(), driver.PageLockedMemoryPool()

    def _translated(self, error: BaseException) -> Exception:
        if isinstance(error, self.driver.MemoryError):
            return out_of_memory(f"cuda{self.number} is out of memory ({error})")
        return DeviceError(f"cuda{self.number} cannot be used ({error}).\n  Check nvidia-smi, or use device=cpu.")

    def __enter__(self) -> Device:
        self.lock.acquire()
        try:
            self._context.push()
        except self.driver.Error as error:
            self.lock.release()
            raise self._translated(error) from None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            try:
                if self.dead:
                    self.collect()
            finally:
                self._context.pop()
        except self.driver.Error as later:
            error = error if isinstance(error, self.driver.Error) else later
        finally:
            self.lock.release()
        if error is not None and isinstance(error, self.driver.Error):
            raise self._translated(error) from None

    def on_stream(self, function: Callable[..., tuple[Any]], *arguments: Any) -> bool:
        """Calls the driver with the stream as its last argument, at a tenth of the cost of entering through PyCUDA.

        False if it answers that the stream is still busy.
        """
        cuda, (context, stream) = self.bindings, self._handles
        try:
            cuda.cuCtxPushCurrent(context)
            answer = function(*arguments, stream)
        finally:
            cuda.cuCtxPopCurrent()
        if answer[0] and answer[0] != _NOT_READY:
            checked(answer)
        return not answer[0]

    def finish(self) -> None:
        self.on_stream(self.bindings.cuStreamSynchronize)

    def collect(self) -> None:
        while self.dead:
            held, release = self.resources.pop(self.dead.popleft())
            if not isinstance(held, self.driver.PooledDeviceAllocation):  # whose next user queues behind its last
                self.stream.synchronize()
            if release is not None:
                release(held)

    def _from_pool(self, allocate: Callable[[], Any], nbytes: int) -> Resource:
        with self:
            for _ in range(2):  # a failing pool collects garbage, which then waits in `dead`
                self.collect()
                with suppress(self.driver.MemoryError):
                    return Resource(self, allocate())
                self.release_memory()
            free, total = self.driver.mem_get_info()
        amounts = f"{nbytes:,} bytes were needed, and {free:,} of {total:,} are free"
        raise out_of_memory(f"cuda{self.number} is out of memory: {amounts}")

    def allocate(self, nbytes: int) -> Resource:
        return self._from_pool(lambda: self._pool.allocate(max(nbytes, 1)), nbytes)

    def allocate_pinned(self, nbytes: int) -> Resource:
        """Host memory, as an array of bytes, that the device copies to and from by itself."""
        return self._from_pool(lambda: self._pinned_pool.allocate((max(nbytes, 1),), np.uint8), nbytes)

    def empty_pools(self) -> None:
        with self:
            self.collect()
            self.finish()  # queued work may still use what is in the pools
            self._pool.free_held()
            self._pinned_pool.free_held()

    def release_memory(self) -> None:
        """Gives back all that is only kept for later calls."""
        with self:
            for session in list(self.sessions):
                session.shrink(keeps_needed=False)
            self.empty_pools()

    def upload(self, value: np.ndarray) -> DeviceArray:
        return DeviceArray(self, value.shape, value.dtype).set(value)

    def wait_for(self, stream: int) -> None:
        with self:
            checked(self.bindings.cuStreamSynchronize(stream))


_devices: dict[int, Device] = {}
_opening = new_lock()


def _after_fork() -> None:
    for device in _devices.values():
        device.lock = _Inherited()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def open_device(number: int) -> Device:
    with _opening:
        if number not in _devices:
            _devices[number] = Device(number)
        return _devices[number]


def open_devices() -> list[Device]:
    return list(_devices.values())


class DeviceArray:
    """A row-major array on a GPU. PyTorch, CuPy and symdl take it without a copy; `get` brings it to the host."""

    # Whether another library knows the address, so that calls must finish with it before they return.
    is_exposed = False

    def __init__(
        self,
        device: Device,
        shape: tuple[int, ...],
        dtype: Any,
        pointer: int = 0,
        owner: object = None,
        is_exposed: bool = False,
    ) -> None:
        self.device, self.shape, self.dtype = device, tuple(shape), np.dtype(dtype)
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * self.dtype.itemsize
        if owner is None:
            owner = device.allocate(self.nbytes)
            pointer = int(owner.held)
        self.pointer, self._owner = pointer, owner
        self.is_exposed = is_exposed

    def expose(self) -> None:
        with self.device.lock:
            self.device.finish()
            self.is_exposed = True

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self.is_exposed:
            self.expose()
        return self.described()

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device.number

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """All work on the memory has ended by then, so it is ready for any `stream`."""
        if dl_device in (None, self.__dlpack_device__()):
            array = self.copy() if copy else self
            return dlpack.exported(array.__cuda_array_interface__, self.device.number, array)
        if dl_device != (dlpack.CPU, 0) or copy is False:
            raise BufferError(f"an array on cuda{self.device.number} can only stay there, or be copied to the host")
        return self.get().__dlpack__()

    def described(self) -> dict[str, Any]:
        data = self.pointer if self.size else 0, False
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": data,
            "strides": None,
            "stream": None,
        }

    def set(self, value: np.ndarray | DeviceArray) -> DeviceArray:
        """Copies in a row-major array of the same shape and dtype."""
        with self.device:
            if self.size and isinstance(value, DeviceArray):
                self.device.driver.memcpy_dtod_async(self.pointer, value.pointer, self.nbytes, self.device.stream)
            elif self.size:
                self.device.driver.memcpy_htod(self.pointer, value)
                self.device.wait_for(dlpack.DEFAULT_STREAM)  # pageable memory is staged, and may not have arrived
            self.device.stream.synchronize()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Loads as a NumPy array, on any machine."""
        return np.asarray, (self.get(),)

    def __deepcopy__(self, memo: Any) -> DeviceArray:
        return self.copy()

    def copy(self) -> DeviceArray:
        return DeviceArray(self.device, self.shape, self.dtype).set(self)

    __copy__ = copy  # a second object over this memory would not stop a function from recycling it

    def get(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        if self.size:
            with self.device:
                self.device.driver.memcpy_dtoh(array, self.pointer)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an array on a GPU reaches NumPy only as a copy")
        return self.get().astype(dtype or self.dtype, copy=False)

    def overlaps(self, other: DeviceArray) -> bool:
        return self.pointer < other.pointer + other.nbytes and other.pointer < self.pointer + self.nbytes

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on cuda{self.device.number}>"
