"""A job whose shell program counts its own runs and notes the checksums of what it writes."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from support.hosts.pool import Pool
from support.jobs import events
from support.jobs.job import Result
from support.software.mpis import MPIS

_PROGRAM = """#!/bin/bash
set -e
N=$CONDOR_MPI_NODE notes={notes} code=0
echo >>$notes/runs.$N
: >$notes/sums.$N
# produce PATH BYTES [NAME_AT_HOME]
produce() {{
    mkdir -p -- "$(dirname -- "$1")"
    head -c $2 /dev/urandom >"$1"
    printf '%s %s\\0' $(sha256sum <"$1" | head -c 64) "${{3-$1}}" >>$notes/sums.$N
}}
{script}
echo >>$notes/ready.$N
until [ -e $notes/go ]; do sleep 0.05; done
exit $code
"""


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_record(record: Path, event: str) -> list[dict]:
    """The events of one kind in a run record, which may be being written."""
    path = record / "events.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    found = (json.loads(line) for line in lines if line.endswith("}"))
    return [line for line in found if line["event"] == event]


class Work:
    """Runs `script` once on each node `$N`; it then exits with `$code`, if `gated` on `finish`."""

    def __init__(
        self,
        pool: Pool,
        job_dir: Path,
        script: str,
        *options: object,
        nodes: int = 3,
        gated: bool = False,
        inputs: Sequence[str] = (),
        **lines: object,
    ) -> None:
        self.job_dir = job_dir / str(lines.get("initialdir", ""))
        self.notes, self._nodes = pool.shared_dir(), nodes
        for node in range(nodes):
            for name in ("runs", "sums", "ready"):
                (self.notes / f"{name}.{node}").touch()
                (self.notes / f"{name}.{node}").chmod(0o666)
        if not gated:
            (self.notes / "go").touch()
        program = self.notes / "program"
        program.write_text(_PROGRAM.format(notes=self.notes, script=script))
        program.chmod(0o755)
        options = "--ranks-per-node", 1, *options
        self.job = self._submit(pool, job_dir, program, options, inputs, lines)

    def _submit(self, pool, job_dir, program, options, inputs, lines):
        job = pool.submit(
            job_dir,
            [program],
            nodes=self._nodes,
            mpi=MPIS["debian-mpich"],
            options=options,
            transfer_input_files=inputs or None,
            **lines,
        )
        job.slot_of(0)  # two parallel jobs that start at once can crash the schedd
        return job

    def _counts(self, name: str) -> list[int]:
        return [(self.notes / f"{name}.{node}").stat().st_size for node in range(self._nodes)]

    @property
    def runs(self) -> int:
        return max(self._counts("runs"))

    def wait_until_written(self, run: int = 1) -> None:
        """The run record is written in the background, so it can come later than the program."""
        self.job.wait_until(lambda: min(self._counts("ready")) >= run, what=f"run {run} to write")
        self.job.wait_until(lambda: len(self.recorded("attempt")) >= run, what="the run record")

    def finish(self) -> None:
        (self.notes / "go").touch()

    @property
    def log(self) -> str:
        """What the job has said in its event log, with the lines joined again."""
        said = self.job.events(events.MESSAGE)
        return " ".join(event.text.removeprefix("condor-mpi: ") for event in said)

    def wait_for_log(self, text: str) -> None:
        self.job.wait_until(lambda: text in self.log, what=f"{text!r} in the event log")

    @property
    def record(self) -> Path:
        return self.job_dir / ".condor-mpi" / self.job.id

    def recorded(self, event: str) -> list[dict]:
        return read_record(self.record, event)

    def written(self, *nodes: int) -> dict[str, str]:
        """The checksums of the latest run, by the name that each file should have at home."""
        notes = b"".join(
            (self.notes / f"sums.{node}").read_bytes() for node in nodes or range(self._nodes)
        )
        return {note[65:]: note[:64] for note in os.fsdecode(notes).split("\0")[:-1]}

    def assert_whole(self, *nodes: int, under: Path | None = None) -> None:
        written, folder = self.written(*nodes), under or self.job_dir
        found = {name: sha256(folder / name) for name in written if (folder / name).is_file()}
        assert written
        assert found == written

    def assert_delivered(self, exit_code: int = 0, runs: int = 1, starts: int = 1) -> Result:
        result = self.job.wait()
        assert (result.exit_code, self.runs, result.starts) == (exit_code, runs, starts)
        self.assert_whole()
        assert not (partials := list(self.job_dir.rglob(".part-*"))), partials
        return result

    def results(self) -> set[str]:
        """The paths at home, but for the run record and what submitting and HTCondor put there."""
        paths = {str(path.relative_to(self.job_dir)) for path in self.job_dir.rglob("*")}
        plumbing = (".condor-mpi", "wrapper", "job.sub", "job-", "out.", "err.")
        return {path for path in paths if not path.startswith(plumbing) and path != "log"}
