"""`condor-mpi run` and a generated wrapper under stand-ins for OpenPBS and Torque."""

import pytest
from support.batch.cluster import DAEMONIZING, FIRST, OTHER, signals_logged
from support.batch.pbs import Pbs
from support.jobs.common import FAST

RUN = f"exec condor-mpi run --mpi-prefix {FAST.prefix}"


@pytest.fixture(params=["openpbs", "torque"])
def pbs(request, needs_root):
    with Pbs(torque=request.param == "torque") as cluster:
        yield cluster


@pytest.fixture
def job_dir(pbs):
    return pbs.workdir()


def test_a_wrapper_fills_the_node_file_with_one_thread_ranks_that_have_the_scripts_variables(
    pbs, job_dir
):
    pbs.cli("wrapper", "--mpi-prefix", FAST.prefix, "-o", "wrapper", cwd=job_dir)
    rank = "echo $CONDOR_MPI_RANK $(uname -n) $CASE $OMP_NUM_THREADS"
    pbs.qsub(job_dir, f"export CASE=7\n./wrapper sh -c '{rank}' && ./wrapper sh -c 'exit 3'")
    assert pbs.wait() == 3
    lines = sorted((job_dir / "out").read_text().splitlines())
    assert lines[:4] == [f"{n} {host} 7 1" for n, host in enumerate([FIRST, FIRST, OTHER, OTHER])]
    assert "exit code 3" in pbs.cli("report", "pbs-7-2", cwd=job_dir, check=False).stdout


def test_suspension_stops_every_rank_and_the_job_finishes_afterwards(pbs, job_dir):
    pbs.qsub(job_dir, f"{RUN} {FAST.build('tests/support/programs/warned.c')} 0")
    pbs.await_ranks(job_dir)
    pbs.suspend()
    pbs.expect(job_dir, lambda: pbs.rank_states() == ["T"] * 4, "every rank to stop")
    pbs.resume()
    (job_dir / "go").touch()
    assert (pbs.wait(), (job_dir / "out").read_text().count("sum 6")) == (0, 4)


def test_qdel_tells_the_ranks_and_says_why_the_job_ended(pbs, job_dir):
    pbs.qsub(job_dir, f"{RUN} {FAST.build('tests/support/programs/warned.c')} 0")
    pbs.await_ranks(job_dir)
    assert pbs.qdel(kill_delay=90) == 143
    told = 2 if pbs.torque else 4  # Torque gives the other hosts no time
    assert signals_logged(job_dir)[:told] == [["TERM"]] * told
    assert "the job was stopped by SIGTERM" in (job_dir / "out").read_text()
    pbs.await_no_process(job_dir)


@pytest.mark.parametrize("how", ["exec", "below-the-shell", "suspended"])
def test_qdel_leaves_nothing_though_the_grace_outlasts_the_kill_delay(pbs, job_dir, how):
    run = RUN.removeprefix("exec ") if how == "below-the-shell" else RUN
    pbs.qsub(job_dir, f"{run} --grace 600 {DAEMONIZING}\necho not reached")
    pbs.await_ranks(job_dir)
    if how == "suspended":
        pbs.suspend()
        pbs.expect(job_dir, lambda: set(pbs.rank_states()) == {"T"}, "every rank to stop")
    pbs.qdel(kill_delay=2)
    pbs.await_no_process(job_dir)
    assert not [file for host in (FIRST, OTHER) for file in pbs.path(host, "/dev/shm").iterdir()]
    assert not [*job_dir.glob(".condor-mpi/spool/*")]
    assert "[proxy:" not in (job_dir / "out").read_text()


def test_the_other_hosts_find_the_python_that_the_job_script_has_chosen(pbs, job_dir):
    """A Python from a module needs its own libraries too. The stand-ins keep theirs."""
    (module := pbs.shared_dir() / "own-python").write_text(
        '#!/bin/sh\n[ "$LD_LIBRARY_PATH" = /of/the/module ] && exec /usr/bin/python3 "$@"\n'
    )
    module.chmod(0o755)
    pbs.cli("wrapper", "--python", "own-python", "-o", "wrapper", cwd=job_dir)
    load = f"export PATH={module.parent}:$PATH LD_LIBRARY_PATH=/of/the/module"
    pbs.qsub(job_dir, f"{load}\n./wrapper --per-node uname -n")
    assert (pbs.wait(), sorted((job_dir / "out").read_text().split())) == (0, [FIRST, OTHER])
