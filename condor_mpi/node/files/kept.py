"""List, recover and expire kept copies, for `condor-mpi kept` and a wrapper's `--kept`."""

from __future__ import annotations

import argparse
import json
import os
import pwd
import re
import shutil
import time
from collections.abc import Sequence

from condor_mpi.model.errors import UsageError
from condor_mpi.model.hints import NoReturn
from condor_mpi.transfer.kept import keep, keep_places

_EXAMPLE = """example:
  {0}
  {0} --recover 412.0 --to /home/ada/rescued
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`.")


def _owner(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _job_of(copy: keep.KeptCopy) -> str:
    """Return the job's number. A copy is named after its global id, SCHEDD#CLUSTER.PROC#TIME."""
    found = re.search(r"_(\d+\.\d+)_\d+-\w+$", copy.job)
    return found[1] if found else copy.job


def _is_of(copy: keep.KeptCopy, job: str) -> bool:
    return _job_of(copy) in (job, f"{job}.0")


def manage(program: str, words: Sequence[str]) -> int:
    parser = _Parser(
        program,
        description="Output that jobs kept on this host because it was not delivered.",
        epilog=_EXAMPLE.format(program),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "folder",
        metavar="KEEP_DIR",
        nargs="?",
        help=f"default: {keep_places.HOST_PLACE} and your own ~/.local/state/condor-mpi/kept",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--recover", metavar="JOB", help="copy this job's files out")
    parser.add_argument("--to", metavar="DIR", default=".", help="where to (default: here)")
    action.add_argument(
        "--expire", action="store_true", help=f"remove those older than {keep.EXPIRY_DAYS} days"
    )
    parser.add_argument("--json", action="store_true", help="list as JSON")
    arguments = parser.parse_args(words)
    try:
        folders = (
            [arguments.folder]
            if arguments.folder
            else filter(os.path.isdir, keep_places.default_places())
        )
        copies = [copy for folder in folders for copy in keep.copies(folder)]
        if arguments.recover:
            _recover([c for c in copies if _is_of(c, arguments.recover)], arguments.to)
        elif arguments.expire:
            keep.expire(copies)
        else:
            _list(copies, arguments.json)
    except OSError as error:
        advice = {
            PermissionError: " Only root and the job's account can open a kept copy.",
            FileExistsError: " Nothing is overwritten: name another folder with --to.",
        }
        raise UsageError(f"{error}.{advice.get(type(error), '')}") from error
    except RecursionError:
        raise UsageError("a copy's folders are nested too deeply; copy it with `cp -a`.") from None
    return 0


def _recover(copies: Sequence[keep.KeptCopy], to: str) -> None:
    if not copies:
        raise UsageError(
            "nothing of that job is kept here; without --recover, all copies are listed."
        )
    for copy in copies:
        target = os.path.join(to, f"attempt-{copy.attempt}", f"node-{copy.node}")
        if os.path.islink(files := f"{copy.path}/files"):
            raise UsageError(f"{files} is a link, which no job makes; it was not followed.")
        shutil.copytree(files, target, symlinks=True)
        print(target)


def _facts(copy: keep.KeptCopy) -> dict[str, object]:
    whose = {"job": _job_of(copy), "attempt": copy.attempt, "node": copy.node}
    return {**whose, "owner": _owner(copy.uid), "time": copy.made, "path": copy.path}


def _list(copies: Sequence[keep.KeptCopy], as_json: bool) -> None:
    if as_json:
        print(json.dumps([_facts(copy) for copy in copies]))
        return
    for copy in copies:
        made = time.strftime("%Y-%m-%d %H:%M", time.localtime(copy.made))
        print(
            made, _owner(copy.uid), f"attempt {copy.attempt} node {copy.node}", copy.path, sep="  "
        )
