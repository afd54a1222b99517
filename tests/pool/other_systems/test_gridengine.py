"""`condor-mpi run` and a generated wrapper under real Grid Engine, on two hosts."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.batch.cluster import DAEMONIZING, FIRST, OTHER, signals_logged
from support.batch.gridengine import GridEngine
from support.jobs.common import FAST

NODE_TIMEOUT = 5


@pytest.fixture(scope="module")
def _grids(needs_root):
    """Give a function that returns a standing cluster with `ENABLE_ADDGRP_KILL` on or off."""
    grids = {}

    def get(every_process):
        if every_process in grids and not grids[every_process].is_idle():
            grids.pop(every_process).__exit__()
        if every_process not in grids:
            grids[every_process] = GridEngine(signals_every_process=every_process).__enter__()
        return grids[every_process]

    yield get
    for grid in grids.values():
        grid.__exit__()


@pytest.fixture
def on_both(_grids):
    """Give a function that runs a check on both clusters at once, as a job mostly waits."""

    def run(check, *arguments):
        grids = [_grids(True), _grids(False)]
        with ThreadPoolExecutor() as threads:
            every_process, top_group = (threads.submit(check, g, *arguments) for g in grids)
        every_process.result()
        top_group.result()

    return run


def _submit(grid, words, *, notify, mpi=FAST, wrapper=False):
    job_dir = grid.workdir()
    script = f"exec condor-mpi run --mpi-prefix {mpi.prefix} {words}"
    if wrapper:
        grid.cli("wrapper", "--mpi-prefix", mpi.prefix, "-o", "wrapper", cwd=job_dir)
        script = f"trap '' USR1 USR2\n./wrapper {words}"
    job = grid.qsub(job_dir, script, notify=notify)
    grid.await_ranks(job_dir)
    return job_dir, job


def _finish(grid, job_dir, job):
    """Returns the tasks' records, and the CPU time that the ranks measured themselves."""
    (job_dir / "go").touch()
    tasks = grid.accounting(job)
    lines = (job_dir / "out").read_text().splitlines()
    assert [line.split()[:2] for line in lines] == [["sum", "6"]] * 4, lines
    assert ([task["hostname"] for task in tasks], tasks[-1]["exit_status"]) == ([OTHER, FIRST], "0")
    assert grid.job_processes() == []
    return tasks, sum(float(line.split()[-1]) for line in lines)


def _warnings_arrive_once_and_all_time_counts(grid, mpi, wrapper):
    program = mpi.build("tests/support/programs/warned.c")
    job_dir, job = _submit(grid, f"{program} 0.7", notify=600, mpi=mpi, wrapper=wrapper)
    events = job_dir / f".condor-mpi/sge-{job}/events.jsonl"

    def everywhere(name):
        recorded = events.exists() and name in events.read_text()
        return recorded and all(name in got for got in signals_logged(job_dir))

    grid.as_user("qmod", "-sj", job)
    grid.expect(job_dir, lambda: everywhere("USR1"), "USR1 at every rank")
    grid.as_user("qmod", "-usj", job)
    grid.expect(
        job_dir, lambda: len(list(job_dir.glob("burnt.*"))) == 4, "the ranks to use CPU time"
    )
    grid.as_user("qdel", job)
    grid.expect(job_dir, lambda: everywhere("USR2"), "USR2 at every rank")
    tasks, measured = _finish(grid, job_dir, job)
    assert signals_logged(job_dir) == [["USR1", "USR2"]] * 4
    report = json.loads(grid.cli("report", "--json", f"sge-{job}", cwd=job_dir).stdout)
    # Both also count the launcher and ourselves, which in so short a job is more than 5%.
    assert report["cpu_seconds"] > 0.95 * measured
    assert sum(float(task["cpu"].rstrip("s")) for task in tasks) > 0.95 * report["cpu_seconds"]


def test_every_mpi_survives_warnings_to_every_process_and_ranks_get_each_once(_grids, mpi):
    _warnings_arrive_once_and_all_time_counts(_grids(True), mpi, wrapper=False)


def test_a_wrapper_below_the_jobs_shell_brings_each_warning_to_each_rank_once(on_both):
    FAST.build("tests/support/programs/warned.c")
    on_both(_warnings_arrive_once_and_all_time_counts, FAST, True)


@pytest.mark.parametrize("notify", [0, 2], ids=["plain", "notify"])
def test_suspension_stops_every_rank_and_may_outlast_the_node_timeout(on_both, notify):
    program = FAST.build("tests/support/programs/warned.c")

    def check(grid):
        job_dir, job = _submit(grid, f"--node-timeout {NODE_TIMEOUT} {program} 0", notify=notify)
        grid.as_user("qmod", "-sj", job)
        grid.expect(job_dir, lambda: grid.rank_states() == ["T"] * 4, "every rank to stop")
        if not notify:  # once stopped, the two kinds of job are alike
            time.sleep(1.4 * NODE_TIMEOUT)  # the time itself is what could do harm
            assert grid.rank_states() == ["T"] * 4
        grid.as_user("qmod", "-usj", job)
        _finish(grid, job_dir, job)

    on_both(check)


@pytest.mark.parametrize("how", ["plain", "notify", "suspended"])
def test_qdel_leaves_no_process_not_even_a_daemon(on_both, how):
    def check(grid):
        job_dir, job = _submit(grid, DAEMONIZING, notify=2 * (how == "notify"))
        if how == "suspended":
            grid.as_user("qmod", "-sj", job)
            grid.expect(job_dir, lambda: set(grid.rank_states()) == {"T"}, "every rank to stop")
        grid.as_user("qdel", job)
        grid.await_no_process(job_dir)
        grid.accounting(job)

    on_both(check)


def test_a_failure_on_the_other_host_is_the_jobs_whatever_its_directory_is_called(_grids):
    grid, program = _grids(True), FAST.build("tests/support/programs/misbehave.c")
    job_dir = grid.workdir() / "Zoë's  $HOME; (2)"
    job_dir.mkdir()
    script = f"cd Zo*; exec condor-mpi run --mpi-prefix {FAST.prefix} {program} crash 3 0"
    tasks = grid.accounting(grid.qsub(job_dir.parent, script))
    assert "rank 3 on node 1 (ep1) was killed by SIGSEGV" in (job_dir.parent / "out").read_text()
    assert tasks[-1]["exit_status"] == "139"


def test_a_directory_that_the_other_host_cannot_see_is_named(_grids):
    grid = _grids(True)
    job_dir = grid.workdir()
    script = f"cd /var/tmp; exec condor-mpi run --mpi-prefix {FAST.prefix} true"
    assert grid.accounting(grid.qsub(job_dir, script))[-1]["exit_status"] == "125"
    assert "check that the host sees /var/tmp" in (job_dir / "out").read_text()
