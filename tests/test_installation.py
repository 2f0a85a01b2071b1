"""The cache, the compiler and the package, seen from fresh processes."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest

ROOT = Path(__file__).parent.parent
SCRIPT = """\
import sys, numpy as np, symdl, symdl.tensor as T
x, rows = T.dvector("x"), T.lvector("rows")
f = symdl.function([x, rows], (x * np.arange(2.0) + T.exp(np.zeros(2)))[rows].sum())
symdl.function([x], x)
print(f([3, 4], [1, 0]), "symdl.compile.generate" in sys.modules)
f([3, 4], [0, 2])
"""


def run(folder, flags="", name="script.py", packages=ROOT):
    (folder / name).write_text(SCRIPT)
    environment = os.environ | {"SYMDL_FLAGS": f"base_compiledir={folder}/cache,{flags}", "PYTHONPATH": str(packages)}
    return subprocess.run([sys.executable, name], cwd=folder, env=environment, capture_output=True, text=True)


def test_a_cache_hit_skips_the_optimizer_and_still_blames_the_right_script(tmp_path):
    assert run(tmp_path).stdout == "6.0 True\n"
    again = run(tmp_path, name="other.py")
    assert again.stdout == "6.0 False\n"
    assert 'other.py", line 3' in again.stderr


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


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"],
        cwd=tmp_path / "source",
        check=True,
        capture_output=True,
    )
    shutil.unpack_archive(next(tmp_path.glob("source/dist/*.whl")), tmp_path / "site", "zip")
    done = run(tmp_path, packages=tmp_path / "site")
    assert done.stdout == "6.0 True\n"
    assert str(ROOT) not in done.stderr


def test_packages_import_only_downwards():
    layers = ["symdl", "codegen", "cuda_kernels"]
    imports = nx.DiGraph()
    for package in layers:
        for node in (node for file in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))):
            names = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            imports.add_edges_from(
                (package, top) for name in names if (top := name.partition(".")[0]) in set(layers) - {package}
            )
    assert imports.has_edge("symdl", "codegen")
    assert all(layers.index(user) < layers.index(used) for user, used in imports.edges)
