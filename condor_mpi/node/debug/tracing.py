"""Let debuggers attach to a program that a rank's script has started.

Where Linux's `ptrace_scope` is 1, only a process's ancestors may trace it, unless it has named
others with `prctl`. A rank does that before its `exec`, but its children do not inherit it. We are
their ancestor, so we stop each one and have it make that call, as gdb's `call` would.
"""

from __future__ import annotations

import ctypes
import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

from condor_mpi.process import linux, procfs, threads

_SINGLE_STEP, _GET_REGISTERS, _SET_REGISTERS, _DETACH = 9, 12, 13, 17
_SEIZE, _INTERRUPT = 0x4206, 0x4207
_RAX, _RSI, _RDI, _ORIG_RAX, _RIP, _COUNT = 10, 13, 14, 15, 16, 27  # in `user_regs_struct`
_PRCTL, _SYSCALL = 157, b"\x0f\x05"
_ANY_CHILD = 0x40000000
_TO_STOP = 1.0


def is_for_ancestors_only() -> bool:
    scope = procfs.read("sys/kernel/yama/ptrace_scope").strip()
    return scope == b"1" and os.uname().machine == "x86_64"


def allow(pids: Iterable[int]) -> None:
    """Let this process's descendants trace each of `pids`. Blocks."""
    threads.end_afterwards()  # which releases any process that we failed to stop
    for pid in pids:
        with suppress(OSError):  # the debugger then says that it may not attach
            call(pid, _PRCTL, linux.PR_SET_PTRACER, os.getpid())


def _ptrace(request: int, pid: int, data: object = None) -> None:
    linux.checked(linux.libc.ptrace(request, pid, None, data))


def _await_stop(pid: int, patience: float) -> int:
    """Wait until the process stops. Returns the signal, with any ptrace event in the higher bits.

    If the process has exited instead, it is left for its parent to reap.
    """
    deadline, flags = time.monotonic() + patience, os.WNOHANG | os.WSTOPPED | _ANY_CHILD
    while not (found := os.waitid(os.P_PID, pid, flags | os.WEXITED | os.WNOWAIT)):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.001)
    if found.si_code not in (os.CLD_TRAPPED, os.CLD_STOPPED):
        raise ProcessLookupError
    os.waitid(os.P_PID, pid, flags)
    return found.si_status


def _find_instruction(pid: int) -> int:
    """Return the address of a `syscall` instruction in the process's memory."""
    for line in procfs.read(f"{pid}/maps").splitlines():
        if line.endswith(b"[vdso]"):
            start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                if (at := os.pread(memory.fileno(), end - start, start).find(_SYSCALL)) >= 0:
                    return start + at
    raise ProcessLookupError


def call(pid: int, number: int, first: int, second: int) -> int:
    """Have the process make a system call, and return the result. It loses no signal meanwhile."""
    address, saved = _find_instruction(pid), (ctypes.c_long * _COUNT)()
    _ptrace(_SEIZE, pid)
    stops = []
    try:
        _ptrace(_INTERRUPT, pid)
        stops.append(_await_stop(pid, _TO_STOP))
        _ptrace(_GET_REGISTERS, pid, saved)
        changed = type(saved).from_buffer_copy(saved)
        changed[_RAX], changed[_RDI], changed[_RSI] = number, first, second
        changed[_RIP], changed[_ORIG_RAX] = address, -1
        _ptrace(_SET_REGISTERS, pid, changed)
        try:
            while changed[_RIP] == address or stops[-1] != signal.SIGTRAP:
                _ptrace(_SINGLE_STEP, pid)
                stops.append(_await_stop(pid, float("inf")))
                _ptrace(_GET_REGISTERS, pid, changed)
        finally:
            _ptrace(_SET_REGISTERS, pid, saved)
        return int(changed[_RAX])
    finally:
        _ptrace(_DETACH, pid)
        for caught in stops:
            if caught < signal.NSIG and caught != signal.SIGTRAP:
                os.kill(pid, caught)
