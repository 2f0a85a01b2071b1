"""Builds the simulated device, and the real PyCUDA against it, then runs a command there. See docs/gpu.md."""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "symdl-cudasim"
PYCUDA = "pycuda==2026.1"
HEADERS = ["nvidia-cuda-runtime==13.0.*", "nvidia-cuda-profiler-api==13.0.*"]
WHEELS = {  # for each series of CUDA
    "12": ["cuda-bindings==12.9.*", "nvidia-cuda-nvrtc-cu12==12.9.*"],
    "13": ["cuda-bindings==13.5.*", "nvidia-cuda-nvrtc==13.5.*"],
}


def what_is_missing():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the simulated GPU needs Linux on x86-64"
    return None if shutil.which("g++") else "the simulated GPU needs g++"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"cudasim: {' '.join(map(str, command))} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def build_libraries(folder, toolkit):
    include = f"-I{toolkit}/include"
    # PyCUDA links against driver functions that it never calls here: each gets a weak "not supported".
    declarations = run(
        "g++", "-E", "-P", include, "-xc", "-include", "cuda.h", "-include", "cudaProfiler.h", os.devnull
    )
    names = set(re.findall(r"CUresult\s+(cu\w+)\s*\(", declarations))
    (folder / "unsupported.cpp").write_text(
        "".join(f'extern "C" __attribute__((weak)) int {name}() {{ return 801; }}\n' for name in names)
    )
    libraries = {
        "libcuda.so.1": [HERE / "driver.cpp", HERE / "threads.cpp", folder / "unsupported.cpp"],
        "libnccl.so.2": [HERE / "nccl.cpp", folder / "libcuda.so.1"],
    }
    for series in WHEELS:
        libraries[f"libnvrtc.so.{series}"] = [HERE / "nvrtc.cpp"]
        libraries[f"libcublas.so.{series}"] = [HERE / "cublas.cpp", folder / "libcuda.so.1"]
        libraries[f"libcublasLt.so.{series}"] = ["-xc++", os.devnull]  # empty: whoever finds cuBLAS looks for this too
    for name, sources in libraries.items():
        options = ["-std=c++17", "-O2", "-ftree-vectorize", "-w", "-shared", "-fPIC", "-fno-semantic-interposition"]
        run("g++", *options, include, *sources, f"-Wl,-soname,{name}", "-o", folder / name)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")


def build_pycuda(folder, toolkit, libraries):
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "venv", scratch)
        python = f"{scratch}/bin/python"
        pip = [python, "-m", "pip"]
        run(*pip, "install", "--upgrade", "numpy", "setuptools", "wheel")
        run(*pip, "download", "--no-deps", "--no-build-isolation", "--dest", scratch, PYCUDA)
        shutil.unpack_archive(next(Path(scratch).glob("pycuda*.tar.gz")), f"{scratch}/source")
        source = next(Path(scratch, "source").iterdir())
        options = [
            f"--cuda-root={toolkit}",
            f"--cudadrv-lib-dir={libraries}",
            "--no-cuda-enable-curand",
            "--cxxflags=-g0,-w,-O0",
        ]
        run(python, "configure.py", *options, cwd=source)
        run(*pip, "install", "--no-build-isolation", "--no-deps", "--target", folder, source)
        run(*pip, "install", "--target", folder, "pytools", "mako")


def install_wheels(folder, wheels):
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "venv", scratch)  # the caller's own may have no pip
        run(f"{scratch}/bin/python", "-m", "pip", "install", "--target", folder, *wheels)


def built(name, recipe, build):
    """A folder in the cache, filled by `build` unless this recipe has filled it before."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}"
    if not (folder / "complete").exists():
        print(f"cudasim: building the {name}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        build(folder)
        (folder / "complete").touch()
    return folder


def environment(series="13"):
    """What a process needs to find the simulated device in place of a real one, with that series' extra."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        sources = [path.read_bytes() for path in sorted([*HERE.glob("*.cpp"), *HERE.glob("*.h"), HERE / "build.py"])]
        toolkit = built("headers", HEADERS, lambda folder: install_wheels(folder, HEADERS)) / "nvidia/cu13"
        libraries = built("simulator", sources, lambda folder: build_libraries(folder, toolkit))
        pycuda = built(
            "pycuda", [sys.version, PYCUDA, HEADERS], lambda folder: build_pycuda(folder, toolkit, libraries)
        )
        wheels = built("wheels", [sys.version, WHEELS[series]], lambda folder: install_wheels(folder, WHEELS[series]))
    preloaded = [libraries / "libcuda.so.1", libraries / "libnccl.so.2", *libraries.glob(f"*.so.{series}")]
    return os.environ | {
        "LD_PRELOAD": ":".join(map(str, preloaded)),
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(pycuda), str(wheels)])),
        "CUDASIM_NVRTC": str(next(wheels.rglob(f"libnvrtc.so.{series}"))),
        "CUDASIM_NVRTC_BUILTINS": str(next(wheels.rglob("libnvrtc-builtins.so.*"))),
        "CUDASIM_HEADER": str(HERE / "device.h"),
    }


if __name__ == "__main__":
    if len(sys.argv) < 2 or what_is_missing():
        sys.exit(what_is_missing() or "usage: tests/support/cudasim/run COMMAND...")
    os.execvpe(sys.argv[1], sys.argv[1:], environment(os.environ.get("CUDASIM_SERIES", "13")))
