"""The MPI's launcher and daemon for one launch, and the two scripts through which they reach us.

A launcher normally uses ssh to start a *daemon* on each node, and the daemon starts the ranks. In
place of ssh we give it the *agent*, a script that only tells us what to start on which node. In
place of each rank we give it a *shim*, a script that only tells us that it exists. We then take the
shim's environment, and start the real rank ourselves.

Both scripts write to a named pipe, the *inbox*. Then they wait on another pipe until we close it.

Opening a pipe blocks until it has a reader and a writer. So the scripts first open it as both, with
`<>`. Otherwise one that starts just after we have died would wait for ever.
"""

from __future__ import annotations

import os
import resource
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from condor_mpi.lean import socket
from condor_mpi.model.hints import Callable, Optional
from condor_mpi.model.launch.layout import LauncherArguments
from condor_mpi.model.launch.limits import UNLIMITED, Limits
from condor_mpi.mpi import spawn
from condor_mpi.mpi.adapter import Adapter
from condor_mpi.node.loop import Loop
from condor_mpi.node.net.sockets import bind_in
from condor_mpi.node.ranks.reaper import Reaper
from condor_mpi.node.ranks.streams import Streams
from condor_mpi.process import children, linux, procfs
from condor_mpi.protocol.messages import LAUNCHER, STDERR, STDOUT
from condor_mpi.protocol.tasks import Task

_AGENT = """#!/bin/sh
trap '' USR1 USR2
command cd "$CONDOR_MPI_LAUNCH" && exec <>agents <agents || exit 255
# A site may have options for ssh put before the node's name.
until [ "${1#condor-mpi-node-}" != "$1" ]; do shift || exit 255; done
node=${1##*-}
shift
printf %s "$*" >"command-$$" && echo "agent $node $$" 1<>inbox || exit 255
read -r _ || exit 0
"""
# The end of every shim. For each line that we write, it sends us its socket to the daemon (PMI_FD).
# That is for kernels that do not let us copy the descriptor.
_HOLD = """while read -r _; do "$CONDOR_MPI_PYTHON" -I -S -c 'import _socket as s, os, sys
descriptor = int(os.environ["PMI_FD"]).to_bytes(4, sys.byteorder)
rights = [(s.SOL_SOCKET, s.SCM_RIGHTS, descriptor)]
s.socket(s.AF_UNIX, s.SOCK_DGRAM).sendmsg([sys.argv[1].encode()], rights, 0, "descriptors")
' "$key"; done
exit 0
"""
_SHIM = """trap '' USR1 USR2
key=$@RANK@
command cd "$CONDOR_MPI_LAUNCH" && [ -p "hold-$key" ] && exec <>"hold-$key" <"hold-$key" || exit 255
echo "shim $key $$" 1<>inbox
"""
_SHIM_WORDS = ["/bin/sh", "-c", '. "$CONDOR_MPI_LAUNCH/shim"']
# The shim for a process of MPI_Comm_spawn. Its key is minus its pid. Open MPI also puts it in front
# of the ranks' shims, and then it only runs those.
_SPAWN_SHIM = f"""#!/bin/sh
[ "$*" != '{" ".join(_SHIM_WORDS)}' ] || {_SHIM_WORDS[-1]}
trap '' USR1 USR2
key=-$$ CONDOR_MPI_LAUNCH=@FOLDER@
mkfifo "$CONDOR_MPI_LAUNCH/hold-$key" && echo "spawn $$ $$" >"$CONDOR_MPI_LAUNCH/inbox" &&
    exec <"$CONDOR_MPI_LAUNCH/hold-$key" && command cd "$CONDOR_MPI_LAUNCH" || exit 255
"""
_NOT_THE_LAUNCHERS = ("PATH", "LD_LIBRARY_PATH", "PWD", "OLDPWD", "SHLVL", "_")
# A launcher that sees these asks the batch system for hosts and daemons, instead of our agent.
_MISLEADING = (
    "SGE_",
    "PE_HOSTFILE",
    "PBS_",
    "SLURM",
    "LSB_",
    "LSF_",
    "FLUX_",
    "LOADL_",
    "COBALT_",
    # With these, Intel MPI's launcher would start each daemon in a further container.
    "SINGULARITY_CONTAINER",
    "APPTAINER_CONTAINER",
)

Ended = Callable[[int, str], object]  # gets the status, and the end of the process's stderr
OnRank = Callable[[int, dict[str, str], Optional[int]], object]


class Launcher:
    """Runs this node's launcher or daemon, and listens for agents and shims.

    Making one blocks, as it fills `folder`. `job` is the job's environment. `spawn_in` is the
    node's working directory, if the ranks may spawn processes. `peers` is
    the number of the job's nodes, plus the most ranks that this node may run.
    """

    def __init__(
        self,
        loop: Loop,
        reaper: Reaper,
        streams: Streams,
        adapter: Adapter,
        folder: str,
        job: Mapping[str, str],
        ranks: Sequence[int],
        peers: int,
        spawn_in: str,
    ) -> None:
        self._loop, self._reaper, self._streams, self._adapter = loop, reaper, streams, adapter
        self.folder, self.inbox = folder, f"{folder}/inbox"
        self._on_agent: Callable[[int, str], object] = lambda node, command: None
        self._write("condor-mpi-agent", _AGENT)
        self._write("shim", _SHIM.replace("@RANK@", adapter.rank_variable) + _HOLD)
        self._directory: dict[int, int] = {}
        if spawn_in:
            import shlex

            self._write(spawn.SHIM, _SPAWN_SHIM.replace("@FOLDER@", shlex.quote(folder)) + _HOLD)
            self._directory[spawn.SHIM_FOLDER_FD] = os.open(folder, os.O_PATH)
            self._directory[spawn.DIRECTORY_FD] = os.open(spawn_in, os.O_PATH)
        self._pipes = {name: self._pipe(name) for name in ("inbox", "agents", *map(_hold, ranks))}
        self._descriptors = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        bind_in(self._descriptors, folder, "descriptors")
        self._unread = b""
        ours = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most_files = (
            min(_open_files(peers), ours) if adapter.closes_every_descriptor else ours
        )
        self.spawned: dict[int, tuple[list[str], str]] = {}  # each shim's words and directory
        self._pids: set[int] = set()
        self.has_started = False  # a launcher or a daemon
        self._awaited: dict[int, dict[str, str]] = {}  # ranks whose descriptor is on its way
        job = {name: value for name, value in job.items() if not name.startswith(_MISLEADING)}
        self._environment = {**job, "SHELL": "/bin/bash", **adapter.search_paths(job)}
        self._environment.update(
            adapter.daemon_environment(),
            PATH=f"{self.folder}:{self._environment.get('PATH', '')}:{os.defpath}",
            HOME=job["HOME"] if os.path.isdir(job.get("HOME", "")) else self.folder,
            TMPDIR=self.folder,
            CONDOR_MPI_LAUNCH=self.folder,
            CONDOR_MPI_PYTHON=sys.executable,
        )

    def _write(self, name: str, text: str) -> str:
        path = f"{self.folder}/{name}"
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
            file.write(os.fsencode(text))
        return path

    def _pipe(self, name: str) -> int:
        os.mkfifo(f"{self.folder}/{name}", 0o600)
        return os.open(f"{self.folder}/{name}", os.O_RDWR | os.O_NONBLOCK)

    def listen(self, on_rank: OnRank, on_exiting: Callable[[int, int, int], object]) -> None:
        """Start to read the inbox.

        `on_rank` gets a rank's number, the launcher's variables and its PMI descriptor. For a
        spawned process, the number is its key in `spawned`, which is negative.

        `on_exiting` gets the rank, pid and exit code of a Python that is about to call
        MPI_Finalize.
        """
        self._on_rank, self._on_exiting = on_rank, on_exiting
        self._loop.watch(self._pipes["inbox"], self._read_inbox)
        self._loop.watch(self._descriptors.fileno(), self._receive_descriptor)

    def start_launcher(
        self, given: LauncherArguments, on_agent: Callable[[int, str], object], on_end: Ended
    ) -> Task[None]:
        self._on_agent = on_agent
        agent = f"{self.folder}/condor-mpi-agent"
        try:
            hosts = self._adapter.hostfile(given)
            hostfile = yield from self._loop.in_thread(lambda: self._write("hosts", hosts))
        except OSError as error:
            on_end(1, f"{self.folder}/hosts: {error.strerror}")
            return
        argv = self._adapter.command(
            given._replace(agent=agent, hostfile=hostfile, shim=_SHIM_WORDS)
        )
        hidden = self._adapter.daemon_environment()
        environment = {name: v for name, v in self._environment.items() if name not in hidden}
        environment.update(self._adapter.launcher_environment())
        limits = Limits([(resource.RLIMIT_NOFILE, self._most_files, UNLIMITED)])
        command = children.Command(argv[0], argv, environment, limits=limits)
        self._start(argv[0], partial(self._reaper.start, command), on_end)

    def start_daemon(self, command: str, head_prefix: str, on_end: Ended) -> None:
        if head_prefix not in ("/", "/usr"):
            command = command.replace(head_prefix, self._adapter.mpi.prefix)
        script = self._adapter.daemon_command(command)
        environment = {**self._adapter.daemon_defaults(), **self._environment}

        def start(descriptors: Mapping[int, int], ended: Ended) -> int:
            # If we die, a daemon ends by itself, since its shims and the launcher do.
            pid = children.start_shell(script, environment, descriptors, self._most_files)
            return self._reaper.adopt(pid, ended)

        self._start("/bin/sh", start, on_end)

    def _start(
        self, name: str, start: Callable[[Mapping[int, int], Ended], int], on_end: Ended
    ) -> None:
        if not self._pipes:  # the launch has ended meanwhile
            return
        self.has_started = True
        out, err = (self._streams.open(LAUNCHER, stream) for stream in (STDOUT, STDERR))

        def ended(status: int, exec_failure: str) -> None:
            if pid in self._pids:
                self._pids.remove(pid)
                for source in (out, err):
                    self._streams.drain(source)
                if exec_failure:
                    self._streams.say(err, f"{name}: {exec_failure}\n")
                by_signal = 128 < status < 160  # as the shell that ran it reports one
                on_end(128 - status if by_signal else status, os.fsdecode(err.tail))

        try:
            pid = start({1: out.writer, 2: err.writer, **self._directory}, ended)
            self._pids.add(pid)
        except OSError as error:
            on_end(127, f"{name}: {error.strerror}")
        os.close(out.writer)
        os.close(err.writer)

    def _read_inbox(self) -> None:
        *lines, self._unread = (self._unread + os.read(self._pipes["inbox"], 1 << 16)).split(b"\n")
        agents = []
        for kind, number, pid in filter(_is_notice, map(bytes.split, lines)):
            if kind.startswith(b"exit-"):
                self._on_exiting(int(number), int(pid), int(kind[len("exit-") :]))
            elif kind == b"agent":
                agents.append((int(number), int(pid)))
            elif kind == b"spawn":
                self._loop.tasks.start(self._spawn_arrived(int(pid)))
            elif kind == b"shim":
                self._shim_arrived(int(number), int(pid))
        if agents:
            self._loop.tasks.start(self._agents_arrived(agents))

    def _spawn_arrived(self, pid: int) -> Task[None]:
        with suppress(OSError):  # the launch has ended meanwhile
            words = os.fsdecode(procfs.read(f"{pid}/cmdline")).split("\0")[2:-1]
            self.spawned[-pid] = words, os.readlink(f"/proc/{pid}/cwd")
            path, flags = f"{self.folder}/{_hold(-pid)}", os.O_RDWR | os.O_NONBLOCK
            descriptor = yield from self._loop.in_thread(lambda: os.open(path, flags))
            if not self._pipes:
                os.close(descriptor)
                return
            self._pipes[_hold(-pid)] = descriptor
            self._shim_arrived(-pid, pid)

    def _agents_arrived(self, agents: Sequence[tuple[int, int]]) -> Task[None]:
        """Read and pass on each agent's command. `agents` holds (node, the agent's pid)."""

        def read(pid: int) -> str:
            with open(f"{self.folder}/command-{pid}", "rb") as file:
                return os.fsdecode(file.read())

        with suppress(FileNotFoundError):  # the launch has ended meanwhile
            commands = yield from self._loop.in_thread(lambda: [read(pid) for _, pid in agents])
            for (node, _), command in zip(agents, commands):
                self._on_agent(node, command)

    def _shim_arrived(self, rank: int, pid: int) -> None:
        if not (theirs := procfs.environment(pid)):  # the launcher has given up
            return
        hidden = (*_NOT_THE_LAUNCHERS, *self._adapter.hidden_from_ranks())
        given = {
            name: value
            for name, value in theirs.items()
            if self._environment.get(name) != value and name not in hidden
        }
        if rank < 0:  # a spawned process also has the variables of node 0, or of its parent
            given = {n: value for n, value in given.items() if self._adapter.is_of_launcher(n)}
        try:
            descriptor = (
                linux.copy_descriptor(pid, int(given["PMI_FD"])) if "PMI_FD" in given else None
            )
        except OSError:
            self._awaited[rank] = given
            os.write(self._pipes[_hold(rank)], b"\n")
        else:
            self._on_rank(rank, given, descriptor)

    def _receive_descriptor(self) -> None:
        rank, [descriptor], *_ = socket.recv_fds(self._descriptors, 32, 1)
        os.set_inheritable(descriptor, False)
        self._on_rank(int(rank), self._awaited.pop(int(rank)), descriptor)

    def dismiss(self, rank: int) -> None:
        """Let the rank's shim exit, which its daemon takes for the rank's end."""
        if _hold(rank) in self._pipes:
            os.close(self._pipes.pop(_hold(rank)))

    def end(self) -> None:
        for pid in self._pids:
            children.kill_group(pid)
        self._pids.clear()
        if self._pipes:
            self._pipes["descriptors"] = self._descriptors.detach()
        while self._directory:
            os.close(self._directory.popitem()[1])
        while self._pipes:
            self._loop.watch(descriptor := self._pipes.popitem()[1], None)
            os.close(descriptor)


def _open_files(peers: int) -> int:
    """The limit on open files of a launcher or daemon that has so many nodes and ranks to serve.

    It must not inherit ours, which is the highest possible. For each node, Open MPI 4's launcher
    closes every descriptor number up to its limit, which would outweigh all its other work.
    """
    return 1024 + 16 * peers


def _is_notice(words: Sequence[bytes]) -> bool:
    return len(words) == 3 and words[1].isdigit()


def _hold(rank: int) -> str:
    return f"hold-{rank}"
