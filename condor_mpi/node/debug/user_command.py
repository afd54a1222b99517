"""A command that the job's owner runs on this node, with `exec` or `shell`."""

from __future__ import annotations

import fcntl
import os
import signal
import struct
import termios
from contextlib import suppress

from condor_mpi.batch.site import Site
from condor_mpi.model.debug import frames
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import Callable
from condor_mpi.model.outcome import exit_code_of
from condor_mpi.node.loop import Loop
from condor_mpi.node.prepare.rank_commands import RankCommands
from condor_mpi.node.ranks.reaper import Reaper
from condor_mpi.process import children
from condor_mpi.process.program import find_program
from condor_mpi.protocol.messages import SessionFrame, Start
from condor_mpi.protocol.requests import StartCommand
from condor_mpi.protocol.tasks import Task

_PIECE = 1 << 16
_TO_TIDY_UP = 1.0


def _check_allowed(site: Site) -> None:
    """Raise if the site forbids commands inside jobs.

    A node cannot evaluate a setting that is a ClassAd expression, so such a setting forbids them.
    """
    for name in frames.SWITCHES:
        setting = (site.setting(f"STARTER.{name}") or site.setting(name)).strip()
        if setting.lower() not in ("", "true", "1"):
            raise CondorMpiError(f"the site allows no commands inside jobs ({name} = {setting})")


def work_out(commands: RankCommands, start: Start | None, asked: StartCommand) -> children.Command:
    """Return the command that was asked for, or a shell, with a rank's environment. Blocks."""
    node = commands.node
    _check_allowed(node.site)
    environment = {**commands.environment_without_launcher(start), **asked.variables}
    shells = environment.get("SHELL", ""), "/bin/bash", "/bin/sh"
    argv = asked.argv or [next(filter(os.path.isfile, shells), "sh"), "-i"]
    path = find_program(argv[0], node.site.workdir, environment.get("PATH", os.defpath), ())
    command = children.Command(path, argv, environment, node.site.workdir, limits=node.limits)
    return command._replace(takes_terminal=bool(asked.terminal))


class UserCommand:
    """Runs the command, and carries its input and output in frames (see `model.debug.frames`).

    Whatever it leaves running is killed with the job, like any process that is not a rank's.
    """

    def __init__(
        self,
        asked: StartCommand,
        command: children.Command,
        loop: Loop,
        reaper: Reaper,
        send: Callable[[object], None],
    ) -> None:
        self._session, self._credit, self._loop, self._to_head = asked[0], asked.window, loop, send
        self._unwritten, self._input_ends = bytearray(), False
        self.is_over = False
        if asked.terminal:
            self._input, terminal = os.openpty()
            self._outputs = {os.dup(self._input): frames.STDOUT}
            theirs = dict.fromkeys(range(3), terminal)
            self._resize(*asked.terminal)
        else:
            (stdin, self._input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            self._outputs = {out: frames.STDOUT, err: frames.STDERR}
            theirs = {0: stdin, 1: stdout, 2: stderr}
        for descriptor in (self._input, *self._outputs):
            os.set_blocking(descriptor, False)
        try:
            self._pid = reaper.start(command, theirs, self._exited)
        except OSError:
            for descriptor in (self._input, *self._outputs):
                os.close(descriptor)
            raise
        finally:
            for descriptor in set(theirs.values()):
                os.close(descriptor)
        self._watch_output()

    def _send(self, kind: int, data: bytes) -> None:
        self._to_head(SessionFrame(self._session, kind, data))

    def receive(self, frame: SessionFrame) -> None:
        if self.is_over:
            return
        if frame.kind == frames.INPUT and self._input < 0:
            self._send(frames.TAKEN, b"%d" % len(frame.data))
        elif frame.kind == frames.INPUT:
            self._unwritten += frame.data
            self._input_ends = not frame.data
            self._write()
        elif frame.kind == frames.TAKEN:
            self._credit += int(frame.data)
            self._watch_output()
        elif frame.kind == frames.RESIZE:
            self._resize(*map(int, frame.data.split()))
        elif frame.kind == frames.HANG_UP:
            self._loop.tasks.start(self._hang_up())

    def _hang_up(self) -> Task[None]:
        children.send_group(self._pid, signal.SIGTERM)
        yield from self._loop.tasks.until(lambda: self.is_over, _TO_TIDY_UP)
        self.end("it was interrupted")

    def _resize(self, rows: int, columns: int) -> None:
        with suppress(OSError, ValueError):
            fcntl.ioctl(self._input, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def _write(self) -> None:
        try:
            count = os.write(self._input, self._unwritten)
        except BlockingIOError:
            count = 0
        except OSError:  # the command has closed its input
            count = len(self._unwritten)
        del self._unwritten[:count]
        self._loop.watch(self._input, None, self._write if self._unwritten else None)
        if count:
            self._send(frames.TAKEN, b"%d" % count)
        if self._input_ends and not self._unwritten:
            self._close(self._input)
            self._input = -1

    def _watch_output(self) -> None:
        for descriptor in self._outputs:
            reader = (lambda at=descriptor: self._read(at)) if self._credit > 0 else None
            self._loop.watch(descriptor, reader)

    def _read(self, descriptor: int) -> bool:
        """Send on one piece of output. Returns whether there may be more."""
        try:
            data = os.read(descriptor, _PIECE)
        except BlockingIOError:
            return False
        except OSError:  # a terminal that nobody has open
            data = b""
        if data:
            self._send(self._outputs[descriptor], data)
            self._credit -= len(data)
        else:
            self._close(descriptor)
            del self._outputs[descriptor]
        if self._credit <= 0:
            self._watch_output()
        return bool(data)

    def _close(self, descriptor: int) -> None:
        self._loop.watch(descriptor, None)
        os.close(descriptor)

    def _exited(self, status: int, exec_failure: str) -> None:
        if self.is_over:
            return
        for descriptor in list(self._outputs):
            for _ in range(32):  # more than a pipe holds, but not endless, as a child may write on
                if not self._read(descriptor):
                    break
        if exec_failure:
            self._finish(frames.FAILED, os.fsencode(exec_failure))
        else:
            self._finish(frames.EXIT, b"%d" % exit_code_of(status))

    def end(self, why: str) -> None:
        """Kill the command. A debugger in its terminal gets a hang-up, and lets its rank go."""
        if not self.is_over:
            children.send_group(self._pid, signal.SIGKILL)
            self._finish(frames.FAILED, why.encode())

    def _finish(self, kind: int, data: bytes) -> None:
        self.is_over = True
        for descriptor in {self._input, *self._outputs} - {-1}:
            self._close(descriptor)
        self._send(kind, data)
