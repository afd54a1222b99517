"""Run a command inside a job, and carry its input and output until it has ended.

Both travel as *frames*, small messages that pass through files in the job's spool.
`model/debug/frames.py` explains their kinds, and the *window* that limits unconfirmed bytes.
"""

from __future__ import annotations

import os
import select
import threading
import time
from collections import Counter, deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from condor_mpi.access.errors import CommandError
from condor_mpi.access.follow import control
from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.htcondor import schedd
from condor_mpi.model.debug import frames
from condor_mpi.model.debug.frames import Frame
from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.process import threads
from condor_mpi.transfer.frame_files import FrameFiles
from condor_mpi.transfer.local_files import LocalFiles

_POLL, _CHECK_AFTER = 0.01, 2 * frames.ALIVE_EVERY


@dataclass(frozen=True)
class Executed:
    """How a command ended on one node. `problem` says why, if it could not run to its end.

    `stdout` and `stderr` are empty if they were handed to `on_output`.
    """

    node: int
    exit_code: int
    stdout: str
    stderr: str
    problem: str | None


class Session:
    """One command that runs in a job.

    With no `node`, it runs on all nodes. With no `argv`, it is a shell.
    """

    def __init__(
        self,
        info: JobInfo,
        node: int | None,
        argv: Sequence[str],
        terminal: Sequence[int] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        for name in frames.SWITCHES if info.queued else ():
            if not schedd.is_allowed(name):
                raise CommandError(f"this site allows no commands inside jobs ({name} is false).")
        self._info, self._live, id_ = info, control.live_attempt(info), control.new_id()
        fields = {"node": node, "argv": argv, "terminal": terminal, "variables": variables or {}}
        reply = control.command(info, "exec", control.PATIENCE, id_, **fields)
        self._files = FrameFiles(LocalFiles("/"), self._live[0].session(id_), is_on_node=False)
        self._running, self._window = set(reply["nodes"]), reply["window"]
        self._unsent, self._came = deque[Frame](), deque[Frame]()
        self._exchanging, self._heard, self._was_stopped = threading.Lock(), time.monotonic(), False
        self._untaken = Counter[int]()  # bytes of input that each node has yet to confirm
        self.ends: dict[int, tuple[int, str | None]] = {}  # each node's exit code and problem

    def send(self, kind: int, data: bytes) -> None:
        for node in self._running:
            self._unsent.append(Frame(kind, node, data))
            self._untaken[node] += len(data) * (kind == frames.INPUT)

    def _feed(self, source: int | None) -> int | None:
        """Wait a moment for input, and send it. Returns `source`, or None once it has ended."""
        has_room = all(self._untaken[node] < self._window for node in self._running)
        if source is None or not has_room:
            time.sleep(_POLL)
        elif select.select([source], [], [], _POLL)[0]:
            self.send(frames.INPUT, data := os.read(source, 1 << 16))
            return source if data else None
        return source

    def output(self, source: int | None) -> Generator[Frame, None, None]:
        """Yield output frames as they come. `source` is the file descriptor of the input."""
        if source is None:
            self.send(frames.INPUT, b"")
        stop_keeping_alive, checked = threads.start(self._keep_alive), time.monotonic()
        try:
            while self._running:
                source = self._feed(source)
                self._exchange()
                while self._came:
                    if (frame := self._came.popleft()).kind in (frames.STDOUT, frames.STDERR):
                        yield frame
                    self._take(frame)
                if (now := time.monotonic()) - max(checked, self._heard) > _CHECK_AFTER:
                    self._check(now - self._heard)
                    checked = now
        finally:
            stop_keeping_alive()
            self._leave()

    def _keep_alive(self) -> None:
        """Keep sending signs of life, also while the output's reader pauses, as `less` does."""
        with suppress(threads.Cancelled, OSError):
            while True:
                self._unsent.append(Frame(frames.ALIVE))
                self._exchange()
                before = time.monotonic()
                threads.sleep(frames.ALIVE_EVERY)
                self._was_stopped |= time.monotonic() - before > frames.GIVE_UP_AFTER

    def _exchange(self) -> None:
        with self._exchanging, suppress(FileNotFoundError):  # the spool ends with the job
            threads.check()
            sending = [self._unsent.popleft() for _ in range(len(self._unsent))]
            if came := self._files.exchange(sending):
                self._came += (frame for frame in came if frame.kind != frames.ALIVE)
                self._heard = time.monotonic()

    def _take(self, frame: Frame) -> None:
        kind, node, data = frame
        if kind in (frames.STDOUT, frames.STDERR):
            self._unsent.append(Frame(frames.TAKEN, node, b"%d" % len(data)))
        elif kind == frames.TAKEN:
            self._untaken[node] -= int(data)
        elif kind in (frames.EXIT, frames.FAILED):
            is_exit = kind == frames.EXIT
            self.ends[node] = (int(data), None) if is_exit else (OUR_FAILURE, os.fsdecode(data))
            self._running.discard(node)

    def _check(self, silence: float) -> None:
        """Fail the command on all nodes if the job is gone, or has been silent for too long."""
        is_gone = control.gone(self._info, self._live)
        if is_gone or silence > frames.GIVE_UP_AFTER:
            why = b"the job's ranks have ended" if is_gone else b"the job has stopped answering"
            why = b"this command was suspended for too long" if self._was_stopped else why
            for node in list(self._running):
                self._take(Frame(frames.FAILED, node, why))

    def _leave(self) -> None:
        """Tell the nodes to end the command. Node 0 would do that too, but only after a silence."""
        self.send(frames.HANG_UP, b"")
        deadline = time.monotonic() + frames.ALIVE_EVERY
        with suppress(OSError):
            while self._running and time.monotonic() < deadline:
                self._exchange()
                while self._came:
                    self._take(self._came.popleft())
                time.sleep(_POLL)
        with self._exchanging:
            if not self._running:
                self._files.remove()
