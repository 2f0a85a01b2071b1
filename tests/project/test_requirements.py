"""What `pip install` and `./run` ask for."""

import email
import os
import shutil
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

import symdl
import symdl.tensor as T
from tests.support.paths import ROOT

LINUX = {"sys_platform": "linux", "platform_machine": "x86_64"}


def requirements_with(libc, folder):
    """Those in the metadata that is built on a machine with that C library."""
    script = f"import platform, runpy; platform.libc_ver = lambda: {libc}; runpy.run_path('setup.py')"
    command = [sys.executable, "-c", script, "egg_info", "--egg-base", folder]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    metadata = email.message_from_string((folder / "symdl.egg-info/PKG-INFO").read_text())
    return list(map(Requirement, metadata.get_all("Requires-Dist")))


@pytest.fixture(scope="module")
def declared(tmp_path_factory):
    return requirements_with(("glibc", "2.28"), tmp_path_factory.mktemp("metadata"))


def wanted(requirements, extra="", machine=LINUX):
    return {r.name: r.specifier for r in requirements if not r.marker or r.marker.evaluate(machine | {"extra": extra})}


@pytest.mark.parametrize(
    ("system", "processor", "has_wheel"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("win32", "ARM64", False),
        ("linux", "ppc64le", False),
    ],
)
def test_pygraphviz_is_required_only_where_it_has_a_wheel(declared, system, processor, has_wheel):
    machine = {"sys_platform": system, "platform_machine": processor}
    assert ("pygraphviz" in wanted(declared, "", machine)) == has_wheel
    assert "pygraphviz" in wanted(declared, "draw", machine)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have one C library")
@pytest.mark.parametrize("libc", [("", ""), ("glibc", "2.17")], ids=["musl", "old glibc"])
def test_pygraphviz_is_not_required_with_another_c_library(libc, declared, tmp_path):
    assert wanted(requirements_with(libc, tmp_path)).keys() == wanted(declared).keys() - {"pygraphviz"}


def test_without_pygraphviz_drawing_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    x = T.dvector()
    f = symdl.function([x], x + 1)
    for draw, name in ((symdl.printing.pydotprint, "graph.png"), (symdl.explain, "report.html")):
        with pytest.raises(ImportError, match=r"\[draw\]"):
            draw(f, tmp_path / name)
    assert f._repr_svg_() is None


@pytest.mark.parametrize(
    ("extra", "package", "admitted", "refused"),
    [
        ("cuda12", "cuda-bindings", ["12.9.4"], "13.0.0"),
        ("cuda12", "nvidia-cuda-nvrtc-cu12", ["12.8.93", "12.9.86"], "13.0"),
        ("cuda13", "cuda-bindings", ["13.0.3", "13.5.1"], "12.9.4"),
        ("cuda13", "nvidia-cuda-nvrtc", ["13.0.88", "13.5.79"], "14.0"),
        ("cuda13", "pycuda", ["2025.1.2"], "2025.1.1"),
    ],
)
def test_a_cuda_extra_admits_pytorchs_pins_and_later_fixes(declared, extra, package, admitted, refused):
    assert list(wanted(declared, extra)[package].filter([*admitted, refused])) == admitted


def test_the_plain_cuda_extras_mean_the_newest_series(declared):
    assert wanted(declared, "cuda") == wanted(declared, "cuda13")
    for extra, package in [
        ("nccl", "nvidia-nccl-cu13"),
        ("nccl13", "nvidia-nccl-cu13"),
        ("nccl12", "nvidia-nccl-cu12"),
    ]:
        assert wanted(declared, extra).keys() - wanted(declared).keys() == {package}


RECORDING_PYTHON = """\
#!/bin/sh
if [ "$2" = venv ]; then mkdir -p "$3/bin" && cp "$0" "$3/bin/python"; else echo "$@"; fi
"""


def test_run_installs_only_what_the_command_needs_and_only_once(tmp_path):
    for name in ("run", "setup.cfg"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (python := tmp_path / "python").write_text(RECORDING_PYTHON)
    python.chmod(0o755)

    def installed_for(*command):
        variables = os.environ | {"PYTHON": str(python)}
        done = subprocess.run(["./run", *command], cwd=tmp_path, env=variables, capture_output=True, text=True)
        *installs, ran = done.stdout.splitlines()
        assert ran.endswith(" ".join(command))
        return [line.partition(str(tmp_path))[2] for line in installs]

    assert installed_for("examples/multiply.py") == [""]
    assert installed_for("./examples/mlp.py") == installed_for("symdl", "doctor") == []
    assert installed_for("examples/linear_regression.py") == ["[plot]"]
    assert installed_for("pytest", "-n", "auto") == ["[test,lint]"]
    assert installed_for("ruff", "check") == installed_for("examples/k_means.py") == []
    for script, extras in [("examples/k_means.py", "[plot]"), ("tools.fuzz", "[test,lint]")]:
        with open(tmp_path / "setup.cfg", "a") as settings:
            settings.write("\n")
        assert installed_for(script) == [extras]
        assert installed_for("examples/multiply.py") == []
