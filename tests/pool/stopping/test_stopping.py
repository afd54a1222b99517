"""However a job is stopped, every rank has its grace, its files arrive and nothing stays."""

import runpy
import signal

import pytest
from support import CONDA_MPIS, Pool
from support.jobs import events
from support.jobs.common import FAST
from support.jobs.diaries import Run, recorded, said, shared_memory, wait_for_record
from support.kernel import unkillable
from support.software.cache import CLONE

WHOLE = "1 whole\n"
LAUNCHERS = ("mpirun", "prterun", "mpiexec", "orted", "prted", "hydra")


@pytest.fixture(scope="module")
def pool_with_one_shm(needs_root):
    with Pool(2, config="MOUNT_PRIVATE_DEV_SHM = false") as pool:
        yield pool


def left(job):
    """Wait until the nodes have gone, which may be after HTCondor has logged a hold or removal."""
    ended = wait_for_record(job, "ended")
    job.wait_until(lambda: not job.processes(), what="the nodes to leave")
    return ended


def test_every_rank_is_told_once_has_its_grace_and_leaves_nothing(pool_with_one_shm, mpi):
    pool = pool_with_one_shm
    pool.reset()
    run = Run(pool, "fzis", "--grace", 6, mpi=mpi).ready()
    run.job.wait_until(lambda: "T" in [rank.state for rank in run.processes(0)])
    wedged = [process for process in run.job.processes() if process.name.startswith(LAUNCHERS)]
    assert len(wedged) >= 3
    for process in wedged:
        pool.kill(process.host, process.pid, signal.SIGSTOP)
    assert shared_memory(pool)
    run.job.remove()
    run.job.wait()
    assert left(run.job)["exit_code"] == 143
    assert run.diary("signal") == [[signal.SIGTERM]] * 4
    assert run.states() == {1: WHOLE, 3: WHOLE}
    assert "rank 2 on node 1 still ran 6 s after SIGTERM (--grace), and was killed" in said(run.job)
    assert (pool.surviving_processes(), shared_memory(pool)) == ([], [])


def test_stop_gives_a_grace_of_its_own_although_a_rank_has_left(pool, mpi):
    run = Run(pool, "qsds", "--grace", 0, mpi=mpi).ready()
    pool.cli("stop", run.job.id, "--grace", "5m")
    result = run.job.wait()
    assert (result.exit_code, result.starts) == (143, 1)
    assert run.states() == {1: WHOLE, 3: WHOLE}
    assert "stopped by `condor-mpi stop`" in result.stderr


@pytest.mark.parametrize(
    ("how", "lines", "number"),
    [
        ("hold", {}, signal.SIGTERM),
        ("vacate", {"kill_sig": "SIGQUIT"}, signal.SIGQUIT),
        ("remove", {"kill_sig": 2}, signal.SIGINT),
    ],
)
def test_saved_files_come_home_from_below_a_script(pool, how, lines, number):
    run = Run(pool, "nnnn", before=["sh", "-c", '"$@"; exit', "sh"], **lines).ready()
    getattr(run.job, how)()
    assert wait_for_record(run.job, "ended")["exit_code"] == 128 + number
    assert run.diary("signal") == [[number]] * 4
    assert run.states() == dict.fromkeys(range(4), WHOLE)


def test_a_stop_while_the_nodes_meet_ends_those_that_came(pool, job_dir):
    pool.cli("wrapper", "--mpi-prefix", FAST.prefix, "-o", "wrapper", cwd=job_dir)
    (job_dir / "late").write_text(
        '#!/bin/sh\n[ $_CONDOR_PROCNO = 2 ] && exec sleep 999\nexec ./wrapper "$@"'
    )
    (job_dir / "late").chmod(0o755)
    job = pool.submit(job_dir, ["true"], executable="late", transfer_input_files="wrapper")
    wait_for_record(job, "joined", 2)
    pool.kill(job.host_of(1), job.wrapper_pid(1), signal.SIGTERM)
    assert wait_for_record(job, "ended")["exit_code"] == 125
    job.wait_until(lambda: not job.processes(0) + job.processes(1), what="the two to leave")
    assert [phase["phase"] for phase in recorded(job, "phase")] == ["meeting"]


def test_a_stop_during_setup_ends_the_setup_script(pool):
    script = pool.shared_dir() / "setup.sh"
    script.write_text(f"trap '' TERM; touch {script}.$_CONDOR_PROCNO; sleep 999\n")
    run = Run(pool, "nn", "--setup", script)
    run.job.wait_until(lambda: len(list(script.parent.iterdir())) == 3)
    run.job.hold()
    assert left(run.job)["exit_code"] == 143
    assert (run.diary("ready"), pool.surviving_processes()) == ([[], []], [])


def test_a_stop_while_ranks_wait_in_mpi_init_ends_them(pool):
    late = '[ $CONDOR_MPI_RANK = 3 ] && sleep 999; exec "$@"'
    run = Run(pool, "nnnn", before=["sh", "-c", late, "sh"])
    run.job.wait_until(lambda: len(run.processes()) == 3)
    run.job.hold()
    assert left(run.job)["exit_code"] == 143
    assert "still ran" not in said(run.job)
    assert pool.surviving_processes() == []


def test_a_stop_during_delivery_keeps_and_names_what_cannot_arrive(make_pool):
    pool = make_pool(2, config="KILLING_TIMEOUT = 10")
    job_dir, keep = pool.small_disk(8).job_dir, pool.local_dir()
    write = "head -c 20M /dev/zero >big.$CONDOR_MPI_RANK"
    job = pool.submit(
        job_dir, ["sh", "-c", write], nodes=2, mpi=FAST, options=["-n", 2, "--keep-dir", keep]
    )
    job.wait_for_event(events.MESSAGE, "cannot deliver yet")
    job.hold()
    job.wait_for_event(events.MESSAGE, "2 files did not arrive before the job had to leave")
    job.wait_until(lambda: not job.processes(), what="the nodes to leave")
    kept = [path for host in pool.execute_hosts for path in pool.path(host, keep).rglob("big.?")]
    assert [path.stat().st_size for path in kept] == [20 << 20] * 2
    assert job.attribute("CondorMpiReason") != "undefined"


def test_a_process_that_kill_cannot_end_is_named_and_costs_no_output(make_pool):
    pool = make_pool(2, config="KILLING_TIMEOUT = 15")
    run = Run(pool, "nnnn", "--grace", "1h").ready()
    host, victim = run.job.host_of(1), run.processes(1)[0]
    with unkillable(pool, host, victim.pid):
        run.job.hold()
        ended = wait_for_record(run.job, "ended")
        run.job.wait_until(lambda: [p.pid for p in run.job.processes()] == [victim.pid])
    assert (ended["exit_code"], ended["complaints"]) == (143, [])
    assert f"not even SIGKILL ended awkward (pid {victim.pid}," in said(run.job)
    assert len(run.states()) == 3


def test_terminations_at_random_moments_are_clean(needs_root):
    script = CLONE / "benchmarks/terminations.py"
    benchmark = runpy.run_path(str(script))
    trials = [trial for mpi in CONDA_MPIS for trial in benchmark["draw"](mpi.name, 2, seed=1)]
    findings, leftovers = benchmark["run_trials"](trials, at_once=2)
    assert ([finding for finding in findings if finding.faults], leftovers) == ([], [])
