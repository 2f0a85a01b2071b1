import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symdl.tensor as T
from symdl import distributed
from symdl.codegen.cpu.target import available_threads
from symdl.distributed.launch import find_launch
from tests.support import ranks
from tests.support.cudasim.build import environment
from tests.support.needs import needs_simulator

MPIEXEC = Path(sys.executable).with_name("mpiexec")  # from the wheel of MPICH


def run(count, *words, variables=os.environ, options=()):
    launcher = [MPIEXEC, *options, "-n", str(count)] if count else []
    command = [*launcher, sys.executable, ranks.__file__, *words]
    return subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240)


def succeeds(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_like_one_process(count, folder, **options):
    succeeds(count, "training", folder, **options)
    ranks.training(folder)
    alone, first, *others = (np.load(path) for path in [folder / "0 of 1.npz", *sorted(folder.glob(f"*of {count}*"))])
    assert len(others) == count - 1
    for name in alone:
        np.testing.assert_allclose(first[name], alone[name], rtol=1e-9, atol=1e-12)
        for other in others:
            np.testing.assert_array_equal(other[name], first[name])


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 4])
def test_collectives_and_their_gradients(count):
    assert succeeds(count, "collectives").count(f"of {count}") == count


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 4])
def test_fit_gives_the_weights_of_one_process(count, tmp_path):
    assert_like_one_process(count, tmp_path)


@pytest.mark.slow
@needs_simulator
@pytest.mark.parametrize(("count", "devices"), [(2, "01"), (3, "001")], ids=["NCCL", "shared GPUs"])
def test_on_simulated_gpus(count, devices, tmp_path):
    variables = environment() | {"SYMDL_FLAGS": os.environ["SYMDL_FLAGS"] + ",device=cuda"}
    lines = succeeds(count, "collectives", variables=variables)
    assert sorted(part[0] for part in lines.split("on cuda")[1:]) == list(devices)
    if count == 2:
        assert_like_one_process(count, tmp_path, variables=variables)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("raising", "ZeroDivisionError"),
        ("raising_at_once", "AssertionError"),
        ("leaving", "has ended"),
        ("dying", "BAD TERMINATION"),
        ("differing", "but another has come to something else"),
        ("forking", "a process forked from rank"),
        ("forking_at_once", "cannot join its job"),
        ("other_data", "the processes have different data"),
    ],
)
def test_a_rank_that_fails_ends_the_job(program, message):
    done = run(2, program)
    assert done.returncode != 0
    assert message in done.stdout + done.stderr
    assert "went on" not in done.stdout


def test_a_process_that_runs_alone_needs_no_mpi():
    x = T.dvector()
    assert (distributed.rank(), distributed.size(), distributed.all_reduce(x), distributed.broadcast([x])) == (
        0,
        1,
        x,
        [x],
    )
    assert "mpi4py" not in sys.modules
    with pytest.raises(ValueError, match="the root must be a rank from 0 to 0"):
        distributed.broadcast(x, 1)


PMIX = {"PMIX_RANK": "0", "PMIX_NAMESPACE": "job"}
SRUN = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}


@pytest.mark.slow
def test_a_launcher_that_gives_only_a_port():
    assert succeeds(2, "counting", options=["-pmi-port"]).count("2 ranks") == 2


@pytest.mark.slow
def test_the_programs_own_mpi_shows_a_job():
    assert succeeds(2, "counting_with_own_mpi").count("2 ranks") == 2


@pytest.mark.slow
@pytest.mark.parametrize("variables", [PMIX, SRUN])
def test_a_launcher_that_mpi_cannot_join_is_an_error_and_no_abort(variables):
    done = run(None, "other_data", variables=os.environ | variables)
    assert done.returncode == 1
    assert "belongs to another MPI" in done.stderr


@pytest.mark.slow
def test_independent_runs_start_no_mpi_and_still_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert succeeds(None, "independent", variables=os.environ | PMIX).startswith("alone")
    plain = os.environ | {"SYMDL_FLAGS": os.environ["SYMDL_FLAGS"] + ",threads=0"}
    lines = succeeds(2, "independent", variables=plain)
    assert (lines.count("alone"), lines.count(str(max(available_threads() // 2, 1)))) == (2, 2)


@pytest.mark.parametrize(
    ("variables", "is_one_of_several"),
    [
        (SRUN, True),
        ({"RANK": "1", "WORLD_SIZE": "2"}, True),
        ({"PALS_RANKID": "0"}, True),
        (SRUN | {"SLURM_PTY_PORT": "4000", "PMI_ID": "0"}, True),
        (SRUN | {"SLURM_PTY_PORT": "4000"}, False),
        (SRUN | {"PMI_SIZE": "1"}, False),
        (PMIX | {"OMPI_COMM_WORLD_SIZE": "1"}, False),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, False),
        ({"RANK": "3", "WORLD_SIZE": "large"}, False),
    ],
)
def test_what_a_launchers_variables_mean(variables, is_one_of_several):
    assert (find_launch(dict(variables)) is not None) == is_one_of_several


def test_a_ranks_child_is_no_rank_unless_a_launcher_starts_it(monkeypatch):
    variables = dict(SRUN)
    assert find_launch(variables) == find_launch(variables) is not None  # the same process, after exec
    monkeypatch.setattr(os, "getpid", os.getppid)
    assert find_launch(variables) is None
    assert find_launch(variables | {"PMI_RANK": "1", "PMI_SIZE": "2"}).size == 2
