"""A node's part in copying files to and from node 0 for a --script program."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from condor_mpi.model.files import globs
from condor_mpi.model.files.manifest import Entry
from condor_mpi.transfer.scan import Folder, version


class SharingFolder(Folder):
    """Once a file has been copied, only node 0 owes it, until a node changes it again."""

    @cached_property
    def _shared(self) -> dict[str, tuple[int, ...]]:
        return dict(self._inputs)

    def to_share(self, paths: Sequence[str], only_new: bool) -> list[Entry]:
        patterns = [f"./{path}" for path in paths]
        chosen = (
            self.entry(path, found)
            for path, found in self.walk(only=patterns)
            if globs.matches(path, patterns)
            and not (only_new and self._shared.get(path) == version(found))
        )
        return list(filter(None, chosen))

    def note_shared(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(OSError):
                self._shared[path] = version(os.lstat(os.path.join(self.root, path)))
                if self.node:
                    self.disown(path, self._shared[path])
