"""Node 0 polls the spool for the owner's commands, and at first for nodes that cannot join."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.files.lines import Line, encode_line
from condor_mpi.model.hints import TYPE_CHECKING, Any
from condor_mpi.node.loop import Loop
from condor_mpi.node.net import rendezvous
from condor_mpi.protocol.head.head import Head
from condor_mpi.protocol.tasks import GaveUp, Task, never, unless
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.journal import APPEND
from condor_mpi.transfer.line_follower import LineFollower

if TYPE_CHECKING:
    from condor_mpi.node.head.session import Session

_INTERVAL = 0.5


class CommandInbox:
    def __init__(self, site: Site, loop: Loop, head: Head) -> None:
        self._site, self._loop, self._head = site, loop, head
        self._commands = LineFollower(site.job_dir, site.spool.commands(head.attempt.number))
        self._replies = site.spool.replies(head.attempt.number)
        self._withdrawn: list[object] = []  # the ids of commands that the owner has taken back
        self.sessions: dict[str, Session] = {}  # by the id of their command

    def watch(self) -> Task[None]:
        """Poll for ever. That also shows the chirp client promptly when the shadow is gone."""
        while True:
            yield from self._loop.tasks.until(never, _INTERVAL)
            with suppress(OSError):  # the next look tries again
                if self._head.attempt.phase == "meeting":
                    yield from self._look_for_absentees()
                commands = yield from self._loop.in_thread(self._commands.more)
                self._withdrawn += (c.get("id") for c in commands if c["event"] == "withdraw")
                for command in commands:
                    if command.get("id") not in self._withdrawn:
                        self._loop.tasks.start(self._obey(command))

    def _look_for_absentees(self) -> Task[None]:
        missing = set(range(self._site.nodes)).difference(self._head.attempt.nodes.members)
        if (yield from self._loop.in_thread(self._site.is_sending_input)):
            self._head.input_under_way()
        absentees = yield from self._loop.in_thread(
            lambda: rendezvous.absentees(self._site, missing)
        )
        for node, news in absentees.items():
            self._head.absent(node, *news)
        if self._site.back_in_touch_for() > self._head.attempt.options.node_timeout:
            for node in range(self._site.nodes):
                self._head.absent(node, rendezvous.STRANDED, OUR_FAILURE)

    def _obey(self, command: Line) -> Task[None]:
        from condor_mpi.protocol.head.commands import Commands

        id_, attempt = command.get("id"), self._head.attempt
        obeying = Commands(attempt, self._head.job_usage).obey(command)
        fields: Mapping[str, Any] = {}
        if command["event"] == "exec":
            from condor_mpi.node.head.session import Session

            self.sessions[str(id_)] = Session(self._site, attempt, str(id_))
        with suppress(GaveUp):
            fields = yield from unless(lambda: id_ in self._withdrawn, obeying)
            line = encode_line("reply", id=id_, **fields)
            job_dir = self._site.job_dir
            reply = partial(whole_files.append_line, job_dir, self._replies, line, APPEND)
            attempt.in_background("reply to a command", reply)
        if session := self.sessions.get(str(id_)):
            if fields.get("ok"):
                yield from session.run(fields["nodes"])
            else:  # the command may have started on some nodes even so
                session.hang_up()
            del self.sessions[str(id_)]
