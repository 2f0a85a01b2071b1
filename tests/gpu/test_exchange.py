"""Arrays to and from other libraries: DLPack, and the GPU that an array lies on."""

import ctypes
import gc
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symdl
import symdl.tensor as T
from symdl.codegen.cuda.device import open_device

DTYPES = ["bool", "int8", "uint16", "int64", "float32", "float64"]
content_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_in(capsule):
    """The type and number of the device in a capsule, to be read or changed."""
    is_versioned = "versioned" in repr(capsule)
    start = content_of(capsule, b"dltensor_versioned" if is_versioned else b"dltensor")
    return (ctypes.c_int32 * 2).from_address(start + (40 if is_versioned else 8))


class OnlyDLPack:
    """Another library's array on a GPU. NumPy describes the view, and never reads it."""

    def __init__(self, value, view=lambda x: x, number=0):
        memory = open_device(number).upload(value)
        layout = {"version": 3, "shape": value.shape, "typestr": value.dtype.str, "data": (memory.pointer, False)}
        self.view = view(np.asarray(SimpleNamespace(__array_interface__=layout, memory=memory)))
        self.memory, self.number, self.streams = weakref.ref(memory), number, []

    def __repr__(self):
        return "<an array on a GPU>"

    def __dlpack_device__(self):
        return 2, self.number

    def __dlpack__(self, stream, **options):
        self.streams.append(stream)
        capsule = self.view.__dlpack__(**options)
        device_in(capsule)[:] = self.__dlpack_device__()
        return capsule


class BeforeVersion1(OnlyDLPack):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream)


@pytest.mark.parametrize("library", [OnlyDLPack, BeforeVersion1])
def test_dlpack_arguments_of_any_layout_and_dtype(library):
    x = T.dmatrix()
    f, numbers = symdl.function([x], x + 1), np.arange(60).reshape(6, 10) % 7
    for view in (lambda x: x, np.transpose, lambda x: x[::-2, 1::3], lambda x: x[1:], lambda x: x[:0]):
        assert_array_equal(f(library(numbers * 1.0, view)), view(numbers) + 1)
    for dtype in DTYPES:
        assert_array_equal(f(library(numbers.astype(dtype))), numbers.astype(dtype) + 1.0)
    with pytest.raises(TypeError, match="complex"):
        f(library(numbers + 1j))
    with pytest.raises(ValueError, match="not in the memory of cuda0"):
        f(library(numbers, number=1))


def test_a_dlpack_argument_is_read_in_place_and_then_let_go(counted):
    x, given = T.dvector(), OnlyDLPack(np.ones(5000))
    f, memory = symdl.function([x], x.sum()), given.memory
    did = counted(lambda given=given: f(given))
    assert did["bytes copied"] + did["bytes uploaded"] < 1000
    assert set(given.streams) == {1}
    del given
    gc.collect()
    assert memory() is None


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_shared_variables_take_dlpack(shape):
    w = symdl.shared(OnlyDLPack(np.full(shape, 2, "float32"), number=1))
    assert_array_equal(w.get_value(), np.full(shape, 2, "float32"), strict=True)
    w.set_value(OnlyDLPack(np.full(shape, 3, "int8")))
    assert_array_equal((w + 1).eval(), np.full(shape, 4, "float32"), strict=True)


def test_device_arrays_must_have_the_static_extents():
    x, w = T.fvector(shape=(3,)), symdl.shared(OnlyDLPack(np.ones(3, "float32")), shape=(3,))
    f = symdl.function([x], x @ w)
    assert f(OnlyDLPack(np.ones(3, "float32"))) == 3
    for take in f, w.set_value:
        with pytest.raises(TypeError, match=r"its type is float32\[3\]"):
            take(OnlyDLPack(np.ones(4, "float32")))


def test_an_array_that_names_no_stream_is_asked_to_order_its_own():
    x, given = T.dvector(), OnlyDLPack(np.ones(3))
    given.__cuda_array_interface__ = given.view.__array_interface__ | {"version": 2}  # as PyTorch's is
    assert (x.sum().eval({x: given}), set(given.streams)) == (3, {1})


def seen_by_numpy(capsule):
    """The simulated device's memory is the host's, so NumPy can stand in for a library on the GPU."""
    device_in(capsule)[:] = 1, 0
    return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_a_device_array_is_exported_whole(shape, dtype, simulator):
    value = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
    array = open_device(1).upload(value)
    capsule = array.__dlpack__(stream=1, max_version=(1, 0))
    assert tuple(device_in(capsule)) == array.__dlpack_device__() == (2, 1)
    assert_array_equal(seen_by_numpy(capsule), value, strict=True)


def test_an_exported_result_is_finished_and_lives_as_long_as_its_view(simulator):
    x = T.dvector()
    f = symdl.function([x], symdl.Out(x + 1, on_device=True))
    views = [seen_by_numpy(f(np.full(2, float(n))).__dlpack__()) for n in range(5)]
    assert [view[0] for view in views] == [1, 2, 3, 4, 5]
    array = open_device(0).upload(np.ones(3))
    view, copied = seen_by_numpy(array.__dlpack__()), seen_by_numpy(array.__dlpack__(copy=True))
    assert view.ctypes.data == array.pointer != copied.ctypes.data
    array.__dlpack__()  # which nobody takes
    alive = weakref.ref(array)
    del array
    assert alive() is not None
    del view
    assert alive() is None


def test_an_export_to_the_host_is_a_copy():
    array = open_device(0).upload(np.arange(3.0))
    assert seen_by_numpy(array.__dlpack__(dl_device=(1, 0))).tolist() == [0, 1, 2]
    for options in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError, match="cuda0"):
            array.__dlpack__(**options)


def test_an_array_on_another_gpu_leaves_the_first_alone(simulator):
    script = """\
import ctypes, types, numpy as np, symdl
from symdl.codegen.cuda.device import open_device
memory = open_device(1).upload(np.arange(4.0))
def foreign(**changes):
    return types.SimpleNamespace(__cuda_array_interface__=memory.__cuda_array_interface__ | changes)
w = symdl.shared(foreign(shape=(0,), data=(0, False)))
w.set_value(foreign(shape=(2,), strides=(16,)))
try:
    w.set_value(foreign(data=(4096, False)))
except ValueError:
    print("refused")
print(symdl.function([], w + symdl.shared(foreign()).sum(), device="cuda1")())
print(ctypes.CDLL("libcuda.so.1").sim_counter(b"contexts on cuda0"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("refused\n[6. 8.]\n0\n", "")
