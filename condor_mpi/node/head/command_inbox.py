"""Node 0's watch on the spool: for nodes that cannot join, then for the owner's commands."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Mapping
from contextlib import suppress

from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.files.file_system import OpenFile
from condor_mpi.model.files.lines import Line, decode_lines, encode_line
from condor_mpi.node.context import Context
from condor_mpi.node.net import rendezvous
from condor_mpi.protocol.head.head import Head
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles

_INTERVAL = 0.5


class CommandInbox:
    def __init__(self, context: Context, head: Head) -> None:
        self._site, self._loop, self._head = context.site, context.loop, head
        self._commands = context.site.spool.commands(context.attempt)
        self._replies = context.site.spool.replies(context.attempt)
        self._file: OpenFile | None = None
        self._position = self._seen = 0  # they differ while the file is read again after trouble
        self._unread = b""
        if isinstance(self._site.job_dir, LocalFiles):
            # Held until we die, so that `status` can tell a spool that SIGKILL has left behind.
            with suppress(OSError):
                fcntl.flock(os.open(self._site.spool.folder, os.O_RDONLY), fcntl.LOCK_SH)
        self._loop.background(self._watch)

    def _watch(self) -> None:
        """Asking this often also tells the chirp client promptly that the shadow is gone."""
        while True:
            time.sleep(_INTERVAL)
            with suppress(OSError):
                if self._head.attempt.phase == "meeting":
                    self._look_for_absentees()
                commands = self._new_commands()
                withdrawn = [line.get("id") for line in commands if line["event"] == "withdraw"]
                for command in commands:
                    if command.get("id") not in withdrawn:
                        self._obey(command)

    def _look_for_absentees(self) -> None:
        for node, news in rendezvous.absentees(self._site).items():
            self._absent(node, *news)
        if self._site.back_in_touch_for() > self._head.attempt.options.node_timeout:
            for node in range(self._site.nodes):
                self._absent(node, rendezvous.STRANDED, OUR_FAILURE)

    def _new_commands(self) -> list[Line]:
        """The file stays open: chirp cannot seek, and each `open` is a risk to the starter."""
        found = whole_files.stat_or_none(self._site.job_dir, self._commands)
        try:
            while found and found.size > self._position:
                self._file = self._file or self._site.job_dir.open(self._commands, "r")
                if not (piece := self._file.read(min(found.size, whole_files.PIECE))):
                    break
                self._unread += piece[self._seen - self._position :]
                self._position += len(piece)
                self._seen = max(self._seen, self._position)
        except OSError:
            file, self._file, self._position = self._file, None, 0
            if file:
                file.close()
            raise
        whole, newline, self._unread = self._unread.rpartition(b"\n")
        return decode_lines(whole + newline)

    def _absent(self, node: int, text: str, exit_code: int | None) -> None:
        self._loop.post(lambda: self._head.absent(node, text, exit_code))

    def _obey(self, command: Line) -> None:
        from condor_mpi.protocol.head.commands import Commands

        def reply(fields: Mapping[str, object]) -> None:
            line = encode_line("reply", id=command.get("id"), **fields)
            self._loop.background(
                lambda: whole_files.append_line(self._site.job_dir, self._replies, line)
            )

        commands = Commands(self._head.attempt, self._head.job_usage)
        self._loop.post(lambda: self._loop.tasks.start(commands.obey(command, reply)))
