"""All that the head can do to the world. `node` has the real thing; tests have simulations."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from condor_mpi.model.errors import Problem
from condor_mpi.model.files.commit_rules import Committed, Merged, Plan, Survey
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import Callable, Protocol, TypeVar
from condor_mpi.model.launch.layout import LauncherArguments
from condor_mpi.model.outcome import Usage
from condor_mpi.protocol.tasks import Task

T = TypeVar("T")
OnRetry = Callable[[str], object]  # is told why a try has failed
FinalLine = Callable[[Mapping[str, int]], Mapping[str, object]]  # given each stream's length


class JobDirectory(Protocol):
    """The user's files on the access point. These calls block, like those of `Store`."""

    def survey(self, entries: Sequence[Entry], checkpoint: Sequence[str]) -> Survey: ...

    def links_among(self, paths: Sequence[str]) -> list[str]: ...

    def choose_staging(
        self, attempt: int, entries: Sequence[Entry], final: bool
    ) -> Sequence[Entry]:
        """Give each entry its `staged` path."""

    def open_staging(self) -> None:
        """Make the record's folder for staged files, which is closed to others."""

    def still_staged(self, entries: Sequence[Entry]) -> list[Entry]: ...

    def delivered(self, entries: Sequence[Entry]) -> list[Entry]:
        """Those that seem to have their names already."""

    def unprotect(self, entries: Sequence[Entry]) -> None:
        """Give those their own mode that were delivered read-only, for a checkpoint's sake."""

    def tidy(self, entries: Sequence[Entry]) -> None:
        """Remove or finish what an upload that was cut short has left of these."""

    def changes_inputs(self, plan: Plan) -> bool:
        """Whether a restart after this commit would be sent other inputs."""

    def merge(self, entries: Sequence[Entry], done: Committed) -> Merged: ...

    def discard(self, staged: Iterable[str]) -> None: ...

    def note_written(self, checksums: Sequence[str]) -> None:
        """Let later jobs know that these versions of inputs are a program's, and not the user's."""

    def written_among(self, checksums: Collection[str]) -> set[str]: ...

    def commit(self, plan: Plan, done: Committed) -> None:
        """Raises OSError if a file could not be placed, once all the others are."""

    def replaced(self) -> str:
        """A line about the older files that this job has set aside, if there are any."""


class Store(Protocol):
    """The access point. These calls block, so they run only inside `HeadPort.in_thread`."""

    @property
    def directory(self) -> JobDirectory: ...

    def note(self, event: str, **fields: object) -> None:
        """Append to the ledger."""

    def note_usage(self, attempt: int, total: Usage) -> None:
        """Likewise, but the line may be lost. The next one makes up for it."""

    def folders_among(self, paths: Sequence[str]) -> list[str]:
        """Those that are writable folders in the job's directory, or links to one."""

    def close_meeting(self, exit_code: int) -> None:
        """Tell nodes that start late that the attempt is over."""

    def end_group(self, exit_code: int) -> None:
        """From now on a member that starts does not run the program, and leaves the queue."""

    def restart_group(self, was_signalled: bool) -> None:
        """Have the members go back to the queue, or be held if one of them is."""

    def save_usage(self, statement: Mapping[str, object]) -> None:
        """Keep this statement and the one before it, in place of all earlier ones."""

    def save_manifest(self, attempt: int, entries: Sequence[Entry]) -> None: ...

    def secure_result(self, entries: Sequence[Entry]) -> Mapping[str, int]:
        """Store the manifest and the ranks' output so far. Returns each stream's length."""

    def load_manifest(self, attempt: int) -> Sequence[Entry] | None: ...

    def mend_streams(self, attempt: int, lengths: Mapping[str, int]) -> bool:
        """Complete an earlier attempt's recorded output. Returns whether it is whole."""

    def replay(self, attempt: int, lengths: Mapping[str, int]) -> None: ...

    def save_checkpoint(self, number: int, entries: Sequence[Entry]) -> None: ...

    def load_checkpoint(self, folder: str) -> Sequence[Entry] | None: ...

    def remove_checkpoints(self, but: Collection[int]) -> None: ...

    def remove_spare_copies(self) -> None:
        """Those that a group's lost members have left in the spool."""

    def link_stdout(self) -> None:
        """Where it saves room, make the record's stdout and the job's own the same file."""

    def check_room(self) -> None:
        """Raise unless the batch system will be able to write the job's stdout and stderr."""

    def publish(self, attributes: Mapping[str, bool | float | str]) -> None: ...

    def announce(self, text: str) -> None:
        """Add to the job's event log."""


class HeadPort(Protocol):
    @property
    def store(self) -> Store: ...

    def in_thread(self, work: Callable[[], T], on_retry: OnRetry | None = None) -> Task[T]:
        """With `on_retry`, the work is repeated for as long as it raises OSError."""

    def keep_result(self, entries: Sequence[Entry], line: FinalLine) -> str:
        """Blocks. Put the result into node 0's kept copy, and return that if there is a place."""

    def send(self, node: int, message: object) -> None: ...

    def disconnect(self, node: int) -> None: ...

    def say(self, text: str) -> None:
        """One of our own messages, to the job's stderr and its record."""

    def record(self, event: str, **fields: object) -> None: ...

    def start_launcher(self, launch: int, arguments: LauncherArguments) -> None: ...

    def spare_port(self) -> int:
        """A port on node 0 that nothing listens on."""

    def flushed(self) -> bool:
        """Whether all output and events are written, or cannot be for now."""

    def unwritten(self) -> Problem | None:
        """Why the job's stdout or stderr is not whole, if it is not."""

    def leave(self, exit_code: int, seal_streams: bool) -> None: ...
