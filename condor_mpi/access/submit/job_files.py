"""The files that `submit` writes into the job's directory: their names, and who may read them."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import BinaryIO, Callable, Union

from condor_mpi.generator.replacing import replacing
from condor_mpi.model.files.paths import RECORDS

FOLDER = f"{RECORDS}/files"
Content = Union[bytes, Callable[[BinaryIO], None]]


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
            file.write(content) if isinstance(content, bytes) else content(file)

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
