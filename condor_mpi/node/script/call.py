"""One call of a command that we give to a --script program, such as `mpirun`.

The command's own process is `client`. Everything here may block.
"""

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
from condor_mpi.process.pipes import write_all
from condor_mpi.process.procfs import parse_environment

_SHORT = 1 << 16
_FOR_ECHO = 200  # milliseconds in which a command such as `echo` closes its pipe


class Call:
    """Making one blocks until the command has sent its arguments, environment and streams."""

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
        """Return `word` as an absolute path with a final slash, from the command's directory.

        The node's working directory may be behind a link, which `getcwd` resolves. The result has
        the unresolved name.
        """
        path = posixpath.join(self.cwd, word).rstrip("/") + "/"
        is_inside = path.startswith(f"{self._real_workdir}/")
        return self._workdir + path[len(self._real_workdir) :] if is_inside else path

    def paths(self) -> list[str]:
        """Return the arguments as paths relative to the node's working directory."""
        paths = [posixpath.relpath(self.as_named(word), self._workdir) for word in self.words]
        for word, path in zip(self.words, paths):
            if path.partition("/")[0] == "..":
                raise UsageError(f"{shown(word)} is outside the directory in which the job runs.")
        return paths

    def stdin_file(self) -> str:
        """Return the path of the command's stdin, or "" if another node could not read it.

        The path is `/dev/null`, or is relative to the node's working directory.
        """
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
        """Whether a process may yet write to the command's stdin. The job's own does not count."""
        found, waiter = os.fstat(self.descriptors[0]), select.poll()
        waiter.register(self.descriptors[0], select.POLLHUP)
        is_pipe = stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode)
        return is_pipe and not os.path.samestat(found, os.fstat(0)) and not waiter.poll(_FOR_ECHO)

    def is_stdin_short(self) -> bool:
        """Whether stdin is a here-document or the like. Rule out `is_in_pipeline` first."""
        found = os.fstat(self.descriptors[0])
        is_file = stat.S_ISREG(found.st_mode) and found.st_size <= _SHORT
        return (is_file or stat.S_ISFIFO(found.st_mode)) and not os.path.samestat(
            found, os.fstat(0)
        )

    def take_stdin(self) -> bytes:
        with open(self.descriptors[0], "rb", closefd=False) as file:
            return file.read()

    def folders(self) -> list[str]:
        """Return the folders on this node that the arguments point into."""
        named = (self.as_named(path) for path in folders_named(self.words))
        return [path for path in named if os.path.isdir(path)]

    def finish(self, answer: int | str, remarks: Sequence[str]) -> None:
        """Print the remarks on the command's stderr, and send it an exit code or a path to run."""
        with suppress(OSError):
            for remark in remarks:
                write_all(self.descriptors[2], message_bytes(f"{self.name}: {remark}"))
        for descriptor in self.descriptors:
            os.close(descriptor)
        with suppress(OSError), self.connection:
            self.connection.sendall(os.fsencode(str(answer)))
