"""Tell the user when a failed program has named a file that stayed in the job's directory."""

from __future__ import annotations

import os
import shlex

from condor_mpi.model.files.mentions import mentioned_paths, path_above
from condor_mpi.model.outcome import FAILED, Outcome
from condor_mpi.model.values import shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Task

_TO_LOOK = 5
_MOST_NAMED = 8
_FROM_ABOVE = (
    "give that path as an argument under `condor-mpi submit`, or use one within the job's "
    "directory, or --shared-fs."
)


def with_unsent(attempt: Attempt, outcome: Outcome, stdout: bytes, stderr: bytes) -> Task[Outcome]:
    """Return the outcome with a hint about files that the program named but was not sent.

    `stdout` and `stderr` are the last bytes of what all ranks have printed.
    """
    if outcome.kind == FAILED:
        said = f"{os.fsdecode(stderr)}\n{outcome.stderr_tail}"
        paths = mentioned_paths(said, os.fsdecode(stdout))
        if above := path_above(said):
            text = (
                f"{shown(above)} may lie outside the job's directory. The nodes have no copy of "
                "what is there, and cannot write there."
            )
            step = outcome.next_step or _FROM_ABOVE
            outcome = outcome._replace(message=f"{outcome.message}\n{text}", next_step=step)
    else:  # the program was not found, or a setup script failed
        paths = mentioned_paths("", outcome.message)
    if not paths:
        return outcome
    round_ = attempt.nodes.ask_all(requests.FindUnsent(paths), attempt.after(_TO_LOOK))
    answers = yield from round_.wait(lambda: attempt.hurried)
    unsent = {
        path: name
        for path, name in answers.get(0, {}).items()
        if all(path in answer for answer in answers.values())
    }
    found = dict.fromkeys(unsent.values())
    names = [name for name in found if not any(other.startswith(f"{name}/") for other in found)]
    if not names:
        return outcome
    names = sorted(names[:_MOST_NAMED])
    it, are, were = ("them", "are", "were") if names[1:] else ("it", "is", "was")
    text = (
        f"{some(map(shown, names))} {are} in the job's directory, but {were} not sent to the nodes."
    )
    flags = " ".join(f"-i {shlex.quote('./' * name.startswith('-') + name)}" for name in names)
    step = (
        f"if the program needs {it}, add `{flags}` to `condor-mpi submit`. "
        f"In a submit file, add {it} to `transfer_input_files`"
    )
    if any("/" in name for name in names):
        step += ", and set `preserve_relative_paths = true`"
    if any(os.path.isabs(path) for path in unsent):
        step += f". The program must name {it} by a relative path"
    if outcome.kind == FAILED and outcome.next_step:
        step += f". Otherwise, {outcome.next_step.rstrip('.')}"
    return outcome._replace(message=f"{outcome.message}\n{text}", next_step=f"{step}.")
