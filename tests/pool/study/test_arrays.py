"""An array queues one job for each value, and keeps their output apart."""

import json
import re

import pytest
from support.jobs.common import FAST
from support.sandboxes import contents, write
from support.waiting import wait_until

VALUES = {"300": "300", "a b": "a_b", 'it\'s "$(x)"': "it_s_x", "up/é": "up_é", "A B": "A_B~2"}


def submit(pool, job_dir, *words, check=True):
    command = "submit", "--mpi-prefix", FAST.prefix, *words
    done = pool.cli(*command, cwd=job_dir, check=check)
    return done.stdout.strip() if check else done


def status(pool, array):
    return json.loads(pool.cli("status", "--json", array).stdout)


def await_empty_queue(pool):
    wait_until(lambda: not pool.as_user("condor_q", "-af", "ClusterId").stdout, 120)


@pytest.mark.parametrize(
    ("kind", "suite"), [("--no-group", "trixie"), ("--no-group", "forky"), ("--group", "trixie")]
)
def test_each_task_gets_its_value_and_delivers_into_its_own_folder(pool, kind):
    pool.as_user("mkdir", job_dir := pool.workdir() / "my study")
    write(job_dir, **{"values": "\r\n".join(["", *VALUES, ""]).encode(), "data/in": b"sent\n"})
    write(job_dir.parent, outside=b"sent\n")
    script = """[ $CONDOR_MPI_RANK = 1 ] || exit 0; cat data/in $2 >seen
        echo changed | tee data/in >$2; printf '%s|%s' "$1" "$CONDOR_MPI_TASK" | tee result"""
    words = "-i", "data", "sh", "-c", script.replace("\n", ";"), "sh", "T={}", "../outside"
    array = submit(pool, job_dir, kind, "--array", "@values", "-N", 2, "--name", "t", *words)
    assert pool.cli("wait", array, timeout=240).returncode == 0
    found = contents(job_dir)
    for value, folder in VALUES.items():
        assert found[f"{folder}/result"].decode() == f"T={value}|{value}"
        assert (found[f"{folder}/seen"], found[f"{folder}/data/in"]) == (
            b"sent\n" * 2,
            b"changed\n",
        )
        assert [path.read_bytes() for path in (job_dir / folder).glob("t-*.out")] == [
            found[f"{folder}/result"]
        ]
        assert [path.read_text() for path in (job_dir / folder).glob("t-*.err")] == [""]
    assert (found["data/in"], (job_dir.parent / "outside").read_text()) == (b"sent\n", "sent\n")
    assert len(list(job_dir.glob(".condor-mpi/files/*.wrapper"))) == 1
    assert status(pool, array)["counts"] == {"succeeded": len(VALUES)}
    await_empty_queue(pool)


def test_an_array_runs_in_a_directory_below_tmp(pool):
    job_dir = pool.path("ap", pool.as_user("mktemp", "-d", "/tmp/study-XXXXXX").stdout.strip())
    array = submit(pool, job_dir, "--array", "1-2", "-N", 1, "sh", "-c", "echo $0 >result", "{}")
    assert pool.cli("wait", array, timeout=240).returncode == 0
    assert [(job_dir / value / "result").read_text() for value in "12"] == ["1\n", "2\n"]
    await_empty_queue(pool)


def test_retry_queues_only_the_tasks_that_failed(pool, job_dir):
    runs = pool.shared_dir()
    write(job_dir, **{f"in.{n}": b"%d" % (n % 2 * 3) for n in range(1, 5)})
    script = f"echo >>{runs}/$1; exit $(cat $2)"
    words = "--name", "n{}", "sh", "-c", script, "sh", "{}", "in.{}"
    array = submit(pool, job_dir, "--array", "1-4", "-N", 1, "--task-dir", "runs/{}", *words)
    done = pool.cli("wait", array, check=False)
    assert (done.returncode, "2 succeeded, 2 failed" in done.stderr) == (3, True)
    failed = status(pool, array)["failed"]
    assert [(task["value"], task["folder"]) for task in failed] == [
        ("1", "runs/1"),
        ("3", "runs/3"),
    ]
    assert f"3      failed  {failed[1]['job']}" in pool.cli("status", array).stdout
    assert status(pool, failed[1]["job"])["name"] == "n3"
    assert "is an array of jobs" in pool.cli("why", array, check=False).stderr
    await_empty_queue(pool)
    assert "`retry` needs it" in pool.cli("clean", "--dry-run", cwd=job_dir).stdout
    write(job_dir, **{"in.1": b"0", "in.3": b"0"})
    assert json.loads(pool.cli("retry", "--json", array).stdout)["values"] == ["1", "3"]
    pool.cli("wait", array)
    assert {name: len(data) for name, data in contents(runs).items()} == {
        "1": 2, "2": 1, "3": 2, "4": 1,
    }  # fmt: skip
    assert "has no failed task" in pool.cli("retry", array).stderr
    await_empty_queue(pool)
    pool.cli("clean", cwd=job_dir)
    assert [path.name for path in job_dir.glob(".condor-mpi/*/*")] == ["salt-1500"]


@pytest.mark.parametrize(("command", "suite"), [("rm", "trixie"), ("stop", "forky")])
def test_few_tasks_are_queued_at_once_and_all_end_together(pool, job_dir, command):
    script = "trap 'touch saved; exit' TERM; echo up; sleep 600 & wait"
    array = submit(
        pool, job_dir, "--array", "1-1000", "--max-running", 2, "-N", 2, "sh", "-c", script
    )
    wait_until(lambda: status(pool, array)["counts"] == {"running": 2, "waiting": 998}, 120)
    for task in status(pool, array)["tasks"][:2]:
        wait_until(lambda job=task["job"]: pool.cli("logs", job, check=False).stdout == "up\n" * 2)
    assert f"Array {array} (sh) has 1000 tasks: 2 running" in pool.cli("status").stdout
    pool.cli("clean", cwd=job_dir)
    assert list(job_dir.glob(".condor-mpi/files/*.wrapper"))
    pool.cli(command, array)
    assert pool.cli("wait", array, check=False).returncode == 143
    ended = "removed" if command == "rm" else "failed"
    assert status(pool, array)["counts"] == {ended: 2, "cancelled": 998}
    await_empty_queue(pool)
    assert sorted(path.parent.name for path in job_dir.glob("*/saved")) == ["1", "2"]


def test_a_slurm_array_script_runs_and_its_folders_stay_numbers(pool, job_dir):
    write(job_dir, run=b"#!/bin/sh\n#SBATCH --array=1-2\nsrun echo case $SLURM_ARRAY_TASK_ID\n")
    assert "submit --array" in submit(pool, job_dir, "-N", 1, "./run", check=False).stderr
    pool.cli("wait", submit(pool, job_dir, "--array", "1-2", "-N", 1, "./run"))
    found = {
        name: data for name, data in contents(job_dir).items() if name.endswith((".out", ".err"))
    }
    assert [found[name] for name in sorted(found)] == [b"", b"case 1\n", b"", b"case 2\n"]
    later = submit(pool, job_dir, "--dry-run", "--json", "-N", 1, "echo", "1", "2/")
    assert json.loads(later)["inputs"] == ["2"]


def test_nodes_share_an_input_in_each_run_of_a_task(pool, job_dir):
    write(job_dir, log=b"old\n", field=b"....", longer=b"ab\n")
    script = (
        "N=$CONDOR_MPI_NODE; echo $N >>log; printf $N | dd of=field bs=1 seek=$N conv=notrunc; "
        "echo longer | dd of=longer conv=notrunc"
    )
    words = "--array", "a", "-N", 2, "-i", "log", "-i", "field", "-i", "longer", "sh", "-c", script
    for _ in range(2):
        pool.cli("wait", submit(pool, job_dir, *words))
        found = [(job_dir / "a" / name).read_text() for name in ("log", "field", "longer")]
        assert found == ["old\n0\n1\n", "01..", "longer\n"]


def test_waiting_for_a_held_array_ends_with_the_reason(pool, job_dir):
    array = submit(pool, job_dir, "--array", "1-3", "--max-running", 1, "-N", 1, "sleep", 600)
    pool.as_user("condor_hold", array)
    done = pool.cli("wait", array, check=False)
    assert (done.returncode, f"array {array} is held" in done.stderr) == (125, True)


def test_what_cannot_work_is_refused_and_leaves_nothing(pool, job_dir):
    write(job_dir, **{"case.in": b"", "shared/in": b""})
    for words, text in (
        (["--array", " , ", "true"], "has no values"),
        (["--array", "1-999999999999", "true"], "may have 10,000 values"),
        (["--array", "1,2", "-i", "in.{}", "true"], "the input in.1 does not exist"),
        (["--array", "case.in,other", "-i", "{}", "true"], "for the value other, the input"),
        (["--array", "1", "-i", "shared", "--task-dir", "shared/{}", "true"], "shared is an input"),
        (["--array", "1", "--task-dir", "same", "true"], "that has {} in it"),
        (["--array", "1", "-x", "T={}", "true"], "CONDOR_MPI_TASK"),
        (["--array", "1", "-a", "getenv = A", "true"], "name each variable with -x"),
        (["--array", "1", "--shared-fs", "true"], "could overwrite each other"),
        (["--array", "1", "--max-running", 0, "true"], "at least 1"),
        (["--array", 1, 2, 3, "true"], "write a list as 1,2,3"),
        (["--array", "{1..3}", "true"], "write a list as 1,2,3"),
        (["--max-running", 2, "true"], "need --array"),
        (["--after", 99999, "true"], "--after: there is no job 99999.0"),
    ):
        done = submit(pool, job_dir, "-N", 1, *words, check=False)
        assert (done.returncode, text in done.stderr) == (125, True), done.stderr
    assert {path.name for path in job_dir.iterdir()} - {".condor-mpi"} == {"case.in", "shared"}
    assert not pool.as_user("condor_q", "-af", "ClusterId").stdout
    planned = submit(
        pool, job_dir, "-N", 1, "--array", "case.in", "--dry-run", "--json", "cat", "{}"
    )
    assert json.loads(planned)["folders"] == ["case.in.out"]
    assert submit(pool, job_dir, "-N", 1, "--wait", "echo", "{}") == "{}"


def test_tasks_keep_what_sbatch_lines_ask_for_and_their_array_is_listed(pool, job_dir):
    write(job_dir, run=b"#!/bin/sh\n#SBATCH --gres=gpu:2 --job-name wing\nsrun true\n")
    array = submit(pool, job_dir, "--force", "--array", "1-2", "-N", 1, "./run")
    texts = [path.read_text() for path in job_dir.glob(".condor-mpi/studies/*/task-1.sub")]
    assert re.search(r"request_gpus += 2\n", texts[0]) and "2/wing-" in texts[0]
    assert array in [one.get("array") for one in json.loads(pool.cli("status", "--json").stdout)]
    pool.cli("rm", array)
    await_empty_queue(pool)
