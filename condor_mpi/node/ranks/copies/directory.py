"""This node's directory, as one copy among several. Its methods block, and must not overlap."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

from condor_mpi.batch.site import Site
from condor_mpi.model import copies
from condor_mpi.model.copies import MOST_WATCHED, Deed
from condor_mpi.model.recent import Recent
from condor_mpi.node.ranks.copies.own_changes import FILLED, OWN, PART, OwnChanges
from condor_mpi.node.ranks.copies.stale_reads import StaleReads
from condor_mpi.node.ranks.copies.stand_ins import StandIns
from condor_mpi.protocol.requests import FileStart

if TYPE_CHECKING:
    from condor_mpi.node.ranks.copies.merged_inputs import MergedInputs


class Directory:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.changes = OwnChanges(site.workdir, site.ignored.plus(*site.rules.reserved))
        self.stand_ins = StandIns(self.changes)
        self.reads: StaleReads | None = None  # most jobs never need it
        self.merged: MergedInputs | None = None  # nor this
        self.excused: Counter[str] = Counter()  # files that we are reading or replacing ourselves
        self._in_use = False  # by ranks of an MPI. Only then are there stand-ins.
        self._put_off: Recent[str, Deed] = Recent(MOST_WATCHED)
        self._seen: list[Deed] = []
        self._listings = 0
        self._in_parts: set[str] = set()  # files that a script must not use before its next launch

    def follow_merged(self, paths: Sequence[str]) -> None:
        from condor_mpi.node.ranks.copies.merged_inputs import MergedInputs

        with suppress(OSError):  # then a clash shows at delivery
            self.merged = self.merged or MergedInputs(self.changes, paths)
            self.merged.note_inodes()
        for path in paths:
            if path not in self.changes.files and self.changes.size(path) >= 0:
                self.changes.expect_write(path, FILLED)

    def _look(self) -> None:
        node, excused = self._site.node, self.excused
        found = [*self.changes.look(), *(self.merged.look() if self.merged else ())]
        changed = [seen for seen in found if seen[1] not in excused]
        self._seen += [Deed(kind, path, node) for kind, path in changed]
        if reads := self.reads:
            for kind, path, writer in reads.look(self._listings > 0):
                if path not in excused:
                    reads.unmark(path)
                    used = copies.USED_PART if path in self._in_parts else kind
                    self._seen.append(Deed(used, path, node, writer))
            for kind, path in changed:
                if kind == copies.WROTE_WHOLE or kind in copies.CLEARING:
                    reads.unmark(path)

    def news(self) -> list[Deed]:
        self._look()
        seen, self._seen = self._seen, []
        if len(told := copies.newest(seen)) < len(seen):
            self.changes.notices.missed = True
        return told

    @property
    def has_news(self) -> bool:
        """Whether a look has found some. It does not block."""
        return bool(self._seen)

    @property
    def missed(self) -> bool:
        return self.changes.notices.missed or bool(self.reads and self.reads.notices.missed)

    def watch_closely(self) -> list[Deed]:
        self._look()
        return [Deed(kind, path, self._site.node) for kind, path in self.changes.watch_closely()]

    def take_in(self, deeds: Sequence[Deed]) -> None:
        """Act on what the other nodes have done."""
        self._look()
        for deed in deeds:
            if deed.node != self._site.node:
                self._take_in(deed)

    def _take_in(self, deed: Deed) -> None:
        kind, path, changes = deed.kind, deed.path, self.changes
        if kind == copies.MADE_FOLDER:
            if self._in_use and not self._site.in_place:
                self.stand_ins.place_folder(path)
            return
        if kind == copies.REMOVED_FOLDER:
            self.stand_ins.withdraw_folder(path)
            return
        if kind == copies.HAS_PART:
            self._in_parts.add(path)
            self._mark_stale(deed, closely=True)
            return
        if kind == copies.MAY_USE_PART:
            self._in_parts.discard(path)
            if self.reads and not changes.closely:
                self.reads.unmark(path)
            return
        is_merged = bool(self.merged and path in self.merged.paths)
        follows = self._in_use and not self._site.in_place and (changes.closely or is_merged)
        if kind in (copies.REMOVED, copies.UNLINKED, copies.MOVED):
            self._take_in_removal(deed, follows)
            return
        if changes.files.get(path) == OWN and kind != copies.WROTE_PART:
            return  # each has a whole file of its own
        if kind == copies.EMPTIED and follows:
            if changes.closely or changes.files.get(path) == FILLED:
                self._look_away(path)
                self.stand_ins.place(path, empty=True)
        elif changes.closely and not self._site.in_place:
            if self._in_use:
                self.stand_ins.place(path, empty=False)
            elif changes.size(path) < 0:
                self._put_off[path] = deed._replace(kind=copies.WROTE_WHOLE)
        self._mark_stale(deed, changes.closely or is_merged)

    def _take_in_removal(self, deed: Deed, follows: bool) -> None:
        """What a rank here has written goes only if the file's content has gone for good."""
        doomed = {copies.UNLINKED: (FILLED, PART), copies.MOVED: (FILLED,)}.get(deed.kind, ())
        self._put_off.pop(path := deed.path, None)
        if self.stand_ins.withdraw(path):
            self._look_away(path)
        elif follows and self.changes.files.get(path) in doomed:
            self._look_away(path)
            self.changes.forget(path)
            with suppress(OSError):
                os.unlink(os.path.join(self._site.workdir, path))

    def _look_away(self, path: str) -> None:
        """From a file that we clear ourselves."""
        if self.merged:
            self.merged.notices.forget(path)
        if self.reads:
            self.reads.unmark(path)

    def _mark_stale(self, deed: Deed, closely: bool) -> None:
        if self.changes.size(deed.path) >= 0:
            try:
                self.reads = self.reads or StaleReads(self._site.workdir)
                self.reads.mark(deed.path, deed.node, closely)
            except OSError:
                self.changes.notices.missed = True

    def read_starts(self, paths: Sequence[str]) -> dict[str, FileStart]:
        starts, flags = {}, os.O_NOATIME | os.O_NOFOLLOW | os.O_NONBLOCK
        for path in paths:
            self._look()
            joined = path in self.changes.joined
            if joined or self.changes.files.get(path) == OWN:
                unseen = self.reads.looking_away(path) if self.reads else nullcontext()
                with suppress(OSError), unseen:
                    descriptor = os.open(os.path.join(self._site.workdir, path), flags)
                    try:
                        starts[path] = FileStart(os.read(descriptor, copies.START_SIZE), joined)
                    finally:
                        os.close(descriptor)
        return starts

    def set_in_use(self, on: bool) -> None:
        self._look()
        self._in_use = on
        if on:
            put_off = list(self._put_off.values())
            self._put_off.clear()
            self.take_in(put_off)
            return
        while self.changes.pointers:
            with suppress(OSError):
                os.unlink(os.path.join(self._site.workdir, self.changes.pointers.popitem()[0]))
        for path in self.stand_ins.withdraw_all():
            if self.reads and path in self.reads.writers:
                self._put_off[path] = Deed(copies.WROTE_WHOLE, path, self.reads.writers[path])
                self.reads.unmark(path)

    def excuse(self, paths: Collection[str]) -> None:
        """With no paths, we are about to list files."""
        self._look()
        self._listings += not paths
        self.excused.update(paths)

    def end_excuse(self, paths: Collection[str], agreed: bool) -> None:
        """With `agreed`, a script has just copied these files between the nodes."""
        self._look()
        self._listings -= not paths
        self.excused -= Counter(paths)
        for path in paths:
            if self.reads and (writer := self.reads.writers.get(path)) is not None:
                self.reads.unmark(path)
                if not agreed:
                    self.reads.mark(path, writer, self.changes.closely)
            if agreed:
                self._put_off.pop(path, None)
                self.changes.joined.discard(path)
                self.changes.expect_write(path, FILLED)
