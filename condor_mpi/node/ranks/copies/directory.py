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
from condor_mpi.node.ranks.copies.own_changes import FILLED, OWN, OwnChanges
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

    def follow_merged(self, paths: Sequence[str]) -> None:
        from condor_mpi.node.ranks.copies.merged_inputs import MergedInputs

        with suppress(OSError):  # then a clash shows at delivery
            self.merged = self.merged or MergedInputs(self._site.workdir, paths)
        for path in paths:
            if path not in self.changes.files and self.changes.size(path) >= 0:
                self.changes.expect_write(path, FILLED)

    def _look(self) -> None:
        node, excused = self._site.node, self.excused
        changed = [seen for seen in self.changes.look() if seen[1] not in excused]
        changed += self.merged.look() if self.merged else ()
        self._seen += [Deed(kind, path, node) for kind, path in changed]
        if reads := self.reads:
            for kind, path, writer in reads.look():
                if path not in excused:
                    reads.unmark(path)
                    self._seen.append(Deed(kind, path, node, writer))
            for kind, path in changed:
                if kind in (copies.WROTE_WHOLE, copies.EMPTIED, copies.REMOVED):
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
        if kind == copies.REMOVED:
            self._put_off.pop(path, None)
            if self.stand_ins.withdraw(path) and self.reads:
                self.reads.unmark(path)
            return
        if changes.files.get(path) == OWN and kind != copies.WROTE_PART:
            return  # each has a whole file of its own
        if kind == copies.EMPTIED and self.reads:  # emptying it here changes its access time
            self.reads.unmark(path)
        is_merged = bool(self.merged and path in self.merged.paths)
        if is_merged and kind in (copies.EMPTIED, copies.UNLINKED) and not changes.closely:
            self._clear(deed)
        if changes.closely and not self._site.in_place:
            if self._in_use:
                self.stand_ins.place(path, empty=kind == copies.EMPTIED)
            elif changes.size(path) < 0:
                self._put_off[path] = deed._replace(kind=copies.WROTE_WHOLE)
        if changes.size(path) >= 0:
            try:
                self.reads = self.reads or StaleReads(self._site.workdir)
                self.reads.mark(path, deed.node, changes.closely or is_merged)
            except OSError:
                changes.notices.missed = True

    def _clear(self, deed: Deed) -> None:
        """Do to this copy of an input what another node has done to its own."""
        if self.merged and self._in_use and self.changes.files.get(deed.path) == FILLED:
            self.merged.notices.forget(deed.path)
            if deed.kind == copies.EMPTIED:
                self.stand_ins.place(deed.path, empty=True)
            else:
                with suppress(OSError):
                    os.unlink(os.path.join(self._site.workdir, deed.path))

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
        self._look()
        self.excused.update(paths)

    def end_excuse(self, paths: Collection[str], agreed: bool) -> None:
        """With `agreed`, a script has just copied these files between the nodes."""
        self._look()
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
