"""Make several small files in one exchange, so that HTCondor's starter seldom waits for us.

An `open` kills a starter that an earlier request has found cut off from the access point. So each
`open` is sent only after the reply to the one before. All other requests are then sent in one go.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator, Sequence

from condor_mpi.chirp import wire
from condor_mpi.chirp.wire import NOTHING, Reply, Request, encode_request
from condor_mpi.model.files.file_system import NewFile


class Batch:
    """The requests that make `files`. `places` are their paths as chirp is to get them.

    The exchange starts with `first`, which is one `open`. `more` supplies the rest.
    """

    def __init__(self, files: Sequence[NewFile], places: Sequence[str]) -> None:
        self._files, self._places = files, places
        self.first = self._opening(0)
        self.opened = 0  # how many of the files exist
        self._answered = 0  # how many `open` requests have been answered
        self._next: list[Request] = []  # the `open` that follows the one on its way
        self._rest: list[list[Request]] = []  # the requests that fill each file that exists
        self._is_sent = False  # whether `_rest` has been sent

    def _opening(self, number: int) -> list[Request]:
        pairs = zip(self._places[number : number + 1], self._files[number : number + 1])
        return [(encode_request("open", at, "wcx", file[1]), b"", wire.LINE) for at, file in pairs]

    def more(self, replies: Sequence[Reply]) -> Sequence[Request]:
        """The requests to send next. They are put together while the starter works on an `open`."""
        if self._is_sent:
            return ()
        if len(replies) == self._answered:
            self._prepare(replies)
            self._next = self._opening(self.opened + 1)
            return ()
        (descriptor, line), self._answered = replies[-1], len(replies)
        self.opened += descriptor >= 0
        # A starter that is cut off in the middle of an `open` leaves the line empty.
        if line.strip() and self.opened < len(self._files):
            following, self._next = self._next, []
            return following or self._opening(self.opened)
        self._prepare(replies)
        self._is_sent = True
        return [request for requests in self._rest for request in requests]

    def _prepare(self, replies: Sequence[Reply]) -> None:
        for at in range(len(self._rest), self.opened):
            self._rest.append(_fill(self._files[at], self._places[at], replies[at]))

    def check(self, replies: Sequence[Reply]) -> Iterator[None]:
        """Yields once for each file that is whole, and raises at the first that is not."""
        rest = self._rest
        codes = (code for code, _ in replies[len(replies) - sum(map(len, rest)) :])
        for (path, *_), requests in zip(self._files, rest):
            for (_, payload, _), code in zip(requests, codes):
                if code < 0:
                    raise wire.error_for(code, path)
                if code < len(payload):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
            yield
        if self.opened < len(self._files):
            raise wire.error_for(replies[self.opened][0], self._files[self.opened][0])


def _fill(file: NewFile, place: str, opened: Reply) -> list[Request]:
    """The requests that give an opened file its mode, bytes and time, and close it."""
    (_, mode, mtime, data), (descriptor, line) = file, opened
    requests = []
    if stat.S_IMODE(wire.read_stat(line).mode) != mode:
        requests.append((encode_request("chmod", place, mode), b"", NOTHING))
    if data:  # a `write` of 0 bytes kills the starter
        requests.append((b"write %d %d\n" % (descriptor, len(data)), data, NOTHING))
    requests.append((b"close %d\n" % descriptor, b"", NOTHING))
    requests.append((encode_request("utime", place, mtime, mtime), b"", NOTHING))
    return requests
