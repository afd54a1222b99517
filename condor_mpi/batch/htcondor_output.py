"""Living with HTCondor's own output transfer, which runs on each node after we exit.

It overwrites the user's files in place, and restarts the job for ever if a listed file is missing.
It skips folders that are not listed, and sockets even if they are.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Collection
from contextlib import suppress

from condor_mpi.model import ads
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.manifest import OutputRules
from condor_mpi.model.files.naming import parents
from condor_mpi.model.files.paths import SPOOL_FOLDER
from condor_mpi.transfer.whole_files import closing

STREAMS = {"Out": "_condor_stdout", "Err": "_condor_stderr"}
_STARTER_FILES = (
    ".job.ad", ".machine.ad", ".update.ad", ".chirp.config", ".execution_overlay.ad",
    ".condor_creds", ".docker_sock", ".docker_stderror", ".docker_stdout", "condor_exec.exe",
)  # fmt: skip
_SEALED = ".condor-mpi-sealed"


def rules(job: ads.Ad) -> OutputRules:
    listed = job.text("TransferOutput")
    origin = job.text("OrigIwd") or "/"
    written = (job.text(name) for name in ("OriginalOut", "OriginalErr", "UserLog"))
    return OutputRules(
        listed=None if listed is None else ads.split_list(listed.strip('"')),
        keep_paths=job.flag("PreserveRelativePaths"),
        remaps=ads.split_remaps(job.text("TransferOutputRemaps") or ""),
        reserved=[os.path.relpath(os.path.join(origin, path), origin) for path in written if path],
    )


def _mounted_from(scratch: str, path: str) -> bool:
    """Whether `path` is really a folder in the sandbox, as /tmp is by default."""
    with suppress(OSError):
        return os.path.samefile(path, scratch + path)
    return False


def own_files(workdir: str) -> set[str]:
    temporary = (path[1:] for path in ("/tmp", "/var/tmp") if _mounted_from(workdir, path))
    return {*_STARTER_FILES, *STREAMS.values(), SPOOL_FOLDER, *temporary}


def refuse_unsupported(job: ads.Ad, output: OutputRules) -> None:
    if job.text("OutputDestination"):
        raise UsageError(
            "`output_destination` cannot be used: output returns through chirp, which only "
            "reaches the access point.",
            next_step="remove that line from the submit file; `initialdir` chooses where output "
            "lands.",
        )
    if job.text("SUBMIT_Iwd"):
        raise UsageError(
            "the job was submitted with -spool or -remote, after which condor_transfer_data "
            "would leave the output behind.",
            next_step="run plain condor_submit on the access point.",
        )
    for name in output.listed or ():
        if "*" in name:
            raise UsageError(
                f"`transfer_output_files` names {name}, but HTCondor knows no wildcards there, "
                "so those files would stay behind.",
                next_step=f"take it out of that line, and add `--output-files {name}` to the "
                "arguments.",
            )
    for name, target in output.remaps:
        if "://" in target:
            raise UsageError(
                f"`transfer_output_remaps` sends {name} to a URL, but output returns through "
                "chirp, which only reaches the access point.",
                next_step="in that line of the submit file, give a path instead.",
            )


def refuse_vanishing(keep_dir: str, scratch: str) -> None:
    real = os.path.realpath(keep_dir)
    for path in (real, *parents(real)):
        if path in (os.path.realpath(scratch), "/dev/shm") or _mounted_from(scratch, path):
            raise UsageError(
                f"--keep-dir {keep_dir} would vanish with the job: HTCondor gives each job its "
                f"own {path}.",
                next_step="name a directory outside it, such as /var/lib/condor-mpi.",
            )


def check_room(job_dir: FileSystem, path: str, probe: str, size: int) -> None:
    job_dir.open(path, "wca").close()
    if size:
        with suppress(PermissionError):  # the file itself is writable, which is all that matters
            try:
                with closing(job_dir.open(probe, "wct")) as file:
                    file.write(bytes(min(size, 4 << 20)))
            finally:
                with suppress(OSError):
                    job_dir.unlink(probe)


def seal(workdir: str, output: OutputRules, streams: Collection[str]) -> None:
    """Leave HTCondor nothing to send and nothing to miss."""
    os.chdir(workdir)
    listed = [path for path in output.listed or () if os.path.normpath(path) != "."]
    everything = len(listed) < len(output.listed or ())
    present = [name for name in streams if os.path.exists(name)]
    spared = {*STREAMS.values(), _SEALED, *(() if everything else _STARTER_FILES)}
    top = (name for name in os.listdir() if name not in spared)
    doomed = [name for name in top if everything or not os.path.isdir(name)]
    for number, path in enumerate((*doomed, *present, *listed)):
        folder = os.path.realpath(os.path.dirname(path.rstrip("/")))
        if f"{folder}/".startswith(f"{os.getcwd()}/"):  # not through a link to somewhere else
            with suppress(OSError):
                _discard(path.rstrip("/"), number)
    for path in sorted((*present, *listed), key=len, reverse=True):
        with suppress(OSError):
            _placeholder(path)


def _discard(path: str, number: int) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        os.makedirs(_SEALED, exist_ok=True)
        os.rename(path, f"{_SEALED}/{number}")
    else:
        os.unlink(path)


def _placeholder(path: str) -> None:
    folder, name = os.path.split(path)
    os.makedirs(folder or ".", exist_ok=True)
    if name and not os.path.lexists(path):
        with socket.socket(socket.AF_UNIX) as placeholder:
            placeholder.bind(".socket")  # an address holds only 107 bytes
        os.rename(".socket", path)
