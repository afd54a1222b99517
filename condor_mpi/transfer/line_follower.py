"""Read the lines that a file on the access point gains."""

from __future__ import annotations

from condor_mpi.model.files.file_system import FileSystem, OpenFile
from condor_mpi.model.files.lines import Line, decode_lines
from condor_mpi.transfer import whole_files


class LineFollower:
    def __init__(self, files: FileSystem, path: str) -> None:
        self._files, self._path = files, path
        self._file: OpenFile | None = None
        self._position = self._seen = 0  # they differ while the file is read again after trouble
        self._unread = b""

    def more(self) -> list[Line]:
        """The whole lines that are new. Each is returned once, even if a call has failed."""
        found = whole_files.stat_or_none(self._files, self._path)
        try:
            while found and found.size > self._position:
                self._file = self._file or self._files.open(self._path, "rk")
                if not (piece := self._file.read(min(found.size, whole_files.PIECE))):
                    break
                self._unread += piece[self._seen - self._position :]
                self._position += len(piece)
                self._seen = max(self._seen, self._position)
        except OSError:
            file, self._file, self._position = self._file, None, 0
            if file:
                file.close()
            raise
        whole, newline, self._unread = self._unread.rpartition(b"\n")
        return decode_lines(whole + newline)
