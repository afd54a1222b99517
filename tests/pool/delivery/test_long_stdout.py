"""A long stdout is stored once, and HTCondor never writes through to the record's copy."""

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
