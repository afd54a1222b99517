"""What restarts a parallel job does not disturb a group. What does, restarts it as a whole."""

import contextlib
import ctypes
import os
import time

import pytest
from support.hosts.pool import LOG_OPENS
from support.jobs import events
from support.jobs.common import FAST
from support.jobs.groups import (
    NOT_DEDICATED,
    GroupWork,
    ask,
    await_empty_queue,
    gather_log,
    spool,
    start,
    statuses,
)
from support.waiting import wait_until

SAVES = """
    [ ! -e state.$N ] || { echo "resumed $(cat state.$N)"; produce r.$N 10; exit; }
    trap 'echo $N >state.$N; exit' TERM
"""


@pytest.fixture
def roomy_pool(make_pool):
    """After a reset, HTCondor 23.9 keeps a slot for ten minutes once its job has exited."""
    pool = make_pool(slots=2, config=NOT_DEDICATED)
    pool.remove_keep_dir()
    return pool


def reset(pool):
    pool.reset_connections()


def restart_schedd(pool):
    pool.crash_schedd()


@pytest.mark.both_suites
@pytest.mark.parametrize("fault", [reset, restart_schedd])
def test_the_program_runs_on_when_the_access_point_is_lost(roomy_pool, fault):
    pool, job_dir = roomy_pool, roomy_pool.workdir()
    script = "echo before $N; produce r.$N 100000; trap 'echo after $N' EXIT"
    work = GroupWork(pool, job_dir, script, gated=True, way="template")
    work.wait_until_written()
    fault(pool)
    work.finish()
    lines = work.assert_done().stdout.splitlines()
    assert sorted(lines) == [f"{word} {node}" for word in ("after", "before") for node in range(3)]
    assert ask(work.job, "why")["restarts"] == []


@pytest.mark.both_suites
def test_nothing_is_opened_on_the_access_point_while_the_program_runs(make_pool):
    """A reset during an `open` kills the starter, and the program with it."""
    pool = make_pool(2, config=f"{NOT_DEDICATED}\n{LOG_OPENS}")
    script = """
        echo >>$notes/ready.$N
        until [ -e $notes/speak ]; do sleep 0.05; done
        until [ -e $notes/go ]; do echo out; echo err >&2; sleep 0.2; done
        produce r.$N 10
    """
    work = GroupWork(pool, pool.workdir(), script, nodes=2, gated=True, way="template")

    def await_two_statements_of_usage():
        count = len(work.recorded("usage")) + 2
        work.job.wait_until(lambda: len(work.recorded("usage")) >= count)

    work.wait_until_written()
    ask(work.job, "status")  # only the first command opens the files that carry it
    before = pool.chirp_opens()
    (work.notes / "speak").touch()
    pool.reset_connections()
    await_two_statements_of_usage()
    ask(work.job, "status")
    assert before
    assert pool.chirp_opens() == before
    work.finish()
    work.assert_done()


@pytest.mark.parametrize(
    ("fault", "suite"),
    [(reset, "trixie"), (restart_schedd, "forky")],
)
def test_a_delivery_goes_on_when_the_access_point_is_lost(roomy_pool, fault, suite):
    pool, job_dir = roomy_pool, roomy_pool.workdir()
    work = GroupWork(pool, job_dir, "produce big.$N 40000000; echo $N", gated=True)
    work.wait_until_written()
    for host in pool.execute_hosts:
        slow = "root tbf rate 60mbit burst 64kb latency 50ms"
        pool.on(host, "tc", "qdisc", "add", "dev", "eth0", *slow.split())
    work.finish()

    def all_under_way():
        return sum(p.stat().st_size > 0 for p in work.record.rglob(".part-*")) == 3

    work.job.wait_until(all_under_way)
    fault(pool)
    assert sorted(work.assert_done().stdout.split()) == ["0", "1", "2"]


@pytest.mark.parametrize("node", [0, 1])
def test_small_files_outlive_a_starter_that_dies_while_it_opens_one(roomy_pool, node):
    """A reset does that to it, but only in the instant of an `open`."""
    pool = roomy_pool
    script = (
        "mkdir -m 700 own$N d$N; produce own$N/big 300000; seq 3000 | (cd d$N; split -l 1 -a 4)"
    )
    work = GroupWork(pool, pool.workdir(), script, nodes=2, gated=True, way="template")
    work.wait_until_written()
    host, starter = work.job.host_of(node), work.job.starter_pid(node)
    work.finish()
    wait_until(lambda: any(work.record.glob(f"staged/*/d{node}/x*")), 120)
    pool.kill(host, starter)
    work.assert_done()
    assert work.recorded("resumed")
    assert (work.job_dir / "own1").stat().st_mode & 0o777 == 0o700
    for folder in ("d0", "d1"):
        found = sorted(int(path.read_text()) for path in (work.job_dir / folder).iterdir())
        assert found == list(range(1, 3001))


def deliver_slowly(pool):
    """Returns once node 0 has staged all its files, and node 1 some."""
    script = "for n in $(seq 12); do produce r$n.$N 1000000; done"
    work = GroupWork(pool, pool.workdir(), script, nodes=2, gated=True)
    work.wait_until_written()
    host, starter = work.job.host_of(1), work.job.starter_pid(1)
    slow = "root tbf rate 20mbit burst 64kb latency 50ms"
    pool.on(host, "tc", "qdisc", "add", "dev", "eth0", *slow.split())
    work.finish()

    def staged(node):
        return len(list(work.record.glob(f"staged/*/r*.{node}")))

    wait_until(lambda: staged(0) == 12 and staged(1), 120)
    return work, lambda: pool.kill(host, starter)


def test_so_do_files_of_some_megabytes(roomy_pool):
    work, kill_starter = deliver_slowly(roomy_pool)
    kill_starter()
    work.assert_done()
    assert work.recorded("resumed")
    assert [path.stat().st_size for path in work.job_dir.glob("r*.?")] == [1000000] * 24
    assert not list(spool(work.job).glob("*.files*"))


def test_if_the_job_is_removed_then_recover_gets_them_and_clean_leaves_them(roomy_pool):
    pool, (work, kill_starter) = roomy_pool, deliver_slowly(roomy_pool)
    kill_starter()
    work.job.remove()
    await_empty_queue(work.job)
    assert "An archive of its smaller files" in ask(work.job, "why")["text"]
    pool.cli("clean", cwd=work.job_dir)
    pool.cli("recover", work.job.id)
    work.assert_whole()
    assert len(list(work.job_dir.glob("r*.?"))) == 24


def test_the_spare_copy_gives_way_on_a_disk_that_holds_the_output_only_once(pool):
    job_dir = pool.small_disk(32).job_dir
    script = "[ $N = 0 ] || for n in $(seq 10); do produce r$n 2000000; done"
    GroupWork(pool, job_dir, script, "--transfer-timeout", 60, nodes=2).assert_done()


def test_the_program_ends_while_the_cable_to_the_access_point_is_out(pool, job_dir):
    """For longer than --node-timeout. `benchmarks/groups.py` pulls it for two minutes."""
    pool.remove_keep_dir()
    work = GroupWork(pool, job_dir, "produce r.$N 9; echo $N", "--node-timeout", 15, gated=True)
    work.wait_until_written()
    with pool.cable_pulled("ap"):
        work.finish()
        time.sleep(25)  # the length of the fault
    assert sorted(work.assert_done().stdout.split()) == ["0", "1", "2"]


@pytest.mark.both_suites
@pytest.mark.parametrize("node", [0, 2])
def test_after_an_eviction_all_save_and_go_on_from_there(pool, job_dir, node):
    work = GroupWork(pool, job_dir, SAVES, "--checkpoint", "state.*", gated=True, way="template")
    work.wait_until_written()
    host = work.job.host_of(node)
    pool.evict(work.job, node)
    result = work.assert_done(runs=2)
    assert sorted(result.stdout.splitlines()) == ["resumed 0", "resumed 1", "resumed 2"]
    [restart] = ask(work.job, "why")["restarts"]
    assert (restart["host"], restart["node"]) == (host, node)


@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize("victim", ["wrapper_pid", "starter_pid"])
def test_a_member_that_is_killed_restarts_the_group(pool, job_dir, node, victim):
    script = "produce r.$N 10; [ $CONDOR_MPI_ATTEMPT = 1 ] || exit 0"
    work = GroupWork(pool, job_dir, script, gated=True)
    work.wait_until_written()
    pool.kill(work.job.host_of(node), getattr(work.job, victim)(node))
    work.assert_done(runs=2)
    assert len(ask(work.job, "why")["restarts"]) == 1


def test_evictions_count_toward_max_restarts(pool, job_dir):
    work = GroupWork(pool, job_dir, "produce r.$N 10", "--max-restarts", 1, gated=True)
    for run in (1, 2):
        work.wait_until_written(run)
        pool.evict(work.job, 1)
    result = work.job.wait()
    assert (result.exit_code, work.runs) == (125, 2)
    assert "restarted 2 times without getting any further" in result.stderr
    await_empty_queue(work.job)


def test_why_names_a_restart_that_left_nothing_in_the_run_record(roomy_pool):
    work = GroupWork(roomy_pool, roomy_pool.workdir(), "produce r.$N 10", gated=True)
    work.wait_until_written()
    roomy_pool.kill_shadows()
    work.wait_until_written(2)
    work.finish()
    work.assert_done(runs=2)
    record = work.record / "events.jsonl"
    lines = record.read_text().splitlines(keepends=True)
    record.write_text("".join(line for line in lines if '"attempt": 2' in line))
    [restart] = ask(work.job, "why")["restarts"]
    assert (restart["attempt"], "access point" in restart["cause"]) == (1, True)


def test_hosts_that_cannot_reach_each_other_end_the_job(pool, job_dir):
    with contextlib.ExitStack() as stack:
        for host in pool.execute_hosts:
            stack.enter_context(pool.firewall(host, "ip saddr != 10.77.0.1 reject"))
        job = start(pool, job_dir, ["--rendezvous-timeout", 15, "true"])
        result = job.wait()
    assert (result.exit_code, result.starts) == (125, 1)
    assert "cannot reach node 0" in result.stderr
    await_empty_queue(job)


def test_a_host_without_chirp_holds_the_group_and_the_probe_names_it(make_pool):
    pool = make_pool(slots=1, config=NOT_DEDICATED, host_config={"ep2": "ENABLE_CHIRP_IO = false"})
    job = start(pool, job_dir := pool.workdir(), ["true"], way="template")
    wait_until(lambda: statuses(job) == ["5"] * 3, 90, "the hold")
    assert "a member could not start" in ask(job, "why")["text"]
    assert "chirp service is switched off" in "".join(
        path.read_text() for path in job_dir.glob("job-*.err*")
    )
    job.remove()
    said = pool.cli("doctor", "--probe", "--mpi-prefix", FAST.prefix, cwd=job_dir, check=False)
    assert said.returncode == 1
    assert "a group cannot run with these hosts; see the problems above. [ep2]" in said.stdout


def test_a_member_that_is_killed_before_it_has_checked_in_starts_again(pool, job_dir):
    python = pool.shared_dir() / "python"
    once = f'case "$*" in *utf8*) mkdir {python}.killed && kill -9 $$; esac'
    python.write_text(f'#!/bin/sh\n{once}\nexec python3 "$@"\n')
    python.chmod(0o755)
    job = start(pool, job_dir, ["--python", python, "echo", "ran"])
    assert pool.cli("wait", job.id, check=False).returncode == 0
    assert (job.wait().stdout, python.with_suffix(".killed").exists()) == ("ran\n" * 3, True)
    await_empty_queue(job)


def test_a_colleague_can_neither_read_the_secret_nor_give_commands(pool, job_dir):
    for folder in (job_dir, job_dir / ".condor-mpi", job_dir / ".condor-mpi/spool"):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
    work = GroupWork(pool, job_dir, "produce r.$N 10", gated=True)
    work.wait_until_written()
    own = spool(work.job)
    assert pool.as_user("cat", own / "contact.try-1", user="colleague", check=False).returncode

    stop = '{"format": 1, "event": "stop", "id": "x", "grace": 0}'
    swap = f"mv {own} {own}.old; umask 0; mkdir {own}; echo '{stop}' >{own}/commands.1"
    pool.as_user("sh", "-ec", swap, user="colleague")
    commands = own / "commands.1"
    with opened(commands) as count:
        work.job.wait_until(lambda: count() >= 3, what="node 0 to look at the file")
    pool.as_user("sh", "-ec", f"rm -r {own}; mv {own}.old {own}", user="colleague")
    work.finish()
    work.assert_done()


@contextlib.contextmanager
def opened(path):
    """Gives a function that tells how often the file has been seen to be opened."""
    libc, seen = ctypes.CDLL(None), []
    descriptor = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(descriptor, bytes(path), 0x20) > 0

    def count():
        with contextlib.suppress(BlockingIOError):
            seen.append(os.read(descriptor, 4096))
        return len(seen)

    try:
        yield count
    finally:
        os.close(descriptor)


def test_a_folder_that_a_colleague_has_prepared_is_refused(pool, job_dir):
    job_dir.chmod(0o777)
    job = start(pool, job_dir, ["true"], way="template", hold="true")
    folder = job_dir / f".condor-mpi/spool/{job.id}-{job.attribute('QDate')}"
    pool.as_user("sh", "-ec", f"umask 0; mkdir -p {folder}", user="colleague")
    job.release()
    job.wait_for_event(events.HELD, "is someone else's")
    assert gather_log(job, "arrived") == []
