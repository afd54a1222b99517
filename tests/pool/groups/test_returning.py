"""A group that restarts away from its kept copies goes back to them."""

import re

import pytest
from support.jobs.groups import NOT_DEDICATED, GroupWork, ask, gather_log, occupy, spool


def restart_elsewhere(pool, node, *options, way="submit", is_recorded=True, is_other_lost=False):
    """Lose a node of a finished group, and give its host to another job, which is returned too."""
    disk = pool.small_disk(megabytes=96)
    script = "produce r.$N 20000000; echo $N"
    work = GroupWork(pool, disk.job_dir, script, *options, nodes=2, gated=True, way=way)
    work.wait_until_written()
    host = work.job.host_of(node)
    other = occupy(pool, host)
    disk.fill(leave=1500000)
    work.finish()
    work.wait_for_log("No space left on device")
    ledger = spool(work.job) / "ledger"
    work.job.wait_until(lambda: '"final"' in ledger.read_text())
    if not is_recorded:  # as if the node were lost a moment earlier
        ledger.write_text(re.sub(r'.*"event": "(listed|final)".*\n', "", ledger.read_text()))
    pool.kill(host, work.job.starter_pid(node))
    other.slot_of(0)
    if is_other_lost:
        pool.kill(work.job.host_of(1 - node), work.job.starter_pid(1 - node))
    disk.free()
    work.wait_for_log("attempt 1 had finished, and its output is kept on")
    return work, other


@pytest.mark.both_suites
@pytest.mark.parametrize(
    ("node", "way", "is_recorded", "partitionable"),
    [(1, "template", True, False), (0, "submit", False, True)],
)
def test_it_waits_for_the_host_of_its_output(make_pool, node, way, is_recorded, partitionable):
    shape = {"cpus": 1, "partitionable": True} if partitionable else {"slots": 1}
    pool = make_pool(**shape, config=NOT_DEDICATED)
    options = "--max-restarts", 1, "--gather-timeout", 600
    work, other = restart_elsewhere(pool, node, *options, way=way, is_recorded=is_recorded)
    work.job.wait_until(lambda: "1 of its 2 members have a slot" in ask(work.job, "why")["text"])
    assert "After that it computes again" in ask(work.job, "why")["text"]
    other.remove()
    assert sorted(work.assert_done().stdout.split()) == ["0", "1"]
    assert [(e["attempt"], e["computed_in"]) for e in work.recorded("resumed")] == [(3, 1)]
    assert "its output is kept on" in ask(work.job, "why")["restarts"][1]["cause"]
    assert pool.kept_copies() == []


def test_by_default_even_a_short_programs_wait_outlasts_a_failed_try(pool):
    work, other = restart_elsewhere(pool, 1)
    work.job.wait_until(lambda: gather_log(work.job, "gave-up"), 120)
    back = len(gather_log(work.job, "arrived")) + 1
    work.job.wait_until(lambda: len(gather_log(work.job, "arrived")) >= back, 120)
    other.remove()
    work.assert_done()


def test_it_computes_again_if_the_host_does_not_come_free(pool):
    work, _ = restart_elsewhere(pool, 1, "--gather-timeout", 15)
    assert "must run again" in work.assert_done(runs=2).stderr
    assert len(gather_log(work.job, "returning")) == 1


def test_the_command_that_why_gives_ends_the_wait(pool):
    work, _ = restart_elsewhere(pool, 1, "--gather-timeout", 600)
    work.job.wait_until(lambda: len(gather_log(work.job, "arrived")) >= 5)
    step = work.job.wait_until(lambda: re.search("`(condor_qedit.*?)`", str(ask(work.job, "why"))))
    pool.as_user(*step[1].split())
    work.assert_done(runs=2)


def test_a_member_that_is_killed_while_it_waits_does_not_end_the_wait(make_pool):
    pool = make_pool(4, slots=1, config=NOT_DEDICATED)
    work, other = restart_elsewhere(pool, 0, "--gather-timeout", 600, is_other_lost=True)
    job = work.job
    [*_, waiting] = job.wait_until(lambda: gather_log(job, "arrived")[4:])
    host = waiting["slot"].partition("@")[2]
    second = occupy(pool, host)
    pool.as_user("condor_vacate_job", "-fast", f"{job.cluster}.{waiting['node']}")
    second.slot_of(0)
    job.wait_until(lambda: gather_log(job, "arrived")[5:])
    other.remove()
    second.remove()
    work.assert_done()
