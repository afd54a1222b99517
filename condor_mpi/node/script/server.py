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
from typing import TYPE_CHECKING

from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.model.mpirun_line import MpirunLine
from condor_mpi.model.values import shown
from condor_mpi.node.boot.leaving import message_bytes
from condor_mpi.node.context import Context
from condor_mpi.node.head.job_output import JobOutput, write_all
from condor_mpi.node.net.sockets import bind_in
from condor_mpi.node.prepare import mismatch
from condor_mpi.node.prepare.rank_environment import SHELL_VARIABLES
from condor_mpi.node.script import client
from condor_mpi.process.procfs import parse_environment
from condor_mpi.process.program import find_program
from condor_mpi.protocol import messages
from condor_mpi.protocol.head.script import Script
from condor_mpi.protocol.tasks import Task

if TYPE_CHECKING:
    from condor_mpi.node.head.port import HeadPort

BROADCAST, GATHER = "condor-mpi-bcast", "condor-mpi-gather"
_LAUNCHERS = ("mpirun", "mpiexec")
_USAGE = {
    BROADCAST: "Copies files and folders from node 0 to the same place on every other node.",
    GATHER: "Copies what is new or changed under each PATH, which may be a quoted pattern, from "
    "every other node to node 0.",
}


class _Call:
    """Blocks until the command has said what it wants."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        size, self.descriptors, *_ = socket.recv_fds(connection, 4, 3)
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        call = connection.recv(int.from_bytes(size, "big"), socket.MSG_WAITALL)
        (self.name, *self.words), self.cwd, environment = marshal.loads(call)
        self.environment = parse_environment(environment)

    def finish(self, answer: int | str, remarks: Sequence[str]) -> None:
        with suppress(OSError):
            for remark in remarks:
                write_all(self.descriptors[2], message_bytes(f"{self.name}: {remark}"))
        for descriptor in self.descriptors:
            os.close(descriptor)
        with suppress(OSError), self.connection:
            self.connection.sendall(os.fsencode(str(answer)))


class ScriptServer:
    def __init__(self, context: Context, port: HeadPort) -> None:
        self._context, self._loop, self._port = context, context.loop, port
        self._script = Script(port.head.attempt, port.head.running)
        self._folder = folder = context.subfolder("commands")
        assert client.__spec__
        source = client.__spec__.loader.get_source(client.__name__)  # type: ignore[union-attr]
        with open(f"{folder}/.client", "w", encoding="utf-8") as file:
            file.write(source)
        command = shlex.join([sys.executable, "-I", "-S", "-X", "utf8", f"{folder}/.client"])
        for name in (*_LAUNCHERS, BROADCAST, GATHER):
            with open(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT, 0o700), "wb") as stub:
                stub.write(os.fsencode(f'#!/bin/sh\nexec {command} {name} "$@"\n'))
        self._listener = socket.socket(socket.AF_UNIX)
        bind_in(self._listener, folder, "socket")
        self._listener.listen(128)
        self._loop.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        self._loop.tasks.start(self._serve(self._listener.accept()[0]))

    def _serve(self, connection: socket.socket) -> Task[None]:
        arriving = self._loop.background(lambda: _Call(connection))
        yield lambda: arriving.done
        if not (call := arriving.value):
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
                yield from self._script.broadcast(self._paths(call))
            else:
                remarks += yield from self._script.gather(self._paths(call))
        except CondorMpiError as error:
            answer, remarks = error.exit_code, [str(error)]
        self._loop.background(lambda: call.finish(answer, remarks))

    def _as_named(self, path: str) -> str:
        """The job's directory may be behind a symbolic link, which getcwd resolves."""
        workdir = self._context.site.workdir
        return f"{path}/".replace(f"{os.path.realpath(workdir)}/", f"{workdir}/", 1)

    def _paths(self, call: _Call) -> list[str]:
        workdir = self._context.site.workdir
        named = (self._as_named(posixpath.join(call.cwd, word)) for word in call.words)
        paths = [posixpath.relpath(path, workdir) for path in named]
        for word, path in zip(call.words, paths):
            if path.partition("/")[0] == "..":
                raise UsageError(f"{shown(word)} is outside the job's directory.")
        return paths

    def _exported(self, call: _Call) -> dict[str, str]:
        first = self._context.script_environment
        changed = {
            name: value
            for name, value in call.environment.items()
            if first.get(name) != value and name not in SHELL_VARIABLES
        }
        if "PATH" in changed:
            changed["PATH"] = changed["PATH"].replace(f"{self._folder}:", "")
        return changed

    def _check_programs(self, line: MpirunLine, call: _Call, cwd: str) -> None:
        assert self._context.mpi
        for segment in line.segments:
            environment = {**call.environment, **line.environment, **segment.environment}
            folder = os.path.normpath(os.path.join(cwd, segment.folder))
            try:
                program = find_program(segment.argv[0], folder, environment.get("PATH", os.defpath))
            except CondorMpiError:  # it may be meant for other nodes, which will say if not
                continue
            mismatch.check(self._context.mpi, program, segment.argv[1:], folder, environment)

    def _launch(self, call: _Call, remarks: list[str]) -> Task[int | str]:
        line = MpirunLine(call.words, call.environment)
        if line.question:
            return self._context.mpirun
        cwd = self._as_named(call.cwd)
        if self._context.options.mpi_check:
            self._check_programs(line, call, cwd)
        launch = self._script.add_launch(line, self._exported(call), cwd)
        stdin, stdout, stderr = call.descriptors

        def cancel() -> None:
            self._loop.watch(call.connection.fileno(), None)
            launch.cancelled = True

        def written(node: int, output: messages.Output) -> None:
            self._port.written(node, output)
            launch.cancelled |= bool(job_output.errors)  # as after `mpirun ... | head`

        label = line.label or self._context.options.label
        job_output = JobOutput(self._loop, {1: stdout, 2: stderr}, label, written)
        self._port.launch_outputs[launch.number], self._context.launch_inputs[launch.number] = (
            job_output,
            stdin,
        )
        self._loop.watch(call.connection.fileno(), cancel)
        outcome = yield from self._script.run_launch(launch)
        self._loop.watch(call.connection.fileno(), None)
        yield lambda: not job_output.waiting
        job_output.close()
        del self._port.launch_outputs[launch.number], self._context.launch_inputs[launch.number]
        for error in job_output.errors.values():
            if isinstance(error, BrokenPipeError):
                return 128 + signal.SIGPIPE
            raise CondorMpiError(f"the ranks' output could not be written: {error.strerror}.")
        if outcome and outcome.message:
            remarks.append(outcome.message)
        return outcome.exit_code if outcome else 128 + signal.SIGTERM
