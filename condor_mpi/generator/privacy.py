"""What a wrapper holds that others must not read: variables' values, and private setup scripts."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from condor_mpi.model.options import Given, resolve, split_command
from condor_mpi.model.values import shown


def without_value(given: Given) -> Given:
    """An option as the wrapper's header and its --help may show it."""
    name, equals, _ = str(given.value).partition("=")
    return given._replace(value=f"{name}=...") if given.option.name == "--env" and equals else given


def secrets(of_site: Sequence[str], own: Sequence[str], wrapper: Path) -> list[str]:
    """Describe each secret that a wrapper with the site's and the user's options would hold.

    The values of the site's variables are no secret, because everyone can read its configuration.
    """
    site, user = (resolve(split_command(words)[0]) for words in (of_site, own))
    scripts = [shown(path) for path in (*site.setup, *user.setup) if not _is_public(path, wrapper)]
    return [*(f"the value of {name}" for name in user.variables), *scripts]


def _is_public(path: str, wrapper: Path) -> bool:
    """Whether everyone who can reach the wrapper can read this file.

    A closed folder above the file hides it, but does not count if the wrapper is below it too.
    """
    folders = set(Path(os.path.realpath(path)).parents) - set(wrapper.parents)
    return os.stat(path).st_mode & 0o044 == 0o044 and all(
        folder.stat().st_mode & 0o011 == 0o011 for folder in folders
    )
