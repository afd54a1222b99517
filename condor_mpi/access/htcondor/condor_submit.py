"""Queue or preview a submit file with the site's own `condor_submit`.

The Python bindings are not used for this. Newer bindings cannot authenticate to an older schedd by
HTCondor's file system method (FS).
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from condor_mpi.access.errors import ScheddError
from condor_mpi.access.htcondor.schedd import ClassAd, bindings
from condor_mpi.model.errors import UsageError


def _run(text: str, directory: Path, *flags: str) -> subprocess.CompletedProcess[bytes]:
    tool = shutil.which("condor_submit")
    if tool is None:
        raise ScheddError(
            "condor_submit is not on PATH, so this is not an HTCondor access point.",
            next_step="log in to one, or start a pool here with `condor-mpi pool up`.",
        )
    return subprocess.run(
        [tool, *flags, "-"], input=os.fsencode(text), cwd=directory, capture_output=True
    )


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return " ".join(done.stderr.decode(errors="replace").replace("ERROR:", "").split())


def _dry_run(text: str, directory: Path) -> tuple[bytes, str]:
    with tempfile.NamedTemporaryFile("rb") as file:
        done = _run(text, directory, "-dry-run", file.name)
        if done.returncode:
            raise UsageError(f"condor_submit cannot use the submit file: {_complaint(done)}")
        return file.read(), _complaint(done)


def preview(text: str, directory: Path) -> tuple[ClassAd, str]:
    """The ad that the job would have, and condor_submit's warnings. Nothing is queued."""
    (ad, warnings), classad = _dry_run(text, directory), bindings().classad
    return classad.parseOne(ad.decode(errors="replace"), classad.ParserType.Old), warnings


def expressions(text: str, directory: Path) -> dict[str, str]:
    """The first job's attributes as texts that `condor_qedit` takes. Nothing is queued.

    They are not parsed with the bindings, because those quote strings in another way.
    """
    ad = _dry_run(text, directory)[0].strip().partition(b"\n\n")[0]
    return dict(re.findall(r"(?m)^(\w+) ?= ?(.*)$", os.fsdecode(ad)))


def queue(text: str, directory: Path, *lines: str) -> int:
    """Queue the submit file `text`, with `lines` added to it. Returns the new cluster's number."""
    done = _run(text, directory, "-terse", *lines)
    if found := re.search(rb"(?m)^(\d+)\.\d+ - ", b"" if done.returncode else done.stdout):
        return int(found[1])
    raise ScheddError(f"the job was not queued. condor_submit said: {_complaint(done)}")
