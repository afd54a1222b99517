"""What many tests do with a job."""

import re
from contextlib import contextmanager

from support import MPIS, wait_until

FAST = MPIS["debian-mpich"]  # the quickest to start, for tests in which any MPI will do
WAIT_FOR_ALL = {"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}
POLICIES = [{}, WAIT_FOR_ALL]
POLICY_NAMES = ["default", "wait-for-all"]
# Given a wrapper and an empty folder, it prints Python's minor version and each module of ours.
# A module that is imported only when something goes wrong must not be the second surprise.
IMPORT_ALL = """
import sys, zipfile
archive = zipfile.ZipFile(sys.argv[1])
exec(archive.read("loader.py"))
loader = install(lambda name: archive.read(name) if name in archive.namelist() else open(name))
compiled = [name for name in archive.namelist() if name.endswith(".so")]
archive.extractall(sys.argv[2], compiled)
loader.unpacked.append(sys.argv[2] + "/psutil")
names = [name for name in loader.sources() if name.startswith("condor_mpi/")]
for name in ("tenacity.py", *names):
    __import__(name[:-3].replace("/__init__", "").replace("/", "."))
assert all(module.__loader__ is loader for name, module in sys.modules.items() if "condor_" in name)
print(sys.version_info[1], *names)
"""


def script(job_dir, text, name="program.sh"):
    """Write a shell script, and return the submit lines that run it."""
    (job_dir / name).write_text(f"#!/bin/sh\n{text}\n")
    return {"arguments": [name], "transfer_input_files": name}


def assert_crash_is_blamed(stderr, mpi, rank, place):
    """A peer under MPICH or MVAPICH may crash too, and then nobody can tell who was first."""
    if mpi.name.endswith(("mpich", "mvapich")) and "may have been first" in stderr:
        assert re.search(rf"rank {rank} (on {re.escape(place)} )?was killed by SIGSEGV", stderr)
    else:
        assert f"condor-mpi: rank {rank} on {place} was killed by SIGSEGV." in stderr


def start_gated(pool, job_dir, mpi, ranks=6, **lines):
    """Submit an MPI program that waits. Returns once it does, with the file that lets it go on."""
    folder = pool.shared_dir()
    job = pool.submit(
        job_dir, [mpi.build("tests/support/programs/gated.c"), folder], mpi=mpi, **lines
    )
    job.wait_until(lambda: len(list(folder.glob("ready.*"))) == ranks, what="all ranks")
    return job, folder / "go"


@contextmanager
def before_the_exit(pool, job, go):
    """Let a gated job go on, and keep it at its last step, in which no node has left yet."""
    [schedd] = [one.pid for one in pool.processes("ap") if one.name == "condor_schedd"]
    spool, ledgers = pool.path("ap", "/var/spool/condor"), f"**/cluster{job.cluster}.*/**/ledger*"
    with pool.frozen("ap", schedd):  # so that node 0 waits to set the job's attributes
        go.touch()
        wait_until(lambda: any('"ended"' in f.read_text() for f in spool.glob(ledgers)))
        yield
