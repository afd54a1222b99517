"""The job's exit code is the first failure's, and the message says whose."""

import contextlib
import re
import signal

import pytest
from support import MPIS
from support.jobs.common import (
    FAST,
    POLICIES,
    POLICY_NAMES,
    WAIT_FOR_ALL,
    assert_crash_is_blamed,
    script,
    start_gated,
)

DAEMONS = ("orted", "prted", "hydra_pmi_proxy")


@pytest.mark.parametrize(
    ("how", "code", "exit_code", "said"),
    [
        ("return", 7, 7, "exited with code 7"),
        ("crash", 0, 139, "was killed by SIGSEGV"),
        ("abort", 5, 5, "(MPI_Abort) with code 5"),
        ("exit-without-finalize", 3, 3, "exited with code 3"),
        ("exit-without-finalize", 0, 1, "without calling MPI_Finalize"),
        ("exit-before-init", 0, 1, "without calling MPI_Init"),
    ],
)
def test_the_first_failed_rank_decides_and_is_named(pool, job_dir, mpi, how, code, exit_code, said):
    program = mpi.build("tests/support/programs/misbehave.c")
    job = pool.submit(job_dir, [program, how, 1, code], mpi=mpi, options=["--ranks-per-node", "1"])
    result = job.wait()
    assert (result.exit_code, result.starts) == (exit_code, 1)
    [verdict] = [line for line in result.stderr.splitlines() if line.startswith("condor-mpi: rank")]
    if how == "crash":
        assert_crash_is_blamed(result.stderr, mpi, 1, f"node 1 ({job.host_of(1)})")
    else:
        assert verdict.startswith(f"condor-mpi: rank 1 on node 1 ({job.host_of(1)}) ")
    assert said in verdict
    assert result.stderr.index(f"about to {how}") < result.stderr.index(verdict)
    assert pool.surviving_processes() == []


@pytest.mark.parametrize("name", ["mpich", "mvapich"])
@pytest.mark.parametrize(
    "line",
    ["exec {}", "{}; [ $CONDOR_MPI_RANK != 0 ] || touch too-late", "setsid -w {}"],
    ids=["direct", "in-a-script", "in-another-group"],
)
def test_a_rank_does_not_run_on_after_mpi_abort(pool, job_dir, name, line):
    mpi = MPIS[name]
    lines = script(job_dir, line.format(mpi.build("tests/support/programs/after_abort.c")))
    result = pool.submit(job_dir, nodes=2, mpi=mpi, **lines).wait()
    assert result.exit_code == 5 and "(MPI_Abort) with code 5" in result.stderr
    assert not (job_dir / "too-late").exists()
    assert pool.surviving_processes() == []


@pytest.mark.parametrize("name", ["openmpi4", "openmpi5", "debian-openmpi"])
@pytest.mark.parametrize(
    ("line", "exit_code", "said"),
    [
        ("{} return 1 14", 14, "exited with code 14"),
        ("{} abort 1 256", 1, "(MPI_Abort) with code 0"),
        ("CONDOR_MPI_RANK=1 {} abort 1 -3 | cat", 253, "(MPI_Abort) with code 253"),
    ],
    ids=["its-own-code", "wraps-to-0", "hidden-by-a-pipe"],
)
def test_open_mpi_failures_that_look_like_something_else(
    pool, job_dir, name, line, exit_code, said
):
    mpi = MPIS[name]
    lines = script(job_dir, line.format(mpi.build("tests/support/programs/misbehave.c")))
    result = pool.submit(job_dir, nodes=1, mpi=mpi, **lines).wait()
    assert result.exit_code == exit_code
    assert said in result.stderr


def test_a_killed_daemon_ends_the_job_with_125(pool, job_dir, mpi):
    job, _ = start_gated(pool, job_dir, mpi)
    [daemon] = [process for process in job.processes(1) if process.name in DAEMONS]
    pool.kill(daemon.host, daemon.pid)
    result = job.wait()
    assert (result.exit_code, result.starts) == (125, 1)
    assert f"daemon on node 1 ({daemon.host}) was killed by SIGKILL" in result.stderr
    assert pool.surviving_processes() == []


def test_a_killed_wrapper_ends_the_job_with_125(pool, job_dir, mpi):
    job, _ = start_gated(pool, job_dir, mpi)
    pool.kill(job.host_of(2), job.wrapper_pid(2))
    result = job.wait()
    assert (result.exit_code, result.starts) == (125, 1)
    assert f"node 2 ({job.host_of(2)}) was lost" in result.stderr


def test_a_killed_launcher_ends_the_job_with_125(pool, job_dir):
    job, _ = start_gated(pool, job_dir, FAST)
    [launcher] = [process for process in job.processes(0) if "-launcher-exec" in process.argv]
    pool.kill(launcher.host, launcher.pid)
    result = job.wait()
    assert result.exit_code == 125
    assert "launcher on node 0" in result.stderr


@pytest.mark.parametrize("policy", POLICIES, ids=POLICY_NAMES)
def test_a_host_that_evicts_one_node_ends_the_job_with_125(pool, job_dir, policy):
    job, _ = start_gated(pool, job_dir, FAST, **policy)
    pool.evict_ahead_of(job, 1, other=2)
    result = job.wait()
    assert (result.exit_code, result.starts) == (125, 1)
    assert f"node 1 ({job.host_of(1)}) was evicted by its host" in result.stderr


def test_an_evicted_node_that_leaves_last_has_the_job_restarted_and_why_names_it(pool, job_dir):
    job, go = start_gated(pool, job_dir, FAST, **WAIT_FOR_ALL)
    host, wrapper = job.host_of(1), job.wrapper_pid(1)
    # The shadow acts on a node's end when its starter hangs up, which is after the log's event.
    others = [pool.path(job.host_of(node), f"/proc/{job.starter_pid(node)}") for node in (0, 2)]
    with contextlib.ExitStack() as until_the_others_are_gone:
        with pool.frozen(host, wrapper):
            pool.evict(job, 1)
            pool.await_signal(host, wrapper)
            until_the_others_are_gone.enter_context(pool.frozen(host, job.starter_pid(1)))
        job.wait_until(lambda: not any(starter.exists() for starter in others))
    go.touch()
    result = job.wait()
    assert (result.exit_code, result.starts) == (0, 2)
    assert f"node 1 ({host}) was evicted" in pool.cli("why", job.id, cwd=job_dir).stdout


def test_when_node_0_is_evicted_the_log_says_so_and_where_stderr_is(pool, job_dir):
    job, _ = start_gated(pool, job_dir, FAST, **WAIT_FOR_ALL)
    pool.evict_ahead_of(job, 0, other=2)
    result = job.wait()
    assert (result.exit_code, result.starts) == (125, 1)
    said, log = f"node 0 ({job.host_of(0)}) was evicted by its host", "\n".join(result.messages)
    assert said in log
    assert said in (job_dir / re.search(r"stderr is in (\S+)", log)[1]).read_text()
    assert pool.surviving_processes() == []


def test_sigterm_to_node_0_stops_all_nodes(pool, job_dir):
    job, _ = start_gated(pool, job_dir, FAST)
    pool.kill(job.host_of(0), job.wrapper_pid(0), signal.SIGTERM)
    result = job.wait()
    assert (result.exit_code, result.stderr) == (
        143,
        "condor-mpi: the job was stopped by SIGTERM.\n",
    )
    assert pool.surviving_processes() == []


def test_later_failures_are_listed_after_the_first(pool, job_dir):
    gate = pool.shared_dir()
    follow = f"until [ -s {gate}/pid ] && ! [ -e /proc/$(cat {gate}/pid) ]; do sleep 0.01; done"
    text = f"[ $CONDOR_MPI_RANK = 0 ] || {{ echo $$ >{gate}/pid; exit 4; }}; {follow}; exit 9"
    result = pool.submit(job_dir, nodes=1, mpi=FAST, **script(job_dir, text)).wait()
    assert result.exit_code == 4
    assert "After it: rank 0 exited with code 9" in result.stderr


@pytest.mark.parametrize(
    ("content", "exit_code", "said"),
    [
        (None, 127, "the program solver was not found among the node's files or on its PATH"),
        (b"#!/bin/sh\r\necho hello\r\n", 126, "Windows line ends"),
        (b"#!/opt/none/python\n", 126, "its interpreter, /opt/none/python, is not on the node"),
        (b"\x7fELF" + bytes(100), 126, "built for another kind of system"),
    ],
)
def test_a_program_that_cannot_start_says_why(pool, job_dir, content, exit_code, said):
    if content:
        (job_dir / "solver").write_bytes(content)
    inputs = "solver" if content else None
    result = pool.submit(job_dir, ["solver"], mpi=FAST, transfer_input_files=inputs).wait()
    assert (result.exit_code, result.starts) == (exit_code, 1)
    assert said in result.stderr
