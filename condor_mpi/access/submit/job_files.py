"""The files that `submit` writes into the job's directory: their names, and who may read them."""

from __future__ import annotations

import filecmp
import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Callable, Union, cast

from condor_mpi.generator.replacing import replacing
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.paths import RECORDS

FOLDER = f"{RECORDS}/files"
Content = Union[bytes, Callable[[BinaryIO], None]]


def make_shared_folder(directory: Path, name: str) -> None:
    """Make a folder in `.condor-mpi` that every job here uses, or say who has closed it to us."""
    with suppress(PermissionError):
        (directory / name).mkdir(parents=True, exist_ok=True)
    for folder in (directory / RECORDS, directory / name):
        if not os.path.exists(folder):
            raise CondorMpiError(
                f"you may not write in {directory}.",
                next_step="submit from a directory of your own.",
            )
        if not os.access(folder, os.W_OK | os.X_OK):
            raise CondorMpiError(
                f"you may not write in {folder}, in which jobs keep their files.",
                next_step="submit from a directory of your own. Or have the owner open "
                f"{RECORDS} and its folders files, spool and studies to you, as with `chmod g+w`.",
            )


def _write(file: BinaryIO, content: Content) -> None:
    file.write(content) if isinstance(content, bytes) else content(file)


class JobFiles:
    def __init__(self, directory: Path, public_wrapper: bool, public_stdin: bool) -> None:
        self._directory = directory
        self._stored: dict[tuple[bytes, str], str] = {}
        self._modes = {
            ".sub": 0o666,  # everyone can read the same in the job's ad
            ".wrapper": 0o777 if public_wrapper else 0o700,
            ".stdin": 0o666 if public_stdin else 0o600,
        }

    def save(self, name: str, content: Content) -> None:
        mode = self._modes.get(os.path.splitext(name)[1], 0o600)
        with replacing(self._directory / name, mode) as file:
            _write(file, content)

    def holds_other(self, name: str, content: Content) -> bool:
        """Whether a file of this name exists, and differs from what `save` would write."""
        if not os.path.lexists(path := self._directory / name):
            return False
        with tempfile.NamedTemporaryFile() as new:
            _write(cast(BinaryIO, new), content)
            new.flush()
            return not (path.exists() and filecmp.cmp(path, new.name, shallow=False))

    def store(self, identity: bytes, suffix: str, content: Content) -> str:
        """Save `content` under a name made from `identity`, and return that name.

        Jobs share the file, so it is never replaced. Everyone sees its name, which must not let
        them test a guess at the content. So the name is hashed with a random salt for each user. In
        a directory that several users share, each thus has files of their own.
        """
        if (identity, suffix) in self._stored:
            return self._stored[identity, suffix]
        salt = f"{FOLDER}/salt-{os.getuid()}"
        if not (self._directory / salt).exists():
            self.save(salt, os.urandom(16))
        digest = hashlib.sha256((self._directory / salt).read_bytes() + identity).hexdigest()
        name = f"{FOLDER}/{digest[:16]}{suffix}"
        if not (self._directory / name).exists():
            self.save(name, content)
        self._stored[identity, suffix] = name
        return name
