"""Clean up after a node that is killed outside HTCondor, where nobody else would.

There, a node is two processes that watch each other. The *watchdog* is the process that was
started. It stays in the job's process group, where signals arrive, and passes them down a pipe. Its
child, the *supervisor*, does the work in a session of its own. If either is killed, the other ends
everything that is left.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from condor_mpi.batch.direct import Direct
from condor_mpi.model.errors import OUR_FAILURE, Problem
from condor_mpi.model.hints import NoReturn
from condor_mpi.model.outcome import describe_status
from condor_mpi.node.boot.leaving import tell
from condor_mpi.node.net import rendezvous
from condor_mpi.node.scratch import Scratch
from condor_mpi.process import children, linux

# Seconds to wait for the commands that started the other nodes. The batch system counts a node's
# CPU time only if that command returns.
_WORKERS_LEAVING = 5
_AFTER_KILL = 2
_FROM_THE_TERMINAL = 0x80  # SI_KERNEL


def guard(site: Direct, workers: Mapping[int, Sequence[str]], passed: Collection[int]) -> int:
    """Fork the supervisor, and stay behind as the watchdog.

    This returns only in the supervisor, with a pipe on which the numbers of the `passed` signals
    arrive. `workers` holds the command that starts each of the other nodes.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, {*passed, signal.SIGCHLD})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    linux.adopt_orphans()
    scratch = Scratch(site.scratch)
    reader, writer = os.pipe()
    if (supervisor := os.fork()) == 0:
        os.close(writer)
        os.setsid()
        return reader
    os.close(reader)
    status, relay = None, _Relay(writer)
    try:
        status = _watch(site, supervisor, _start(site, workers), passed, relay)
    finally:
        _leave(site, status, scratch, relay.ctrl_c)


class _Relay:
    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._interrupters: set[int] = set()
        self.ctrl_c = False

    def pass_on(self, arrived: signal.struct_siginfo) -> None:
        """Send the signal's number to the supervisor.

        A second SIGINT kills the ranks. But `timeout` and its like send one to us and one to our
        process group. So a repeat from the same process is dropped, unless the terminal sent it.
        """
        if arrived.si_signo == signal.SIGINT:
            if arrived.si_code == _FROM_THE_TERMINAL:
                self.ctrl_c = True
            elif arrived.si_pid in self._interrupters:
                return
            self._interrupters.add(arrived.si_pid)
        with suppress(OSError):
            os.write(self._pipe, bytes([arrived.si_signo]))


def _start(site: Direct, workers: Mapping[int, Sequence[str]]) -> dict[int, int]:
    """Start the other nodes. Returns each node's number, by the pid of the command for it."""
    starters = {}
    for node, argv in workers.items():
        try:
            command = children.Command(argv[0], argv, site.environment, site.workdir)
            starters[children.spawn(command, {1: 2, 2: 2})] = node
        except OSError as error:
            _report(site, node, Problem(f"{argv[0]} cannot be run: {error.strerror}."))
    return starters


def _report(site: Direct, node: int, problem: Problem) -> None:
    """Leave a note of why a node is missing.

    This has no effect once that node has joined, or has left word that it gave up.
    """
    with suppress(OSError):
        if rendezvous.absentees(site, [node]).get(node, (None, None))[1] is None:
            rendezvous.leave_note(site, node, problem, OUR_FAILURE)


def _watch(
    site: Direct, supervisor: int, starters: dict[int, int], passed: Collection[int], relay: _Relay
) -> int:
    """Pass signals on until the supervisor ends, and return its status."""
    status, deadline = None, float("inf")
    while status is None or (status >= 0 and starters and time.monotonic() < deadline):
        if status is not None:
            signal.sigtimedwait({signal.SIGCHLD}, 0.2)
        # Not `sigtimedwait`: it returns uninitialized memory if a suspension outlasts its timeout.
        elif (arrived := signal.sigwaitinfo({*passed, signal.SIGCHLD})).si_signo in passed:
            relay.pass_on(arrived)
        for reaped in children.reap():
            if reaped.pid == supervisor:
                status, deadline = reaped.status, time.monotonic() + _WORKERS_LEAVING
            elif reaped.pid in starters:
                text = f"the command that starts it {describe_status(reaped.status)}."
                step = f"see its message above, and check that the host sees {site.workdir}."
                _report(site, starters.pop(reaped.pid), Problem(text, step))
    return status


def _leave(site: Direct, status: int | None, scratch: Scratch, ctrl_c: bool) -> NoReturn:
    deadline = time.monotonic() + _AFTER_KILL
    while children.has_children() and time.monotonic() < deadline:
        children.kill_children()
        signal.sigtimedwait({signal.SIGCHLD}, 0.05)
        for _ in children.reap():
            pass
    if status is None or status < 0:
        how = "failed" if status is None else describe_status(status)
        tell(f"the supervisor on {site.host} {how}, so its ranks were killed.")
        with suppress(ImportError):  # only the supervisor had psutil
            scratch.remove()
    site.remove_spool()
    # After Ctrl-C, the shell script that called us goes on unless we die of SIGINT ourselves.
    if ctrl_c and status == 128 + signal.SIGINT:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.raise_signal(signal.SIGINT)
    os._exit(OUR_FAILURE if status is None or status < 0 else status)
