"""A node's part in copying files to and from node 0 for a --script program.

Node 0 keeps a separate account for each node that it exchanges files with, and `peer` is that
node's number. On the other nodes, `peer` is 0.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from condor_mpi.model.files import globs
from condor_mpi.model.files.manifest import GONE, Entry
from condor_mpi.transfer.scan import Folder, version

Versions = dict[str, tuple[int, ...]]


class SharingFolder(Folder):
    """A working directory that remembers which files it has in common with other nodes.

    Once a file has been copied, only node 0 delivers it, unless a node changes it again.
    """

    @cached_property
    def _shared(self) -> dict[int, Versions]:
        """For each peer, the version of each file that is known to be the same there."""
        return defaultdict(lambda: dict(self._inputs))

    @cached_property
    def _as_listed(self) -> dict[int, Versions]:
        """For each peer, the version that each file had when `to_share` last listed it."""
        return defaultdict(dict)

    def to_share(self, paths: Sequence[str], only_new: bool, peer: int) -> list[Entry]:
        patterns, shared = [f"./{path}" for path in paths], self._shared[peer]
        present = dict(self.walk(only=patterns))
        chosen = {
            path: found
            for path, found in present.items()
            if globs.matches(path, patterns)
            and not (only_new and shared.get(path) == version(found))
        }
        self._as_listed[peer].update((path, version(found)) for path, found in chosen.items())
        entries = list(filter(None, (self.entry(*pair) for pair in chosen.items())))
        for path in sorted({*shared, *self._as_listed[peer]}) if peer else ():
            if path not in present and not os.path.lexists(os.path.join(self.root, path)):
                entries.append(Entry(path, path, GONE, 0, 0, 0, self.node))
        return entries

    def remove_shared(self, paths: Sequence[str], parts: Sequence[str], peer: int) -> None:
        """Remove files that have gone from node 0. Node 0 itself only forgets them."""
        for path in sorted(paths, reverse=True):  # a folder after its files
            self._as_listed[peer].pop(path, None)
            known, whole = self._shared[peer].pop(path, None), os.path.join(self.root, path)
            with suppress(OSError):
                if self.node and (known == version(os.lstat(whole)) or path in parts):
                    os.rmdir(whole) if known == () else os.unlink(whole)

    def note_shared(self, paths: Sequence[str], peer: int, as_listed: bool) -> None:
        for path in paths:
            with suppress(OSError):
                whole = os.path.join(self.root, path)
                now = self._as_listed[peer][path] if as_listed else version(os.lstat(whole))
                self._shared[peer][path] = now
                if self.node:
                    self.disown(path, now)
