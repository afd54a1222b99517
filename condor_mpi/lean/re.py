"""`re`, for the patterns that were compiled when the wrapper was made."""

from __future__ import annotations

import _sre  # type: ignore[import-not-found]
import marshal

from condor_mpi.lean.patterns import COMPILED, ENGINE
from condor_mpi.lean.real import attributes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

__getattr__ = _real = attributes_of("re")
ASCII = 256
_loaded: dict[tuple[object, int], Any] = {}


def compile(pattern: object, flags: int = 0) -> Any:
    if (key := (pattern, flags)) not in COMPILED or ENGINE != _sre.MAGIC:
        return _real("compile")(pattern, flags)
    if key not in _loaded:
        _loaded[key] = _sre.compile(*marshal.loads(COMPILED[key]))
    return _loaded[key]


def _searching(method: str) -> Callable[..., Any]:
    return lambda pattern, string, flags=0: getattr(compile(pattern, flags), method)(string)


match, fullmatch, search = map(_searching, ("match", "fullmatch", "search"))
findall, finditer = map(_searching, ("findall", "finditer"))


def split(pattern: object, string: object, maxsplit: int = 0, flags: int = 0) -> Any:
    return compile(pattern, flags).split(string, maxsplit)


def sub(pattern: object, repl: object, string: object, count: int = 0, flags: int = 0) -> Any:
    return compile(pattern, flags).sub(repl, string, count)
