"""Carries out what the head asks of this node, and what the node decides for itself.

The *head* on node 0 decides for the whole job, and each node's *worker* decides for that node. A
worker acts only through its *port*, an object that a simulation can replace. This is the real one.
"""

from __future__ import annotations

from functools import cached_property, partial

from condor_mpi.model.hints import TYPE_CHECKING, Any, Callable
from condor_mpi.model.outcome import NodeUsage
from condor_mpi.node.boot.leaving import end_loop, tell
from condor_mpi.node.files.handlers import FileHandlers
from condor_mpi.node.loop import Loop
from condor_mpi.node.net import interfaces
from condor_mpi.node.prepare.preparation import Preparation
from condor_mpi.node.ranks.processes import NodeProcesses
from condor_mpi.node.ranks.reaper import Reaper
from condor_mpi.node.ranks.signals import Signals
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.tasks import Condition, Task, never
from condor_mpi.transfer.scan import NO_VERSION

if TYPE_CHECKING:
    from condor_mpi.node.files.transfers import Transfers

_SHORT_RUN = 10.0  # seconds; a shorter job may need none of these, and has little to lose
_FOR_KEEPING = ("node.files.keeper",)
_FOR_THE_RESULT = ("protocol.head.files.planning", "transfer.kept.kept_result")


class WorkerPort:
    leave = staticmethod(end_loop)

    def __init__(
        self,
        node: Preparation,
        attempt: int,
        loop: Loop,
        reaper: Reaper,
        signals: Signals,
        send: Callable[[object], None],
    ) -> None:
        self.node, self._attempt, self._loop, self._send = node, attempt, loop, send
        self._loads_ahead = False
        self._reaper, self._accounting, self._signals = reaper, reaper.accounting, signals
        self._link_changes = interfaces.link_changes(node.network.interface)
        self.files = files = FileHandlers(node.site, node.options, node.scratch, attempt)
        self.processes = NodeProcesses(loop, node, attempt, reaper, files.folder, send)
        self._on_threads: dict[type, Callable[..., object]] = {
            requests.HashInputs: files.hash_inputs,
            requests.InputChecksums: files.input_checksums,
            requests.Prepare: self._prepare,
            requests.Identify: node.identify,
            requests.Diagnose: self._diagnose,
            requests.ListOutput: lambda: self.processes.described(files.list_output()),
            requests.ListFiles: files.list_files,
            requests.Checksum: files.checksum,
            requests.FindUnsent: files.find_unsent,
            requests.FindKept: files.find_kept,
            requests.SpoolKeptResult: files.spool_kept_result,
            requests.DropKept: files.drop_kept,
            requests.Snapshot: files.snapshot,
            requests.MoveIntoPlace: files.move_into_place,
            requests.ReadFile: files.read_file,
            requests.ListToShare: files.folder.to_share,
            requests.NoteShared: files.folder.note_shared,
            requests.RemoveShared: files.folder.remove_shared,
        }

    @cached_property
    def _transfers(self) -> Transfers:
        from condor_mpi.node.files.transfers import Transfers

        return Transfers(self.node, self._loop, self._attempt, self._send)

    def send(self, message: object) -> None:
        self._send(message)

    def follow(self, order: Any) -> None:
        """Act on a message from the head that needs no answer."""

        def daemon_ended(status: int, output: str) -> None:
            self._send(messages.DaemonEnded(order.launch, status, output))

        if isinstance(order, (messages.Turn, messages.Relayed)):
            self._transfers.receive(order)
        elif isinstance(order, messages.SessionFrame):
            if command := self.processes.user_commands.get(order.session):
                command.receive(order)
        elif isinstance(order, messages.Start):
            self.processes.start(order)
            if not (self.node.site.in_place or self._loads_ahead):
                self._loads_ahead = True
                self._loop.tasks.start(self._load_ahead())
        elif ranks := self.processes.launches.get(order.launch):
            if isinstance(order, messages.Written):
                ranks.streams.credit(order.size)
            elif isinstance(order, messages.Spawning):
                ranks.admitted[order.ticket] = order.rank
            elif isinstance(order, messages.Dismiss):
                ranks.dismiss_ended()
            else:
                ranks.with_launcher(
                    lambda it: it.start_daemon(order.command, order.prefix, daemon_ended)
                )

    def _load_ahead(self) -> Task[None]:
        """Import what keeps the output now, so that finished work need not wait for that."""
        yield from self._loop.tasks.until(never, _SHORT_RUN)
        for module in (*_FOR_KEEPING, *_FOR_THE_RESULT * (self.node.site.node == 0)):
            __import__(f"condor_mpi.{module}")

    def perform(self, request: Any) -> Task[Any]:
        """Carry out a request from the head, and return the answer."""
        if isinstance(request, requests.Measure):
            return self._accounting.read()
        if isinstance(request, requests.Signal):
            if request.launch == requests.EVERY_LAUNCH:
                self.processes.last_warned[request.number] = self._loop.now()
            if self._signals.ranks_had_already(request):
                return 0
            return (yield from self.processes.warn(request.number, request.launch))
        if isinstance(request, requests.Pause):
            return (yield from self.processes.pause(request.on))
        if isinstance(request, requests.Inspect):
            return (yield from self.processes.inspect())
        if isinstance(request, (requests.StartCommand, requests.TakeStacks, requests.ExamineCrash)):
            from condor_mpi.node.debug.requests import DebugRequests

            debugging = DebugRequests(self._loop, self.processes, self._reaper, self._send)
            return (yield from debugging.perform(request))
        if isinstance(request, requests.ABOUT_COPIES):
            return (yield from self.processes.copies.perform(request))
        work = self._loop.in_thread(partial(self._on_threads[type(request)], *request))
        return (yield from self.processes.unwatched(request, work))

    def _prepare(
        self, programs: list[str], note_inputs: bool, folders: list[str]
    ) -> requests.Prepared:
        self.files.check_keep_dir()
        prepared = self.node.prepare(programs, folders)
        if (umask := self.node.limits.umask) is not None:
            self.files.folder.usual_mode = 0o666 & ~umask
        if note_inputs:
            self.files.folder.note_inputs()
            for path in self.node.site.made_by_script:
                self.files.folder.disown(path, NO_VERSION)
        if self.node.options.checkpoint:
            from condor_mpi.node.ranks.checkpoint_watch import CheckpointWatch

            self.processes.checkpoints = CheckpointWatch(self.files.folder, self.node.options)
            self._on_threads[requests.ListCheckpoint] = self.processes.checkpoints.list_files
        return prepared

    def _diagnose(self) -> object:
        from condor_mpi.node.ranks.diagnosis import diagnose

        return diagnose(self.node.site, self.node.network.interface, self._link_changes)

    def transfer(
        self, id_: int, request: requests.Upload | requests.Download, cancelled: Condition
    ) -> Task[requests.Transferred]:
        if not request.entries:
            return requests.Transferred({}, "")
        if isinstance(request, requests.Upload):
            upload = self._transfers.upload(id_, request, cancelled)
            return (yield from self.processes.unwatched(request, upload))
        return (yield from self._transfers.download(id_, request, cancelled))

    def usage(self) -> NodeUsage | None:
        return self._accounting.read_if_due()

    def go_alone(self) -> None:
        """Node 0 is lost, so stop waiting for it."""
        self._transfers.go_alone()
        self.processes.alone = True
        for ranks in self.processes.launches.values():
            # Lift the limit on output, or a rank that prints would block and never save its work.
            ranks.streams.credit(float("inf"))

    def rescue(self) -> Task[str]:
        """Deliver this node's output without node 0. Returns a sentence for the user."""
        if self.node.site.in_place:
            return ""
        listed = yield from self._loop.in_thread(self.files.list_output)
        return (yield from self._transfers.rescue(listed))

    def report(self, text: str) -> Task[None]:
        tell(text)
        return self._loop.in_thread(lambda: self.node.site.announce(text))
