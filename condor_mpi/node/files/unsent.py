"""Which of the paths that a failed program has named were never on this node."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from condor_mpi.batch.site import Site
from condor_mpi.chirp.client import Chirp
from condor_mpi.model.files.paths import RECORDS, parents
from condor_mpi.process import threads


def find_unsent(site: Site, paths: Sequence[str]) -> dict[str, str]:
    """Map each path that was not sent to its name in the job's directory.

    Only node 0 checks that the job's directory has such a file.
    """
    if site.in_place or not isinstance(site.job_dir, Chirp):
        return {}
    root = os.path.join(site.job_dir.root, "")
    sent = {os.path.normpath(path).removeprefix(root) for path in site.transferred}
    unsent = {}
    for path in paths:
        threads.check()
        name = path.removeprefix(root)
        here = (os.path.join(site.workdir, one) for one in (path, name))
        if os.path.isabs(name) or RECORDS in name.split("/") or name in site.rules.reserved:
            continue
        if sent.intersection((".", name, *parents(name))) or any(map(os.path.lexists, here)):
            continue
        with suppress(OSError):
            if not site.node:
                site.job_dir.stat(name)
            unsent[path] = name
    return unsent
