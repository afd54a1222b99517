"""A job that has finished but cannot deliver, and its restart."""

from support.jobs.work import Work

RESULTS = """
    produce first.$N 1000; produce results/r.$N 3000000; mkdir -p hollow; ln -sf first.0 link
    seq -f "node $N line %g" 2000; echo "complaint $N" >&2
"""


def stuck_in_delivery(pool, *options, script=RESULTS, **lines):
    """Return a finished job whose uploads have filled the disk halfway through a file."""
    disk = pool.small_disk(megabytes=32)
    work = Work(
        pool, disk.job_dir, script, *options, gated=True, log=pool.workdir() / "log", **lines
    )
    work.wait_until_written()
    disk.fill(leave=1500000)
    work.finish()
    work.wait_for_log("No space left on device (results/r.")
    return work, disk


def restart(pool, work):
    before = work.job.starts
    pool.reset_connections()
    work.job.wait_until(lambda: work.job.starts > before, what="the restart")
