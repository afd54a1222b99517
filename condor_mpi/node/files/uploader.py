"""A node's uploads: when it is its turn, by its own chirp or else through node 0."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Callable

from condor_mpi.chirp import wire
from condor_mpi.chirp.client import Chirp
from condor_mpi.model.files.manifest import OutputRules
from condor_mpi.model.files.naming import assign_names
from condor_mpi.model.values import plural
from condor_mpi.node.context import Context
from condor_mpi.node.files import handlers
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.tasks import Pending, Task
from condor_mpi.transfer.mover import Upload

_REPORT_EVERY = 0.5
_TO_TIDY_UP = 0.5


class Uploader:
    def __init__(self, context: Context, send: Callable[[object], None]) -> None:
        self._context, self._loop, self._send = context, context.loop, send
        self._uploads: dict[int, Upload] = {}  # by request
        self._one_at_a_time = threading.Lock()
        self._granted = threading.Event()
        self._relayed: queue.SimpleQueue[messages.Relayed] = queue.SimpleQueue()
        self._alone = False
        self._routes = [context.site.job_dir]
        if context.site.node and isinstance(context.site.job_dir, Chirp):
            self._routes.append(Chirp(self._through_head, context.site.job_dir.root))

    def receive(self, message: messages.Turn | messages.Relayed) -> None:
        if isinstance(message, messages.Turn):
            self._granted.set()
        else:
            self._relayed.put(message)

    def go_alone(self) -> None:
        self._alone = True
        self._granted.set()
        self._relayed.put(messages.Relayed(wire.CUT_OFF, b""))

    def _through_head(self, line: bytes, payload: bytes, follows: str) -> tuple[int, bytes]:
        if self._alone:
            raise wire.cut_off()
        self._loop.post(lambda: self._send(messages.Relay(line, payload, follows)))
        return self._relayed.get()

    @contextmanager
    def _turn(self, stop: threading.Event) -> Iterator[None]:
        with self._one_at_a_time:
            self._granted.clear()
            self._loop.post(lambda: self._send(messages.Turn(wanted=True)))
            while not (self._alone or stop.is_set() or self._granted.wait(0.2)):
                pass
            try:
                yield
            finally:
                self._loop.post(lambda: self._send(messages.Turn(wanted=False)))

    def _make(self, id_: int, request: requests.Upload) -> Upload:
        site = self._context.site
        partial = f"{self._context.paths.partial_prefix}{request.attempt}-{site.node}-{id_}-"
        return Upload(
            request.entries, site.workdir, self._routes, partial, self._turn, request.skip
        )

    def upload(self, id_: int, request: requests.Upload) -> Pending[requests.Uploaded]:
        self._uploads[id_] = self._make(id_, request)
        answer: Pending[requests.Uploaded] = Pending()
        self._loop.tasks.start(self._watch(id_, answer))
        return answer

    def abandon(self, id_: int) -> None:
        if id_ in self._uploads:
            self._uploads[id_].stop.set()

    def _watch(self, id_: int, answer: Pending[requests.Uploaded]) -> Task[None]:
        upload, until = self._uploads[id_], self._loop.tasks.until
        work = self._loop.background(upload.run)
        while not (yield from until(lambda: work.done or upload.stop.is_set(), _REPORT_EVERY)):
            self._send(messages.Progress(upload.bytes_sent, upload.trouble))
        yield from until(lambda: work.done, _TO_TIDY_UP)  # the thread may be stuck in a write
        del self._uploads[id_]
        self._send(messages.Progress(upload.bytes_sent, ""))
        problem = repr(work.error) if work.error else upload.trouble or upload.unreadable
        answer.value, answer.done = requests.Uploaded(dict(upload.checksums), problem), True

    def rescue(self) -> str:
        """Blocks. Without node 0 there are no agreed names, so the files go to a folder of ours."""
        context = self._context
        if context.site.in_place:
            return ""
        listed = handlers.list_output(context, requests.ListOutput(context.attempt))
        folder = context.paths.rescued(context.attempt, context.site.node)
        named = assign_names(listed.entries, OutputRules(), {}).entries
        entries = [entry._replace(name=f"{folder}/{entry.name}") for entry in named]
        upload = self._make(0, requests.Upload(entries, context.attempt))
        upload.run()
        if listed.kept and not upload.unreadable:
            from condor_mpi.transfer import keep

            keep.remove(listed.kept)
        return (
            f"It delivered {plural(len(upload.checksums), 'file')} into {folder}/."
            if entries
            else ""
        )
