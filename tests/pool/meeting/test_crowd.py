"""Node 0 with more workers than a default limit on open files allows. The workers are simulated."""

import pytest
from support.campaigns import crowd

NODES = 1100


@pytest.mark.parametrize(("launcher", "exit_code"), [("none", 0), ("mpich", 7)])
def test_a_thousand_nodes_meet_run_deliver_and_leave(pool, job_dir, launcher, exit_code):
    job = crowd.submit(pool, job_dir, NODES, launcher)
    seen = crowd.play(job, NODES, launcher)
    result = job.wait()
    assert (result.exit_code, result.starts) == (exit_code, 1)
    assert seen["Release"] == seen["files"] == NODES - 1
    assert seen["longest start"] < 1000, "what each node is sent must not grow with the job"
    if launcher == "none":
        assert sorted(result.stdout.splitlines()) == sorted(f"node {n}" for n in range(NODES))
    assert pool.surviving_processes() == []


def test_a_job_too_large_for_the_limit_on_open_files_is_refused(pool, job_dir):
    result = crowd.submit(pool, job_dir, NODES, "none", before="ulimit -Hn 1024").wait()
    assert result.exit_code == 125
    assert "a job of 1100 nodes needs 1484 open files, and may have only 1024" in result.stderr
