"""How a front reaches the module that it stands for."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def attributes_of(module: str) -> Callable[[str], Any]:
    """Return the `__getattr__` for a front."""

    def attribute(name: str) -> Any:
        if name.startswith("__"):  # the import system asks for these
            raise AttributeError(name)
        return getattr(__import__(module), name)

    return attribute
