"""`condor-mpi why` names the cause, and the host where there is one."""

import json
import re
import subprocess
import time

import pytest
from support import wait_until
from support.jobs import events
from support.jobs.common import WAIT_FOR_ALL
from support.jobs.following import ask, ask_json, await_lines, record, recorded, submit
from support.software.image import TESTING

from condor_mpi.model.files.lines import encode_line
from condor_mpi.model.outcome import WAITING


@pytest.mark.both_suites
def test_each_restart_has_its_cause_and_a_killed_starter_its_host(pool, job_dir):
    job = submit(pool, job_dir, "echo up; exec sleep 600", **WAIT_FOR_ALL)
    await_lines(job, 6)
    victim = job.host_of(1)
    pool.kill(victim, job.starter_pid(1))
    await_lines(job, 6, attempt=2)
    assert victim not in job.events(events.SHADOW_EXCEPTION)[0].text
    job.vacate()
    await_lines(job, 6, attempt=3)
    job.hold()
    job.wait_for_event(events.HELD)

    why = ask_json(job, "why")
    assert why["reason"] == "held" and "condor_hold" in why["text"]
    assert why["next_step"] == f"`condor_release {job.cluster}`."
    killed, vacated = why["restarts"]
    assert (killed["attempt"], killed["host"], killed["node"]) == (1, victim, 1)
    assert abs(killed["time"] - job.events(events.SHADOW_EXCEPTION)[0].time) <= 1
    assert (vacated["attempt"], vacated["host"]) == (2, None)
    assert "condor_vacate_job" in vacated["cause"]
    assert ask_json(job, "report")["attempts"][0]["failure"]["host"] == victim
    for zone in ("IST-5:30", "PST8"):  # the log has the access point's local time, and no zone
        assert json.loads(ask(job, "why", "--json", env={"TZ": zone}).stdout) == why

    # Now and then node 0 records its end before HTCondor notices that the starter has gone.
    with open(job_dir / ".condor-mpi" / job.id / "events.jsonl", "ab") as record:
        fields = {"attempt": 1, "time": killed["time"]}
        record.write(encode_line("ended", exit_code=125, complaints=[], requeue=False, **fields))
    (job_dir / "log").unlink()
    said = ask(job, "why").stdout
    assert f"on {victim}, HTCondor's starter for node 1 was killed by SIGKILL." in said
    assert "back to the queue 2 times" in said


def test_restarts_before_node_0_has_a_record_are_explained_too(pool, job_dir):
    (job_dir / "slow").write_text("#!/bin/sh\nexec sleep 600\n")
    (job_dir / "slow").chmod(0o755)
    job = pool.submit(job_dir, executable="slow", **WAIT_FOR_ALL)

    def await_run(number):
        job.wait_until(lambda: len(job.events(events.NODE_STARTED)) == 3 * number)

    await_run(1)
    victim = job.host_of(2)
    pool.kill(victim, job.starter_pid(2))
    await_run(2)
    [shadow] = (p for p in pool.processes("ap") if p.name == "condor_shadow")
    pool.kill("ap", shadow.pid)
    await_run(3)

    starter, shadow = ask_json(job, "why")["restarts"]
    assert (starter["host"], starter["node"]) == (victim, 2) and "SIGKILL" in starter["cause"]
    assert shadow["host"] is None and "access point" in shadow["cause"]
    (job_dir / "log").unlink()
    assert "no log says why" in ask(job, "why").stdout


def test_a_release_before_the_nodes_have_left_is_warned_of_and_explained(pool, job_dir):
    gate = pool.shared_dir()
    script = f"trap '' TERM; echo up; until [ -e {gate}/go ]; do sleep 0.05; done"
    job = submit(pool, job_dir, script, nodes=2, cpus=1, options=["--grace", "22"])
    await_lines(job, 2)
    job.hold()
    assert "HTCondor removes" in ask_json(job, "why")["next_step"]
    wait_until(lambda: time.time() > int(job.attribute("ShadowBday")) + 1)
    pool.as_user("condor_release", job.cluster)
    why = ask_json(job, "why")
    assert (f"`condor_hold {job.cluster}`" in why["next_step"], why["restarts"]) == (True, [])
    (gate / "go").touch()
    job.wait_for_event(events.ABORTED)
    for command in ("wait", "why"):
        done = ask(job, command, check=False)
        assert "released from a hold before its nodes had left" in done.stdout + done.stderr


@pytest.mark.both_suites
def test_a_job_that_htcondor_removes_as_its_slot_stays_busy_is_explained(pool, job_dir):
    job = submit(pool, job_dir, "echo up; exec sleep 600", nodes=2, cpus=1)
    await_lines(job, 2)
    with pool.frozen(job.host_of(0), job.starter_pid(0)):
        pool.kill_shadows()
        job.wait_for_event(events.ABORTED)
    for command in ("wait", "why"):
        done = ask(job, command, check=False)
        assert "by HTCondor, before node 0 could start" in done.stdout + done.stderr
    assert "--resume-from" in done.stdout


def test_job_that_loops_before_its_wrapper_starts_is_explained(pool, job_dir):
    (job_dir / "in.dat").touch()
    job = submit(pool, job_dir, "true", nodes=1, transfer_input_files="in.dat", hold="true")
    (job_dir / "in.dat").unlink()
    job.release()
    job.wait_for_event(events.EVICTED)
    why = ask_json(job, "why")
    first = why["restarts"][0]
    assert "in.dat" in first["cause"] and first["attempt"] is None
    assert first["host"] in pool.execute_hosts
    assert f"condor-mpi rm {job.id}" in why["next_step"]


def test_idle_jobs_are_told_apart(pool, job_dir):
    running = submit(pool, job_dir, "echo up; exec sleep 600", nodes=1)
    await_lines(running, 2)
    too_fat = submit(pool, job_dir, "true", nodes=1, request_memory="100G")
    first = submit(pool, job_dir, "true", nodes=6)
    behind = submit(pool, job_dir, "true", nodes=1)

    whys = [ask_json(job, "why") for job in (too_fat, first, behind)]
    assert [why["reason"] for why in whys] == ["cannot-run", "waiting", "blocked"]
    assert "100 GiB of memory" in whys[0]["text"] and "2 GiB" in whys[0]["next_step"]
    assert f"Running now: {running.id} (submitter, 1 node)" in whys[1]["text"]
    assert f"behind job {first.id} (submitter, 6 nodes)" in whys[2]["text"]
    first.remove()
    assert behind.wait().exit_code == 0  # so the job that cannot fit really blocks nothing


def test_slots_that_name_another_scheduler_are_named(make_pool):
    pool = make_pool(hosts=1, host_config={"ep1": 'DedicatedScheduler = "DedicatedScheduler@far"'})
    job = submit(pool, pool.workdir(), "true", nodes=1)
    said = ask(job, "why").stdout
    assert '"DedicatedScheduler@far"' in said and '"DedicatedScheduler@ap"' in said


def test_pool_with_no_dedicated_slots_says_so_and_still_runs_one_node(make_pool):
    plain = "DedicatedScheduler =\nSTARTD_ATTRS =\nRANK = 0"
    pool = make_pool(hosts=1, host_config={"ep1": plain})
    job_dir = pool.workdir()
    why = ask_json(submit(pool, job_dir, "true", nodes=1), "why")
    assert why["reason"] == "cannot-run" and "no dedicated slots" in why["text"]
    assert "condor-mpi doctor" in why["next_step"]
    done = pool.cli("submit", "-N", 1, "--wait", "echo", "hi", cwd=job_dir)
    assert done.stdout == "hi\n" and "Note:" not in done.stderr
    assert "completed" in pool.cli("status", cwd=job_dir).stdout


def test_run_that_was_killed_outright_is_not_shown_as_running(pool, job_dir):
    words = "condor-mpi", "run", "--per-node", "sh", "-c", "touch up; exec sleep 600"
    line = pool.command("ap", *words, user="submitter", cwd=job_dir, env={"VICTIM": "1"})
    with subprocess.Popen(line) as run:
        try:
            [events_file] = wait_until(lambda: list(job_dir.glob(".condor-mpi/*/events.jsonl")), 60)
            wait_until(
                lambda: (job_dir / "up").exists() and '"joined"' in events_file.read_text(), 60
            )
            assert "running" in pool.cli("status", cwd=job_dir).stdout
        finally:
            ours = [p.pid for p in pool.processes("ap") if p.environ.get("VICTIM")]
            for how in ("-STOP", "-KILL"):  # so that none can tidy up after another
                pool.on("ap", "kill", how, *ours, check=False)
            run.kill()  # nsenter stops when its child does
    assert "before it could record its end" in pool.cli("why", events_file).stdout


def test_delivery_that_is_held_up_says_by_what(pool):
    disk = pool.small_disk(8)
    job = submit(pool, disk.job_dir, "head -c 20M /dev/zero > big", nodes=1, options=["-n", "1"])
    job.wait_until(lambda: job.events(events.MESSAGE) or recorded(job, "waiting"))
    why = ask_json(job, "why")
    assert why["reason"] == "delivering" and "No space left on device" in why["text"]
    assert "--transfer-timeout" in why["next_step"]


def test_a_disk_that_is_too_full_for_the_run_record_is_named_from_the_jobs_log(pool):
    disk, gate = pool.small_disk(8), pool.shared_dir()
    script = f"until [ -e {gate}/go ]; do sleep 0.05; done; echo >result"
    job = submit(pool, disk.job_dir, script, nodes=1, options=["-n", "1"])
    job.wait_until(lambda: recorded(job, "layout"))
    with open(record(job) / "events.jsonl", "ab") as file:
        file.write(b"\n" * (-file.tell() % 4096))  # to the end of its last block
    disk.fill()
    (gate / "go").touch()
    job.wait_for_event(events.MESSAGE, "waiting")
    job.wait_until(lambda: "No space left" in ask_json(job, "why")["text"], 20)
    assert "No space left" in ask(job, "why", env={"TZ": "JST-9"}).stdout


def test_what_held_up_an_earlier_run_is_not_told_of_this_one(pool, job_dir):
    (job_dir / "hook").write_text("#!/bin/sh\nexec sleep 600\n")
    job = pool.submit(job_dir, nodes=2, executable="hook")
    job.slot_of(0)
    began = int(job.attribute("JobCurrentStartDate"))

    def why_after_a_message(at):
        time_ = time.strftime("%F %T", time.gmtime(at))
        with open(job_dir / "log", "a") as log:
            log.write(
                f"008 ({job.cluster}.000.000) {time_} condor-mpi: {WAITING}a full disk\n...\n"
            )
        return ask(job, "why").stdout

    assert "a full disk" not in why_after_a_message(began - 1)
    assert "a full disk" in why_after_a_message(began)


def test_one_node_job_is_told_of_slots_that_are_kept_for_parallel_jobs(make_pool):
    pool = make_pool(hosts=1, slots=1, config="UNUSED_CLAIM_TIMEOUT = 600")
    job_dir = pool.workdir()
    submit(pool, job_dir, "true", nodes=1).wait()
    job = pool.job(pool.cli("submit", "-N", 1, "true", cwd=job_dir).stdout.strip(), job_dir)
    job.wait_until(lambda: "1 idle slot cannot take it yet" in ask(job, "why").stdout)


@pytest.mark.both_suites
def test_a_killed_starter_has_its_host_under_the_default_policy_too(pool, job_dir):
    job = submit(pool, job_dir, "echo up; exec sleep 600")
    await_lines(job, 6)
    pool.kill(victim := job.host_of(1), job.starter_pid(1))
    await_lines(job, 6, attempt=2)
    [restart] = ask_json(job, "why")["restarts"]
    assert (restart["host"], restart["node"]) == (victim, 1), restart


@pytest.mark.both_suites
def test_a_removal_is_no_restart(pool, job_dir):
    job = submit(pool, job_dir, "echo up; exec sleep 600", nodes=2, cpus=1)
    await_lines(job, 2)
    job.remove()
    job.wait_for_event(events.ABORTED)
    why = ask_json(job, "why")
    assert (why["reason"], why["restarts"]) == ("removed", [])


@pytest.mark.parametrize(
    ("subcode", "reason", "request_"),
    [
        (102, "Job has gone over cgroup memory limit of 128 megabytes.", "RequestMemory"),
        (104, "Job has exceeded request_disk (1.00 GB).", "RequestDisk"),
        (0, "Job has exceeded request_disk (1.00 GB).", "RequestDisk"),  # as in 23.9
    ],
)
def test_a_hold_for_too_much_of_a_resource_names_its_request(
    pool, job_dir, subcode, reason, request_
):
    job = submit(pool, job_dir, "true", nodes=1, hold="true")
    edits = "HoldReasonCode", 34, "HoldReasonSubCode", subcode, "HoldReason", f'"{reason}"'
    pool.as_user("condor_qedit", job.cluster, *edits)
    assert f"raise {request_} " in ask_json(job, "why")["next_step"]


def test_a_job_in_another_spool_can_be_stopped_without_its_record(make_pool):
    pool = make_pool(1, config='ALTERNATE_JOB_SPOOL = strcat("/scratch/", Owner)')
    pool.on("ap", "install", "-d", "-o", "condor", "-g", "condor", "/scratch/submitter")
    job = submit(pool, pool.workdir(), "echo up; exec sleep 600", nodes=1)
    await_lines(job, 2)
    record(job).rename(job.job_dir / "aside")
    ask(job, "stop")
    assert job.wait().exit_code == 143


def test_a_parallel_job_is_told_how_long_smaller_slots_are_still_kept(make_pool):
    pool = make_pool(1, partitionable=True, config="UNUSED_CLAIM_TIMEOUT = 600")
    submit(pool, pool.workdir(), "true", nodes=1, cpus=1).wait()
    job = submit(pool, pool.workdir(), "true", nodes=1, cpus=2)
    job.wait_until(lambda: "1 idle slot cannot take it yet" in ask(job, "why").stdout)
    assert re.search(r"for up to (10|[6-9])[.\d]* min more", ask(job, "why").stdout)
    assert "UNUSED_CLAIM_TIMEOUT = 30" in pool.cli("doctor", check=False).stdout


@pytest.mark.both_suites
def test_an_idle_job_whose_directory_was_renamed_is_told_so(pool, job_dir):
    job = submit(pool, job_dir, "true", nodes=1, hold="true")
    job_dir.rename(moved := job_dir.with_name(f"{job_dir.name}-moved"))
    # HTCondor may hold it again at any moment after the release.
    assert f"its directory {job_dir} is no longer there" in pool.cli("why", job.id).stdout
    job.release()
    why = json.loads(pool.cli("why", job.id, "--json", cwd=moved).stdout)
    gone = f"executable {job_dir}/wrapper" if pool.suite == TESTING else f"directory {job_dir}"
    assert f"its {gone} is no longer there" in why["text"]


def test_so_is_a_running_job(pool, job_dir):
    job = submit(pool, job_dir, "echo up; exec sleep 600", nodes=1, cpus=1)
    await_lines(job, 1)
    job_dir.rename(moved := job_dir.with_name(f"{job_dir.name}-moved"))
    assert "is no longer there" in pool.cli("why", job.id, cwd=moved).stdout


def test_a_job_that_scheduling_groups_keep_idle_is_told_so(make_pool):
    name = "ParallelSchedulingGroup"
    groups = f'{name} = "$(HOSTNAME)"\nSTARTD_ATTRS = $(STARTD_ATTRS) {name}'
    pool, grouped = make_pool(2, config=groups), {"+WantParallelSchedulingGroups": "true"}
    busy = submit(pool, pool.workdir(), "echo up; exec sleep 600", nodes=2)
    await_lines(busy, 4)
    for nodes, reason, said in (
        (2, "waiting", "in one ParallelSchedulingGroup"),
        (3, "cannot-run", "room for 2 in one scheduling group"),
    ):
        job = submit(pool, pool.workdir(), "true", nodes=nodes, spread=False, **grouped)
        why = ask_json(job, "why")
        assert (why["reason"], said in why["text"]) == (reason, True), why
        job.remove()


@pytest.mark.parametrize("suite", [TESTING])
def test_a_job_that_a_restarted_schedd_overlooks_is_not_waited_for(pool, job_dir):
    old = submit(pool, job_dir, "true", nodes=2, hold="true")
    queued = int(old.attribute("QDate"))
    wait_until(lambda: time.time() > queued + 1, what="a later second")
    pool.crash_schedd()
    started = "condor_status", "-schedd", "-af", f"DaemonStartTime > {queued}"
    wait_until(lambda: "true" in pool.as_user(*started).stdout, what="the new schedd")
    old.release()
    assert submit(pool, pool.workdir(), "true", nodes=2).wait().exit_code == 0
    assert old.attribute("JobStatus") == "1"
    why = ask_json(old, "why")
    assert (why["reason"], "overlooks" in why["text"]) == ("cannot-run", True)
    done = pool.cli("wait", old.id, check=False)
    assert (done.returncode, "will never start" in done.stderr) == (125, True)
