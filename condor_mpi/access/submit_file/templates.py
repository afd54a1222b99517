"""The commented submit files that ship with the package."""

from __future__ import annotations

from pathlib import Path

from condor_mpi.generator.shipped import shipped
from condor_mpi.model.errors import UsageError
from condor_mpi.model.values import shown


def templates() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("submit_templates").iterdir())}


def summary(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def find_template(name: str) -> Path:
    known = templates()
    if path := known.get(Path(name.strip().lower().replace("_", "-")).stem):
        return path
    raise UsageError(f"there is no template {shown(name)}; choose from {', '.join(known)}.")
