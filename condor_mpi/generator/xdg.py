"""Find the folders in which an account keeps its caches and its state."""

import os


def xdg_folder(variable: str, under_home: str) -> str:
    """The folder that the variable names, or else its default. Relative if there is no home."""
    named = os.environ.get(variable, "")
    return named if os.path.isabs(named) else os.path.expanduser(f"~/{under_home}")
