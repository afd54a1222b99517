"""Where an HTCondor job's inputs came from, and where they belong in the sandbox.

HTCondor puts an input from outside the job's directory at the top of the sandbox. `submit` writes
two attributes that say where such a file goes from there, and where output under its name returns.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from condor_mpi.batch.htcondor.job_attributes import ORIGINS, PLACES, decoded
from condor_mpi.model import ads
from condor_mpi.model.errors import Problem
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.model.values import shown, some
from condor_mpi.model.version import MADE_BY
from condor_mpi.process.program import start_of


def origins(job: ads.Ad) -> list[tuple[str, str]]:
    pairs = (word.partition("=") for word in (job.text(ORIGINS) or "").split())
    return [(decoded(place), decoded(path)) for place, _, path in pairs if path]


def put_in_place(job: ads.Ad, workdir: str) -> None:
    """Move the inputs to the places that `submit` chose. Doing it again changes nothing."""
    places = [decoded(word) for word in (job.text(PLACES) or "").split()]
    for place in sorted(places, key=lambda place: (place.endswith("/"), len(place))):
        target, arrived = f"{workdir}/{place}", f"{workdir}/{os.path.basename(place)}"
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if not os.path.lexists(target) and os.path.lexists(arrived):
            os.rename(arrived, target)


def sources(job: ads.Ad) -> list[str]:
    """All that HTCondor reads on the access point at each start, as the submit file names it."""
    found = ads.split_list(job.text("TransferInput") or "")
    for name, switch in (("Cmd", "TransferExecutable"), ("In", "TransferIn")):
        path = job.text(f"Orig{name}") or job.text(name)
        if path and path != os.devnull and job.flag(switch, default=True):
            found.append(path)
    return found


def _executable(job: ads.Ad) -> str:
    return job.text("OrigCmd") or job.text("Cmd") or ""


def executable_name(job: ads.Ad) -> str:
    return os.path.basename(_executable(job))


def runs_a_script(job: ads.Ad, workdir: str) -> bool:
    """Whether the job's executable is anything but a wrapper."""
    path = _executable(job)
    copies = (
        "condor_exec.exe",
        os.path.basename(path),
        path.removeprefix(f"{job.text('OrigIwd')}/"),
    )
    names = (*copies, path) if job.flag("TransferExecutable", default=True) else (path,)
    starts = (start_of(os.path.join(workdir, name), 200) for name in names)
    return not any(MADE_BY.encode() in start for start in starts)


def possible_origins(path: str, inputs: Sequence[str]) -> Iterator[str]:
    """Where on the access point a file of the sandbox may have come from."""
    for source in inputs:
        folder, name = os.path.split(source)
        if name in ("", path.partition("/")[0]):
            yield os.path.join(folder, path)
        elif f"{path}/".startswith(f"{os.path.normpath(source)}/"):  # preserve_relative_paths
            yield path


def top_names(paths: Sequence[str]) -> set[str] | None:
    """What inputs may be called at the top of the sandbox. None if only the access point knows."""
    if any(os.path.basename(path) in ("", ".", "..") or "$" in path for path in paths):
        return None
    parts = (os.path.normpath(path.partition("?")[0] or path).split("/") for path in paths)
    return {*map(os.path.basename, paths), *(n for names in parts for n in (names[0], names[-1]))}


def records_warnings(workdir: str) -> list[str]:
    """Warn if the inputs hold run records, as when a submit file sends a whole folder."""
    found = []
    for folder, folders, _ in os.walk(workdir):
        if RECORDS in folders and set(os.listdir(f"{folder}/{RECORDS}")) - {"files"}:
            found.append(shown(os.path.relpath(f"{folder}/{RECORDS}", workdir)))
        folders[:] = [name for name in folders if not name.startswith(RECORDS)]
    warning = Problem(
        f"warning: the job's inputs hold {some(sorted(found))}, with the records of earlier jobs. "
        "Every node is sent a copy.",
        "in transfer_input_files, name what is needed in place of the whole folder.",
    )
    return [str(warning)] if found else []
