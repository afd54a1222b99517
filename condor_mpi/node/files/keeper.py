"""Keep a node's output outside its sandbox until it has been delivered.

The kept copy goes into the --keep-dir, or else into a default place on the host. The user asked for
a --keep-dir, so it takes output of any size, and trouble with it is reported. A default place takes
only what costs little. It is skipped in silence if it is full, unwritable or hung. So all work
there is done on a thread that is waited for only briefly.
"""

from __future__ import annotations

import errno
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import Callable
from condor_mpi.process import threads
from condor_mpi.transfer.kept import keep, keep_places

_BEFORE_UPLOAD = 1.0  # seconds to wait for the copy; then it goes on beside the upload
_MANY, _BEFORE_MANY = 1000, 0.02  # wait less for this many files, as their upload takes long
_TO_BEGIN = 3.0
_TO_SEARCH = 20.0


class _Aside:
    """Work that may hang, on a thread of its own."""

    def __init__(self, work: Callable[[], object]) -> None:
        over = threading.Event()

        def run() -> None:
            with suppress(OSError, threads.Cancelled):
                try:
                    work()
                finally:
                    over.set()

        self.wait, self.cancel = over.wait, threads.start(run)


class Keeper:
    def __init__(self, site: Site, keep_dir: str | None, attempt: int) -> None:
        self._site, self._keep_dir, self._attempt = site, keep_dir, attempt
        self._copy, self._is_reported = "", False
        self._keeping: _Aside | None = None

    def check(self) -> None:
        """Refuse a --keep-dir that cannot be used."""
        if self._keep_dir:
            keep.check_keep_dir(self._keep_dir)
            keep.expire(keep.own_copies(self._keep_dir))

    def places(self) -> Iterator[str]:
        """Yield the default places that outlive the sandbox and are writable, making each."""
        for place in keep_places.default_places():
            with suppress(OSError, CondorMpiError):
                self._site.check(place)
                os.makedirs(place, 0o700, exist_ok=True)
                os.scandir(place).close()
                tempfile.TemporaryFile(dir=place).close()
                yield place

    @cached_property
    def encrypted(self) -> bool:
        """Whether the sandbox is encrypted: by the job's wish, by the site's, or by its disk."""
        if self._site.encrypted:
            return True
        with suppress(OSError):
            disk = os.stat(self._site.workdir).st_dev
            with open(f"/sys/dev/block/{os.major(disk)}:{os.minor(disk)}/dm/uuid", "rb") as file:
                if file.read().startswith(b"CRYPT-"):
                    return True
        return self._site.setting("ENCRYPT_EXECUTE_DIRECTORY").lower()[:1] in ("t", "y", "1")

    def keep(self, entries: Sequence[Entry]) -> tuple[str, str]:
        """Make the kept copy. Returns its path and a problem to report; either may be empty.

        A copy that node 0 may know of stays the only one, as a restart would not know which to use.
        """
        if self._is_reported and self._copy:
            return "", ""
        if self._keep_dir:
            try:
                self._keep_in(self._keep_dir, entries)
            except OSError as error:
                why = error.strerror
                return "", f"could not keep a copy of its output in {self._keep_dir}: {why}."
        elif not self._site.encrypted:
            self._stop()
            self._keeping = keeping = _Aside(partial(self._keep_by_default, entries))
            before = _BEFORE_UPLOAD if len(entries) < _MANY else _BEFORE_MANY
            if not (keeping.wait(before) or self._copy or keeping.wait(_TO_BEGIN) or self._copy):
                keeping.cancel()  # node 0 would never learn of the copy, nor have it removed
        self._is_reported = True
        return self._copy, ""

    def add(self, write: Callable[[str], None]) -> str:
        """Call `write` with the kept copy's path, after starting a copy if there is none.

        Returns that path, or "" if nothing was written in time.
        """
        written: list[str] = []

        def work() -> None:
            if not self._is_on_sandboxs_disk() and self.encrypted:  # which is slow to find out
                return
            if not self._copy and self._keep_dir:
                self._keep_in(self._keep_dir, ())
            elif not self._copy:
                self._keep_by_default(())
            if copy := self._copy:
                write(copy)
                written.append(copy)

        _Aside(work).wait(_TO_BEGIN)
        return "".join(written)

    def _is_on_sandboxs_disk(self) -> bool:
        copy = self._copy
        return bool(copy) and os.stat(copy).st_dev == os.stat(self._site.workdir).st_dev

    def _stop(self) -> None:
        if self._keeping:
            self._keeping.cancel()
            self._keeping.wait(_TO_BEGIN)

    def _keep_by_default(self, entries: Sequence[Entry]) -> None:
        for place in self.places():
            with suppress(OSError):
                self._keep_in(place, entries)
                return

    def _keep_in(self, place: str, entries: Sequence[Entry]) -> None:
        site = self._site
        if site.encrypted:
            raise _stays_encrypted()
        self._copy = copy = keep.begin(place, site.global_id, self._attempt, site.node)
        try:
            most = keep_places.most_copied(place, site.nodes)
            rest, size = [], 0
            for entry in keep.link_files(copy, site.workdir, entries):
                if self.encrypted:  # a hard link stays on the encrypted disk, but a copy does not
                    raise _stays_encrypted()
                rest.append(entry)
                size += entry.size
                if not self._keep_dir and (
                    size > most or len(rest) > keep_places.MOST_COPIED_FILES
                ):
                    raise OSError(errno.EFBIG, "it is too much to copy")
            if size and not self._keep_dir and place != keep_places.HOST_PLACE:
                _check_quota(copy, 2 * size)
            for entry in rest:
                keep.copy_file(copy, site.workdir, entry)
        except BaseException:
            self._copy = ""
            keep.remove(copy)
            raise

    def find(self, attempt: int) -> list[tuple[int, str]]:
        """Return (node, path) for each copy of that attempt that this node can read."""
        if self._keep_dir:
            return self._found_in(self._keep_dir, attempt)
        found: list[tuple[int, str]] = []

        def search() -> None:
            for place in keep_places.default_places():
                with suppress(OSError):
                    found.extend(self._found_in(place, attempt))

        _Aside(search).wait(_TO_SEARCH)
        return list(found)

    def _found_in(self, place: str, attempt: int) -> list[tuple[int, str]]:
        wanted = keep.job_key(self._site.global_id), attempt
        return [(c.node, c.path) for c in keep.own_copies(place) if (c.job, c.attempt) == wanted]

    def drop(self, attempt: int) -> None:
        """Remove the copies of that attempt.

        A default place that this attempt used also loses its expired copies, as no work waits now.
        """
        if self._keep_dir or attempt != self._attempt:
            for _, path in self.find(attempt):
                keep.remove(path)
        elif place := os.path.dirname(self._copy):
            self._stop()
            with suppress(OSError):
                for _, path in self._found_in(place, attempt):
                    keep.remove(path)
                _Aside(lambda: keep.expire(keep.own_copies(place))).wait(_TO_BEGIN)


def _stays_encrypted() -> OSError:
    return OSError(errno.EPERM, "the sandbox is encrypted, and a copy would not be")


def _check_quota(copy: str, size: int) -> None:
    """Raise if `size` bytes do not fit. A quota does not show as free space, so we try it."""
    with tempfile.TemporaryFile(dir=copy) as file:
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno in (errno.EDQUOT, errno.ENOSPC):
                raise
