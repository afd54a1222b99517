"""Find the file that PROGRAM means on this node, and explain why it cannot run."""

from __future__ import annotations

import errno
import os
from collections.abc import Collection
from contextlib import suppress

from condor_mpi.model.commands import LAUNCHERS
from condor_mpi.model.errors import CANNOT_RUN, NOT_FOUND, CondorMpiError, UsageError
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown


def which(name: str, search_path: str) -> str | None:
    paths = (os.path.join(folder, name) for folder in search_path.split(":") if folder)
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), None)


def start_of(path: str, size: int) -> bytes:
    """The first `size` bytes of a file. Empty unless it is a readable, regular file."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(size)
    return b""


def refuse_launcher(word: str, options: RunOptions) -> None:
    if word in LAUNCHERS and not (options.script or options.per_node):
        raise UsageError(
            f"condor-mpi runs {word} itself.",
            next_step="leave it out, as in `-n 12 ./solver`, or add --script.",
        )


def locate(word: str, cwd: str, search_path: str, transferred: Collection[str] = ()) -> str:
    """The path that the program `word` means, which may not exist. `cwd` comes before PATH.

    `transferred` are the paths that inputs had before they were copied into `cwd`. A `word` that
    names such a path means the copy.
    """
    for source in map(os.path.normpath, transferred):
        if "/" in word and f"{os.path.normpath(word)}/".startswith(f"{source}/"):
            copy = os.path.basename(source) + os.path.normpath(word)[len(source) :]
            if os.path.exists(os.path.join(cwd, copy)):
                word = f"./{copy}"
                break
    path = os.path.join(cwd, word.removeprefix("./"))
    if "/" not in word and not os.path.isfile(path):
        return which(word, search_path) or path
    return path


def find_program(word: str, cwd: str, search_path: str, transferred: Collection[str] = ()) -> str:
    path = locate(word, cwd, search_path, transferred)
    if not word or not os.path.exists(path):
        where = "" if "/" in word else " among the node's files or on its PATH"
        raise CondorMpiError(
            f"the program {shown(word)} was not found{where}.",
            NOT_FOUND,
            next_step="give the path that it has on the nodes, or in an HTCondor job add it to "
            "transfer_input_files.",
        )
    if os.path.isfile(path) and not os.access(path, os.X_OK) and path.startswith(f"{cwd}/"):
        with suppress(OSError):  # file transfer, archives and editors all lose the execute bit
            os.chmod(path, os.stat(path).st_mode | 0o100)
    if not os.path.isfile(path) or not os.access(path, os.X_OK):
        why = "it is a folder" if os.path.isdir(path) else "it is not executable"
        raise CondorMpiError(f"the program {shown(word)} cannot be run: {why}.", CANNOT_RUN)
    return path


def explain_exec_failure(path: str, error: BaseException) -> str:
    if not isinstance(error, OSError):
        return str(error)
    first = b"".join(start_of(path, 256).partition(b"\n")[:2])
    if first.startswith(b"#!") and first.endswith(b"\r\n"):
        return "it has Windows line ends (CRLF); convert it with dos2unix"
    if first.startswith(b"#!") and error.errno == errno.ENOENT:
        return f"its interpreter, {shown(os.fsdecode(first[2:].strip()))}, is not on the node"
    if first.startswith(b"\x7fELF") and error.errno in (errno.ENOENT, errno.ENOEXEC):
        return f"it was built for another kind of system than this {os.uname().machine} Linux"
    return str(error.strerror)
