"""After a restart, hand over a finished attempt's result instead of computing it again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from condor_mpi.model.errors import CondorMpiError, Problem
from condor_mpi.model.files.commit_rules import Plan
from condor_mpi.model.files.lines import Line
from condor_mpi.model.files.manifest import FILE, Entry, manifest_digest
from condor_mpi.model.files.paths import kept_path
from condor_mpi.model.outcome import Outcome
from condor_mpi.model.values import shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.head.files.delivery import Delivery
from condor_mpi.protocol.head.files.kept_results import choose_readers, find_copies, runs_again
from condor_mpi.protocol.head.files.returning import return_for_copies
from condor_mpi.protocol.ports import Store
from condor_mpi.protocol.tasks import Deadline, Task


class _Incomplete(CondorMpiError):
    """The earlier result is not all there. The message says what is missing."""


def redeliver(attempt: Attempt, final: Line) -> Task[Delivery | None]:
    """Deliver the result that the ledger's `final` line describes.

    Returns None if that cannot be done. The program then runs again, unless the attempt has ended.
    """
    number, store = final["attempt"], attempt.store
    delivery = Delivery(attempt, final["ran_for"])

    staged = [line for line in attempt.facts.ledger.all("staged") if line["attempt"] == number]

    def take_stock() -> tuple[Sequence[Entry], list[Entry]]:
        entries, digests = store.load_manifest(number), [line["digest"] for line in staged]
        if entries is None or manifest_digest(entries) not in (final["digest"], *digests):
            raise _Incomplete("its list of files is gone from the run record")
        if not store.mend_streams(number, final["streams"]):
            raise _Incomplete("its stdout or stderr is not whole in the run record")
        return _what_is_owed(store, number, entries, committing=bool(staged))

    try:
        entries, owed = yield from attempt.on_access_point(
            take_stock, delivery.deadline, attempt.waiting_for, attempt.decided
        )
        shares = yield from _find_kept(attempt, final, owed, delivery.deadline)
    except (_Incomplete, StoreError) as missing:
        kept = f"\nKept copies of its output: {some(final['kept'].values(), 64)}" * bool(
            final["kept"]
        )
        if any(line["inputs"] for line in staged):
            text = (
                f"attempt {number} had finished, but its result cannot be confirmed: {missing}.\n"
                f"The program is not run again, as its output has replaced inputs.{kept}"
            )
            step = f"`condor-mpi recover {attempt.facts.paths.job}` places what is still staged."
            attempt.refuse(CondorMpiError(text, next_step=step))
        elif not attempt.outcome:
            runs_again(attempt, number, f"{missing}.{kept}")
        return None
    if attempt.outcome:
        return None

    attempt.conclude(Outcome(**final["outcome"]))
    attempt.port.record("resumed", computed_in=number)
    attempt.enter("delivering")
    attempt.announce(f"attempt {number} had finished, so the program is not run again.")
    delivery.be_patient()
    delivery.complaints += map(Problem, final["complaints"])
    delivery.complaints += map(Problem, {text: 0 for line in staged for text in line["complaints"]})
    try:
        replay = partial(store.replay, number, final["streams"])
        yield from attempt.on_access_point(replay, delivery.deadline, attempt.waiting_for)
    except StoreError:
        where = attempt.facts.paths.stream(number, "stdout")
        delivery.complain(f"the program's output could not be repeated; see {where}.")
    attempt.port.say(f"the job was restarted; this is the result of attempt {number}.")
    plan = Plan(number, entries, True, attempt.options.overwrite)
    yield from delivery.send(plan, shares, list(final["kept"].values()))
    return delivery


def _what_is_owed(
    store: Store, number: int, entries: Sequence[Entry], committing: bool
) -> tuple[Sequence[Entry], list[Entry]]:
    """Returns the entries, each with its place for staging, and those that have not arrived."""
    if not entries:
        return entries, []
    directory = store.directory
    directory.tidy(entries)
    if not any(entry.staged for entry in entries):  # a manifest of format 1 has no staged paths
        entries, committing = directory.choose_staging(number, entries, True), True
    there = {entry.name for entry in directory.still_staged(entries)}
    owed = [entry for entry in entries if entry.staged and entry.name not in there]
    if committing:  # before a commit, a file with the same size and time is an older one
        there.update(entry.name for entry in directory.delivered(owed))
    return entries, [entry for entry in owed if entry.name not in there]


def _find_kept(
    attempt: Attempt, final: Line, owed: Sequence[Entry], deadline: Deadline
) -> Task[dict[int, list[Entry]]]:
    """Assign each file that has not arrived to a node that can read an unchanged kept copy."""
    shares = {0: [entry for entry in owed if entry.kind != FILE or not entry.size]}
    files = [entry for entry in owed if entry.kind == FILE and entry.size]
    if not files:
        return shares
    readers = choose_readers((yield from find_copies(attempt, final["attempt"], deadline)))
    yield from return_for_copies(attempt, final, {entry.node for entry in files}, readers)
    kept: dict[int, list[Entry]] = {}
    for entry in files:
        if entry.node in readers:
            reader, path = readers[entry.node]
            kept.setdefault(reader, []).append(entry._replace(source=kept_path(path, entry.source)))
    checks = {n: requests.ListFiles([e.source for e in s], False) for n, s in kept.items()}
    checked = yield from attempt.drop_late_nodes(attempt.nodes.ask(checks, deadline))
    true: set[str] = set()
    for reader, share in kept.items():
        seen = {copy.source: (copy.size, copy.mtime) for copy in checked.get(reader, ())}
        true.update(e.name for e in share if seen.get(e.source) == (e.size, e.mtime))
        shares.setdefault(reader, []).extend(share)
    if lacking := [shown(entry.name) for entry in files if entry.name not in true]:
        raise _Incomplete(
            f"not on the access point, nor in a kept copy that its nodes can read: {some(lacking)}"
        )
    return shares
