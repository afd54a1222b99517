"""Node 0's files on the access point: the ledger in the spool, and the run record.

The *ledger* is a log of what each attempt has achieved, which a restart reads. A *manifest* lists
the files of the output, or of a checkpoint. If the run record cannot take the manifest, stdout or
stderr, what is missing goes into a *spare* file in the spool.
"""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from condor_mpi.batch.site import Site
from condor_mpi.model.files.ledger import Ledger
from condor_mpi.model.files.lines import Line, decode_lines, encode_line
from condor_mpi.model.files.manifest import LINK, Entry, decode_manifest, encode_manifest
from condor_mpi.model.files.paths import STREAMS, RecordPaths
from condor_mpi.model.hints import TYPE_CHECKING, Callable
from condor_mpi.model.outcome import Usage
from condor_mpi.node.head.replay import Replay
from condor_mpi.node.net import rendezvous
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.journal import APPEND, Journal

if TYPE_CHECKING:
    from condor_mpi.transfer.commit.job_directory import JobDirectory

MANIFEST, UNNAMED = "manifest.json", "unnamed.json"  # spare files
_LARGEST_SPARE = 16 << 20  # HTCondor copies the spool to every node on a restart
_PASSING = (errno.ENOSPC, errno.EDQUOT, errno.EIO)
_OVERWRITE = "wck"


def open_attempt(site: Site) -> Ledger:
    """Read the ledger that earlier attempts left, and enter this attempt in it."""
    job_dir, folder = site.job_dir, RecordPaths(site.job).folder
    whole_files.make_folder(job_dir, site.spool.folder, 0o700)
    lines = decode_lines(whole_files.read_file(job_dir, site.spool.ledger))
    key = next((line["key"] for line in lines if line.get("key")), os.urandom(16).hex())
    # If the user's own script calls the wrapper, each call counts as an attempt. The one before may
    # have run another program, so there is no key with which to sign or accept a kept result.
    ledger = Ledger(site.history(lines), site.completions(), "" if site.call else key)
    if ledger.attempt == 1:  # job numbers come round again, on another schedd or a new pool
        with suppress(OSError):
            job_dir.rename(folder, f"{folder}.before-{int(time.time())}")
    if ledger.all("final"):
        with suppress(OSError):
            site.unlink_stdout()
    fields = {"attempt": ledger.attempt, "completions": ledger.completions, "token": site.token}
    line = encode_line("started", **fields, call=site.call, key=ledger.key)
    whole_files.append_line(job_dir, site.spool.ledger, line)
    site.attempt_began(ledger.attempt)
    if site.exchange:
        _open_ahead(site, ledger.attempt)
    return ledger


def _open_ahead(site: Site, attempt: int) -> None:
    """Open the files that are written while the program runs. The chirp client keeps them open.

    HTCondor's starter dies if it loses its shadow during an `open`. This early, no work is lost.
    """
    paths = RecordPaths(site.job)
    growing = site.spool.ledger, paths.events, *(paths.stream(attempt, s) for s in STREAMS)
    for path, flags in {**dict.fromkeys(growing, APPEND), paths.usage(attempt): _OVERWRITE}.items():
        with suppress(OSError):  # the first write tries again
            whole_files.create(site.job_dir, path, flags).close()


class Store:
    """The real `protocol.ports.Store`, which describes these methods."""

    def __init__(
        self, site: Site, attempt: int, spill_folder: str, wake: Callable[[], None]
    ) -> None:
        self._site, self._job_dir, self._paths = site, site.job_dir, RecordPaths(site.job)
        self._attempt, self._last_usage, self._had_room = attempt, b"", False
        self.journal = Journal(self._job_dir, spill_folder, wake)
        self._events = self.journal.tail(self._paths.events, spills=False)
        self.journal.append(self._events, b"\n" * (attempt > 1))  # ends a line that was cut short
        self.streams = {
            name: self.journal.tail(self._paths.stream(self._attempt, name)) for name in STREAMS
        }
        self._replay = Replay(self._job_dir, self._paths)

    def _event(self, event: str, fields: Mapping[str, object]) -> bytes:
        return encode_line(event, time=round(time.time(), 3), attempt=self._attempt, **fields)

    def record(self, event: str, **fields: object) -> None:
        """Add an event to the run record. This is the only method here that does not block."""
        self.journal.append(self._events, self._event(event, fields))

    def save_usage(self, statement: Mapping[str, object]) -> None:
        """Overwrite the usage file with this statement and the one before it.

        Writing in place needs no new `open`. Newlines cover what is left of a longer text.
        """
        before, self._last_usage = self._last_usage, self._event("usage", statement)
        path = self._paths.usage(self._attempt)
        with whole_files.closing(whole_files.create(self._job_dir, path, _OVERWRITE)) as file:
            file.write((before + self._last_usage).ljust(file.opened.size, b"\n"))

    def note(self, event: str, **fields: object) -> None:
        whole_files.append_line(
            self._job_dir, self._site.spool.ledger, encode_line(event, **fields)
        )

    def note_usage(self, attempt: int, total: Usage) -> None:
        line = encode_line("used", attempt=attempt, usage=total)
        whole_files.append_line(self._job_dir, self._site.spool.ledger, line, APPEND)

    def folders_among(self, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if whole_files.is_open_folder(self._job_dir, path)]

    def close_meeting(self, exit_code: int) -> None:
        rendezvous.close(self._site, exit_code)

    def end_group(self, exit_code: int) -> None:
        from condor_mpi.model.groups.gather_log import Ending

        self._await_record()
        if self._had_room:  # then no message says that the record lacks the output's end
            self._check_record()
        streams = [(attempt, name, size) for (attempt, name), size in self._replay.written.items()]
        streams += [(self._attempt, n, self.streams[n].written) for n in ("stdout", "stderr")]
        self._site.end_group(Ending(exit_code, streams, ""))

    def restart_group(self, was_signalled: bool) -> None:
        self._await_record()
        self._site.restart_group(was_signalled)

    def return_to_hosts(self, result: Line, nodes: Sequence[int]) -> bool:
        return self._site.return_to_hosts(result, nodes)

    def _await_record(self) -> None:
        """Raise OSError while the run record is still being written, so that the caller retries.

        A group outlives a broken connection, and may have to print its output again from there.
        """
        error = self.journal.error
        if self.journal.pending and (not error or isinstance(error, ConnectionError)):
            self.journal.hurry()
            raise error or OSError(errno.EAGAIN, "the run record is being written")

    @cached_property
    def directory(self) -> JobDirectory:
        from condor_mpi.transfer.companion.client import Companion
        from condor_mpi.transfer.companion.directory import CompanionDirectory

        companion = Companion(self._job_dir, self._site.companion)
        found = CompanionDirectory(self._job_dir, self._paths, self._site.transferred, companion)
        if self._site.call > 1:
            found.own_since = int(self._site.token)
        return found

    def save_manifest(self, attempt: int, entries: Sequence[Entry]) -> None:
        spare = self._site.spool.spare(attempt, MANIFEST)
        try:
            path = self._paths.manifest(attempt)
            whole_files.replace_file(self._job_dir, path, encode_manifest(entries))
        except OSError:
            whole_files.replace_file(self._job_dir, spare, encode_manifest(entries))
        else:
            with suppress(FileNotFoundError):
                self._job_dir.unlink(spare)

    def unrecorded_output(self) -> tuple[dict[str, int], dict[str, bytes]]:
        """Return the lengths of stdout and stderr, and a spare file for each not fully sent."""
        tails = {name: self.streams[name] for name in ("stdout", "stderr")}
        lengths = {name: tail.written for name, tail in tails.items()}
        pending = ((name, tail) for name, tail in tails.items() if tail.pending)
        return lengths, {name: b"%d\n%b" % tail.unsent(_LARGEST_SPARE) for name, tail in pending}

    def secure_result(self, entries: Sequence[Entry]) -> Mapping[str, int]:
        """Store the manifest, stdout and stderr, in the spool if need be. Returns their lengths."""
        self.save_manifest(self._attempt, entries)
        lengths, spares = self.unrecorded_output()
        for name, data in spares.items():
            whole_files.replace_file(
                self._job_dir, self._site.spool.spare(self._attempt, name), data
            )
        return lengths

    def _load(self, *paths: str) -> Sequence[Entry] | None:
        for path in paths:
            with suppress(ValueError, PermissionError):
                return decode_manifest(whole_files.read_file(self._job_dir, path))
        return None

    def load_manifest(self, attempt: int) -> Sequence[Entry] | None:
        return self._load(self._site.spool.spare(attempt, MANIFEST), self._paths.manifest(attempt))

    def load_unnamed(self, attempt: int) -> Sequence[Entry] | None:
        return self._load(self._site.spool.spare(attempt, UNNAMED))

    def mend_streams(self, attempt: int, lengths: Mapping[str, int]) -> bool:
        for name, length in lengths.items():
            path = self._paths.stream(attempt, name)
            size = found.size if (found := whole_files.stat_or_none(self._job_dir, path)) else 0
            if size < length:
                spare = whole_files.read_file(self._job_dir, self._site.spool.spare(attempt, name))
                start, _, rest = spare.partition(b"\n")
                if not start or not int(start) <= size <= length <= int(start) + len(rest):
                    return False
                with whole_files.closing(whole_files.create(self._job_dir, path, "wca")) as file:
                    file.write(rest[size - int(start) :])
        return True

    def replay(self, attempt: int, lengths: Mapping[str, int]) -> None:
        for name in ("stdout", "stderr"):
            self._replay.write(attempt, name, lengths[name])

    def save_checkpoint(self, number: int, entries: Sequence[Entry]) -> None:
        path = f"{self._paths.checkpoint(number)}/manifest.json"
        whole_files.replace_file(self._job_dir, path, encode_manifest(entries))

    def load_checkpoint(self, folder: str) -> Sequence[Entry] | None:
        return self._load(f"{folder}/manifest.json")

    def remove_checkpoints(self, but: Collection[int]) -> None:
        folder = self._paths.checkpoints
        with suppress(FileNotFoundError):
            for name in set(self._job_dir.listdir(folder)) - set(map(str, but)):
                self._remove_checkpoint(f"{folder}/{name}")

    def _remove_checkpoint(self, folder: str) -> None:
        """The links go first, by the list of files, as chirp lists none that leads to nothing."""
        for entry in self.load_checkpoint(folder) or ():
            if entry.kind == LINK and entry.name.startswith(f"{folder}/"):
                with suppress(FileNotFoundError):
                    self._job_dir.unlink(entry.name)
        try:
            whole_files.remove_tree(self._job_dir, folder)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:  # one that was cut short has no list
                raise

    def remove_spare_copies(self) -> None:
        from condor_mpi.transfer.kept import spare_copy

        spare_copy.remove_all(self._job_dir, self._site.spool)

    def _check_record(self) -> None:
        error = self.journal.error
        if error and self.journal.pending and error.errno in _PASSING:
            raise error

    def check_room(self) -> None:
        self._check_record()
        self._site.check_streams()
        self._had_room = True

    def deliver_streams(self) -> None:
        stdout = self.streams["stdout"]
        if self._site.deliver_streams(stdout.path):
            self.record("stdout-linked", bytes=stdout.written)

    def publish(self, attributes: Mapping[str, bool | float | str]) -> None:
        self._site.publish(attributes)

    def announce(self, text: str) -> None:
        self._site.announce(text)
