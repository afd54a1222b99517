"""Find HTCondor's daemons and tools: the installed ones, else Debian 13's in the cache."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.pool.commands import CommandError, run
from condor_mpi.pool.progress import Progress
from condor_mpi.pool.software import debian
from condor_mpi.pool.software.cache import cached

# HTCondor and every library that its daemons load, down to the C library: the host's may be older.
_PACKAGES = (
    *("condor", "libc6", "libstdc++6", "libgcc-s1", "libgomp1"),
    *("libssl3t64", "libpcre2-8-0", "libuuid1", "zlib1g", "libzstd1"),
)
_DAEMONS = ("master", "collector", "negotiator", "schedd", "shadow", "startd", "starter")

# Runs a fetched program through the fetched dynamic loader. The library path is an argument,
# because jobs would inherit LD_LIBRARY_PATH.
_LAUNCHER = """\
#!/bin/sh
usr=${{0%/*}}/{up}/unpacked/usr
exec "$usr/{loader}" --library-path "$usr/{libraries}:$usr/lib" "$usr/{program}" "$@"
"""


@dataclass(frozen=True)
class Release:
    """A folder with HTCondor's `bin`, `sbin` and `libexec`."""

    prefix: Path
    fetched: bool

    @property
    def libexec(self) -> Path:
        layouts = (self.prefix / "libexec/condor", self.prefix / "lib/condor/libexec")
        return next((path for path in layouts if path.is_dir()), self.prefix / "libexec")

    def tools(self) -> list[Path]:
        return sorted(self.prefix.glob("*bin/condor_*"))

    def version(self) -> str:
        environment = {**os.environ, "CONDOR_CONFIG": "ONLY_ENV"}
        try:
            return run([str(self.prefix / "bin/condor_version")], env=environment).split()[1]
        except CommandError as error:
            remedy = "delete that folder to fetch it anew" if self.fetched else "reinstall it"
            raise CondorMpiError(
                f"the HTCondor in {self.prefix} does not run.\n{error.evidence}",
                next_step=f"{remedy}.",
            ) from None


def find_htcondor(progress: Progress) -> Release:
    # An ordinary user's PATH often has the tools but not the daemons, which lie in sbin. The first
    # tools on it may be a pool's scripts, or come without daemons.
    for folder in os.get_exec_path():
        for name in ("condor_master", "condor_submit"):
            found = shutil.which(name, path=folder)
            if found:
                prefix = Path(found).resolve().parent.parent
                if all((prefix / f"sbin/condor_{daemon}").exists() for daemon in _DAEMONS):
                    return Release(prefix, fetched=False)
    prefix = cached("htcondor", lambda target, scratch: _fetch(target, scratch, progress), progress)
    return Release(prefix, fetched=True)


def _fetch(target: Path, scratch: Path, progress: Progress) -> None:
    """Unpack HTCondor, and write a script for each program that runs it with its own libraries."""
    try:
        debian.unpack(_PACKAGES, "HTCondor", target / "unpacked", scratch, progress)
    except debian.AptError as error:
        raise CondorMpiError(
            f"HTCondor is not installed, and cannot be fetched: {error}",
            next_step="install HTCondor's `condor` package, or unpack its tarball and put its "
            "`sbin` on PATH. It needs no configuration and no running service.",
        ) from None
    usr = target / "unpacked/usr"
    loader = next(usr.glob("lib/*/ld*.so.*")).relative_to(usr)
    for folder in ("bin", "sbin", "libexec/condor"):
        (target / folder).mkdir(parents=True)
        for program in filter(_is_binary, (usr / folder).iterdir()):
            launcher = target / folder / program.name
            launcher.write_text(
                _LAUNCHER.format(
                    up=os.path.relpath(target, launcher.parent),
                    loader=loader,
                    libraries=loader.parent,
                    program=program.relative_to(usr),
                )
            )
            launcher.chmod(0o755)


def _is_binary(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".so":
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
