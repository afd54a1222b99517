"""Delivery waits out trouble at home and on the network, and says what it cannot overcome."""

import json
import os
import shutil
import stat
import time

from support.hosts.pool import LOG_OPENS
from support.jobs.stuck import restart, stuck_in_delivery
from support.jobs.work import Work

RESULTS = "produce results/r.$N 3000000; echo said $N"


def assert_said_once(result):
    assert sorted(result.stdout.splitlines()) == ["said 0", "said 1", "said 2"]


def test_full_disk_is_waited_out_and_the_older_result_stays_until_then(pool):
    disk = pool.small_disk(megabytes=32)
    (disk.job_dir / "results").mkdir()
    older = [disk.job_dir / f"results/r.{node}" for node in range(3)]
    for path in older:
        path.write_text("older")
    work = Work(pool, disk.job_dir, RESULTS, gated=True)
    work.wait_until_written()
    with disk.full(leave=1000000):
        work.finish()
        work.wait_for_log("No space left on device (results/r.")
        assert [path.read_text() for path in older] == ["older"] * 3
        assert any(path.stat().st_size for path in work.record.glob("staged/*/results/.part-*"))
    assert_said_once(work.assert_delivered())


def test_disk_too_full_for_stdout_is_waited_out(pool):
    disk = pool.small_disk()
    work = Work(pool, disk.job_dir, "produce empty.$N 0; seq 20000", nodes=1, gated=True)
    work.wait_until_written()
    with disk.full():
        work.finish()
        work.wait_for_log("No space left on device")
    assert work.assert_delivered().stdout.split() == [str(n + 1) for n in range(20000)]


def test_directory_that_is_unwritable_then_missing_then_replaced_is_waited_out(pool, job_dir):
    job_folder, away = job_dir / "job", job_dir / "away"
    pool.as_user("mkdir", job_folder)
    work = Work(pool, job_folder, RESULTS, gated=True, log=job_dir / "log")
    work.wait_until_written()
    job_folder.chmod(0o555)
    work.finish()
    work.wait_for_log("Permission denied (results")
    job_folder.rename(away)
    work.wait_for_log("No such file or directory (results")
    assert not job_folder.exists()
    pool.as_user("cp", "-r", "--no-preserve=mode", away, job_dir / "copy")
    shutil.rmtree(away)
    (job_dir / "copy").rename(job_folder)
    assert_said_once(work.assert_delivered())


def test_read_only_file_system_is_waited_out(pool):
    """Chirp has one code for this and for a quota."""
    disk = pool.small_disk(megabytes=32)
    work = Work(pool, disk.job_dir, RESULTS, gated=True)
    work.wait_until_written()
    pool.as_user("mkdir", "results", cwd=disk.job_dir)
    results = pool.inside(disk.job_dir / "results")
    with pool.read_only(results):
        work.finish()
        work.wait_for_log("Quota exceeded")
    assert_said_once(work.assert_delivered())


def test_cable_pulled_for_longer_than_the_node_timeout_is_waited_out(pool):
    disk = pool.small_disk(megabytes=32)
    work = Work(pool, disk.job_dir, RESULTS, "--node-timeout=4", gated=True)
    work.wait_until_written()
    disk.fill(leave=1000000)
    work.finish()
    work.wait_for_log("No space left on device (results/r.")
    with pool.cable_pulled(work.job.host_of(1)):
        disk.free()
        time.sleep(8)  # the length of the fault
        assert not work.job.ended
    assert_said_once(work.assert_delivered())
    assert any("it does not answer" in event["why"] for event in work.recorded("waiting"))
    assert work.recorded("node-lost") == []


def test_worker_that_lost_node_0_delivers_into_rescued(pool, job_dir):
    policy = {"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}
    work = Work(pool, job_dir, RESULTS, gated=True, **policy)
    work.wait_until_written()
    pool.kill(work.job.host_of(0), work.job.wrapper_pid(0))
    assert (work.job.wait().starts, work.runs) == (1, 1)
    for node in (1, 2):
        work.assert_whole(node, under=work.record / f"rescued/attempt-1/node-{node}")
        assert f"into .condor-mpi/{work.job.id}/rescued/attempt-1/node-{node}/" in work.log


def test_after_a_schedd_crash_files_travel_through_node_0(pool, job_dir):
    work = Work(pool, job_dir, RESULTS, gated=True)
    work.wait_until_written()
    pool.crash_schedd()
    work.finish()
    assert_said_once(work.assert_delivered())


def test_a_programs_first_words_open_nothing_on_the_access_point(make_pool):
    """A schedd crash during an `open` kills the starter, and the program with it."""
    pool = make_pool(2, config=LOG_OPENS)
    script = """
        echo >>$notes/ready.$N
        until [ -e $notes/speak ]; do sleep 0.05; done
        produce r.$N 10; echo out; echo err >&2
    """
    work = Work(pool, pool.workdir(), script, nodes=2, gated=True)
    work.wait_until_written()
    before = pool.chirp_opens()
    (work.notes / "speak").touch()
    work.job.wait_until(lambda: work.recorded("usage"))
    assert (work.record / "attempt-1.stdout").read_text() == "out\nout\n"
    assert before
    assert pool.chirp_opens() == before
    work.finish()
    work.assert_delivered()


def test_past_the_deadline_files_are_named_and_the_admin_recovers_the_kept_copies(make_pool):
    pool = make_pool(hosts=2, slot_users=True)
    job_dir, keep_dir = pool.workdir(), pool.local_dir()
    options = ["--keep-dir", keep_dir, "--transfer-timeout=6"]
    script = f"{RESULTS}; echo fine >fine.$N; ls -i results/r.$N >$notes/inode.$N"
    works = []
    for code in (0, 9):
        how = {"nodes": 2, "gated": True, "error": f"err.{code}.$(Node)"}
        works.append(work := Work(pool, job_dir, f"{script}; code={code}", *options, **how))
        work.wait_until_written()
        pool.as_user("mkdir", "-pm", "555", "staged/attempt-1/results", cwd=work.record)
    for work in works:
        work.finish()
    for work, code in zip(works, (125, 9)):
        result = work.job.wait()
        assert (result.exit_code, result.starts, work.runs) == (code, 1, 1)
        assert "2 files did not arrive within 6 s" in result.stderr
        assert "results/r.0, results/r.1" in result.stderr
        assert "Permission denied" in result.stderr
    assert work.results() == set()
    assert {path.name for path in work.record.glob("staged/*/fine.*")} == {"fine.0", "fine.1"}

    work = works[0]
    host, wrapper = work.job.host_of(1), shutil.copy(job_dir / "wrapper", pool.shared_dir())

    def kept(*words, **how):
        return pool.on(host, wrapper, "--kept", keep_dir, *words, **how)

    listed = json.loads(kept("--json").stdout)
    assert sorted(copy["owner"] for copy in listed) == ["slot1", "slot2"]
    [copy] = [copy["path"] for copy in listed if copy["job"] == work.job.id]
    assert f"{host}:{copy}" in work.job.error(0).decode()
    assert stat.S_IMODE(pool.path(host, copy).stat().st_mode) == 0o700
    inode = int((work.notes / "inode.1").read_text().split()[0])
    assert pool.path(host, f"{copy}/files/results/r.1").stat().st_ino == inode

    to = pool.shared_dir()
    refused = kept("--recover", work.job.id, "--to", to, user="nobody", check=False)
    assert refused.returncode == 125
    assert "Only root and the job's account" in refused.stderr
    kept("--recover", work.job.cluster, "--to", to)
    work.assert_whole(1, under=to / "attempt-1/node-1")

    os.utime(pool.path(host, copy), (0, time.time() - 15 * 86400))
    kept("--expire")
    assert len(json.loads(kept("--json").stdout)) == 1
    assert not pool.path(host, copy).exists()


def test_recover_names_files_of_one_name_that_never_arrived(pool):
    """They have a checksum before they travel, as they might be alike."""
    disk = pool.small_disk(megabytes=32)
    options = "--transfer-timeout=3"
    work = Work(pool, disk.job_dir, "produce log.txt 3000000", options, nodes=2, gated=True)
    work.wait_until_written()
    with disk.full(leave=1000000):
        work.finish()
        assert work.job.wait().exit_code == 125
    said = pool.cli("recover", work.job.id, cwd=disk.job_dir, check=False).stderr
    assert "2 files of attempt 1 never reached the access point: log.txt, log.txt.node-1" in said


def test_a_file_that_was_staged_before_a_restart_may_be_edited_once_it_is_delivered(pool):
    work, disk = stuck_in_delivery(pool, script=f"produce a.$N $((9 + N)); {RESULTS}")
    work.job.wait_until(lambda: list(work.record.glob("staged/attempt-1/a.*")))
    restart(pool, work)
    work.wait_for_log("attempt 1 had finished")
    disk.free()
    work.assert_delivered(starts=2)
    for node in range(3):
        (work.job_dir / f"a.{node}").write_text("edited")
    assert "is waiting" in pool.cli("recover", work.job.id, cwd=work.job_dir).stderr
