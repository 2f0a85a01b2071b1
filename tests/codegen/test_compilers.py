"""Other people's C compilers, folders and processors."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl.codegen.cache import Cache
from symdl.codegen.cpu import target
from symdl.codegen.cpu.quota import cpu_quota
from symdl.codegen.cpu.target import MOST_THREADS, available_threads, supported_instruction_sets
from symdl.codegen.cpu.toolchain import Compiler, CompilerError
from symdl.compile.native import native_function_class
from symdl.inspecting import doctor

VALUES = np.tile([1.0, 2, 3, 0.5], 8)


def script(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ("-ffast-math", "reorders sums"),
        ("-ffinite-math-only", "no NaN"),
        ("-freciprocal-math", "divides by multiplying"),
        ("-fno-signed-zeros", "sign of zero"),
        ("-fno-wrapv", "never overflow"),
        *[("-ffp-contract=fast", "fuses")] * ("avx2" in supported_instruction_sets()),
    ],
)
def test_a_compiler_that_insists_on_fast_math_is_refused(tmp_path, flags, fault):
    with pytest.raises(CompilerError, match=fault):
        native_function_class(script(tmp_path / "fast", f'exec cc "$@" {flags}'))
    assert (np.array(2.0**-1022) / 2).view("int64") == 2**51  # trying it has not left subnormal numbers off


def test_with_a_refused_compiler_results_are_right_and_the_doctor_objects(tmp_path, configure):
    configure(cc=script(tmp_path / "fast", 'exec cc "$@" -ffast-math'), device="cpu")
    x = T.dvector()
    with pytest.warns(RuntimeWarning, match="known answers wrong"):
        assert_allclose(symdl.function([x], T.cos(x))(VALUES), np.cos(VALUES), rtol=1e-15)
    assert doctor._compiler().is_fault


def test_fast_math_as_a_default_is_turned_off(tmp_path, configure):
    configure(cc=script(tmp_path / "eager", 'exec cc -ffast-math "$@"'), device="cpu")
    x = T.dvector()
    f = symdl.function([x], [T.cos(x), T.exp(x)])
    assert_allclose(f(VALUES), [np.cos(VALUES), np.exp(VALUES)], rtol=1e-15)
    assert f.compiler.command == [symdl.config.cc]


def test_the_packaged_compiler_stands_in_for_a_cc_that_does_not_work(tmp_path, monkeypatch):
    script(tmp_path / "cc", "echo 'xcode-select: note: No developer tools were found' >&2; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert native_function_class.__wrapped__("cc").compiler.is_packaged


def test_conversions_need_no_builtin_that_gcc_8_lacks(configure, monkeypatch):
    configure(device="cpu")
    x, build = T.fvector(), Compiler.build
    native_function_class(symdl.config.cc)
    old = "#undef __GNUC__\n#undef __clang__\n#define __builtin_convertvector absent\n"
    monkeypatch.setattr(Compiler, "build", lambda self, source, *rest: build(self, old + source, *rest))
    found = symdl.function([x], [T.cast(x * 3, "int8"), T.cast(x, "float64") / 7, x > 1])(VALUES.astype("float32"))
    assert_allclose(found, [np.trunc(VALUES * 3), VALUES / 7, VALUES > 1], rtol=1e-15)


def test_where_no_folder_may_run_code_the_doctor_says_so(tmp_path, configure, monkeypatch):
    def refuse(*_):
        raise OSError("failed to map segment from shared object")

    configure(cc=script(tmp_path / "plain", 'exec cc "$@"'), device="cpu")
    monkeypatch.setattr(Cache, "load", refuse)
    x = T.dscalar()
    with pytest.warns(RuntimeWarning, match="noexec"):
        assert symdl.function([x], x * 3)(2) == 6
    assert "TMPDIR" in doctor._compiler().text


def test_the_commands_run_without_what_only_posix_has(tmp_path):
    lines = "import os, symdl.__main__ as command; del os.getuid, os.O_DIRECTORY, os.O_NOFOLLOW; command.main()"
    variables = os.environ | {"HOME": str(tmp_path), "SYMDL_FLAGS": f"base_compiledir={tmp_path}"}
    done = subprocess.run([sys.executable, "-c", lines, "cache"], env=variables, capture_output=True, text=True)
    assert "0 entries" in done.stdout, done.stderr


@pytest.mark.parametrize(("quota", "threads"), [(None, MOST_THREADS), (3, 3)])
def test_more_processors_than_the_team_or_the_quota_can_take(monkeypatch, quota, threads):
    monkeypatch.setattr(target, "cpu_quota", lambda: quota)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(384)))
    assert available_threads() == threads


@pytest.mark.parametrize(
    ("groups", "files", "processors"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/box", {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "800000 100000"}, 2),
        ("4:cpu,cpuacct:/docker/abc\n0::/", {"cpu/cpu.cfs_quota_us": "20000", "cpu/cpu.cfs_period_us": "50000"}, 1),
        ("3:cpuset:/\n1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        (None, {}, None),
    ],
)
def test_the_quotas_of_control_groups(tmp_path, groups, files, processors):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == processors


def test_a_thread_that_outlives_the_main_one_compiles_in_shares():
    lines = """
import threading
from symdl.codegen.cpu import toolchain
def build():
    threading.main_thread().join()
    print(bool(toolchain.Compiler("cc").compile([("int a = 1;", []), ("int b = 2;", [])])))
threading.Thread(target=build).start()
"""
    assert subprocess.run([sys.executable, "-c", lines], stdout=subprocess.PIPE, text=True).stdout == "True\n"
