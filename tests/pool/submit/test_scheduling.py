"""`submit`'s jobs on a busy pool, whose schedd has HTCondor's own timers."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until
from support.jobs import events
from support.jobs.common import FAST
from support.jobs.following import ask, ask_json, await_lines
from support.software.image import STABLE

DEFAULTS = "SCHEDD_INTERVAL = 300\nSCHEDD_MIN_INTERVAL = 5\nUNUSED_CLAIM_TIMEOUT = 600\n"
with_turns = pytest.mark.parametrize("suite", [STABLE])  # jobs take none on HTCondor 25


def submit(pool, job_dir, *words):
    done = pool.cli("submit", "--mpi-prefix", FAST.prefix, *words, cwd=job_dir)
    return pool.job(done.stdout.strip(), job_dir)


def queue(pool):
    return pool.as_user("condor_q", "-af", "JobBatchName").stdout.splitlines()


@pytest.mark.both_suites
def test_twenty_submits_at_once_all_end_with_their_results(make_pool):
    pool, hello = make_pool(config=DEFAULTS), FAST.build("tests/support/programs/hello.c")
    job_dir = pool.workdir()
    with ThreadPoolExecutor(20) as threads:
        jobs = list(threads.map(lambda _: submit(pool, job_dir, "-N", 2, hello), range(20)))
    for job in sorted(jobs, key=lambda job: job.cluster):
        result = job.wait()
        assert (result.exit_code, result.starts, result.stdout.count(" of 2")) == (0, 1, 2)
        assert "Stack dump" not in (pool.hosts["ap"].logs / "SchedLog").read_text()


def test_a_job_that_can_never_run_holds_up_no_other(pool, job_dir):
    never = submit(pool, job_dir, "--force", "-N", 2, "--requirements", "SlotID == 9", "true")
    assert submit(pool, job_dir, "-N", 2, "true").wait().exit_code == 0
    assert "is met by none" in ask(never, "why").stdout


@with_turns
def test_a_job_that_the_slots_own_policy_refuses_holds_up_no_other(make_pool):
    pool = make_pool(1, config='START = TARGET.JobBatchName =!= "refused"')
    submit(pool, pool.workdir(), "--name", "refused", "-N", 2, "true")
    assert submit(pool, pool.workdir(), "-N", 2, "true").wait().exit_code == 0


def test_a_small_job_overtakes_a_large_one_where_the_site_allows_that(make_pool):
    pool = make_pool(slots=1, config="DEDICATED_SCHEDULER_USE_FIFO = false")
    job_dir = pool.workdir()
    submit(pool, job_dir, "-N", 1, "sleep", 600).slot_of(0)
    submit(pool, job_dir, "-N", 3, "true")
    assert submit(pool, job_dir, "-N", 2, "true").wait().exit_code == 0


@with_turns
@pytest.mark.parametrize("cause", ["the companion is removed", "a colleague's job waits too"])
def test_jobs_stop_taking_turns(pool, job_dir, cause):
    submit(pool, job_dir, "-N", 6, "sleep", 600).slot_of(0)
    _, second = (submit(pool, job_dir, "-N", 6, "true") for _ in range(2))
    assert second.attribute("CurrentHosts") == "6"
    if "companion" in cause:
        pool.as_user("condor_rm", "-constraint", "JobUniverse == 7")
    else:
        pool.submit(pool.workdir("colleague"), ["true"], nodes=6, user="colleague")
        assert submit(pool, job_dir, "-N", 6, "true").attribute("CurrentHosts") == "0"
    second.wait_until(lambda: second.attribute("CurrentHosts") == "0")


@pytest.mark.both_suites
@pytest.mark.parametrize(("partitionable", "nodes"), [(True, 2), (False, 1)])
def test_a_job_does_not_wait_for_slots_that_are_only_kept(make_pool, partitionable, nodes):
    pool = make_pool(2, slots=1, partitionable=partitionable, config=DEFAULTS)
    job_dir = pool.workdir()
    assert submit(pool, job_dir, "-N", 2 + partitionable, "-c", 1, "true").wait().exit_code == 0
    never = submit(pool, job_dir, "--force", "-N", 1, "--requirements", "SlotID == 9", "true")
    job = submit(pool, job_dir, "-N", nodes, "-c", 2, "true")
    assert job.wait(150).exit_code == 0
    never.remove()
    wait_until(lambda: not queue(pool), what="the queue to be empty")


@pytest.mark.both_suites
@pytest.mark.parametrize("nodes", [2, 3])
def test_a_host_that_caused_a_restart_is_avoided_if_the_others_are_enough(make_pool, nodes):
    pool = make_pool(slots=1, config="SCHEDD_MIN_INTERVAL = 5")
    job = submit(pool, pool.workdir(), "-N", nodes, "sh", "-c", "echo up; exec sleep 600")
    await_lines(job, nodes)
    failing = job.host_of(1)
    with pool.frozen("ap", process_of(pool, "condor_negotiat")):
        pool.kill(failing, job.starter_pid(1))
        job.wait_until(lambda: job.attribute("CondorMpiAvoidUntil") != "undefined")
        if job.attribute("JobStatus") == "2":  # HTCondor was quicker, with the slots that it kept
            await_lines(job, nodes, attempt=2)  # until the nodes run, an order to vacate is lost
            job.vacate()
        job.wait_until(lambda: job.attribute("JobStatus") == "1" or nodes == 3)
        said = ask(job, "why").stdout
        assert bool(re.search(f"it avoids {failing}", said)) == (nodes == 2), said
        before = job.starts
    job.wait_until(lambda: job.starts > before or (nodes == 3 and before > 1), what="a restart")
    job.wait_until(lambda: job.attribute("JobStatus") == "2")
    assert (f"@{failing}" in job.attribute("AllRemoteHosts")) == (nodes == 3)


def test_a_one_node_job_avoids_its_host_too_and_counts_one_restart(pool, job_dir):
    job = submit(pool, job_dir, "-N", 1, "sh", "-c", "echo up; exec sleep 600")
    await_lines(job, 1)
    pool.kill(failing := job.host_of(0), job.starter_pid(0))
    job.wait_until(lambda: job.attribute("CondorMpiAvoid") == failing)
    await_lines(job, 1, attempt=2)
    assert [restart["host"] for restart in ask_json(job, "why")["restarts"]] == [failing]


def test_a_host_that_keeps_finished_work_is_not_avoided(pool):
    disk = pool.small_disk(megabytes=16)
    job = submit(pool, disk.job_dir, "-N", 1, "sh", "-c", "head -c 20000000 /dev/urandom >big")
    job.wait_until(lambda: any("No space" in said.text for said in job.events(events.MESSAGE)))
    with pool.frozen("ap", process_of(pool, "condor_negotiat")):
        pool.kill(job.host_of(0), job.starter_pid(0))
        job.wait_until(lambda: any(one["host"] for one in ask_json(job, "why")["restarts"]))
        review = "condor_mpi.access.scheduling.review", pool.workdir(), "true", job.cluster
        pool.as_user("python3", "-m", *review)
        assert job.attribute("CondorMpiAvoid") == "undefined"


def process_of(pool, name):
    return next(process.pid for process in pool.processes("ap") if process.name == name)
