"""After a restart, hand over a finished attempt's result instead of computing it again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from condor_mpi.model.errors import CondorMpiError, Problem
from condor_mpi.model.files.lines import Line
from condor_mpi.model.files.manifest import FILE, LINK, Entry, manifest_digest
from condor_mpi.model.files.paths import kept_path
from condor_mpi.model.outcome import Outcome
from condor_mpi.model.values import shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.head.files.delivery import Delivery
from condor_mpi.protocol.tasks import Deadline, Task


class _Incomplete(CondorMpiError):
    """Says what is missing."""


def redeliver(attempt: Attempt, final: Line) -> Task[Delivery | None]:
    """Returns None, having said why, if the program must run again."""
    number, store = final["attempt"], attempt.store
    delivery = Delivery(attempt, final["ran_for"])

    def take_stock() -> tuple[Sequence[Entry], list[Entry]]:
        entries = store.load_manifest(number)
        if entries is None or manifest_digest(entries) != final["digest"]:
            raise _Incomplete("its list of files is gone from the run record")
        store.remove_partials(entries)
        if not store.mend_streams(number, final["streams"]):
            raise _Incomplete("its stdout or stderr is not whole in the run record")
        # A link of that name may be an older one, and costs nothing to send again.
        there = set(store.delivered([entry for entry in entries if entry.kind != LINK]))
        return entries, [entry for entry in entries if entry not in there]

    try:
        entries, owed = yield from attempt.on_access_point(
            take_stock, delivery.deadline, attempt.waiting_for, attempt.decided
        )
        shares = yield from _find_kept(attempt, number, owed, delivery.deadline)
    except (_Incomplete, StoreError) as missing:
        if not attempt.outcome:
            text = f"attempt {number} had finished, but the program must run again: {missing}."
            if final["kept"]:
                text += f"\nKept copies of its output: {some(final['kept'].values(), 64)}"
            attempt.port.say(text)
            attempt.announce(text)
        return None
    if attempt.outcome:
        return None

    attempt.conclude(Outcome(**final["outcome"]))
    attempt.port.record("resumed", computed_in=number)
    attempt.enter("delivering")
    attempt.announce(f"attempt {number} had finished, so the program is not run again.")
    delivery.be_patient()
    delivery.complaints += map(Problem, final["complaints"])
    try:
        replay = partial(store.replay, number, final["streams"])
        yield from attempt.on_access_point(replay, delivery.deadline, attempt.waiting_for)
    except StoreError:
        where = attempt.facts.paths.stream(number, "stdout")
        delivery.complain(f"the program's output could not be repeated; see {where}.")
    attempt.port.say(f"the job was restarted; this is the result of attempt {number}.")
    yield from delivery.send(entries, shares, number, list(final["kept"].values()))
    return delivery


def _find_kept(
    attempt: Attempt, number: int, owed: Sequence[Entry], deadline: Deadline
) -> Task[dict[int, list[Entry]]]:
    """Share out what is owed among the nodes that can read a true copy of it."""
    shares = {0: [entry for entry in owed if entry.kind != FILE or not entry.size]}
    files = [entry for entry in owed if entry.kind == FILE and entry.size]
    if not files:
        return shares
    readers: dict[int, tuple[int, str]] = {}  # by the node that made the copy
    found = yield from attempt.drop_late_nodes(
        attempt.nodes.ask_all(requests.FindKept(number), deadline)
    )
    for reader, copies in sorted(found.items()):
        for maker, path in copies:
            if maker not in readers or maker == reader:
                readers[maker] = reader, path
    kept: dict[int, list[Entry]] = {}
    for entry in files:
        if entry.node in readers:
            reader, path = readers[entry.node]
            kept.setdefault(reader, []).append(entry._replace(source=kept_path(path, entry.source)))
    checks = {n: requests.Checksum([e.source for e in share]) for n, share in kept.items()}
    checked = yield from attempt.drop_late_nodes(attempt.nodes.ask(checks, deadline))
    true: set[str] = set()
    for reader, share in kept.items():
        sums = checked.get(reader, {})
        true.update(entry.name for entry in share if sums.get(entry.source) == entry.sha256)
        shares.setdefault(reader, []).extend(share)
    if lacking := [shown(entry.name) for entry in files if entry.name not in true]:
        raise _Incomplete(
            f"not at home, nor in a kept copy that its nodes can read: {some(lacking)}"
        )
    return shares
