"""A job that hangs or crashes says where."""

import json
import re
import shutil

import pytest
from support.hosts.sites import mpi4py
from support.jobs.common import FAST
from support.jobs.debugging import py_spy, start_waiting, submit, with_debuggers
from support.software.cache import CLONE
from support.software.image import debian_python

DEADLOCK = "examples/deadlock/deadlock.c"
PYTHON = """
from mpi4py import MPI
import time
def solve():
    MPI.COMM_WORLD.Barrier()
def read_input():
    time.sleep(600)
solve() if MPI.COMM_WORLD.rank else read_input()
"""


def stacks(job):
    return json.loads(job.pool.cli("stacks", "--json", job.id, check=False).stdout or "[]")


def await_stacks(job, *expected):
    """Each is the ranks, and their functions from the innermost on."""
    seen = []

    def are_there():
        seen[:] = stacks(job)
        found = [
            (one["ranks"], [re.sub(r".*::| .*", "", f) for f in one["frames"]]) for one in seen
        ]
        return found == list(expected)

    try:
        job.wait_until(are_there, 60)
    except AssertionError as error:
        raise AssertionError(f"the stacks are {[one['text'] for one in seen]}") from error


def test_equal_stacks_are_merged_under_every_mpi(pool, job_dir, mpi):
    words = "-N", 2, "-n", 3, *with_debuggers(pool, "eu-stack"), mpi.build(DEADLOCK)
    job = submit(pool, job_dir, *words, mpi=mpi)
    await_stacks(
        job, ([0, 1], ["MPI_Barrier", "solve", "main"]), ([2], ["read", "read_input", "main"])
    )


@pytest.mark.parametrize("debugger", ["eu-stack", "gdb"])
def test_fortran_behind_a_script(pool, job_dir, debugger):
    shutil.copy(CLONE / "tests/support/programs/stuck.f90", job_dir)
    line = "MPICH_FC=$(ls /usr/bin/gfortran-*) mpif90.mpich -g -o program stuck.f90"
    pool.as_user("sh", "-c", line, cwd=job_dir)
    words = "-i", "program", *with_debuggers(pool, debugger), "sh", "-c", "./program; exit $?"
    job = submit(pool, job_dir, "--group", "-N", 2, *words)
    callers = ["exchange", "stuck"]
    await_stacks(job, ([0], ["MPI_Recv", *callers]), ([1], ["MPI_Barrier", *callers]))
    assert "exchange (stuck.f90:7), stuck" in pool.cli("stacks", job.id).stdout


def test_python_with_a_py_spy_that_is_sent_later(pool, job_dir):
    (job_dir / "stuck.py").write_text(PYTHON)
    words = "-x", f"PYTHONPATH={mpi4py()}", *with_debuggers(pool, "eu-stack")
    job = submit(pool, job_dir, "-N", 2, *words, debian_python(), "stuck.py")
    job.wait_until(lambda: any("needs py-spy" in stack["text"] for stack in stacks(job)))
    for node in (0, 1):
        pool.cli("put", job.id, "--node", node, py_spy())
    waiting = ([1], ["MPI_Barrier", "solve", "<module>"])
    await_stacks(job, ([0], ["clock_nanosleep", "read_input", "<module>"]), waiting)


def test_the_job_goes_on_and_a_node_without_a_debugger_says_so(pool, job_dir):
    job, gate = start_waiting(pool, job_dir)
    done = pool.cli("stacks", job.id, check=False)
    assert (done.returncode, "has neither eu-stack (from elfutils) nor gdb" in done.stdout) == (
        125,
        True,
    )
    gate.touch()
    assert job.wait().exit_code == 0
    job, gate = start_waiting(pool, pool.workdir(), *with_debuggers(pool, "eu-stack"))
    for command in ("suspend", "resume"):
        pool.cli(command, job.id)
        assert pool.cli("stacks", job.id).stdout.startswith("rank")
    gate.touch()
    assert job.wait().exit_code == 0


@pytest.mark.parametrize("limit", ["--silence-limit", "--time-limit"])
def test_a_limit_takes_the_stacks_first(pool, job_dir, limit):
    words = limit, 8, *with_debuggers(pool, "eu-stack"), FAST.build(DEADLOCK)
    job = submit(pool, job_dir, "-N", 2, *words)
    assert job.wait().exit_code == 124
    said = pool.cli("why", job.id).stdout
    assert "rank 0 in MPI_Barrier, called from solve" in said
    assert "rank 1 in read, called from read_input" in said


@pytest.mark.both_suites
@pytest.mark.parametrize("options", [[], ["--core-files", "--output-files", "result"]])
def test_a_crash_has_its_stack_and_a_core_travels_only_if_asked(pool, job_dir, options):
    source = "void divide(int *p) { *p = 1; }\nint main(int n, char **v) { divide(0); }\n"
    (job_dir / "crash.c").write_text(source)
    pool.as_user("gcc", "-g", "-o", "crash", "crash.c", cwd=job_dir)
    script = "touch result; [ $CONDOR_MPI_RANK = 0 ] || ./crash; exit $?"
    words = *options, *with_debuggers(pool, "eu-stack"), "-i", "crash", "sh", "-c", script
    result = submit(pool, job_dir, "-N", 2, *words).wait()
    assert result.exit_code == 139
    assert "It was in divide (crash.c:1), called from main (crash.c:2)." in result.stderr
    cores = [path for path in job_dir.iterdir() if "core" in path.name]
    assert [path.read_bytes()[:4] for path in cores] == [b"\x7fELF"] * bool(options)
    assert all(f"The core file is {path.name}." in result.stderr for path in cores)
    assert (job_dir / "result").exists()
