"""Give a running job a command, and wait for node 0's reply.

Commands and replies are lines in two files of the job's *spool*, which is its private folder on the
access point. The spool also has the *ledger*, in which node 0 notes each attempt's start and end.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

from condor_mpi.access.errors import CommandError, ScheddError
from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.record import LineTail
from condor_mpi.access.follow.status import state_of
from condor_mpi.access.htcondor import schedd
from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.files.lines import Line, encode_line
from condor_mpi.model.files.paths import SpoolPaths
from condor_mpi.model.values import format_duration

PATIENCE = 20.0  # node 0 gives up on a silent node sooner, so its reply can name that node
_POLL, _CHECK_EVERY = 0.03, 2.0
_NOT_RUNNING = {
    schedd.IDLE: "is waiting in the queue, where `condor-mpi rm` can reach it",
    schedd.HELD: "is held",
    schedd.SUSPENDED: "was suspended by HTCondor, which `condor_continue` undoes",
    schedd.REMOVED: "was removed",
    schedd.COMPLETED: "has ended",
}


class NoAnswer(CommandError):
    pass


def new_id() -> str:
    return os.urandom(6).hex()


def live_attempt(info: JobInfo) -> tuple[SpoolPaths, int]:
    """Return the spool and the number of the attempt that takes commands.

    Raises `CommandError` if there is none. This goes by the ad in `info`, and does not refresh it.
    """
    job, spool = f"job {info.id}", info.spool()
    is_idle = (info.group or info.waits_for) and state_of(info) == "idle"
    if state := _NOT_RUNNING.get(schedd.IDLE if is_idle else info.get("JobStatus")):
        raise CommandError(f"{job} is not running: it {state}.")
    try:
        # Even root is refused, as the job could not read a command file that root had made.
        if spool and os.stat(spool.folder).st_uid != os.geteuid():
            raise PermissionError
        ledger = LineTail(Path(spool.ledger)).more() if spool else []
    except PermissionError:
        raise CommandError(f"{job} is not yours; only its owner can give it commands.") from None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        ledger = []
    turns = [line for line in ledger if line["event"] in ("started", "ended")]
    last_token = next((line["token"] for line in reversed(turns) if "token" in line), None)
    if info.queued and last_token != str(info.get("JobCurrentStartDate")):
        raise CommandError(
            f"{job} is not running yet: node 0 has not checked in. It may be fetching its input, "
            "or its executable is not a condor-mpi wrapper."
        )
    if not spool or not turns or turns[-1]["event"] == "ended":
        raise CommandError(f"{job} is not running: it has ended.")
    return spool, turns[-1]["attempt"]


def command(
    info: JobInfo, event: str, patience: float | None = PATIENCE, id_: str = "", **fields: object
) -> Line:
    """Send a command and return its reply. If we stop waiting, the command is withdrawn.

    `patience` is in seconds. With None, we wait for as long as node 0 still answers pings.
    """
    spool, attempt = live = live_attempt(info)
    id_, replies = id_ or new_id(), Path(spool.replies(attempt))
    tail = LineTail(replies, replies.stat().st_size if replies.exists() else 0)
    _append(spool.commands(attempt), encode_line(event, id=id_, **fields))
    began = checked = time.monotonic()
    ended = None
    try:
        while not (reply := next((line for line in tail.more() if line.get("id") == id_), None)):
            if ended:
                raise ended
            if patience is None and time.monotonic() - began > PATIENCE:
                command(info, "usage", ping=True)
                began = time.monotonic()
            if patience is not None and time.monotonic() - began > patience:
                raise NoAnswer(
                    f"job {info.id} did not answer within {format_duration(patience)}, so a "
                    "node is frozen or cut off. The command is withdrawn, unless it had begun.",
                    next_step="try again.",
                )
            time.sleep(_POLL)
            if time.monotonic() - checked > _CHECK_EVERY:
                ended, checked = gone(info, live), time.monotonic()
    except BaseException:
        if os.path.isdir(spool.folder):
            _append(spool.commands(attempt), encode_line("withdraw", id=id_))
        raise
    if not reply.get("ok"):
        error = str(reply.get("error")).rstrip(".")
        raise CommandError(f"job {info.id} says: {error}.", reply.get("exit_code", OUR_FAILURE))
    return reply


def gone(info: JobInfo, live: tuple[SpoolPaths, int]) -> CommandError | None:
    """The error to raise if the attempt `live` has stopped taking commands, and else None."""
    with suppress(ScheddError):
        info.refresh()
    try:
        if live_attempt(info) == live:
            return None
    except CommandError as error:
        return error
    return CommandError(f"job {info.id} was restarted before it had confirmed the command.")


def _append(path: str, line: bytes) -> None:
    """Append a line in one write, so that two commands cannot mix.

    The newline in front ends an earlier line that a full disk may have cut short.
    """
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(b"\n" + line)
