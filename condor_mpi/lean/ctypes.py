"""`ctypes`, with only the few types that a node passes to C."""

from __future__ import annotations

import _ctypes
from _ctypes import get_errno as get_errno

from condor_mpi.lean.real import attributes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__getattr__ = attributes_of("ctypes")


def _number(name: str, code: str) -> Any:
    return type(_ctypes._SimpleCData)(name, (_ctypes._SimpleCData,), {"_type_": code})  # type: ignore[misc]


c_int, c_int64, c_ulong = _number("c_int", "i"), _number("c_int64", "q"), _number("c_ulong", "L")


class _Function(_ctypes.CFuncPtr):
    _flags_, _restype_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO, c_int


class CDLL:
    def __init__(self, path: str | None, use_errno: bool = True) -> None:
        self._handle = _ctypes.dlopen(path)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, function := _Function((name, self)))  # type: ignore[arg-type]
        return function
