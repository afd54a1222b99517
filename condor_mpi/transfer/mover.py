"""Bring files home: under a temporary name, resuming where a try broke, then renamed.

Work goes in passes over what is still owed, so that one file which cannot be written does not
hold up the others.
"""

from __future__ import annotations

import errno
import hashlib
import os
import posixpath
import stat
import threading
from collections import Counter, deque
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Callable

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.manifest import FOLDER, LINK, Entry
from condor_mpi.model.values import shown
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.retry import persist

_FAILURES_IN_A_ROW = 20
_FAILURES_IN_A_FOLDER = 3


class _Unreadable(Exception):
    """The node's own copy is at fault, which waiting will not mend."""


class _Source:
    """A file on the node. Its checksum outlives a broken try, so resuming reads nothing twice."""

    def __init__(self, path: str, skip: int, size: int) -> None:
        self._path, self._skip, self._size = path, skip, size
        self.digest, self.seen = hashlib.sha256(), 0

    def read(self, offset: int) -> bytes:
        try:
            with open(self._path, "rb", buffering=0) as file:
                size = min(whole_files.PIECE, self._size - offset)
                piece = os.pread(file.fileno(), size, self._skip + offset)
        except OSError as error:
            raise _Unreadable(whole_files.describe(error)) from error
        if len(piece) < size:
            raise _Unreadable("it has shrunk")
        self.digest.update(piece[self.seen - offset :])
        self.seen = max(self.seen, offset + size)
        return piece

    def pieces(self, start: int) -> Generator[bytes, None, None]:
        """While one piece is on its way, the next is read and hashed."""
        offsets = range(start, self._size, whole_files.PIECE)
        if len(offsets) < 2:
            yield from map(self.read, offsets)
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as reader:
            piece = self.read(start)
            for offset in offsets[1:]:
                ahead = reader.submit(self.read, offset)
                yield piece
                piece = ahead.result()
            yield piece


class Upload:
    """`routes` are the ways home, the preferred one first. `partial` starts temporary names."""

    def __init__(
        self,
        entries: Sequence[Entry],
        root: str,
        routes: Sequence[FileSystem],
        partial: str,
        turn: Callable[[threading.Event], AbstractContextManager[object]] = nullcontext,
        skip: int = 0,
    ) -> None:
        self._owed = deque(enumerate(e._replace(size=max(0, e.size - skip)) for e in entries))
        self._skip = skip
        self._root, self._partial, self._turn = root, partial, turn
        self._routes = deque(enumerate(routes))
        self._begun: dict[int, str] = {}  # temporary files that may exist, by entry
        self._sources: dict[int, _Source] = {}  # of files that are under way
        self._sent_of_current = 0
        self._bytes_done = 0
        self.stop = threading.Event()
        self.checksums: dict[str, str] = {}  # of all that is home, by name
        self.trouble = ""  # what the upload is waiting for
        self.unreadable = ""

    @property
    def bytes_sent(self) -> int:
        return self._bytes_done + self._sent_of_current

    def run(self) -> None:
        """Returns when all is home, or soon after `stop` is set."""
        with suppress(OSError):
            persist(self._try_each_route, self.stop)
        for path in self._begun.values():
            with suppress(OSError):
                self._routes[0][1].unlink(path)

    def _try_each_route(self) -> None:
        if not self._owed:
            return
        with self._turn(self.stop):
            for untried in reversed(range(len(self._routes))):
                try:
                    self._pass(*self._routes[0])
                    return
                except ConnectionError:
                    self._routes.rotate(-1)
                    if not untried:
                        raise

    def _pass(self, route: int, job_dir: FileSystem) -> None:
        failure, in_a_row = None, 0
        failed: Counter[str] = Counter()  # by folder, since the last success there
        last: set[int] = set()
        for _ in range(len(self._owed)):
            number, entry = self._owed[0]
            folder = posixpath.dirname(entry.name)
            if failed[folder] == _FAILURES_IN_A_FOLDER:
                self._owed.rotate(-1)
                continue
            try:
                self._check_stop()
                self._deliver(job_dir, route, number, entry)
                in_a_row = failed[folder] = 0
            except _Unreadable as error:
                self.unreadable = f"cannot read {shown(entry.source)}: {error}"
            except OSError as error:
                if error.errno != errno.ECANCELED:
                    self.trouble = f"{whole_files.describe(error)} ({shown(entry.name)})"
                if isinstance(error, ConnectionError) or self.stop.is_set():
                    raise
                self._owed.append(self._owed[0])
                failure, in_a_row = error, in_a_row + 1
                failed[folder] += 1
                last.add(number)
            self._sent_of_current = 0
            self._owed.popleft()
            if in_a_row == _FAILURES_IN_A_ROW:
                break
        if failure:
            self._owed = deque(sorted(self._owed, key=lambda owed: owed[0] in last))
            raise failure
        self.trouble = ""

    def _check_stop(self) -> None:
        if self.stop.is_set():
            raise OSError(errno.ECANCELED, "Out of time")

    def _source(self, number: int, entry: Entry) -> _Source:
        path = os.path.join(self._root, entry.source)
        return self._sources.setdefault(number, _Source(path, self._skip, entry.size))

    def _partial_of(self, entry: Entry, route: int, number: int) -> str:
        """A write that is stuck on one route may still land, so each route has its own file."""
        return posixpath.join(posixpath.dirname(entry.name), f"{self._partial}{route}-{number}")

    def _arrived(self, number: int, entry: Entry) -> None:
        source = self._sources.pop(number, None)
        self._begun.pop(number, None)
        self.checksums[entry.name] = source.digest.hexdigest() if source else ""
        self._bytes_done, self._sent_of_current = self._bytes_done + entry.size, 0

    def _deliver(self, job_dir: FileSystem, route: int, number: int, entry: Entry) -> None:
        if entry.kind == FOLDER:
            whole_files.make_folder(job_dir, entry.name, entry.mode | 0o700)
            self._arrived(number, entry)
            return
        partial = self._partial_of(entry, route, number)
        if (abandoned := self._begun.get(number, partial)) != partial:
            with suppress(FileNotFoundError):
                job_dir.unlink(abandoned)
        first_try = number not in self._begun
        self._begun[number] = partial
        if entry.kind == LINK:
            if folder := posixpath.dirname(entry.name):
                whole_files.make_folder(job_dir, folder)
            with suppress(FileExistsError):
                job_dir.symlink(entry.target, partial)
        else:
            self._copy(job_dir, self._source(number, entry), entry, partial, first_try)
        if entry.displaces and not whole_files.stat_or_none(job_dir, entry.displaces):
            with suppress(FileNotFoundError):
                job_dir.rename(entry.name, entry.displaces)
        job_dir.rename(partial, entry.name)
        self._arrived(number, entry)

    def _copy(
        self, job_dir: FileSystem, source: _Source, entry: Entry, partial: str, first_try: bool
    ) -> None:
        # Closed to others no later than the finished file, and open to us for resuming.
        with whole_files.closing(
            whole_files.create(job_dir, partial, "wca", entry.mode | 0o600)
        ) as to:
            self._sent_of_current = to.opened.size
            ours = to.opened.size <= source.seen
            with closing(source.pieces(to.opened.size if ours else entry.size)) as pieces:
                for piece in pieces:
                    self._check_stop()
                    to.write(piece)
                    self._sent_of_current += len(piece)
                    self.trouble = ""
        # A first try in one piece has left no time for meddling, and no earlier write to land late.
        simple = first_try and entry.size <= whole_files.PIECE
        if not ours or not (simple or job_dir.stat(partial).size == entry.size):
            job_dir.unlink(partial)
            raise OSError(errno.EIO, "The file changed at home while it was being written")
        with suppress(PermissionError):  # some file systems take neither times nor modes
            job_dir.utime(partial, entry.mtime)
            if stat.S_IMODE(to.opened.mode) != entry.mode:
                job_dir.chmod(partial, entry.mode)
