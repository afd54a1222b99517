"""Ask the companion to do work on the access point, through files in a folder, its *inbox*.

    serving       exists while a companion runs
    ID.draft      the node writes it, and renames it to ID.request
    ID.request    the companion claims it by a rename to ID.claimed
    ID.claimed    the node keeps changing its time, and removes it to take the work back
    ID.status     the companion keeps changing its time, and adds a byte for progress
    ID.reply      the result

The work stops when either side falls silent. The node then does what is left through chirp.
"""

from __future__ import annotations

import marshal
import os
import time
from contextlib import suppress
from itertools import count

from condor_mpi.model.files.entries import MARSHAL_VERSION
from condor_mpi.model.files.file_system import FileSystem, Stat
from condor_mpi.model.hints import Any, Callable
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files

SERVING = "serving"
REQUEST, CLAIMED, STATUS, REPLY = ".request", ".claimed", ".status", ".reply"
_DRAFT = ".draft"
FEWEST_FILES = 50  # fewer are quicker through chirp
SIGN_OF_LIFE = 0.5
_TO_CLAIM, _TO_BE_HEARD = 3.0, 10.0


class Unavailable(Exception):
    """The companion has done none of the work, or only a part, and does no more."""


class Companion:
    def __init__(self, files: FileSystem, inbox: str) -> None:
        self._files, self._inbox = files, inbox
        self._given_up = not inbox

    def is_there(self) -> bool:
        with suppress(OSError):
            return not self._given_up and bool(self._files.stat(f"{self._inbox}/{SERVING}"))
        return False

    def ask(self, work: str, *arguments: Any, progress: Callable[[], None] = lambda: None) -> Any:
        """Have the companion do `work`, and return its reply, or raise Unavailable.

        Paths in the request are relative to the root of our `files`.
        """
        return self.hand_over(self.draft(work, *arguments), progress)

    def draft(self, work: str, *arguments: Any) -> str:
        """Write a request that the companion does not see yet. Returns its stem, or ""."""
        stem = f"{self._inbox}/{os.urandom(8).hex()}"
        request = marshal.dumps((work, self._files.root, arguments), MARSHAL_VERSION)
        try:
            with whole_files.closing(self._files.open(stem + _DRAFT, "wct")) as file:
                file.write(request)
        except OSError as error:
            self._given_up = not isinstance(error, ConnectionError)
            self.withdraw(stem)
            return ""
        return stem

    def withdraw(self, draft: str) -> None:
        with suppress(OSError):
            if draft:
                self._files.unlink(draft + _DRAFT)

    def hand_over(
        self,
        stem: str,
        progress: Callable[[], None] = lambda: None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Any:
        """Like `ask`, for a request from `draft`. `meanwhile` runs while the companion works."""
        if not stem or self._given_up:
            self.withdraw(stem)
            raise Unavailable
        files, left_behind = self._files, [_DRAFT, REQUEST, CLAIMED, REPLY]
        try:
            files.rename(stem + _DRAFT, stem + REQUEST)
            meanwhile()
            self._await_reply(stem, progress)
            left_behind = [REPLY]
            reply = marshal.loads(b"".join(whole_files.read_pieces(files, stem + REPLY)))
        except (OSError, ValueError, EOFError) as error:
            self._given_up = not isinstance(error, ConnectionError)
            raise Unavailable from error
        finally:
            for ending in left_behind:
                with suppress(OSError):
                    files.unlink(stem + ending)
        if reply is None:
            raise Unavailable
        return reply

    def _await_reply(self, stem: str, progress: Callable[[], None]) -> None:
        files, signs = self._files, count(1)
        status: Stat | None = None
        began = looked = heard = time.monotonic()
        while not whole_files.stat_or_none(files, stem + REPLY):
            threads.sleep(min(0.002 + (time.monotonic() - began) / 20, 0.1))
            if (now := time.monotonic()) - looked < SIGN_OF_LIFE:
                continue
            looked = now
            with suppress(FileNotFoundError):
                files.utime(stem + CLAIMED, next(signs))
            if (found := whole_files.stat_or_none(files, stem + STATUS)) and found != status:
                if status and found.size > status.size:
                    progress()
                status, heard = found, now
            elif now - heard > (_TO_BE_HEARD if status else _TO_CLAIM):
                raise TimeoutError
