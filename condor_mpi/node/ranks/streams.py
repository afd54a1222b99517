"""Read what a launch's processes print, and send it to node 0 in whole lines.

Only so many bytes, the *window*, may be on their way. The *credit* is what is left of the window,
and node 0 gives credit back as it writes. With no credit, the pipes are left to fill. That slows
the program down rather than let memory grow.
"""

from __future__ import annotations

import os
import termios
import time
from contextlib import suppress

from condor_mpi.lean import re
from condor_mpi.model.hints import Callable
from condor_mpi.node.loop import Loop
from condor_mpi.protocol.messages import DRIVER, LAUNCHER, Output
from condor_mpi.protocol.tasks import Task, never

LONGEST_LINE = 4 << 20
_TAIL = 2000
_PROMPT_AFTER = 0.2
_HARMLESS = rb"(?m)^.*(Warning: setpgid\(|\[Warn\] Epoll ).*\n"


def _terminal() -> tuple[int, int]:
    reader, writer = os.openpty()
    settings = termios.tcgetattr(writer)
    settings[1] &= ~termios.OPOST  # or each \n would become \r\n
    termios.tcsetattr(writer, termios.TCSANOW, settings)
    return reader, writer


class Source:
    """The pipe or pseudo-terminal that takes one process's stdout or stderr."""

    def __init__(self, rank: int, stream: int, terminal: bool) -> None:
        self.rank, self.stream = rank, stream
        try:
            self.reader, self.writer = _terminal() if terminal else os.pipe()
        except OSError:  # the host has run out of terminals, or has none
            self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.unfinished = bytearray()
        self.tail = b""
        self.last_read = 0.0  # by `time.time`, so that it can be compared with files' times
        self.prompts = rank in (0, DRIVER) and os.isatty(stream)


class Streams:
    def __init__(
        self, loop: Loop, launch: int, window: int, send: Callable[[object], None]
    ) -> None:
        self._loop, self._launch, self._send = loop, launch, send
        self._credit: float = window
        self._sources: list[Source] = []

    def open(self, rank: int, stream: int, terminal: bool = False) -> Source:
        """Start to read a new source. The caller closes its `writer` once a process has that."""
        self._sources.append(source := Source(rank, stream, terminal))
        self._watch(source)
        return source

    @property
    def ranks_may_write(self) -> bool:
        return any(source.rank != LAUNCHER for source in self._sources)

    def credit(self, size: float) -> None:
        flowing = self._credit > 0
        self._credit += size
        if flowing != (self._credit > 0):
            for source in self._sources:
                self._watch(source)

    def _watch(self, source: Source) -> None:
        self._loop.watch(source.reader, (lambda: self._read(source)) if self._credit > 0 else None)

    def _read(self, source: Source) -> bool:
        try:
            data = os.read(source.reader, 1 << 16)
        except BlockingIOError:
            return False
        except OSError:  # how a terminal says that the other end is closed
            data = b""
        if not data:
            self._close(source)
            return False
        source.last_read = time.time()
        source.tail = (source.tail + data[-_TAIL:])[-_TAIL:]
        end = data.rfind(b"\n") + 1
        if not end and len(source.unfinished) < LONGEST_LINE:
            source.unfinished += data
        else:
            end = end or len(data)
            self._emit(source, bytes(source.unfinished) + data[:end])
            source.unfinished = bytearray(data[end:])
        if source.unfinished and source.prompts:
            self._loop.tasks.start(self._show_prompt(source, len(source.unfinished)))
        return True

    def _show_prompt(self, source: Source, size: int) -> Task[None]:
        """Send an unfinished line if no more follows, as it may be a question for the user."""
        line = source.unfinished
        yield from self._loop.tasks.until(never, _PROMPT_AFTER)
        if source in self._sources and source.unfinished is line and len(line) == size:
            source.unfinished = bytearray()
            self._emit(source, bytes(line))

    def _emit(self, source: Source, data: bytes) -> None:
        if source.rank == LAUNCHER and data:
            data = re.sub(_HARMLESS, b"", data)
        if data:
            self._send(Output(self._launch, source.rank, source.stream, data))
            self.credit(-len(data))

    def say(self, source: Source, text: str) -> None:
        """Send `text` as if the source's process had printed it."""
        source.tail = os.fsencode(text)
        self._emit(source, source.tail)

    def drain(self, source: Source) -> None:
        """Send what the pipe holds, even with no credit. It is bounded, as a child may write on."""
        for _ in range(64):
            if source not in self._sources or not self._read(source):
                break

    def _close(self, source: Source) -> None:
        self._sources.remove(source)
        self._loop.watch(source.reader, None)
        with suppress(OSError):
            os.close(source.reader)
        self._emit(source, bytes(source.unfinished))

    def close(self) -> None:
        for source in list(self._sources):
            self.drain(source)
            if source in self._sources:
                self._close(source)
