"""Find the files that ship beside the code."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """Return `wrappers` or `submit_templates`, in an installed wheel or in a checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "_data" / folder
    return installed if installed.is_dir() else package.parent / folder
