"""Find the paths that a failed program's last messages may be about.

The aim is to name a file that the user forgot to send. These are only guesses. The caller believes
a guess if the job's directory has that path and no node does. So the rules here leave out what
would pass that check and still mislead: a plain word that happens to be a file's name, and the
source file in a traceback or an assertion.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from condor_mpi.model.files.paths import WORKDIR

_MOST = 64
_LONGEST_LINE = 1000
_MISSING = re.compile(
    r"(?i)no such file|no module named|not found|not exist|n't exist|missing|ENOENT|\bf?open\b"
    r"|nonexistent|error (?:open|read|load)ing"
    r"|(?:cannot|can't|could ?not|couldn't|unable to|failed to) (?:find|read|load|access)"
)
_SOURCE_LINE = re.compile(
    r"""(?i)(?:\bat )?line \d+ (?:of|in) (?:file )?\S+|source file: +\S+"""
    r"""|(?<![^\s"'(\[])[^\s"'(\[]+["']?(?::\d+|\(\d+\)|(?:[,:]| at)? \(?line \d+\b(?! of))"""
)
_SANDBOX = re.compile(rf"^/.*?/dir_\d+(?:/scratch)?(?:/{WORKDIR})?/")
_QUOTED = re.compile(r"""(?<!\w)['"`\u2018]([^'"`\u2018\u2019]+)['"\u2019]""")
_WORD = re.compile(r"""[^\s'"`\u2018\u2019()<>\[\]{},;:=]+""")


def mentioned_paths(stderr: str, other: str) -> list[str]:
    """The paths that the two texts mention, the latest first.

    Lines about something missing come before all others. In the `other` text, only they count.
    """
    lines = [*filter(_MISSING.search, other.splitlines()), *stderr.splitlines()]
    lines.sort(key=lambda line: bool(_MISSING.search(line)))
    paths = (path for line in reversed(lines) for path in _paths_in(line[-_LONGEST_LINE:]))
    return list(dict.fromkeys(paths))[:_MOST]


def _paths_in(line: str) -> Iterator[str]:
    if module := re.search(r"No module named '([\w.]+)'", line):
        path = module[1].replace(".", "/")
        yield from (f"{path}.py", path)
        return
    missing = bool(_MISSING.search(line))
    line = _SOURCE_LINE.sub(" ", line)
    words = [word.rstrip(".!?") for word in _WORD.findall(line)]
    names = [*_QUOTED.findall(line), *(w for w in words if re.search(r"[./_\d]|^[A-Z]{4,}$", w))]
    if missing:  # as in `cat: my input: No such file`, and `cannot open input`
        names += [part.strip() for part in line.split(": ")[1:] or [line]]
        names += re.findall(r"^([^:]+): No such file", line)
        names += re.findall(r"(?i)\b(?:open|opening|find|read|load|file|program) ([\w-]+)", line)
    for name in names:
        path = posixpath.normpath(_SANDBOX.sub("", name))
        if path.strip("./") and not path.startswith("../") and path.isprintable():
            if missing or re.search(r"[./]", path):
                yield path
            if missing and (folder := posixpath.dirname(path)).strip("/"):
                yield folder  # a file cannot be made in a folder that was not sent


def path_above(stderr: str) -> str:
    """The latest path in `stderr` that starts with `../` and could not be used. Empty if none."""
    for line in reversed(stderr.splitlines()):
        if "Permission denied" in (line := line[-_LONGEST_LINE:]) or _MISSING.search(line):
            for word in _WORD.findall(_SOURCE_LINE.sub(" ", line)):
                if word.startswith("../") and word.isprintable():
                    return str(word)
    return ""
