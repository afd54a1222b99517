"""The requests about files. Each blocks, so each runs on a thread of its own."""

from __future__ import annotations

import os
import posixpath
import threading
from contextlib import suppress

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.values import shown
from condor_mpi.node.context import Context
from condor_mpi.protocol import requests
from condor_mpi.transfer import scan


def list_output(context: Context, request: requests.ListOutput) -> requests.Listed:
    site, keep_dir = context.site, context.options.keep_dir
    entries, found = context.folder.owed(site.rules, context.options)
    kept = problem = ""
    if keep_dir and entries and not site.in_place:
        from condor_mpi.transfer import keep

        try:
            kept = keep.keep(keep_dir, site.global_id, request.attempt, site.workdir, entries)
        except OSError as error:
            problem = f"could not keep a copy of its output in {keep_dir}: {error.strerror}."
    return requests.Listed(
        entries, found, kept, problem, site.rules.listed or (), site.rules.remaps
    )


def checksum(context: Context, request: requests.Checksum) -> dict[str, str]:
    sums = {}
    for source in request.sources:
        with suppress(OSError):
            sums[source] = scan.checksum(os.path.join(context.site.workdir, source))
    return sums


def find_kept(context: Context, request: requests.FindKept) -> list[tuple[int, str]]:
    from condor_mpi.transfer import keep

    if not context.options.keep_dir:
        return []
    wanted = keep.job_key(context.site.global_id), request.attempt
    copies = keep.own_copies(context.options.keep_dir)
    return [(copy.node, copy.path) for copy in copies if (copy.job, copy.attempt) == wanted]


def drop_kept(context: Context, request: requests.DropKept) -> None:
    from condor_mpi.transfer import keep

    for _, path in find_kept(context, requests.FindKept(request.attempt)):
        keep.remove(path)


def list_files(context: Context, request: requests.ListFiles) -> list[Entry]:
    entries = []
    for given in request.paths:
        path = posixpath.normpath(given)
        folder = os.path.isdir(os.path.join(context.site.workdir, path))
        name = "" if path == "." or (folder and not request.deep) else posixpath.basename(path)
        try:
            entries += context.folder.named(path, name, request.deep)
        except OSError as error:
            raise CondorMpiError(f"{shown(given)}: {error.strerror}") from error
    return entries


def snapshot(context: Context, request: requests.Snapshot) -> list[Entry]:
    from condor_mpi.transfer import checkpoint

    return checkpoint.snapshot(context.site.workdir, request.entries, context.subfolder("snapshot"))


def fetch(context: Context, request: requests.Fetch) -> None:
    from condor_mpi.transfer import checkpoint, retry

    held = context.subfolder(request.holding)
    retry.persist(
        lambda: checkpoint.fetch(context.site.job_dir, request.entries, held), threading.Event()
    )


def move_into_place(context: Context, request: requests.MoveIntoPlace) -> None:
    from condor_mpi.transfer import checkpoint

    checkpoint.move_into_place(
        request.entries, context.subfolder(request.holding), context.site.workdir
    )


def read_file(context: Context, request: requests.ReadFile) -> bytes:
    with open(os.path.join(context.site.workdir, request.path), "rb") as file:
        return os.pread(file.fileno(), request.size, request.offset)


def hold_bytes(context: Context, request: requests.HoldBytes) -> None:
    with open(f"{context.subfolder(request.holding)}/{request.number}", "ab") as file:
        file.write(request.data)
