"""The environment variables of an engine's process."""

import os
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_dispatch__

CACHE = Path.home() / ".cache" / "symdl-benchmarks"
_LISTS = {"SYMDL_FLAGS": ",", "PYTENSOR_FLAGS": ",", "XLA_FLAGS": " "}  # which add to the user's, with this separator
# Without bytecode, which installed packages have, a checkout would be parsed anew at every start.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
_KEEP_MEMORY = dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(2**31 - 1))
HELD_TO = {
    "native": {},
    "avx2": {
        "SYMDL_FLAGS": "simd=avx2",
        "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",  # YNNPACK ignores the limit
        "ATEN_CPU_CAPABILITY": "avx2",
        "TORCHINDUCTOR_CPP_MARCH": "haswell",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
        "PYTENSOR_FLAGS": "gcc__cxxflags=-march=haswell",
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "",  # or it adds this processor's to those of the name
        "NPY_DISABLE_CPU_FEATURES": " ".join(x for x in __cpu_dispatch__ if x.startswith(("AVX512", "X86_V4"))),
    },
}


def environment(engine, cache, isa="native"):
    """Gives the engine its best settings for that instruction set, and its compile cache in `cache`."""
    settings = {key: value for key, value in os.environ.items() if key not in _HANDICAPS}
    cache = Path(cache, isa) if HELD_TO[isa] else cache
    caches = {
        "SYMDL_FLAGS": f"base_compiledir={cache}/symdl",
        "PYTENSOR_FLAGS": f"base_compiledir={cache}/pytensor",
        "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor",
        "JAX_COMPILATION_CACHE_DIR": f"{cache}/jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    memory = {} if engine == "symdl" else _KEEP_MEMORY | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    for key, value in [*caches.items(), *memory.items(), *HELD_TO[isa].items()]:
        settings[key] = settings[key] + _LISTS[key] + value if key in _LISTS and settings.get(key) else value
    return settings
