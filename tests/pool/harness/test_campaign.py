"""A slice of the fault campaign, and each kind of failure that the whole campaign has found."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from support import MPIS, wait_until
from support.campaigns.faults import FAULTS, POOL, Case
from support.jobs import events
from support.jobs.common import FAST, WAIT_FOR_ALL, before_the_exit, start_gated

# The first seeds have one fault each. The long outages are left to the benchmark.
SEEDS = {fault: seed for seed, fault in enumerate(FAULTS) if not fault.startswith("long-")}
IMPATIENT = "--node-timeout", 12, "--grace", 3, "--rendezvous-timeout", 60


@pytest.mark.parametrize("seed", SEEDS.values(), ids=list(SEEDS))
def test_every_promise_is_kept_under_a_fault(pool, seed):
    case = Case(seed)
    assert case.run(pool, IMPATIENT, 120) == [], f"{case.title}: {case.outcome}\n{case.why}"


def _in_script(pool, job_dir, text, *options, **lines):
    """Submit a shell script that has `wrapper` beside it."""
    pool.cli("wrapper", *options, "-o", "wrapper", cwd=job_dir)
    (job_dir / "script").write_text(f"#!/bin/sh\n{text}\n")
    return pool.submit(job_dir, executable="script", transfer_input_files="wrapper", **lines)


def _gated(pool, job_dir, gate, text, *options, nodes, **lines):
    """Returns once all nodes have run `arrive`. In `text`, `hold` waits for `gate/go`."""
    functions = (
        f"arrive() {{ touch {gate}/here.$_CONDOR_PROCNO; }}\n"
        f"hold() {{ until [ -e {gate}/go ]; do sleep 0.05; done; }}\n"
    )
    job = _in_script(pool, job_dir, functions + text, *options, nodes=nodes, **lines)
    job.wait_until(lambda: len(list(gate.iterdir())) == nodes, what="all nodes")
    return job


def _held_back(pool, job_dir, gate, mpi, nodes_held, *options, nodes=3, **lines):
    """Submit a job in which some nodes start their wrapper only once `gate/go` exists."""
    text = f"arrive; case $_CONDOR_PROCNO in [{nodes_held}]) hold;; esac; exec sh wrapper true"
    options = ("--mpi-prefix", mpi.prefix, *options)
    return _gated(pool, job_dir, gate, text, *options, nodes=nodes, **lines)


def _has_published(job):
    return any(job.pool.path("ap", "/var/spool/condor").glob(f"{job.cluster}/**/contact.*"))


@pytest.mark.parametrize("pages", [0, 2, 3])  # no room for the scripts, the hosts, an agent's note
def test_a_node_whose_disk_fills_up_during_the_launch_says_so(pool, job_dir, pages):
    disks = {host: pool.small_scratch(host, 16) for host in pool.execute_hosts}
    job = _held_back(pool, job_dir, gate := pool.shared_dir(), MPIS["openmpi4"], "12")
    job.wait_until(lambda: _has_published(job), what="node 0")
    disks[job.host_of(0)].fill(leave=pages * 4096)
    (gate / "go").touch()
    assert job.wait().exit_code == 125
    why = pool.cli("why", job.id, cwd=job_dir).stdout
    assert "Less than 1 MiB was free in /scratch/" in why
    assert "request_disk" in why


@pytest.mark.parametrize("nodes_held", ["012", "0"])
def test_a_schedd_that_crashes_before_the_meeting_ends_the_job_with_the_reason(
    make_pool, nodes_held
):
    pool = make_pool(**POOL)
    job_dir, gate = pool.workdir(), pool.shared_dir()
    job = _held_back(pool, job_dir, gate, FAST, nodes_held, "--node-timeout", "3")
    pool.crash_schedd()
    (gate / "go").touch()
    assert job.wait().exit_code == 125
    assert "contact with the access point broke" in pool.cli("why", job.id, cwd=job_dir).stdout
    wait_until(lambda: not pool.surviving_processes())


def test_why_knows_what_a_wrapper_said_that_could_write_no_record(pool, job_dir):
    job = pool.submit(job_dir, ["true"], nodes=1, want_io_proxy="false", error="err")
    assert job.wait().exit_code == 125
    assert "chirp service is switched off" in pool.cli("why", job.id, cwd=job_dir).stdout
    later = pool.submit(job_dir, ["sh", "-c", "sleep 1; exit 7"], nodes=1, mpi=FAST, error="err")
    assert later.wait().exit_code == 7
    assert "code 7" not in pool.cli("why", job.id, cwd=job_dir).stdout


def test_a_shadow_that_dies_after_the_wrapper_has_ended_is_not_taken_for_a_rerun(pool, job_dir):
    gate = pool.shared_dir()
    text = f"sh wrapper --per-node true; ! mkdir {gate}/ended 2>/dev/null || exec sleep 600"
    job = _in_script(pool, job_dir, text, nodes=1)
    job.wait_until((gate / "ended").exists, what="the wrapper to end")
    pool.kill_shadows()
    result = job.wait()
    assert (result.exit_code, result.starts) == (0, 2)
    assert "access point" in pool.cli("why", job.id, cwd=job_dir).stdout


@pytest.mark.parametrize("victim", ["starter", "shadow"])
def test_a_restart_between_node_0s_exit_and_the_jobs_end_computes_nothing_again(
    pool, job_dir, victim
):
    """By then HTCondor has counted a completion."""
    gate = pool.shared_dir()
    text = (
        f"sh wrapper --per-node mktemp {gate}/run.XXXXXX\n"
        f"[ $_CONDOR_PROCNO = 0 ] || ! mkdir {gate}/ended 2>/dev/null || exec sleep 600"
    )
    job = _in_script(pool, job_dir, text, nodes=2, **WAIT_FOR_ALL)
    job.wait_until(lambda: (gate / "ended").exists() and job.attribute("NumJobCompletions") == "1")
    if victim == "shadow":
        pool.kill_shadows()
    else:
        pool.kill(job.host_of(1), job.starter_pid(1))
    result = job.wait()
    assert (result.exit_code, result.starts, len(list(gate.glob("run.*")))) == (0, 2, 2)
    assert "was run again" not in pool.cli("why", job.id, cwd=job_dir).stdout


def test_an_mpi_that_cannot_start_without_its_link_has_the_link_named(pool, job_dir):
    gate, mpi = pool.shared_dir(), MPIS["mpich"]
    wait = f"touch {gate}/$PMI_RANK; until [ -e {gate}/go ]; do sleep 0.05; done"
    hello = f"{mpi.build('tests/support/programs/hello.c')} >{gate}/said.$PMI_RANK"
    job = pool.submit(job_dir, ["sh", "-c", f"{wait}; exec {hello}"], nodes=2, cpus=1, mpi=mpi)
    job.wait_until(lambda: (gate / "0").exists() and (gate / "1").exists())
    with pool.cable_pulled(host := job.host_of(0)):
        (gate / "go").touch()
        wait_until(lambda: any("not available" in file.read_text() for file in gate.glob("said.*")))
    assert job.wait().exit_code not in (0, None)
    assert f"link eth0 of {host} went down" in pool.cli("why", job.id, cwd=job_dir).stdout


def _lingering(pool, job_dir):
    """A job whose script goes on after the wrapper, until `go` is touched."""
    gate, text = pool.shared_dir(), "sh wrapper --per-node true; arrive; hold"
    return _gated(pool, job_dir, gate, text, nodes=2, **WAIT_FOR_ALL), gate / "go"


def _hang_shadow(pool, job, go, command):
    """It takes a command that overtakes the starters' word that their nodes have exited."""
    shadows = (one for one in pool.processes("ap") if one.name == "condor_shadow")
    [shadow] = [one.pid for one in shadows if job.id in one.argv]
    with pool.frozen("ap", shadow):
        go.touch()
        wait_until(lambda: not job.processes())
        pool.as_user(command, job.cluster)
        pool.await_signal("ap", shadow)


def _fetching(pool):
    """A job whose nodes wait for their input for ever, as its transfer plugin never ends."""
    job_dir, gate = pool.workdir(), pool.shared_dir()
    (job_dir / "plugin").write_text(f"#!/bin/sh\nmktemp -p {gate} >/dev/null\nexec sleep 600\n")
    (job_dir / "plugin").chmod(0o755)
    lines = {"transfer_plugins": "slow=plugin", "transfer_input_files": "slow://x/input"}
    job = pool.submit(job_dir, ["true"], nodes=2, mpi=FAST, **lines)
    job.wait_until(lambda: len(list(gate.iterdir())) == 2, what="both transfers")
    return job


def test_a_shadow_that_hangs_ends_wait_and_is_explained_but_a_slow_job_is_left_alone(make_pool):
    pool = make_pool(hosts=2, slots=7, cpus=1)
    fetching, never_ran = _fetching(pool), _fetching(pool)
    pool.as_user("condor_vacate_job", never_ran.cluster)
    slow, go = _lingering(pool, pool.workdir())
    gate, brief = pool.shared_dir(), ("--rendezvous-timeout", "1")
    late = _held_back(pool, pool.workdir(), gate, FAST, "1", *brief, nodes=2, **WAIT_FOR_ALL)
    late.wait_until(lambda: late.events(events.NODE_TERMINATED))
    hung = []
    for command in ("condor_rm", "condor_hold", "condor_vacate_job"):
        job, its_go = _lingering(pool, pool.workdir())
        _hang_shadow(pool, job, its_go, command)
        hung.append(job)
    removed, released, vacated = hung
    hung.append(never_ran)
    pool.as_user("condor_release", released.cluster)

    def cli(command, job):
        return pool.cli(command, job.id, check=False, timeout=150)

    with ThreadPoolExecutor() as threads:
        waits = list(threads.map(partial(cli, "wait"), hung))
    assert [done.returncode for done in waits] == [143, 125, 125, 125]
    assert all("shadow has missed that" in done.stderr for done in waits[1:])
    assert "is fetching its input" in cli("why", fetching).stdout
    assert "fetching" not in cli("why", never_ran).stdout
    pool.as_user("condor_rm", fetching.cluster)
    assert all("shadow" not in cli("why", job).stdout for job in (slow, late))
    go.touch()
    (gate / "go").touch()
    assert [cli("wait", job).returncode for job in (slow, late)] == [0, 125]
    assert "back to the queue" not in cli("why", released).stdout
    pool.as_user("condor_rm", vacated.cluster)
    for job in hung:
        advice = re.findall(r"`(condor_rm .*?)`", cli("why", job).stdout)
        assert advice[-1] == f"condor_rm -forcex {job.cluster}"
        for command in advice:
            pool.as_user(*command.split())
    wait_until(lambda: not pool.on("ap", "condor_q", "-all", "-af", "ClusterId").stdout.strip())
    assert "shadow" not in cli("why", removed).stdout


def test_node_0_stopped_during_its_last_words_does_not_exit_with_0(pool, job_dir):
    """After an eviction under WAIT_FOR_ALL, HTCondor reports that code, and brings no stdout."""
    job, go = start_gated(pool, job_dir, FAST, **WAIT_FOR_ALL)
    [wrapper] = [one for one in job.processes(0) if one.parent == job.starter_pid(0)]
    with before_the_exit(pool, job, go):
        pool.kill(wrapper.host, wrapper.pid, signal.SIGTERM)
    assert job.wait().exit_code == 143
    why = pool.cli("why", job.id, cwd=job_dir).stdout
    assert "had finished, but the job was stopped by SIGTERM" in why
    assert f"condor-mpi logs {job.id}" in why


def test_a_node_evicted_before_its_python_starts_ends_the_job_with_that_cause(pool, job_dir):
    job = _held_back(
        pool, job_dir, gate := pool.shared_dir(), FAST, "2", "--rendezvous-timeout", "5"
    )
    job.wait_until((gate / "here.2").exists)
    pool.on("ap", "condor_vacate", "-name", job.slot_of(2))
    assert job.wait().exit_code == 125
    why = pool.cli("why", job.id, cwd=job_dir).stdout
    assert f"Missing: node 2 ({job.slot_of(2)})" in why
    assert "evicted" in why


def test_node_0_evicted_before_the_meeting_is_no_restart_and_has_its_reason(pool, job_dir):
    gate = pool.shared_dir()
    stall = f'open("{gate}/loading", "w"); import time\\nwhile not s.sigpending(): time.sleep(0.01)'
    text = (
        f"[ $_CONDOR_PROCNO != 0 ] || sed -i 's|^s.pthread_sigmask.*|&; {stall}|' wrapper\n"
        "exec sh wrapper --per-node true"
    )
    job = _in_script(pool, job_dir, text, nodes=2, **WAIT_FOR_ALL)
    job.wait_until((gate / "loading").exists)
    pool.evict_ahead_of(job, 0, other=1)
    assert job.wait().exit_code == 143
    why = pool.cli("why", job.id, cwd=job_dir).stdout
    assert "evicted" in why
    assert "back to the queue" not in why
