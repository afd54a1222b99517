"""Answer the head's requests about this node's files. Each blocks, and so runs on a thread."""

from __future__ import annotations

import os
import posixpath
from contextlib import suppress

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown
from condor_mpi.node.files.sharing import SharingFolder
from condor_mpi.node.scratch import NAME, Scratch
from condor_mpi.protocol.requests import Listed
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles


class FileHandlers:
    """Each method takes the fields of the request that it answers."""

    def __init__(self, site: Site, options: RunOptions, scratch: Scratch, attempt: int) -> None:
        self._site, self._options, self._scratch, self._attempt = site, options, scratch, attempt
        ignored = {*site.ignored, NAME, *((RECORDS, *site.rules.reserved) if site.in_place else ())}
        self.folder = SharingFolder(site.workdir, site.node, ignored, disposable=not site.in_place)
        self._keep_dir = None if site.in_place else options.keep_dir

    def check_keep_dir(self) -> None:
        if self._keep_dir:
            from condor_mpi.transfer import keep

            keep.check_keep_dir(self._keep_dir)
            for copy in keep.own_copies(self._keep_dir):
                if copy.expired:
                    keep.remove(copy.path)

    def list_output(self) -> Listed:
        site, keep_dir = self._site, self._keep_dir
        entries, found = self.folder.owed(site.rules, self._options)
        kept = problem = ""
        if keep_dir and entries:
            from condor_mpi.transfer import keep

            try:
                kept = keep.keep(keep_dir, site.global_id, self._attempt, site.workdir, entries)
            except OSError as error:
                problem = f"could not keep a copy of its output in {keep_dir}: {error.strerror}."
        asked = site.rules.listed or (), site.rules.remaps
        return Listed(entries, found, kept, problem, *asked, self.folder.left_out)

    def checksum(self, sources: list[str]) -> dict[str, str]:
        sums = {}
        for source in sources:
            with suppress(OSError):
                sums[source] = whole_files.checksum(LocalFiles(self._site.workdir), source)
        return sums

    def find_kept(self, attempt: int) -> list[tuple[int, str]]:
        from condor_mpi.transfer import keep

        wanted = keep.job_key(self._site.global_id), attempt
        copies = keep.own_copies(self._options.keep_dir) if self._options.keep_dir else ()
        return [(copy.node, copy.path) for copy in copies if (copy.job, copy.attempt) == wanted]

    def drop_kept(self, attempt: int) -> None:
        from condor_mpi.transfer import keep

        for _, path in self.find_kept(attempt):
            keep.remove(path)

    def list_files(self, paths: list[str], deep: bool) -> list[Entry]:
        entries = []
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

    def move_into_place(self, entries: list[Entry], holding: str) -> None:
        from condor_mpi.transfer import checkpoint

        checkpoint.move_into_place(entries, self._scratch.subfolder(holding), self._site.workdir)

    def read_file(self, path: str, offset: int, size: int) -> bytes:
        with open(os.path.join(self._site.workdir, path), "rb") as file:
            return os.pread(file.fileno(), size, offset)

    def hold_bytes(self, holding: str, number: int, data: bytes) -> None:
        with open(f"{self._scratch.subfolder(holding)}/{number}", "ab") as file:
            file.write(data)
