"""Node 0's part in an `exec` or a `shell`: it passes frames between the spool and the nodes.

A *frame* is one piece of the command's input or output, or a notice (see `model.debug.frames`).
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from condor_mpi.batch.site import Site
from condor_mpi.model.debug import frames
from condor_mpi.model.debug.frames import Frame
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.messages import SessionFrame
from condor_mpi.protocol.tasks import Task, never
from condor_mpi.transfer.frame_files import FrameFiles

_POLL, _WHEN_IDLE, _IDLE_AFTER = 0.025, 0.1, 10.0


class Session:
    def __init__(self, site: Site, attempt: Attempt, id_: str) -> None:
        self._attempt, self._id, self._now = attempt, id_, attempt.tasks.clock.now
        self._files = FrameFiles(site.job_dir, site.spool.session(id_), is_on_node=True)
        self._unsent: list[Frame] = []
        self._ended: set[int] = set()

    def receive(self, node: int, frame: SessionFrame) -> None:
        self._unsent.append(Frame(frame.kind, node, frame.data))
        if frame.kind in (frames.EXIT, frames.FAILED):
            self._ended.add(node)

    def hang_up(self) -> None:
        self._attempt.nodes.broadcast(SessionFrame(self._id, frames.HANG_UP, b""))

    def run(self, nodes: Collection[int]) -> Task[None]:
        """Pass frames until each node's command has ended, or the owner's side falls silent."""
        attempt, now = self._attempt, self._now
        heard = said = used = now()
        while now() - heard < frames.GIVE_UP_AFTER:
            for node in attempt.nodes.lost.keys() & set(nodes) - self._ended:
                self.receive(node, SessionFrame(self._id, frames.FAILED, b"the node was lost"))
            running = set(nodes) - self._ended
            attempt.note_visit(running)
            if now() - said > frames.ALIVE_EVERY:
                self._unsent.append(Frame(frames.ALIVE))
                said = now()
            sending, self._unsent = self._unsent, []
            try:
                came = yield from attempt.port.in_thread(partial(self._files.exchange, sending))
            except OSError:  # the next try sends what is left
                yield from attempt.tasks.until(never, _WHEN_IDLE)
                continue
            if not running:
                yield from attempt.port.in_thread(self._files.close)
                return
            for kind, node, data in came:
                heard = now()
                if kind != frames.ALIVE:
                    attempt.nodes.send(node, SessionFrame(self._id, kind, data))
                    used = heard
            pause = _POLL if now() - used < _IDLE_AFTER else _WHEN_IDLE
            yield from attempt.tasks.until(lambda: self._unsent, pause)
        self.hang_up()
        yield from attempt.port.in_thread(self._files.remove)
