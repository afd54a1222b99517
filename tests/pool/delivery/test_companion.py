"""A job from `submit` delivers many files through the companion, and never depends on it."""

import os
import re
from contextlib import suppress

import pytest
from support import wait_until
from support.jobs.work import sha256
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


def test_one_that_was_removed_and_still_runs_is_replaced(pool):
    first, gate = submit(pool, pool.workdir())
    with pool.frozen("ap", removed := serving_pid(pool, first)):
        pool.as_user("condor_rm", "-constraint", "JobUniverse == 7")
        second, _ = submit(pool, pool.workdir())
    wait_until(lambda: serving_pid(pool, second) != removed, what="a new companion")
    gate.touch()
    assert_delivered(first)


def test_one_that_was_removed_before_it_had_started_is_replaced(make_pool):
    pool = make_pool(hosts=1, config="START_SCHEDULER_UNIVERSE = False")
    for _ in range(2):
        for _ in range(2):
            pool.cli("submit", "-N", 1, "sleep", 600, cwd=pool.workdir())
        assert queued_companions(pool) == ["condor-mpi companion"]
        pool.as_user("condor_rm", "-all")
        wait_until(lambda: not queued_companions(pool))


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


LARGE = 200 << 20


def bytes_sent(pool, host):
    return int(pool.on(host, "cat", "/sys/class/net/eth0/statistics/tx_bytes").stdout)


@pytest.mark.parametrize("fault", ["none", "firewall", "killed", "reset"])
def test_a_large_file_streams_to_it_and_chirp_sends_what_is_left(pool, job_dir, fault):
    gate = pool.shared_dir() / "go"
    script = (
        f"head -c {LARGE} /dev/urandom | tee large | sha256sum >sum; chmod 640 large; "
        f"until [ -e {gate} ]; do sleep 0.05; done"
    )
    done = pool.cli("submit", "-N", 1, "--per-node", "sh", "-c", script, cwd=job_dir)
    host = (job := pool.job(done.stdout.strip(), job_dir)).host_of(0)
    pid, before, largest = serving_pid(pool, job), bytes_sent(pool, host), [0]

    def companion_has_written(size):
        with suppress(OSError):
            io = pool.path("ap", f"/proc/{pid}/io").read_text()
            largest[0] = int(re.search(r"wchar: (\d+)", io)[1])
        return largest[0] >= size

    if fault == "firewall":
        pool.undo.enter_context(pool.firewall(host, "tcp dport != 9618 tcp flags == syn drop"))
    elif fault != "none":
        slow = "dev eth0 root tbf rate 200mbit burst 256kb latency 50ms"
        pool.on(host, "tc", "qdisc", "add", *slow.split())
    gate.touch()
    if fault != "firewall":
        job.wait_until(lambda: companion_has_written(LARGE if fault == "none" else LARGE // 4))
    if fault in ("killed", "reset"):
        others = f"dst {pool.hosts[host].address} and sport != 9618 and dport != 9618"
        pool.kill("ap", pid) if fault == "killed" else pool.on("ap", "ss", "-Ktn", others)
        pool.on(host, "tc", "qdisc", "del", "dev", "eth0", "root")
    result = job.wait()
    assert (result.exit_code, result.starts) == (0, 1)
    assert companion_has_written(LARGE) == (fault == "none")
    assert sha256(job_dir / "large") == (job_dir / "sum").read_text()[:64]
    assert (job_dir / "large").stat().st_mode & 0o777 == 0o640
    assert bytes_sent(pool, host) - before < 1.2 * LARGE
