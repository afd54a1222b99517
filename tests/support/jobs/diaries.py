"""Start jobs whose ranks keep a diary, as `programs/awkward.c` does, and read it."""

from support.jobs.common import FAST
from support.jobs.work import read_record


class Run:
    """A job of one rank for each letter of `habits`, on two nodes unless told otherwise."""

    def __init__(self, pool, habits, *options, mpi=FAST, program="awkward", before=(), **lines):
        self.pool, self.job_dir, self.folder = pool, pool.workdir(), pool.shared_dir()
        self.size = len(habits)
        command = [*before, mpi.build(f"tests/support/programs/{program}.c"), self.folder, habits]
        options = ["-n", self.size, *options]
        self.job = pool.submit(
            self.job_dir, command, mpi=mpi, options=options, **{"nodes": 2, "cpus": 2, **lines}
        )

    def diary(self, what):
        """Return the numbers that each rank has noted under `what`, in the order of the ranks."""
        path = self.folder / "diary"
        lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return [
            [int(line[2]) for line in lines if line[:2] == [str(rank), what]]
            for rank in range(self.size)
        ]

    def wait_for(self, what, times=1):
        self.job.wait_until(
            lambda: min(map(len, self.diary(what))) >= times, 120, f"'{what}' {times} times"
        )
        return self

    def ready(self, times=1):
        return self.wait_for("ready", times)

    def finish(self):
        (self.folder / "go").touch()
        return self.job.wait()

    def processes(self, node=None):
        return [process for process in self.job.processes(node) if process.name == "awkward"]

    def states(self):
        """Return the text of each rank's state file at home."""
        return {int(path.suffix[1:]): path.read_text() for path in self.job_dir.glob("state.?")}


def recorded(job, event):
    """Return the events of one kind in a job's run record."""
    return read_record(job.job_dir / ".condor-mpi" / job.id, event)


def wait_for_record(job, event, times=1):
    return job.wait_until(
        lambda: recorded(job, event)[times - 1 :], 60, f"'{event}' in the record"
    )[0]


def said(job):
    return "\n".join(message["text"] for message in recorded(job, "message"))


def shared_memory(pool):
    return [path for host in pool.execute_hosts for path in pool.path(host, "/dev/shm").iterdir()]
