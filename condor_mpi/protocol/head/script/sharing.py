"""Copy files between node 0, where a script runs, and the other nodes.

A node's *news* are the files that are new or changed there since the last copy.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from condor_mpi.model.copies import HAS_PART, MAY_USE_PART, MOST_WATCHED, Deed
from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.model.files import globs, naming
from condor_mpi.model.files.entries import by_node
from condor_mpi.model.files.manifest import FILE, FOLDER, GONE, Entry, OutputRules
from condor_mpi.model.hints import Any
from condor_mpi.model.values import shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.files.transfers import transfer
from condor_mpi.protocol.tasks import Task

# A short file has no holes. This many zeros at its start show that it was written at an offset.
_ZEROS = 16
_TRIES = 5  # a launch that still runs may remove or shorten a file that has been listed


class Sharing:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._nodes = attempt, attempt.nodes
        self._copies = 0
        self._passing_on = False
        self._reported: set[str] = set()
        # Files that several nodes have written at offsets, while node 0 watches for uses of them.
        self._in_parts: dict[str, int] = {}  # by path: one other node that has a part

    def broadcast(self, paths: Sequence[str]) -> Task[None]:
        entries = (yield from self._ask({0: requests.ListToShare(paths, False)}))[0]
        found = {entry.source for entry in entries} | {"."}
        if missing := [shown(path) for path in paths if path not in found]:
            raise UsageError(f"there is no {some(missing)} on node 0.")
        yield from self._copy(0, entries, self._nodes.one_per_directory[1:])

    def gather(self, paths: Sequence[str]) -> Task[list[str]]:
        """Copy to node 0 what is new under these paths since the last copy. Returns warnings."""
        nodes = self._nodes.one_per_directory
        listed = yield from self._ask(dict.fromkeys(nodes, requests.ListToShare(paths, True)))
        entries = [entry for share in listed.values() for entry in share]
        unread = by_node(naming.need_checksums(entries, OutputRules(), {}))
        asked = {n: requests.Checksum([e.source for e in share]) for n, share in unread.items()}
        sums = yield from self._ask(asked)
        entries = [e._replace(sha256=sums.get(e.node, {}).get(e.source, "")) for e in entries]
        named = naming.assign_names(entries, OutputRules(), {})
        for node, share in by_node(named.entries).items():
            if node:
                yield from self._copy(node, share, [0])
        yield from self._ask(
            {n: requests.NoteShared([e.source for e in listed[n]]) for n in nodes if n}
        )
        rivals = [
            naming.renamed(e.shares, e) for e in named.entries if e.shares not in ("", e.name)
        ]
        return [*named.warnings, *rivals, *(yield from self._unmatched(paths, entries, nodes))]

    def _unmatched(
        self, paths: Sequence[str], new: Sequence[Entry], nodes: Sequence[int]
    ) -> Task[list[str]]:
        """Return warnings for the paths that no node has. Unchanged paths get none."""

        def without(entries: Sequence[Entry]) -> list[str]:
            return [
                p for p in paths if not any(globs.matches(e.source, [f"./{p}"]) for e in entries)
            ]

        if not (paths := without(new)):
            return []
        listed = yield from self._ask(dict.fromkeys(nodes, requests.ListToShare(paths, False)))
        missing = without([entry for share in listed.values() for entry in share])
        return [f"warning: no node has {shown(path)}." for path in missing]

    def send_news(self, nodes: Sequence[int]) -> Task[None]:
        """Before a launch, bring these nodes what is new on node 0."""
        yield from self._pass_on_news(nodes, to_node_0=False)
        guarded, self._in_parts = self._in_parts, {}
        if deeds := [Deed(MAY_USE_PART, path, node) for path, node in guarded.items()]:
            yield from self._ask({0: requests.TakeInChanges(deeds)})

    def fetch_news(self, nodes: Sequence[int]) -> Task[None]:
        """Bring node 0 what is new on these nodes."""
        return self._pass_on_news(nodes, to_node_0=True)

    def _pass_on_news(self, nodes: Sequence[int], to_node_0: bool) -> Task[None]:
        nodes, shared = sorted(set(self._nodes.one_per_directory[1:]).intersection(nodes)), set()
        if to_node_0 and nodes[1:]:
            listed = yield from self._ask(dict.fromkeys(nodes, requests.ListToShare(["."], True)))
            counts = Counter(e.source for new in listed.values() for e in new if e.kind != FOLDER)
            shared = {path for path, count in counts.items() if count > 1}
        for node in nodes:
            yield lambda: not self._passing_on
            self._passing_on = True
            try:
                for tries_left in reversed(range(_TRIES)):
                    patience = self._attempt.for_files()  # a node that hangs is waited for once
                    try:
                        yield from self._copy_news(node, to_node_0, shared)
                        break
                    except CondorMpiError:
                        if not tries_left or patience.passed or self._attempt.outcome:
                            raise
            finally:
                self._passing_on = False

    def _copy_news(self, node: int, to_node_0: bool, shared: set[str]) -> Task[None]:
        """Copy the news between node 0 and one other node, in one direction.

        A file that is new on several nodes is not copied. Delivery merges it, or keeps each copy.
        """
        peers, (source, target) = {0: node, node: 0}, (node, 0) if to_node_0 else (0, node)
        listed = yield from self._ask(
            {n: requests.ListToShare(["."], True, peer) for n, peer in peers.items()}
        )
        gone = [entry.source for entry in listed[0] if entry.kind == GONE]
        listed[0] = [entry for entry in listed[0] if entry.kind != GONE]
        if gone and not to_node_0:
            yield from self._remove(node, gone)
            listed[node] = (yield from self._ask({node: requests.ListToShare(["."], True)}))[node]
        taken = {entry.source for entry in listed[target] if entry.kind != FOLDER} | shared
        rivals = {entry.source for entry in listed[node]} & taken if to_node_0 else set()
        yield from self._guard_parts(
            node, [e for e in (*listed[0], *listed[node]) if e.source in rivals]
        )
        if both := rivals - self._in_parts.keys() - self._reported:
            self._reported |= both
            self._attempt.port.say(
                f"warning: ranks on different nodes wrote {some(map(shown, sorted(both)))}. "
                f"The script does not see what was written on {self._nodes.name(node)}. "
                "Give each rank files of its own, or use --shared-fs."
            )
        if entries := [entry for entry in listed[source] if entry.source not in taken]:
            yield from self._move(source, entries, [target])
            paths = [entry.source for entry in entries]
            yield from self._ask(
                {n: requests.NoteShared(paths, peer, n == source) for n, peer in peers.items()}
            )

    def _remove(self, node: int, paths: Sequence[str]) -> Task[None]:
        """Remove from another node what the script has removed on node 0.

        Node 0 is asked first, since before it answers it reports any part that the script has used.
        """
        yield from self._ask({0: requests.RemoveShared(paths, (), node)})
        if not self._attempt.outcome:
            parts = [path for path in paths if path in self._in_parts]
            yield from self._ask({node: requests.RemoveShared(paths, parts)})

    def _guard_parts(self, node: int, rivals: Sequence[Entry]) -> Task[None]:
        """Have node 0 watch those files of which it holds only a part.

        A script that takes node 0's part for the whole file must not end in success.
        """
        found, sizes = set(), Counter((entry.source, entry.size) for entry in rivals)
        own = {entry.source for entry in rivals if not entry.node}
        for entry in [e for e in rivals if e.kind == FILE and e.source in own][:MOST_WATCHED]:
            if entry.holes or entry.source in self._attempt.merged_inputs:
                found.add(entry.source)
            elif entry.size > _ZEROS and sizes[entry.source, entry.size] == 1:
                asked = {entry.node: requests.ReadFile(entry.source, 0, _ZEROS)}
                if (yield from self._ask(asked))[entry.node] == bytes(_ZEROS):
                    found.add(entry.source)
        if deeds := [Deed(HAS_PART, path, node) for path in sorted(found)]:
            self._in_parts.update(dict.fromkeys(found, node))
            yield from self._ask({0: requests.TakeInChanges(deeds)})

    def _copy(self, source: int, entries: Sequence[Entry], targets: Sequence[int]) -> Task[None]:
        if not targets:
            return
        yield from self._move(source, entries, targets)
        noted = dict.fromkeys(targets, requests.NoteShared([entry.name for entry in entries]))
        yield from self._ask({source: requests.NoteShared([e.source for e in entries]), **noted})

    def _move(self, source: int, entries: Sequence[Entry], targets: Sequence[int]) -> Task[None]:
        self._copies += 1
        attempt, holding = self._attempt, f"copy-{self._copies}"
        asked = dict.fromkeys(targets, requests.Download(entries, holding, source))
        moving = transfer(attempt, asked, attempt.for_files(), attempt.ranks_are_gone, False)
        (yield from moving).check(attempt)
        yield from self._ask(dict.fromkeys(targets, requests.MoveIntoPlace(entries, holding)))

    def _ask(self, asked: Mapping[int, object]) -> Task[dict[int, Any]]:
        return self._nodes.ask(asked, self._attempt.for_files()).results()
