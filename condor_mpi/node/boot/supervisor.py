"""A node's start: read the options, meet the others, and hand over to the protocol."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Callable, NoReturn, TypeVar

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import OUR_FAILURE, CondorMpiError
from condor_mpi.model.options import read_command
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import format_duration, signal_name
from condor_mpi.node.boot.leaving import leave, tell
from condor_mpi.node.context import Context
from condor_mpi.node.loop import Loop
from condor_mpi.node.net import interfaces, link, rendezvous, sockets
from condor_mpi.node.ranks.signals import Signals
from condor_mpi.node.ranks.usage import Accounting
from condor_mpi.node.worker_port import WorkerPort
from condor_mpi.process import children, linux
from condor_mpi.protocol import messages
from condor_mpi.protocol.tasks import Pending, Task
from condor_mpi.protocol.worker.worker import Worker

T = TypeVar("T")
_LAST_WORDS = 5


class Origin(NamedTuple):
    """What a wrapper or `condor-mpi run` brings along."""

    wrapper: Callable[[], bytes]  # for the other hosts, on which nothing is installed
    defaults: Sequence[str] = ()
    setups: Sequence[tuple[str, str]] = ()
    unpack: Callable[[Context], None] = lambda context: None


class Supervisor:
    """`watchdog` is the pipe from the node's watchdog, and that process's pid."""

    def __init__(
        self,
        site: Site,
        environment: Mapping[str, str],
        origin: Origin,
        watchdog: tuple[int, int] | None,
    ) -> None:
        self._site, self._loop, self._origin, self._watchdog = site, Loop(), origin, watchdog
        self.context = Context(site, environment, self._loop)
        self.context.setups = origin.setups
        self._accounting = Accounting(self._loop)
        self._signals = Signals(self.context, self._accounting, watchdog[0] if watchdog else None)
        self._worker: Worker | None = None
        self._disconnect: Callable[[], None] = lambda: None

    def run(self, words: Sequence[str]) -> NoReturn:
        self._loop.tasks.start(self._start(words))
        try:
            self._loop.run()
        except Exception as error:
            self._fault(error)
        # A fault of ours must not cost the user's work: go on as a node that has lost node 0.
        try:
            if self._worker:
                self._disconnect()
                self._worker.disconnected("condor-mpi failed")
                self._loop.run()
        except Exception as error:
            self._fault(error)
        leave(self.context, OUR_FAILURE)

    def _fault(self, error: Exception) -> None:
        trace, where = error.__traceback__, ""
        while trace:
            if module := trace.tb_frame.f_code.co_filename.partition("condor_mpi/")[2]:
                where = f"{module}:{trace.tb_lineno}"
            trace = trace.tb_next
        text = f"node {self._site.node} failed with {error!r} at {where}. Please report this."
        tell(text)
        self._loop.background(lambda: self._site.announce(text))

    def _start(self, words: Sequence[str]) -> Task[None]:
        problem, command = None, []
        try:
            command = self._configure(words)
        except CondorMpiError as error:
            problem = error
        try:
            yield from self._connect()
        except CondorMpiError as error:
            tell(f"on {self._site.host}, {error}" if self._site.nodes > 1 else str(error))
            leave(self.context, error.exit_code)
        try:
            if self._site.node == 0:
                yield from self._lead(command, problem)
            elif problem:
                raise problem
            else:
                yield from self._follow()
        except rendezvous.Closed as closed:
            leave(self.context, closed.exit_code)
        except CondorMpiError as error:
            yield from self._give_up(error)

    def _connect(self) -> Task[None]:
        """A schedd that has crashed comes back for node 0, but perhaps for no other."""
        try:
            self._site.connect()
        except OSError:
            options = self.context.options
            timeout = options.node_timeout if self._site.node else options.rendezvous_timeout
            yield from self._await(self._loop.background(self._site.connect, True), timeout)

    def _configure(self, words: Sequence[str]) -> list[str]:
        site, context = self._site, self.context
        options, command = read_command(self._origin.defaults, words)
        context.options = options
        site.check(None if site.in_place else options.keep_dir)
        chosen = interfaces.choose(
            interfaces.addresses(),
            options.interface,
            site.address,
            lambda: site.setting("OPENMPI_EXCLUDE_NETWORK_INTERFACES"),
        )
        context.use_network(chosen)
        self._origin.unpack(context)
        linux.adopt_orphans()
        for _ in children.reap():  # the header's shell may have left us one, before we listened
            pass
        limit = children.allow_many_files()
        if site.node == 0 and site.nodes > 1:
            link.check_room(site.nodes, limit)
        return command

    def _await(self, pending: Pending[T], timeout: float = float("inf")) -> Task[T]:
        yield from self._loop.tasks.until(lambda: pending.done or self._signals.early, timeout)
        if pending.error:
            raise pending.error
        if pending.done:
            return pending.value  # type: ignore[return-value]
        if self._signals.early:
            number = self._signals.early[0]
            code = OUR_FAILURE if self._site.node else 128 + number
            text = f"{signal_name(number)} came before the nodes had met, as when a job is evicted."
            raise CondorMpiError(text, code)
        raise CondorMpiError(
            f"the job's spool could not be reached or written for {format_duration(timeout)}: "
            f"{pending.trouble}.\nNext: tell the administrator of the host that started the job."
        )

    def _give_up(self, error: CondorMpiError) -> Task[None]:
        site = self._site

        def leave_word() -> None:
            with suppress(OSError):
                if site.node:
                    rendezvous.leave_note(site, site.node, str(error), error.exit_code)
                else:
                    rendezvous.close(site, error.exit_code)
                    site.announce(str(error).partition("\n")[0])  # stderr may not come home

        tell(f"on node {site.node} ({site.host}), {error}")
        left = self._loop.background(leave_word)
        yield from self._loop.tasks.until(lambda: left.done, _LAST_WORDS)
        leave(self.context, error.exit_code)

    def _make_worker(self, send: Callable[[object], None]) -> tuple[Worker, WorkerPort]:
        port = WorkerPort(self.context, self._accounting, send)
        self._worker = Worker(self._site.node, self.context.options, port, self._loop.tasks)
        self._signals.attach(self._worker, send)
        return self._worker, port

    def _hello(self) -> messages.Hello:
        site, net = self._site, self.context.network
        return messages.Hello(
            site.node, site.host, site.slot, site.cpus, site.memory_bytes, site.in_place,
            site.rules.reserved, net.address, net.interface, site.workdir,
        )  # fmt: skip

    def _follow(self) -> Task[None]:
        joining = self._loop.background(lambda: rendezvous.join(self._site, self.context.options))
        connection, contact = yield from self._await(joining)
        self.context.attempt = contact.attempt
        worker, port = self._make_worker(lambda message: to_head.send(message))
        to_head = link.Link(
            self._loop, connection, worker.received, worker.disconnected, worker.heard
        )
        if self._site.suspends_only_node_0:
            from condor_mpi.node.ranks.suspension import follow_node_0

            sockets.keep_alive(connection)
            worker.received(messages.Patience(float("inf")))
            self._loop.tasks.start(follow_node_0(self.context, to_head, port.processes))
        self._disconnect = to_head.close
        to_head.send(self._hello())

    def _lead(self, command: Sequence[str], problem: CondorMpiError | None) -> Task[None]:
        from condor_mpi.node.head.port import HeadPort
        from condor_mpi.node.head.store import open_attempt

        context, loop, timeout = self.context, self._loop, self.context.options.rendezvous_timeout
        opening = loop.background(lambda: open_attempt(context), True)
        if problem:
            yield from loop.tasks.until(lambda: opening.done or opening.trouble, _LAST_WORDS)
            if opening.trouble:  # a full disk, for one, causes both
                raise problem
        ledger = yield from self._await(opening, timeout)
        context.attempt = ledger.attempt
        try:
            listener = sockets.bind(context.network.address, context.options.port_range)
            port = HeadPort(context, command, ledger)
        except OSError as error:
            raise CondorMpiError(f"the node cannot start: {error}.") from error
        worker, own = self._make_worker(lambda sent: loop.post(lambda: port.receive(0, sent)))
        port.attach(worker.received, own.processes)
        self._disconnect = port.dismiss_nodes
        if problem:
            port.head.refuse(problem)
        elif self._site.nodes > 1:
            secret = port.listen(listener).hex()
            address, number = listener.getsockname()[:2]
            contact = rendezvous.Contact(address, number, secret, ledger.attempt)
            loop.background(lambda: rendezvous.publish(self._site, contact), persist=True)
        port.head.joined(self._hello())
        if self._watchdog:
            from condor_mpi.node.ranks import suspension

            loop.tasks.start(suspension.follow_watchdog(port.head, self._watchdog[1], loop.tasks))
            if self._site.suspends_only_node_0:
                loop.tasks.start(suspension.send_heartbeats_often(port.head, loop.tasks))
