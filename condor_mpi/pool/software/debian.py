"""Unpack Debian 13 packages into a folder, as any user, through the machine's own mirror.

apt runs with the machine's proxies, credentials and keys, so signatures are checked, but with
package lists of its own: the system's lists and installed packages are never touched.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from condor_mpi.pool.commands import CommandError, run
from condor_mpi.pool.progress import Advance, Progress

_SUITE = "trixie"
_DEBIAN_SUITES = {"buster", "bullseye", "bookworm", "trixie", "forky", "sid"}
_DEBIAN_ALIASES = {"oldoldstable", "oldstable", "stable", "testing", "unstable"}
_TIMEOUT = 1800

# apt's hooks are cleared, since they would refresh or clean the system's own caches.
_APT_CONFIG = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::Etc::SourceList "{folder}/sources.list";
Dir::Etc::SourceParts "{folder}/empty";
Dir::Etc::Preferences "{folder}/status";
Dir::Etc::PreferencesParts "{folder}/empty";
Dir::State::Lists "{folder}/lists";
Dir::State::status "{folder}/status";
Dir::Cache "{folder}/cache";
APT::Default-Release "";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::IndexTargets::deb::Contents-deb::DefaultEnabled "false";
"""


class AptError(Exception):
    """The packages cannot be had here. The text says why, to follow a colon."""


def unpack(
    packages: Sequence[str], title: str, target: Path, scratch: Path, progress: Progress
) -> None:
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise AptError("this machine has no apt.")
    try:
        apt = _private_apt(scratch, _mirror())
        with progress.step("Reading Debian's package list") as advance:
            run([*apt, "update"], timeout=_TIMEOUT, on_line=_follow(advance))
        with progress.step(f"Fetching {title}") as advance:
            download = [*apt, "download", *packages]
            run(download, timeout=_TIMEOUT, cwd=scratch, on_line=_follow(advance))
            for archive in sorted(scratch.glob("*.deb")):
                run(["dpkg-deb", "--extract", str(archive), str(target)], timeout=_TIMEOUT)
    except CommandError as error:
        raise AptError(f"apt failed.\n{error.evidence}") from None


def _mirror() -> str:
    """Return the address at which this machine gets Debian's main archive."""
    # Only lists that were downloaded tell Debian from a vendor that uses the same suite names.
    for address in _sources("Origin: Debian", "Label: Debian"):
        return address
    for suites in (_DEBIAN_SUITES, _DEBIAN_ALIASES):
        found = [
            address for address, suite in _sources("--no-release-info").items() if suite in suites
        ]
        if found:
            return min(found, key=lambda address: not address.rstrip("/").endswith("/debian"))
    raise AptError("none of apt's sources is a Debian mirror.")


def _sources(*selection: str) -> dict[str, str]:
    """Map the address of each selected source to the suite that it serves."""
    listing = run(
        [
            *("apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)"),
            *("Identifier: Packages", "Component: main", *selection),
        ]
    )
    sources: dict[str, str] = {}
    for line in listing.splitlines():
        address, _, suite = line.rpartition(" ")
        if suite in _DEBIAN_SUITES | _DEBIAN_ALIASES:
            sources.setdefault(address, suite)
    return sources


def _private_apt(folder: Path, mirror: str) -> list[str]:
    """Set up lists and a cache for apt in `folder`, and return the command that uses them."""
    for name in ("empty", "lists/partial", "cache/archives/partial"):
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    (folder / "sources.list").write_text(f"deb {mirror} {_SUITE} main\n")
    config = _APT_CONFIG.format(folder=folder)
    if os.geteuid() == 0:
        config += 'APT::Sandbox::User "root";\n'  # apt's own account cannot enter our cache
    (folder / "apt.conf").write_text(config)
    return ["apt-get", "-qq", "-c", str(folder / "apt.conf"), "-o", "APT::Status-Fd=1"]


def _follow(advance: Advance) -> Callable[[str], None]:
    def on_line(line: str) -> None:
        fields = line.split(":")  # dlstatus:ITEM:PERCENT:TEXT
        if fields[0] == "dlstatus":
            advance(float(fields[2].replace(",", ".")) / 100)

    return on_line
