"""A node's uploads and downloads.

Only a few nodes upload at a time, so an upload first waits until node 0 gives it a *turn*. It uses
the node's own chirp, or goes through node 0 if that is gone.
"""

from __future__ import annotations

import errno
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

from condor_mpi.chirp import wire
from condor_mpi.chirp.client import Chirp
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.file_system import Writer
from condor_mpi.model.files.manifest import FILE, Entry, OutputRules
from condor_mpi.model.files.naming import assign_names
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.hints import TYPE_CHECKING, Callable
from condor_mpi.model.values import plural, some
from condor_mpi.node.files.other_node import OtherNode
from condor_mpi.node.loop import Loop
from condor_mpi.node.net import sockets
from condor_mpi.node.prepare.preparation import Preparation
from condor_mpi.node.scratch import remove_folder
from condor_mpi.process import threads
from condor_mpi.protocol import messages
from condor_mpi.protocol.requests import Download, Listed, Transferred, Upload
from condor_mpi.protocol.tasks import Condition, GaveUp, Task, never, unless
from condor_mpi.transfer.companion.client import FEWEST_FILES, Companion
from condor_mpi.transfer.local_files import LocalFiles
from condor_mpi.transfer.mover import Mover, Route

if TYPE_CHECKING:
    from condor_mpi.transfer.companion.stream import Streams

_REPORT_EVERY = 0.5
_TO_TIDY_UP = 0.5
_MAY_BE_FULL = errno.ENOSPC, errno.EDQUOT, errno.EIO  # chirp has no code for a quota


class Transfers:
    def __init__(
        self, node: Preparation, loop: Loop, attempt: int, send: Callable[[object], None]
    ) -> None:
        site, scratch, self._ports = node.site, node.scratch, node.options.port_range
        self._site, self._loop, self._scratch, self._send = site, loop, scratch, send
        self._attempt, self._paths = attempt, RecordPaths(site.job)
        self._one_at_a_time, self._asking = threading.Lock(), threading.Lock()
        self._granted = threading.Event()
        self._relayed: queue.SimpleQueue[messages.Relayed] = queue.SimpleQueue()
        self._alone = False
        local = LocalFiles(site.workdir)
        self._routes = [Route(local, site.job_dir, self._stream if site.companion else None)]
        if site.node and isinstance(site.job_dir, Chirp):
            self._routes.append(Route(local, Chirp(self._through_head, site.job_dir.root)))

    @cached_property
    def _streams(self) -> Streams:
        from condor_mpi.transfer.companion.stream import Streams

        companion = Companion(self._site.job_dir, self._site.companion)
        return Streams(companion, lambda: sockets.bind(self._site.address, self._ports))

    def _stream(self, file: Writer, path: str, size: int) -> Writer:
        """Return a writer that sends the file through the companion, or else `file` itself."""
        with suppress(ImportError):  # a Python without `ssl`
            return self._streams.take_over(file, path, size)
        return file

    def receive(self, message: messages.Turn | messages.Relayed) -> None:
        if isinstance(message, messages.Turn):
            self._granted.set()
        else:
            self._relayed.put(message)

    def go_alone(self) -> None:
        self._alone = True
        self._granted.set()
        self._relayed.put(messages.Relayed(wire.CUT_OFF, b""))

    def _ask_head(self, message: messages.Relay | messages.Fetch) -> messages.Relayed:
        with self._asking:
            if self._alone:
                return messages.Relayed(wire.CUT_OFF, b"")
            self._loop.post(lambda: self._send(message))
            return self._relayed.get()

    def _through_head(self, requests: Sequence[wire.Request], more: wire.More) -> list[wire.Reply]:
        """Have node 0 make these chirp requests for us. Blocks."""
        asked, replies = [*requests, *more(())], list[wire.Reply]()
        while asked:
            replies.append(self._ask_head(messages.Relay(*asked.pop(0))))
            asked += more(replies)
        return replies

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._one_at_a_time:
            self._granted.clear()
            self._loop.post(lambda: self._send(messages.Turn(wanted=True)))
            try:
                while not (self._alone or self._granted.wait(0.2)):
                    threads.check()
                yield
            finally:
                self._loop.post(lambda: self._send(messages.Turn(wanted=False)))

    def upload(self, id_: int, request: Upload, cancelled: Condition) -> Task[Transferred]:
        partial = f"{self._paths.partial_prefix}{self._attempt}-{self._site.node}-{id_}-"

        site, entries, saved = self._site, request.entries, {e.source for e in request.saved}
        has_many = len(entries) >= FEWEST_FILES and not request.skip
        first: list[int] = []
        spare = ""
        if site.is_group and request.is_output and not request.protect_saved:  # a final result
            from condor_mpi.transfer.kept import spare_copy

            if (left_out := spare_copy.left_out(entries, saved)) is not None:
                # The spare copy must hold all that has not arrived, so what it omits goes first.
                spare, first = spare_copy.path_of(site.spool, self._attempt, site.node), left_out

        @contextmanager
        def turn() -> Iterator[None]:
            with self._turn():
                try:
                    yield
                except OSError as error:
                    if spare and error.errno in _MAY_BE_FULL:
                        spare_copy.remove(site.job_dir, spare)  # the files may need its room
                    raise

        def in_bulk() -> Iterator[tuple[int, Entry, str]]:
            from condor_mpi.transfer import small_files

            if spare:
                but = {entries[number].source for number in first}
                spare_copy.save(site.job_dir, spare, site.workdir, entries, but)
            if has_many:
                yield from small_files.send(
                    site.job_dir, site.companion, site.workdir, entries, partial, saved
                )

        mover = Mover(
            request.entries,
            self._routes,
            partial,
            turn,
            request.skip,
            request.saved,
            request.protect_saved,
            in_bulk if has_many or spare else None,
            first,
        )
        done = yield from self._run(id_, mover, cancelled)
        if spare and len(done.checksums) == len(entries):
            removing = self._loop.in_thread(lambda: spare_copy.remove(site.job_dir, spare))
            with suppress(GaveUp):
                yield from self._loop.tasks.within(_TO_TIDY_UP, removing)
        return done

    def download(self, id_: int, request: Download, cancelled: Condition) -> Task[Transferred]:
        """Fetch the entries that are files into a holding folder, each named by its index."""

        def empty_folder() -> str:
            remove_folder(self._scratch.subfolder(request.holding))
            return self._scratch.subfolder(request.holding)

        held = LocalFiles((yield from self._loop.in_thread(empty_folder)))
        files = [e._replace(name=str(n)) for n, e in enumerate(request.entries) if e.kind == FILE]
        if request.node is None:
            mover = Mover(files, [Route(self._site.job_dir, held)], f".part-{id_}-")
        else:  # wait for a turn, as each piece on its way takes up memory on node 0
            route = Route(OtherNode(request.node, self._ask_head), held)
            mover = Mover(files, [route], f".part-{id_}-", self._turn)
        sums, problem, _ = yield from self._run(id_, mover, cancelled)
        arrived = (e for n, e in enumerate(request.entries) if e.kind != FILE or str(n) in sums)
        return Transferred({entry.name: entry.sha256 for entry in arrived}, problem)

    def _run(self, id_: int, mover: Mover, cancelled: Condition) -> Task[Transferred]:
        """Run the mover on a thread, and report its progress to the head."""
        until = self._loop.tasks.until

        def report() -> Task[None]:
            while not (yield from until(lambda: mover.over or cancelled(), _REPORT_EVERY)):
                self._send(messages.Progress(id_, mover.bytes_sent, mover.trouble))

        self._loop.tasks.start(report())
        try:
            with suppress(GaveUp):
                yield from unless(cancelled, self._loop.in_thread(mover.run))
        except Exception as error:  # what has arrived still counts
            return Transferred(mover.checksums, repr(error))
        yield from until(lambda: mover.over, _TO_TIDY_UP)  # the thread may be stuck in a write
        self._send(messages.Progress(id_, mover.bytes_sent, ""))
        problem = mover.trouble or some(mover.unreadable.values())
        return Transferred(
            mover.checksums if mover.over else dict(mover.checksums),
            problem,
            list(mover.unreadable),
        )

    def rescue(self, listed: Listed) -> Task[str]:
        """Upload the output after node 0 is lost, and return a sentence for the user.

        Only node 0 can choose the files' names, so they go into a folder for this node alone.
        """
        folder = self._paths.rescued(self._attempt, self._site.node)
        named = yield from self._loop.in_thread(
            lambda: assign_names(listed.entries, OutputRules(), {})
        )
        entries = [entry._replace(name=f"{folder}/{entry.name}") for entry in named.entries]
        arrived, problem, _ = yield from self.upload(0, Upload(entries), never)
        if problem:
            raise CondorMpiError(f"{problem}. The rest is in {folder}/")
        if listed.kept:
            yield from self._loop.in_thread(lambda: remove_folder(listed.kept))
        return f"It delivered {plural(len(arrived), 'file')} into {folder}/." if entries else ""
