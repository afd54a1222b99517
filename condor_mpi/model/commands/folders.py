"""The folders that a program's arguments may point into, as `results` in `-o results/out.dat`."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

_MOST = 64


def folders_named(words: Sequence[str]) -> list[str]:
    """The relative paths of the folders that these arguments point into, parents first.

    A word's last name counts as a folder only if the word is the value of an option for output. Any
    other such folder may be an input, and a program that found it empty could succeed with a wrong
    result.
    """
    found: dict[str, None] = {}
    for before, word in zip(("", *words), words):
        key, equals, value = word.partition("=")
        key, path = (key, value) if equals else (before * before.startswith("-"), word)
        is_output = re.fullmatch(r"(?i)-o|-*(out|result|log|save|dest)[\w-]*", key)
        names = posixpath.normpath(path if is_output else posixpath.dirname(path.rstrip("/")))
        if not re.search(r"^[/-]|^\.$|(^|/)\.\.(/|$)|[\n$]|.{256}", names):
            parts = names.split("/")
            found.update(dict.fromkeys("/".join(parts[: n + 1]) for n in range(len(parts))))
    return list(found)[:_MOST]


def folders_needed(commands: Sequence[Sequence[str]]) -> list[str]:
    """The folders that the commands point into, and that can be made before they run.

    A folder is left out if a plain `mkdir` makes it, as that would fail if the folder existed.
    """
    made = [
        posixpath.normpath(word) + "/"
        for program, *words in commands
        if program == "mkdir" and not any(re.match(r"-\w*p|--parents", word) for word in words)
        for word in words
    ]
    starts = tuple(re.split(r"[$`{]", path)[0] for path in made)  # up to the first expansion
    named = folders_named([word for command in commands for word in command[1:]])
    return [folder for folder in named if not f"{folder}/".startswith(starts)]
