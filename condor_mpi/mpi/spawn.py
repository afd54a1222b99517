"""MPI_Comm_spawn, on nodes whose directories have different paths.

A rank's request names files in its own directory. On the way to the MPI's daemon, that path is
replaced by an *alias* that works on every node. The alias names a descriptor that each daemon has
open on its own directory. The daemon starts only a *shim*, and our node starts the real process.
"""

from __future__ import annotations

import os

from condor_mpi.lean import re

SHIM = "condor-mpi-spawn"  # the daemon starts this in place of each spawned process
SHIM_FOLDER_FD, DIRECTORY_FD = 7, 8  # a daemon has these open
_ALIAS = f"/proc/self/fd/{DIRECTORY_FD}"


def with_alias(request: bytes, workdir: str) -> bytes:
    """Replace `workdir` with the alias, padded to the same length, as PMIx has counted it."""
    own = os.fsencode(workdir)
    if len(own) < len(_ALIAS):
        return request
    return re.sub(re.escape(own) + rb"(?![\w.-])", _ALIAS.encode().ljust(len(own), b"/"), request)


def without_alias(text: str, workdir: str) -> str:
    return re.sub(rf"{_ALIAS}(?!\d)/*", lambda _: f"{workdir}/", text)


def through_shim(request: bytes) -> bytes:
    """Rewrite a whole spawn request to Hydra so that it starts the shim.

    The real program and its directory become two more arguments.
    """
    fields = [line.partition(b"=")[::2] for line in request.split(b"\n")]
    values, last = dict(fields), 0
    folders = {key.replace(b"key", b"val") for key, value in fields if value == b"wdir"}
    added = values[b"execname"], next((values[key] for key in folders), b".")
    lines = []
    for key, value in fields:
        if key == b"execname":
            value = f"/proc/self/fd/{SHIM_FOLDER_FD}/{SHIM}".encode()
        elif key in folders:
            value = b"/"
        elif key == b"argcnt":
            value = b"%d" % (int(value) + len(added))
        lines.append(key + b"=" + value if key not in (b"endcmd", b"") else key)
        last = len(lines) if re.fullmatch(rb"arg(\d+|cnt)", key) else last
    first = int(values[b"argcnt"]) + (b"arg0" not in values)
    lines[last:last] = [b"arg%d=%b" % (first + at, value) for at, value in enumerate(added)]
    return b"\n".join(lines)
