"""One node needs no dedicated scheduler."""

import json

from support import MPIS
from support.jobs import events


def test_one_node_runs_and_is_steered_on_a_pool_without_dedicated_slots(make_pool):
    pool = make_pool(1, host_config={"ep1": "DedicatedScheduler =\nRANK = 0"})
    job_dir = pool.workdir()
    wait = "trap 'mkdir -p a/b; echo saved >a/b/$CONDOR_MPI_RANK; exit' USR1; echo ready"
    words = ["-N", 1, "-c", 2, "--mpi-prefix", MPIS["debian-mpich"].prefix, "sh", "-c"]
    done = pool.cli("submit", *words, f"{wait}; while :; do sleep 0.1; done", cwd=job_dir)
    job = pool.job(done.stdout.strip(), job_dir)
    job.wait_until(
        lambda: pool.cli("logs", job.id, cwd=job_dir, check=False).stdout == "ready\n" * 2
    )
    assert job.attribute("JobUniverse") == "5"
    assert job.id in pool.cli("status", cwd=pool.workdir()).stdout
    assert json.loads(pool.cli("status", "--json", job.id).stdout)["phase"] == "running"

    job.vacate()
    job.wait_for_event(events.EVICTED)
    second = job_dir / ".condor-mpi" / job.id / "attempt-2.stdout"
    job.wait_until(lambda: second.exists() and second.read_text() == "ready\n" * 2)
    pool.cli("signal", job.id, "USR1")
    assert pool.cli("wait", job.id).returncode == 0
    assert (job_dir / "a/b/1").read_text() == "saved\n"
    assert "evicted" in pool.cli("why", job.id).stdout
