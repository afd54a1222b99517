"""What every rank used is counted, and compared here with the ranks' own counts."""

import json
import os

import pytest
from support.jobs.common import FAST
from support.jobs.diaries import Run, recorded, wait_for_record
from support.kernel import HAS_MEMORY_GROUPS, memory_group, memory_kill_counter


def close(truth):
    return pytest.approx(truth, rel=0.05)


def in_history(job, name):
    def query():
        return job.pool.on("ap", "condor_history", job.id, "-af", name).stdout

    return float(job.wait_until(query, what="the job's history"))


def cpu_of_helpers(job):
    """The MPI's launcher and daemons, and what the wrappers have run, by the kernel's count."""
    ticks = 0
    for process in job.processes():
        if process.name not in ("consumer", "condor_starter"):
            stat = job.pool.path(process.host, f"/proc/{process.pid}/stat").read_text()
            times = list(map(int, stat.rpartition(") ")[2].split()[11:15]))
            ticks += sum(times[2:] if process.name.startswith("python") else times)
    return ticks / os.sysconf("SC_CLK_TCK")


def ranks_of(usage):
    return [rank for node in usage["nodes"] for rank in node["ranks"]]


@pytest.mark.parametrize("removed", [False, True], ids=["finished", "removed"])
def test_children_and_daemons_are_counted_in_record_report_and_history(pool, removed):
    run = Run(pool, "...", program="consumer").ready()
    job = run.job
    helpers = cpu_of_helpers(job)
    job.remove() if removed else run.finish()
    wait_for_record(job, "ended")
    usage = recorded(job, "usage")[-1]
    cpu = [sum(milliseconds) / 1000 for milliseconds in run.diary("cpu")]
    memory = [kilobytes * 1024 for [kilobytes] in run.diary("ready")]
    # A rank cannot count the kernel's work in ending it, which freeing its memory makes noticeable.
    for rank, own_count in zip(ranks_of(usage), cpu):
        assert own_count <= rank["cpu_seconds"] <= own_count * 1.05 + 0.1
    assert [rank["peak_memory_bytes"] for rank in ranks_of(usage)] == close(memory)
    ours = sum(node["supervisor_cpu_seconds"] for node in usage["nodes"])
    of_ranks = sum(rank["cpu_seconds"] for rank in ranks_of(usage))
    assert usage["cpu_seconds"] - ours == close(of_ranks + helpers)
    assert in_history(job, "CondorMpiCpuSeconds") == close(usage["cpu_seconds"])
    assert in_history(job, "CondorMpiWallSeconds") == close(usage["wall_seconds"])
    assert in_history(job, "CondorMpiPeakMemoryMB") == close(sum(memory) / 2**20)
    report = json.loads(pool.cli("report", job.id, "--json", cwd=run.job_dir, check=False).stdout)
    assert report["cpu_seconds"] == close(usage["cpu_seconds"])


def test_an_attempt_that_was_killed_outright_is_in_the_totals(pool):
    run = Run(pool, "..", program="consumer").ready()
    job, truth = run.job, sum(map(sum, run.diary("cpu"))) / 1000
    job.wait_until(lambda: any(usage["cpu_seconds"] > truth for usage in recorded(job, "usage")))
    pool.kill(job.host_of(0), job.starter_pid(0))
    assert run.ready(2).finish().exit_code == 0
    attempts = {usage["attempt"]: usage["cpu_seconds"] for usage in recorded(job, "usage")}
    assert len(attempts) == 2
    assert in_history(job, "CondorMpiCpuSeconds") == close(sum(attempts.values()))


def run_to_its_death(pool, job_dir, end, prepare):
    """`prepare` is given the pids of the wrapper and the rank before the rank runs `end`."""
    gate = pool.shared_dir() / "go"
    script = f"ulimit -v 2000000; until [ -e {gate} ]; do sleep 0.1; done; {end}"
    lines = {"nodes": 1, "requirements": 'Machine == "ep1"'}
    job = pool.submit(job_dir, ["sh", "-c", script], mpi=FAST, options=["-n", 1], **lines)
    job.wait_until(lambda: "sleep" in [process.name for process in job.processes()])
    wrapper = job.wrapper_pid(0)
    [rank] = [p.pid for p in job.processes() if p.parent == wrapper and script in p.argv]
    prepare(wrapper, rank)
    gate.touch()
    result = job.wait()
    assert result.exit_code == 137
    return "killed for using too much memory" in result.stderr, recorded(job, "outcome")[0]


@pytest.mark.parametrize("cause", ["other", "counted", *["limit"] * HAS_MEMORY_GROUPS])
def test_only_a_rank_that_was_killed_for_memory_is_called_that(pool, job_dir, cause):
    """Under cgroups version 2 a test cannot set a limit, so there it plays the kernel's part."""
    if cause == "limit":
        with memory_group(pool, "ep1", "100M") as move:
            told, outcome = run_to_its_death(pool, job_dir, "exec tail /dev/zero", move)
    else:
        count = memory_kill_counter(pool, "ep1")
        count(4)
        told, outcome = run_to_its_death(
            pool, job_dir, "kill -KILL 0", lambda *_: count(4 + (cause == "counted"))
        )
    assert told == outcome["out_of_memory"] == (cause != "other")
