"""Stay with a job until it ends: its output as it comes, and on a terminal its progress."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from condor_mpi.access.follow.early_release import REMOVAL_REASON
from condor_mpi.access.follow.logs import Output
from condor_mpi.access.follow.record import Record
from condor_mpi.access.follow.status import Status, describe
from condor_mpi.access.follow.watching import final_code
from condor_mpi.access.job import Job
from condor_mpi.cli.display.text import decorated, note, printable

_BAR = 20


def was_restarted(job: Job, earlier: int, later: int) -> bool:
    """Each call of the wrapper from a script is an attempt too, but within one start."""
    tokens = {attempt.number: attempt.token for attempt in Record(job.record).attempts()}
    return not tokens.get(later) or tokens.get(earlier) != tokens[later]


def follow(job: Job, *, output: bool = True) -> int:
    """Returns the job's exit code, or 130 after Ctrl-C, which leaves the job running."""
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
        return 128 + signal.SIGINT
    code = final_code(status)
    if status.state == "removed":
        cause = f" {REMOVAL_REASON}" if status.reason == REMOVAL_REASON else ""
        line.note(f"job {job.id} was removed{cause}.")
    elif code and not (output and status.reason):  # else the job's own stderr has said why
        reason = f": {status.reason}" if status.reason else f"; see `condor-mpi why {job.id}`."
        line.note(f"job {job.id} ended with {code}{reason}")
    return code


def write_output(piece: Output) -> None:
    stream = getattr(sys, piece.stream).buffer
    stream.write(piece.data)
    stream.flush()


class _ProgressLine:
    """The terminal's last line. The job's bytes pass unchanged, which rich's `Live` cannot do."""

    def __init__(self, output: bool) -> None:
        # What is piped to `tee` or `less` reaches the terminal when we do not expect it.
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
        if not self.animated or self._mid_line:
            return
        now, bar = time.time(), ""
        if status.delivery and status.delivery.bytes_total > 0:
            done = min(_BAR, _BAR * status.delivery.bytes_sent // status.delivery.bytes_total)
            bar = "  " + (self._bar[0] * done).ljust(_BAR, self._bar[1])
        minutes, seconds = divmod(int(now - (status.since or now)), 60)
        elapsed = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        text = " ".join(printable(f"job {status.job}: {describe(status)}").split())
        columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        text = f"{text}  {elapsed}{bar}"[: max(0, columns - 3)]
        frame = self._frames[int(now * 10) % len(self._frames)]
        self._shown = True
        print(f"\r\x1b[36m{frame}\x1b[0m {text}\x1b[K", end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._shown:
            self._shown = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
