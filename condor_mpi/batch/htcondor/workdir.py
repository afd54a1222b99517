"""Run the program in a folder below the top of the sandbox.

When a node's wrapper ends, HTCondor copies each new or changed file at the top of the sandbox over
the user's file of that name. It does so even if the wrapper was killed, and it skips folders.
"""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Mapping
from contextlib import suppress

from condor_mpi.batch.htcondor.sandbox import Sandbox, link_tree
from condor_mpi.lean import re
from condor_mpi.model.files.paths import WORKDIR, parents

_WORKING_DIRECTORIES = ("_CONDOR_SCRATCH_DIR", "_CONDOR_JOB_IWD")


def move_down(top: str, sandbox: Sandbox) -> None:
    """Move the inputs to the program's folder. HTCondor's own files stay, and get a link there."""
    names, workdir = set(os.listdir(top)) - {WORKDIR.partition("/")[0]}, f"{top}/{WORKDIR}"
    unlock(top)  # a job that listed `.` may have left these folders among the inputs
    os.makedirs(workdir, exist_ok=True)
    for name in names:
        old, new = f"{top}/{name}", f"{workdir}/{name}"
        try:
            os.symlink(old, new) if sandbox.is_htcondors(name) else _move(old, new)
        except OSError as error:
            if any(f"{path}/".startswith(f"{name}/") for path in sandbox.mounted):
                os.symlink(old, new)
            elif error.errno != errno.EBUSY:
                raise
            elif os.listdir(old):  # a container's runtime has mounted on it, and it has inputs
                link_tree(old, new)
    for name in names & _holding_python(top):
        with suppress(FileExistsError):
            os.symlink(f"{workdir}/{name}", f"{top}/{name}")
    _set_modes(top, 0o555)


def _holding_python(top: str) -> set[str]:
    """The names at the top that hold our Python, which may be an input and has more to import."""
    paths = map(os.path.abspath, (sys.executable, *sys.path))
    return {path[len(top) + 1 :].split("/")[0] for path in paths if path.startswith(f"{top}/")}


def _move(old: str, new: str) -> None:
    try:
        os.rename(old, new)
    except PermissionError:  # only a writable folder can change its parent
        mode = os.stat(old).st_mode
        os.chmod(old, mode | 0o200)
        os.rename(old, new)
        os.chmod(new, mode)


def hide(top: str) -> None:
    """Make the program's folder unlistable, for a job with `.` in `transfer_output_files`.

    HTCondor would otherwise try to send the named pipes below it, and hang.
    """
    os.chmod(f"{top}/{WORKDIR.partition('/')[0]}", 0o111)


def unlock(top: str) -> None:
    with suppress(OSError):
        _set_modes(top, 0o755)


def _set_modes(top: str, mode: int) -> None:
    for folder in sorted(parents(WORKDIR)):
        os.chmod(f"{top}/{folder}", mode)


def variables(top: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that name the top of the sandbox, with the program's folder instead."""

    def moved(value: str) -> str:
        marked = value.replace(top, "\0")  # no variable can hold that
        return re.sub(r"(?<![\w/.\0-])\0(?![\w.-])", f"\0/{WORKDIR}", marked).replace("\0", top)

    return {
        name: moved(value)
        for name, value in environment.items()
        if top in value and (name in _WORKING_DIRECTORIES or not name.startswith("_CONDOR_"))
    }
