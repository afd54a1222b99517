"""MPI_Comm_spawn starts processes on the CPUs that the ranks leave free."""

import shutil

import pytest
from support import MPIS
from support.hosts.sites import mpi4py
from support.jobs.following import ask, ask_json, await_lines
from support.software.image import debian_python

POOL = """
from mpi4py.futures import MPIPoolExecutor
import os

def square(number):
    return number * number, os.environ["CONDOR_MPI_NODE"]

if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        print(pool.num_workers, sum(square for square, _ in pool.map(square, range(100))))
"""


def spawner(pool, job_dir, mpi, *words, nodes=2):
    shutil.copy(mpi.build("tests/support/programs/spawner.c"), job_dir)
    return pool.submit(job_dir, words, nodes=nodes, cpus=2, mpi=mpi, transfer_input_files="spawner")


def nodes_of(job_dir, round_):
    return sorted(path.read_text().strip() for path in job_dir.glob(f"worker.{round_}.*"))


# MVAPICH fails on this layout under a bare mpirun too.
@pytest.mark.parametrize("name", ["openmpi4", "openmpi5", "mpich", "intel"])
def test_a_manager_fills_the_universe_across_nodes_again_and_again(pool, job_dir, name):
    # MPICH may close its connection to a worker that has gone, and UCX reports that on stdout.
    words = "-x", "UCX_LOG_FILE=stderr", "-n", 1, "./spawner", 0, 2
    job = spawner(pool, job_dir, MPIS[name], *words)
    result = job.wait()
    lines = ["3 workers, sum 3", *(f"worker {rank} got [two words]" for rank in range(3))]
    assert (result.exit_code, sorted(result.stdout.splitlines())) == (0, sorted(lines * 2))
    assert nodes_of(job_dir, 0) == ["0", "1", "1"]
    [attempt] = ask_json(job, "report")["attempts"]
    measured = [rank["rank"] for node in attempt["nodes"] for rank in node["ranks"]]
    assert sorted(measured) == list(range(7))
    assert pool.surviving_processes() == []


def test_ranks_stay_spread_and_the_spawned_take_what_is_left(pool, job_dir, mpi):
    result = spawner(pool, job_dir, mpi, "--ranks-per-node", 1, "./spawner", 0, 1).wait()
    assert (result.exit_code, nodes_of(job_dir, 0)) == (0, ["0", "1"])


def test_with_no_cpu_free_the_job_ends_and_names_the_option(pool, job_dir, mpi):
    result = spawner(pool, job_dir, mpi, "./spawner", 1, 1).wait()
    assert (result.exit_code, nodes_of(job_dir, 0)) == (125, [])
    assert "no CPU of the job is free" in result.stderr and "`-n 1`" in result.stderr


@pytest.mark.parametrize("name", ["mpich", "openmpi4"])
def test_too_many_or_a_failing_one_end_the_job(pool, name):
    many = spawner(pool, pool.workdir(), MPIS[name], "-n", 1, "./spawner", 4, 1).wait()
    assert many.exit_code == 125 and "more processes than the 4 that fit" in many.stderr
    failed = spawner(pool, pool.workdir(), MPIS[name], "-n", 1, "./spawner", 2, 1, "fail").wait()
    assert failed.exit_code == 7 and "(spawned) on node" in failed.stderr
    assert pool.surviving_processes() == []


def test_spawned_processes_get_the_stop_signal(pool, job_dir):
    job = spawner(pool, job_dir, MPIS["mpich"], "-n", 1, "./spawner", 0, 1, "wait")
    await_lines(job, 3)
    ask(job, "stop")
    assert job.wait().stdout.count("stopped") == 3


@pytest.mark.parametrize("name", ["mpich", "openmpi4", "openmpi5"])
def test_an_mpi4py_pool_works_across_nodes(pool, job_dir, name):
    (job_dir / "pool.py").write_text(POOL)
    command = ["-n", 1, "-x", f"PYTHONPATH={mpi4py()}", debian_python(), "pool.py"]
    lines = {"nodes": 2, "cpus": 2, "transfer_input_files": "pool.py"}
    result = pool.submit(job_dir, command, mpi=MPIS[name], **lines).wait()
    assert (result.exit_code, result.stdout) == (0, "3 328350\n")


@pytest.mark.parametrize("name", ["openmpi4", "openmpi5"])
def test_a_daemon_starts_many_ranks_from_one_thread(pool, job_dir, name):
    """Open MPI's search for the shim changes the PATH for a moment, so other threads miss it."""
    threads = "ls /proc/$(pgrep -n '^(orted|prted)$')/task | wc -l"
    words = "--oversubscribe", "-n", 64, "sh", "-c", f"[ $CONDOR_MPI_RANK != 0 ] || {threads}"
    result = pool.submit(job_dir, words, nodes=2, mpi=MPIS[name]).wait()
    assert (result.exit_code, 0 < int(result.stdout) <= 3) == (0, True)  # with PMIx's own two
