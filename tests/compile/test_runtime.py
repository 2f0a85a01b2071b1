"""What the native runtime assumes of CPython and NumPy."""

import gc
import sys

import numpy as np
import pytest
from numpy._core._multiarray_umath import _get_sfloat_dtype
from numpy.testing import assert_array_equal

import symdl
import symdl.tensor as T
from symdl.codegen.cpu.toolchain import CompilerError
from symdl.compile.native import native_function_class


def test_a_long_long_view_is_read_where_it_lies_as_any_other_int64():
    x, view = T.lmatrix(), np.arange(10_000, dtype=np.longlong).reshape(100, 100).T
    f = symdl.function([x], x + 1)
    assert_array_equal(f(view), view + 1)
    assert len(f._variants) == 1


def test_the_collector_cannot_come_between_reading_a_shared_variable_and_replacing_it():
    """A finalizer may let another thread in, and a short call takes no locks."""
    w, waiting, thresholds = symdl.shared(np.zeros(3000)), [], gc.get_threshold()
    grow = symdl.function([], updates={w: T.concatenate([w, w[:1]])})
    grow()
    w.set_value(np.zeros(3000))

    def meddle(*_):
        if waiting:
            w.set_value(waiting.pop())

    gc.callbacks.append(meddle), gc.set_threshold(1)
    try:
        waiting.append(np.ones(3000))
        grow()
    finally:
        gc.set_threshold(*thresholds), gc.callbacks.remove(meddle)
    meddle()
    assert set(w.get_value()) == {1}


def test_the_runtime_is_not_used_without_the_interpreter_lock(monkeypatch):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    with pytest.raises(CompilerError, match="PYTHON_GIL"):
        native_function_class.__wrapped__("cc")


@pytest.mark.parametrize("downcast", [None, True])
def test_a_dtype_with_no_type_number_is_refused(downcast):
    x, scaled = T.dvector(), np.arange(3.0).astype(_get_sfloat_dtype()(2.0))  # as those of other packages are
    with pytest.raises(TypeError, match="must hold real numbers"):
        symdl.function([x], x + 1, allow_input_downcast=downcast)(scaled)
