"""A job waits for others, gets what they have made, and can go on from their checkpoint."""

import json
import os

import pytest
from support.jobs.common import FAST
from support.sandboxes import write
from support.waiting import wait_until

COUNT = """#!/bin/sh
# Counts to 3, one step for each job, and then waits for its time limit.
n=$(($(cat state.$CONDOR_MPI_NODE 2>/dev/null || echo 0) + 1))
echo $n >state.$CONDOR_MPI_NODE
echo step $n
[ $n = 3 ] || exec sleep 600
"""


def submit(pool, job_dir, *words):
    return pool.cli("submit", "--mpi-prefix", FAST.prefix, *words, cwd=job_dir).stdout.strip()


def ask(pool, command, *jobs):
    return json.loads(pool.cli(command, "--json", *jobs, check=False).stdout)


def gated(pool, job_dir, then):
    gate = pool.shared_dir() / "go"
    script = f"until [ -e {gate} ]; do sleep 0.1; done; {then}"
    return submit(pool, job_dir, "-N", 1, "sh", "-c", script), gate


def await_empty_queue(pool):
    wait_until(lambda: not pool.as_user("condor_q", "-af", "ClusterId").stdout, 120)


@pytest.mark.both_suites
def test_it_starts_after_them_with_the_files_that_they_have_made(pool, job_dir):
    first, gate = gated(
        pool, job_dir, "printf '#!/bin/sh\\ncat $1 d/*' >run; chmod +x run; echo 1 >a"
    )
    second = submit(pool, job_dir, "-N", 1, "sh", "-c", "mkdir d; echo 2 >d/b; echo 3 >c")
    after = "--after", first, "--after", second, "-N", 2, "-i", "d/*"
    jobs = [
        submit(pool, job_dir, kind, *after, "--stdin", "c", "./run", word)
        for kind, word in (("--no-group", "a"), ("--group", "-"))
    ]
    for status in ask(pool, "status", *jobs):
        assert (status["state"], status["after"][0]) == ("idle", first)
    assert f"it waits for job {first}" in ask(pool, "why", jobs[1])["text"]
    pool.as_user("condor_release", "-all")
    idle = (
        "condor_q",
        "-constraint",
        "JobStatus == 1 && CondorMpiAfter =!= undefined",
        "-af",
        "ProcId",
    )
    wait_until(lambda: not pool.as_user(*idle).stdout, 120, "both to be held again")
    gate.touch()
    assert [one["exit_code"] for one in ask(pool, "wait", *jobs)] == [0, 0]
    printed = [sorted(pool.cli("logs", job).stdout.split()) for job in jobs]
    assert printed == [["1", "1", "2", "2"], ["2", "2", "3"]]
    await_empty_queue(pool)


@pytest.mark.parametrize(("kind", "suite"), [("--no-group", "trixie"), ("--group", "forky")])
def test_arguments_and_names_reach_it_byte_for_byte(pool, job_dir, kind):
    first, gate = gated(pool, job_dir, "echo made >'don nées'")
    words = ["don nées", "20°", "a\\b", 'c\\"d', "it's", "\udcff", "end\\"]
    script = 'cat "$1" >seen; printf "%s\\n" "$@" >>seen'
    job = submit(
        pool, job_dir, kind, "--after", first, "-N", 2, "-n", 1, "sh", "-c", script, "-", *words
    )
    gate.touch()
    pool.cli("wait", job)
    assert os.fsdecode((job_dir / "seen").read_bytes()).splitlines() == ["made", *words]


def test_a_failure_ends_those_that_needed_a_success_and_why_says_so(pool, job_dir):
    first, gate = gated(pool, job_dir, "exit 3")
    needs = submit(pool, job_dir, "--after", first, "-N", 2, "touch", "never")
    further = submit(pool, job_dir, "--after", needs, "--array", "1-2", "-N", 1, "true")
    anyway = submit(pool, job_dir, "--after-any", first, "-N", 1, "true")
    lacks = submit(pool, job_dir, "--after-any", first, "-N", 1, "-i", "unmade", "true")
    gate.touch()
    codes = [one["exit_code"] for one in ask(pool, "wait", anyway, needs, further, lacks)]
    assert codes == [0, 143, 125, 143]
    assert pool.cli("wait", anyway, first, needs, check=False).returncode == 3
    assert f"job {first} ended with 3, but --after needs" in ask(pool, "why", needs)["text"]
    assert f"job {needs} was removed" in ask(pool, "status", further)["reason"]
    assert "the input unmade does not exist" in pool.cli("wait", lacks, check=False).stderr
    late = pool.cli("submit", "--after", first, "-N", 1, "true", cwd=job_dir, check=False)
    assert (late.returncode, "ended with 3" in late.stderr) == (125, True)
    await_empty_queue(pool)
    assert not (job_dir / "never").exists()


def test_neither_a_job_nor_its_dagman_job_is_left_without_the_other(pool, job_dir):
    first, gate = gated(pool, job_dir, "true")
    one, other = (submit(pool, job_dir, "--after", first, "-N", 1, "true") for _ in range(2))
    its_dagman = f'JobBatchName == "condor-mpi wait of {other.partition(".")[0]}"'
    pool.as_user("condor_rm", "-constraint", its_dagman)
    pool.cli("rm", one)
    assert [each["exit_code"] for each in ask(pool, "wait", one, other)] == [143, 143]
    query = "condor_q", "-constraint", "CondorMpiRound =!= undefined", "-af", "ClusterId"
    wait_until(lambda: not pool.as_user(*query).stdout, 120)
    gate.touch()


def test_the_wait_for_a_removed_array_lasts_until_its_tasks_have_saved(pool, job_dir):
    folder = pool.shared_dir()
    saves = f"trap '' TERM; touch {folder}/up; sleep 600"
    array = submit(pool, job_dir, "--array", 1, "-N", 1, "sh", "-c", saves)
    later = submit(pool, job_dir, "--after-any", array, "-N", 1, "true")
    wait_until((folder / "up").exists, 120)
    pool.cli("rm", array)
    assert ask(pool, "wait", later)[0]["exit_code"] == 0


def test_removing_one_job_of_a_chain_ends_it(pool, job_dir):
    write(job_dir, count=COUNT.encode())
    words = "-N", 1, "--checkpoint", "state.*", "sh", "count"
    jobs = [submit(pool, job_dir, *words)]
    jobs += (submit(pool, job_dir, "--resume-from", jobs[-1], *words) for _ in range(2))
    wait_until(lambda: pool.cli("logs", jobs[0], check=False).stdout, 120)
    pool.cli("rm", jobs[0])
    assert [one["exit_code"] for one in ask(pool, "wait", *jobs)] == [143] * 3
    assert "so --resume-from cannot go on" in ask(pool, "why", jobs[2])["text"]


def test_a_dry_run_takes_an_input_that_is_still_to_be_made(pool, job_dir):
    name = submit(pool, job_dir, "--dry-run", "-N", 1, "-i", "later/in", "cat", "later/in")
    write(job_dir, **{"later/in": b"made\n"})
    job = pool.as_user("condor_submit", "-terse", name, cwd=job_dir).stdout.split()[0]
    pool.cli("wait", job)
    assert pool.cli("logs", job).stdout == "made\n"


def test_a_dry_run_writes_no_file_that_would_start_too_early(pool, job_dir):
    first, _ = gated(pool, job_dir, "true")
    assert submit(pool, job_dir, "--dry-run", "--after", first, "-N", 1, "true") == ""
    assert not list(job_dir.glob("*.sub"))


@pytest.mark.parametrize(("kind", "suite"), [("--no-group", "trixie"), ("--group", "forky")])
def test_a_chain_goes_on_from_each_checkpoint_until_the_program_has_finished(pool, job_dir, kind):
    write(job_dir, count=COUNT.encode())
    (job_dir / "count").chmod(0o755)
    words = kind, "-N", 2, "--time-limit", 3, "./count"
    jobs = [submit(pool, job_dir, "--checkpoint", "state.*", *words)]
    assert pool.cli("wait", jobs[0], check=False).returncode == 124
    wrong = pool.cli(
        "submit", "--resume-from", jobs[0], "-N", 3, "./count", cwd=job_dir, check=False
    )
    assert "continue it with -N 2" in wrong.stderr
    jobs.append(submit(pool, job_dir, "--resume-from", jobs[0], *words))
    for _ in range(2):
        jobs.append(
            submit(pool, job_dir, "--resume-from", jobs[-1], "--checkpoint", "state.*", *words)
        )
    assert [one["exit_code"] for one in ask(pool, "wait", *jobs)] == [124, 124, 0, 0]
    printed = [pool.cli("logs", job).stdout for job in jobs]
    assert printed == ["step 1\n" * 2, "step 2\n" * 2, "step 3\n" * 2, ""]
    assert [path.read_text() for path in job_dir.glob("state.?")] == ["3\n"] * 2
    await_empty_queue(pool)
