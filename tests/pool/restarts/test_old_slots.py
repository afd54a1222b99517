"""A job that restarts away from its kept copies goes back to the queue for its old slots."""

import re

import pytest
from support.jobs.groups import GroupWork, ask, occupy
from support.jobs.work import Work

SCRIPT = "produce r.$N 3000000"
RETURNED = "attempt 1 had finished, and its output is kept on"


def held_in_delivery(pool, kind=Work, nodes=2, *options, script=SCRIPT, **lines):
    disk = pool.small_disk(megabytes=32)
    work = kind(pool, disk.job_dir, script, *options, nodes=nodes, gated=True, **lines)
    work.wait_until_written()
    disk.fill(leave=1500000)
    work.finish()
    work.wait_for_log("No space left on device")
    work.job.hold()
    work.job.wait_until(lambda: not work.job.processes(), what="the nodes to leave")
    disk.free()
    return work


def release_without_host(pool, work, node):
    """Give that node's host to another job first, which is returned."""
    host = work.job.host_of(node)
    if isinstance(work, GroupWork):
        other = occupy(pool, host)
    else:
        lines = {"executable": "/bin/sleep", "requirements": f'Machine == "{host}"'}
        other = pool.submit(pool.workdir(), [600], nodes=1, spread=False, **lines)
    other.slot_of(0)
    work.job.release()
    return other


def await_return(work):
    """Returns what `why` then says."""
    work.wait_for_log(RETURNED)
    work.job.wait_until(lambda: work.job.attribute("JobStatus") == "1")
    return ask(work.job, "why")


def slow_to_kill(make_pool, **shape):
    return make_pool(**{"slots": 1, **shape}, cpus=1, config="KILLING_TIMEOUT = 10")


@pytest.mark.both_suites
@pytest.mark.parametrize(
    ("kind", "nodes", "partitionable"), [(Work, 2, False), (Work, 2, True), (GroupWork, 1, False)]
)
def test_it_waits_for_its_slots_although_others_are_free(make_pool, kind, nodes, partitionable):
    pool = slow_to_kill(make_pool, partitionable=partitionable)
    work = held_in_delivery(pool, kind, nodes, **{"spread": False} if kind is Work else {})
    other = release_without_host(pool, work, nodes - 1)
    assert other.host_of(0) in await_return(work)["text"]
    # A later job that starts shows that HTCondor has had its chance to start ours elsewhere.
    later = occupy(pool, min({*pool.execute_hosts} - {other.host_of(0)}))
    later.slot_of(0)
    later.remove()
    other.remove()
    assert (work.job.wait().exit_code, work.runs) == (0, 1)
    work.assert_whole()
    assert [(e["attempt"], e["computed_in"]) for e in work.recorded("resumed")] == [(3, 1)]
    assert RETURNED in ask(work.job, "why")["restarts"][1]["cause"]
    assert pool.kept_copies() == []


def test_a_return_uses_up_no_retry(make_pool):
    pool = slow_to_kill(make_pool)
    work = held_in_delivery(pool, script=f"{SCRIPT}; code=4", spread=False, max_retries=1)
    other = release_without_host(pool, work, 1)
    await_return(work)
    other.remove()
    assert (work.job.wait().exit_code, work.runs) == (4, 2)
    assert [(e["attempt"], e["computed_in"]) for e in work.recorded("resumed")] == [(3, 1)]


def test_the_command_that_why_gives_ends_the_wait(make_pool):
    pool = slow_to_kill(make_pool)
    work = held_in_delivery(pool, spread=False)
    release_without_host(pool, work, 1)
    pool.as_user(*re.search("`(condor_qedit.*?)`", await_return(work)["next_step"])[1].split())
    assert "must run again" in work.assert_delivered(runs=2, starts=3).stderr


def test_a_hold_that_outlasts_the_wait_starts_it_afresh(make_pool):
    pool = slow_to_kill(make_pool)
    work = held_in_delivery(pool, GroupWork, 1)
    other = release_without_host(pool, work, 0)
    await_return(work)
    work.job.hold()
    pool.as_user("condor_qedit", work.job.id, "CondorMpiOldSlotsUntil", 1)
    work.job.release()
    work.job.wait_until(lambda: work.log.count(RETURNED) == 2)
    other.remove()
    work.assert_done()


def test_any_slots_will_do_if_the_kept_copies_are_shared(make_pool):
    pool = slow_to_kill(make_pool)
    work = held_in_delivery(pool, Work, 2, "--keep-dir", pool.shared_dir(), spread=False)
    release_without_host(pool, work, 1)
    work.assert_delivered(starts=2)
