"""The few Linux calls that Python does not wrap."""

from __future__ import annotations

import os
import struct
from collections.abc import Collection

from condor_mpi.lean import ctypes, signal

libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
PR_SET_PTRACER = 0x59616D61
_SYS_PIDFD_OPEN, _SYS_PIDFD_GETFD = 434, 438  # the same on every architecture
_KEEP_SIZE = 1
_SIGINFO = struct.Struct("=I8xI112x")


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends, so that none can escape."""
    checked(libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0))


def signal_when_parent_dies(number: int) -> None:
    checked(libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number), 0, 0, 0))


def allow_tracing_below(pid: int) -> None:
    """Let the descendants of `pid` trace this process, even where `ptrace_scope` is 1.

    Our children do not inherit this permission.
    """
    libc.prctl(PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)


def reserve(descriptor: int, offset: int, size: int) -> None:
    """Give a file room on the disk, without changing its length."""
    checked(libc.fallocate(descriptor, _KEEP_SIZE, ctypes.c_int64(offset), ctypes.c_int64(size)))


def signal_descriptor(numbers: Collection[int]) -> int:
    """Block these signals and queue them on a descriptor. Call it before starting any thread."""
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    mask = (ctypes.c_int * 32)()
    for number in numbers:
        libc.sigaddset(mask, int(number))
    return checked(libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC))


def read_signals(descriptor: int) -> list[tuple[int, int]]:
    """The queued signals, each with its sender's pid."""
    return list(_SIGINFO.iter_unpack(os.read(descriptor, _SIGINFO.size * 64)))


def copy_descriptor(pid: int, descriptor: int) -> int:
    """Duplicate a descendant's descriptor. Needs Linux 5.6, and fails in some containers."""
    process = checked(libc.syscall(_SYS_PIDFD_OPEN, pid, 0))
    try:
        return checked(libc.syscall(_SYS_PIDFD_GETFD, process, descriptor, 0))
    finally:
        os.close(process)
