"""Node 0's end of the commands that a --script program runs."""

from __future__ import annotations

import marshal
import os
import posixpath
import shlex
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress

from condor_mpi.model.commands.mpirun_line import MpirunLine
from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.model.values import shown
from condor_mpi.model.variables import SHELL_VARIABLES
from condor_mpi.node.boot.leaving import message_bytes
from condor_mpi.node.head.job_output import JobOutput, write_all
from condor_mpi.node.head.port import HeadPort
from condor_mpi.node.loop import Loop
from condor_mpi.node.net.sockets import bind_in
from condor_mpi.node.prepare.rank_commands import RankCommands
from condor_mpi.node.ranks.processes import NodeProcesses
from condor_mpi.node.scratch import Scratch
from condor_mpi.node.script import client
from condor_mpi.process.procfs import parse_environment
from condor_mpi.protocol import messages
from condor_mpi.protocol.head.script import Script
from condor_mpi.protocol.tasks import Task

BROADCAST, GATHER = "condor-mpi-bcast", "condor-mpi-gather"
_LAUNCHERS = ("mpirun", "mpiexec")
_USAGE = {
    BROADCAST: "Copies files and folders from node 0 to the same place on every other node.",
    GATHER: "Copies what is new or changed under each PATH, which may be a quoted pattern, from "
    "every other node to node 0.",
}


class _Call:
    """Blocks until the command has said what it wants."""

    def __init__(self, connection: socket.socket, workdir: str) -> None:
        self.connection = connection
        size, self.descriptors, *_ = socket.recv_fds(connection, 4, 3)
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        call = connection.recv(int.from_bytes(size, "big"), socket.MSG_WAITALL)
        (self.name, *self.words), self.cwd, environment = marshal.loads(call)
        self.environment = parse_environment(environment)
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

    def finish(self, answer: int | str, remarks: Sequence[str]) -> None:
        with suppress(OSError):
            for remark in remarks:
                write_all(self.descriptors[2], message_bytes(f"{self.name}: {remark}"))
        for descriptor in self.descriptors:
            os.close(descriptor)
        with suppress(OSError), self.connection:
            self.connection.sendall(os.fsencode(str(answer)))


def write_commands(scratch: Scratch) -> socket.socket:
    """Blocks. Returns the socket on which the commands will call."""
    folder = scratch.subfolder("commands")
    assert client.__spec__
    source = client.__spec__.loader.get_source(client.__name__)  # type: ignore[union-attr]
    with open(f"{folder}/.client", "w", encoding="utf-8") as file:
        file.write(source)
    command = shlex.join([sys.executable, "-I", "-S", "-X", "utf8", f"{folder}/.client"])
    for name in (*_LAUNCHERS, BROADCAST, GATHER):
        with open(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT, 0o700), "wb") as stub:
            stub.write(os.fsencode(f'#!/bin/sh\nexec {command} {name} "$@"\n'))
    listener = socket.socket(socket.AF_UNIX)
    bind_in(listener, folder, "socket")
    listener.listen(128)
    return listener


class ScriptServer:
    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        port: HeadPort,
        processes: NodeProcesses,
        commands: RankCommands,
    ) -> None:
        self._loop, self._listener, self._port = loop, listener, port
        self._processes, self._commands = processes, commands
        self._script = Script(port.head.attempt, port.head.running)
        loop.watch(listener.fileno(), self._accept)

    def _accept(self) -> None:
        self._loop.tasks.start(self._serve(self._listener.accept()[0]))

    def _serve(self, connection: socket.socket) -> Task[None]:
        workdir = self._commands.node.site.workdir
        try:
            call = yield from self._loop.in_thread(lambda: _Call(connection, workdir))
        except (OSError, EOFError, ValueError):  # it was killed before it had said all
            connection.close()
            return
        answer: int | str = 0
        remarks: list[str] = []
        try:
            if call.name in _LAUNCHERS:
                answer = yield from self._launch(call, remarks)
            elif not call.words or call.words[0] in ("-h", "--help"):
                raise UsageError(
                    f"usage: {call.name} PATH...\n{_USAGE[call.name]}", 0 if call.words else 125
                )
            elif call.name == BROADCAST:
                yield from self._script.broadcast(call.paths())
            else:
                remarks += yield from self._script.gather(call.paths())
        except CondorMpiError as error:
            answer, remarks = error.exit_code, [str(error)]
        yield from self._loop.in_thread(lambda: call.finish(answer, remarks))

    def _exported(self, call: _Call) -> dict[str, str]:
        first = self._commands.script_environment
        changed = {
            name: value
            for name, value in call.environment.items()
            if first.get(name) != value and name not in SHELL_VARIABLES
        }
        if "PATH" in changed:
            changed["PATH"] = changed["PATH"].replace(f"{first['CONDOR_MPI_COMMANDS']}:", "")
        return changed

    def _launch(self, call: _Call, remarks: list[str]) -> Task[int | str]:
        line = MpirunLine(call.words, call.environment)
        if line.question:
            return self._commands.node.mpirun
        launch = self._script.add_launch(line, self._exported(call), call.as_named())
        stdin, stdout, stderr = call.descriptors

        def cancel() -> None:
            self._loop.watch(call.connection.fileno(), None)
            launch.cancelled = True

        def written(node: int, output: messages.Output) -> None:
            self._port.written(node, output)
            launch.cancelled |= bool(job_output.errors)  # as after `mpirun ... | head`

        label = line.label or self._commands.node.options.label
        job_output = JobOutput(self._loop, {1: stdout, 2: stderr}, label, written)
        self._port.launch_outputs[launch.number], self._processes.inputs[launch.number] = (
            job_output,
            stdin,
        )
        self._loop.watch(call.connection.fileno(), cancel)
        outcome = yield from self._script.run_launch(launch)
        self._loop.watch(call.connection.fileno(), None)
        yield lambda: not job_output.waiting
        job_output.close()
        del self._port.launch_outputs[launch.number], self._processes.inputs[launch.number]
        for error in job_output.errors.values():
            if isinstance(error, BrokenPipeError):
                return 128 + signal.SIGPIPE
            raise CondorMpiError(f"the ranks' output could not be written: {error.strerror}.")
        if outcome and outcome.message:
            remarks.append(str(outcome.problem))
        return outcome.exit_code if outcome else 128 + signal.SIGTERM
