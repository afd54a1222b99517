"""Node 0's end of the commands that a --script program runs."""

from __future__ import annotations

import os
import shlex
import signal
import socket
import sys
from contextlib import suppress

from condor_mpi.model.commands import LAUNCHERS
from condor_mpi.model.commands.mpirun_line import MpirunLine
from condor_mpi.model.commands.slurm import SrunLine
from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.model.launch.variables import SHELL_VARIABLES
from condor_mpi.node.head.job_output import JobOutput
from condor_mpi.node.head.port import HeadPort
from condor_mpi.node.loop import Loop
from condor_mpi.node.net.sockets import bind_in
from condor_mpi.node.prepare.rank_commands import RankCommands
from condor_mpi.node.ranks.processes import NodeProcesses
from condor_mpi.node.scratch import Scratch
from condor_mpi.node.script import client
from condor_mpi.node.script.bash_functions import SUBSHELL_PID
from condor_mpi.node.script.call import Call
from condor_mpi.node.script.forwarding import Forwarding
from condor_mpi.process.children import inherited_limits
from condor_mpi.protocol import messages
from condor_mpi.protocol.head.launch import Launch
from condor_mpi.protocol.head.script.launches import Caller, Launches
from condor_mpi.protocol.head.script.sharing import Sharing
from condor_mpi.protocol.tasks import Task

BROADCAST, GATHER = "condor-mpi-bcast", "condor-mpi-gather"
_USAGE = {
    BROADCAST: "Copies files and folders from node 0 to the same place on every other node.",
    GATHER: "Copies what is new or changed under each PATH, which may be a quoted pattern, from "
    "every other node to node 0.",
}


def write_commands(scratch: Scratch) -> socket.socket:
    """Write the commands that a script can call, and return the socket that they dial. Blocks."""
    folder = scratch.subfolder("commands")
    assert client.__spec__
    source = client.__spec__.loader.get_source(client.__name__)  # type: ignore[union-attr]
    with open(f"{folder}/.client", "w", encoding="utf-8") as file:
        file.write(source)
    command = shlex.join([sys.executable, "-I", "-S", "-X", "utf8", f"{folder}/.client"])
    for name in (*LAUNCHERS, BROADCAST, GATHER):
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
        self._sharing = Sharing(port.head.attempt)
        self._launches = Launches(port.head.attempt, port.head.running, self._sharing)
        loop.watch(listener.fileno(), self._accept)

    def _accept(self) -> None:
        self._loop.tasks.start(self._serve(self._listener.accept()[0]))

    def _serve(self, connection: socket.socket) -> Task[None]:
        workdir = self._commands.node.site.workdir
        try:
            call = yield from self._loop.in_thread(lambda: Call(connection, workdir))
        except (OSError, EOFError, ValueError):  # it was killed before it had said all
            connection.close()
            return
        answer: int | str = 0
        remarks: list[str] = []
        try:
            if call.name in LAUNCHERS:
                answer = yield from self._launch(call, remarks)
            elif not call.words or call.words[0] in ("-h", "--help"):
                raise UsageError(
                    f"usage: {call.name} PATH...\n{_USAGE[call.name]}", 0 if call.words else 125
                )
            elif call.name == BROADCAST:
                yield from self._sharing.broadcast(call.paths())
            else:
                remarks += yield from self._sharing.gather(call.paths())
        except CondorMpiError as error:
            answer, remarks = error.exit_code, [str(error)]
        yield from self._loop.in_thread(lambda: call.finish(answer, remarks))

    def _exported(self, call: Call) -> dict[str, str]:
        """Return the variables that the script has changed, and Slurm's, for the ranks to get."""
        first = self._commands.script_environment
        changed = {
            name: value
            for name, value in call.environment.items()
            if (first.get(name) != value and name not in (*SHELL_VARIABLES, SUBSHELL_PID))
            or (name.startswith("SLURM_") and name != "SLURM_JOBID")
        }
        if "PATH" in changed:
            changed["PATH"] = changed["PATH"].replace(f"{first['CONDOR_MPI_COMMANDS']}:", "")
        return changed

    def _caller(self, call: Call) -> Caller:
        first = inherited_limits().then(self._commands.node.limits)
        file, is_piped = call.stdin_file(), call.is_in_pipeline()
        take = call.take_stdin if not (file or is_piped) and call.is_stdin_short() else None
        inherited = call.limits.since(first), file, is_piped, call.folders(), take
        return Caller(self._exported(call), call.as_named(), *inherited)

    def _launch(self, call: Call, remarks: list[str]) -> Task[int | str]:
        """Serve a call of a launcher. Returns an exit code, or the real launcher's path."""
        line = (SrunLine if call.name == "srun" else MpirunLine)(call.words, call.environment)
        if line.question:
            return self._commands.node.mpirun
        caller = yield from self._loop.in_thread(lambda: self._caller(call))
        attempt, site = self._port.head.attempt, self._commands.node.site
        signals = Forwarding(self._loop, attempt, self._processes, site.may_warn_every_process)

        def listen() -> None:
            numbers = b""
            with suppress(OSError):
                numbers = call.connection.recv(64)
            for number in numbers:
                signals.receive(number)
            if not numbers:
                self._loop.watch(call.connection.fileno(), None)
                signals.cancel()

        self._loop.watch(call.connection.fileno(), listen)
        try:
            launch = yield from self._launches.add(line, caller, lambda: signals.is_cancelled)
            signals.begin(launch)
            return (yield from self._run(call, launch, line.label, remarks))
        finally:
            signals.end()
            self._loop.watch(call.connection.fileno(), None)

    def _run(self, call: Call, launch: Launch, label: bool, remarks: list[str]) -> Task[int]:
        stdin, stdout, stderr = call.descriptors

        def written(node: int, output: messages.Output) -> None:
            self._port.written(node, output)
            launch.cancelled |= bool(job_output.errors)  # as after `mpirun ... | head`

        label = label or self._commands.node.options.label
        job_output = JobOutput(self._loop, {1: stdout, 2: stderr}, label, written)
        self._port.launch_outputs[launch.number], self._processes.inputs[launch.number] = (
            job_output,
            stdin,
        )
        failure = None
        try:
            outcome = yield from self._launches.run(launch)
        except CondorMpiError as error:
            failure = error
        yield lambda: not job_output.waiting
        job_output.close()
        del self._port.launch_outputs[launch.number], self._processes.inputs[launch.number]
        if failure:
            raise failure
        for unwritten in job_output.errors.values():
            if isinstance(unwritten, BrokenPipeError):
                return 128 + signal.SIGPIPE
            raise CondorMpiError(f"the ranks' output could not be written: {unwritten.strerror}.")
        if outcome and outcome.message:
            remarks.append(str(outcome.problem))
        return outcome.exit_code if outcome else 128 + signal.SIGTERM
