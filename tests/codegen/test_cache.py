"""The cache of compiled code, under whatever may befall it. The result must always be right."""

import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys

import pytest

import symdl
import symdl.codegen.cache
import symdl.tensor as T
from symdl.codegen.cache import Cache, digest
from symdl.codegen.cpu import toolchain
from symdl.codegen.cpu.target import supported_instruction_sets
from symdl.codegen.files import sole_writer
from symdl.tensor import scalar_op
from tests.support.paths import ROOT

SCRIPT = """
import sys, numpy as np, symdl, symdl.tensor as T
x = T.dvector()
print(symdl.function([x], (x * 3).sum())(np.ones(100)), "symdl.lowering.generate" in sys.modules)
"""
COMPILED, FOUND = "300.0 True\n", "300.0 False\n"


def start(folder, flags="", prelude="", packages=ROOT):
    variables = os.environ | {"SYMDL_FLAGS": f"base_compiledir={folder},{flags}", "PYTHONPATH": str(packages)}
    command = [sys.executable, "-c", prelude + SCRIPT]
    return subprocess.Popen(command, cwd=packages, env=variables, stdout=subprocess.PIPE, text=True)


def run(*arguments, **options):
    return start(*arguments, **options).communicate()[0]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert run(folder) == COMPILED
    return folder


@pytest.fixture
def folder(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


@pytest.mark.slow
def test_eight_processes_compile_one_function_at_once(tmp_path):
    folder = tmp_path / "cache"
    outputs = [process.communicate()[0] for process in [start(folder) for _ in range(8)]]
    assert COMPILED in outputs
    assert set(outputs) <= {COMPILED, FOUND}
    assert run(folder) == FOUND
    assert [path.stat().st_mode & 0o077 for path in folder.rglob("*")] == [0] * len(list(folder.rglob("*")))
    assert not list(folder.rglob("*.part"))


@pytest.mark.parametrize("writes", [0, 1])
def test_a_kill_in_mid_write(folder, writes):
    prelude = f"""
import os, itertools
count, replace = itertools.count(), os.replace
def die(part, path):
    if next(count) == {writes}:
        os.truncate(part, 100), os.kill(os.getpid(), 9)
    replace(part, path)
os.replace = die
"""
    assert start(folder, "simd=portable", prelude).wait() == -signal.SIGKILL
    assert [run(folder, "simd=portable"), run(folder, "simd=portable")] == [COMPILED, FOUND]


@pytest.mark.parametrize("pattern", ["*.bin", "*.notes"])
def test_truncated_entries_are_rebuilt(folder, pattern):
    for file in folder.rglob(pattern):
        file.write_bytes(file.read_bytes()[:200])
    assert [run(folder), run(folder)] == [COMPILED, FOUND]


@pytest.mark.slow
def test_other_processors_compilers_and_versions_share_a_folder(folder, tmp_path):
    shutil.copytree(ROOT / "symdl", tmp_path / "symdl")
    with open(tmp_path / "symdl/errors.py", "a") as file:
        file.write("# another version\n")
    others = [start(folder, f"simd={supported_instruction_sets()[-1]},threads=3"), start(folder, "cc=cc -O1")]
    assert [process.communicate()[0] for process in [*others, start(folder, packages=tmp_path)]] == [COMPILED] * 3
    assert run(folder) == FOUND


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_folder(number, tmp_path, configure, monkeypatch):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    x = T.dscalar()
    configure(base_compiledir=tmp_path, device="cpu")
    assert symdl.function([x], x * 5)(2) == 10
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr(os, "replace", refuse), monkeypatch.setattr(os, "utime", refuse)
    assert [symdl.function([x], x * factor)(2) for factor in (5, 6)] == [10, 12]
    assert sorted(tmp_path.rglob("*")) == before


class Planted:
    def __reduce__(self):
        return pytest.fail, ("an entry from a place that others can write was loaded",)


def plant(folder, key):
    data = pickle.dumps(Planted())
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / f"{key}.notes").write_bytes(digest(data).encode() + data)


@pytest.mark.parametrize("flaw", ["group", "world", "link", "owner"])
def test_nothing_is_loaded_from_a_folder_that_is_not_private(flaw, tmp_path, monkeypatch):
    if flaw == "owner":
        monkeypatch.setattr(os, "getuid", lambda: os.geteuid() + 1)
    cache = Cache(tmp_path, 10**6)
    plant(cache.folder, "key")
    if flaw == "link":
        cache.folder.symlink_to(cache.folder.rename(tmp_path / "elsewhere"))
    cache.folder.chmod({"group": 0o770, "world": 0o707}.get(flaw, 0o700))
    assert cache.get("key") is None
    cache.put("other", b"code")
    assert cache.load(b"code", lambda path: cache.folder.resolve() not in path.resolve().parents)
    assert [path.name for path in cache.folder.iterdir()] == ["key.notes"]


def test_a_folder_that_is_swapped_after_the_check_is_not_read(tmp_path, monkeypatch):
    cache, fstat = Cache(tmp_path, 10**6), os.fstat
    cache.put("key", b"code", "notes")

    def swapping(handle):
        monkeypatch.undo()
        cache.folder.rename(tmp_path / "moved"), plant(cache.folder, "key")
        return fstat(handle)

    monkeypatch.setattr(symdl.codegen.cache.os, "fstat", swapping)
    assert cache.get("key") == (b"code", "notes")


def test_the_size_is_bounded_and_what_is_in_use_stays(tmp_path):
    cache = Cache(tmp_path, 100_000)
    for number in range(60):
        cache.put(f"key{number}", bytes([number]) * 5000)
        for path in cache.folder.iterdir():  # time passes
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert cache.get("key0")
        assert cache.usage()[1] <= 100_000
    assert cache.get("key59")
    assert not cache.get("key1")
    assert cache.put("large", bytes(200_000)).binary == bytes(200_000)
    assert cache.get("key0")


def test_a_scalar_operation_that_a_user_changes_is_compiled_again(monkeypatch):
    for table in ("BY_NAME", "BY_UFUNC"):
        monkeypatch.setattr(scalar_op, table, {})
    x = T.dscalar()
    for factor in 2, 3:
        times = scalar_op.ScalarOp("times", scalar_op.same, lambda v, k=factor: v * k, native=lambda v, k=factor: v * k)
        assert symdl.function([x], times(x))(1) == factor
    assert not symdl.function([x], T.tanh(x) + T.psi(x)).computation.has_foreign_code


def test_a_compiler_that_builds_for_its_own_processor_is_another_on_another(monkeypatch):
    here = [toolchain.Compiler(command).identity for command in ("cc", "cc -march=native")]
    monkeypatch.setattr(toolchain, "processor_features", lambda: {"SSE2": True})
    assert [toolchain.Compiler(command).identity in here for command in ("cc", "cc -march=native")] == [True, False]


def test_a_good_binary_is_left_alone_and_is_not_what_gets_mapped(tmp_path):
    """On NFS, a file does not outlive its name."""
    cache = Cache(tmp_path, 10**6)
    cache.put("key", b"code")
    (binary,) = cache.folder.glob("*.bin")
    with binary.open() as held:
        cache.put("key", b"code"), cache.put("other", b"code")
        assert os.fstat(held.fileno()).st_nlink == 1
    assert cache.load(b"code", lambda path: (path.read_bytes(), path.samefile(binary))) == (b"code", False)


@pytest.mark.parametrize("most_bytes", [0, 10**6])
def test_code_runs_from_the_cache_if_it_cannot_from_the_temporary_folder(tmp_path, most_bytes):
    def loader(path):
        if cache.folder not in path.resolve().parents:
            raise OSError("failed to map segment from shared object")
        return path.read_bytes()

    cache = Cache(tmp_path.resolve(), most_bytes)
    assert cache.load(cache.put("key", b"code").binary, loader) == b"code"


def test_without_user_numbers_only_the_home_folder_is_private(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "getuid"), monkeypatch.delattr(os, "O_DIRECTORY")  # as on Windows
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    own, common = Cache(tmp_path / "home/cache", 10**6), Cache(tmp_path / "common", 10**6)
    own.put("key", b"code", "notes"), plant(common.folder.parent, "key"), plant(common.folder, "key")
    assert (own.get("key"), own.usage()[0], common.get("key")) == ((b"code", "notes"), 1, None)


def test_a_file_has_one_writer_at_a_time(tmp_path):
    def another_process():
        lines = "import sys; from symdl.codegen.files import sole_writer\nwith sole_writer(sys.argv[1]): pass"
        return subprocess.run([sys.executable, "-c", lines, tmp_path / "run"], capture_output=True, text=True).stderr

    with sole_writer(tmp_path / "run"):
        assert "another process is also writing" in another_process()
    (tmp_path / ".run.lock").touch()  # as a process that was killed leaves it
    assert (another_process(), list(tmp_path.iterdir())) == ("", [])
