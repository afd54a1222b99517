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
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Callable

from condor_mpi.model.home import Home
from condor_mpi.model.manifest import FOLDER, LINK, Entry
from condor_mpi.model.values import shown
from condor_mpi.transfer import home_files
from condor_mpi.transfer.retry import persist

_FAILURES_IN_A_ROW = 20


class _Unreadable(Exception):
    """The node's own copy is at fault, which waiting will not mend."""


class Upload:
    """`routes` are the ways home, the preferred one first. `partial` starts temporary names."""

    def __init__(
        self,
        entries: Sequence[Entry],
        root: str,
        routes: Sequence[Home],
        partial: str,
        turn: Callable[[threading.Event], AbstractContextManager[object]] = nullcontext,
        skip: int = 0,
    ) -> None:
        self._owed = deque(enumerate(e._replace(size=max(0, e.size - skip)) for e in entries))
        self._skip = skip
        self._root, self._partial, self._turn = root, partial, turn
        self._routes = deque(enumerate(routes))
        self._begun: dict[int, str] = {}  # temporary files that may exist, by entry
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
        try:
            persist(self._try_each_route, self.stop)
        except OSError:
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

    def _pass(self, route: int, home: Home) -> None:
        failure, in_a_row = None, 0
        for _ in range(len(self._owed)):
            number, entry = self._owed[0]
            try:
                self._check_stop()
                self.checksums[entry.name] = self._deliver(home, route, number, entry)
                self._bytes_done += entry.size
                in_a_row = 0
            except _Unreadable as error:
                self.unreadable = f"cannot read {shown(entry.source)}: {error}"
            except OSError as error:
                if error.errno != errno.ECANCELED:
                    self.trouble = f"{home_files.describe(error)} ({shown(entry.name)})"
                if isinstance(error, ConnectionError) or self.stop.is_set():
                    raise
                self._owed.append(self._owed[0])
                failure, in_a_row = error, in_a_row + 1
            self._sent_of_current = 0
            self._owed.popleft()
            if in_a_row == _FAILURES_IN_A_ROW:
                break
        if failure:
            raise failure
        self.trouble = ""

    def _check_stop(self) -> None:
        if self.stop.is_set():
            raise OSError(errno.ECANCELED, "Out of time")

    def _deliver(self, home: Home, route: int, number: int, entry: Entry) -> str:
        if entry.kind == FOLDER:
            home_files.make_folder(home, entry.name, entry.mode | 0o700)
            return ""
        # A write that is stuck on one route may still land, so each route has its own file.
        folder = posixpath.dirname(entry.name)
        partial = posixpath.join(folder, f"{self._partial}{route}-{number}")
        if (abandoned := self._begun.get(number, partial)) != partial:
            with suppress(FileNotFoundError):
                home.unlink(abandoned)
        self._begun[number] = partial
        checksum = ""
        if entry.kind == LINK:
            if folder:
                home_files.make_folder(home, folder)
            with suppress(FileExistsError):
                home.symlink(entry.target, partial)
        else:
            checksum = self._copy(home, entry, partial)
        if entry.displaces and not home_files.stat_or_none(home, entry.displaces):
            with suppress(FileNotFoundError):
                home.rename(entry.name, entry.displaces)
        home.rename(partial, entry.name)
        del self._begun[number]
        return checksum

    def _copy(self, home: Home, entry: Entry, partial: str) -> str:
        digest = hashlib.sha256()
        # Closed to others no later than the finished file, and open to us for resuming.
        with home_files.closing(home_files.create(home, partial, "wca", entry.mode | 0o600)) as to:
            there, self._sent_of_current = to.opened.size, 0
            while self._sent_of_current < entry.size:
                self._check_stop()
                piece = self._read(entry, self._sent_of_current)
                digest.update(piece)
                to.write(piece[max(0, there - self._sent_of_current) :])
                self._sent_of_current += len(piece)
                if self._sent_of_current > there:
                    self.trouble = ""
        arrived = home.stat(partial)
        if arrived.size != entry.size:
            home.unlink(partial)
            raise OSError(errno.EIO, f"{arrived.size} bytes arrived instead of {entry.size}")
        with suppress(PermissionError):  # some file systems take neither times nor modes
            home.utime(partial, entry.mtime)
            if stat.S_IMODE(arrived.mode) != entry.mode:
                home.chmod(partial, entry.mode)
        return digest.hexdigest()

    def _read(self, entry: Entry, offset: int) -> bytes:
        try:
            with open(os.path.join(self._root, entry.source), "rb", buffering=0) as file:
                size = min(home_files.PIECE, entry.size - offset)
                piece = os.pread(file.fileno(), size, self._skip + offset)
        except OSError as error:
            raise _Unreadable(home_files.describe(error)) from error
        if not piece:
            raise _Unreadable("it has shrunk")
        return piece
