"""Every name that we give to a file that outlasts the job."""

from __future__ import annotations

from collections.abc import Iterator

from condor_mpi.model.tuples import NamedTuple

RECORDS = ".condor-mpi"
TASK_MARK = ".condor-mpi-task"  # a file in the folder of each task of an array
STUDIES = f"{RECORDS}/studies"
# Our files in the spool lie in a folder, because HTCondor copies the spool into each sandbox, and
# top-level files from there to the user.
SPOOL_FOLDER = ".condor-mpi-spool"
# Where the program runs, relative to HTCondor's directory for the node. The folders between are
# read-only. So a write to `../NAME` fails, and is not lost in silence.
WORKDIR = "_condor_mpi/_/_/job"
NODE_FOLDER = ".condor-mpi-node"  # unlike a node's scratch folder, it lasts as long as the sandbox
# HTCondor copies these to the job's directory if a job that lists `.` as output is killed.
OF_A_SANDBOX = (WORKDIR.partition("/")[0], NODE_FOLDER)
# Stands in place of a checkpoint to resume from, if that checkpoint's job has got to its end.
NOTHING_LEFT = "finished"
PARTIAL = ".part-"  # how the name of a file starts while it is being uploaded
STREAMS = ("stdout", "stderr", "index")


class RecordPaths(NamedTuple):
    """The paths in a job's run record, relative to the job's directory."""

    job: str

    @property
    def folder(self) -> str:
        return f"{RECORDS}/{self.job}"

    @property
    def events(self) -> str:
        return f"{self.folder}/events.jsonl"

    def stream(self, attempt: int, name: str) -> str:
        return f"{self.folder}/attempt-{attempt}.{name}"

    def manifest(self, attempt: int) -> str:
        return f"{self.folder}/attempt-{attempt}.manifest.json"

    def recovered(self, attempt: int) -> str:
        return f"{self.folder}/attempt-{attempt}.recovered.json"

    def usage(self, attempt: int) -> str:
        return f"{self.folder}/attempt-{attempt}.usage.jsonl"

    @property
    def checkpoints(self) -> str:
        return f"{self.folder}/checkpoints"

    def checkpoint(self, number: int) -> str:
        return f"{self.checkpoints}/{number}"

    def rescued(self, attempt: int, node: int) -> str:
        """Where a node that has lost node 0 puts its output."""
        return f"{self.folder}/rescued/attempt-{attempt}/node-{node}"

    @property
    def staging(self) -> str:
        return f"{self.folder}/staged"

    def staged(self, attempt: int) -> str:
        """Where an attempt's output waits for the commit, laid out like the job's directory."""
        return f"{self.staging}/attempt-{attempt}"

    @property
    def replaced(self) -> str:
        return f"{self.folder}/replaced"

    def exchange(self, command_id: str) -> str:
        return f"{self.folder}/exchange/{command_id}"

    @property
    def partial_prefix(self) -> str:
        """How the name of a file starts while it is being uploaded."""
        return f"{PARTIAL}{self.job}-"


class SpoolPaths(NamedTuple):
    """The paths in the spool, the job's private folder on the access point.

    Only the job's owner may read or write these files. They are only ever appended to.
    """

    folder: str

    @property
    def ledger(self) -> str:
        return f"{self.folder}/ledger"

    @property
    def gather_log(self) -> str:
        return f"{self.folder}/gathering"

    def contact(self, token: str) -> str:
        return f"{self.folder}/contact.{token}"

    def notes(self, token: str) -> str:
        return f"{self.folder}/notes.{token}"

    def sizes(self, token: str) -> str:
        return f"{self.folder}/sizes.{token}"

    def commands(self, attempt: int) -> str:
        return f"{self.folder}/commands.{attempt}"

    def replies(self, attempt: int) -> str:
        return f"{self.folder}/replies.{attempt}"

    def session(self, command_id: str) -> str:
        """The common start of the names of the files that carry an `exec`'s input and output."""
        return f"{self.folder}/session-{command_id}"

    def spare(self, attempt: int, name: str) -> str:
        """Where a file of the run record goes if it cannot be written in the job's directory."""
        return f"{self.folder}/attempt-{attempt}.{name}"


def own_spool(job_dir: str, job: str, queued: int) -> str:
    """The spool that we make for an ordinary (vanilla) job, which gets none from HTCondor."""
    return f"{job_dir}/{RECORDS}/spool/{job}-{queued}"


def kept_path(copy: str, source: str) -> str:
    """Where a kept copy holds the file that was at `source` on the node."""
    if ".." in source:
        source = "/".join("%2E%2E" if name == ".." else name for name in source.split("/"))
    return f"{copy}/files/{source}"


def split(path: str) -> tuple[str, str]:
    """The folder and the last name, in a fraction of the time that `posixpath.split` takes."""
    folder, slash, name = path.rpartition("/")
    return folder or slash, name


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0].rstrip("/"):
        yield path
