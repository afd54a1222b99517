"""Clear this node's copy of a shared file when a rank on another node clears its own.

A file is *shared* once a node has written it at an offset, or if an earlier job has merged it. To
*clear* it is to shorten, remove, replace or rename it. In one directory, all ranks would then lose
the old bytes. If other nodes kept theirs, the delivery could not tell them from the new ones.

So this node *follows*, and clears its copy too. That is safe only while no rank can have written
anew. Where that is not sure, the copy stays and is *outdated*, and the parts clash at delivery.
Nodes count a file's clearings, so that one which every node does by itself is not done twice. All
methods but `hold` may block.
"""

from __future__ import annotations

import os
from collections.abc import Container, Sequence
from contextlib import suppress

from condor_mpi.model import copies
from condor_mpi.model.copies import HELD, MOST_WATCHED, SURE, UNHELD, Deed
from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.model.recent import Recent
from condor_mpi.node.ranks.copies.own_changes import FILLED, OwnChanges
from condor_mpi.node.ranks.copies.stand_ins import StandIns
from condor_mpi.process import inotify, procfs, stopped
from condor_mpi.transfer import truncation
from condor_mpi.transfer.scan import Folder

# An unlink changes the count of links, which is one of the attributes.
_OF_THE_NAME = inotify.ATTRIB | inotify.MOVE_SELF
_LOSES_THE_NAME = inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO
_LATE_EVENT = 0.5
_CLOSE = inotify.CLOSE_WRITE | inotify.CLOSE_NOWRITE
_ALWAYS = _OF_THE_NAME | _CLOSE
_MOST_READS = 3  # C's fseek reads too, before each write


class _Shared:
    """What this node knows about one shared file."""

    def __init__(self) -> None:
        self.size = -1  # of this node's copy at the last look; -1 if there was none
        self.cleared = self.cleared_elsewhere = 0  # how often it was cleared here, and on others
        self.writer: int | None = None  # another node that has written since the last clearing
        self.told = False  # the other nodes were told that this node has written
        self.at_rest = True  # the next write causes an event; later ones do not, until a close
        self.as_sent = False  # it is still the input, into which ranks may have written
        self.emptied = False  # it has lost all its content at some time
        # A hard link or a read may mean that its content lives on, without the other nodes' parts.
        self.linked = self.read = False  # `read` since its last write
        self.reads = 0  # since it was last closed, counting those in a row as one
        self.reading = self.warned = False
        self.was_closed = False  # it was closed after a read that has yet to be judged
        self.may_miss_write = False  # a write just after that read would cause no event
        self.wrote_unseen = False  # its times show that there was such a write


class SharedFiles:
    def __init__(self, folder: Folder, changes: OwnChanges, stand_ins: StandIns) -> None:
        self._folder, self._node = folder, folder.node
        self._changes, self._stand_ins = changes, stand_ins
        self.notices = inotify.Inotify(changes.root)
        # Names that this node has had a copy of, and those that it has only heard of.
        self.files: Recent[str, _Shared] = Recent(MOST_WATCHED, self.notices.forget)
        self._heard_of: Recent[str, _Shared] = Recent(MOST_WATCHED)
        self._group, self._only_rank, self._has_older_events = 0, False, False
        self._events: dict[str, int] = {}
        self._hold = UNHELD  # whether the first rank was held at those events
        self._has_resized = False  # the first rank was stopped just after a truncate
        self.deeds: list[Deed] = []  # that the other nodes have yet to hear of

    def described(self, entry: Entry) -> Entry:
        """Note in the entry whether the file was emptied, and whether it is outdated.

        An input that was cleared may have its old size and inode, so those do not show it.
        """
        if not (one := self.files.get(entry.source)):
            return entry
        truncated = entry.truncated or bool(entry.base and one.emptied)
        return entry._replace(truncated=truncated, outdated=one.cleared < one.cleared_elsewhere)

    def adds_nothing(self, entry: Entry) -> bool:
        """Whether the entry is an empty copy of a file that another node has since written."""
        one = self.files.get(entry.source)
        is_current = one and one.writer is not None and one.cleared >= one.cleared_elsewhere
        return bool(is_current and entry.kind == FILE and not entry.size)

    def is_written(self, path: str) -> bool:
        """Whether this node's copy has bytes that no other has."""
        untouched = self._changes.files.get(path) == FILLED and path not in self._folder.restored
        return not untouched and self._changes.size(path) > 0

    def add_merged(self, paths: Sequence[str]) -> None:
        for path in paths:
            sent, found = self._folder.sent.get(path), self._changes.lstat(path)
            if path not in self.files and sent and found:
                if path not in self._changes.files:
                    self._changes.expect_write(path, FILLED)
                self.files[path] = one = _Shared()
                one.as_sent = found.st_ino == sent.inode
                self._watch(path)

    def appeared(self, path: str) -> bool:
        """Start to watch a new file, if it is known to be shared. Returns whether it is."""
        if path in self._heard_of and self._changes.size(path) >= 0:
            self.files[path] = one = self._heard_of.pop(path)
            one.cleared = one.cleared_elsewhere
            self.deeds.append(Deed(copies.HAS_SHARED, path, self._node))
        if path in self.files and self.files[path].size < 0:
            self._watch(path)
        return path in self.files

    def hold(self, group: int, only_rank: bool) -> None:
        """Name the process group that each event stops, and whether it is the node's only rank."""
        if group != self._group:
            self._group, self._only_rank = group, only_rank
            self.notices.stop_on_events(group)
            self._has_older_events = self.notices.waiting

    def _watch(self, path: str, at_rest: bool = True) -> None:
        if self._changes.closely:
            return
        one, was_there = self.files[path], self._changes.size(path) >= 0
        may_read = not (one.read or one.reading) and one.reads < _MOST_READS
        may_write = at_rest or one.reading
        self.notices.watch(path, _ALWAYS | inotify.MODIFY * may_write | inotify.ACCESS * may_read)
        one.at_rest = at_rest
        # A file that was made just now has no watch. It must still count as new at the next look.
        if was_there or self.notices.has(path):
            one.size = max(one.size, self._changes.size(path))
        if not one.told and self.is_written(path):
            one.told = True
            self.deeds.append(Deed(copies.WROTE_SHARED, path, self._node))

    def renew(self, path: str) -> None:
        """Watch the file afresh, after we have changed it ourselves."""
        if one := self.files.get(path):
            one.size = -1
            self._watch(path)

    def await_rank(self, in_folders: list[tuple[str, int]]) -> bool:
        """Read the events for the next `look`, and wait for the first rank to stop, if it will.

        Returns whether it has stopped. One system call causes several events, some of them among
        the folders' events, `in_folders`. Only once the rank has stopped are they all there.
        """
        self._events, self._hold = {}, UNHELD
        too_late, self._has_older_events = self._has_older_events, False
        self._read_events()
        if too_late or not self._group:
            return False
        lost = (path for path, event in in_folders if event & _LOSES_THE_NAME)
        if any(self.notices.has(path) and path not in self._events for path in lost):
            self.notices.wait(_LATE_EVENT)
            self._read_events()
        if not self._events or (calls := stopped.last_calls(self._group)) is None:
            return False
        self._read_events()
        is_the_one = self._only_rank or not stopped.CLEARING_CALLS.isdisjoint(calls)
        self._hold = SURE if is_the_one else HELD
        self._has_resized = not stopped.RESIZING_CALLS.isdisjoint(calls)
        return True

    def _read_events(self) -> None:
        for path, event in self.notices.events():
            earlier = self._events.get(path, 0)
            if event == inotify.MODIFY:  # so it is open again
                earlier &= ~(inotify.CLOSE_WRITE | inotify.ACCESS)
            self._events[path] = earlier | event

    def look(self, our_own: Container[str], our_reads: bool) -> None:
        """Turn the latest events into deeds.

        `our_own` are the files that we are changing ourselves. With `our_reads`, a read may be
        ours.
        """
        for path, target in self._changes.lost:
            if path.endswith("/"):
                for inner in [p for p in self.files if p.startswith(path)]:
                    self._renamed_or_lost(inner, copies.RENAMED, "", UNHELD)
            elif path in self.files and path not in our_own and self._was_there(path, target):
                hold = self._hold if self._events.get(path, 0) & _OF_THE_NAME else UNHELD
                kind = copies.DELETED if target is None else copies.RENAMED
                self._renamed_or_lost(path, kind, target or "", hold)
        for path, one in list(self.files.items()):
            is_due = path in self._events or one.was_closed or not one.at_rest
            if is_due and one.size >= 0 and path not in our_own:
                self._look_at(path, one, self._events.get(path, 0), our_reads)

    def _was_there(self, path: str, target: str | None) -> bool:
        """Whether a file really lost this name. A rename onto it may have replaced nothing."""
        renamed_onto = any(new == path for _, new in self._changes.lost)
        return self.files[path].size >= 0 or target is not None or not renamed_onto

    def _renamed_or_lost(self, path: str, kind: str, target: str, hold: int) -> None:
        one = self.files[path]
        if one.linked and one.writer is not None:
            kind, target = copies.RENAMED, ""
        self._warn(path, one)
        if one.read if kind == copies.DELETED else not target:
            hold = min(hold, HELD)
        self._events.pop(path, None)
        self._cleared(Deed(kind, path, self._node, target=target, hold=hold))
        self.notices.forget(path)
        one.size = -1

    def _look_at(self, path: str, one: _Shared, events: int, our_reads: bool) -> None:
        if not (found := self._changes.lstat(path)):
            return  # its folder's event will say why
        one.linked = found.st_nlink > 1
        written = bool(events & inotify.MODIFY)
        self._note_reads(path, one, events, our_reads)
        hold = self._hold if written and one.at_rest else UNHELD
        size = found.st_size
        is_shorter = size < one.size and (written or not one.at_rest)  # or else an event comes
        # A truncate that does not shorten this copy can still shorten the other nodes' copies.
        is_resized = self._has_resized and size > one.size
        is_emptied = self._only_rank and not size and path not in self._stand_ins
        if is_shorter or (hold == SURE and (is_resized or is_emptied)):
            self._cleared(Deed(copies.SHORTENED, path, self._node, size=size, hold=hold))
            one.size = size
        if events or size > one.size:
            self._watch(path, bool(events & inotify.CLOSE_WRITE) or (one.at_rest and not written))

    def _note_reads(self, path: str, one: _Shared, events: int, our_reads: bool) -> None:
        if events & inotify.MODIFY:
            one.read = one.reading = False
        if events & inotify.ACCESS:
            one.may_miss_write, one.wrote_unseen = not (one.at_rest or one.reading), False
            one.reading, one.reads = True, one.reads + 1
            one.read = one.read or (one.writer is not None and not our_reads)
        if events & _CLOSE:
            one.reading, one.reads, one.was_closed = False, 0, True
        if one.was_closed:
            self._judge_read(path, one, bool(events & inotify.CLOSE_NOWRITE))

    def _judge_read(self, path: str, one: _Shared, only_to_read: bool) -> None:
        """After a close, warn of a stale read, unless the reader may also write the file.

        Events name no process. So the close may be another rank's, and the reader may yet write.
        """
        is_suspect = one.read and one.writer is not None and not one.warned
        if is_suspect and not only_to_read and not (self._only_rank and self._group):
            if procfs.is_open_below(os.getpid(), f"{self._changes.root}/{path}"):
                one.was_closed = False
                return
            if self.notices.waiting:
                return
            if one.may_miss_write and (found := self._changes.lstat(path)):
                one.wrote_unseen = found.st_mtime_ns >= found.st_atime_ns
        one.was_closed = False
        self._warn(path, one)

    def _warn(self, path: str, one: _Shared) -> None:
        if one.read and one.writer is not None and not (one.warned or one.wrote_unseen):
            one.warned = True
            self.deeds.append(Deed(copies.READ_STALE, path, self._node, one.writer))

    def _cleared(self, deed: Deed) -> None:
        """Count a clearing by a rank on this node, and add it to the news."""
        one = self.files[deed.path]
        count = one.cleared + 1 if deed.size else max(one.cleared + 1, one.cleared_elsewhere)
        self._carried_out(one, deed := deed._replace(clearing=count))
        self.deeds.append(deed)

    def _carried_out(self, one: _Shared, deed: Deed) -> None:
        if not deed.size:
            self._begin_anew(one, deed.clearing)
            one.emptied = True
        elif one.cleared + 1 == deed.clearing:  # or else it stays outdated
            one.cleared = deed.clearing

    def _begin_anew(self, one: _Shared, count: int) -> None:
        one.cleared, one.writer, one.reads = count, None, 0
        one.told = one.as_sent = one.linked = one.read = one.reading = False

    def agreed(self, path: str) -> None:
        """Start the file's history anew, as the copies were made equal, as by a script's copy."""
        if one := self.files.get(path):
            self._begin_anew(one, max(one.cleared, one.cleared_elsewhere))

    def _known(self, path: str) -> _Shared:
        if not (one := self.files.get(path)):
            one = self._heard_of[path] = self._heard_of.get(path) or _Shared()
        return one

    def take_in(self, deed: Deed) -> bool:
        """Note another node's deed. Returns whether this node must now `follow` it."""
        path, one = deed.path, self._known(deed.path)
        if not deed.clearing:
            one.writer = deed.node if deed.kind == copies.WROTE_SHARED else one.writer
            self.appeared(path)
            return False
        one.cleared_elsewhere = max(one.cleared_elsewhere, deed.clearing)
        if path not in self.files or one.cleared >= deed.clearing:
            return False
        is_written = self.is_written(path)
        if one.size < 0 or (deed.kind == copies.SHORTENED and self._was_truncated_unseen(path)):
            self._begin_anew(one, deed.clearing)
            return False
        # An input's parts can be merged only under its own name.
        if deed.kind == copies.RENAMED and is_written and (one.as_sent or deed.hold != SURE):
            self.deeds.append(Deed(copies.USED_PART, path, deed.node, self._node))
            return False
        return deed.hold == SURE or (deed.hold == HELD and not is_written and not deed.size)

    def _was_truncated_unseen(self, path: str) -> bool:
        """Whether a rank here emptied an input and wrote it to its old length between looks."""
        if not (self.files[path].as_sent and path in self._folder.marked and self.is_written(path)):
            return False
        self.notices.forget(path)
        has_mark = truncation.has_mark(os.path.join(self._changes.root, path))
        self._watch(path, self.files[path].at_rest)
        return not has_mark

    def follow(self, deed: Deed) -> None:
        """Clear this node's copy in the way that the other node has cleared its own."""
        path, whole = deed.path, os.path.join(self._changes.root, deed.path)
        with suppress(OSError):  # then it stays outdated
            if deed.kind == copies.RENAMED and self.is_written(path):
                os.makedirs(os.path.dirname(f"{self._changes.root}/{deed.target}"), exist_ok=True)
                os.replace(whole, os.path.join(self._changes.root, deed.target))
                self._known(deed.target)
                self.agreed(deed.target)
            elif deed.kind != copies.SHORTENED:
                self._changes.forget(path)
                os.unlink(whole)
            elif not deed.size:
                self._stand_ins.place(path, empty=True)
            elif deed.size < self._changes.size(path):
                os.truncate(whole, deed.size)
            self._carried_out(self.files[path], deed)
