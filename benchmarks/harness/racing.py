"""Starts the engines' processes, and has them take turns."""

import atexit
import json
import math
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from harness.environments import environment

TRIAL_ROUNDS, HOPELESS = 2, 3  # after these rounds, a peer this many times slower than the best one stops


class WorkerFailed(Exception):
    pass


class Declined(WorkerFailed):
    """The engine has said why it cannot run the job."""


class Worker:
    """An engine's process. It is stopped between its turns, so that its idle threads cannot spin."""

    def __init__(self, engine, job, size, cache, device="cpu", isa="native"):
        command = [sys.executable, str(Path(__file__).parents[1] / "worker.py"), engine, job, size, device]
        settings = environment(engine, cache, isa)
        self.engine, self.job, self.times, self.started = engine, job, [], time.perf_counter()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings)
        self.answers = None
        atexit.register(self.close)

    def await_first_result(self):
        """Seconds since the process started."""
        self.read()
        return time.perf_counter() - self.started

    def await_answers(self):
        self.await_first_result()
        self.answers = self.read()["answers"]
        self.process.send_signal(signal.SIGSTOP)
        return self

    def agrees_with(self, other):
        return self.answers is not None and np.allclose(self.answers, other.answers, rtol=2e-3, atol=0)

    def read(self):
        line = self.process.stdout.readline()
        if not line:
            raise WorkerFailed(f"{self.engine} failed on {self.job}; the peers come with: pip install '.[benchmark]'")
        reply = json.loads(line)
        if "unsupported" in reply:
            raise Declined(reply["unsupported"])
        return reply

    def take_turn(self):
        self.process.send_signal(signal.SIGCONT)
        print(file=self.process.stdin, flush=True)
        reply = self.read()
        self.process.send_signal(signal.SIGSTOP)
        self.times.append(reply["seconds"])
        self.peak_megabytes = reply["peak_megabytes"]

    def close(self):
        self.process.kill()
        self.process.wait()


def _contenders(workers):
    best = min((min(peer.times) for peer in workers[1:]), default=math.inf)
    return workers[:1] + [peer for peer in workers[1:] if min(peer.times) <= HOPELESS * best]


def race(workers, rounds):
    """Each worker's median seconds for a call, provided that their answers agree. The first worker is symdl."""
    for worker in workers:
        if not worker.agrees_with(workers[0]):
            raise WorkerFailed(
                f"{worker.engine} disagrees on {worker.job}: {worker.answers} against {workers[0].answers}"
            )
    for done in range(rounds):
        for worker in workers if done < TRIAL_ROUNDS else _contenders(workers):
            worker.take_turn()
    for worker in workers:
        worker.close()
    return [statistics.median(worker.times) for worker in workers]
