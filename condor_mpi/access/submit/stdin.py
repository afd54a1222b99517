"""The standard input that a job takes along.

It is copied when the job is queued, so later changes to the file do not reach the job.
"""

from __future__ import annotations

import hashlib
import os
import select
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from typing import BinaryIO

from condor_mpi.model.commands import SHELLS
from condor_mpi.model.errors import UsageError
from condor_mpi.model.values import shown
from condor_mpi.process import procfs

OWN = "-"
_SHARED_WITH_A_LOOP = (
    "standard input is not sent, as it may belong to a loop or to another command. "
    "If it is for the program, add `--stdin -`."
)


class Stdin:
    """A copy of the file at `path`, or of our own standard input if `path` is `OWN`."""

    def __init__(self, path: str) -> None:
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        digest = hashlib.sha256()
        try:
            with open(
                sys.stdin.fileno() if path == OWN else path, "rb", closefd=path != OWN
            ) as file:
                start = file.tell() if file.seekable() else None
                self.is_public = start is not None and bool(os.fstat(file.fileno()).st_mode & 0o004)
                while piece := file.read(1 << 20):
                    self._copy.write(piece)
                    digest.update(piece)
                if start is not None:  # rewind, for whatever reads the file next
                    os.lseek(file.fileno(), start, os.SEEK_SET)
        except OSError as error:
            raise UsageError(
                f"--stdin {shown(path)}: {error.strerror}.",
                next_step="check it. Nothing was queued.",
            ) from error
        self.size, self.digest = self._copy.tell(), digest.digest()

    def write_to(self, file: BinaryIO) -> None:
        self._copy.seek(0)
        shutil.copyfileobj(self._copy, file)


def is_own_for_the_job() -> tuple[bool, list[str]]:
    """Return whether our standard input is meant for the job, and a note if that is in doubt.

    Inside a `while read` loop it belongs to the loop. We recognise that by a file that has already
    been read from, or by a pipe that the shell has as its standard input too.
    """
    with suppress(OSError):
        found = os.fstat(0)
        if stat.S_ISREG(found.st_mode):
            at = os.lseek(0, 0, os.SEEK_CUR)
            return at == 0 < found.st_size, [_SHARED_WITH_A_LOOP] * (0 < at < found.st_size)
        if stat.S_ISFIFO(found.st_mode):
            waiter = select.poll()
            waiter.register(0, select.POLLIN)
            events = sum(event for _, event in waiter.poll(0))
            sharers, giver = _ancestors_with(found)
            # Any program but a shell may hold the pipe open for ever, as sshd does.
            if (events & select.POLLHUP or _is_shell(giver)) and not any(map(_is_shell, sharers)):
                return events != select.POLLHUP, []
            return False, [_SHARED_WITH_A_LOOP] * (events != select.POLLHUP)
    return False, []


def _is_shell(pid: int) -> bool:
    with suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")) in SHELLS
    return False


def _ancestors_with(own: os.stat_result) -> tuple[list[int], int]:
    """Return our ancestors that share our standard input, and the first that does not.

    A command such as `timeout` shares it with the program that it starts.
    """
    sharers, pid = [], os.getppid()
    with suppress(OSError, IndexError):
        while os.path.samestat(own, os.stat(f"/proc/{pid}/fd/0")):
            sharers.append(pid)
            pid = int(procfs.status(pid)[1])
    return sharers, pid
