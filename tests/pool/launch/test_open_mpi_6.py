"""Open MPI 6 with its PRRTE, as Debian's testing suite configures them, on HTCondor 25."""

from contextlib import ExitStack

import pytest
from support.software.image import TESTING
from support.software.mpis import OPEN_MPI_6 as MPI


@pytest.fixture
def suite():
    return TESTING


def exchange(pool, job_dir, *options, **lines):
    command = ["--time-limit", 60, *options, MPI.build("tests/support/programs/place.c")]
    result = pool.submit(job_dir, command, mpi=MPI, **lines).wait()
    ranks = sorted(line.split()[0] for line in result.stdout.splitlines())
    assert (result.exit_code, result.stderr) == (0, "")
    return ranks


def test_ranks_meet_across_hosts_and_in_two_slots_of_one(pool, job_dir):
    assert exchange(pool, job_dir, nodes=4, cpus=1) == [f"{rank}/4" for rank in range(4)]


def test_the_launcher_and_the_ranks_keep_to_the_given_ports(pool, job_dir):
    rules = "ip saddr 10.77.0.1 accept", "tcp dport 20000-20099 accept", "tcp flags == syn drop"
    with ExitStack() as firewalls:
        for host in pool.execute_hosts:
            firewalls.enter_context(pool.firewall(host, *rules))
        ranks = exchange(pool, job_dir, "--port-range", "20000-20099", nodes=2, cpus=1)
    assert ranks == ["0/2", "1/2"]
