"""The doctor and cache commands."""

import os
import subprocess
import sys

import pytest


@pytest.fixture
def command(tmp_path):
    def run(*words, flags=""):
        settings = {"SYMDL_FLAGS": f"base_compiledir={tmp_path},{flags}", "CUDA_VISIBLE_DEVICES": ""}
        line = [sys.executable, "-m", "symdl", *words]
        return subprocess.run(line, env=os.environ | settings, capture_output=True, text=True)

    return run


def test_the_doctor_reports_each_topic(command):
    done = command("doctor", flags="threads=3,simd=portable")
    titles = [line.split()[0] for line in done.stdout.splitlines() if not line.startswith(" ")]
    assert (titles, done.returncode) == (["symdl", "compiler", "vectors", "threads", "BLAS", "GPU", "cache"], 0)
    assert "portable, 128 bits" in done.stdout
    assert "3, from the flag" in done.stdout


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("cc=no-such-compiler", "Install GCC"),
        ("cc=false", "Install GCC"),
        ("device=cuda", "device=cpu"),
        (f"base_compiledir={os.devnull}", "Set base_compiledir"),
    ],
)
def test_the_doctor_says_what_to_do(command, flags, advice):
    done = command("doctor", flags=flags)
    assert (done.returncode, done.stderr, done.stdout.count("PROBLEM")) == (1, "", 1)
    assert advice in done.stdout


def test_clearing_the_cache_deletes_only_its_entries(command, tmp_path):
    command("doctor")
    (folder,) = tmp_path.iterdir()
    (folder / "mine.txt").write_text("kept")
    assert ": 2 entries" in command("cache").stdout
    assert command("cache", "clear").returncode == 0
    assert [path.name for path in folder.iterdir()] == ["mine.txt"]


def test_a_cache_that_others_can_write_is_left_alone(command, tmp_path):
    command("doctor")
    (folder,) = tmp_path.iterdir()
    folder.chmod(0o777)
    done = command("cache", "clear")
    assert done.returncode == 1
    assert "others can write" in done.stderr
    assert any(folder.iterdir())
