"""A job that is restarted while it delivers waits for the slots that can read its kept copies."""

import re

import pytest
from support.jobs.groups import GroupWork, ask, occupy
from support.jobs.work import Work

SCRIPT = "produce r.$N 3000000"


def held_in_delivery(pool, kind=Work, nodes=2, *options, **lines):
    disk = pool.small_disk(megabytes=32)
    work = kind(pool, disk.job_dir, SCRIPT, *options, nodes=nodes, gated=True, **lines)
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
    assert "for its slots there" in ask(work.job, "why")["text"]
    # A later job that starts shows that HTCondor has had its chance to start ours elsewhere.
    later = occupy(pool, min({*pool.execute_hosts} - {*map(work.job.host_of, range(nodes))}))
    later.slot_of(0)
    later.remove()
    other.remove()
    assert (work.job.wait().exit_code, work.runs) == (0, 1)
    work.assert_whole()
    assert work.job.attribute("CondorMpiOldSlotsAfter") == "0"


def test_the_command_that_why_gives_ends_the_wait(make_pool):
    pool = slow_to_kill(make_pool)
    work = held_in_delivery(pool, spread=False)
    release_without_host(pool, work, 1)
    pool.as_user(*re.search("`(condor_qedit.*?)`", ask(work.job, "why")["next_step"])[1].split())
    assert "must run again" in work.assert_delivered(runs=2, starts=2).stderr


def test_any_slots_will_do_if_the_kept_copies_are_shared(make_pool):
    pool = slow_to_kill(make_pool)
    work = held_in_delivery(pool, Work, 2, "--keep-dir", pool.shared_dir(), spread=False)
    release_without_host(pool, work, 1)
    work.assert_delivered(starts=2)
