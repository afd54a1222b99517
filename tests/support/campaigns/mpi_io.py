"""Ways to use MPI-IO and parallel HDF5 on three nodes, and what each must lead to.

A use that works must leave the same files and stdout as a bare mpirun. Any other must end with 125
and name its file and cause, although its program would wait for ever.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from support.hosts.pool import Pool
from support.jobs.bare import bare_mpirun
from support.jobs.job import Job
from support.sandboxes import contents, write
from support.software.hdf5 import build_with_hdf5
from support.software.mpis import Mpi

NODES = 3
PROMPTLY = 30  # seconds from the job's start, on a busy machine
STALE = "read its own copy of"
POINTER = "shared file pointer, or MPI_MODE_APPEND"
CLASH = "wrote different bytes to the same place"
OMPIO = "through ompio"
LONG = "write independently, and compute on"
_PLUMBING = ("wrapper", "job.sub", "job-", "out.", "err.", "log")
# Ranks that outnumber the cores must not spin.
_PATIENT = {"OMPI_MCA_mpi_yield_when_idle": "1"}


class Use(NamedTuple):
    steps: str  # the arguments of `shared_file.c`
    cause: str = ""  # why it cannot work
    earlier: str = ""  # the steps by which a bare mpirun makes the inputs


USES = {
    "read an input": Use("read:in read_all:in", earlier="write_all:in"),
    "write collectively": Use("write_all:all"),
    "write independently": Use("write:each"),
    "hand the hints back": Use("hints:hinted"),
    "write in stripes": Use("strided:stripes"),
    "write from the last rank": Use("last:last"),
    "write after a header": Use("header:headed update:headed"),
    "write into a new folder": Use("mkdir:new write:new/each write_all:new/all"),
    "write twice": Use("write:twice write:twice"),
    "write a file for each rank": Use("own:own"),
    "update an input": Use("update:updated", earlier="write_all:updated"),
    "shorten an input": Use("shorter:short", earlier="write_all:short"),
    "delete and write again": Use("write_all:again delete:again write_all:again"),
    "rename a collective file": Use("write_all:draft rename:draft"),
    "read back collectively": Use("write_all:back read_all:back"),
    "read a changed input back": Use("write_all:old read_all:old", earlier="write_all:old"),
    "write HDF5 collectively": Use("h5_write_all:all.h5"),
    "write HDF5 independently": Use("h5_write:each.h5"),
    "replace an HDF5 input": Use("h5_write:old.h5", earlier="h5_write_all:old.h5"),
    "read an HDF5 input": Use("h5_read:in.h5", earlier="h5_write_all:in.h5"),
    # Long enough for the nodes to compare the files' starts three times.
    LONG: Use("write:slabs strided:lanes last:end h5_write:long.h5 compute:7"),
    "read back independently": Use("write_all:data read:data", STALE),
    "read back independent writes": Use("write:data read_all:data", STALE),
    "read back an open file": Use("sync_read:data", STALE),
    "read a stale input": Use("write_all:data read:data", STALE, "write_all:data"),
    "rename a part": Use("write:data rename:data", "renamed its own copy of"),
    "write at the shared pointer": Use("shared:data", POINTER),
    "write in order": Use("ordered:data", POINTER),
    "append": Use("append:data", POINTER, "write_all:data"),
    "flush HDF5": Use("h5_flush:data.h5", CLASH),
    "reopen HDF5": Use("h5_write_all:data.h5 h5_read:data.h5", STALE),
}


def together(uses: Sequence[Use]) -> Use:
    """Only for uses that work, which all have files of their own."""
    return Use(" ".join(use.steps for use in uses), "", " ".join(use.earlier for use in uses))


class Trial:
    """One use as a job. `variables` are set for all of its runs."""

    def __init__(self, pool: Pool, mpi: Mpi, use: Use, per_node: int = 1, **variables: str) -> None:
        self._pool, self._mpi, self._use, self._per_node = pool, mpi, use, per_node
        self._variables = {**_PATIENT, **variables}
        self._program = build_with_hdf5(mpi, "tests/support/programs/shared_file.c")
        self._bare_dir, self.job_dir = pool.workdir(), pool.workdir()
        if use.earlier.strip():
            self._bare(use.earlier, SALT="100")
        self.inputs = contents(self._bare_dir)
        write(self.job_dir, **self.inputs)

    def _bare(self, steps: str, **variables: str) -> str:
        command, ranks = [self._program, *steps.split()], NODES * self._per_node
        variables = {**self._variables, **variables}
        return bare_mpirun(self._pool, self._bare_dir, self._mpi, ranks, command, **variables)

    def submit(self, *options: object, hang: bool = False) -> Job:
        self.job = self._pool.submit(
            self.job_dir,
            [self._program, *self._use.steps.split(), *["hang"] * hang],
            nodes=NODES,
            mpi=self._mpi,
            options=["--ranks-per-node", self._per_node, *options],
            environment='"' + " ".join(f"{k}={v}" for k, v in self._variables.items()) + '"',
            transfer_input_files=list(self.inputs) or None,
        )
        return self.job

    def files(self) -> dict[str, bytes]:
        found = contents(self.job_dir)
        return {name: data for name, data in found.items() if not name.startswith(_PLUMBING)}

    def check(self, *options: object, hang: bool = True) -> None:
        """Without `hang`, a program that cannot work goes on to its end."""
        use = self._use
        stdout = "" if use.cause else self._bare(use.steps)
        result = self.submit(*options, hang=hang and bool(use.cause)).wait(2 * PROMPTLY)
        said = " ".join(result.stderr.split())
        assert (result.exit_code, result.starts) == (125 if use.cause else 0, 1), said
        assert self._pool.surviving_processes() == []
        if use.cause:
            for part in use.cause, f" {use.steps.rpartition(':')[2]}", "--shared-fs":
                assert part in said, said
            assert result.slot_time < PROMPTLY, result.slot_time
            return
        expected, found = contents(self._bare_dir), self.files()
        assert expected and all(expected.values()), "the bare run has failed"
        wrong = [name for name in {*expected, *found} if found.get(name) != expected.get(name)]
        assert not wrong, f"{sorted(wrong)} differ from those of a bare run. {said}"
        assert result.stdout == stdout, f"{result.stdout!r} is not {stdout!r}"
        assert "warning" not in said, said
