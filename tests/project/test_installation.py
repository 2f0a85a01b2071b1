"""The cache, the compiler and the package, seen from fresh processes."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support.paths import ROOT

PACKAGES = ["symdl", "codegen", "cuda_kernels"]  # each may import those after it
SCRIPT = """\
import sys, numpy as np, symdl, symdl.tensor as T
x, rows = T.dvector("x"), T.lvector("rows")
f = symdl.function([x, rows], (x * np.arange(2.0) + T.exp(np.zeros(2)))[rows].sum())
symdl.function([x], x)
print(f([3, 4], [1, 0]), "symdl.lowering.generate" in sys.modules)
f([3, 4], [0, 2])
"""


def run(folder, flags="", name="script.py", packages=ROOT, script=SCRIPT, **variables):
    (folder / name).write_text(script)
    environment = os.environ | {"SYMDL_FLAGS": f"base_compiledir={folder}/cache,{flags}", "PYTHONPATH": str(packages)}
    environment |= variables
    return subprocess.run([sys.executable, name], cwd=folder, env=environment, capture_output=True, text=True)


def test_a_cache_hit_skips_the_optimizer_and_still_blames_the_right_script(tmp_path):
    assert run(tmp_path).stdout == "6.0 True\n"
    again = run(tmp_path, name="other.py")
    assert again.stdout == "6.0 False\n"
    assert 'other.py", line 3' in again.stderr


@pytest.mark.slow
def test_a_cache_that_others_can_write_or_nobody_can_is_not_used(tmp_path):
    run(tmp_path)
    (folder,) = (tmp_path / "cache").iterdir()
    folder.chmod(0o777)
    assert run(tmp_path).stdout == "6.0 True\n"
    assert run(tmp_path, f"base_compiledir={tmp_path}/script.py").stdout == "6.0 True\n"


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_working_compiler_the_interpreter_runs_with_one_warning(tmp_path, compiler):
    done = run(tmp_path, f"cc={compiler}")
    assert done.stdout == "6.0 False\n"
    assert done.stderr.count("NumPy interpreter") == 1
    assert compiler in done.stderr


def test_without_python_headers_the_warning_says_so(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sysconfig; sysconfig.get_path = lambda name: 'nowhere'")
    done = run(tmp_path, packages=f"{tmp_path}{os.pathsep}{ROOT}")
    assert done.stdout == "6.0 False\n"
    assert "headers" in done.stderr


def test_without_any_compiler_the_warning_and_the_doctor_name_the_extra(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ziglang'] = None")
    bare = {"packages": f"{tmp_path}{os.pathsep}{ROOT}", "PATH": str(tmp_path), "CC": "cc"}
    assert 'pip install ".[cc]"' in run(tmp_path, **bare).stderr
    doctor = run(tmp_path, script="import sys, symdl.__main__ as m; sys.argv[1:] = ['doctor']; m.main()", **bare)
    assert 'pip install ".[cc]"' in doctor.stdout


IN_PARTS = """\
import numpy as np, symdl, symdl.tensor as T
from symdl.codegen.cpu import linking
linking._SHORTEST_PART = 1000
x, value = T.dmatrix(), np.random.default_rng(0).normal(size=(70, 70))
f = symdl.function([x], T.gammaln(2 + T.tanh(x @ x.T)).sum(0) @ x)
from scipy.special import gammaln
print(np.allclose(f(value), gammaln(2 + np.tanh(value @ value.T)).sum(0) @ value), end=" ")
print(symdl.configuration.configured_cache().usage()[0] > 3)  # the runtime, the routine and its kernels
"""


@pytest.mark.slow
def test_the_packaged_compiler_needs_no_other_program_and_no_home(tmp_path):
    nowhere = dict.fromkeys(["PATH", "HOME", "XDG_CACHE_HOME"], os.devnull)
    done = run(tmp_path, script=IN_PARTS, CC="cc", **nowhere)
    assert (done.stdout, done.stderr) == ("True True\n", "")


def files_under(root, folders):
    files = (file for folder in folders for file in (root / folder).rglob("*") if file.is_file())
    return {file.relative_to(root).as_posix() for file in files}


@pytest.mark.slow
def test_the_sdist_holds_the_tests_and_its_wheel_runs_outside_the_checkout(tmp_path):
    source, ignored = tmp_path / "source", shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignored)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True, capture_output=True)
    with tarfile.open(next(source.glob("dist/*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert files_under(source, ["tests", "tools", "docs", "examples", "benchmarks"]) <= names
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    inside = {f"symdl/{name}" for name in files_under(source, PACKAGES[1:])}
    assert names == files_under(source, ["symdl"]) | inside >= {"symdl/py.typed"}
    done = run(tmp_path, packages=tmp_path / "site")
    assert done.stdout == "6.0 True\n"
    assert str(ROOT) not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", PACKAGES[1:])
def test_a_users_module_may_have_the_name_of_an_inner_package(tmp_path, name):
    (tmp_path / f"{name}.py").write_text("raise ImportError")
    assert run(tmp_path).stdout == "6.0 True\n"
