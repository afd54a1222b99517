"""Put node 0's stdout and stderr into the job's `output` and `error` files, before it exits.

HTCondor would send them after the exit. But a hold or an eviction can cut that transfer off, and
HTCondor still reports the exit code.

A long stdout is stored once: `output` becomes a hard link to the run record's copy.
"""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import suppress

from condor_mpi.batch.htcondor.output import STREAMS, output_directory, stream_path
from condor_mpi.model import ads
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files

LONG = 1 << 20


class JobStreams:
    """`top` is the sandbox, in which HTCondor collects our stdout and stderr."""

    def __init__(self, job: ads.Ad, job_id: str, top: str) -> None:
        self._job, self._partial = job, f".part-{job_id}"
        self._local = {name: f"{top}/{file}" for name, file in STREAMS.items()}
        self._delivered_sizes: dict[str, int | None] = {}  # by the local file

    def check_room(self, job_dir: FileSystem) -> None:
        """Raise OSError if either file could not be written now."""
        for name, local in self._local.items():
            if (path := stream_path(self._job, name)) and os.path.isfile(local):
                if output_directory(self._job):  # HTCondor would make it too
                    whole_files.make_folder(job_dir, os.path.dirname(path) or ".")
                probe = os.path.join(os.path.dirname(path), f"{self._partial}-room")
                _check_room(job_dir, path, probe, os.path.getsize(local))

    def deliver(self, job_dir: FileSystem, recorded: str, umask: int) -> bool:
        """Write both files. Returns whether `output` is a link to `recorded`, if that is given."""
        out, err = (stream_path(self._job, name) for name in STREAMS)
        (stdout, stderr), origin = self._local.values(), self._job.text("OrigIwd") or "/"
        is_one_file = len({os.path.normpath(os.path.join(origin, p)) for p in (out, err)}) == 1
        sizes, linked = self._delivered_sizes, None
        if out and recorded and not is_one_file:
            linked = _link(job_dir, stdout, recorded, out, f"{self._partial}-stdout", umask)
        if out:
            sizes[stdout] = linked or _copy(job_dir, stdout, out, umask, False)
        if err:
            sizes[stderr] = _copy(job_dir, stderr, err, umask, is_one_file)
        return bool(linked)

    def delivered(self) -> Iterator[str]:
        """The names of the local files that `deliver` has sent, and that have not grown since."""
        for path, size in tuple(self._delivered_sizes.items()):
            with suppress(OSError):
                if os.path.getsize(path) == size:
                    yield os.path.basename(path)

    def unlink_stdout(self, job_dir: FileSystem) -> None:
        """Remove the link. HTCondor writes `output` in place, which would overwrite both names."""
        if output := stream_path(self._job, "Out"):
            with suppress(PermissionError):
                old = whole_files.stat_or_none(job_dir, output)
                if old and stat.S_ISREG(old.mode) and old.links > 1 and old.size >= LONG:
                    job_dir.unlink(output)


def _copy(job_dir: FileSystem, local: str, path: str, umask: int, append: bool) -> int | None:
    """Write `local` into `path` in place, as HTCondor does. Returns its size, or None on failure.

    A device or a pipe is left to HTCondor, as it must not get the text twice.
    """
    with suppress(OSError), open(local, "rb") as source:
        with whole_files.closing(job_dir.open(path, "wca" if append else "wct")) as file:
            if not stat.S_ISREG(mode := file.opened.mode):
                return None
            if mode & umask:
                job_dir.chmod(path, stat.S_IMODE(mode) & ~umask)
            while piece := source.read(whole_files.PIECE):
                file.write(piece)
                threads.check()
        return source.tell()
    return None


def _link(
    job_dir: FileSystem, local: str, recorded: str, output: str, partial: str, umask: int
) -> int | None:
    """Replace `output` with a hard link to `recorded`, which holds the same as `local`.

    Returns the size. It is None if the text is short, or if `output` is a link, a device or on
    another file system.
    """
    partial = posixpath.join(posixpath.dirname(output), partial)
    try:
        if (size := os.path.getsize(local)) < LONG:
            return None
        old = job_dir.stat(output)
        if not stat.S_ISREG(old.mode) or old.links > 1 or job_dir.stat(recorded).size != size:
            return None
        job_dir.link(recorded, partial)
        job_dir.chmod(partial, stat.S_IMODE(old.mode) & ~umask)
        job_dir.rename(partial, output)
    except OSError:
        with suppress(OSError):
            job_dir.unlink(partial)
        return None
    return size


def _check_room(job_dir: FileSystem, path: str, probe: str, size: int) -> None:
    """Raise OSError unless `path` can be written, and `size` bytes (up to 4 MiB) fit beside it."""
    job_dir.open(path, "wca").close()
    if size:
        with suppress(PermissionError):  # the file itself is writable, which is all that matters
            try:
                with whole_files.closing(job_dir.open(probe, "wct")) as file:
                    file.write(bytes(min(size, 4 << 20)))
            finally:
                with suppress(OSError):
                    job_dir.unlink(probe)
