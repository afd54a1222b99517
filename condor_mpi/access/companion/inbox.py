"""Carry out the requests that nodes leave in the companion's inbox, which is a folder.

`transfer.companion.client` describes the files of a request.
"""

from __future__ import annotations

import marshal
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

from condor_mpi.access.companion import receiving
from condor_mpi.model.files.entries import MARSHAL_VERSION
from condor_mpi.process import threads
from condor_mpi.transfer import small_files
from condor_mpi.transfer.companion import directory
from condor_mpi.transfer.companion.client import CLAIMED, REPLY, REQUEST, SIGN_OF_LIFE, STATUS

_WORK: dict[str, Callable[..., Any]] = {
    "unpack": small_files.unpack,
    "receive": receiving.receive,
    "survey": directory.survey,
    "commit": directory.commit,
}
_AT_ONCE = 16
# Work is cancelled when its node has been silent for this long. The time is short, so that the work
# has stopped before a restart or `recover` takes it up.
_TO_BE_HEARD = 6 * SIGN_OF_LIFE


class _Claim:
    """One request, carried out on a thread of its own."""

    def __init__(self, stem: str) -> None:
        self._stem, self._claimed = stem, stem + CLAIMED
        os.rename(stem + REQUEST, self._claimed)
        self.over = self._advanced = False
        self._sign = self._looked = 0.0
        self._heard = time.monotonic()
        self._cancel = threads.start(self._run)

    def _run(self) -> None:
        reply = None
        # After any failure the reply is None, and the node does the work itself. It then either
        # succeeds, or runs into the same error.
        with suppress(Exception, threads.Cancelled):
            work, root, arguments = marshal.loads(Path(self._claimed).read_bytes())
            reply = _WORK[work](root, self._step, *arguments)
        with suppress(OSError):
            os.unlink(self._claimed)
            Path(self._claimed).write_bytes(marshal.dumps(reply, MARSHAL_VERSION))
            os.rename(self._claimed, self._stem + REPLY)
        self.over = True

    def _step(self) -> None:
        """Note progress, and stop the work if it was cancelled or the node has taken it back.

        A companion that was frozen for a while must not work on beside the node that took over.
        """
        self._advanced = True
        threads.check()
        if not os.access(self._claimed, os.F_OK):
            raise threads.Cancelled

    def keep_in_touch(self) -> None:
        """Give the node a sign of life, and cancel the work if the node has fallen silent."""
        if (now := time.monotonic()) - self._looked < SIGN_OF_LIFE:
            return
        self._looked, advanced, self._advanced = now, self._advanced, False
        with suppress(OSError):
            with open(self._stem + STATUS, "ab") as status:
                status.write(b"." * advanced)
            os.utime(self._stem + STATUS)
            if (sign := os.stat(self._claimed).st_mtime) != self._sign:
                self._sign, self._heard = sign, now
        if now - self._heard > _TO_BE_HEARD:
            self._cancel()

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self._stem + STATUS)


class Inbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._claims: set[_Claim] = set()
        for path in folder.glob(f"*{STATUS}"):  # left by a companion that was killed at work
            path.unlink(missing_ok=True)

    def attend(self) -> bool:
        """Look after running requests and start new ones, without waiting. True if any runs."""
        for claim in list(self._claims):
            if claim.over:
                claim.close()
                self._claims.remove(claim)
            else:
                claim.keep_in_touch()
        for name in os.listdir(self._folder):
            if name.endswith(REQUEST) and len(self._claims) < _AT_ONCE:
                with suppress(FileNotFoundError):  # the node has taken it back
                    self._claims.add(_Claim(f"{self._folder}/{name.removesuffix(REQUEST)}"))
        return bool(self._claims)
