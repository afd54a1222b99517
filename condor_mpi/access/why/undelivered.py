"""Say which of a job's files are not in its directory, and where they are."""

from __future__ import annotations

import re
from contextlib import suppress

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.records.undelivered import spare_copies, undelivered, where_to_look
from condor_mpi.model.errors import Problem
from condor_mpi.model.files.manifest import FOLDER
from condor_mpi.model.values import plural, shown, some

_NAMES_THE_MISSING = re.compile("did not (arrive|come home)")  # the latter in older records


def with_undelivered(info: JobInfo, problem: Problem) -> Problem:
    """Add to an explanation the files that wait or never arrived, and how to get them."""
    text, step = problem
    last, attempts = info.last_attempt(), []
    with suppress(OSError):
        attempts = undelivered(info.record)
    entries = [e for attempt in attempts for e in attempt.waiting if e.kind != FOLDER]
    if waiting := sorted({shown(entry.shares or entry.name) for entry in entries}):
        if "condor-mpi recover" not in text + step:
            verb = "wait" if waiting[1:] else "waits"
            text += (
                f"\n{plural(len(waiting), 'file')} {verb} in its run record: {some(waiting, 5)}."
            )
        if "condor-mpi recover" not in step and not all(entry.shares for entry in entries):
            when = "If it will not run again, " * info.queued
            which = "those that wait" if step else "them"
            step = f"{step}\n{when}`condor-mpi recover {info.id}` puts {which} in place.".lstrip()
    elif re.search(r"waits? in \S+/staged/", text):
        text += "\nBy now, no file waits there any more."
    missing = [shown(entry.name) for attempt in attempts for entry in attempt.missing]
    if missing and not any(
        _NAMES_THE_MISSING.search(one.text) and one.text in text for one in last.problems
    ):
        text += (
            f"\n{plural(len(missing), 'file')} did not reach the access point: {some(missing, 5)}."
        )
        text += f"\n{where_to_look(info.record, next(a for a in attempts if a.missing))}"
    if any(one.missing and spare_copies(info.record, one.attempt) for one in attempts):
        text += (
            "\nAn archive of its smaller files is on the access point, and "
            f"`condor-mpi recover {info.id}` unpacks it."
        )
    text = "\n".join(filter(None, (text, *(attempt.doubt for attempt in attempts))))
    ran = any(phase == "running" for phase, _ in last.phases())
    in_place = all(member.get("in_place") for member in last.members.values())
    listed = last.all("listed") or any(a.manifest and a.attempt == last.number for a in attempts)
    if info.group and info.queued and info.get("ShadowBday") and ran and not last.last("ended"):
        text += f"\nAttempt {last.number} is still stopping."
    elif ran and not in_place and not listed:
        rest = "any other files" if waiting else "the files"
        text += (
            f"\nAttempt {last.number} ended before node 0 could list its output, so {rest} "
            "that it wrote were not delivered."
        )
    return Problem(text, step)
