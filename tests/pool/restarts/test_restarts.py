"""HTCondor can restart a job at any time; finished work is not computed again."""

import json
import os
import shutil

import pytest
from support.jobs import events
from support.jobs.stuck import RESULTS, restart, stuck_in_delivery
from support.jobs.work import Work, sha256


def assert_streams_whole(result):
    lines = [f"node {node} line {n + 1}" for node in range(3) for n in range(2000)]
    assert sorted(result.stdout.splitlines()) == sorted(lines)
    assert [result.stderr.count(f"complaint {node}\n") for node in range(3)] == [1, 1, 1]


@pytest.mark.both_suites
def test_reset_in_mid_delivery_does_not_run_the_program_again(pool):
    work, disk = stuck_in_delivery(pool)
    assert len(pool.kept_copies()) == 3
    wrapper = shutil.copy(disk.job_dir / "wrapper", pool.shared_dir())
    [listed] = json.loads(pool.on("ep1", wrapper, "--kept", "--json").stdout)
    assert (listed["job"], listed["owner"]) == (work.job.id, "nobody")
    restart(pool, work)
    work.wait_for_log("attempt 1 had finished")
    disk.free()
    assert_streams_whole(work.assert_delivered(starts=2))
    assert work.results() == {*work.written(), "results", "hollow", "link"}
    assert pool.kept_copies() == []
    assert [(e["attempt"], e["computed_in"]) for e in work.recorded("resumed")] == [(2, 1)]
    assert sorted(e["attempt"] for e in work.recorded("joined")) == [1, 1, 1, 2, 2, 2]


def test_hold_and_release_on_a_full_disk_keeps_the_result_and_its_exit_code(make_pool):
    pool = make_pool(config="KILLING_TIMEOUT = 10")
    keep_dir = pool.shared_dir()
    script = f"{RESULTS}\ncode=4"
    work, disk = stuck_in_delivery(pool, "--keep-dir", keep_dir, script=script)
    disk.fill()
    work.job.hold()
    work.job.wait_until(lambda: not work.job.processes(), what="the nodes to leave")
    disk.free()
    work.job.release()
    assert_streams_whole(work.assert_delivered(4, starts=2))
    assert list(keep_dir.iterdir()) == []


def test_restart_with_everything_at_home_needs_no_kept_copy(pool, job_dir):
    (job_dir / "logs").mkdir()
    work = Work(pool, job_dir, RESULTS, gated=True, output="logs/out.$(Node)")
    work.wait_until_written()
    (job_dir / "logs").chmod(0o555)
    work.finish()
    work.wait_for_log("Permission denied")
    (job_dir / "link").unlink()
    (job_dir / "link").symlink_to("older")  # as if its own had not arrived yet
    restart(pool, work)
    (job_dir / "logs").chmod(0o755)
    assert_streams_whole(work.assert_delivered(starts=2))
    assert os.readlink(job_dir / "link") == "first.0"


def test_altered_kept_copy_is_not_delivered_and_the_log_says_why_the_program_runs_again(pool):
    keep_dir = pool.shared_dir()
    work, disk = stuck_in_delivery(pool, "--keep-dir", keep_dir)
    first = work.written()
    home_already = {name for name in first if (disk.job_dir / name).exists()}
    [kept] = keep_dir.glob("*/files/results/r.1")
    kept.write_bytes(bytes(3000000))
    restart(pool, work)
    disk.free()
    said = work.assert_delivered(runs=2, starts=2).stderr
    assert "must run again" in work.log
    assert "results/r.1" in said
    assert str(kept.parents[2]) in said
    for name in home_already:
        assert sha256(disk.job_dir / f"{name}.attempt-1") == first[name]
    assert list(keep_dir.iterdir()) != []


def test_attempt_beyond_max_restarts_does_not_run_the_program(pool, job_dir):
    work = Work(pool, job_dir, "", "--max-restarts=1", nodes=2, gated=True)
    for run in (1, 2):
        work.wait_until_written(run)
        restart(pool, work)
    result = work.job.wait()
    assert (result.exit_code, result.starts, work.runs) == (125, 3, 2)
    assert "restarted 2 times without getting any further (--max-restarts 1)" in result.stderr


def test_rerun_that_the_user_asked_for_runs_the_program(pool, job_dir):
    script = "produce r.$N 10; [ $(wc -l <$notes/runs.$N) = 2 ] || code=1"
    work = Work(pool, job_dir, script, "--max-restarts=0", nodes=1, max_retries=1)
    work.assert_delivered(runs=2, starts=2)
    assert work.results() == {"r.0", "r.0.attempt-1"}
    assert len(work.job.events(events.EVICTED)) == 1


def test_keep_dir_that_would_vanish_or_cannot_be_written_is_refused(pool):
    reasons = {"/tmp/keep": "would vanish with the job", "/usr": "install -d -m 1777"}
    works = [Work(pool, pool.workdir(), "", "--keep-dir", path, nodes=1) for path in reasons]
    for work, reason in zip(works, reasons.values()):
        result = work.job.wait()
        assert (result.exit_code, result.starts, work.runs) == (125, 1, 0)
        assert reason in result.stderr


def test_a_job_that_on_exit_hold_has_held_runs_again_on_release(pool, job_dir):
    marks = pool.shared_dir()
    once = ["sh", "-c", f"! mkdir {marks}/first 2>/dev/null"]
    lines = {"options": ["--per-node"], "on_exit_hold": "ExitCode =!= 0"}
    job = pool.submit(job_dir, once, nodes=1, **lines)
    job.wait_for_event(events.HELD)
    job.release()
    job.wait_for_event(events.RELEASED)
    assert job.wait().exit_code == 0
