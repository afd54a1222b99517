"""List, fetch, send and follow the files in the working directory of a running node."""

from __future__ import annotations

import logging
import os
import posixpath
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from condor_mpi.access.errors import CommandError
from condor_mpi.access.follow import control
from condor_mpi.access.follow.logs import Output
from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.record import read_from
from condor_mpi.access.follow.status import status_of
from condor_mpi.access.follow.watching import watch
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.lines import Line
from condor_mpi.model.files.manifest import FILE, FOLDER, Entry, decode_manifest, entry_of
from condor_mpi.model.files.naming import carriable
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.values import shown
from condor_mpi.transfer.local_files import LocalFiles
from condor_mpi.transfer.scan import Folder
from condor_mpi.transfer.whole_files import checksum

_SLOWEST_PUT = 1 << 20  # bytes a second
_SOONEST, _LATEST = 0.2, 5.0
_PIECE = 1 << 20


@dataclass(frozen=True)
class NodeFile:
    """A file on a node. `kind` is `file`, `folder` or `link`.

    `path` is relative to the node's working directory.
    """

    path: str
    kind: str
    size: int
    mode: int
    mtime: int
    target: str | None


def list_files(info: JobInfo, node: int, paths: Sequence[str]) -> list[NodeFile]:
    entries = _entries(control.command(info, "ls", None, node=node, paths=paths))
    return [NodeFile(e.source, e.kind, e.size, e.mode, e.mtime, e.target or None) for e in entries]


def _entries(reply: Line) -> list[Entry]:
    return [entry_of(row) for row in reply["entries"]]


def _job_directory(info: JobInfo) -> Path:
    return info.record.folder.parent.parent


def _in_place(info: JobInfo, node: int) -> bool:
    """Whether the node runs in the job's directory itself, and not in a sandbox."""
    return bool(info.last_attempt().members.get(node, {}).get("in_place"))


def _refuse_onto_itself(info: JobInfo, node: int, here: Path, there: str) -> None:
    """Refuse to copy a file onto itself, which would cut off a program that has it open."""
    with suppress(OSError):
        if _in_place(info, node) and here.samefile(_job_directory(info) / there):
            raise UsageError(
                f"{shown(there)} is the very file that node {node} uses: job {info.id} runs in "
                "its own directory, so there is nothing to copy."
            )


@contextmanager
def _fetched(
    info: JobInfo, node: int, paths: Sequence[str], offset: int = 0
) -> Iterator[list[tuple[Entry, Path]]]:
    """Fetch files into a temporary folder of the run record. Yields each entry with its copy."""
    id_ = control.new_id()
    folder = _job_directory(info) / RecordPaths(info.record.folder.name).exchange(id_)
    try:
        reply = control.command(info, "get", None, id_, node=node, paths=paths, offset=offset)
        yield [(entry, folder / carriable(entry.name)) for entry in _entries(reply)]
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def get_files(info: JobInfo, node: int, paths: Sequence[str], to: Path) -> list[Path]:
    if not to.is_dir():
        raise UsageError(
            f"{shown(str(to))} is not a directory.", next_step="make it, or name another."
        )
    with _fetched(info, node, paths) as fetched:
        places = {to / carriable(entry.name): (entry, copy) for entry, copy in fetched}
        for entry, _ in fetched:
            place = to / carriable(entry.name)
            if places[place][0].source != entry.source:
                raise UsageError(
                    f"two of the paths are called {shown(entry.name)}; get each alone."
                )
            if os.path.lexists(place) and place.is_dir() != (entry.kind == FOLDER):
                raise UsageError(f"{shown(str(place))} is in the way of a {entry.kind}.")
            _refuse_onto_itself(info, node, place, entry.source)
        for place, (entry, copy) in places.items():
            if entry.kind == FOLDER:
                place.mkdir(exist_ok=True)
            else:  # a move between file systems is not atomic, so use a temporary name
                partial = place.with_name(f".part-{control.new_id()}")
                os.replace(shutil.move(str(copy), str(partial)), place)
    return [place for place, (entry, _) in places.items() if entry.kind != FOLDER]


def put_files(info: JobInfo, node: int, paths: Sequence[Path], to: str) -> int:
    entries: list[Entry] = []
    for path in map(os.path.abspath, paths):
        name = posixpath.normpath(posixpath.join(to, os.path.basename(path)))
        try:
            entries += Folder("/", node, (), disposable=False).named(path, name)
        except OSError as error:
            raise UsageError(f"{shown(path)}: {error.strerror}.") from None
    if len({entry.name for entry in entries}) < len(entries):
        raise UsageError("two of the paths have the same name; put each alone.")
    for entry in entries:
        if "\n" in entry.source:
            raise UsageError(f"{shown(entry.source)} cannot be sent: its name holds a newline.")
        if entry.kind in (FILE, FOLDER) and not os.access(entry.source, os.R_OK):
            raise UsageError(f"{shown(entry.source)} cannot be read.")
        _refuse_onto_itself(info, node, Path(entry.source), entry.name)
    rows = [
        entry._replace(name=entry.source, source=entry.name, sha256=_checksum(entry))._asdict()
        for entry in entries
    ]
    patience = 3 * control.PATIENCE + len(rows) + sum(e.size for e in entries) / _SLOWEST_PUT
    return int(control.command(info, "put", patience, node=node, entries=rows)["files"])


def _checksum(entry: Entry) -> str:
    """The checksum of a file up to its listed size. If the file grows, only that much is sent."""
    return checksum(LocalFiles("/"), entry.source, entry.size) if entry.kind == FILE else ""


class FileTail:
    """Reads a node's file as it grows, and after the job's end its copy in the job's directory."""

    def __init__(self, info: JobInfo, node: int, path: str) -> None:
        self._info, self._node, self._path = info, node, posixpath.normpath(path)
        self._attempt = self._offset = 0

    def read(self) -> Iterator[Output]:
        status = status_of(self._info)
        self._turn_to(status.attempt)
        live = status.state == "running" and status.phase != "leaving"
        return self._from_node() if live else self._from_job_directory()

    def follow(self) -> Iterator[Output]:
        grew_at = asked_at = time.monotonic()
        told = ""
        for status in watch(self._info):
            pause = min(max(_SOONEST, (asked_at - grew_at) / 10), _LATEST)
            if status.phase in (None, "starting", "meeting", "leaving"):
                continue
            if time.monotonic() - asked_at < pause:
                continue
            self._turn_to(status.attempt)
            try:
                for piece in self._from_node():
                    grew_at = time.monotonic()
                    yield piece
            except CommandError as error:
                if status.phase == "running" and not self._offset and told != str(error):
                    told = str(error)
                    logging.getLogger("condor_mpi").warning("%s Still trying.", told)
            asked_at = time.monotonic()
        self._turn_to(status.attempt)
        yield from self._from_job_directory()

    def _turn_to(self, attempt: int) -> None:
        if attempt != self._attempt:
            self._attempt, self._offset = attempt, 0

    def _pieces(self, copy: Path, at: int) -> Iterator[Output]:
        while data := read_from(copy, at, _PIECE):
            at, self._offset = at + len(data), self._offset + len(data)
            yield Output("stdout", data, self._attempt, self._node, None)

    def _from_node(self) -> Iterator[Output]:
        with _fetched(self._info, self._node, [self._path], self._offset) as fetched:
            if [entry.kind for entry, _ in fetched] != [FILE]:
                raise UsageError(f"{shown(self._path)} is not a plain file; see `condor-mpi ls`.")
            [(entry, copy)] = fetched
            if entry.size < self._offset:  # the file has shrunk, so read it from the start
                self._offset = 0
            else:
                yield from self._pieces(copy, 0)

    def _from_job_directory(self) -> Iterator[Output]:
        info, name = self._info, self._path
        if not _in_place(info, self._node):
            computed_in = info.last_attempt().last("resumed").get("computed_in", self._attempt)
            manifest = info.record.stream(computed_in, "manifest.json")
            try:
                entries = decode_manifest(read_from(manifest, 0))
            except ValueError:
                entries = []
            wanted = self._node, self._path
            found = [e for e in entries if (e.node, e.source) == wanted]
            places = (path for e in found for path in (e.staged, e.name))
            name = next((p for p in places if (_job_directory(info) / p).is_file()), "")
        if (copy := _job_directory(info) / name).is_file():
            yield from self._pieces(copy, self._offset)
        elif not self._offset:
            raise CommandError(
                f"job {info.id} is not running, and {shown(self._path)} of node {self._node} "
                "is not among the files that were delivered."
            )
