"""Faults that strike before the program has started. The campaign found each kind."""

import pytest
from harness import MPIS, wait_until
from jobs import FAST


def _held_back(pool, home, gate, mpi, nodes_held, *options):
    """Submit a job in which some nodes start their wrapper only once `gate/go` exists."""
    pool.cli("wrapper", "--mpi-prefix", mpi.prefix, *options, "-o", "wrapper", cwd=home)
    wait = f"until [ -e {gate}/go ]; do sleep 0.05; done"
    (home / "late").write_text(
        f"#!/bin/sh\ntouch {gate}/here.$_CONDOR_PROCNO\n"
        f"case $_CONDOR_PROCNO in [{nodes_held}]) {wait};; esac\n"
        "exec sh wrapper true\n"
    )
    job = pool.submit(home, executable="late", transfer_input_files="wrapper")
    job.wait_until(lambda: len(list(gate.iterdir())) == 3, what="all nodes")
    return job


def _has_published(job):
    return any(job.pool.path("ap", "/var/spool/condor").glob(f"{job.cluster}/**/contact.*"))


@pytest.mark.parametrize("pages", [0, 2, 3])  # no room for the scripts, the hosts, an agent's note
def test_a_node_whose_disk_fills_up_during_the_launch_says_so(pool, home, pages):
    disks = {host: pool.small_scratch(host, 16) for host in pool.execute_hosts}
    job = _held_back(pool, home, gate := pool.shared_dir(), MPIS["openmpi4"], "12")
    job.wait_until(lambda: _has_published(job), what="node 0")
    disks[job.host_of(0)].fill(leave=pages * 4096)
    (gate / "go").touch()
    assert job.wait().exit_code == 125
    why = pool.cli("why", job.id, cwd=home).stdout
    assert "No space was left on its disk" in why
    assert "request_disk" in why


@pytest.mark.parametrize("nodes_held", ["012", "0"])
def test_a_schedd_that_crashes_before_the_meeting_ends_the_job_with_the_reason(
    make_pool, nodes_held
):
    pool = make_pool(slots=1, cpus=1)
    home, gate = pool.workdir(), pool.shared_dir()
    job = _held_back(pool, home, gate, FAST, nodes_held, "--node-timeout", "3")
    pool.crash_schedd()
    (gate / "go").touch()
    assert job.wait().exit_code == 125
    assert "contact with the access point broke" in pool.cli("why", job.id, cwd=home).stdout
    wait_until(lambda: not pool.surviving_processes())


def test_why_knows_what_a_wrapper_said_that_could_write_no_record(pool, home):
    job = pool.submit(home, ["true"], nodes=1, want_io_proxy="false")
    assert job.wait().exit_code == 125
    assert "chirp service is switched off" in pool.cli("why", job.id, cwd=home).stdout
