"""The attributes by which `submit` tells a job's nodes what no submit line can, and their text."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from condor_mpi.lean import re
from condor_mpi.model import ads

ORIGINS = "CondorMpiOrigins"  # PLACE=PATH for each place on the nodes that stands for a path
PLACES = "CondorMpiPlaces"  # folders to make, which end in a slash, and where to move inputs
COMPANION = "CondorMpiCompanion"  # the inbox of the job's companion on the access point
UMASK = "CondorMpiUmask"  # the submitter's, which the program's files then follow
DIRECTIVES = "CondorMpiDirectives"  # true if `submit` has read the script's #SBATCH lines
TASK = "CondorMpiTask"  # the value of an array's task
TASK_FOLDER = "CondorMpiTaskFolder"  # where that task's output goes
RESUME_FROM = "CondorMpiResumeFrom"  # the folder of another job's checkpoint, or NOTHING_LEFT
GAVE_BACK = "CondorMpiGaveBack"  # set by `old_slots`: the start whose exit was no end, or 0


def escaped(path: str) -> str:
    return re.sub(rb"[^\w./+-]", lambda byte: b"%%%02X" % ord(byte[0]), os.fsencode(path)).decode()


def encode(origins: Mapping[str, str], places: Iterable[str]) -> dict[str, str]:
    """The attributes that are needed, as literals with nothing that a submit file would expand."""
    pairs = (f"{escaped(place)}={escaped(path)}" for place, path in origins.items())
    texts = {ORIGINS: " ".join(pairs), PLACES: " ".join(map(escaped, places))}
    return {name: f'"{text}"' for name, text in texts.items() if text}


def decoded(word: str) -> str:
    raw = re.sub(rb"%([0-9A-F]{2})", lambda found: bytes([int(found[1], 16)]), os.fsencode(word))
    return os.fsdecode(raw)


def literal(text: str) -> str:
    return f'"{escaped(text)}"'


def text_of(job: ads.Ad, name: str) -> str:
    """The text of an attribute that `literal` wrote. Empty if the job has none."""
    return decoded(job.text(name) or "")
