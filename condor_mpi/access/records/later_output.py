"""Tell whether a later attempt has written the file that an earlier attempt's entry wants.

Names are compared by where they lead, as the user may have changed links or moved files since.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from condor_mpi.model.files.manifest import FILE, Entry


class LaterOutput:
    def __init__(self, job_directory: str) -> None:
        self._root = job_directory
        self._real_folder = cache(os.path.realpath)
        self._places: set[str] = set()

    def add(self, waiting: Iterable[Entry], delivered: Iterable[Entry]) -> None:
        for entry in waiting:
            self._places |= self._reached(entry, entry.name, entry.shares, entry.through)
        for entry in delivered:
            self._places |= self._reached(entry, entry.name)
            if entry.through:  # the file is not where this link may lead by now
                self._places.add(self._place(entry.through))

    def has(self, entry: Entry) -> bool:
        names = entry.name, entry.shares, entry.through
        return bool(self._places) and not self._places.isdisjoint(self._reached(entry, *names))

    def _reached(self, entry: Entry, *names: str) -> set[str]:
        """The places of these names. For a file, also all to which their links lead."""
        places: set[str] = set()
        for place in map(self._place, filter(None, names)):
            with suppress(OSError):  # it is no link
                while place not in places:
                    places.add(place)
                    if entry.kind == FILE:
                        place = self._place(
                            os.path.join(os.path.dirname(place), os.readlink(place))
                        )
        return places

    def _place(self, name: str) -> str:
        """The absolute path, with every link followed but that of the last name."""
        folder, last = os.path.split(os.path.join(self._root, name))
        return os.path.join(self._real_folder(folder), last)
