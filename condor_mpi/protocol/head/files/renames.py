"""Tell the user what becomes of inputs that the program has deleted or renamed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from condor_mpi.model.files.naming import delivered_name
from condor_mpi.model.values import shown, some
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.requests import Listed
from condor_mpi.protocol.tasks import Task


def report_renames(attempt: Attempt, listed: Sequence[Listed]) -> Task[None]:
    remaps = dict(attempt.facts.rules.remaps)
    if removed := {path for answer in listed for path in answer.removed}:
        removed.difference_update(
            entry.source for one in listed for entry in one.entries if entry.copies
        )
    if removed:
        attempt.port.say(
            "inputs that the program deleted or renamed stay in the job's directory: "
            f"{some(map(shown, sorted(removed)), 5)}."
        )
    if new := {delivered_name(old, remaps): name for one in listed for old, name in one.new_names}:
        look = partial(attempt.store.directory.links_among, list(new))
        if links := (yield from attempt.try_to("look for links", look, attempt.after(5))):
            attempt.port.say(
                "an input that is a symbolic link reaches the nodes as a file, so its new name is "
                f"a file too: {some((shown(new[link]) for link in links), 5)}."
            )
