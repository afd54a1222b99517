"""Carries out what the head asks of this node, and what the node decides for itself."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, Callable, NoReturn

from condor_mpi.model.errors import OUR_FAILURE, CondorMpiError
from condor_mpi.model.outcome import NodeUsage, RankEnd
from condor_mpi.node.boot.leaving import leave, tell
from condor_mpi.node.context import Context
from condor_mpi.node.files import handlers
from condor_mpi.node.prepare import preparation
from condor_mpi.node.ranks.processes import NodeProcesses
from condor_mpi.node.ranks.ranks import Ranks
from condor_mpi.node.ranks.usage import Accounting
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.tasks import Pending

if TYPE_CHECKING:
    from condor_mpi.node.files.uploader import Uploader

_SAME_WARNING = 4  # seconds
_HANDLERS: dict[type, Callable[[Context, Any], object]] = {
    requests.Prepare: preparation.prepare,
    requests.Identify: lambda context, _: preparation.identify(context),
    requests.ListOutput: handlers.list_output,
    requests.ListFiles: handlers.list_files,
    requests.Checksum: handlers.checksum,
    requests.FindKept: handlers.find_kept,
    requests.DropKept: handlers.drop_kept,
    requests.Snapshot: handlers.snapshot,
    requests.Fetch: handlers.fetch,
    requests.MoveIntoPlace: handlers.move_into_place,
    requests.ReadFile: handlers.read_file,
    requests.HoldBytes: handlers.hold_bytes,
    requests.ListToShare: lambda context, request: context.folder.to_share(*request),
    requests.NoteShared: lambda context, request: context.folder.note_shared(*request),
}


def _done(value: object) -> Pending[Any]:
    pending: Pending[Any] = Pending()
    pending.value, pending.done = value, True
    return pending


class WorkerPort:
    def __init__(
        self, context: Context, accounting: Accounting, send: Callable[[object], None]
    ) -> None:
        self._context, self._accounting, self._send = context, accounting, send
        self.processes = NodeProcesses(context)

    @cached_property
    def _uploader(self) -> Uploader:
        from condor_mpi.node.files.uploader import Uploader

        return Uploader(self._context, self._send)

    def send(self, message: object) -> None:
        self._send(message)

    def follow(self, order: Any) -> None:
        if isinstance(order, (messages.Turn, messages.Relayed)):
            self._uploader.receive(order)
        elif isinstance(order, messages.Start):
            self._start(order)
        elif ranks := self.processes.launches.get(order.launch):
            if isinstance(order, messages.Written):
                ranks.streams.credit(order.size)
            elif isinstance(order, messages.Dismiss):
                ranks.dismiss_ended()
            elif ranks.launcher and not ranks.closed:
                ranks.launcher.start_daemon(
                    order.command,
                    order.prefix,
                    lambda *end: self._send(messages.DaemonEnded(order.launch, *end)),
                )

    def _start(self, start: messages.Start) -> None:
        try:
            self.processes.launches[start.launch] = Ranks(
                self._context, start, self._accounting, self._send
            )
        except (OSError, CondorMpiError) as error:
            end = RankEnd(start.ranks[0], OUR_FAILURE, problem=f"could not be started: {error}")
            end = end._replace(hint=self._context.hint())
            self._send(messages.RankEnded(start.launch, end))

    def perform(self, id_: int, request: Any) -> Pending[Any]:
        context, processes = self._context, self.processes
        if isinstance(request, requests.Upload):
            if not request.entries:
                return _done(requests.Uploaded({}, ""))
            return self._uploader.upload(id_, request)
        if isinstance(request, requests.Abandon):
            self._uploader.abandon(request.id)
            return _done(None)
        if isinstance(request, requests.Measure):
            return _done(self._accounting.read())
        if isinstance(request, requests.Signal):
            return _done(0 if self._had_already(request) else processes.warn(request.number))
        if isinstance(request, requests.Pause):
            return _done(processes.pause(request.on))
        if isinstance(request, requests.Inspect):
            return context.loop.background(processes.inspect)
        if isinstance(request, requests.ListCheckpoint):
            return context.loop.background(lambda: processes.survey(request.settle))
        return context.loop.background(lambda: _HANDLERS[type(request)](context, request))

    def _had_already(self, request: requests.Signal) -> bool:
        if not (request.echo and self._context.site.may_warn_every_process):
            return False
        now, times = self._context.loop.now(), self._context.last_warned
        if request.number in times and now - times[request.number] < _SAME_WARNING:
            return True
        times[request.number] = now
        return False

    def usage(self) -> NodeUsage | None:
        return self._accounting.read_if_due()

    def go_alone(self) -> None:
        self._uploader.go_alone()
        for ranks in self.processes.launches.values():
            ranks.streams.credit(float("inf"))  # or ranks that print could not save their work

    def rescue(self) -> Pending[str]:
        return self._context.loop.background(self._uploader.rescue)

    def report(self, text: str) -> Pending[None]:
        tell(text)
        return self._context.loop.background(lambda: self._context.site.announce(text))

    def leave(self, exit_code: int, seal_streams: bool) -> NoReturn:
        leave(self._context, exit_code, seal_streams)
