"""Signals between a job's script, its `mpirun` and the ranks."""

import pytest
from support.jobs.common import FAST

SIGNALS_TO_MPIRUN = """#!/bin/bash
set -eu {options}
rank='trap "sleep 0.5; echo saved >saved; exit" TERM; : >ready; while :; do sleep 0.1; done'
until_there() {{ until [ -e $1 ]; do sleep 0.05; done; rm $1; }}
trap 'echo the trap of the script' HUP
for signal in TERM INT HUP; do
    mpirun -n 1 sh -c "$rank" & until_there ready
    kill -s $signal $!
    wait $! || echo $signal $(cat saved); rm saved
done
(mpirun -n 1 sh -c "$rank" || :; echo went on) & until_there ready
kill $!; wait $! || echo subshell $? $(cat saved); rm saved
mpirun -n 1 sh -c "$rank" & until_there ready
kill -KILL $!; until_there saved
echo fed >input
mpirun -n 1 sh -c 'cat; env | grep SUBSHELL=; exit 7' <input & wait $! || echo exit $?
"""


@pytest.mark.parametrize("options", ["", "-m -o posix"])
def test_signals_reach_an_mpirun_that_bash_runs_in_the_background(pool, job_dir, options):
    (job_dir / "drive").write_text(SIGNALS_TO_MPIRUN.format(options=options))
    lines = {"options": ["--script"], "transfer_input_files": "drive"}
    result = pool.submit(job_dir, "./drive", nodes=1, mpi=FAST, **lines).wait()
    assert result.stdout.splitlines() == [
        "TERM saved", "INT saved", "HUP saved", "subshell 143 saved", "fed", "exit 7",
    ], result.stderr  # fmt: skip
    assert result.exit_code == 0


WARNS_ITS_LAUNCH = """#!/bin/bash
rank='trap "echo $0 USR1; : >{shared}/warned.$0.$CONDOR_MPI_RANK" USR1
    trap "echo $0 USR2; exit" USR2
    : >{shared}/$0.$CONDOR_MPI_RANK; while :; do sleep 0.1; done'
mpirun -n 2 sh -c "$rank" other & other=$!
mpirun -n 2 sh -c "$rank" chosen & chosen=$!
trap 'kill -USR1 $chosen; warned=1' USR1
until [ "$warned" ]; do sleep 0.05; done
kill -USR2 $chosen; wait $chosen; echo ended with $?
until [ -e {shared}/warned.other.0 -a -e {shared}/warned.other.1 ]; do sleep 0.05; done
kill $other; wait
"""


def test_a_warning_to_mpirun_reaches_its_own_ranks_once(pool, job_dir):
    (job_dir / "drive").write_text(WARNS_ITS_LAUNCH.format(shared=(shared := pool.shared_dir())))
    lines = {"options": ["--script"], "transfer_input_files": "drive"}
    job = pool.submit(job_dir, "./drive", nodes=2, mpi=FAST, **lines)
    job.wait_until(lambda: len(list(shared.iterdir())) == 4)
    pool.cli("signal", job.id, "USR1")
    expected = ["chosen USR1", "chosen USR2", "other USR1"] * 2 + ["ended with 0"]
    assert sorted(job.wait(90).stdout.splitlines()) == sorted(expected)


COUNTS = """#!/bin/bash
cd {shared}
rank='n=0; trap "n=\\$((n + 1)); : >got.$CONDOR_MPI_RANK" USR1; trap "echo \\$n; exit" USR2
    : >ready.$CONDOR_MPI_RANK; while :; do sleep 0.05; done'
until_there() {{ until [ -e $1.0 -a -e $1.1 ]; do sleep 0.05; done; }}
start() {{ $1 mpirun -n 2 sh -c "$rank" & launch=$!; until_there ready; }}
finish() {{ kill -USR2 $launch; wait $launch; echo ended with $?; }}
"""
ONCE = {
    "an EXIT trap is no handler": """#SBATCH --signal=USR1@60
trap : EXIT; start; : >due; until_there got; finish""",
    "a handler beside an EXIT trap runs": """trap : EXIT; trap 'warned=1' SIGUSR1
start; : >due; until [ "$warned" ]; do sleep 0.05; done; until_there got; finish""",
    "a trap that runs late": """trap 'kill -USR1 $launch' USR1
start; (: >due; until_there got; sleep 6); sleep 1; finish""",
    "a launch that began after the job's signal": """trap 'warned=1' USR1; : >due
until [ "$warned" ]; do sleep 0.05; done; start; kill -USR1 $launch; sleep 1; finish""",
}


def _submit(pool, job_dir, text):
    (job_dir / "drive").write_text(COUNTS.format(shared=(shared := pool.shared_dir())) + text)
    lines = {"options": ["--script"], "transfer_input_files": "drive"}
    return pool.submit(job_dir, "./drive", nodes=1, mpi=FAST, **lines), shared


@pytest.mark.parametrize("case", ONCE)
def test_the_jobs_warning_reaches_each_rank_once_and_ends_no_script(pool, job_dir, case):
    job, shared = _submit(pool, job_dir, ONCE[case])
    job.wait_until((shared / "due").exists)
    pool.cli("signal", job.id, "USR1")
    result = job.wait(60)
    assert (result.exit_code, result.stdout) == (0, "1\n1\nended with 0\n"), result.stderr


def test_a_hangup_spares_nohup_and_a_signal_to_a_job_of_bash_arrives_once(pool, job_dir):
    text = """start nohup; kill -HUP $launch; sleep 1; finish; rm ready.*
set -m; start; kill -USR1 %%; sleep 1; finish"""
    result = _submit(pool, job_dir, text)[0].wait(60)
    assert result.stdout == "0\n0\nended with 0\n1\n1\nended with 0\n", result.stderr


def test_a_warning_for_a_launch_that_waits_for_cpus_is_not_lost(pool, job_dir):
    text = """start; mpirun -n 2 sleep 30 & second=$!
until grep -q 'a launch waits' /proc/$PPID/fd/2; do sleep 0.05; done
kill -USR1 $second; finish; wait $second; echo second $?"""
    result = _submit(pool, job_dir, text)[0].wait(60)
    assert result.stdout.splitlines()[-1] == "second 138", result.stderr


def test_warnings_that_come_as_a_launch_ends_leave_its_exit_code(pool, job_dir):
    text = """for round in $(seq 10); do
    env mpirun -n 1 sh -c 'trap "" USR1; : >ready.0; : >ready.1; sleep 0.1' & launch=$!
    until_there ready; rm ready.*
    while kill -USR1 $launch 2>/dev/null; do sleep 0.001; done
    wait $launch; echo $?
done"""
    result = _submit(pool, job_dir, text)[0].wait(60)
    assert result.stdout.split() == ["0"] * 10, result.stderr
