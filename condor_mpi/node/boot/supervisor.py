"""A node's start: read the options, meet the other nodes, and hand over to `protocol`.

The *supervisor* is the process that runs the wrapper on a node. It makes the node's *worker*, which
looks after its ranks and files. On node 0 it also makes the *head*, which decides for the job.

A *refusal* is an error for which the job must not run, such as a bad option. It is kept until the
node can reach the access point, so that the user and the other nodes hear of it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import OUR_FAILURE, TRY_AGAIN, CondorMpiError
from condor_mpi.model.hints import TYPE_CHECKING, Callable, NoReturn, TypeVar
from condor_mpi.model.options import RunOptions, read_command
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import format_duration, signal_name
from condor_mpi.node.boot.leaving import Leave, end_loop, leave, tell
from condor_mpi.node.loop import Loop
from condor_mpi.node.net import interfaces, link, rendezvous, sockets
from condor_mpi.node.prepare.preparation import Preparation
from condor_mpi.node.ranks.reaper import Reaper
from condor_mpi.node.ranks.signals import Signals
from condor_mpi.node.scratch import Scratch
from condor_mpi.node.worker_port import WorkerPort
from condor_mpi.process import children, linux
from condor_mpi.protocol import messages
from condor_mpi.protocol.tasks import GaveUp, Task, unless
from condor_mpi.protocol.worker.worker import Worker

if TYPE_CHECKING:
    from condor_mpi.batch.htcondor.group import Group

T = TypeVar("T")
_LAST_WORDS = 5
_DEEPEST_CALL = 3000  # `os.walk` and `rmtree` recurse, and a path can have 2,048 folders


class Origin(NamedTuple):
    """What a wrapper or `condor-mpi run` brings along: default options and setup scripts."""

    wrapper: Callable[[], bytes]  # its bytes, for other hosts on which nothing is installed
    defaults: Sequence[str] = ()
    setups: Sequence[tuple[str, str]] = ()
    unpack: Callable[[Site, Scratch], None] = lambda site, scratch: None


class Supervisor:
    """Runs one node. `watchdog` is the pipe from the node's watchdog, and that process's pid."""

    def __init__(
        self,
        site: Site,
        environment: Mapping[str, str],
        origin: Origin,
        watchdog: tuple[int, int] | None,
    ) -> None:
        self._site, self._loop, self._origin, self._watchdog = site, Loop(), origin, watchdog
        self._environment, self._scratch = environment, Scratch(site.scratch)
        self._options, self._network = RunOptions(), interfaces.LOOPBACK
        self._reaper = Reaper(self._loop)
        self._signals = Signals(site, self._loop, self._reaper, watchdog[0] if watchdog else None)
        self._worker: Worker | None = None
        self._disconnect: Callable[[], None] = lambda: None
        self._trouble = ""  # why a group's member cannot take part, and must be held

    def run(self, words: Sequence[str]) -> NoReturn:
        ending = OUR_FAILURE, False
        sys.setrecursionlimit(_DEEPEST_CALL)
        try:
            try:
                self._loop.tasks.start(self._start(words))
                self._loop.tasks.advance()  # the first step may block, as nothing else runs yet
                self._loop.run()
            except Exception as error:
                self._fault(error)
            # A fault of ours must not cost the user's work: go on as a node that has lost node 0.
            if self._worker:
                self._disconnect()
                self._worker.disconnected("condor-mpi failed")
                self._loop.run()
        except Leave as asked:
            ending = asked.args
        except Exception as error:
            self._fault(error)
        if group := self._group:
            from condor_mpi.node.boot.member import depart

            patience, is_signalled = self._options.rendezvous_timeout, self._signals.has_stopped
            ending = depart(group, ending, self._trouble, patience, is_signalled)
        leave(self._site, self._scratch, *ending)

    @property
    def _group(self) -> Group | None:
        return self._site if self._site.is_group else None  # type: ignore[return-value]

    def _fault(self, error: Exception) -> None:
        """Report a bug of ours, with the last line of our code that it passed through."""
        trace, where = error.__traceback__, ""
        while trace:
            if module := trace.tb_frame.f_code.co_filename.partition("condor_mpi/")[2]:
                where = f"{module}:{trace.tb_lineno}"
            trace = trace.tb_next
        text = f"node {self._site.node} failed with {error!r} at {where}. Please report this."
        tell(text)
        if not self._worker:  # a group's member would otherwise come back, and fail again
            self._trouble = text
        self._loop.tasks.start(self._last_words(lambda: self._site.announce(text)))

    def _last_words(self, write: Callable[[], None]) -> Task[None]:
        with suppress(GaveUp, OSError):  # stderr has them too
            yield from self._loop.tasks.within(_LAST_WORDS, self._loop.in_thread(write))

    def _start(self, words: Sequence[str]) -> Task[None]:
        refusal, command = None, []
        try:
            command = self._configure(words)
        except CondorMpiError as error:
            refusal = error
        try:
            yield from self._connect()
        except CondorMpiError as error:
            tell(f"on {self._site.host}, {error}" if self._site.nodes > 1 else str(error))
            self._trouble = f"on {self._site.host}, {error}"
            end_loop(error.exit_code)
        if group := self._group:
            refusal = yield from self._gather(group, command, refusal)
        try:
            if self._site.node == 0:
                yield from self._lead(command, refusal)
            elif refusal:
                raise refusal
            else:
                yield from self._follow()
        except rendezvous.Closed as closed:
            end_loop(closed.exit_code)
        except CondorMpiError as error:
            yield from self._give_up(error)

    def _configure(self, words: Sequence[str]) -> list[str]:
        site = self._site
        self._options, command = read_command(self._origin.defaults, words)
        site.check(None if site.in_place else self._options.keep_dir)
        self._environment = {**self._environment, **site.arrange(self._options)}
        self._choose_network(site.address)
        self._origin.unpack(site, self._scratch)
        # Load psutil early. A batch system that kills the job removes $TMPDIR, which holds it.
        if self._watchdog:
            __import__("condor_mpi.process.tree")
        linux.adopt_orphans()
        self._reaper.reap()  # the header's shell may have left a child that has already ended
        limit = children.allow_many_files()
        if site.node == 0 and site.nodes > 1:
            link.check_room(site.nodes, limit)
        return command

    def _choose_network(self, preferred: str) -> None:
        self._network = interfaces.choose(
            interfaces.addresses(),
            self._options.interface,
            preferred,
            lambda: self._site.setting("OPENMPI_EXCLUDE_NETWORK_INTERFACES"),
        )

    def _prefer_private_network(self) -> None:
        """Switch to the batch system's private network, if all nodes share it.

        Node 0 decides that. The others call this only if its contact data says so.
        """
        if self._site.node or self._site.all_share_private_network():
            self._choose_network(self._site.private_address)

    def _connect(self) -> Task[None]:
        """Connect to the access point, and keep trying if that fails.

        A schedd that has crashed reconnects to node 0, but perhaps to no other node. So the others
        wait only for --node-timeout, unless they are members of a group.
        """
        try:
            self._site.connect()
        except OSError:
            options = self._options
            may_be_stranded = self._site.node and not self._site.is_group
            timeout = options.node_timeout if may_be_stranded else options.rendezvous_timeout
            yield from self._keep_trying(self._site.connect, timeout)

    def _gather(
        self, group: Group, command: Sequence[str], refusal: CondorMpiError | None
    ) -> Task[CondorMpiError | None]:
        from condor_mpi.node.boot.member import join_group

        def run(work: Callable[[], T]) -> Task[T]:
            return self._keep_trying(work, self._options.rendezvous_timeout)

        joining = join_group(group, self._options, command, refusal, run, self._loop.tasks)
        try:
            return (yield from self._unless_stopped(joining))
        except CondorMpiError as error:
            if error.exit_code != TRY_AGAIN:
                self._trouble = f"on {group.host}, {error}"
                tell(self._trouble)
            end_loop(error.exit_code, seal_streams=not self._trouble)

    def _unless_stopped(self, task: Task[T]) -> Task[T]:
        """Run `task`, but raise CondorMpiError if a signal tells the node to stop first."""
        try:
            return (yield from unless(lambda: self._signals.early, task))
        except GaveUp:
            assert self._signals.early
            number = self._signals.early[0]
            text = f"{signal_name(number)} came before the nodes had met, as when a job is evicted."
            code = OUR_FAILURE if self._site.node else 128 + number
            raise CondorMpiError(text, TRY_AGAIN if self._site.is_group else code) from None

    def _keep_trying(
        self, work: Callable[[], T], timeout: float, refusal: CondorMpiError | None = None
    ) -> Task[T]:
        """Repeat `work` while it raises OSError. With a `refusal`, raise that at a failure."""
        troubles = [""]

        def retrying(why: str) -> None:
            if refusal:  # it may have the same cause, such as a full disk
                raise refusal
            troubles[0] = why

        trying = self._unless_stopped(self._loop.in_thread(work, retrying))
        try:
            return (yield from self._loop.tasks.within(timeout, trying))
        except GaveUp:
            raise CondorMpiError(
                f"the job's spool could not be reached or written for {format_duration(timeout)}: "
                f"{troubles[0]}.",
                next_step="tell the administrator of the host that started the job.",
            ) from None

    def _give_up(self, error: CondorMpiError) -> Task[None]:
        """Tell the user and the other nodes why this node cannot take part, and end the loop."""
        site = self._site

        def leave_word() -> None:
            if site.node:
                rendezvous.leave_note(site, site.node, error.problem, error.exit_code)
            else:
                if site.is_group and error.exit_code != TRY_AGAIN:
                    from condor_mpi.model.groups.gather_log import Ending

                    site.end_group(Ending(error.exit_code, [], text))
                rendezvous.close(site, error.exit_code)
                site.announce(error.message.partition("\n")[0])  # stderr may not be transferred

        tell(text := f"on node {site.node} ({site.host}), {error}")
        yield from self._last_words(leave_word)
        end_loop(error.exit_code)

    def _make_worker(
        self, attempt: int, send: Callable[[object], None]
    ) -> tuple[Worker, WorkerPort]:
        site, options, scratch, loop = self._site, self._options, self._scratch, self._loop
        preparation = Preparation(
            site, options, self._network, scratch, self._environment, self._origin.setups
        )
        port = WorkerPort(preparation, attempt, loop, self._reaper, self._signals, send)
        self._worker = Worker(site.node, options, port, loop.tasks)
        self._signals.attach(self._worker, send)
        return self._worker, port

    def _hello(self) -> messages.Hello:
        site, net = self._site, self._network
        return messages.Hello(
            site.node, site.host, site.slot, site.cpus, site.memory_bytes, site.in_place,
            site.rules.reserved, net.address, net.interface, site.workdir, site.requested_cpus,
            site.block, os.getuid(),
        )  # fmt: skip

    def _follow(self) -> Task[None]:
        """On any node but node 0: connect to node 0, and start the worker."""
        joining = self._loop.in_thread(lambda: rendezvous.join(self._site, self._options))
        connection, contact = yield from self._unless_stopped(joining)
        if contact.is_private:
            yield from self._loop.in_thread(self._prefer_private_network)
        worker, port = self._make_worker(contact.attempt, lambda message: to_head.send(message))
        to_head = link.Link(
            self._loop, connection, worker.received, worker.disconnected, worker.heard
        )
        if self._site.suspends_only_node_0:
            from condor_mpi.node.ranks.suspension import follow_node_0

            sockets.keep_alive(connection)
            worker.received(messages.Patience(float("inf")))
            self._loop.tasks.start(follow_node_0(to_head, port.processes, self._loop.tasks))
        self._disconnect = to_head.close
        to_head.send(self._hello())

    def _lead(self, command: Sequence[str], refusal: CondorMpiError | None) -> Task[None]:
        """On node 0: begin the attempt, start the head and the worker, and invite the others."""
        from condor_mpi.node.head.job_facts import find_facts
        from condor_mpi.node.head.port import HeadPort
        from condor_mpi.node.head.store import open_attempt
        from condor_mpi.transfer.commit import checksum_lists

        site, options, loop = self._site, self._options, self._loop
        if site.private_address and site.nodes > 1 and not refusal:
            yield from self._unless_stopped(loop.in_thread(self._prefer_private_network))
        address = self._network.address
        timeout = options.rendezvous_timeout
        has_copies = site.nodes > 1  # one node has no use for the list of merged files
        ledger, merged = yield from self._keep_trying(
            lambda: (
                open_attempt(site),
                checksum_lists.latest_merged(site.job_dir) if has_copies else (),
            ),
            timeout,
            refusal,
        )
        try:
            listener = sockets.bind(address, options.port_range)
            spill_folder = yield from loop.in_thread(lambda: self._scratch.subfolder("record"))
            facts, warnings, unclear = yield from loop.in_thread(
                lambda: find_facts(site, options, command, ledger, self._environment)
            )
            if facts.options.script:
                from condor_mpi.node.script.server import ScriptServer, write_commands

                calls = yield from loop.in_thread(lambda: write_commands(self._scratch))
        except OSError as error:
            raise CondorMpiError(f"the node cannot start: {error}.") from error
        port = HeadPort(site, facts._replace(merged=merged), loop, address, spill_folder)
        worker, own = self._make_worker(
            ledger.attempt, lambda sent: loop.post(lambda: port.receive(0, sent))
        )
        port.attach(worker.received, own)
        self._disconnect = port.dismiss_nodes
        if facts.options.script:
            ScriptServer(loop, calls, port, own.processes, own.processes.commands)
        for warning in warnings:
            port.say(warning)
        if refusal := refusal or unclear:
            port.head.attempt.refuse(refusal)
        elif site.nodes > 1:
            port.invite(listener)
            loop.tasks.start(loop.in_thread(own.node.look_ahead))
        port.head.joined(self._hello())
        if self._watchdog:
            from condor_mpi.node.ranks import suspension

            loop.tasks.start(suspension.follow_watchdog(port.head, self._watchdog[1], loop.tasks))
            if self._site.suspends_only_node_0:
                loop.tasks.start(suspension.send_heartbeats_often(port.head, loop.tasks))
