"""Exported functions are built into programs that have no Python, and must give the same numbers."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl import nn
from symdl.codegen.cpu.target import supported_instruction_sets
from symdl.sandbox.rng_mrg import MRG_RandomStreams
from tests.support.c_programs import call_in_c, rerun, run_in_c
from tests.support.models import convolutional, embedding, recurrent
from tests.support.needs import needs
from tests.support.paths import ROOT
from tests.support.slow import slow_except


@pytest.mark.parametrize("model", slow_except([recurrent, embedding, convolutional], embedding))
def test_training_goes_on_in_c_at_the_known_shapes_and_at_others(model, tmp_path):
    f, arguments = model()
    f(*arguments)
    f.export(tmp_path)
    calls = [arguments, [x[:3] for x in arguments], arguments]
    saving = 'model_save(state, "model.weights");'
    found = run_in_c(tmp_path, "\n".join([*(call_in_c(f, call) for call in calls), saving]))
    np.testing.assert_allclose([*found, *rerun(tmp_path)], [f(*call) for call in calls * 2], rtol=1e-5)
    assert sorted(path.name for path in tmp_path.glob("model*")) == ["model.c", "model.h", "model.weights"]
    assert "python" not in subprocess.run(["ldd", tmp_path / "main"], capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "compiler",
    [pytest.param("gcc", marks=needs("gcc")), pytest.param("clang", marks=[needs("clang"), pytest.mark.slow])],
)
def test_the_same_vectors_and_threads_give_the_same_bits(compiler, tmp_path, configure):
    configure(threads=2, device="cpu")
    w, x = symdl.shared(np.random.default_rng(0).normal(size=(300, 300)).astype("float32")), T.fmatrix()
    f, value = symdl.function([x], T.nnet.softmax(T.tanh(x @ w) @ w).max(axis=1)), np.eye(64, 300, dtype="float32")
    f.export(tmp_path, value, simd=supported_instruction_sets()[0], threads=2)
    flags = ["gcc", "-O2", "-fopenmp"] if compiler == "gcc" else ["clang", "-O2"]
    np.testing.assert_array_equal(run_in_c(tmp_path, call_in_c(f, [value]), compiler=flags)[0], f(value))


@pytest.mark.slow
def test_scalars_randomness_branches_growing_state_and_errors_under_the_sanitizers(tmp_path):
    v, i, log = T.dvector('*/ "v\\\n??/'), T.lscalar("é"), symdl.shared(np.zeros(0))
    picked = v[i] + np.arange(3.0)
    noise = MRG_RandomStreams(1).uniform([2])
    outputs = [picked, v[v > 1], symdl.ifelse.ifelse(i > 0, v.sum(), -1.0), noise, log, v > 1]
    f = symdl.function([v, i], outputs, updates={log: T.concatenate([log, v])}, name="3 odd*/name")
    f.export(tmp_path)
    calls = [([1, 2, 3], 1), ([5], 0), ([], 0), ([4, 0], 7), ([1, 2], -1)]
    body = "\n".join(call_in_c(f, call, "odd_name") for call in calls)
    found = run_in_c(tmp_path, body, "odd_name", ["cc", "-fsanitize=address,undefined", "-fno-sanitize-recover"])
    error = f"IndexError in gather (test_export.py, line {picked.origin.line})"
    wanted = [*f(*calls[0]), *f(*calls[1]), error, error, *f(*calls[4])]
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert str(tmp_path.parent) not in (tmp_path / "odd_name.c").read_text()


def test_a_result_may_be_the_next_argument_and_bad_weights_are_refused(tmp_path):
    v, w = T.dvector(), symdl.shared(np.array([1.0, 2.0]))
    symdl.function([v], v[::-1] * w).export(tmp_path)
    body = """
    out.output0 = (double[]){1, 10}, out.shape0[0] = 2;
    for (int n = 0; n < 3; n++) model_call(state, out.output0, out.shape0, &out);
    printf("%g %g\\n", out.output0[0], out.output0[1]);
    puts(model_error(model_call(state, out.output0, (int64_t[]){-1}, 0)));"""
    assert run_in_c(tmp_path, body) == ["20 4", "an argument has a shape that its type does not allow"]
    weights = (path := tmp_path / "model.weights").read_bytes()
    symdl.function([v], v * symdl.shared(np.ones(3))).export(tmp_path / "other")
    for wrong in (weights[:-1], weights + b"0", b"", (tmp_path / "other/model.weights").read_bytes()):
        path.write_bytes(wrong)
        assert rerun(tmp_path) == ["the file of weights is truncated, or is for another function"]


def test_what_is_refused(tmp_path):
    v = T.dvector()
    with pytest.raises(NotImplementedError, match=r"(?s)cannot export argsort, which calls Python.*v.argsort"):
        symdl.function([v], v.argsort()).export(tmp_path / "none")
    for options, message in (({"name": "a b"}, "the name must be"), ({"simd": "avx"}, "did you mean 'avx2'")):
        with pytest.raises(ValueError, match=message):
            symdl.function([v], -v).export(tmp_path / "none", **options)
    assert not (tmp_path / "none").exists()


@pytest.mark.slow
@needs("clang")
def test_clang_has_no_warning_about_a_comparison_of_a_value_with_itself(tmp_path):
    x, y = T.dtensor3(), T.lmatrix()
    symdl.function([x, y], nn.losses.ctc(x, y)).export(tmp_path)
    subprocess.run(["clang", "-Wall", "-Werror", "-fsyntax-only", "model.c"], cwd=tmp_path, check=True)


def test_another_family_of_processors_is_named(tmp_path):
    v, simd = T.dvector(), "avx2" if "neon" in supported_instruction_sets() else "neon"
    symdl.function([v], -v).export(tmp_path, simd=simd)
    done = subprocess.run(["cc", "-E", "model.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and f"exported with simd={simd}, which needs" in done.stderr


def test_the_program_in_the_manual(tmp_path, monkeypatch):
    page = (ROOT / "docs/export.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    monkeypatch.chdir(tmp_path)
    exec(blocks["python"], {})
    Path("deployed/main.c").write_text(blocks["c"])
    done = subprocess.run(blocks["sh"] + "./a.out", shell=True, cwd="deployed", capture_output=True, text=True)
    assert done.stdout == "{:.3f} {:.3f}\n".format(*np.exp([1, 2]) / np.exp([1, 2]).sum())


def test_fast_math_is_refused(tmp_path):
    x = T.dvector()
    symdl.function([x], T.exp(x)).export(tmp_path)
    done = subprocess.run(["cc", "-Ofast", "-E", "model.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "-fno-fast-math" in done.stderr
