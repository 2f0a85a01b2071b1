"""A function that runs on a GPU. The device is first touched by a call, so its source can be read anywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symdl.codegen.cache import KernelCache
from symdl.codegen.cuda.device import Device, DeviceArray, open_device
from symdl.codegen.cuda.nvrtc import architecture_for, compile_module, nvrtc_version
from symdl.codegen.cuda.session import Array, Session, Upkeep
from symdl.codegen.cuda.target import Gpu
from symdl.codegen.ir.dtypes import FLOATS
from symdl.codegen.ir.statuses import WRONG_GUESS
from symdl.compile.compiled import CompiledFunction
from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.graph.device_arrays import is_device_array, take_device_array
from symdl.graph.primitives import Callback
from symdl.graph.shared_variables import HOLDERS, before_writing, holding, set_together
from symdl.lowering.routine import Routine
from symdl.lowering.variants import Shapes, Variant

if TYPE_CHECKING:
    from symdl.codegen.ir.program import Rendered


class _Loaded(NamedTuple):
    extents: Callable[[Shapes], list[int] | None]
    routine: Routine
    session: Session
    constants: list[DeviceArray]
    calls: Sequence[Variable]
    needs_cells: bool  # whether it calls Python, or replaces a shared variable's array


class GpuFunction(CompiledFunction):
    _target: Gpu

    def _prepare(self) -> None:
        super()._prepare()
        self._loaded: tuple[_Loaded, ...] = ()
        self._upkeep = Upkeep()
        self._cells = [x.cell for x in self.computation.shared]
        self._kinds = [(np.dtype(x.dtype), x.ndim) for x in self.computation.inputs]
        self._counters = [n for n, x in enumerate(self.computation.inputs) if not x.ndim and x.dtype not in FLOATS]

    @cached_property
    def _device(self) -> Device:
        device = open_device(self._target.number)
        self._target = replace(device.gpu, tf32=self._target.tf32)  # now with its true properties
        return device

    def _toolchain(self) -> object:
        return self._device.gpu, architecture_for(self._device.gpu.capability), nvrtc_version()

    def _build(self, rendered: Rendered, kernels: KernelCache) -> bytes:
        return compile_module(rendered.source, architecture_for(self._target.capability))[0]

    def _load(
        self,
        variant: Variant,
        binary: bytes,
        routine: Routine,
        constants: Sequence[np.ndarray],
        calls: Sequence[Variable],
    ) -> Sequence[Any]:
        with self._device as device:
            wanted = [
                (dtype, home >= 0 or n in self._returns.on_device) for n, (dtype, _, home) in enumerate(routine.results)
            ]
            session = Session(device, binary, routine.launcher, self._target.tf32, wanted)
            self._upkeep.sessions.append(session)
            placed = list(map(device.upload, constants))
            needs_cells = bool(calls) or len(routine.results) > len(self.computation.outputs)
            self._loaded += (_Loaded(lru_cache(64)(variant.extents), routine, session, placed, calls, needs_cells),)
        return placed

    @filter_traceback
    def _convert(self, position: int, value: Any) -> Any:
        if not is_device_array(value):
            return super()._convert(position, value)
        spec = self._parameters[position]
        return take_device_array(
            value, self._device, spec.variable.type, spec.strict, spec.allow_downcast, self._subject(position)
        )

    def _call_python(
        self, calls: Sequence[Variable], function: int, words: Iterator[int], fetch: Callable[..., Any]
    ) -> Sequence[Any]:
        if not (self._instrument and self._instrument.tracks_places):
            node = calls[function]
            if isinstance(node.op, Callback) and node.op.on_device:
                return node.op.function(*self._operands(node, words, partial(fetch, stays=True)))
        return super()._call_python(calls, function, words, fetch)

    @filter_traceback
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self._direct and not keywords and len(args) == len(self._kinds):
            return self._run(*args)
        return self._call_slowly(*args, **keywords)

    def _run(self, *args: Any) -> Any:
        """The same steps as `run` in runtime.c."""
        device, values = self._device, list(args)
        for n, x in enumerate(args):
            is_usable = type(x) is np.ndarray or (type(x) is DeviceArray and x.device is device and not x.is_exposed)
            if not is_usable or (x.dtype, x.ndim) != self._kinds[n]:
                values[n] = self._convert(n, x)
        while True:
            routines = self._loaded
            for loaded in routines:
                status, results = self._attempt(loaded, values)
                if status == 0:
                    return results[0] if self._single else results
                if status != WRONG_GUESS:
                    self._fail(status, values)
            self._specialize(len(routines), values)

    def _attempt(self, loaded: _Loaded, values: list[Array]) -> tuple[int, list[Array]]:
        """The status and the outputs. It takes the cells' locks only if the device's own is not enough."""
        device = self._device
        # Whoever holds a cell from now on reaches its memory only through the device, and so comes after this call.
        with device.lock:
            if not (loaded.needs_cells or HOLDERS):  # asked first, or a holder could move a value and leave in between
                stored = []
                for cell in self._cells:
                    x = cell.resident
                    if x is None or x.device is not device or x.is_exposed:
                        break
                    stored.append(x)
                else:
                    return self._launch(loaded, values + stored)
        if loaded.extents(tuple([x.shape for x in values])) is None:  # the arguments alone rule it out
            return WRONG_GUESS, []
        with holding(self._cells):
            before_writing(x.cell for x in self.computation.updates)
            stored = [cell.on_device(device) for cell in self._cells]
            written = [stored[n] for n in loaded.routine.written]  # an exposed one may be an argument too
            apart = [x.copy() if isinstance(x, DeviceArray) and any(map(x.overlaps, written)) else x for x in values]
            with device.lock:
                status, results = self._launch(loaded, apart + stored)
            count = len(self.computation.outputs)
            if status == 0:
                replaced = [self._cells[home] for *_, home in loaded.routine.results[count:]]
                set_together(replaced, resident=results[count:], array=repeat(None), lent=repeat(None))
            return status, results[:count]

    def _launch(self, loaded: _Loaded, leaves: Sequence[Array]) -> tuple[int, list[Array]]:
        extents = loaded.extents(tuple([x.shape for x in leaves]))
        if extents is None:
            return WRONG_GUESS, []
        counters = {n: int(np.asarray(leaves[n])) for n in self._counters} if self._counters else {}
        self._upkeep.before_call(self._device)
        return loaded.session.call(
            [*leaves, *loaded.constants], extents, counters, partial(self._call_python, loaded.calls)
        )
