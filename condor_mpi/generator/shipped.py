"""Find the files that ship beside the code."""

from pathlib import Path


def shipped(name: str) -> Path:
    """Return `wrappers`, `submit_templates` or `LICENSE`, in a wheel or in a checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "_data" / name
    return installed if installed.exists() else package.parent / name
