"""Append to the run record in the background, so that trouble there never stops the program.

What the access point has not taken yet waits in memory. When that grows too large, it moves to a
local *spill file*. Sending goes on from exactly the byte at which the last try broke.
"""

from __future__ import annotations

import errno
import os
import threading
from contextlib import suppress

from condor_mpi.model.files.file_system import FileSystem, OpenFile
from condor_mpi.model.hints import Callable
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files

APPEND = "wcak"
_IN_MEMORY = 1 << 20
_GATHER, _AFTER_TROUBLE = 0.2, 1.0


class Tail:
    """One growing file of the run record.

    The bytes from `sent` to `written` are still to be sent. The older ones are in the spill file,
    and the rest in memory. A tail that the event loop appends to has no spill file, as writing one
    could block.
    """

    def __init__(self, path: str, spill: str) -> None:
        self.path, self._spill_path = path, spill
        self.written = self.sent = 0
        self.broken = False  # bytes were lost, so the copy will not be whole
        self._lock = threading.Lock()
        self._memory = bytearray()
        self._spill: int | None = None
        self._spill_start = 0
        self._file: OpenFile | None = None
        self._offset: int | None = None  # what the file held before our first byte

    @property
    def pending(self) -> bool:
        return self.sent < self.written and not self.broken

    def append(self, data: bytes) -> None:
        with self._lock:
            self.written += len(data)
            if self.broken:
                return
            self._memory += data
            if len(self._memory) > _IN_MEMORY and self._spill_path:
                try:
                    self._spill_memory()
                except OSError:
                    self.broken = True

    def _spill_memory(self) -> None:
        start = self.written - len(self._memory)
        if self._spill is None:
            self._spill = os.open(self._spill_path, os.O_RDWR | os.O_CREAT, 0o600)
        if self.sent >= start:
            os.ftruncate(self._spill, 0)
            self._spill_start = start
        if os.pwrite(self._spill, self._memory, start - self._spill_start) < len(self._memory):
            raise OSError("the node's disk is full")
        self._memory.clear()

    def unsent(self, most: int) -> tuple[int, bytes]:
        """Where the access point's copy ends, and at most so many of the bytes that follow."""
        with self._lock:
            spilled = self.written - len(self._memory) - self.sent
            data = b""
            if spilled > 0 and self._spill is not None:
                data = os.pread(self._spill, min(most, spilled), self.sent - self._spill_start)
            return self.sent, data + self._memory[: most - len(data)]

    def send_some(self, job_dir: FileSystem) -> None:
        was_open = self._file is not None
        try:
            if self._file is None:
                self._file = whole_files.create(job_dir, self.path, APPEND)
                self._resume_at(self._file.opened.size)
            if self.pending:
                start, piece = self.unsent(whole_files.PIECE)
                self._file.write(piece)
                self._advance(start + len(piece))
        except OSError as error:
            if self._file:
                with suppress(OSError):
                    self._file.close()
            self._file = None
            if not (was_open and error.errno == errno.ESTALE):  # then opening it again will do
                raise

    def _resume_at(self, size: int) -> None:
        if self._offset is not None and self.sent <= size - self._offset <= self.written:
            self._advance(size - self._offset)
        else:  # the first open, or someone else changed the file
            self._offset = size - self.sent

    def _advance(self, sent: int) -> None:
        with self._lock:
            self.sent = sent
            del self._memory[: max(0, sent - (self.written - len(self._memory)))]


class Journal:
    """Sends what is appended to its tails, on the thread that calls `run`.

    That thread calls `wake` whenever `is_settled` may have become true.
    """

    def __init__(self, job_dir: FileSystem, spill_folder: str, wake: Callable[[], None]) -> None:
        self._job_dir, self._spill_folder, self._wake = job_dir, spill_folder, wake
        self._tails: list[Tail] = []
        self._work, self._hurry = threading.Event(), threading.Event()
        self.error: OSError | None = None  # of the latest try
        self._appends = self._appends_tried = 0

    def tail(self, path: str, spills: bool = True) -> Tail:
        self._tails.append(Tail(path, f"{self._spill_folder}/unsent.{len(self._tails)}" * spills))
        return self._tails[-1]

    def append(self, tail: Tail, data: bytes) -> None:
        tail.append(data)
        self._appends += 1
        self._work.set()

    @property
    def pending(self) -> bool:
        return any(tail.pending for tail in self._tails)

    @property
    def is_settled(self) -> bool:
        """Whether all has been sent, or a try has failed since the last append.

        An older failure does not count, as its cause may be over.
        """
        return not self.pending or (bool(self.error) and self._appends_tried == self._appends)

    def hurry(self) -> None:
        """Send now, without waiting for more to gather."""
        self._hurry.set()
        self._work.set()

    def run(self) -> None:
        """Blocks until its thread is cancelled."""
        while self._work.wait():
            self._hurry.wait(_AFTER_TROUBLE if self.error else _GATHER)
            threads.check()
            self._hurry.clear()
            self._work.clear()
            appends = self._appends
            self.error = self._send()
            self._appends_tried = appends
            if self.error:
                self._work.set()
            self._wake()

    def _send(self) -> OSError | None:
        failed: dict[Tail, OSError] = {}
        while ready := [tail for tail in self._tails if tail.pending and tail not in failed]:
            for tail in ready:
                try:
                    tail.send_some(self._job_dir)
                except OSError as error:
                    failed[tail] = error
        return next(iter(failed.values()), None)
