"""The benchmarks' jobs give right answers in symdl, and the race reports what it measured. Nothing here is timed."""

from types import SimpleNamespace

import numpy as np
import pytest
from engines import ENGINES
from harness.environments import environment
from harness.jobs import make_job
from harness.racing import TRIAL_ROUNDS, Worker, WorkerFailed, race
from harness.report import MARKERS, Heat, Result, around_table, draw_chart, table
from harness.width_jobs import WIDTH_JOBS

from tests.support.back_end_checks import check_against_interpreter

SIZES = ["listed", "awkward"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in WIDTH_JOBS if name not in ("keras", "lasagne")])
def test_wider_jobs_agree_with_the_interpreter(name, configure):
    check_against_interpreter(make_job(name, "awkward"), configure)


def test_dropout_is_off_only_while_answers_are_compared():
    job = WIDTH_JOBS["gru-lm"][0](np.random.default_rng(0), steps=4, batch=3, words=9, features=5, units=7)
    job.rate = 0
    step, arguments, _ = ENGINES["symdl"](job, "cpu")
    assert len({float(step(*arguments)) for _ in range(3)}) == 3
    assert len({float(step(*job.certain(arguments))) for _ in range(3)}) == 1


def test_a_job_counts_the_work_that_it_cannot_avoid():
    job, weights = make_job("mlp", "listed"), 4 * (785 * 500 + 501 * 10)
    assert job.flops == 2 * 60 * (2 * 784 * 500 + 3 * 500 * 10)
    assert job.moved_bytes == 60 * (4 * 784 + 8) + 2 * weights + 4
    picked = make_job("minibatch", "listed")
    assert picked.working_bytes < picked.inputs[0].nbytes / 10


class SteadyWorker(Worker):
    def __init__(self, seconds, answer=1.0):
        self.engine, self.job, self.seconds, self.answers, self.times = "an engine", "a job", seconds, [answer], []

    def take_turn(self):
        self.times.append(self.seconds)

    def close(self):
        pass


def test_only_hopeless_peers_stop_early():
    workers = [SteadyWorker(seconds) for seconds in (100, 2, 5, 7)]
    assert race(workers, 9) == [100, 2, 5, 7]
    assert [len(worker.times) for worker in workers] == [9, 9, 9, TRIAL_ROUNDS]


def test_a_peer_that_disagrees_ends_the_race():
    with pytest.raises(WorkerFailed, match="disagrees on a job"):
        race([SteadyWorker(1), SteadyWorker(1, answer=1.01)], 9)


def test_an_instruction_set_adds_to_the_users_flags(monkeypatch):
    monkeypatch.setenv("SYMDL_FLAGS", "threads=1")
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    assert "OPENBLAS_CORETYPE" not in environment("jax", "cache")
    flags = environment("symdl", "cache", "avx2")["SYMDL_FLAGS"]
    assert flags == "threads=1,base_compiledir=cache/avx2/symdl,simd=avx2"


def test_the_table_and_chart_show_losses_and_absences(tmp_path):
    def heat(ours):
        return Heat({"symdl": ours, "jax": 8e-6, "torch": 4e-6}, {"symdl": 40, "jax": 90, "torch": 200})

    starts = {"cold": {"symdl": 1, "jax": 2}, "warm": {"symdl": 0.25, "jax": 1}}
    results = [
        Result("full", {"listed": heat(1e-6), "awkward": heat(8e-6)}, starts, 0.5, "memory"),
        Result("alone", dict.fromkeys(SIZES, Heat({"symdl": 1.5}, {"symdl": 40}))),
        Result("absent", excuse="keras is not installed"),
    ]
    machine = SimpleNamespace(float32_flops=1e11, cores=[0, 1], isa=SimpleNamespace(name="avx2"))
    assert table({"core": results, "wider": []}, SIZES, machine).splitlines()[2:-1] == [
        "| full | 1 | torch | 4 | 4.0x | 0.50x | 50% of memory | 40 / 90 | 1.00 / 2.00 | 0.25 / 1.00 |",
        "| alone | 1,500,000 | - | - | - | - | - | 40 / - | - | - |",
        "| absent | keras is not installed | - | - | - | - | - | - | - | - |",
        "",
        "Geometric mean of the core jobs' ratios: 4.0x at the listed sizes, 0.50x at the awkward sizes.",
    ]
    draw_chart(results, SIZES, tmp_path / "chart.svg")
    assert "0.50x" in (tmp_path / "chart.svg").read_text()


def test_only_the_table_of_a_page_is_replaced():
    page = "before\n{}\n\n{table}\n\n{}\nafter"
    assert "new".join(around_table(page.format(*MARKERS, table="old"))) == page.format(*MARKERS, table="new")
    with pytest.raises(ValueError, match="needs the lines"):
        around_table("no markers")
