"""A node whose input is slow is waited for. One that was evicted unheard is not."""

import os

import pytest
from support.jobs.common import FAST

THROTTLE = "tc qdisc {} dev eth0 root tbf rate 2mbit burst 32k limit 64k"


@pytest.mark.parametrize("slow", [0, 1])
def test_the_time_to_check_in_counts_from_the_end_of_the_input_transfer(pool, job_dir, slow):
    for node in (0, 1):
        (job_dir / f"in.{node}").write_bytes(os.urandom(3 << 20 if node == slow else 1))
    pool.cli("wrapper", "--mpi-prefix", FAST.prefix, "-o", "wrapper", cwd=job_dir)
    pool.on("ap", *THROTTLE.format("add").split())
    pool.undo.callback(pool.on, "ap", *THROTTLE.format("del").split())
    lines = {"executable": "wrapper", "transfer_input_files": "in.$(Node)", "log": None}
    result = pool.submit(job_dir, ["--rendezvous-timeout", 5, "true"], nodes=2, **lines).wait()
    assert (result.exit_code, result.starts, result.slot_time > 8) == (0, 1, True)


def test_a_node_that_is_evicted_before_its_python_starts_is_noticed(pool, job_dir):
    python = pool.shared_dir() / "python"
    python.write_text('#!/bin/sh\n[ $_CONDOR_PROCNO = 0 ] || sleep 600\nexec python3 "$@"\n')
    python.chmod(0o755)
    pool.cli("wrapper", "--python", "slow", "-o", "wrapper", cwd=job_dir)
    python.rename(python.with_name("slow"))
    lines = {"executable": "wrapper", "environment": f"PATH={python.parent}"}
    job = pool.submit(job_dir, ["true"], nodes=2, **lines)
    job.wait_until(lambda: "sleep" in [process.name for process in job.processes(1)])
    pool.evict(job, 1)
    result = job.wait()
    assert (result.exit_code, result.starts) == (125, 1)
    assert "was evicted from its slot before the wrapper had checked in" in result.stderr
