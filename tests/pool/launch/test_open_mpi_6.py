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


@pytest.mark.parametrize(
    ("how", "code", "exit_code", "said"),
    [
        ("crash", 0, 139, "was killed by SIGSEGV"),
        ("abort", 5, 5, "(MPI_Abort) with code 5"),
        ("exit-without-finalize", 0, 1, "without calling MPI_Finalize"),
    ],
)
def test_the_first_failed_rank_decides(pool, job_dir, how, code, exit_code, said):
    command = [MPI.build("tests/support/programs/misbehave.c"), how, 1, code]
    result = pool.submit(job_dir, command, mpi=MPI, cpus=1).wait()
    assert (result.exit_code, said in result.stderr) == (exit_code, True), result.stderr
    assert "condor-mpi: rank 1 on node 1" in result.stderr
    assert pool.surviving_processes() == []


def test_mpi_io_across_nodes_is_refused_as_there_is_no_romio(pool, job_dir):
    (plan := pool.shared_dir() / "plan").touch()
    command = [MPI.build("tests/support/programs/scripted.c", "-DOPEN_A_FILE"), plan, plan.parent]
    result = pool.submit(job_dir, command, mpi=MPI, nodes=2, cpus=1).wait()
    assert (result.exit_code, "ompio" in result.stderr) == (125, True), result.stderr
