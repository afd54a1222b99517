"""Warning signals and suspension reach the ranks, and nothing else."""

from signal import SIGUSR1, SIGUSR2

from support.jobs.diaries import Run, recorded, wait_for_record

# Even ranks run below a script, which a signal would kill.
SOME_BELOW_A_SCRIPT = [
    "sh",
    "-c",
    '[ $((CONDOR_MPI_RANK % 2)) = 1 ] && exec "$@"; "$@"; exit',
    "sh",
]


def test_signals_reach_each_rank_once_and_suspension_loses_nothing(pool, mpi):
    run = Run(pool, "nnnn", mpi=mpi, before=SOME_BELOW_A_SCRIPT).ready()
    job = run.job
    pool.cli("signal", job.id, "USR1")
    run.wait_for("signal", 1)
    pool.kill(job.host_of(1), job.wrapper_pid(1), SIGUSR2)
    run.wait_for("signal", 2)
    pool.kill(job.host_of(0), job.wrapper_pid(0), SIGUSR1)
    run.wait_for("signal", 3)

    pool.cli("suspend", job.id)
    assert [rank.state for rank in run.processes()] == ["T"] * 4
    pool.cli("resume", job.id)
    assert "T" not in [process.state for process in job.processes()]

    result = run.finish()
    assert (result.exit_code, result.starts, result.stdout) == (0, 1, "sum 6\n")
    assert run.diary("signal") == [[SIGUSR1, SIGUSR2, SIGUSR1]] * 4


def test_a_suspended_job_can_be_stopped_and_still_saves(pool):
    run = Run(pool, "nnnn").ready()
    refused = pool.cli("suspend", run.job.id, user="colleague", check=False)
    assert refused.returncode != 0
    assert "Traceback" not in refused.stderr
    assert recorded(run.job, "suspended") == []
    pool.cli("suspend", run.job.id)
    run.job.hold()
    assert wait_for_record(run.job, "ended")["exit_code"] == 143
    assert run.states() == dict.fromkeys(range(4), "1 whole\n")
