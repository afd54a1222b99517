"""The interfaces through which the head acts. `node` implements them, and tests simulate them.

The *ledger* is a file in the spool that tells later attempts what earlier ones did. A *manifest*
lists files, with one `Entry` for each. The *streams* are the job's stdout and stderr.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from condor_mpi.model.errors import Problem
from condor_mpi.model.files.commit_rules import Committed, Merged, Plan, Survey
from condor_mpi.model.files.lines import Line
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import Callable, Protocol, TypeVar
from condor_mpi.model.launch.layout import LauncherArguments
from condor_mpi.model.outcome import Usage
from condor_mpi.protocol.tasks import Task

T = TypeVar("T")
OnRetry = Callable[[str], object]  # is told why a try has failed
FinalLine = Callable[[Mapping[str, int]], Mapping[str, object]]  # from each stream's length


class JobDirectory(Protocol):
    """The user's files on the access point. These calls block, like those of `Store`."""

    def survey(
        self, entries: Sequence[Entry], checkpoint: Sequence[str], others: Sequence[str]
    ) -> Survey:
        """Find what in the job's directory bears on these entries' names, such as links.

        `others` are the folders of any other files with which the entries must not collide.
        """

    def links_among(self, paths: Sequence[str]) -> list[str]: ...

    def choose_staging(
        self, attempt: int, entries: Sequence[Entry], final: bool
    ) -> Sequence[Entry]:
        """Give each entry its `staged` path."""

    def open_staging(self) -> None:
        """Create the run record's folder for staged files, which is closed to other users."""

    def still_staged(self, entries: Sequence[Entry]) -> list[Entry]: ...

    def delivered(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return the entries that seem to be under their final names already."""

    def unprotect(self, entries: Sequence[Entry], linked_too: bool) -> None:
        """Restore the mode of files that were delivered read-only to protect a checkpoint.

        Those that are still links into a checkpoint are left out, unless `linked_too` is set.
        """

    def tidy(self, entries: Sequence[Entry]) -> None:
        """Remove or finish what an interrupted upload has left of these entries."""

    def tidy_rescued(self, before: int) -> None:
        """Remove what interrupted rescues have left, in the attempts before this number."""

    def changes_inputs(self, plan: Plan) -> bool:
        """Whether this commit would change the inputs that a restart is sent."""

    def merge(self, entries: Sequence[Entry], done: Committed) -> Merged: ...

    def discard(self, staged: Iterable[str]) -> None: ...

    def note_written(self, lines: Sequence[str]) -> None:
        """Tell later jobs how inputs have changed, in lines such as those of `changes_of`."""

    def written(self, directories: Collection[str]) -> set[str]:
        """Return what jobs have noted there: each change as `OLD>NEW`, and each `merge_digest`."""

    def commit(self, plan: Plan, done: Committed) -> None:
        """Give the files their names. If one fails, OSError is raised after the rest are placed."""

    def replaced(self) -> str:
        """A line about the older files that this job has set aside, if there are any."""


class Store(Protocol):
    """The ledger and the run record. Calls block, so they run only inside `HeadPort.in_thread`."""

    @property
    def directory(self) -> JobDirectory: ...

    def note(self, event: str, **fields: object) -> None:
        """Append to the ledger."""

    def note_usage(self, attempt: int, total: Usage) -> None:
        """Append the usage to the ledger. The line may be lost, as the next one makes up for it."""

    def folders_among(self, paths: Sequence[str]) -> list[str]:
        """Return the paths that are writable folders in the job's directory, or links to one."""

    def close_meeting(self, exit_code: int) -> None:
        """Tell nodes that start late that the attempt is over."""

    def end_group(self, exit_code: int) -> None:
        """Mark the group's job as over. A member that starts later runs nothing, and leaves."""

    def restart_group(self, was_signalled: bool) -> None:
        """Have the members go back to the queue, or be held if one of them is."""

    def return_to_hosts(self, result: Line, nodes: Sequence[int]) -> bool:
        """Have the job go back to the queue, and these nodes ask for the hosts of that result.

        Returns False if it cannot, as when it has already waited for those hosts in vain.
        """

    def save_usage(self, statement: Mapping[str, object]) -> None:
        """Store this report of usage and the one before it, in place of all earlier ones."""

    def save_manifest(self, attempt: int, entries: Sequence[Entry]) -> None: ...

    def secure_result(self, entries: Sequence[Entry]) -> Mapping[str, int]:
        """Store the manifest and the ranks' output so far. Returns each stream's length."""

    def load_manifest(self, attempt: int) -> Sequence[Entry] | None: ...

    def load_unnamed(self, attempt: int) -> Sequence[Entry] | None:
        """Return the files that the nodes had listed, from a kept result without names."""

    def mend_streams(self, attempt: int, lengths: Mapping[str, int]) -> bool:
        """Complete an earlier attempt's recorded output. Returns whether it is whole."""

    def replay(self, attempt: int, lengths: Mapping[str, int]) -> None:
        """Write an earlier attempt's recorded stdout and stderr to this attempt's own."""

    def save_checkpoint(self, number: int, entries: Sequence[Entry]) -> None: ...

    def load_checkpoint(self, folder: str) -> Sequence[Entry] | None: ...

    def remove_checkpoints(self, but: Collection[int]) -> None: ...

    def remove_spare_copies(self) -> None:
        """Remove the copies of output that a group's lost members have left in the spool."""

    def deliver_streams(self) -> None:
        """Deliver the job's stdout and stderr now. The batch system may fail to after our exit."""

    def check_room(self) -> None:
        """Raise unless the batch system will be able to write the job's stdout and stderr."""

    def publish(self, attributes: Mapping[str, bool | float | str]) -> None:
        """Set attributes in the job's ClassAd."""

    def announce(self, text: str) -> None:
        """Add to the job's event log."""


class HeadPort(Protocol):
    @property
    def store(self) -> Store: ...

    def in_thread(self, work: Callable[[], T], on_retry: OnRetry | None = None) -> Task[T]:
        """Do blocking work on a thread. With `on_retry`, repeat it while it raises OSError."""

    def keep_result(self, entries: Sequence[Entry], line: FinalLine, is_named: bool) -> str:
        """Put the result into node 0's kept copy. Returns its path, or "" if none. Blocks."""

    def has_all_output(self) -> bool:
        """Whether all that the ranks have printed is written on node 0."""

    def send(self, node: int, message: object) -> None: ...

    def disconnect(self, node: int) -> None: ...

    def say(self, text: str) -> None:
        """Write a message of condor-mpi's own to the job's stderr and the run record."""

    def record(self, event: str, **fields: object) -> None:
        """Add an event to the run record, without blocking."""

    def hurry_record(self) -> None:
        """Have the events so far written now, without blocking. They are usually saved up."""

    def start_launcher(self, launch: int, arguments: LauncherArguments) -> None: ...

    def spare_port(self) -> int:
        """A port on node 0 that nothing listens on."""

    def flushed(self) -> bool:
        """Whether all output and events are written, or cannot be for now."""

    def unwritten(self) -> Problem | None:
        """Why the job's stdout or stderr is not whole, if it is not."""

    def leave(self, exit_code: int, seal_streams: bool) -> None: ...
