"""The MPI's launcher and daemon for one launch, and the two scripts through which they reach us.

The launcher's "ssh" is the agent, which only tells us what to start on which node. The "ranks"
that a daemon starts are shims, which only tell us that they exist: we take each one's environment
and start the real rank ourselves. Both scripts then wait on a pipe until we close it.
"""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Mapping, Sequence
from typing import Callable

from condor_mpi.model.outcome import Usage
from condor_mpi.mpi.adapter import Adapter, LauncherArguments
from condor_mpi.node.context import Context, remove_folder
from condor_mpi.node.net.sockets import bind_in
from condor_mpi.node.ranks.streams import Streams
from condor_mpi.process import children, linux, procfs
from condor_mpi.protocol.messages import LAUNCHER, STDERR, STDOUT

_AGENT = """#!/bin/sh
trap '' USR1 USR2
cd "$CONDOR_MPI_LAUNCH" && exec <agents || exit 255
node=${1##*-}
shift
printf %s "$*" >"command-$node" && echo "agent $node $$" >inbox || exit 255
read -r _ || exit 0
"""
_SHIM = """trap '' USR1 USR2
cd "$CONDOR_MPI_LAUNCH" && exec <"rank-$@RANK@" || exit 255
echo "shim $@RANK@ $$" >inbox
while read -r _; do "$CONDOR_MPI_PYTHON" -I -S hand-over "$@RANK@"; done
exit 0
"""
# For kernels that do not let us copy the shim's descriptor.
_HAND_OVER = """import _socket as s, os, sys
descriptor = int(os.environ["PMI_FD"]).to_bytes(4, sys.byteorder)
rights = [(s.SOL_SOCKET, s.SCM_RIGHTS, descriptor)]
s.socket(s.AF_UNIX, s.SOCK_DGRAM).sendmsg([sys.argv[1].encode()], rights, 0, "descriptors")
"""
_NOT_THE_LAUNCHERS = ("PATH", "LD_LIBRARY_PATH", "PWD", "OLDPWD", "SHLVL", "_")
# A launcher that sees these asks the batch system for hosts and daemons, instead of our agent.
_BATCH_SYSTEMS = ("SGE_", "PE_HOSTFILE", "PBS_")

Ended = Callable[[int, str, str], object]  # status, last words, and a hint at the cause


class Launcher:
    """`on_rank` gets a rank's number, the launcher's variables for it and its PMI descriptor."""

    def __init__(
        self,
        context: Context,
        launch: int,
        adapter: Adapter,
        ranks: Sequence[int],
        streams: Streams,
        on_rank: Callable[[int, dict[str, str], int | None], object],
    ) -> None:
        self._context, self._adapter, self._streams = context, adapter, streams
        self._loop, self._on_rank = context.loop, on_rank
        self._on_agent: Callable[[int, str], object] = lambda node, command: None
        self._folder = context.subfolder(f"launch-{launch}")
        self._write("condor-mpi-agent", _AGENT)
        self._write("shim", _SHIM.replace("@RANK@", adapter.rank_variable))
        self._pipes = {name: self._pipe(name) for name in ("inbox", "agents", *map(_hold, ranks))}
        self._loop.watch(self._pipes["inbox"], self._read_inbox)
        self._unread = b""
        self._pids: set[int] = set()
        self._awaited: dict[int, dict[str, str]] = {}  # ranks whose descriptor is on its way
        self._descriptors: socket.socket | None = None
        job = {n: v for n, v in context.environment.items() if not n.startswith(_BATCH_SYSTEMS)}
        self._environment = {**job, "SHELL": "/bin/bash", **adapter.search_paths(job)}
        self._environment.update(
            adapter.daemon_environment(),
            PATH=f"{self._folder}:{self._environment.get('PATH', '')}:{os.defpath}",
            HOME=job["HOME"] if os.path.isdir(job.get("HOME", "")) else self._folder,
            TMPDIR=self._folder,
            CONDOR_MPI_LAUNCH=self._folder,
            CONDOR_MPI_PYTHON=sys.executable,
        )

    def _write(self, name: str, text: str) -> str:
        path = f"{self._folder}/{name}"
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
            file.write(os.fsencode(text))
        return path

    def _pipe(self, name: str) -> int:
        os.mkfifo(f"{self._folder}/{name}", 0o600)
        return os.open(f"{self._folder}/{name}", os.O_RDWR | os.O_NONBLOCK)

    def start_launcher(
        self,
        counts: Sequence[int],
        programs: Sequence[int],
        interfaces: Sequence[str],
        extra: Sequence[str],
        on_agent: Callable[[int, str], object],
        on_end: Ended,
    ) -> None:
        self._on_agent = on_agent
        agent = f"{self._folder}/condor-mpi-agent"
        try:
            hostfile = self._write("hosts", self._adapter.hostfile(counts))
        except OSError as error:
            on_end(1, f"{self._folder}/hosts: {error.strerror}", self._context.hint())
            return
        shim = ["/bin/sh", "-c", '. "$CONDOR_MPI_LAUNCH/shim"']
        argv = self._adapter.command(
            LauncherArguments(counts, programs, interfaces, agent, hostfile, shim, extra)
        )
        hidden = self._adapter.daemon_environment()
        environment = {name: v for name, v in self._environment.items() if name not in hidden}
        self._start(argv, {**environment, **self._adapter.launcher_environment()}, on_end)

    def start_daemon(self, command: str, head_prefix: str, on_end: Ended) -> None:
        if head_prefix not in ("/", "/usr"):
            command = command.replace(head_prefix, self._adapter.mpi.prefix)
        argv = ["/bin/sh", "-c", self._adapter.daemon_command(command)]
        self._start(argv, {**self._adapter.daemon_defaults(), **self._environment}, on_end)

    def _start(self, argv: Sequence[str], environment: Mapping[str, str], on_end: Ended) -> None:
        out, err = (self._streams.open(LAUNCHER, stream) for stream in (STDOUT, STDERR))

        def ended(reaped: children.Reaped) -> None:
            self._pids.discard(reaped.pid)
            for source in (out, err):
                self._streams.drain(source)
            by_signal = 128 < reaped.status < 160  # as the shell that ran it reports one
            status = 128 - reaped.status if by_signal else reaped.status
            on_end(status, os.fsdecode(err.tail), self._context.hint())

        try:
            pid = children.spawn(argv[0], argv, environment, "/", {1: out.writer, 2: err.writer})
        except OSError as error:
            os.write(err.writer, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
            ended(children.Reaped(0, 127, None, Usage()))
        else:
            self._pids.add(pid)
            self._context.on_end[pid] = ended
        os.close(out.writer)
        os.close(err.writer)

    def _read_inbox(self) -> None:
        *lines, self._unread = (self._unread + os.read(self._pipes["inbox"], 1 << 16)).split(b"\n")
        for kind, number, pid in map(bytes.split, lines):
            if kind == b"agent" and number.isdigit():
                with open(f"{self._folder}/command-{int(number)}", "rb") as file:
                    self._on_agent(int(number), os.fsdecode(file.read()))
            elif kind == b"shim":
                self._shim_arrived(int(number), int(pid))

    def _shim_arrived(self, rank: int, pid: int) -> None:
        if not (theirs := procfs.environment(pid)):  # the launcher has given up
            return
        hidden = (*_NOT_THE_LAUNCHERS, *self._adapter.hidden_from_ranks())
        given = {
            name: value
            for name, value in theirs.items()
            if self._environment.get(name) != value and name not in hidden
        }
        try:
            descriptor = (
                linux.copy_descriptor(pid, int(given["PMI_FD"])) if "PMI_FD" in given else None
            )
        except OSError:
            self._ask_for_descriptor(rank, given)
        else:
            self._on_rank(rank, given, descriptor)

    def _ask_for_descriptor(self, rank: int, given: dict[str, str]) -> None:
        if not self._descriptors:
            self._write("hand-over", _HAND_OVER)
            self._descriptors = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            bind_in(self._descriptors, self._folder, "descriptors")
            self._loop.watch(self._descriptors.fileno(), self._receive_descriptor)
        self._awaited[rank] = given
        os.write(self._pipes[_hold(rank)], b"\n")

    def _receive_descriptor(self) -> None:
        assert self._descriptors
        rank, [descriptor], *_ = socket.recv_fds(self._descriptors, 32, 1)
        os.set_inheritable(descriptor, False)
        self._on_rank(int(rank), self._awaited.pop(int(rank)), descriptor)

    def dismiss(self, rank: int) -> None:
        if _hold(rank) in self._pipes:
            os.close(self._pipes.pop(_hold(rank)))

    def end(self) -> None:
        for pid in self._pids:
            self._context.on_end.pop(pid, None)
            children.kill_group(pid)
        self._pids.clear()
        if self._descriptors:
            self._pipes["descriptors"], self._descriptors = self._descriptors.detach(), None
        while self._pipes:
            self._loop.watch(descriptor := self._pipes.popitem()[1], None)
            os.close(descriptor)
        remove_folder(self._folder)


def _hold(rank: int) -> str:
    return f"rank-{rank}"
