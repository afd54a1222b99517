"""Tell the head what the ranks do to this node's files, and hold a rank until all nodes know.

The MPI reads a file of settings, the *hints*, in its first MPI_File_open. We watch that file to
learn that the job uses MPI-IO. A launch is *routed* if we have given its ranks those hints. The
watch is *rung* when there may be something to look at.
"""

from __future__ import annotations

import _thread
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from condor_mpi.model import copies
from condor_mpi.model.copies import Deed
from condor_mpi.model.files.entries import gather
from condor_mpi.model.hints import Any, Callable, TypeVar
from condor_mpi.mpi import mpi_io
from condor_mpi.node.loop import Loop
from condor_mpi.node.prepare.preparation import Preparation
from condor_mpi.node.ranks.copies.directory import Directory
from condor_mpi.node.ranks.copies.holds import LOOK_AGAIN, SHARE, Holds
from condor_mpi.process import inotify, procfs
from condor_mpi.process.children import Command
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.tasks import NEVER, Task
from condor_mpi.transfer.scan import Folder

T = TypeVar("T")
_LONGEST_WAIT = 10.0
_LATE_LOOKS, _SHORTEST_REST, _LONGEST_REST = 10, 0.02, 5.0
_LISTINGS = (requests.ListToShare, requests.ListCheckpoint, requests.ListFiles)


class CopyWatch:
    """Watches the node's `Directory` from the event loop.

    `go_on` continues a process group, unless the ranks are meant to stand still. It calls its
    second argument at the last moment, and does nothing if that returns False.
    """

    def __init__(
        self,
        loop: Loop,
        node: Preparation,
        folder: Folder,
        send: Callable[[object], None],
        go_on: Callable[[int, Callable[[], bool]], Task[None]],
        is_alone: Callable[[], bool] = lambda: False,
    ) -> None:
        self._loop, self._node, self._send, self._go_on = loop, node, send, go_on
        self._folder, self._alone, self._lock = folder, is_alone, _thread.allocate_lock()
        self._directory: Directory | None = None
        self._hints: inotify.Inotify | None = None
        self._ready = self._rung = self._mpi_io = self._over = False
        self._routed = self._linked = self._fell_behind = False
        self._programs: set[str] = set()  # not yet looked at, to see if they are linked for MPI-IO
        self._holds = Holds(loop)
        self._told = self._passed_on = 0  # our messages: those sent, and those that all nodes have
        self._telling = 0
        loop.tasks.start(self._run())

    def _locked(self, work: Callable[[Directory], T]) -> Task[T | None]:
        """Run `work` on a thread, one at a time. Returns None if the kernel gives us no watch."""

        def run() -> T | None:
            with self._lock:
                if not self._ready:
                    self._ready = True
                    with suppress(OSError):
                        self._directory = Directory(self._node.site, self._folder)
                    self._loop.post(self._ring)
                try:
                    return work(self._directory) if self._directory is not None else None
                except Exception:  # a fault of ours must not end a job that has no need of us
                    if self._mpi_io or self._shared:
                        raise
                    return None

        return self._loop.in_thread(run)

    def _notices(self) -> list[inotify.Inotify]:
        if not (directory := self._directory):
            return []
        reads = directory.reads.notices if directory.reads else None
        return list(filter(None, (self._hints, directory.changes.notices, reads, self._shared)))

    @property
    def _shared(self) -> inotify.Inotify | None:
        shared = self._directory.shared if self._directory else None
        return shared.notices if shared else None

    def _ring(self) -> None:
        self._rung = True
        for notices in self._notices():
            self._loop.watch(notices.descriptor, None)

    def begin(self, start: messages.Start) -> Task[None]:
        """Start to watch. Call it before the launch starts any rank."""
        routed = start.route_mpi_io

        def begin(directory: Directory) -> None:
            if start.family:
                directory.set_in_use(True)
            if routed and not self._hints:
                with suppress(OSError):
                    self._hints = inotify.Inotify("/")
            if routed:
                directory.follow_shared(start.merged)

        yield from self._locked(begin)
        self._over, self._routed = False, self._routed or routed
        if self._directory and self._directory.has_news:
            yield from self._tell()
            yield from self._settled()
        self._ring()

    def note_rank(self, command: Command) -> None:
        """Watch a rank's hints file, before the rank starts.

        A watch on the file's folder would stop the rank whenever that folder is listed.
        """
        if self._hints:
            self._hints.watch(command.environment["ROMIO_HINTS"], inotify.ACCESS)
        self._programs.add(command.path)

    @property
    def _hints_unwatched(self) -> bool:
        return self._routed and (not self._hints or self._hints.missed)

    def hold(self, group: int, only_rank: bool = False) -> None:
        """Name the process group that is stopped at each event, or 0 for none."""
        before, self._holds.group, self._holds.only_rank = self._holds.group, group, only_rank
        self._arrange_holds()
        if before not in (0, group):
            self._loop.tasks.start(self._go_on(before, lambda: True))
        self._ring()

    def _arrange_holds(self, news: Iterable[Deed] = ()) -> None:
        if self._directory and self._hints:
            if any(deed.clearing for deed in news):  # that file may soon be made again
                self._holds.allow_more()
            self._holds.arrange(self._directory, self._hints)

    def _run(self) -> Task[None]:
        """Wait for events, send the news, and continue the rank once all nodes know. Repeat."""

        def signalled() -> int:
            return sum(notices.signalled for notices in self._notices())

        def has_work() -> bool:
            return self._rung or signalled() != answered

        tasks, looks, answered = self._loop.tasks, 0, 0
        while True:
            reads = self._directory.reads if self._directory else None
            # A shared file that is open may be shortened with no event.
            unsure = (reads and reads.opened) if self._mpi_io else (self._shared and not self._over)
            again = looks > 0 or unsure or (self._holds.are_used_up and self._hints)
            rung = yield from tasks.until(has_work, LOOK_AGAIN if again else NEVER)
            began, self._rung, holding = self._loop.now(), False, self._holds.at_any_change
            held = (yield from self._tell()) or holding or bool(self._shared and self._holds.group)
            if held or self._mpi_io:
                yield from self._settled()
                if holding and rung and self._mpi_io:
                    self._holds.seconds += self._loop.now() - began
                self._arrange_holds()
            # The kernel sends SIGSTOP after the event, and so perhaps after our SIGCONT. So we look
            # a few more times. A rank that stops with no event was not stopped by us.
            looks = _LATE_LOOKS if answered != (answered := signalled()) else looks - (not rung)
            # SIGCONT to a running rank could come just after its next event, and end that hold.
            stands = looks > 0 and procfs.is_stopping(self._holds.group)
            if stands or (looks == 1 and not rung):
                yield from self._go_on(self._holds.group, self._is_due)
            if not (self._holds.at_any_change or (stands and self._shared)):
                keeping_up = self._mpi_io and not self._fell_behind
                yield from self._rest(0 if keeping_up else self._loop.now() - began)
            for notices in self._notices():
                self._loop.watch(notices.descriptor, self._ring)

    def _is_due(self) -> bool:
        """Whether the held rank may go on, as no event or news still waits."""
        if not (self._directory and self._holds.need_care):
            return True
        unheard = self._directory.has_news or self._passed_on < self._told
        if unheard or self._lock.locked() or self._holds.events_wait:
            self._ring()
            return False
        return self._holds.may_continue()

    def _rest(self, worked: float) -> Task[None]:
        """Pause in proportion to the work done, so that we take only a small share of a CPU.

        An event that stops a rank ends the pause.
        """
        for notices in filter(None, (self._hints, self._shared if self._holds.group else None)):
            self._loop.watch(notices.descriptor, self._ring)
        seconds = min(max(worked / SHARE, _SHORTEST_REST), _LONGEST_REST)
        rung, self._rung = self._rung, False  # our own news comes back to us, and rings
        yield from self._loop.tasks.until(lambda: self._rung, seconds)
        self._rung = self._rung or rung

    def _tell(self) -> Task[bool]:
        """Send any news to the head. Returns whether a rank has read the hints, which stops it."""
        self._telling += 1
        try:
            return (yield from self._send_news())
        finally:
            self._telling -= 1

    def _send_news(self) -> Task[bool]:
        # The hints come first: whatever the rank did before it read them is then among the news.
        hints_read = bool(self._hints and list(self._hints.events()))
        is_quiet = self._directory and not self._lock.locked() and self._directory.is_quiet
        deeds = [] if is_quiet else (yield from self._locked(Directory.news)) or []
        first_use, self._mpi_io = hints_read and not self._mpi_io, self._mpi_io or hints_read
        is_close = self._directory and self._directory.changes.closely
        if is_close and not self._holds.at_any_change:
            # Another node may have written since, and must keep that.
            deeds = [d._replace(kind=copies.CLEARING.get(d.kind, d.kind)) for d in deeds]
        if not self._mpi_io and any(deed.kind in copies.OF_FOLDERS for deed in deeds):
            while self._programs and not self._linked:
                is_linked = partial(mpi_io.is_called_by, self._programs.pop())
                self._linked = yield from self._loop.in_thread(is_linked)
        if not (self._mpi_io or self._linked):
            deeds = [deed for deed in deeds if deed.kind not in copies.OF_FOLDERS]
        if not self._fell_behind and self._is_behind():
            self._fell_behind = True
            deeds.append(Deed(copies.FELL_BEHIND, "", self._node.site.node))
        self._arrange_holds(deeds)
        if not self._over and (deeds or first_use):
            self._told += 1
            self._send(messages.FileNews(self._told, deeds, self._mpi_io))
        return hints_read

    def _is_behind(self) -> bool:
        if not (self._directory and self._directory.changes.closely):
            return False
        return self._directory.missed or not self._holds.have_time

    def _settled(self) -> Task[None]:
        """Wait until the other nodes know what we have told."""
        told, until = self._told, self._loop.tasks.until
        if not (yield from until(lambda: self._passed_on >= told or self._alone(), _LONGEST_WAIT)):
            self._passed_on = told
            self._holds.use_up()

    def perform(self, request: Any) -> Task[object]:
        if isinstance(request, requests.ReadStarts):
            starts = yield from self._locked(lambda it: it.read_starts(request.paths))
            self._ring()
            return starts or {}
        if isinstance(request, requests.WatchMpiIo):
            self._mpi_io = True
            made = yield from self._locked(Directory.watch_closely)
            self._arrange_holds()
            self._ring()
            if made is None or self._hints_unwatched:
                return [Deed(copies.UNWATCHED, "", self._node.site.node)]
            return made
        if isinstance(request, requests.TakeInChanges):
            replies = yield from self._locked(lambda it: it.take_in(request.deeds))
            self._arrange_holds(request.deeds)
            self._ring()
            return replies or []
        self._passed_on = max(self._passed_on, request.number)
        return []

    def excusing(self, request: Any, work: Task[T]) -> Task[T]:
        """Run a request's `work`, and keep its use of files from being taken for a rank's."""

        def end() -> Task[None]:
            yield from self._locked(
                lambda it: it.end_excuse(paths, agreed) if paths else it.count_listing(False)
            )

        paths = _files_of(request)
        agreed = isinstance(request, (requests.NoteShared, requests.RemoveShared))
        if self._over or not (paths or isinstance(request, _LISTINGS)):
            return (yield from work)
        changing = isinstance(request, (requests.MoveIntoPlace, requests.RemoveShared))
        yield from self._locked(
            lambda it: it.excuse(paths, changing) if paths else it.count_listing(True)
        )
        try:
            if paths:
                yield from self._tell()
                yield from self._settled()
            result = yield from work
        except BaseException:
            self._loop.tasks.start(end())
            raise
        yield from end()
        return result

    def is_stand_in(self, path: str) -> bool:
        """Whether the file is one of our empty stand-ins. Blocks."""
        return bool(self._directory and self._directory.stand_ins.is_one(path))

    def described(self, listed: requests.Listed) -> requests.Listed:
        """Add to a list of output what the watch knows about each file."""
        if not (self._directory and self._directory.can_describe):
            return listed
        entries = filter(None, map(self._directory.described, listed.entries))
        return listed._replace(entries=gather(entries))

    def end(self, last: bool) -> Task[None]:
        """Send the last news, once no MPI launch runs here. `last` means that nothing else does."""

        def end(directory: Directory) -> None:
            directory.set_in_use(False)
            for notices in self._notices():
                if last and notices is not self._hints:
                    notices.forget_all()

        self.hold(0)
        yield from self._locked(end)
        yield from self._tell()
        yield lambda: not self._telling  # `_run` may have been the first to find the last news
        yield from self._settled()
        were_read = self._loop.in_thread(
            lambda: mpi_io.hints_were_read(self._node.scratch.hints_folders())
        )
        if self._hints_unwatched and (yield from were_read):
            self._send(
                messages.FileNews(0, [Deed(copies.UNWATCHED, "", self._node.site.node)], True)
            )
        self._over = last
        if last and self._hints:
            self._hints.forget_all()


def _files_of(request: Any) -> list[str]:
    if isinstance(request, (requests.Upload, requests.Snapshot)):
        return [entry.source for entry in request.entries]
    if isinstance(request, requests.MoveIntoPlace):
        return [entry.name for entry in request.entries]
    if isinstance(request, requests.Checksum):
        return list(request.sources)
    if isinstance(request, (requests.NoteShared, requests.RemoveShared)):
        return list(request.paths)
    return [request.path] if isinstance(request, requests.ReadFile) else []
