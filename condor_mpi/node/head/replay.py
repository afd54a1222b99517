"""Write what an attempt printed once more, from the run record to our own stdout and stderr."""

from __future__ import annotations

from collections import Counter

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.process.pipes import write_all
from condor_mpi.transfer import whole_files

_DESCRIPTORS = {"stdout": 1, "stderr": 2}


class Replay:
    def __init__(self, job_dir: FileSystem, paths: RecordPaths) -> None:
        self._job_dir, self._paths = job_dir, paths
        self.written: Counter[tuple[int, str]] = Counter()  # bytes, by attempt and stream

    def write(self, attempt: int, name: str, length: int) -> None:
        """Write the first `length` bytes of a stream. After a failure, a second call resumes."""
        at, path = 0, self._paths.stream(attempt, name)
        for piece in whole_files.read_pieces(self._job_dir, path) if length else ():
            new = piece[max(0, self.written[attempt, name] - at) : max(0, length - at)]
            write_all(_DESCRIPTORS[name], new)
            self.written[attempt, name] += len(new)
            at += len(piece)
