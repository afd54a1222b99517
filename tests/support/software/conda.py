"""MPIs and Pythons from conda-forge, which every test host sees."""

from __future__ import annotations

import shutil
from pathlib import Path

from support.software.cache import SOFTWARE, cached, run_tool

PYTHONS = {"too-old": "3.6", "oldest": "3.9", "newest": "3.15"}


def conda_prefix(name: str, *packages: str) -> Path:
    def build(prefix: Path) -> None:
        if not shutil.which("micromamba"):
            raise RuntimeError(
                "The tests fetch MPIs and Pythons from conda-forge. "
                "Install micromamba, put it on PATH and run them again."
            )
        channel = ["--override-channels", "--channel", "conda-forge"]
        run_tool("micromamba", "create", "--yes", "--prefix", prefix, *channel, *packages)

    return cached(SOFTWARE / name, packages, build)


def apptainer() -> Path:
    return conda_prefix("apptainer", "apptainer=1.4.5") / "bin/apptainer"


def debuggers() -> Path:
    """The folder of eu-stack and gdb. No test host has them on its PATH."""
    return conda_prefix("debuggers", "elfutils", "gdb") / "bin"


def python(age: str) -> Path:
    """Return the interpreter for a key of `PYTHONS`."""
    version = PYTHONS[age]
    return conda_prefix(f"python{version}", f"python={version}") / "bin" / f"python{version}"
