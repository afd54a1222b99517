"""Cause or see what only the kernel can, such as a kill for lack of memory."""

import contextlib
import ctypes
import os
import re
import struct
import subprocess
from pathlib import Path

import psutil

from support import wait_until

_GROUPS = dict(re.findall(r"(?m)^\d+:(.*?):(.*)", Path("/proc/self/cgroup").read_text()))
HAS_MEMORY_GROUPS = "memory" in _GROUPS  # of version 1
_TRACER = """
import ctypes, sys
SEIZE, STOP_AT_EXIT = 0x4206, 0x40
print(ctypes.CDLL(None).ptrace(*map(ctypes.c_long, (SEIZE, int(sys.argv[1]), 0, STOP_AT_EXIT))))
sys.stdin.read()
"""


@contextlib.contextmanager
def unkillable(pool, host, pid):
    """A traced process cannot finish dying until its tracer lets it."""
    command = pool.command(host, "python3", "-uc", _TRACER, pid)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tracer:
        assert tracer.stdout.readline() == b"0\n"
        yield


def _mount_groups(pool, host):
    pool.on(host, "mount", "-t", "tmpfs", "tmpfs", "/sys/fs/cgroup")
    pool.undo.callback(pool.on, host, "umount", "--lazy", "/sys/fs/cgroup")


@contextlib.contextmanager
def _new_group(controller):
    """Give the folder of a new control group below the test's own."""

    def emptied():
        for pid in (group / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (group.parent / "cgroup.procs").write_text(pid)
        with contextlib.suppress(OSError):
            group.rmdir()
        return not group.exists()

    [own] = (path for names, path in _GROUPS.items() if controller in names.split(","))
    group = Path(f"/sys/fs/cgroup/{controller}{own}", f"condor-mpi-test-{os.urandom(4).hex()}")
    group.mkdir()
    try:
        yield group
    finally:
        wait_until(emptied, what=f"{group} to empty")


def memory_kill_counter(pool, host):
    """Give a function that sets the count of kills that jobs see, as version 2 shows it."""
    _mount_groups(pool, host)
    folder = f"/sys/fs/cgroup{_GROUPS['']}"
    pool.on(host, "mkdir", "-p", folder)
    return lambda kills: pool.on(
        host, "tee", f"{folder}/memory.events", input=f"max 70\noom 9\noom_kill {kills}\n"
    )


@contextlib.contextmanager
def memory_group(pool, host, limit):
    """Give a function that moves pids of `host` into a new group below the test's own."""
    root = "/sys/fs/cgroup/memory"
    _mount_groups(pool, host)
    pool.on(host, "mount", "--mkdir", "-t", "cgroup", "-o", "memory", "cgroup", root)

    def move(*pids):
        for pid in pids:
            pool.on(host, "tee", group / "cgroup.procs", input=str(pid))

    with _new_group("memory") as group:
        (group / "memory.limit_in_bytes").write_text(limit)
        yield move


@contextlib.contextmanager
def equal_cpu_shares(pool):
    """Let no execute host take more of the CPUs for running more processes, as on real machines."""
    with contextlib.ExitStack() as stack:
        for host in pool.execute_hosts:
            group = stack.enter_context(_new_group("cpu"))
            for process in psutil.Process(pool.hosts[host].init_pid).children(recursive=True):
                with contextlib.suppress(ProcessLookupError):
                    (group / "cgroup.procs").write_text(str(process.pid))
        yield


@contextlib.contextmanager
def openings(folder):
    """Give a function that counts how often any process has opened the folder since."""
    libc, opened, closed = ctypes.CDLL(None), 0x20, 0x10  # two equal events in a row would merge
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), os.fsencode(folder), opened | closed) > 0
        yield lambda: [
            event[1] & opened for event in struct.iter_unpack("iIII", events.read() or b"")
        ].count(opened)
