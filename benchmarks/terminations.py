"""Stop jobs with awkward ranks at random moments: none may hang, leave anything or exit with 0.

    sudo .venv/bin/python benchmarks/terminations.py --count 200

A seed fixes each job's ranks, the way in which it is stopped and the delay, counted from the start
of node 0's wrapper or from when all ranks are ready. Which phase that hits is up to the machine.
"""

from __future__ import annotations

import argparse
import contextlib
import random
import signal
import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import CONDA_MPIS, MPIS, Pool, wait_until
from support.jobs.diaries import Run, recorded, shared_memory

KILLING_TIMEOUT = 30
GRACE = 1
WAYS = ("remove", "hold", "vacate", "stop", "evict", "signal")
_SUBMITTING = threading.Lock()


class Trial(NamedTuple):
    mpi: str
    habits: str  # as in tests/support/programs/awkward.c
    way: str
    node: int
    once_ready: bool
    delay: float


class Finding(NamedTuple):
    trial: Trial
    phase: str
    seconds: float
    faults: list[str]


def draw(mpi: str, count: int, seed: int) -> list[Trial]:
    dice = random.Random(f"{seed} {mpi}")
    return [
        Trial(
            mpi,
            "".join(dice.choices("nszqdbiwaf", k=4)),
            dice.choice(WAYS),
            dice.randrange(2),
            dice.random() < 0.5,
            2 * dice.random() ** 2,
        )
        for _ in range(count)
    ]


def _stop(run: Run, trial: Trial) -> None:
    pool, job = run.pool, run.job
    if trial.way == "stop":
        wait_until(lambda: recorded(job, "attempt"), what="node 0 to take commands")
        pool.cli("stop", job.id)
    elif trial.way == "evict":
        pool.evict(job, trial.node)
    elif trial.way == "signal":
        pool.kill(job.host_of(trial.node), job.wrapper_pid(trial.node), signal.SIGTERM)
    else:
        getattr(job, trial.way)()


def terminate(pool: Pool, trial: Trial) -> Finding:
    with _SUBMITTING:
        run = Run(
            pool,
            trial.habits,
            "--grace",
            GRACE,
            # A node that is evicted before its Python has started is one that never comes.
            "--rendezvous-timeout",
            20,
            mpi=MPIS[trial.mpi],
            spread=False,
        )
        job = run.job
        job.host_of(0)
    if trial.way in ("vacate", "evict", "signal"):
        # The job may go back to the queue, and is not to start again. The submit file cannot say
        # so: HTCondor needs a second try at the first start if it has chosen a released claim.
        pool.on("ap", "condor_qedit", job.cluster, "Requirements", "false")
    job.wrapper_pid(0)
    if trial.once_ready:
        run.ready()
    time.sleep(trial.delay)
    # A job that goes back to the queue must not wait there beside another: the schedd may crash.
    with _SUBMITTING if trial.way in ("vacate", "evict") else contextlib.nullcontext():
        return _stop_and_check(run, trial)


def _phase(run: Run) -> str:
    phase = next((event["phase"] for event in reversed(recorded(run.job, "phase"))), "starting")
    return "launching" if phase == "running" and not all(run.diary("ready")) else phase


def _stop_and_check(run: Run, trial: Trial) -> Finding:
    pool, job, phase = run.pool, run.job, _phase(run)

    def remains():
        """Daemons shed the job's environment, but not its directory."""
        sandboxes = [str(pool.inside(job.sandbox(node))) for node in (0, 1)]
        return job.processes() + [
            process
            for process in pool.surviving_processes()
            for node in (0, 1)
            if process.host == job.host_of(node) and _folder_of(pool, process) == sandboxes[node]
        ]

    faults, began = [], time.monotonic()
    try:
        _stop(run, trial)
        wait_until(lambda: not remains(), KILLING_TIMEOUT - 2, "all processes to end")
    except AssertionError as error:
        faults.append(f"{error}: {[process.name for process in remains()]}")
    seconds = time.monotonic() - began
    codes = [event["exit_code"] for event in recorded(job, "ended")]
    codes += [event.find(r"\(return value (\d+)\)") for event in job.events()]
    if {0, "0"} & set(codes):
        faults.append("it exited with 0")
    if any(len(signals) > 1 for signals in run.diary("signal")):
        faults.append(f"a rank was signalled twice: {run.diary('signal')}")
    if faults:
        print(trial, faults, job.describe(), sep="\n", file=sys.stderr)
    pool.on("ap", "condor_rm", job.cluster, check=False)
    return Finding(trial, phase, seconds, faults)


def _folder_of(pool: Pool, process) -> str:
    try:
        folder = pool.path(process.host, f"/proc/{process.pid}/cwd").readlink()
    except OSError:
        return ""
    return str(folder).removesuffix(" (deleted)")


def run_trials(trials: list[Trial], at_once: int) -> tuple[list[Finding], list[object]]:
    """Return a finding for each trial, and what was left on the hosts after the last."""
    with Pool(2, slots=at_once, config="MOUNT_PRIVATE_DEV_SHM = false") as pool:
        with ThreadPoolExecutor(at_once) as threads:
            try:
                findings = list(threads.map(lambda trial: terminate(pool, trial), trials))
            except AssertionError:
                print(pool.daemon_logs(200), file=sys.stderr)  # they go with the pool
                raise
        return findings, [*pool.surviving_processes(), *shared_memory(pool)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=200, help="terminations for each MPI")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=3, help="jobs that run side by side")
    parser.add_argument("--mpi", action="append", choices=MPIS, help="default: all five")
    given = parser.parse_args()
    failed = False
    for mpi in given.mpi or [mpi.name for mpi in CONDA_MPIS]:
        findings, leftovers = run_trials(draw(mpi, given.count, given.seed), given.at_once)
        seconds = [finding.seconds for finding in findings]
        faulty = sum(bool(finding.faults) for finding in findings)
        phases = Counter(finding.phase for finding in findings)
        print(
            f"{mpi}: {len(findings)} terminations, {faulty} faulty, left over {leftovers}; "
            f"gone after {statistics.median(seconds):.1f} s (median), {max(seconds):.1f} s (most); "
            + ", ".join(f"{count} {phase}" for phase, count in phases.most_common()),
            flush=True,
        )
        failed |= bool(faulty or leftovers)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
