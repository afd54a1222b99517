"""--time-limit, --warn and --silence-limit."""

import time
from signal import SIGTERM, SIGUSR1

from support.jobs.common import FAST
from support.jobs.diaries import Run, recorded, wait_for_record


def test_time_limit_warns_then_stops_gracefully_and_suspension_does_not_count(pool):
    options = ["--time-limit", 15, "--warn", "USR1@3", "--node-timeout", 6, "--silence-limit", 16]
    run = Run(pool, "nnnn", *options).ready()
    pool.cli("suspend", run.job.id)
    beyond_every_limit = wait_for_record(run.job, "suspended")["time"] + 17
    run.job.wait_until(lambda: time.time() > beyond_every_limit)
    assert [rank.state for rank in run.processes()] == ["T"] * 4
    assert recorded(run.job, "signal") == []
    pool.cli("resume", run.job.id)
    result = run.job.wait()
    assert (result.exit_code, result.starts) == (124, 1)
    assert "reached its limit of 15 s (--time-limit)" in result.stderr
    assert run.diary("signal") == [[SIGUSR1, SIGTERM]] * 4
    assert run.states() == dict.fromkeys(range(4), "1 whole\n")


def test_silence_limit_says_what_state_each_rank_was_in(pool):
    misdated = ["sh", "-c", 'touch -d tomorrow file; exec "$@"', "sh"]
    result = Run(pool, "nbzn", "--silence-limit", 8, before=misdated).job.wait()
    assert result.exit_code == 124
    assert "printed and wrote nothing for 8 s" in result.stderr
    for state in ("sleeping: rank 0", "running: rank 1", "stopped: rank 2"):
        assert state in result.stderr


def test_printing_or_writing_on_any_one_node_is_not_silence(pool, job_dir):
    script = """[ $CONDOR_MPI_RANK = 1 ] || exit 0
        for i in $(seq 25); do printf .; sleep 0.2; done
        for i in $(seq 25); do echo >>progress; sleep 0.2; done""".replace("\n", ";")
    options = ["-n", 2, "--silence-limit", 4]
    result = pool.submit(job_dir, ["sh", "-c", script], nodes=2, mpi=FAST, options=options).wait()
    assert (result.exit_code, result.stderr) == (0, "")
