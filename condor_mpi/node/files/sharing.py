"""A node's part in copying files to and from node 0 for a --script program."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from condor_mpi.model.files import globs
from condor_mpi.model.files.manifest import Entry
from condor_mpi.transfer.scan import Folder, version

Versions = dict[str, tuple[int, ...]]


class SharingFolder(Folder):
    """Once a file has been copied, only node 0 owes it, until a node changes it again."""

    @cached_property
    def _shared(self) -> dict[int, Versions]:
        """By peer, what is known to be the same there."""
        return defaultdict(lambda: dict(self._inputs))

    @cached_property
    def _as_listed(self) -> dict[int, Versions]:
        return defaultdict(dict)

    def to_share(self, paths: Sequence[str], only_new: bool, peer: int) -> list[Entry]:
        patterns, shared = [f"./{path}" for path in paths], self._shared[peer]
        chosen = {
            path: found
            for path, found in self.walk(only=patterns)
            if globs.matches(path, patterns)
            and not (only_new and shared.get(path) == version(found))
        }
        self._as_listed[peer].update((path, version(found)) for path, found in chosen.items())
        return list(filter(None, (self.entry(*pair) for pair in chosen.items())))

    def note_shared(self, paths: Sequence[str], peer: int, as_listed: bool) -> None:
        for path in paths:
            with suppress(OSError):
                whole = os.path.join(self.root, path)
                now = self._as_listed[peer][path] if as_listed else version(os.lstat(whole))
                self._shared[peer][path] = now
                if self.node:
                    self.disown(path, now)
