"""Linux's notices of what is done to files. They do not say which process did it."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import struct
import termios
from collections.abc import Iterator
from contextlib import suppress

from condor_mpi.lean import ctypes, signal
from condor_mpi.process.linux import checked, libc

ACCESS, MODIFY, ATTRIB, CLOSE_WRITE, CLOSE_NOWRITE, OPEN = 0x1, 0x2, 0x4, 0x8, 0x10, 0x20
MOVED_FROM, MOVED_TO, CREATE, DELETE, MOVE_SELF = 0x40, 0x80, 0x100, 0x200, 0x800
IS_FOLDER, ONCE = 0x40000000, 0x80000000
_OVERFLOW, _WATCH_ENDED, _DONT_FOLLOW = 0x4000, 0x8000, 0x2000000
_EVENT = struct.Struct("=iIII")


class Inotify:
    """A set of watched files and folders. All paths are relative to `root`."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.descriptor = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._paths: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self._group = 0
        self.taken = 0  # how many bytes of events have been read
        self.signalled = 0  # how many reads found events that may have stopped a process
        self._has_stopped = False  # whether events were set to stop a group since the last read
        self.missed = False  # the kernel has dropped events, or refused a watch

    def watch(self, path: str, events: int) -> None:
        """Watch a path. It is skipped if it has gone, or if the kernel's limit is reached."""
        whole, mask = os.path.join(self._root, path), ctypes.c_ulong(events | _DONT_FOLLOW)
        if (number := libc.inotify_add_watch(self.descriptor, os.fsencode(whole), mask)) >= 0:
            if self._watches.get(path, number) != number:
                self.forget(path)
            self._paths[number], self._watches[path] = path, number
        elif ctypes.get_errno() in (errno.ENOSPC, errno.ENOMEM):
            self.missed = True

    def has(self, path: str) -> bool:
        return path in self._watches

    def forget(self, path: str) -> None:
        """Stop watching a path. Its events that have not been read yet are dropped too."""
        if self._paths.get(number := self._watches.pop(path, -1)) == path:
            del self._paths[number]
            libc.inotify_rm_watch(self.descriptor, number)

    def forget_all(self) -> None:
        """Remove all watches. Doing so early saves time, as `close` waits until they are freed."""
        for path in list(self._watches):
            self.forget(path)

    def close(self) -> None:
        """Close the descriptor. This blocks."""
        os.close(self.descriptor)

    @property
    def waiting(self) -> bool:
        """Whether there are events. It does not block."""
        return any(fcntl.ioctl(self.descriptor, termios.FIONREAD, bytes(4)))

    def wait(self, seconds: float) -> None:
        """Blocks until there are events."""
        poll = select.poll()
        poll.register(self.descriptor, select.POLLIN)
        poll.poll(1000 * seconds)

    def events(self) -> Iterator[tuple[str, int]]:
        """Yield the path and the bits of each event that is waiting."""
        data, has_stopped, self._has_stopped = b"", self._has_stopped or self.stops, False
        with suppress(BlockingIOError):
            data = os.read(self.descriptor, 1 << 20)
        at, self.taken = 0, self.taken + len(data)
        self.signalled += bool(data) and (has_stopped or self.stops)
        while at < len(data):
            number, event, _, size = _EVENT.unpack_from(data, at)
            at += _EVENT.size + size
            self.missed = self.missed or bool(event & _OVERFLOW)
            if (path := self._paths.get(number)) is None:
                continue
            if event & _WATCH_ENDED:
                del self._paths[number]
                if self._watches.get(path) == number:
                    del self._watches[path]
            else:
                name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                yield os.path.join(path, name) if name else path, event

    @property
    def stops(self) -> bool:
        return bool(self._group)

    def stop_on_events(self, group: int) -> None:
        """Have the kernel stop this process group before the call that causes an event returns.

        Passing 0 as the group turns this off.
        """
        if group == self._group:
            return
        self._has_stopped, self._group = self._has_stopped or self.stops, group
        # The signal is a harmless one until it is sure to go to that group.
        fcntl.fcntl(self.descriptor, fcntl.F_SETSIG, signal.SIGCONT)
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_NONBLOCK | (os.O_ASYNC if group else 0))
        with suppress(ProcessLookupError):
            fcntl.fcntl(self.descriptor, fcntl.F_SETOWN, -group)
            fcntl.fcntl(self.descriptor, fcntl.F_SETSIG, signal.SIGSTOP)
