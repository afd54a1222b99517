"""Find out while the program runs that the nodes' parts of a file will not merge.

Delivery would find it too, but perhaps days later. Only the start of a file is compared. That is
where formats such as HDF5 keep the bytes that different ranks rewrite in turn.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from condor_mpi.model import copies
from condor_mpi.model.copies import Deed
from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.model.files.merge_rules import Overlay
from condor_mpi.model.recent import Recent
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Task, never

_MOST_FILES, _EVERY, _NODES_A_SECOND = 4, 2.0, 10


def starts_clash(starts: Sequence[requests.FileStart]) -> bool:
    """Whether the nodes' starts of one file conflict, by the rules of the merge.

    Those rules take text for separate logs, and a part's last byte for written. The last byte of a
    start may lie in a hole, so each part is given a size of one byte more.
    """
    size = copies.START_SIZE + 1
    parts = [Entry("", "", FILE, size, 0, 0, 0, joined=one.joined) for one in starts]
    overlay = Overlay(parts)
    overlay.add(0, copies.START_SIZE, b"", (one.data for one in starts))
    return overlay.clash and overlay.joined_data


class EarlyClash:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        # The files that a node last wrote a part of, and whether each clashed at the last look.
        self._files: Recent[str, bool] = Recent(_MOST_FILES)

    def note(self, deed: Deed) -> None:
        if deed.kind == copies.WROTE_PART:
            self._files[deed.path] = self._files.get(deed.path, False)
        elif deed.kind == copies.REMOVED or deed.kind in copies.CLEARING:
            self._files.pop(deed.path, None)

    def find(self) -> Task[tuple[str, list[int]] | None]:
        """Wait for a clash, and return the file and its writers. None if the attempt ends first.

        A clash must be seen twice in a row, since the nodes do not all read at the same moment.
        """
        attempt = self._attempt
        while (yield from attempt.while_undecided(lambda: self._files)):
            nodes = attempt.nodes.one_per_directory
            yield from attempt.while_undecided(never, max(_EVERY, len(nodes) / _NODES_A_SECOND))
            if attempt.outcome:
                break
            asked = dict.fromkeys(nodes, requests.ReadStarts(paths := list(self._files)))
            round_ = attempt.nodes.ask(asked, attempt.after(attempt.options.node_timeout))
            answers: dict[int, Mapping[str, requests.FileStart]] = yield from round_.wait()
            for path in filter(self._files.__contains__, paths):
                writers = sorted(node for node, starts in answers.items() if path in starts)
                clash = starts_clash([answers[node][path] for node in writers])
                if clash and self._files[path]:
                    return path, writers
                self._files[path] = clash
        return None
