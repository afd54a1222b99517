"""Suspend every rank when a terminal or a batch system suspends only a part of the job."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import TYPE_CHECKING
from condor_mpi.node.net.link import Link
from condor_mpi.node.ranks.processes import NodeProcesses
from condor_mpi.process import children, procfs
from condor_mpi.protocol.messages import Heartbeat
from condor_mpi.protocol.tasks import Task, Tasks, never

if TYPE_CHECKING:
    from condor_mpi.protocol.head.head import Head

_LOOK_EVERY = 0.25
_HEARTBEAT_EVERY, _SILENCE = 0.5, 2.0


def _is_read(terminal: int, parent: int) -> bool:
    """Whether a process below `parent` has the terminal as its stdin, and waits to read it."""
    # The number of `read` depends on the architecture. Reading this file shows it, as our own call.
    reading = [*procfs.read("thread-self/syscall").split()[:1], b"0x0"]
    for pid in procfs.children(parent):
        with suppress(OSError):
            if os.stat(f"/proc/{pid}/fd/0").st_rdev == terminal and (
                procfs.read(f"{pid}/syscall").split()[:2] == reading or _is_read(terminal, pid)
            ):
                return True
    return False


def _is_stopped(watchdog: int) -> bool:
    return procfs.status(watchdog)[:1] == [b"T"]


def _leave_terminal_to_shell(watchdog: int) -> None:
    """Stop a job in the background if a rank reads the terminal, as the kernel normally would.

    Rank 0 is in another session, so the kernel would let it read what is typed for the shell.
    """
    with suppress(ValueError):
        group, _, terminal, foreground = map(int, procfs.status(watchdog)[2:6])
        if terminal and group != foreground and _is_read(terminal, os.getpid()):
            children.send(-group, signal.SIGTTIN)


def follow_watchdog(head: Head, watchdog: int, tasks: Tasks) -> Task[None]:
    """Pause all ranks while node 0's watchdog is stopped, as by Ctrl-Z or SIGSTOP.

    The watchdog cannot pass those signals on, so its state is polled.
    """
    suspended = False
    while not (yield from tasks.until(lambda: head.attempt.outcome, _LOOK_EVERY)):
        if not suspended:
            _leave_terminal_to_shell(watchdog)
        if _is_stopped(watchdog) != suspended and head.attempt.phase == "running":
            from condor_mpi.protocol.head.commands import Commands

            suspended = not suspended
            with suppress(CondorMpiError):  # a node that is itself stopped does not answer
                yield from Commands(head.attempt, head.job_usage).pause(suspended)


def send_heartbeats_often(head: Head, tasks: Tasks) -> Task[None]:
    while True:
        yield from tasks.until(never, _HEARTBEAT_EVERY)
        head.attempt.nodes.broadcast(Heartbeat())


def follow_node_0(to_head: Link, processes: NodeProcesses, tasks: Tasks) -> Task[None]:
    """Freeze this node's ranks while node 0 is silent.

    Some batch systems suspend only node 0, without warning. Its silence is the only sign.
    """
    while True:
        while (left := _SILENCE - to_head.silence()) > 0:
            yield from tasks.until(never, left)
        yield from processes.set_frozen(True)
        yield lambda: to_head.silence() < _SILENCE
        yield from processes.set_frozen(processes.paused)
