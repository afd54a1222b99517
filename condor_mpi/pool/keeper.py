"""The parent of a pool's daemons, which sees to it that none outlives the pool.

    python -m condor_mpi.pool.keeper CONTROL_FD FOLDER_TO_REMOVE COMMAND...

COMMAND is HTCondor's master, the daemon that starts the others. The keeper stops the pool when the
master ends, when a signal comes, or when a request to stop comes on CONTROL_FD.

It also stops the pool when stdin ends, and then removes FOLDER_TO_REMOVE, unless that is "". Stdin
is a pipe from the command that started the pool, so this works even if that command gets SIGKILL.
A command that wants the pool to stay writes a byte there before it leaves.
"""

from __future__ import annotations

import os
import selectors
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from condor_mpi.pool.processes import kill_all
from condor_mpi.process import linux

# The seconds that the daemons get to leave. While slots are in use, the schedd and the startd (the
# slots' daemon) wait on each other for longer. The queue is discarded, so a kill loses nothing.
_GRACE = 1


def main(control: int, folder_to_remove: str, command: list[str]) -> None:
    os.chdir("/")
    linux.adopt_orphans()
    signals = _catch_signals()
    master = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        preexec_fn=lambda: linux.signal_when_parent_dies(signal.SIGQUIT),
    )
    try:
        abandoned = _watch(master.pid, control, signals)
    finally:
        master.send_signal(signal.SIGQUIT)
        with suppress(subprocess.TimeoutExpired):
            master.wait(_GRACE)
        kill_all(lambda: psutil.Process().children(recursive=True))
        _reap()
    if abandoned and folder_to_remove:
        shutil.rmtree(folder_to_remove, ignore_errors=True)


def _catch_signals() -> int:
    """Return a pipe that gets the number of each signal."""
    read_end, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(write_end)
    for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return read_end


def _watch(master: int, control: int, signals: int) -> bool:
    """Wait until the pool must stop. Return True if the command that started it is gone."""
    starter = sys.stdin.fileno()
    with selectors.DefaultSelector() as selector:
        for source in (starter, control, signals):
            selector.register(source, selectors.EVENT_READ)
        while True:
            for key, _ in selector.select():
                data = os.read(key.fd, 64)
                if key.fd == starter:
                    if not data:
                        return True
                    selector.unregister(starter)
                elif key.fd == control or set(data) != {signal.SIGCHLD} or master in _reap():
                    return False


def _reap() -> list[int]:
    ended = []
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(pid)
    return ended


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
