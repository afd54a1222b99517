"""The job's stdout and stderr arrive before node 0 exits, and a long stdout is stored once."""

import signal
import stat

import pytest
from support.jobs.common import FAST, WAIT_FOR_ALL, before_the_exit, start_gated
from support.jobs.work import Work

LINES = 300_000


def numbers(first):
    return "".join(f"{number}\n" for number in range(first, LINES + 1))


def test_it_is_stored_once_and_a_later_job_leaves_it_whole(pool, job_dir):
    def logs(work, **how):
        return pool.cli("logs", work.job.id, cwd=job_dir, **how)

    works = []
    for first in (1, 2):
        works.append(Work(pool, job_dir, f"[ $N = 0 ] || seq {first} {LINES}", nodes=2))
        assert works[-1].job.wait().stdout == numbers(first)
        assert (job_dir / "out.0").samefile(works[-1].record / "attempt-1.stdout")
    assert [logs(work).stdout for work in works] == [numbers(1), numbers(2)]
    (job_dir / "out.0").write_text("something else\n")
    refused = logs(works[1], check=False)
    assert (refused.stdout, "has been changed since" in refused.stderr) == ("", True)


def test_a_rerun_leaves_the_earlier_attempts_whole(pool, job_dir):
    script = f"run=$(wc -l <$notes/runs.0); seq $run {LINES}; code=$((2 - run))"
    work = Work(pool, job_dir, script, nodes=1, max_retries=1)
    work.wait_until_written(2)
    work.job.wait_until(lambda: len(work.recorded("ended")) == 2, what="the rerun's end")
    assert work.job.wait().stdout == numbers(2)
    assert (work.record / "attempt-1.stdout").read_text() == numbers(1)


def test_an_output_that_is_a_link_stays_one(pool, job_dir):
    (job_dir / "elsewhere").touch()
    pool.as_user("ln", "-s", "elsewhere", "out.0", cwd=job_dir)
    assert Work(pool, job_dir, f"seq {LINES}", nodes=1).job.wait().exit_code == 0
    assert (job_dir / "out.0").is_symlink()
    assert (job_dir / "elsewhere").read_text() == numbers(1)


@pytest.mark.both_suites
@pytest.mark.parametrize("long_stream", ["neither", "err.0"])
def test_both_arrive_before_the_exit_and_htcondor_leaves_them_alone(pool, job_dir, long_stream):
    """A hold can cut HTCondor's transfer off, and after the release it reports exit code 0."""
    gate, count = pool.shared_dir(), LINES if long_stream == "err.0" else 2
    script = (
        f"touch {gate}/ready; until [ -e {gate}/go ]; do sleep 0.05; done; echo 42; seq {count} >&2"
    )
    job = pool.submit(job_dir, ["sh", "-c", script], nodes=1, cpus=1, mpi=FAST)
    job.wait_until((gate / "ready").exists)
    files = [job_dir / "out.0", job_dir / "err.0"]
    with before_the_exit(pool, job, gate / "go"):
        assert [file.read_text().split()[-1:] for file in files] == [["42"], [str(count)]]
        written = [file.stat().st_ctime_ns for file in files]
    assert job.wait().exit_code == 0
    assert [file.stat().st_ctime_ns for file in files] == written


def test_a_worker_that_is_killed_does_not_empty_an_output_that_all_nodes_name(pool, job_dir):
    job, go = start_gated(pool, job_dir, FAST, output="out", **WAIT_FOR_ALL)
    [wrapper] = [one for one in job.processes(1) if one.parent == job.starter_pid(1)]
    with before_the_exit(pool, job, go):
        pool.kill(wrapper.host, wrapper.pid, signal.SIGKILL)
    job.wait()
    assert (job_dir / "out").read_text() == "sum 15\n"


@pytest.mark.parametrize("count", [2, LINES])
def test_both_follow_the_umask_of_the_submitter(pool, job_dir, count):
    for name in ("out", "err"):
        pool.as_user("sh", "-c", f"echo earlier >{name}; chmod 644 {name}", cwd=job_dir)
    submit = f"condor-mpi submit --wait -N 1 -a output=out -a error=err seq {count}"
    pool.as_user("sh", "-c", f"umask 077; {submit}", cwd=job_dir)
    files = [job_dir / "out", job_dir / "err"]
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o600]
    assert (files[0].read_text().split()[-1], files[1].read_text()) == (str(count), "")


@pytest.mark.both_suites
@pytest.mark.parametrize(
    ("count", "output", "remaps", "lands", "more"),
    [
        (2, "out", "out=moved; err=/dev/null", "moved", {}),
        (LINES, "out", "out=moved; err=/dev/null", "moved", {}),
        (2, "out", "_condor_stdout=first; first=moved; err=/dev/null", "moved", {}),
        (2, "logs/out", "logs=other; err=/dev/null", "other/out", {}),
        (2, "out", "out=moved; err=/dev/null", "other/moved", {"+OutputDirectory": '"other"'}),
    ],
)
def test_remaps_apply_to_both(pool, job_dir, count, output, remaps, lands, more):
    pool.as_user(
        "sh", "-c", f"mkdir logs other; echo mine >{output}; echo stale >{lands}", cwd=job_dir
    )
    lines = {"output": output, "error": "err", "transfer_output_remaps": f'"{remaps}"', **more}
    command = ["sh", "-c", f"seq {count}; echo noise >&2"]
    job = pool.submit(job_dir, command, nodes=1, cpus=1, mpi=FAST, **lines)
    assert job.wait().exit_code == 0
    assert (job_dir / lands).read_text().split() == [str(number + 1) for number in range(count)]
    assert (job_dir / output).read_text() == "mine\n"
    assert not any(path.read_text() for path in job_dir.glob("**/err"))


def test_two_spellings_of_one_file_get_both_streams(pool, job_dir):
    work = Work(
        pool, job_dir, f"seq {LINES}; echo last >&2", nodes=1, output="both", error="./both"
    )
    assert work.job.wait().exit_code == 0
    assert (job_dir / "both").read_text() == numbers(1) + "last\n"
    assert (work.record / "attempt-1.stdout").read_text() == numbers(1)
