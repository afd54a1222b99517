"""This node's directory, as one copy among several. Its methods block, and must not overlap.

`Directory` joins the other modules of this package. It finds this node's deeds, and acts on those
of the other nodes. A file is *excused* while we use it ourselves, so that no rank is blamed.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress

from condor_mpi.batch.site import Site
from condor_mpi.model import copies
from condor_mpi.model.copies import MOST_WATCHED, Deed
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import TYPE_CHECKING
from condor_mpi.model.recent import Recent
from condor_mpi.node.ranks.copies.lost_names import LostNames
from condor_mpi.node.ranks.copies.own_changes import FILLED, OWN, PART, OwnChanges
from condor_mpi.node.ranks.copies.stand_ins import StandIns
from condor_mpi.protocol.requests import FileStart
from condor_mpi.transfer.scan import Folder

if TYPE_CHECKING:
    from condor_mpi.node.ranks.copies.shared_files import SharedFiles
    from condor_mpi.node.ranks.copies.stale_reads import StaleReads

_LEAD = bytes(4)  # a file that starts with these may have been written at an offset, as in a merge
_ENOUGH_FOR_A_GAP = 1 << 16


class Directory:
    def __init__(self, site: Site, folder: Folder) -> None:
        self._site, self._folder = site, folder
        self.changes = OwnChanges(site.workdir, site.ignored.plus(*site.rules.reserved))
        self.stand_ins = StandIns(self.changes)
        self.reads: StaleReads | None = None  # most jobs never need it
        self.shared: SharedFiles | None = None  # nor this
        self.excused: Counter[str] = Counter()  # files that we are reading or replacing ourselves
        self._changing: set[str] = set()  # those of them that we are replacing or removing
        self._follows_shared = False
        self._in_use = False  # an MPI's ranks are running; only then are there stand-ins
        # Other nodes' deeds that need a stand-in, and so wait for the next launch.
        self._put_off: Recent[str, Deed] = Recent(MOST_WATCHED)
        self._lost = LostNames(folder, self.changes)
        self._seen: list[Deed] = []
        self._listings = 0
        self._in_parts: set[str] = set()  # files that a script must not use before its next launch

    def follow_shared(self, merged: Sequence[str]) -> None:
        """Start to follow shared files, before a launch. An earlier job has merged `merged`."""
        self._look()
        if merged and (shared := self._need_shared()):
            shared.add_merged(merged)
        if not self._follows_shared:
            self._follows_shared = True
            self._note_made(sorted(self._folder.restored.intersection(self.changes.files)))

    def _need_shared(self) -> SharedFiles | None:
        from condor_mpi.node.ranks.copies.shared_files import SharedFiles

        with suppress(OSError):
            self.shared = self.shared or SharedFiles(self._folder, self.changes, self.stand_ins)
        return self.shared

    def _note_made(self, paths: Sequence[str]) -> None:
        for path in paths:
            is_known = self.shared and self.shared.appeared(path)
            if not is_known and self._read_start(path, len(_LEAD)) == _LEAD:
                self._seen.append(Deed(copies.WROTE_SHARED, path, self._site.node))

    def _is_part(self, path: str) -> bool:
        """Whether a rank here has written into an input, or into a new file that may have gaps."""
        if self.changes.files.get(path) == FILLED:
            return False
        start, found = self._read_start(path, _ENOUGH_FOR_A_GAP), self.changes.lstat(path)
        if start is None or not found:
            return False
        return path in self._folder.sent or _LEAD in start or 512 * found.st_blocks < found.st_size

    def described(self, entry: Entry) -> Entry | None:
        """Add to the entry what only the watch knows. Returns None if it is no output after all."""
        if self.shared and not self.changes.closely and self.shared.adds_nothing(entry):
            return None
        if entry.source in self.changes.joined:
            entry = entry._replace(joined=True)
        entry = self.shared.described(entry) if self.shared else entry
        return entry._replace(outdated=True) if entry.source in self._lost.outdated else entry

    @property
    def can_describe(self) -> bool:
        return bool(self.changes.joined or self.shared or self._lost.outdated)

    def _look(self) -> None:
        node, excused, shared = self._site.node, self.excused, self.shared
        events = list(self.changes.notices.events())
        if shared and shared.await_rank(events):
            events += self.changes.notices.events()
        changed = [seen for seen in self.changes.look(events) if seen[1] not in excused]
        self._seen += [Deed(kind, path, node) for kind, path in changed]
        if shared and self.changes.closely:
            for path in (path for kind, path in changed if kind in copies.CLEARING):
                shared.agreed(path)
        elif self._follows_shared:
            if shared:
                shared.look(self._changing, bool(excused or self._listings))
                for deed in shared.deeds:
                    if deed.clearing and not deed.size:
                        self._lost.forget(deed.path)
            self._note_made(self.changes.made)
            if self._in_use:  # and not by a script, between two launches
                self._lost.look(self._changing, shared.files if shared else ())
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
        seen, self._seen = [*self._seen, *self._shared_news()], []
        if len(told := copies.newest(seen)) < len(seen):
            self.changes.notices.missed = True
        return told

    def _shared_news(self) -> list[Deed]:
        if not self.shared:
            return []
        deeds, self.shared.deeds = self.shared.deeds, []
        return deeds

    @property
    def has_news(self) -> bool:
        """Whether an earlier look has found deeds that are not yet sent. It does not block."""
        return bool(self._seen or (self.shared and self.shared.deeds))

    @property
    def is_quiet(self) -> bool:
        """Whether a look is sure to find nothing. It does not block."""
        return not (self._seen or self.shared or self.reads or self.changes.notices.waiting)

    @property
    def missed(self) -> bool:
        return self.changes.notices.missed or bool(self.reads and self.reads.notices.missed)

    def watch_closely(self) -> list[Deed]:
        self._look()
        self._lost.keep_only_renames()  # MPI-IO's watch looks afresh
        if shared := self.shared:
            shared.notices.forget_all()
            for path in filter(shared.is_written, list(shared.files)):
                self.changes.expect_write(path, PART)
        return [Deed(kind, path, self._site.node) for kind, path in self.changes.watch_closely()]

    def take_in(self, deeds: Sequence[Deed]) -> list[Deed]:
        """Act on what the other nodes have done. Returns what they must hear in reply."""
        self._look()
        earlier, replies = self._shared_news(), list[Deed]()
        for deed in (deed for deed in deeds if deed.node != self._site.node):
            replies += self._lost.take_in(deed, self._is_part)
            if deed.kind in copies.OF_SHARED_FILES:
                self._take_in_shared(deed)
            elif deed.kind not in copies.OF_LOST_NAMES:
                self._take_in(deed)
        self._seen += earlier
        return [*replies, *self._shared_news()]

    def _take_in_shared(self, deed: Deed) -> None:
        if not self._site.in_place and (shared := self._need_shared()) and shared.take_in(deed):
            paths = list(filter(None, (deed.path, deed.target)))
            self.excuse(paths, changing=True)
            for path in paths:
                self._unmark(path)
            shared.follow(deed)
            if not deed.size:
                self._lost.forget(deed.path)
            self.end_excuse(paths, agreed=False)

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
            self._mark_stale(deed)
            return
        if kind == copies.MAY_USE_PART:
            self._in_parts.discard(path)
            if self.reads and not changes.closely:
                self.reads.unmark(path)
            return
        follows = self._in_use and not self._site.in_place and changes.closely
        if self.shared and follows and kind in copies.CLEARING:
            self.shared.agreed(path)
        if kind in (copies.REMOVED, copies.UNLINKED, copies.MOVED):
            self._take_in_removal(deed, follows)
            return
        if changes.files.get(path) == OWN and kind != copies.WROTE_PART:
            return  # each has a whole file of its own
        if kind == copies.EMPTIED and follows:
            self._unmark(path)
            self.stand_ins.place(path, empty=True)
        elif changes.closely and not self._site.in_place:
            if self._in_use:
                self.stand_ins.place(path, empty=False)
            elif changes.size(path) < 0:
                self._put_off[path] = deed._replace(kind=copies.WROTE_WHOLE)
        self._mark_stale(deed)

    def _take_in_removal(self, deed: Deed, follows: bool) -> None:
        """Remove this node's copy of a file that another node has removed or renamed, if safe.

        A part that a rank here has written is removed only if the file's content has gone for good.
        """
        doomed = {copies.UNLINKED: (FILLED, PART), copies.MOVED: (FILLED,)}.get(deed.kind, ())
        self._put_off.pop(path := deed.path, None)
        if self.stand_ins.withdraw(path):
            self._unmark(path)
        elif follows and self.changes.files.get(path) in doomed:
            self._unmark(path)
            self.changes.forget(path)
            with suppress(OSError):
                os.unlink(os.path.join(self._site.workdir, path))

    def _unmark(self, path: str) -> None:
        if self.reads:
            self.reads.unmark(path)

    def _mark_stale(self, deed: Deed) -> None:
        from condor_mpi.node.ranks.copies.stale_reads import StaleReads

        closely = self.changes.closely or deed.path in self._in_parts
        if self.changes.size(deed.path) >= 0:
            try:
                self.reads = self.reads or StaleReads(self._site.workdir)
                self.reads.mark(deed.path, deed.node, closely)
            except OSError:
                self.changes.notices.missed = True

    def _read_start(self, path: str, size: int) -> bytes | None:
        flags = os.O_NOATIME | os.O_NOFOLLOW | os.O_NONBLOCK
        unseen = self.reads.looking_away(path) if self.reads else nullcontext()
        with suppress(OSError), unseen:
            if self.changes.size(path) >= 0:
                with open(os.open(os.path.join(self._site.workdir, path), flags), "rb", 0) as file:
                    return file.read(size)
        return None

    def read_starts(self, paths: Sequence[str]) -> dict[str, FileStart]:
        """Return the first bytes of each file that a rank here began, or joined in writing."""
        starts = {}
        for path in paths:
            self._look()
            joined = path in self.changes.joined
            is_ours = joined or self.changes.files.get(path) == OWN
            if is_ours and (data := self._read_start(path, copies.START_SIZE)) is not None:
                starts[path] = FileStart(data, joined)
        return starts

    def set_in_use(self, on: bool) -> None:
        """Note that an MPI's ranks start or have ended, and make or remove the stand-ins."""
        self._look()
        self._in_use = on
        if on:
            put_off = list(self._put_off.values())
            self._put_off.clear()
            self.take_in(put_off)
            return
        self._seen += self._lost.news()
        while self.changes.pointers:
            with suppress(OSError):
                os.unlink(os.path.join(self._site.workdir, self.changes.pointers.popitem()[0]))
        shared = list(self.shared.files) if self.shared and not self.changes.closely else []
        self.excuse(shared, changing=True)
        withdrawn = self.stand_ins.withdraw_all()
        self.end_excuse(shared, agreed=False)
        for path in withdrawn:
            if self.reads and path in self.reads.writers:
                self._put_off[path] = Deed(copies.WROTE_WHOLE, path, self.reads.writers[path])
                self.reads.unmark(path)

    def count_listing(self, begins: bool) -> None:
        """Note that we begin or end listing files. We open them then, which is no rank's read."""
        self._look()
        self._listings += 1 if begins else -1

    def excuse(self, paths: Collection[str], changing: bool) -> None:
        self._look()
        self.excused.update(paths)
        self._changing.update(paths if changing else ())
        if changing and self.shared:
            for path in paths:
                self.shared.notices.forget(path)

    def end_excuse(self, paths: Collection[str], agreed: bool) -> None:
        """Watch the files again. With `agreed`, a script has made them the same on other nodes."""
        self._look()
        self.excused -= Counter(paths)
        for path in paths:
            if self.reads and (writer := self.reads.writers.get(path)) is not None:
                self.reads.unmark(path)
                if not agreed:
                    self._mark_stale(Deed(copies.WROTE_WHOLE, path, writer))
            if agreed:
                self._put_off.pop(path, None)
                self._lost.forget(path)
                self.changes.joined.discard(path)
                self.changes.expect_write(path, FILLED)
            if self.shared and agreed:
                self.shared.agreed(path)
            if self.shared and path in self._changing:
                self.shared.renew(path)
        self._changing.difference_update(paths)
