"""The demo's job: write it as a user would, run it, and check what comes back."""

from __future__ import annotations

import json
import math
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from condor_mpi.access.htcondor.schedd import HELD
from condor_mpi.access.submit_file.submit_text import quote_arguments
from condor_mpi.generator.bundle import write_wrapper
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.pool.commands import CommandError
from condor_mpi.pool.handle import Pool, quote_file_end, quote_file_ends
from condor_mpi.pool.plan import Plan
from condor_mpi.pool.waiting import polls

_SUBMIT_FILE = """\
universe                = parallel
machine_count           = {nodes}
executable              = mpi-wrapper
arguments               = {arguments}
environment             = {environment}
should_transfer_files   = yes
transfer_input_files    = pi.py
output                  = pi.out.$(Node)
error                   = pi.err.$(Node)
log                     = pi.log
queue
"""
_TIMEOUT = 180
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Part:
    """What one rank did: the integral from `start` to `end`."""

    rank: int
    node: int
    slot: str
    start: float
    end: float
    part: float


@dataclass(frozen=True)
class Result:
    job: str
    ranks: list[Part]
    pi: float

    @property
    def error(self) -> float:
        return abs(self.pi - math.pi)


def write_job(folder: Path, plan: Plan, variables: dict[str, str]) -> str:
    """Write the wrapper, the program and the submit file into `folder`; return the last."""
    write_wrapper(folder / "mpi-wrapper", ["--mpi-prefix", str(plan.mpi.prefix)], sys.executable)
    shutil.copyfile(Path(__file__).with_name("pi_example.py"), folder / "pi.py")
    text = _SUBMIT_FILE.format(
        nodes=plan.nodes,
        arguments=quote_arguments([sys.executable, "pi.py"]),
        environment=quote_arguments([f"{name}={value}" for name, value in variables.items()]),
    )
    (folder / "pi.sub").write_text(text)
    return text


def run_job(pool: Pool, folder: Path) -> Result:
    try:
        job = pool.tool("condor_submit", "-terse", "pi.sub", cwd=folder).split()[0]
        ad = _await_end(pool, job, folder)
    except CommandError as error:
        raise _failed(pool, folder, f"lost its pool.\n{error.evidence}", "SchedLog") from None
    if ad.get("ExitBySignal"):
        raise _failed(pool, folder, f"was killed by signal {ad.get('ExitSignal')}.")
    if ad.get("ExitCode") != 0:
        raise _failed(pool, folder, f"ended with exit code {ad.get('ExitCode')}.")
    output = folder / "pi.out.0"
    result = _parse(job, output.read_text(errors="replace"))
    placed = [(part.rank, part.node) for part in result.ranks]
    if placed != [(n, n) for n in range(pool.plan.nodes)] or not result.error < _TOLERANCE:
        raise _failed(pool, folder, f"gave a wrong result:\n{quote_file_end(output)}")
    return result


def _await_end(pool: Pool, job: str, folder: Path) -> dict[str, Any]:
    """Return the job's ad once it has left the queue."""
    for _ in polls(_TIMEOUT, interval=0.2):
        if queued := pool.ads("condor_q", "JobStatus,HoldReason,NumShadowStarts", job):
            ad = queued[0]
            if ad["JobStatus"] == HELD:
                raise _failed(pool, folder, f"was put on hold: {ad.get('HoldReason')}")
            if ad.get("NumShadowStarts", 0) > 2:
                raise _failed(pool, folder, "is restarted again and again.", "ShadowLog")
        elif ended := pool.ads("condor_history", "JobStatus,ExitCode,ExitBySignal,ExitSignal", job):
            return ended[0]
    raise _failed(pool, folder, f"did not end within {_TIMEOUT} s.", "SchedLog")


def _parse(job: str, output: str) -> Result:
    ranks, pi = [], math.nan
    for line in output.splitlines():
        if line.startswith('{"rank"'):  # an MPI may print warnings in between
            ranks.append(Part(**json.loads(line)))
        elif line.startswith('{"pi"'):
            pi = json.loads(line)["pi"]
    return Result(job, sorted(ranks, key=lambda part: part.rank), pi)


def _failed(pool: Pool, folder: Path, what: str, *logs: str) -> CondorMpiError:
    errors = quote_file_ends(sorted(folder.glob("pi.err.*")))
    if pool.folder in folder.parents:
        remedy = "run `condor-mpi demo --keep DIR`, and read the job's log and errors in DIR"
    else:
        remedy = f"read the job's log and errors in {folder}"
    return CondorMpiError(
        f"the demo's job {what}\n{errors}{pool.log_ends(*logs)}".rstrip(), next_step=f"{remedy}."
    )
