"""A job from `submit` delivers many files through the companion, and never depends on it."""

import os
import re

import pytest
from support import wait_until
from support.sandboxes import contents, write

from condor_mpi.access.companion import serving

FILES = 300
PROGRAM = f"""#!/bin/bash
N=$CONDOR_MPI_NODE
mkdir -p data/$N
for i in $(seq {FILES}); do printf '%01000d' $i >data/$N/$i; echo $N >top.$N.$i; done
echo new >older.$N
until [ -e GATE ]; do sleep 0.05; done
""".encode()


def submit(pool, job_dir, *command):
    """Returns the job, and the file that lets it end."""
    gate = pool.shared_dir() / "go"
    write(job_dir, **{"program": PROGRAM.replace(b"GATE", bytes(gate)), "older.0": b"old"})
    (job_dir / "program").chmod(0o755)
    words = ("submit", "-N", 2, "--per-node", "./program")
    job = pool.job(pool.cli(*words, cwd=job_dir).stdout.strip(), job_dir)
    job.slot_of(0)
    return job, gate


def queued_companions(pool):
    query = ("condor_q", "-constraint", "JobUniverse == 7", "-af", "JobBatchName")
    return pool.as_user(*query).stdout.splitlines()


def serving_pid(pool, job):
    def pids():
        return [each.pid for each in pool.processes("ap") if inbox in each.argv]

    inbox = job.attribute("CondorMpiCompanion")
    wait_until(
        lambda: (
            pids() and set(os.listdir(pool.path("ap", inbox))) - {"turns"} == {"lock", "serving"}
        )
    )
    return min(pids())


def assert_delivered(job):
    assert job.wait().exit_code == 0
    expected = {"older.0": b"new\n", "older.1": b"new\n"}
    for node in (0, 1):
        for number in range(1, FILES + 1):
            expected[f"data/{node}/{number}"] = b"%01000d" % number
            expected[f"top.{node}.{number}"] = b"%d\n" % node
    found = contents(job.job_dir)
    assert {name: found.get(name) for name in expected} == expected
    record = job.job_dir / ".condor-mpi" / job.id
    assert contents(record / "replaced") == {"older.0": b"old"}
    assert not (record / "staged").exists()


def test_one_companion_writes_the_files_of_all_jobs_and_then_leaves(pool):
    (first, first_gate), (second, second_gate) = (submit(pool, pool.workdir()) for _ in range(2))
    io = pool.path("ap", f"/proc/{serving_pid(pool, first)}/io")
    first_gate.touch()
    assert_delivered(first)
    assert int(re.search(r"wchar: (\d+)", io.read_text())[1]) > 2 * FILES * 1000
    assert queued_companions(pool) == ["condor-mpi companion"]
    assert "companion" not in pool.cli("status").stdout
    second_gate.touch()
    assert_delivered(second)
    wait_until(lambda: not queued_companions(pool), what="the companion to leave")


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_output_arrives_without_it(pool, job_dir, fault):
    job, gate = submit(pool, job_dir)
    pid = serving_pid(pool, job)
    if fault == "killed":
        pool.kill("ap", pid)
        gate.touch()
        assert_delivered(job)
    else:
        with pool.frozen("ap", pid):
            gate.touch()
            assert_delivered(job)
    wait_until(lambda: not queued_companions(pool), what="the companion to leave")


def test_the_administrator_can_turn_it_off(make_pool):
    pool = make_pool(hosts=1, config="CONDOR_MPI_COMPANION = False")
    job, gate = submit(pool, pool.workdir())
    assert queued_companions(pool) == []
    gate.touch()
    assert_delivered(job)


def test_it_stays_while_a_removed_job_delivers(pool, job_dir):
    job, _ = submit(pool, job_dir)
    serving_pid(pool, job)
    job.wait_until((job.sandbox(1) / "older.1").exists)
    [query] = {p.argv[-1] for p in pool.processes("ap") if serving.__name__ in p.argv}
    with pool.frozen(job.host_of(0), job.wrapper_pid(0)):
        job.remove()
        assert pool.as_user("condor_q", "-constraint", query, "-af", "JobStatus").stdout == "3\n"
