"""The doctor and cache commands, and graphs for NetworkX."""

import os
import subprocess
import sys

import networkx
import pytest

import symdl
import symdl.tensor as T
from tests.support.paths import ROOT


@pytest.fixture
def command(tmp_path):
    def run(*words, flags=""):
        settings = {"SYMDL_FLAGS": f"base_compiledir={tmp_path},{flags}", "PYTHONPATH": str(ROOT)}
        settings["CUDA_VISIBLE_DEVICES"] = ""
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


def test_a_function_as_a_networkx_graph():
    x, unused, w = T.dmatrix("x"), T.dscalar("unused"), symdl.shared(1.0, "w")
    total = symdl.scan(lambda row, h: T.tanh(h - row), x, T.zeros_like(x[0]))[0].sum()
    graph = symdl.to_networkx(symdl.function([x, unused], total, updates={w: w - total}, on_unused_input="ignore"))
    assert networkx.is_directed_acyclic_graph(graph)
    assert {name for _, name in graph.nodes(data="name")} >= {"x", "unused", "w"}
    ((old, new),) = graph.graph["updates"].items()
    assert {key: source for source, _, key in graph.in_edges(new, keys=True)} == {0: old, 1: graph.graph["outputs"][0]}
    (body,) = (body for _, body in graph.nodes(data="body") if body)
    assert {op for _, op in body.nodes(data="op")} == {"input", "sub", "tanh"}
    assert graph.nodes[new]["file"] == __file__


def test_an_operand_used_twice_has_two_edges():
    x = T.dscalar()
    assert list(symdl.to_networkx(x * x).edges) == [(0, 1, 0), (0, 1, 1)]
    with pytest.raises(TypeError, match="takes a variable"):
        symdl.to_networkx("x")
