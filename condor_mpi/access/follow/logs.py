"""A job's output, read from its run record as it arrives.

Each attempt has a stdout file, a stderr file and an *index*. The index has one line for each piece
of output, with its stream, node, rank and size.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.record import Attempt, Record, read_from
from condor_mpi.access.follow.status import status_of
from condor_mpi.access.follow.watching import final_code, watch
from condor_mpi.model.errors import CondorMpiError, UsageError

_STREAMS = {b"1": "stdout", b"2": "stderr"}
_INDEX_LINE = re.compile(rb"([12]) (\d{1,9}) (-?\d{1,9}) (\d{1,12})\r?\n")
_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Output:
    """A piece of output. `stream` is `stdout` or `stderr`.

    `rank` is -1 for a `--script` program, -2 for the MPI's launcher and -3 for condor-mpi itself.
    `node` and `rank` are None where the record does not tell. `data` of a followed file is
    reported as `stdout`.
    """

    stream: str
    data: bytes
    attempt: int
    node: int | None
    rank: int | None


class _AttemptTail:
    """Reads one attempt's output. Either the index or the streams may be ahead of the other."""

    def __init__(self, record: Record, number: int) -> None:
        self._record, self.number = record, number
        self._at = {"index": 0, "stdout": 0, "stderr": 0}

    def _peek(self, name: str, most: int) -> bytes:
        return read_from(self._record.stream(self.number, name), self._at[name], most)

    def indexed(self, complete: bool) -> Iterator[Output]:
        """Yield the new pieces that the index lists. Unless `complete`, stop at a partial piece."""
        while lines := self._peek("index", _AT_ONCE).splitlines(keepends=True):
            ahead = {name: memoryview(b"") for name in _STREAMS.values()}
            for line in lines:
                if not (piece := _INDEX_LINE.fullmatch(line)):
                    if line is lines[0] or line.endswith(b"\n"):
                        return  # not whole yet, or damaged: what follows cannot be placed
                    break
                name, size = _STREAMS[piece[1]], int(piece[4])
                if len(ahead[name]) < size:
                    ahead[name] = memoryview(self._peek(name, min(max(size, _AT_ONCE), 1 << 28)))
                if len(ahead[name]) < size and not complete:
                    return
                data, ahead[name] = bytes(ahead[name][:size]), ahead[name][size:]
                self._at["index"] += len(line)
                self._at[name] += len(data)
                if data:
                    yield Output(name, data, self.number, int(piece[2]), int(piece[3]))

    def rest(self) -> Iterator[Output]:
        """Yield all that is left. Bytes that the index does not list have no node or rank."""
        yield from self.indexed(complete=True)
        for name in _STREAMS.values():
            while data := self._peek(name, _AT_ONCE):
                self._at[name] += len(data)
                yield Output(name, data, self.number, None, None)


class OutputTail:
    """Yields each piece of a job's output once, for all attempts or only for `attempt`."""

    def __init__(self, info: JobInfo, attempt: int | None = None) -> None:
        self._info, self._only = info, attempt
        self._tails: dict[int, _AttemptTail] = {}

    def more(self, last: bool = False) -> Iterator[Output]:
        """Yield what is new. With `last`, also yield the bytes that the index does not list."""
        attempts = self._info.attempts()
        for attempt in attempts:
            if self._only in (None, attempt.number):
                new = _AttemptTail(self._info.record, attempt.number)
                tail = self._tails.setdefault(attempt.number, new)
                over = last or attempt is not attempts[-1]
                yield from tail.rest() if over else tail.indexed(complete=False)


def _refuse_overwritten(info: JobInfo, attempt: Attempt) -> None:
    """Raise an error if the record's stdout has been changed since the job wrote it.

    A long stdout is stored once, as both the record's stdout and the job's `output` file. Other
    programs may write to that file.
    """
    path, linked = info.record.stream(attempt.number, "stdout"), attempt.last("stdout-linked")
    if linked and path.exists() and path.stat().st_size != linked["bytes"]:
        raise CondorMpiError(
            f"the stdout of job {info.id} was stored only as its `output` file, "
            "and that file has been changed since.",
            next_step=f"its stderr is in {info.record.stream(attempt.number, 'stderr')}.",
        )


def select_output(
    info: JobInfo, follow: bool, node: int | None, rank: int | None, attempt: int | None
) -> Iterator[Output]:
    tail, status = OutputTail(info, attempt), status_of(info)
    if status.ended and not info.attempts():
        started = info.get("JobStartDate")
        raise CondorMpiError(
            f"job {info.id} has no output to show: "
            + (f"its run record, {status.record}, cannot be read." if started else "it never ran.")
        )
    ranks = sum(each.ranks or 0 for each in status.nodes) or None
    attempts = status.attempt if status.ended or not follow else None
    for name, wanted, first, count in (
        ("node", node, 0, status.nodes_wanted),
        ("rank", rank, 0, ranks),
        ("attempt", attempt, 1, attempts),
    ):
        if wanted is not None and count and not first <= wanted < first + count:
            raise UsageError(
                f"job {info.id} has no {name} {wanted}; it has {count}, counted from {first}."
            )
    for each in info.attempts():
        if attempt in (None, each.number):
            _refuse_overwritten(info, each)
    for now in watch(info) if follow else [status]:
        for piece in tail.more(last=now.ended or not (follow or now.phase)):
            if node in (None, piece.node) and rank in (None, piece.rank):
                yield piece
    if follow and now.state == "held":
        final_code(now)
