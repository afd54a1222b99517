"""Carries out the head's decisions on node 0, and tells the head what happens.

The *head* decides for the whole job. It acts only through its *port*, an object that a simulation
can replace. This is the real one, and `protocol.ports.HeadPort` describes its methods.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from condor_mpi.batch.site import Site
from condor_mpi.chirp import wire
from condor_mpi.lean import socket
from condor_mpi.model.errors import Problem
from condor_mpi.model.files.lines import encode_line
from condor_mpi.model.files.manifest import Entry, encode_manifest
from condor_mpi.model.hints import Any, Callable
from condor_mpi.model.launch.layout import LauncherArguments
from condor_mpi.model.version import VERSION
from condor_mpi.node.boot.leaving import end_loop, message_bytes
from condor_mpi.node.files.handlers import FileHandlers
from condor_mpi.node.head.command_inbox import CommandInbox
from condor_mpi.node.head.job_output import JobOutput
from condor_mpi.node.head.store import MANIFEST, UNNAMED, Store
from condor_mpi.node.loop import Loop
from condor_mpi.node.net import link, rendezvous, sockets
from condor_mpi.node.ranks.processes import NodeProcesses
from condor_mpi.node.worker_port import WorkerPort
from condor_mpi.protocol import messages
from condor_mpi.protocol.head.attempt import Facts
from condor_mpi.protocol.head.head import Head
from condor_mpi.protocol.ports import FinalLine
from condor_mpi.protocol.tasks import GaveUp, Task, unless

_STREAM_NAMES = {messages.STDOUT: "stdout", messages.STDERR: "stderr"}

_FOR_THE_LAUNCHER = ("node.ranks.ranks", "mpi.openmpi", "mpi.hydra")


class HeadPort:
    leave = staticmethod(end_loop)

    def __init__(
        self,
        site: Site,
        facts: Facts,
        loop: Loop,
        address: str,
        spill_folder: str,
    ) -> None:
        options, command, ledger = facts.options, facts.command, facts.ledger
        self._site, self._options, self._loop, self._address = site, options, loop, address
        self.store = Store(site, ledger.attempt, spill_folder, loop.post)
        self.record, self.in_thread = self.store.record, loop.in_thread
        loop.tasks.start(loop.in_thread(self.store.journal.run))
        self._links: dict[int, link.Link] = {}
        self._to_own_worker: Callable[[Any], object] = lambda message: None
        self._processes: NodeProcesses
        self._files: FileHandlers
        self._listener: link.Listener | None = None
        self.job_output = JobOutput(loop, {1: 1, 2: 2}, options.label, self.written, self._copy)
        self.launch_outputs: dict[int, JobOutput] = {}  # of the launches that a script has started
        names = [one.partition("=")[0] for one in options.env]
        self.record(
            "attempt",
            job=site.job,
            global_id=site.global_id,
            token=site.token,
            completions=ledger.completions,
            version=VERSION,
            command=command,
            options={**options._asdict(), "script": bool(options.script), "env": names},
            nodes=site.nodes,
            slots=site.slots(),
            spool=site.spool.folder,
        )
        self.head = Head(facts, self, loop.tasks)
        self._inbox = CommandInbox(site, loop, self.head)
        loop.tasks.start(self._inbox.watch())
        if site.is_group:
            from condor_mpi.node.head import withdrawals

            loop.tasks.start(withdrawals.watch(site, loop, self.head))

    def attach(self, to_worker: Callable[[Any], object], own: WorkerPort) -> None:
        """Connect node 0's own worker, which is in this process and so needs no link."""
        self._to_own_worker, self._processes, self._files = to_worker, own.processes, own.files

    def keep_result(self, entries: Sequence[Entry], line: FinalLine, is_named: bool) -> str:
        from condor_mpi.transfer.kept.kept_result import FINAL

        if not (key := self.head.attempt.facts.ledger.key):
            return ""
        lengths, parts = self.store.unrecorded_output()
        parts[MANIFEST if is_named else UNNAMED] = b"".join(encode_manifest(entries))
        return self._files.keep_result(key, {**parts, FINAL: encode_line("final", **line(lengths))})

    def invite(self, listener: socket.socket) -> None:
        """Listen for the workers, and tell them where through the contact file."""
        self._listener = link.Listener(self._loop, listener, self._site.nodes, self._admit)
        attempt, (address, port) = self.head.attempt, listener.getsockname()[:2]
        secret, is_private = self._listener.secret.hex(), address == self._site.private_address
        contact = rendezvous.Contact(address, port, secret, attempt.number, is_private)

        def publish() -> Task[None]:
            writing = self.in_thread(lambda: rendezvous.publish(self._site, contact), troubled)
            with suppress(GaveUp):
                yield from unless(attempt.decided, writing)
                for module in _FOR_THE_LAUNCHER:  # load these while the workers dial
                    import_module(f"condor_mpi.{module}")

        def troubled(why: str) -> None:
            self.record("could-not", what="write the contact file", why=why)

        self._loop.tasks.start(publish())

    def _admit(self, connection: socket.socket) -> None:
        """Take a connection that knows the secret. Its first message must say which node it is."""
        node = -1

        def receive(message: Any) -> None:
            nonlocal node
            if node >= 0:
                self.receive(node, message)
            elif isinstance(message, messages.Hello) and message.node not in self._links:
                node, self._links[message.node] = message.node, new
                if not self.head.joined(message):
                    self.disconnect(node)
                elif len(self._links) == self._site.nodes - 1 and self._listener:
                    self._listener.close()
            else:
                new.close()

        new = link.Link(
            self._loop,
            connection,
            receive,
            on_close=lambda: self.head.disconnected(node),
            on_life=lambda: self.head.attempt.nodes.heard(node),
        )

    def receive(self, node: int, message: Any) -> None:
        if isinstance(message, messages.Relay):
            self._loop.tasks.start(self._relay(node, message))
            return
        if isinstance(message, messages.SessionFrame):
            if session := self._inbox.sessions.get(message.session):
                session.receive(node, message)
            return
        if isinstance(message, messages.Output):
            # Drop the complaints that a launcher or a daemon prints when we end it.
            if (
                message.rank == messages.LAUNCHER
                and message.launch not in self.head.running.launches
            ):
                return
            self.launch_outputs.get(message.launch, self.job_output).put(node, message)
        self.head.received(node, message)

    def _relay(self, node: int, request: messages.Relay) -> Task[None]:
        """Make a chirp request for a node whose own chirp is gone."""
        exchange = self._site.exchange
        assert exchange
        try:
            [reply] = yield from self.in_thread(lambda: exchange([request], wire.no_more))
        except OSError:
            reply = wire.CUT_OFF, b""
        self.send(node, messages.Relayed(*reply))

    def written(self, node: int, output: messages.Output) -> None:
        """Let the node send more output, now that this piece has been written."""
        if isinstance(self.job_output.errors.get(messages.STDOUT), BrokenPipeError):
            self.head.output_closed()
        if output.rank != messages.SUPERVISOR:
            self.send(node, messages.Written(output.launch, len(output.data)))

    def _copy(self, node: int, output: messages.Output) -> None:
        """Add a piece of output to the run record, with an index line that says whose it is."""
        journal, streams = self.store.journal, self.store.streams
        journal.append(streams[_STREAM_NAMES[output.stream]], output.data)
        line = b"%d %d %d %d\n" % (output.stream, node, output.rank, len(output.data))
        journal.append(streams["index"], line)

    def dismiss_nodes(self) -> None:
        """Disconnect the others after a bug of ours. Every node then saves its output by itself."""
        for node in list(self._links):
            self.disconnect(node)

    # The head calls the methods below.

    def send(self, node: int, message: object) -> None:
        if node == 0:
            self._loop.post(lambda: self._to_own_worker(message))
        else:
            self._links[node].send(message)

    def disconnect(self, node: int) -> None:
        if node in self._links:
            self._links[node].close()

    def say(self, text: str) -> None:
        data = message_bytes(text)
        self.job_output.put(0, messages.Output(0, messages.SUPERVISOR, messages.STDERR, data))
        self.record("message", text=text)

    def start_launcher(self, launch: int, arguments: LauncherArguments) -> None:
        def start() -> None:
            watcher = self.head.running.launches.get(launch)
            if watcher and (ranks := self._processes.launches.get(launch)):
                callbacks = watcher.agent_called, watcher.launcher_ended
                ranks.with_launcher(lambda launcher: launcher.start_launcher(arguments, *callbacks))

        self._loop.post(start)  # after our own worker has had its Start

    def spare_port(self) -> int:
        with sockets.bind(self._address, self._options.port_range) as spare:
            return int(spare.getsockname()[1])

    def hurry_record(self) -> None:
        self.store.journal.hurry()

    def flushed(self) -> bool:
        journal = self.store.journal
        if not journal.is_settled:
            journal.hurry()
            return False
        return self.has_all_output()

    def has_all_output(self) -> bool:
        return not self.job_output.waiting

    def unwritten(self) -> Problem | None:
        for stream, error in self.job_output.errors.items():
            name = _STREAM_NAMES[stream]
            if not isinstance(error, BrokenPipeError):
                return Problem(
                    f"the job's {name} is not whole: on node 0, {os.strerror(error.errno or 0)}. "
                    f"See {self.store.streams[name].path}."
                )
        if self.job_output.owed:
            return Problem(
                "the job's stdout or stderr is not whole: whatever reads it on node 0 did not "
                "take the end in time.",
                "raise --transfer-timeout.",
            )
        return None
