"""The little of /proc that every job needs. It costs far less than psutil, which `tree` uses."""

from __future__ import annotations

import os
from contextlib import suppress

from condor_mpi.lean import signal
from condor_mpi.model.outcome import Usage

_TICK, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_GONE = FileNotFoundError, ProcessLookupError, PermissionError  # a zombie belongs to root


def read(path: str) -> bytes:
    """The content of a file below /proc. Empty if the process has gone, or is closed to us."""
    with suppress(OSError), open(f"/proc/{path}", "rb", buffering=0) as file:
        return file.read()
    return b""


def parse_environment(block: bytes) -> dict[str, str]:
    pairs = (item.partition("=") for item in os.fsdecode(block).split("\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def environment(pid: int) -> dict[str, str]:
    """The process's environment as it was at its start. Empty if it has ended."""
    with suppress(*_GONE), open(f"/proc/{pid}/environ", "rb") as file:
        return parse_environment(file.read())
    return {}


def status(pid: int) -> list[bytes]:
    """The fields of `stat` after the name: the state, the parent, the group..."""
    return read(f"{pid}/stat").rpartition(b") ")[2].split()


def is_stopping(pid: int) -> bool:
    """Whether it has stopped, or will before it runs any more of its program."""
    # The thread that takes the signal stops at once, and the others only when they next run.
    pending = read(f"{pid}/status").partition(b"ShdPnd:")[2].split()[:1] or [b"0"]
    if int(pending[0], 16) >> (signal.SIGSTOP - 1) & 1:
        return True
    return any(status(thread)[:1] in ([b"T"], [b"t"]) for thread in threads_of(pid))


def is_open_below(pid: int, path: str) -> bool:
    """Whether this process, or one below it, has the file open."""
    real = os.path.realpath(path)
    for one in (pid, *descendants(pid)):
        with suppress(OSError):
            for number in os.listdir(f"/proc/{one}/fd"):
                with suppress(OSError):
                    if os.readlink(f"/proc/{one}/fd/{number}") == real:
                        return True
    return False


def threads_of(pid: int) -> list[int]:
    with suppress(OSError):
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    return []


def children(pid: int) -> list[int]:
    """The pids of a process's children. One may be missed while others start and end."""
    if not os.path.exists("/proc/thread-self/children"):  # an option of the kernel
        everyone = map(int, filter(str.isdigit, os.listdir("/proc")))
        return [other for other in everyone if status(other)[1:2] == [b"%d" % pid]]
    return [int(one) for t in threads_of(pid) for one in read(f"{pid}/task/{t}/children").split()]


def descendants(pid: int) -> list[int]:
    """The pids of all processes below this one, parents first."""
    found = children(pid)
    for one in found:
        found += children(one)
    return list(dict.fromkeys(found))


def usage(pid: int) -> Usage:
    """Its own CPU time with that of the children it has reaped, and the memory it holds now."""
    if not (fields := status(pid)):
        return Usage()
    user, system, reaped_user, reaped_system = (int(ticks) / _TICK for ticks in fields[11:15])
    return Usage(user + reaped_user, system + reaped_system, int(fields[21]) * _PAGE)


def umask() -> int:
    """Our umask. Unlike `os.umask`, this does not change it while other threads run."""
    return int(read("self/status").partition(b"Umask:")[2].split()[0], 8)
