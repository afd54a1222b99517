"""One call of a command that a --script program runs. Its methods may block."""

from __future__ import annotations

import marshal
import os
import posixpath
import select
import socket
import stat
from collections.abc import Sequence
from contextlib import suppress

from condor_mpi.model.commands.folders import folders_named
from condor_mpi.model.errors import UsageError
from condor_mpi.model.launch.limits import parse_limits
from condor_mpi.model.values import shown
from condor_mpi.node.boot.leaving import message_bytes
from condor_mpi.node.head.job_output import write_all
from condor_mpi.process.procfs import parse_environment

_SHORT = 1 << 16
_FOR_ECHO = 200  # milliseconds in which a command such as `echo` closes its pipe


class Call:
    """Blocks until the command has said what it wants."""

    def __init__(self, connection: socket.socket, workdir: str) -> None:
        self.connection = connection
        size, self.descriptors, *_ = socket.recv_fds(connection, 4, 3)
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        call = connection.recv(int.from_bytes(size, "big"), socket.MSG_WAITALL)
        (self.name, *self.words), self.cwd, environment, limits, umask = marshal.loads(call)
        self.environment = parse_environment(environment)
        self.limits = parse_limits(limits, umask)
        self._workdir, self._real_workdir = workdir, os.path.realpath(workdir)

    def as_named(self, word: str = "") -> str:
        """A path from its directory. The job's may be behind a link, which getcwd resolves."""
        path = posixpath.join(self.cwd, word).rstrip("/")
        return f"{path}/".replace(f"{self._real_workdir}/", f"{self._workdir}/", 1)

    def paths(self) -> list[str]:
        """Its arguments, from the job's directory."""
        paths = [posixpath.relpath(self.as_named(word), self._workdir) for word in self.words]
        for word, path in zip(self.words, paths):
            if path.partition("/")[0] == "..":
                raise UsageError(f"{shown(word)} is outside the job's directory.")
        return paths

    def stdin_file(self) -> str:
        """Its standard input as a path from the job's directory, if another node can read that."""
        found, stdin = os.fstat(self.descriptors[0]), self.descriptors[0]
        if os.path.samestat(found, os.stat(os.devnull)):
            return os.devnull
        path = os.readlink(f"/proc/self/fd/{stdin}")
        is_whole = (
            stat.S_ISREG(found.st_mode) and found.st_nlink and not os.lseek(stdin, 0, os.SEEK_CUR)
        )
        inside = path.startswith(f"{self._real_workdir}/")
        return posixpath.relpath(path, self._real_workdir) if is_whole and inside else ""

    def is_in_pipeline(self) -> bool:
        """Whether something may yet write to its standard input, which the job's own is not."""
        found, waiter = os.fstat(self.descriptors[0]), select.poll()
        waiter.register(self.descriptors[0], select.POLLHUP)
        is_pipe = stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode)
        return is_pipe and not os.path.samestat(found, os.fstat(0)) and not waiter.poll(_FOR_ECHO)

    def is_stdin_short(self) -> bool:
        """Whether it is a here-document or the like, once it is known to be in no pipeline."""
        found = os.fstat(self.descriptors[0])
        is_file = stat.S_ISREG(found.st_mode) and found.st_size <= _SHORT
        return (is_file or stat.S_ISFIFO(found.st_mode)) and not os.path.samestat(
            found, os.fstat(0)
        )

    def take_stdin(self) -> bytes:
        with open(self.descriptors[0], "rb", closefd=False) as file:
            return file.read()

    def folders(self) -> list[str]:
        """Those on this node that its arguments point into."""
        named = (self.as_named(path) for path in folders_named(self.words))
        return [path for path in named if os.path.isdir(path)]

    def finish(self, answer: int | str, remarks: Sequence[str]) -> None:
        with suppress(OSError):
            for remark in remarks:
                write_all(self.descriptors[2], message_bytes(f"{self.name}: {remark}"))
        for descriptor in self.descriptors:
            os.close(descriptor)
        with suppress(OSError), self.connection:
            self.connection.sendall(os.fsencode(str(answer)))
