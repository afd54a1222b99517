"""Nodes meet, stay in touch, or say at once why they cannot."""

import json
import re
import time

import pytest
from support.jobs import events
from support.jobs.common import FAST, POLICIES, POLICY_NAMES, WAIT_FOR_ALL, script, start_gated
from support.software.image import debian_python

# An entry that no node writes makes HTCondor restart a job for ever, unless the wrapper sees to it.
LOOP_BAIT = {"transfer_output_files": "never-written, deep/er, folder/"}


def _on_hosts(*hosts):
    return [{"machine_count": 1, "requirements": f'Machine == "{host}"'} for host in hosts]


def _refused(job, *texts):
    result = job.wait()
    assert (result.exit_code, result.starts) == (125, 1)
    for text in (*texts, "Next: "):
        assert text in result.stderr
    assert all(line.startswith("condor-mpi:") for line in result.stderr.splitlines())
    return result


def test_a_cable_pulled_for_15_seconds_is_survived(pool, job_dir):
    job, go = start_gated(pool, job_dir, FAST)
    with pool.cable_pulled(job.host_of(1)):
        go.touch()
        time.sleep(15)  # the length of the fault, not a wait for anything
    result = job.wait()
    assert (result.exit_code, result.starts, result.stdout) == (0, 1, "sum 15\n")


def test_a_node_that_stays_silent_is_lost(pool, job_dir):
    job, _ = start_gated(pool, job_dir, FAST, options=["--node-timeout", "4"])
    with pool.cable_pulled(job.host_of(2)):
        job.wait_until(lambda: not job.processes(0), what="node 0 to give up")
    _refused(job, f"node 2 ({job.host_of(2)}) was lost: nothing was heard from it for 4 s")


def test_a_restart_meets_afresh(pool, job_dir):
    job, go = start_gated(pool, job_dir, FAST)
    job.vacate()
    job.wait_for_event(events.EVICTED)
    go.touch()
    result = job.wait()
    assert (result.exit_code, result.starts, result.stdout) == (0, 2, "sum 15\n")


def test_a_node_that_never_comes_is_named(pool, job_dir):
    pool.cli("wrapper", "--rendezvous-timeout", "3", "-o", "wrapper", cwd=job_dir)
    late = "[ $_CONDOR_PROCNO = 1 ] && exec sleep 600\nexec sh wrapper true"
    (job_dir / "late").write_text(f"#!/bin/sh\n{late}\n")
    job = pool.submit(job_dir, executable="late", transfer_input_files="wrapper")
    _refused(job, "2 of 3 nodes checked in within 3 s", f"Missing: node 1 ({job.slot_of(1)})")


def test_a_node_that_cannot_reach_node_0_says_so_through_chirp(pool, job_dir):
    not_ap = f"ip saddr != {pool.hosts['ap'].address} tcp flags syn reject with tcp reset"
    with pool.firewall("ep1", not_ap), pool.firewall("ep2", not_ap):
        options = ["--rendezvous-timeout", "6"]
        job = pool.submit(job_dir, ["true"], options=options, groups=_on_hosts("ep1", "ep2"))
        _refused(job, f"cannot reach node 0 at {pool.hosts[job.host_of(0)].address}")


@pytest.mark.parametrize("policy", POLICIES, ids=POLICY_NAMES)
def test_a_bad_option_ends_the_job_once(pool, job_dir, policy):
    result = pool.submit(job_dir, ["--grase", "5", "true"], **LOOP_BAIT, **policy).wait()
    assert (result.exit_code, result.starts) == (125, 1)
    assert "there is no option --grase. Did you mean --grace?" in result.stderr


def test_mpirun_in_the_arguments_is_refused(pool, job_dir):
    job = pool.submit(job_dir, ["mpirun", "-np", "3", "true"], mpi=FAST)
    _refused(job, "condor-mpi runs mpirun itself")


def test_a_prefix_without_an_mpi_on_one_node_is_named(pool, job_dir):
    prefix = pool.local_dir()
    for host in ("ep1", "ep3"):
        pool.path(host, prefix / "bin").symlink_to(FAST.prefix / "bin")
    job = pool.submit(
        job_dir, ["true"], options=["--mpi-prefix", prefix], **LOOP_BAIT, **WAIT_FOR_ALL
    )
    _refused(job, f"(ep2), there is no MPI at {prefix}")


def test_chirp_that_the_job_switched_off_is_named(pool, job_dir):
    _refused(pool.submit(job_dir, ["true"], want_io_proxy="false", **LOOP_BAIT), "is switched off")


def test_a_python_that_no_node_has_is_named(pool, job_dir):
    job = pool.submit(job_dir, ["true"], options=["--python", "/opt/no python"], **LOOP_BAIT)
    _refused(job, "no Python 3.9 or later was found (looked for /opt/no python)")


def test_python_is_found_by_its_versioned_name(make_pool):
    pool = make_pool(1, pythons={"ep1": "too-old"})
    assert pool.submit(pool.workdir(), ["true"], nodes=1, mpi=FAST).wait().exit_code == 0


def test_a_python_that_dies_before_it_runs_a_line_is_passed_over(make_pool):
    pool = make_pool(2)
    faults = {
        "ep1": f"head -c 5000 /usr/bin/{debian_python()}",
        "ep2": "printf '#!/bin/sh\\necho No module named encodings >&2; exit 1\\n'",
    }
    for host, fault in faults.items():
        python = "/usr/bin/python3"
        pool.on(host, "sh", "-c", f"rm {python}; {fault} >{python}; chmod 755 {python}")
    job = pool.submit(pool.workdir(), ["true"], nodes=2, mpi=FAST, environment="PATH=/usr/bin")
    result = job.wait()
    assert (result.exit_code, result.starts, result.stderr) == (0, 1, "")


@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("sed -i 's/^for condor_mpi_python in [^;]*/for p in none/' wrapper", "no Python 3.9"),
        ("unset _CONDOR_CHIRP_CONFIG", "chirp"),
    ],
    ids=["python", "chirp"],
)
def test_one_nodes_own_fault_ends_the_job_at_once(pool, job_dir, node, fault, said):
    pool.cli("wrapper", "-o", "wrapper", cwd=job_dir)
    (job_dir / "faulty").write_text(
        f"#!/bin/sh\n[ $_CONDOR_PROCNO != {node} ] || {fault}\nexec sh wrapper true\n"
    )
    lines = {"executable": "faulty", "transfer_input_files": "wrapper"}
    _refused(pool.submit(job_dir, **lines, **LOOP_BAIT, **WAIT_FOR_ALL), said)


def test_chirp_that_a_site_switched_off_is_named(make_pool):
    pool = make_pool(2, config="ENABLE_CHIRP_IO = false")
    _refused(pool.submit(pool.workdir(), ["true"], nodes=2, **LOOP_BAIT), "ENABLE_CHIRP_IO")


def test_a_signal_that_comes_while_python_loads_is_not_lost(pool, job_dir):
    pool.cli("wrapper", "--mpi-prefix", FAST.prefix, "-o", "wrapper", cwd=job_dir)
    hasten = "sed -i 's/^s.pthread_sigmask.*/&; os.kill(os.getpid(), 15)/' wrapper"
    (job_dir / "early").write_text(f"#!/bin/sh\n{hasten}\nexec sh wrapper sleep 600\n")
    job = pool.submit(job_dir, nodes=1, executable="early", transfer_input_files="wrapper")
    result = job.wait()
    assert (result.exit_code, "SIGTERM" in result.stderr) == (143, True)
    (job_dir / "err.0").unlink()  # after an eviction it does not arrive
    assert "SIGTERM" in pool.cli("why", job.id, cwd=job_dir).stdout


def test_the_secret_is_only_in_the_spool(pool, job_dir):
    job, go = start_gated(pool, job_dir, FAST)
    [contact] = pool.path("ap", "/var/spool/condor").glob(f"{job.cluster}/**/contact.*")
    secret = json.loads(contact.read_text())["secret"]
    assert not [p for p in job.processes() if secret in repr((p.argv, p.environ))]
    go.touch()
    assert job.wait().exit_code == 0
    at_home = [path.read_bytes() for path in job_dir.rglob("*") if path.is_file()]
    assert not [data for data in at_home if secret.encode() in data]


def test_chirp_calls_of_a_worker_do_not_grow_with_the_job(make_pool):
    """Workers start after node 0 here, as one that waits for it also looks whether it has ended."""
    config = "STARTER_DEBUG = D_SYSCALLS\nUSER_JOB_WRAPPER = /etc/after-node-0"
    pool, calls = make_pool(2, cpus=1, slots=6, config=config), {}
    gate, spool = pool.shared_dir() / "go", pool.path("ap", "/var/spool/condor")
    waits = f'[ $_CONDOR_PROCNO = 0 ] || until [ -e {gate} ]; do sleep 0.05; done; exec "$@"'
    for host in pool.execute_hosts:
        pool.path(host, "/etc/after-node-0").write_text(f"#!/bin/sh\n{waits}\n")
        pool.path(host, "/etc/after-node-0").chmod(0o755)

    def open_gate_after_node_0(job):
        contact = f"{job.id.partition('.')[0]}/0/*/.condor-mpi-spool/contact.*"
        job.wait_until(lambda: any(path.stat().st_size for path in spool.glob(contact)))
        gate.touch()

    for nodes in (2, 12):
        job_dir = pool.workdir()
        job = pool.submit(job_dir, nodes=nodes, mpi=FAST, spread=False, **script(job_dir, "true"))
        open_gate_after_node_0(job)
        assert job.wait().exit_code == 0
        gate.unlink()
        slot, host = job.slot_of(nodes - 1).split("@")
        log = (pool.hosts[host].logs / f"StarterLog.{slot}").read_text()
        calls[nodes] = re.findall(r"Handler: request: (\w+)", log.rpartition("STARTING UP")[2])
    assert calls[12] == calls[2]
    assert 0 < len(calls[12]) <= 12
