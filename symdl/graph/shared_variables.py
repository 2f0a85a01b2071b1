"""Variables that keep a value between calls."""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import repeat, starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from symdl.errors import filter_traceback
from symdl.graph.device_arrays import is_device_array, take_device_array
from symdl.graph.storable import Storable
from symdl.graph.types import TensorType
from symdl.graph.variables import Variable
from symdl.locks import acquire_all, new_lock, release_all

if TYPE_CHECKING:
    from symdl.codegen.cuda.device import Device, DeviceArray

_ALIGNMENT = 64

# Has an item for each thread that holds or awaits cells. While it is empty, a short native call,
# which never lets go of the interpreter lock, has no need to take the cells' locks.
HOLDERS: list[None] = []
SNAPSHOTS: list[weakref.ref[Snapshot]] = []  # while there are any, whoever writes a cell calls `before_writing`
_CELLS: weakref.WeakValueDictionary[int, Cell] = weakref.WeakValueDictionary()


def _aligned_copy(value: np.ndarray) -> np.ndarray:
    memory = np.empty(value.nbytes + _ALIGNMENT, np.uint8)
    start = -memory.__array_interface__["data"][0] % _ALIGNMENT
    array = np.ndarray(value.shape, value.dtype, memory, start)
    array[...] = value
    return array


class Cell:
    """Where a shared value lives: on the host in `array`, or on a GPU in `resident`. The other is None.

    `array` is row-major and seen by nobody else. `lent` is the user's own array over the same
    memory, if there is one. Native code reads those two slots.
    """

    __slots__ = ("__weakref__", "array", "lent", "lock", "resident")

    def __init__(self) -> None:
        self.lock = new_lock()
        _CELLS[id(self)] = self

    @property
    def value(self) -> Any:
        with self.lock:
            return self.array if self.resident is None else self.resident

    def store(self, value: np.ndarray, borrow: bool = False) -> None:
        usable = borrow and value.flags.c_contiguous and value.flags.aligned
        self.array: np.ndarray | None = value.view() if usable else _aligned_copy(value)
        self.lent: np.ndarray | None = value if usable else None
        self.resident: DeviceArray | None = None

    def in_turn(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """As under `holding` this cell alone, but quicker."""
        HOLDERS.append(None)
        try:
            with self.lock:
                return action(*arguments)
        finally:
            HOLDERS.pop()

    def read(self, borrow: bool, stays_on_device: bool) -> Any:
        if self.resident is not None and not stays_on_device:
            return self.resident.get()
        if not borrow:
            return self.value.copy()
        if self.resident is not None:
            self.resident.expose()
            return self.resident
        if self.lent is None:
            self.lent = self.value.view()
        return self.lent

    def write(self, value: Any, borrow: bool) -> None:
        if SNAPSHOTS:
            before_writing([self])
        if not isinstance(value, np.ndarray):
            self.keep(value.copy())
        elif self.resident is not None and self.resident.shape == value.shape and not borrow:
            self.resident.set(np.require(value, requirements="C"))  # at the address that CUDA graphs know
        else:
            self.store(value, borrow)

    def unshare(self) -> None:
        """Moves to private memory, leaving what was lent as it is."""
        self.store(self.value)

    def on_host(self) -> None:
        if self.resident is not None:
            self.store(self.resident.get())

    def on_device(self, device: Device) -> DeviceArray:
        if self.resident is None or self.resident.device is not device:
            self.keep(device.upload(np.asarray(self.value)))
        return self.value

    def keep(self, resident: DeviceArray) -> None:
        self.resident, self.array, self.lent = resident, None, None


def in_lock_order(cells: Iterable[Cell]) -> list[Cell]:
    return sorted(cells, key=id)


@contextmanager
def holding(cells: Iterable[Cell]) -> Iterator[None]:
    """Waits until no other thread is using `cells`, and keeps it so."""
    with ExitStack() as stack:
        HOLDERS.append(None)
        stack.callback(HOLDERS.pop)
        acquire_all(locks := [cell.lock for cell in in_lock_order(cells)])
        stack.callback(release_all, locks)
        yield


def set_together(cells: Iterable[Cell], **slots: Iterable[Any]) -> None:
    """Gives each cell its value of each slot, in C, where Ctrl-C cannot come between two of them."""
    changes = [(cell, *pair) for cell, *values in zip(cells, *slots.values()) for pair in zip(slots, values)]
    deque(starmap(setattr, changes), maxlen=0)


def read_together(variables: Iterable[SharedVariable]) -> list[np.ndarray]:
    """Copies of their arrays, with no other thread's update between two of them."""
    cells = [x.cell for x in variables]
    with holding(cells):
        return [cell.read(borrow=False, stays_on_device=False) for cell in cells]


def write_together(values: Mapping[SharedVariable, np.ndarray]) -> None:
    """Sets all of them or, even on Ctrl-C, none. No other thread sees some set and others not."""
    cells = [x.cell for x in values]
    arrays = [_aligned_copy(x.type.filter(value, subject=f"the value for {x}")) for x, value in values.items()]
    with holding(cells):
        before_writing(cells)
        set_together(cells, array=arrays, lent=repeat(None), resident=repeat(None))


class Snapshot:
    """Reads cells one by one, and gets what they held when it was made, whatever other threads have written since.

    A pickler needs this: it does not say which cells it will come to, nor when it has finished, so it cannot hold
    their locks. Instead, while this object lives, other threads copy a value here before they first overwrite it.
    """

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._earlier: dict[Cell, np.ndarray | None] = {}  # None once it has been read
        HOLDERS.append(None)  # so that no call takes the short way, which has no locks
        weakref.finalize(self, HOLDERS.pop)
        SNAPSHOTS.append(weakref.ref(self, SNAPSHOTS.remove))

    def preserve(self, cell: Cell) -> None:
        if threading.get_ident() == self._thread:  # a thread sees its own writes
            self._earlier.pop(cell, None)
        elif cell not in self._earlier:
            self._earlier[cell] = np.array(cell.value)

    def read(self, cell: Cell) -> np.ndarray:
        with holding([cell]):
            earlier, self._earlier[cell] = self._earlier.get(cell), None
            return np.array(cell.value) if earlier is None else earlier


def before_writing(cells: Iterable[Cell]) -> None:
    """To be called while holding `cells`."""
    if SNAPSHOTS:
        snapshots = [reference() for reference in SNAPSHOTS.copy()]
        for cell in cells:
            for snapshot in filter(None, snapshots):
                snapshot.preserve(cell)


class _Fork(ExitStack, threading.local):
    """Waits for the calls of other threads, so that the child has no half-made update."""

    def wait(self) -> None:
        cells = (reference() for reference in _CELLS.valuerefs())
        self.enter_context(holding([cell for cell in cells if cell is not None]))


if hasattr(os, "register_at_fork"):
    _FORK = _Fork()
    os.register_at_fork(before=_FORK.wait, after_in_parent=_FORK.close, after_in_child=_FORK.close)


class SharedVariable(Variable):
    """A tensor with a value of its own, which functions read and update. Make one with `shared`."""

    def __init__(self, type: TensorType, name: str | None, strict: bool, allow_downcast: bool | None) -> None:
        super().__init__(type, name=name)
        self.cell, self.strict, self.allow_downcast = Cell(), strict, allow_downcast

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """A copy of the value. With `borrow`, the storage itself, which later updates may overwrite.

        A value on a GPU comes as a NumPy copy, unless `return_internal_type` asks for a device array.
        """
        return self.cell.in_turn(self.cell.read, borrow, return_internal_type)

    @filter_traceback
    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Replaces the value, by a host or device array. Its shape may change, as far as the type allows."""
        options = self.strict, self.allow_downcast, f"the value for {self}"
        if is_device_array(new_value):
            value: Any = take_device_array(new_value, None, self.type, *options)
        else:
            value = self.type.filter(new_value, *options)
        self.cell.in_turn(self.cell.write, value, borrow)

    def zero(self, borrow: bool = False) -> None:
        self.set_value(np.zeros(self.cell.value.shape, self.dtype))


class SharedObject(Storable):
    """What `shared` makes of anything but an array or a number: a holder that graphs cannot use."""

    def __init__(self, value: Any, name: str | None, borrow: bool) -> None:
        self.name = name
        self.set_value(value, borrow)

    def get_value(self, borrow: bool = False) -> Any:
        return self._value if borrow else copy.deepcopy(self._value)

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        self._value = new_value if borrow else copy.deepcopy(new_value)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError(f"shared() was given a {type(self._value).__name__}; give it a NumPy array")


def shared_tensor(
    array: np.ndarray,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Iterable[bool] | None = None,
    shape: Any = None,
) -> SharedVariable:
    pattern = (False,) * array.ndim if broadcastable is None else broadcastable
    variable = SharedVariable(TensorType(array.dtype, pattern, shape=shape), name, strict, allow_downcast)
    variable.cell.store(variable.type.filter(array, subject="the value of a shared variable"), borrow)
    return variable
