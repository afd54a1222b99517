"""What the tests of the commands about a job share."""

import json
import subprocess

from condor_mpi.model.files.lines import decode_lines
from support import MPIS

MPI = MPIS["debian-mpich"]


def submit(pool, job_dir, script, **how):
    return pool.submit(job_dir, ["sh", "-c", script], mpi=MPI, **how)


def record(job):
    return job.job_dir / ".condor-mpi" / job.id


def recorded(job, event):
    path = record(job) / "events.jsonl"
    lines = decode_lines(path.read_bytes()) if path.exists() else []
    return [line for line in lines if line["event"] == event]


def await_lines(job, count, attempt=1):
    """Wait until an attempt has printed so many lines."""
    path = record(job) / f"attempt-{attempt}.stdout"
    job.wait_until(
        lambda: path.exists() and path.read_bytes().count(b"\n") >= count,
        what=f"{count} lines of attempt {attempt}",
    )


def ask(job, command, *words, **how):
    return job.pool.cli(command, job.id, *words, **{"cwd": job.job_dir, **how})


def ask_json(job, command, *words):
    return json.loads(ask(job, command, *words, "--json").stdout)


def refusal(job, command, *words, **how):
    """Return the one line with which a command fails."""
    done = ask(job, command, *words, check=False, **how)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1), done
    return done.stderr


def start(job, command, *words, **streams):
    # Whatever a shell starts in the background ignores Ctrl-C, and so do its children.
    words = "env", "--default-signal=INT", "condor-mpi", command, job.id, *words
    line = job.pool.command("ap", *words, user="submitter", cwd=job.job_dir)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(line, stdin=subprocess.DEVNULL, **(streams or pipes))
