"""The real node 0, on a real pool, with thousands of simulated workers.

HTCondor runs a job of one node, which is told that it has many. One process on another host plays
all the others: each has its own connection and does the real handshake, but runs no program.
"""

import json
from pathlib import Path

from condor_mpi.model.launch.installation import INTEL_MPI, MPICH, OPEN_MPI
from condor_mpi.node.net import rendezvous
from support import MPIS

LAUNCHERS = {
    "none": ("", ""),
    "openmpi4": (OPEN_MPI, "4.1.6"),
    "openmpi5": (OPEN_MPI, "5.0.11"),
    "mpich": (MPICH, "5.0.2"),
    "intel": (INTEL_MPI, "2021.17"),
}
_WORKERS = Path(__file__).with_name("crowd_workers.py")
# The usual soft limit on open files, whatever this machine's is.
_NODE_0 = "#!/bin/sh\nulimit -Sn 1024\n{before}\n_CONDOR_NPROCS={nodes} exec sh wrapper {words}\n"


def submit(pool, job_dir, nodes, launcher, before=""):
    pool.cli("wrapper", "-o", "wrapper", cwd=job_dir)
    how = "--per-node" if launcher == "none" else f"--mpi-prefix {MPIS[launcher].prefix}"
    words = f"{how} echo node 0"
    (job_dir / "node-0").write_text(_NODE_0.format(before=before, nodes=nodes, words=words))
    return pool.submit(job_dir, nodes=1, executable="node-0", transfer_input_files="wrapper")


def contact_of(job):
    def published():
        files = job.pool.path("ap", "/var/spool/condor").glob(f"{job.cluster}/**/contact.*")
        return next((rendezvous.read_contact(file.read_bytes()) for file in files), None)

    return job.wait_until(published, what="the contact file")


def play(job, nodes, launcher):
    """Be the workers until node 0 has released them all. Returns what they saw."""
    given = json.dumps([nodes, *contact_of(job)[:3], *LAUNCHERS[launcher]])
    how = {"input": given, "timeout": 1800, "cwd": job.job_dir}
    done = job.pool.as_user("python3", "-c", _WORKERS.read_text(), **how)
    return json.loads(done.stdout)
