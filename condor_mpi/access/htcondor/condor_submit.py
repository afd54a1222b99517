"""Submit through the site's own tool: newer bindings cannot use FS with an older schedd."""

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
    """The first job's attributes, as condor_qedit takes them. The bindings quote in another way."""
    ad = _dry_run(text, directory)[0].strip().partition(b"\n\n")[0]
    return dict(re.findall(r"(?m)^(\w+) ?= ?(.*)$", os.fsdecode(ad)))


def queue(text: str, directory: Path, *lines: str) -> int:
    """`lines` join the text. Returns the new job's cluster."""
    done = _run(text, directory, "-terse", *lines)
    if found := re.search(rb"(?m)^(\d+)\.\d+ - ", b"" if done.returncode else done.stdout):
        return int(found[1])
    raise ScheddError(f"the job was not queued. condor_submit said: {_complaint(done)}")
