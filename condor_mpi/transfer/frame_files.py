"""Exchange the frames (messages) of `exec` and `shell` through files in the spool.

That needs no port, and the spool is closed to other users. Each direction is a row of numbered
files. All but the last are full, and the reader removes each that it has finished. After an
OSError, the next call goes on from the same byte.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from condor_mpi.model.debug import frames
from condor_mpi.model.files.file_system import FileSystem, OpenFile
from condor_mpi.transfer import whole_files

_FULL = 4 << 20


class _Row:
    def __init__(self, files: FileSystem, stem: str) -> None:
        self.files, self._stem = files, stem
        self.position = 0
        self.file: OpenFile | None = None

    @property
    def path(self) -> str:
        return f"{self._stem}.{self.position // _FULL}"

    @property
    def room(self) -> int:
        return _FULL - self.position % _FULL

    def advance(self, count: int) -> bool:
        """Move on by `count` bytes. Returns whether that has finished a file."""
        self.position += count
        if is_finished := bool(count) and self.room == _FULL:
            self.close()
        return is_finished

    def close(self) -> None:
        file, self.file = self.file, None
        with suppress(OSError):
            if file:
                file.close()


class FrameFiles:
    """One end of the exchange. The names of all its files start with `stem`."""

    def __init__(self, files: FileSystem, stem: str, is_on_node: bool) -> None:
        self._files, self._stem = files, stem
        rows = _Row(files, f"{stem}.in"), _Row(files, f"{stem}.out")
        self._reading, self._writing = rows if is_on_node else rows[::-1]
        self._unsent, self._unread = bytearray(), bytearray()

    def exchange(self, sending: Iterable[frames.Frame]) -> list[frames.Frame]:
        """Send these frames, and return those that have come since the last call."""
        self._unsent += b"".join(map(frames.encode, sending))
        try:
            while self._unsent:
                self._write(self._writing)
            while self._read(self._reading):
                pass
        except OSError:
            self.close()
            raise
        return frames.take_all(self._unread)

    def _write(self, row: _Row) -> None:
        if row.file:
            row.file.write(piece := bytes(self._unsent[: row.room]))
            count = len(piece)
        else:
            row.file = self._files.open(row.path, "wca", 0o600)
            count = row.file.opened.size - row.position % _FULL  # what a broken write had stored
        del self._unsent[:count]
        row.advance(count)

    def _read(self, row: _Row) -> bool:
        """Returns whether there may be more."""
        path = row.path
        if not row.file:
            if not whole_files.stat_or_none(self._files, path):
                return False
            row.file = self._files.open(path, "r")
            row.file.seek(row.position % _FULL)
        self._unread += (piece := row.file.read(1 << 16))
        if row.advance(len(piece)):
            self._files.unlink(path)
        return len(piece) == 1 << 16

    def close(self) -> None:
        self._reading.close()
        self._writing.close()

    def remove(self) -> None:
        self.close()
        folder, _, start = self._stem.rpartition("/")
        with suppress(OSError):
            for name in whole_files.names_in(self._files, folder):
                if name.startswith(f"{start}."):
                    self._files.unlink(f"{folder}/{name}")
