"""All that a layer needs from a later one. `symdl.wiring` fills these in, as the package is imported."""

from collections.abc import Callable
from typing import Any

reduced: Callable[[Any], Any]  # what `pickle` writes for an object, or None if the format has no name for its class
try_out: Callable[[Any], None]  # gives a new variable its test value
get_test_value: Callable[[Any], Any]
grad: Callable[..., Any]  # a transposed convolution is a gradient
sparse_constant: Callable[[Any], Any]  # for a SciPy matrix
gatherer: Callable[..., Any]  # a compiled function that copies a strided array on a GPU
profiled: Callable[..., Any]  # the engine that times another
notebook_svg: Callable[[Any], str | None]
