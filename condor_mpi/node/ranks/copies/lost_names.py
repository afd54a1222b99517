"""Find out afterwards that a rank removed or renamed its part of a file, and no node followed.

That happens to a file which was not yet known to be shared. The events of its folder still show
that the name was *lost*. The nodes compare lost names only when a launch ends, since by then each
may have done the same to its own copy. Every method may block.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from condor_mpi.model import copies
from condor_mpi.model.copies import MOST_WATCHED, Deed
from condor_mpi.model.hints import Callable
from condor_mpi.model.recent import Recent
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.node.ranks.copies.own_changes import BLANK, OwnChanges
from condor_mpi.transfer.scan import Folder


class _Loss(NamedTuple):
    renamed: bool
    held: bool  # the first rank was held, so the nodes knew by then whether the file was shared
    told: bool = False
    may_return: bool = False  # a later file of this name is left to the close watch for MPI-IO


class LostNames:
    def __init__(self, folder: Folder, changes: OwnChanges) -> None:
        self._folder, self._changes = folder, changes
        self._lost: Recent[str, _Loss] = Recent(MOST_WATCHED)
        self.outdated: set[str] = set()  # files that another node has removed and made anew

    def look(self, *elsewhere: Container[str]) -> None:
        """Note the names that the latest look found lost, except those dealt with `elsewhere`."""
        changes = self._changes
        held, targets = changes.notices.stops, {target for _, target in changes.lost}
        for path, target in changes.lost:
            if any(path in names for names in elsewhere):
                continue
            self.outdated.discard(path)
            # A new file that is removed at once may only have been a test of the folder.
            is_removed = not held and path not in targets and path not in self._lost
            if target is not None or is_removed or path in self._folder.sent:
                self._lost[path] = _Loss(target is not None, held)

    def forget(self, path: str) -> None:
        self._lost.pop(path, None)
        self.outdated.discard(path)

    def keep_only_renames(self) -> None:
        self.outdated.clear()
        for path, loss in list(self._lost.items()):
            del self._lost[path]
            if loss.renamed:
                self._lost[path] = loss._replace(may_return=True)

    def news(self) -> Iterator[Deed]:
        """Yield a deed for each lost name that was renamed, or that has a new file, once."""
        for path, loss in list(self._lost.items()):
            is_back = self._changes.size(path) >= 0 and self._changes.files.get(path) != BLANK
            if not (loss.told or (is_back and loss.may_return)) and (is_back or loss.renamed):
                self._lost[path] = loss._replace(told=True)
                yield Deed(
                    copies.MADE_ANEW if is_back else copies.RENAMED_AWAY, path, self._folder.node
                )

    def take_in(self, deed: Deed, is_part: Callable[[str], bool]) -> Iterator[Deed]:
        """Note another node's deed. Yields USED_PART if a rank has renamed a part of a file."""
        path, node, own = deed.path, self._folder.node, self._lost.get(deed.path)
        if deed.kind == copies.WROTE_SHARED and own and own.renamed and not own.held:
            yield Deed(copies.USED_PART, path, node, deed.node)
        elif (
            deed.kind == copies.WROTE_SHARED and own and own.held and path not in self._folder.sent
        ):
            self.forget(path)  # that was an earlier file of the same name
        elif deed.kind == copies.MADE_ANEW and not own:
            self.outdated.add(path)
        elif deed.kind == copies.RENAMED_AWAY and not own and is_part(path):
            yield Deed(copies.USED_PART, path, deed.node, node)
