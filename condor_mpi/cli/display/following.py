"""Wait for a job or an array, and show its output as it comes and its progress on a terminal."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from condor_mpi.access.follow.logs import Output
from condor_mpi.access.follow.record import Record
from condor_mpi.access.follow.removals import BY_HTCONDOR
from condor_mpi.access.follow.status import Status
from condor_mpi.access.follow.watching import final_code
from condor_mpi.access.follow.wording import describe
from condor_mpi.access.job import Job
from condor_mpi.access.study.array import Array
from condor_mpi.access.study.array import final_code as array_code
from condor_mpi.access.study.attributes import NEVER_RAN
from condor_mpi.cli.display import arrays
from condor_mpi.cli.display.text import decorated, note, printable

_BAR = 20


def was_restarted(job: Job, earlier: int, later: int) -> bool:
    """Whether HTCondor restarted the job between these two attempts.

    A script may call the wrapper several times within one start, and each call is an attempt too.
    """
    tokens = {attempt.number: attempt.token for attempt in Record(job.record).attempts()}
    return not tokens.get(later) or tokens.get(earlier) != tokens[later]


class Detached(Exception):
    """The user has pressed Ctrl-C, which leaves the job running."""


def follow(job: Job | Array, *, output: bool = True) -> int:
    """Wait for the job, and return its exit code, or 130 after Ctrl-C."""
    try:
        return wait_for(job, output)
    except Detached:
        return 128 + signal.SIGINT


def wait_for(job: Job | Array, output: bool) -> int:
    return _wait_for_job(job, output) if isinstance(job, Job) else _wait_for_array(job)


def _wait_for_array(array: Array) -> int:
    line = _ProgressLine(output=False)
    try:
        for status in array.watch():
            line.show_text(f"array {array.id} has {arrays.summary(status)}")
    except KeyboardInterrupt:
        line.note(f"detached; array {array.id} goes on. `condor-mpi rm {array.id}` removes it.")
        raise Detached from None
    line.erase()
    if code := array_code(status):
        reason = f" Tasks were cancelled: {status.reason}." * bool(status.reason)
        line.note(f"array {array.id} has {arrays.summary(status)}.{reason}")
        line.note(arrays.next_step(status))
    return code


def _wait_for_job(job: Job, output: bool) -> int:
    line, attempt, held_up = _ProgressLine(output), 0, None
    try:
        try:
            for status, pieces in job.watch():
                if output:
                    line.write_above(pieces)
                if status.attempt > attempt > 0 and was_restarted(job, attempt, status.attempt):
                    line.note(f"job {job.id} was restarted; `condor-mpi why {job.id}` says why.")
                attempt = max(attempt, status.attempt)
                trouble = status.delivery and status.delivery.waiting_for
                if trouble and trouble != held_up and not line.animated:
                    line.note(f"job {job.id} is waiting to deliver its output: {trouble}")
                held_up = trouble
                line.show(status)
        finally:
            line.erase()
    except KeyboardInterrupt:
        line.note(
            f"detached; job {job.id} goes on.\n"
            f"  Follow it:  condor-mpi logs -f {job.id}\n"
            f"  Remove it:  condor-mpi rm {job.id}"
        )
        raise Detached from None
    code = final_code(status)
    if status.state == "removed":
        cause = f" {status.reason}" if _is_news(status.reason or "") else ""
        line.note(f"job {job.id} was removed{cause}.")
    elif code and not (output and status.reason):  # else the job's own stderr has said why
        reason = f": {status.reason}" if status.reason else f"; see `condor-mpi why {job.id}`."
        line.note(f"job {job.id} ended with {code}{reason}")
    return code


def _is_news(removal_reason: str) -> bool:
    """Whether the job was removed for a reason that the user cannot know yet."""
    return removal_reason.startswith((BY_HTCONDOR, NEVER_RAN))


def write_output(piece: Output) -> None:
    stream = getattr(sys, piece.stream).buffer
    stream.write(piece.data)
    stream.flush()


class _ProgressLine:
    """Shows progress on the terminal's last line, below the job's output.

    That output must pass unchanged, so rich's `Live` cannot be used.
    """

    def __init__(self, output: bool) -> None:
        # Output piped to `tee` or `less` reaches the terminal at any moment, so draw no line then.
        self.animated = decorated(sys.stderr) and not (output and Path("/dev/stdout").is_fifo())
        unicode = sys.stderr.encoding.lower().startswith("utf")
        self._frames, self._bar = ("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏", "━─") if unicode else ("|/-\\", "#-")
        self._shown = self._mid_line = False

    def write_above(self, pieces: Iterable[Output]) -> None:
        for piece in pieces:
            self.erase()
            write_output(piece)
            if getattr(sys, piece.stream).isatty():
                self._mid_line = not piece.data.endswith(b"\n")

    def note(self, text: str) -> None:
        self.erase()
        sys.stderr.write("\n" * self._mid_line)
        self._mid_line = False
        note(printable(text))

    def show(self, status: Status) -> None:
        now, bar = time.time(), ""
        if status.delivery and status.delivery.bytes_total > 0:
            done = min(_BAR, _BAR * status.delivery.bytes_sent // status.delivery.bytes_total)
            bar = "  " + (self._bar[0] * done).ljust(_BAR, self._bar[1])
        minutes, seconds = divmod(int(now - (status.since or now)), 60)
        elapsed = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        text = " ".join(printable(f"job {status.job}: {describe(status)}").split())
        self.show_text(f"{text}  {elapsed}{bar}")

    def show_text(self, text: str) -> None:
        if not self.animated or self._mid_line:
            return
        text = text[: max(0, (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 3)]
        frame = self._frames[int(time.time() * 10) % len(self._frames)]
        self._shown = True
        print(f"\r\x1b[36m{frame}\x1b[0m {text}\x1b[K", end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._shown:
            self._shown = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
