"""How slow work tells its caller what it is doing. Drawing is the caller's concern."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

Advance = Callable[[float], None]
"""Takes the finished part of a step, from 0 to 1. A step of unknown length never calls it."""


class Progress(Protocol):
    def step(self, title: str) -> AbstractContextManager[Advance]:
        """Show `title` while the block runs. Steps do not nest."""

    def note(self, text: str) -> None:
        """Tell the user something that they may want to act on."""
