"""For five minutes after a broken connection, HTCondor does not pass on a hold or a removal."""

import pytest
from support.jobs import events
from support.jobs.groups import NOT_DEDICATED, GroupWork, ask, await_empty_queue, statuses

_RECONNECTED = 23
SAVES = "echo out $N; trap 'produce saved.$N 10; exit' TERM"


def after_a_reset(pool, script=SAVES, **how):
    work = GroupWork(pool, pool.workdir(), script, nodes=2, gated=True, **how)
    work.wait_until_written()
    pool.reset_connections()
    work.job.wait_until(lambda: len(work.job.events(_RECONNECTED)) == 2)
    return work


def await_stop(work):
    """Node 0 is slow to leave the queue then."""
    work.job.wait_until(lambda: work.recorded("ended"), 120, "the attempt's end")
    work.assert_whole()


def test_a_hold_of_one_member_stops_all_with_no_companion(make_pool):
    work = after_a_reset(make_pool(2, config=NOT_DEDICATED), way="template")
    work.job.pool.as_user("condor_hold", f"{work.job.cluster}.1")
    assert "were not delivered" not in ask(work.job, "why")["text"]
    await_stop(work)
    work.job.wait_until(lambda: statuses(work.job) == ["5", "5"], 120)


@pytest.mark.both_suites
def test_a_removal_of_one_member_removes_all_where_nodes_cannot_ask_the_queue(make_pool):
    pool = make_pool(2, config=NOT_DEDICATED)
    for host in pool.execute_hosts:
        pool.path(host, "/usr/bin/condor_q").unlink()
    work = after_a_reset(pool)
    pool.as_user("condor_rm", f"{work.job.cluster}.1")
    assert ask(work.job, "status")["state"] == "removing"
    await_stop(work)
    await_empty_queue(work.job)
    assert (work.runs, pool.cli("wait", work.job.id, check=False).returncode) == (1, 143)


@pytest.mark.parametrize("suite", ["trixie"])  # which keeps the slots, so that node 0 must wait
def test_clean_keeps_a_stdout_that_htcondor_has_not_fetched(make_pool, suite):
    work = after_a_reset(pool := make_pool(1, config=NOT_DEDICATED), "echo out $N")
    job = work.job
    work.finish()
    job.wait_for_event(events.EVICTED, timeout=120)
    job.wait_until(lambda: "to hand that over" in ask(job, "why")["text"], 120)
    job.remove()
    await_empty_queue(job)
    pool.cli("clean", cwd=job.job_dir)
    assert sorted(pool.cli("logs", job.id).stdout.splitlines()) == ["out 0", "out 1"]
    pool.cli("clean", "--undelivered", cwd=job.job_dir)
    assert not list(job.job_dir.glob(f".condor-mpi/**/{job.id}*"))
