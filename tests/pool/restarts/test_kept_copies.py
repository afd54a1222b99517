"""Output is kept until it is delivered, with no option, wherever that costs little."""

import os
import time

import pytest
from support.hosts.pool import KEEP_DIR
from support.jobs.stuck import RESULTS, restart, stuck_in_delivery
from support.jobs.work import Work, sha256


@pytest.mark.both_suites
def test_without_the_hosts_place_a_home_directory_spares_the_second_run(make_pool):
    pool = make_pool(shared_filesystem=True)
    pool.remove_keep_dir()
    home = pool.folder / "home/submitter"
    for host in pool.execute_hosts:
        pool.on(host, "usermod", "--home", home, "submitter")
    place = home / ".local/state/condor-mpi/kept"
    work, disk = stuck_in_delivery(pool)
    assert len(pool.cli("kept").stdout.splitlines()) == 3
    assert place.stat().st_mode & 0o077 == 0
    restart(pool, work)
    work.wait_for_log("attempt 1 had finished")
    disk.free()
    work.assert_delivered(starts=2)
    assert list(place.iterdir()) == []


def test_output_that_would_cost_much_to_copy_is_not_kept_and_the_rest_is(pool):
    pool.remove_keep_dir()
    for host in pool.execute_hosts:  # not on the sandboxes' file system
        pool.on(host, "install", "-d", "-m", "1777", KEEP_DIR)
    script = f"{RESULTS}\n[ $N != 1 ] || truncate -s 300M zeros"
    work, _ = stuck_in_delivery(pool, script=script)
    places = [pool.path(work.job.host_of(node), KEEP_DIR) for node in range(3)]
    assert [len(list(place.iterdir())) for place in places] == [1, 0, 1]
    work.job.wait_until(lambda: list(places[2].glob("*/files/results/r.2")), what="the copy")


def test_default_place_that_cannot_be_used_is_passed_over_in_silence(pool, job_dir):
    pool.remove_keep_dir("ep1", "ep2")
    pool.on("ep1", "install", "-d", "-m", "755", KEEP_DIR)
    pool.on("ep2", "mkdir", KEEP_DIR)
    pool.on("ep2", "mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", KEEP_DIR)
    pool.undo.callback(pool.on, "ep2", "umount", "--lazy", KEEP_DIR)
    expired = pool.path("ep3", "/scratch/kept/old-job.attempt-1.node-0.abc")
    expired.mkdir()
    os.chown(expired, 65534, 65534)
    os.utime(expired, (0, time.time() - 15 * 86400))
    assert Work(pool, job_dir, "produce r.$N 100000").assert_delivered().stderr == ""
    assert os.listdir(pool.path("ep2", KEEP_DIR)) == pool.kept_copies() == []


def test_nothing_is_copied_out_of_an_encrypted_sandbox(make_pool):
    # The starter of a test host dies when it is to encrypt. So this tells the job that it has: by
    # the job's ad on ep1, and by the site's setting on the others.
    pool = make_pool(config="USER_JOB_WRAPPER = /etc/condor/pretend")
    ad = "/tmp/job.ad"
    by_ad = (
        f"(cat $_CONDOR_JOB_AD; echo 'EncryptExecuteDirectory = true') >{ad}; _CONDOR_JOB_AD={ad}"
    )
    for host in pool.execute_hosts:
        how = by_ad if host == "ep1" else "export _CONDOR_ENCRYPT_EXECUTE_DIRECTORY=true"
        pool.path(host, "/etc/condor/pretend").write_text(f'#!/bin/sh\n{how}\nexec "$@"\n')
        pool.path(host, "/etc/condor/pretend").chmod(0o755)
    keep_dir = pool.shared_dir()
    work, disk = stuck_in_delivery(pool, "--keep-dir", keep_dir)
    assert list(keep_dir.iterdir()) == []
    disk.free()
    assert work.assert_delivered().stderr.count("the sandbox is encrypted") == 3


def finish_unheard(pool, script, job_dir=None):
    """The program ends while its shadow stands still, and then the shadow is lost."""
    work = Work(pool, job_dir or pool.workdir(), script, gated=True)
    work.wait_until_written()
    [shadow] = [process.pid for process in pool.processes("ap") if process.name == "condor_shadow"]
    with pool.frozen("ap", shadow):
        work.finish()
        work.job.wait_until(lambda: not any(p.name.startswith("hydra") for p in pool.processes()))
        pool.kill("ap", shadow)
    return work


@pytest.mark.both_suites
@pytest.mark.parametrize("files", ["produce r.$N 100000; produce log.txt 9 log.txt.node-$N", ":"])
def test_a_result_that_the_access_point_never_heard_of_is_not_computed_again(pool, files):
    last_words = "trap 'echo out $N; echo err $N >&2' EXIT"
    work = finish_unheard(pool, f"{files}; {last_words}")
    result = work.job.wait()
    assert (result.exit_code, work.runs, result.starts) == (0, 1, 2)
    assert sorted(result.stdout.splitlines()) == ["out 0", "out 1", "out 2"]
    assert [result.stderr.count(f"err {node}") for node in range(3)] == [1, 1, 1]
    if files != ":":
        (work.job_dir / "log.txt").rename(work.job_dir / "log.txt.node-0")
        work.assert_whole()
    assert pool.kept_copies() == []
    assert "exit code 0" in pool.cli("why", work.job.id, cwd=work.job_dir).stdout
    assert "out 2" in pool.cli("logs", work.job.id, cwd=work.job_dir).stdout


def test_output_is_not_named_without_a_look_at_the_jobs_directory(pool):
    job_dir, script = pool.workdir(), "[ $N != 1 ] || { echo new >link; echo new >locked; }"
    before = "echo old >target; ln -s target link; echo old >locked; chmod 444 locked"
    pool.as_user("sh", "-c", before, cwd=job_dir)
    work = finish_unheard(pool, script, job_dir)
    result = work.job.wait()
    assert (result.exit_code, work.runs, result.starts) == (0, 1, 2)
    texts = {name: (job_dir / name).read_text() for name in work.results()}
    assert texts == {
        "link": "new\n",
        "target": "new\n",
        "locked": "old\n",
        "locked.node-1": "new\n",
    }
    assert (job_dir / "link").is_symlink()


def kill_before_naming(pool, work, then=lambda: None):
    """Naming needs the access point, which stands still. Then node 0 is killed with no warning."""
    work.wait_until_written()
    job, [shadow] = work.job, [p.pid for p in pool.processes("ap") if p.name == "condor_shadow"]
    with pool.frozen("ap", shadow):
        work.finish()
        job.wait_until(lambda: any((copy / "result").exists() for copy in pool.kept_copies()))
        pool.kill(job.host_of(0), job.starter_pid(0))
        job.wait_until(lambda: not job.processes(0))
        then()


@pytest.mark.both_suites
@pytest.mark.parametrize("code", [0, 7])
def test_a_result_whose_files_had_no_names_yet_is_not_computed_again(pool, job_dir, code):
    script = f"""
        produce r.$N 100000; echo same >alike; echo new >link; [ $N != 1 ] || produce a 9 b
        printf $N$N | dd of=field bs=2 seek=$N conv=notrunc status=none
        trap 'echo out $N' EXIT; [ $N != 2 ] || code={code}
    """
    pool.as_user("sh", "-c", "echo old >target; ln -s target link", cwd=job_dir)
    work = Work(pool, job_dir, script, gated=True, transfer_output_remaps='"a=b"')

    def cut_a_rescue_short():
        half = f".condor-mpi/{work.job.id}/rescued/attempt-1/node-2/.part-{work.job.id}-half"
        pool.as_user("install", "-D", "/dev/null", half, cwd=job_dir)

    kill_before_naming(pool, work, then=cut_a_rescue_short)
    result = work.assert_delivered(code, starts=2)
    assert sorted(result.stdout.splitlines()) == ["out 0", "out 1", "out 2"]
    texts = {name: (job_dir / name).read_text() for name in ("alike", "field", "target")}
    assert texts == {"alike": "same\n", "field": "001122", "target": "new\n"}
    assert work.results() == {*texts, "link", "b", "r.0", "r.1", "r.2"}
    assert pool.kept_copies() == []


def test_such_a_result_outlasts_an_attempt_that_could_not_take_it(pool, job_dir):
    def hide():
        hidden.extend(path for copy in pool.kept_copies() for path in copy.glob("result"))
        hidden[0].rename(hidden[0].with_name("hidden"))
        written.update(work.written())
        (work.notes / "go").unlink()

    work, hidden, written = Work(pool, job_dir, "produce r.$N 100000", gated=True), [], {}
    kill_before_naming(pool, work, hide)
    work.wait_until_written(run=2)
    hidden[0].with_name("hidden").rename(hidden[0])
    pool.kill(work.job.host_of(0), work.job.starter_pid(0))
    result = work.job.wait()
    assert (result.exit_code, work.runs, result.starts) == (0, 2, 3)
    assert {name: sha256(job_dir / name) for name in written} == written
