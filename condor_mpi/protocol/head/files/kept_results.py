"""Find an earlier attempt's result in its kept copies, if the ledger has none, and record it."""

from __future__ import annotations

from collections.abc import Mapping

from condor_mpi.model.files.lines import Line, decode_lines
from condor_mpi.model.files.manifest import manifest_digest
from condor_mpi.model.files.paths import kept_path
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.head.files.returning import return_for_copies
from condor_mpi.protocol.tasks import Deadline, Task

Readers = Mapping[int, tuple[int, str]]  # by the node that made a copy: who reads it, and its path
_MOST_ATTEMPTS = 5  # each takes a search on all nodes


def find_copies(
    attempt: Attempt, number: int, deadline: Deadline
) -> Task[list[tuple[int, int, str]]]:
    """Return the maker, a reader and the path for each kept copy of that attempt."""
    round_ = attempt.nodes.ask_all(requests.FindKept(number), deadline)
    found = yield from attempt.drop_late_nodes(round_)
    return [(maker, reader, path) for reader in sorted(found) for maker, path in found[reader]]


def choose_readers(copies: list[tuple[int, int, str]]) -> Readers:
    readers: dict[int, tuple[int, str]] = {}
    for maker, reader, path in copies:
        if maker not in readers or maker == reader:
            readers[maker] = reader, path
    return readers


def record_kept_result(attempt: Attempt) -> Task[Line | None]:
    """Returns the result's `final` line, or None if no node can read one or it is not recorded."""
    deadline = attempt.for_delivery(0)
    for number in attempt.facts.ledger.may_have_finished[:_MOST_ATTEMPTS]:
        try:
            final = yield from _record_from(attempt, number, deadline)
            if final or attempt.outcome:
                return final
        except StoreError as error:
            if not attempt.outcome:
                runs_again(attempt, number, f"its result could not be recorded: {error}.")
            break
    return None


def runs_again(attempt: Attempt, number: int, why: str) -> None:
    text = f"attempt {number} had finished, but the program must run again: {why}"
    attempt.port.say(text)
    attempt.announce(text)


def _record_from(attempt: Attempt, number: int, deadline: Deadline) -> Task[Line | None]:
    ledger, nodes = attempt.facts.ledger, attempt.nodes
    copies = yield from find_copies(attempt, number, deadline)
    for path, node in {path: node for maker, node, path in copies[::-1] if not maker}.items():
        asked = {node: requests.SpoolKeptResult(number, path, ledger.key)}
        answers = yield from attempt.drop_late_nodes(nodes.ask(asked, deadline))
        for line in decode_lines(answers.get(node, b"")):
            if (line["attempt"], line["completions"]) == (number, ledger.completions):
                line["kept"].setdefault("0", f"{nodes.members[node].host}:{path}")
                if "unnamed" in line:
                    readers = choose_readers(copies)
                    yield from return_for_copies(attempt, line, nodes.members, readers)
                    if attempt.outcome:
                        return None
                    yield from _name_files(attempt, line, readers, deadline)
                return (yield from _record(attempt, line, deadline))
    if computed := ledger.cut_short(number):
        yield from return_for_copies(attempt, computed, [0])
    return None


def _name_files(attempt: Attempt, final: Line, readers: Readers, deadline: Deadline) -> Task[None]:
    """Write the manifest that the earlier attempt had not got to, and complete its `final` line."""
    from condor_mpi.protocol.head.files import planning

    def locate(node: int, source: str) -> tuple[int, str]:
        reader, copy = readers.get(node, (-1, ""))  # no node has that number
        return reader, kept_path(copy, source)

    number, store, waiting = final["attempt"], attempt.store, attempt.waiting_for
    listed = yield from attempt.on_access_point(
        lambda: store.load_unnamed(number), deadline, waiting, attempt.decided
    )
    if listed is None:
        raise StoreError("the list of files is not whole")
    origin = planning.Origin(**final.pop("unnamed"))
    plan = yield from planning.plan_output(attempt, origin, listed, True, deadline, locate)
    if attempt.outcome or plan.trouble:
        raise StoreError(f"the job's directory cannot be examined: {plan.trouble}")

    def save() -> str:
        store.save_manifest(number, entries := plan.entries)
        return manifest_digest(entries)

    final["digest"] = yield from attempt.on_access_point(save, deadline, waiting, attempt.decided)


def _record(attempt: Attempt, final: Line, deadline: Deadline) -> Task[Line]:
    def write() -> None:
        attempt.store.note("listed", attempt=final["attempt"])
        attempt.store.note(**final)

    yield from attempt.on_access_point(write, deadline, attempt.waiting_for, attempt.decided)
    return final
