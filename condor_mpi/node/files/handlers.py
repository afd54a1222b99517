"""Answer the head's requests about this node's files. Each blocks, and so runs on a thread."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files import globs, hashing
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.model.hints import TYPE_CHECKING
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown
from condor_mpi.node.files.sharing import SharingFolder
from condor_mpi.node.scratch import NAME, Scratch
from condor_mpi.protocol.requests import InputsHashed, Listed
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles

if TYPE_CHECKING:
    from condor_mpi.node.files.keeper import Keeper


class FileHandlers:
    """Each method takes the fields of the request in `protocol.requests` that it answers."""

    def __init__(self, site: Site, options: RunOptions, scratch: Scratch, attempt: int) -> None:
        self._site, self._options, self._scratch, self._attempt = site, options, scratch, attempt
        ignored = site.ignored.plus(NAME, *(RECORDS, *site.rules.reserved) * site.in_place)
        self.folder = SharingFolder(site.workdir, site.node, ignored, disposable=not site.in_place)
        self.folder.usual_mode = 0o666 & ~site.umask

    @cached_property
    def _keeper(self) -> Keeper:
        from condor_mpi.node.files.keeper import Keeper

        return Keeper(self._site, self._options.keep_dir, self._attempt)

    def check_keep_dir(self) -> None:
        if self._options.keep_dir and not self._site.in_place:
            self._keeper.check()

    def hash_inputs(self) -> InputsHashed:
        self.folder.hash_inputs(self._is_protected, self._site.nodes > 1, self._site.unhashed)
        digest = hashing.sha256(repr(sorted(self.input_checksums().items())).encode())
        return InputsHashed(self._site.transferred, digest.hexdigest())

    def _is_protected(self, path: str) -> bool:
        """Whether a read-only input is a hard link to a file in an earlier checkpoint."""
        from condor_mpi.model.files.naming import delivered_name

        with suppress(OSError):
            if globs.matches(path, self._options.checkpoint):
                name = delivered_name(path, dict(self._site.rules.remaps))
                return self._site.job_dir.stat(name).links > 1
        return False

    def input_checksums(self) -> dict[str, str]:
        """Return the inputs' checksums, except for run records and the job's log, which grow."""
        site = self._site
        logs = {posixpath.basename(path) for path in site.rules.reserved}
        return {
            path: sent.sha256
            for path, sent in self.folder.sent.items()
            if (names := path.split("/"))[-1] not in logs
            and RECORDS not in names
            and (site.input_names is None or names[0] in site.input_names)
        }

    def _cores(self) -> list[str]:
        """Return the core files that --core-files delivers, whatever else selects the output."""
        names = os.listdir(self._site.workdir) if self._options.core_files else ()
        return [name for name in names if name.endswith(f".{self._site.job}.core")]

    def list_output(self) -> Listed:
        site = self._site
        entries, found = self.folder.owed(site.rules, self._options, self._cores())
        renamed = self.folder.removed(), list(self.folder.new_names(entries))
        # Keep last: a hard link moves the change time, by which we recognise a written file.
        kept, problem = self._keeper.keep(entries) if entries and not site.in_place else ("", "")
        expected = () if site.script_goes_on else site.rules.listed or ()
        asked = expected, site.rules.remaps
        return Listed(entries, found, kept, problem, *asked, self.folder.left_out, *renamed)

    def checksum(self, sources: list[str]) -> dict[str, str]:
        sums = {}
        for source in sources:
            with suppress(OSError):
                sums[source] = whole_files.checksum(LocalFiles(self._site.workdir), source)
        return sums

    def find_kept(self, attempt: int) -> list[tuple[int, str]]:
        site, spare = self._site, []
        if site.is_group and site.node == 0:
            from condor_mpi.transfer.kept import spare_copy

            with suppress(OSError):
                folder = self._scratch.subfolder("spare")
                spare = spare_copy.fetch(site.job_dir, site.spool, attempt, folder)
        return [*spare, *self._keeper.find(attempt)]

    def keep_result(self, key: str, parts: Mapping[str, bytes]) -> str:
        from condor_mpi.transfer.kept import kept_result

        return self._keeper.add(lambda copy: kept_result.save(copy, key, parts))

    def spool_kept_result(self, attempt: int, copy: str, key: str) -> bytes:
        from condor_mpi.transfer.kept import kept_result

        parts = kept_result.load(copy, key)
        final = parts.pop(kept_result.FINAL, b"")
        for name, data in parts.items():
            whole_files.replace_file(
                self._site.job_dir, self._site.spool.spare(attempt, name), data
            )
        return final

    def drop_kept(self, attempt: int) -> None:
        self._keeper.drop(attempt)

    def find_unsent(self, paths: list[str]) -> dict[str, str]:
        from condor_mpi.node.files.unsent import find_unsent

        return find_unsent(self._site, paths)

    def list_files(self, paths: list[str], deep: bool) -> list[Entry]:
        entries: list[Entry] = []
        for given in paths:
            path = posixpath.normpath(given)
            folder = os.path.isdir(os.path.join(self._site.workdir, path))
            name = "" if path == "." or (folder and not deep) else posixpath.basename(path)
            try:
                entries += self.folder.named(path, name, deep)
            except OSError as error:
                raise CondorMpiError(f"{shown(given)}: {error.strerror}") from error
        return entries

    def snapshot(self, entries: list[Entry]) -> list[Entry]:
        from condor_mpi.transfer import checkpoint

        return checkpoint.snapshot(self._site.workdir, entries, self._scratch.subfolder("snapshot"))

    def move_into_place(self, entries: list[Entry], holding: str, restoring: bool) -> None:
        from condor_mpi.transfer import checkpoint

        if restoring:
            checkpoint.restore(self.folder, entries, self._scratch.subfolder(holding))
        else:
            checkpoint.move_into_place(entries, self._scratch.subfolder(holding), self.folder.root)

    def read_file(self, path: str, offset: int, size: int) -> bytes:
        with open(os.path.join(self._site.workdir, path), "rb") as file:
            return os.pread(file.fileno(), size, offset)
