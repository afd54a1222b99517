"""Node 0's watch on the spool: for nodes that cannot join, then for the owner's commands."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress

from condor_mpi.model.lines import Line, decode_lines, encode_line
from condor_mpi.node import rendezvous
from condor_mpi.node.context import Context
from condor_mpi.protocol.head import Head
from condor_mpi.transfer import home_files

_INTERVAL = 0.5


class Mailbox:
    def __init__(self, context: Context, head: Head) -> None:
        self._site, self._loop, self._head = context.site, context.loop, head
        self._commands = context.site.spool.commands(context.attempt)
        self._replies = context.site.spool.replies(context.attempt)
        self._read = 0
        self._loop.background(self._watch)

    def _watch(self) -> None:
        """Asking this often also tells the chirp client promptly that the shadow is gone."""
        while True:
            time.sleep(_INTERVAL)
            with suppress(OSError):
                if self._head.attempt.phase == "meeting":
                    for node, news in rendezvous.absentees(self._site).items():
                        self._absent(node, *news)
                found = home_files.stat_or_none(self._site.home, self._commands)
                if found and found.size > self._read:
                    new = home_files.read_file(self._site.home, self._commands)[self._read :]
                    self._read += new.rfind(b"\n") + 1
                    for command in decode_lines(new):
                        self._obey(command)

    def _absent(self, node: int, text: str, exit_code: int | None) -> None:
        self._loop.post(lambda: self._head.absent(node, text, exit_code))

    def _obey(self, command: Line) -> None:
        from condor_mpi.protocol.commands import Commands

        def reply(fields: Mapping[str, object]) -> None:
            line = encode_line("reply", id=command.get("id"), **fields)
            self._loop.background(
                lambda: home_files.append_line(self._site.home, self._replies, line)
            )

        commands = Commands(self._head.attempt, self._head.accounts)
        self._loop.post(lambda: self._loop.tasks.start(commands.obey(command, reply)))
