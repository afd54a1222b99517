"""Keep HTCondor's own output transfer from doing harm. It runs on each node after we exit.

That transfer overwrites the user's files in place. It restarts the job for ever if a file is
missing that is *listed* in `transfer_output_files`. It skips folders that are not listed, and
sockets even if they are. So a socket serves as a *placeholder* for a listed file.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from condor_mpi.batch.htcondor import inputs as htcondor_inputs
from condor_mpi.batch.htcondor import job_attributes
from condor_mpi.batch.htcondor.sandbox import Sandbox, is_mounted_from
from condor_mpi.model import ads
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.manifest import OutputRules
from condor_mpi.model.files.paths import parents
from condor_mpi.model.hints import Callable

STREAMS = {"Out": "_condor_stdout", "Err": "_condor_stderr"}
_MOST_REMAPS = 128  # HTCondor's MAX_REMAP_RECURSIONS
_SEALED = ".condor-mpi-sealed"
_NEEDED_AT_EXIT = ".condor_container_launched"  # without it the starter aborts


def rules(job: ads.Ad, in_place: bool) -> OutputRules:
    """Read what the submit file says about output from the job's ClassAd."""
    listed = job.text("TransferOutput")
    origin = job.text("OrigIwd") or "/"
    written = (*(stream_path(job, name) for name in STREAMS), job.text("UserLog"))
    remaps = ads.split_remaps(job.text("TransferOutputRemaps") or "")
    task_folder = job_attributes.text_of(job, job_attributes.TASK_FOLDER)
    if folder := "" if in_place else task_folder or output_directory(job):
        remaps = [*((old, os.path.join(folder, new)) for old, new in remaps), (".", folder)]
    return OutputRules(
        listed=None if listed is None else ads.split_list(listed.strip('"')),
        keep_paths=job.flag("PreserveRelativePaths"),
        remaps=[*htcondor_inputs.origins(job), *remaps],
        reserved=[os.path.relpath(os.path.join(origin, path), origin) for path in written if path],
    )


def output_directory(job: ads.Ad) -> str:
    """The job's OutputDirectory, as a relative path if it is in the job's directory, or empty."""
    folder = job.text("OutputDirectory")
    return os.path.normpath(folder).removeprefix(f"{job.text('OrigIwd')}/") if folder else ""


def stream_path(job: ads.Ad, name: str) -> str:
    """Where HTCondor's transfer puts `Out` or `Err`; empty if it does not."""
    if not (given := job.text(f"Original{name}")):
        return ""
    pairs = [*ads.split_remaps(job.text("TransferOutputRemaps") or ""), (STREAMS[name], given)]
    path = _remapped(STREAMS[name], dict(reversed(pairs)), _MOST_REMAPS)
    return "" if path in ("", os.devnull) else os.path.join(output_directory(job), path)


def _remapped(path: str, remaps: Mapping[str, str], steps: int) -> str:
    """HTCondor remaps a path or its folder, and then the result again. A loop gives ""."""
    if not steps:
        return ""
    if path in remaps:
        return _remapped(remaps[path], remaps, steps - 1)
    folder, name = os.path.split(path)
    if not folder.strip("/"):
        return path
    return (new := _remapped(folder, remaps, steps - 1)) and os.path.join(new, name)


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


def refuse_vanishing(keep_dir: str, sandbox: Collection[str]) -> None:
    real = os.path.realpath(keep_dir)
    for path in (real, *parents(real)):
        inside = (path == os.path.realpath(one) or is_mounted_from(one, path) for one in sandbox)
        if path == "/dev/shm" or any(inside):
            raise UsageError(
                f"--keep-dir {keep_dir} would vanish with the job: HTCondor gives each job its "
                f"own {path}.",
                next_step="name a directory outside it, such as /var/lib/condor-mpi.",
            )


def seal(workdir: str, output: OutputRules, streams: Collection[str], sandbox: Sandbox) -> None:
    """Remove what HTCondor would send, and leave placeholders for `streams` and listed files.

    HTCondor's own files stay, unless it would send them too.
    """
    os.chdir(workdir)
    listed = _named(output)
    present = [name for name in streams if os.path.exists(name)]
    names = set(os.listdir()) - {*STREAMS.values()}
    if not lists_everything(output):
        doomed = [name for name in names if not (sandbox.is_htcondors(name) or os.path.isdir(name))]
        _replace([*doomed, *_sent_if_renewed(sandbox)], [*present, *listed])
        return
    # With `.` in the list HTCondor sends all that is left, even its own files and a login's keys.
    from shutil import rmtree

    _replace(list(names), [*present, *listed, *names & {_NEEDED_AT_EXIT}])
    rmtree(_SEALED, ignore_errors=True)


def seal_for_script(
    workdir: str, output: OutputRules, streams: Collection[str], unwritten: Callable[[str], bool]
) -> None:
    """Leave placeholders for `streams` and missing listed files, and keep the script's files.

    `unwritten` says whether the script will not write a listed file, which then needs one.
    """
    os.chdir(workdir)
    missing = [path for path in _named(output) if not os.path.lexists(path) and unwritten(path)]
    _replace([], [*filter(os.path.exists, streams), *missing])


def stand_in_for_listed(top: str, output: OutputRules) -> None:
    """Make the placeholders at the start, so that none is missing if the wrapper is killed."""
    seal_for_script(
        top, output, (), lambda path: not os.path.normpath(path).startswith(("/", ".."))
    )


def withhold_stream(top: str, workdir: str, file: str) -> None:
    """Keep HTCondor from sending our stdout or stderr, even if the wrapper is killed."""
    with suppress(OSError):
        os.unlink(f"{top}/{file}")
        _placeholder(f"{top}/{file}")
        if workdir != top:
            os.unlink(f"{workdir}/{file}")  # the link to it, which no program could open now


def remove_placeholders(workdir: str, output: OutputRules) -> None:
    """Remove the placeholders that an earlier call of the wrapper has left."""
    for path in (os.path.join(workdir, name) for name in _named(output)):
        with suppress(OSError):
            if stat.S_ISSOCK(os.lstat(path).st_mode):
                os.unlink(path)


def lists_everything(output: OutputRules) -> bool:
    return "." in map(os.path.normpath, output.listed or ())


def _named(output: OutputRules) -> list[str]:
    return [path for path in output.listed or () if os.path.normpath(path) != "."]


def _sent_if_renewed(sandbox: Sandbox) -> set[str]:
    """The credentials that HTCondor would take for output: all but the job's X.509 proxy."""
    return sandbox.credentials - {sandbox.proxy}


def _replace(doomed: Sequence[str], by_placeholders: Sequence[str]) -> None:
    for number, path in enumerate((*doomed, *by_placeholders)):
        folder = os.path.realpath(os.path.dirname(path.rstrip("/")))
        if f"{folder}/".startswith(f"{os.getcwd()}/"):  # not through a link to somewhere else
            with suppress(OSError):
                _discard(path.rstrip("/"), number)
    for path in sorted(by_placeholders, key=len, reverse=True):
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
        os.mknod(path, stat.S_IFSOCK | 0o755)
