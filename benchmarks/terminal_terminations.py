"""End an MVAPICH job in a terminal many times, beside bare `mpiexec` in the same run. Needs root.

    PYTHONPATH=tests .venv/bin/python benchmarks/terminal_terminations.py --count 200

One of its two ranks never returns from its handler for TERM and INT. Half of the terminations are
one Ctrl-C, and half are one TERM to the process group. A hang is a command that has not returned
`--patience` seconds later. Survivors are processes still there that long after the signal.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import pty
import signal
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from support import MPIS, Pool, Process, WaitTimeout, wait_until

MPI = MPIS["mvapich"]
# As a login shell does, this gives the command the terminal, and stays after it.
SHELL = 'trap : INT; TRIAL=$PWD "$@" >out 2>&1; : >returned; read -r _'
WAYS = {
    "Ctrl-C": lambda terminal: os.write(terminal, b"\x03"),
    "TERM": lambda terminal: os.killpg(os.tcgetpgrp(terminal), signal.SIGTERM),
}


class Trial(NamedTuple):
    seconds: float | None  # None for a hang
    survivors: int


def terminate(pool: Pool, command: list[object], way: str, patience: float) -> Trial:
    job_dir = pool.workdir()

    def left() -> list[Process]:
        return [p for p in pool.processes("ap") if p.environ.get("TRIAL") == str(job_dir)]

    terminal, theirs = pty.openpty()
    words = ["setsid", "--ctty", "sh", "-mc", SHELL, "sh", *command]
    argv = pool.command("ap", *words, user="submitter", cwd=job_dir)
    shell = subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    try:
        wait_until(lambda: len(list(job_dir.glob("ready.*"))) == 2, 300, f"the ranks of {command}")
        began, seconds = time.monotonic(), None
        WAYS[way](terminal)
        with contextlib.suppress(WaitTimeout):
            wait_until((job_dir / "returned").exists, patience)
            seconds = time.monotonic() - began
            wait_until(lambda: not left(), patience - seconds)
        survivors = left()
        if survivors:
            pool.on("ap", "kill", "-KILL", *(process.pid for process in survivors), check=False)
        return Trial(seconds, len(survivors))
    finally:
        os.close(terminal)
        shell.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=200, help="terminations of each launcher")
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--grace", type=float, default=1)
    parser.add_argument("--patience", type=float, default=20)
    parser.add_argument("--both", action="store_true", help="both ranks hang in their handlers")
    options = parser.parse_args()
    job = ["-n", 2, MPI.build("tests/support/programs/warned.c"), 0, -1 if options.both else 1]
    ours = ["condor-mpi", "run", "--mpi-prefix", MPI.prefix, "--grace", options.grace]
    launchers = {"condor-mpi run": [*ours, *job], "mpiexec": [MPI.prefix / "bin/mpiexec", *job]}
    trials = {(name, way): [] for name in launchers for way in WAYS}
    with Pool(hosts=0) as pool, ThreadPoolExecutor(options.at_once) as threads:
        for _ in range(options.count // len(WAYS)):
            for (name, way), row in trials.items():
                row.append(threads.submit(terminate, pool, launchers[name], way, options.patience))
    print("| Launcher | By | Terminations | Hangs | With survivors | Median s | Longest s |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for (name, way), futures in trials.items():
        row = [future.result() for future in futures]
        times = [trial.seconds for trial in row if trial.seconds is not None]
        cells = [name, way, len(row), len(row) - len(times), sum(t.survivors > 0 for t in row)]
        cells += [f"{of(times):.1f}" if times else "-" for of in (statistics.median, max)]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
