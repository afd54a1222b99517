"""Tell each node which files the others have changed, and judge what cannot work on copies.

Without a shared directory, each node has its own copy of a file. A `Deed` reports one thing that a
node did to its copy. A *stale read* is a read of a copy that lacks what another node wrote.

A stale read is a warning in most jobs. In a job that uses MPI-IO it ends the job, because MPI-IO
promises that all ranks see one file.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from condor_mpi.model import copies
from condor_mpi.model.copies import Deed
from condor_mpi.model.errors import OUR_FAILURE, Problem
from condor_mpi.model.outcome import FAILED, FINISHED, Outcome
from condor_mpi.model.recent import Recent
from condor_mpi.model.values import shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.early_clash import EarlyClash
from condor_mpi.protocol.messages import FileNews
from condor_mpi.protocol.tasks import Task

_MOST_WARNINGS = 5
_SHARE = "run on one node, or in a directory that all nodes share (--shared-fs)."


class Copies:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._nodes = attempt, attempt.nodes
        self._changes: list[Deed] = []
        self._waiting: dict[int, int] = {}  # the number of each node's latest news
        self._mpi_io = self._over = self._fell_behind = False
        # The nodes that used each file through ompio (True) or a shared file pointer (False).
        self._users: Recent[tuple[bool, str], dict[int, str]] = Recent(copies.MOST_WATCHED)
        self._warned: set[str] = set()
        self._unsure_read = ""  # the message about a stale read that may have been a rank's
        self._failure: Outcome | None = None
        self._early_clash = EarlyClash(attempt)

    def receive(self, node: int, news: FileNews) -> None:
        self._mpi_io = self._mpi_io or news.mpi_io
        self._waiting[node] = news.number
        self._take(news.deeds)

    def _take(self, deeds: Sequence[Deed]) -> None:
        for deed in () if self._over else deeds:
            if deed.kind in copies.CHANGES:
                self._changes.append(deed)
                self._early_clash.note(deed)
            elif problem := self._judge(deed):
                self._fail(problem, deed.node)

    def _fail(self, problem: Problem, node: int | None) -> None:
        if not self._failure:
            text, step = problem
            self._failure = Outcome(FAILED, OUR_FAILURE, text, node, next_step=step)
            self._attempt.conclude(self._failure)

    def _end_at_a_clash(self) -> Task[None]:
        if (found := (yield from self._early_clash.find())) and not self._attempt.outcome:
            text = (
                f"nodes {some(found[1])} wrote different bytes to the same place in "
                f"{shown(found[0])}, so their copies cannot be merged."
            )
            step = f"in parallel HDF5, do not flush or reopen the file; or {_SHARE}"
            self._fail(Problem(text, step), None)

    def pass_on(self) -> Task[None]:
        """Keep forwarding each node's changes to all the nodes."""
        attempt, nodes, closely = self._attempt, self._nodes, False

        def ask(asked: dict[int, object]) -> Task[dict[int, Sequence[Deed]]]:
            return nodes.ask(asked, attempt.after(attempt.options.node_timeout)).wait()

        while True:
            yield lambda: self._waiting or self._changes
            if self._mpi_io and not closely:
                closely = True
                attempt.port.record("mpi-io")
                attempt.tasks.start(self._end_at_a_clash())
                made = yield from ask(dict.fromkeys(nodes.one_per_directory, requests.WatchMpiIo()))
                self._take([deed for deeds in made.values() for deed in deeds])
            waiting, self._waiting = self._waiting, {}
            for _ in "the news", "the replies":
                changes, self._changes = _without_repeats(copies.newest(self._changes)), []
                asked = dict.fromkeys(nodes.one_per_directory, requests.TakeInChanges(changes))
                replies = (yield from ask({**asked})) if changes else {}
                self._take([deed for deeds in replies.values() for deed in deeds])
            yield from ask({node: requests.NewsPassedOn(last) for node, last in waiting.items()})

    def _judge(self, deed: Deed) -> Problem | None:
        """Return the problem if this deed must end the job. A lesser one may print a warning."""
        here, file = self._nodes.name(deed.node), shown(deed.path)
        if deed.kind == copies.UNWATCHED:
            return Problem(
                f"the program uses MPI-IO, but {here} cannot watch its copies of the files.",
                f"ask the administrator to raise fs.inotify.max_user_instances, or {_SHARE}",
            )
        is_visited = self._attempt.tasks.clock.now() < self._attempt.visited_until.get(deed.node, 0)
        if is_visited and deed.kind in (copies.USED_PART, copies.READ_STALE):
            self._judge_read_by_either(deed)
            return None
        if deed.kind == copies.USED_PART:
            return Problem(
                f"{file} was read or renamed on {here}, where it lacks what "
                f"{self._nodes.name(deed.writer)} had written. Its parts are merged only when the "
                "job ends.",
                f"do that step after the job, and give each version its own name; or {_SHARE}",
            )
        if deed.kind == copies.FELL_BEHIND:
            if not self._fell_behind:
                self._fell_behind = True
                self._attempt.port.record("watch-behind", node=deed.node)
                self._attempt.port.say(
                    f"warning: files change too fast on {here} for it to follow them all. A rank "
                    "that reads what another node wrote may go unnoticed. "
                    f"If the program does that, {_SHARE}"
                )
            return None
        if deed.kind in (copies.READ_STALE, copies.RENAMED_STALE):
            text = (
                f"{here} {deed.kind} its own copy of {file}, which lacks what "
                f"{self._nodes.name(deed.writer)} had written to that file."
            )
            if self._mpi_io:
                return Problem(
                    f"{text} With no shared file system, MPI-IO can read back only what was "
                    "written collectively, and only with a collective read.",
                    f"use calls such as MPI_File_write_all and MPI_File_read_all, or {_SHARE}",
                )
            self._warn_once(deed, f"{text} If that matters, {_SHARE}")
            return None
        ompio = deed.kind in (copies.OMPIO_FIRST, copies.OMPIO_OTHER)
        users = self._users[ompio, deed.path] = self._users.get((ompio, deed.path), {})
        if users.get(deed.node) != copies.OMPIO_OTHER:
            users[deed.node] = deed.kind
        if ompio and len(users) > 1 and copies.OMPIO_OTHER in users.values():
            return Problem(
                f"ranks on several nodes opened {file} through ompio. That form of Open MPI's "
                "MPI-IO needs a shared file system.",
                f"let Open MPI use ROMIO if it has that, or use another MPI, or {_SHARE}",
            )
        if not ompio and (len(users) > 1 or (self._mpi_io and deed.kind == copies.APPENDED)):
            return Problem(
                f"the program used MPI-IO's shared file pointer, or MPI_MODE_APPEND, on {file}. "
                "That needs a shared file system.",
                f"give each rank its offset, as with MPI_File_write_at_all, or {_SHARE}",
            )
        return None

    def _judge_read_by_either(self, deed: Deed) -> None:
        """Handle a stale read on a node where the owner is running `exec` or `shell`.

        Linux does not say whether a rank or that command read the file, and a look at a job must
        not end it. So if a rank's read would have ended the job, the job runs on and fails at its
        end.
        """
        attempt = self._attempt
        text = (
            f"{shown(deed.path)} was read on {self._nodes.name(deed.node)}, where it lacks what "
            f"{self._nodes.name(deed.writer)} had written. That does no harm if it was your `exec` "
            "or `shell`. If it was a rank, the results may be wrong."
        )
        if not (self._mpi_io or deed.kind == copies.USED_PART):
            self._warn_once(deed, text)
        elif not self._unsure_read:
            self._unsure_read = text
            attempt.port.say(f"warning: {text} The job goes on, but it will end with 125.")
            note = partial(attempt.store.note, "unsure-read", attempt=attempt.number, text=text)
            attempt.in_background("note a read of an outdated copy", note)

    def _fail_for_unsure_read(self) -> None:
        """Fail the job for such a read, in this attempt or in one whose checkpoint it continues."""
        attempt, lines = self._attempt, self._attempt.facts.ledger.all("unsure-read")
        earlier = (line["text"] for line in lines if line["attempt"] >= attempt.since)
        if text := self._unsure_read or next(earlier, ""):
            step = f"if it was your command, use the output as it is. Otherwise {_SHARE}"
            self._fail(Problem(text, step), None)

    def _warn_once(self, deed: Deed, text: str) -> None:
        if deed.path not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(deed.path)
            self._attempt.port.record("stale-read", path=deed.path, node=deed.node)
            self._attempt.port.say(f"warning: {text}")

    def settle(self) -> list[str]:
        """Once no rank is left, make a failure from the copies the outcome, if there was one.

        A stale read explains more than the exit code that it led to. Returns what must be said
        besides the outcome.
        """
        outcome, had_failed = self._attempt.outcome, self._failure
        if outcome and outcome.final:
            self._fail_for_unsure_read()
        self._over, failure = True, self._failure
        if not failure or not outcome or outcome is failure:
            return []
        if had_failed and outcome.kind not in (FINISHED, FAILED):
            return [str(failure.problem)]
        message = f"{failure.message}\nAfter it: {outcome.message}" if outcome.message else ""
        self._attempt.outcome = failure._replace(message=message or failure.message)
        return []


def _without_repeats(changes: Sequence[Deed]) -> list[Deed]:
    """Keep each change from at most two nodes. Every node then still hears of one other."""
    kept: dict[Deed, list[Deed]] = {}
    for deed in changes:
        same = kept.pop(key := deed._replace(node=0), [])
        kept[key] = same if deed in same else [*same[-1:], deed]
    return [deed for same in kept.values() for deed in same]
