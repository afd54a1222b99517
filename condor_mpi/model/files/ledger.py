"""The *ledger*: what a job's earlier attempts have noted, and what that means for this one.

It is a file in the spool, the job's private folder that outlives a restart. Each line is one event.
These are the events, with their main fields:

started     attempt, completions, key
inputs      attempt, completions, digest   what the attempt's nodes were sent
checkpoint  attempt, number, digest, since   `since` is the first attempt that led to it
armed       attempt, requeue             a sudden end requeues the job, for its checkpoint
used        attempt, usage               what the attempt has used so far
unsure-read attempt, text                a rank or the owner has read an outdated copy
computed    attempt, ran_for, kept       a group's program has ended; `kept` has node 0's host
listed      attempt                      its manifest may exist, and files may have arrived
final       attempt, completions, outcome, digest, streams, ran_for, kept, slots   the job's result
staged      attempt, digest, complaints, inputs   all output is staged, and may be committed
returned    attempt                      it gave up its slots, for the hosts of an earlier one
stopped     attempt                      a signal stopped the attempt
ended       attempt, requeue             the attempt reached its end
"""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.model.files.lines import Line
from condor_mpi.model.tuples import NamedTuple


class Ledger(NamedTuple):
    lines: Sequence[Line]
    completions: int  # how often the batch system has seen this job end
    key: str = ""  # signs a result in node 0's kept copy; the same in all attempts

    def all(self, event: str) -> list[Line]:
        return [line for line in self.lines if line["event"] == event]

    @property
    def attempt(self) -> int:
        """The number of the attempt that is starting, from 1."""
        return max((int(line["attempt"]) for line in self.all("started")), default=0) + 1

    @property
    def final(self) -> Line | None:
        """The `final` line of a result that the batch system has not yet seen the job end with."""
        finals = [line for line in self.all("final") if line["completions"] == self.completions]
        return finals[-1] if finals else None

    @property
    def may_have_finished(self) -> list[int]:
        """The attempts whose result may be in kept copies alone, the newest first.

        The result of an attempt no longer counts once a later one has delivered or saved files.
        """
        last = max(
            (n["attempt"] for n in (*self.all("listed"), *self.all("checkpoint"))), default=0
        )
        starts = {line["attempt"]: line["completions"] for line in self.all("started")}
        return [n for n in sorted(starts)[::-1] if n >= last and starts[n] == self.completions]

    def cut_short(self, attempt: int) -> Line | None:
        """That attempt's `computed` line, unless the attempt went on to its end."""
        own = {line["event"]: line for line in self.lines if line.get("attempt") == attempt}
        return None if "ended" in own else own.get("computed")

    @property
    def fruitless(self) -> int:
        """How many attempts were restarted with no recorded stop, return or new checkpoint.

        An attempt with which the batch system saw the job end counts only if it asked for a
        requeue.
        """
        excuses = "stopped", "returned", "checkpoint"
        fruitful = {line["attempt"] for event in excuses for line in self.all(event)}
        wishes = (*self.all("armed"), *self.all("ended"))
        requeued = {line["attempt"]: line["requeue"] for line in wishes}
        starts = list({line["attempt"]: line for line in self.all("started")}.values())
        after = [line["completions"] for line in starts[1:]] + [self.completions]
        return sum(
            line["attempt"] not in fruitful
            and (requeued.get(line["attempt"]) or completions == line["completions"])
            for line, completions in zip(starts, after)
        )
