"""`json`. The real module takes over whatever fails here, so that errors are its own."""

from __future__ import annotations

import _json
from contextlib import suppress
from types import SimpleNamespace

from condor_mpi.lean.real import attributes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__getattr__ = _real = attributes_of("json")
_SETTINGS = {
    "strict": True, "object_pairs_hook": None, "array_hook": None,
    "parse_float": float, "parse_int": int, "parse_constant": float,
}  # fmt: skip


def loads(given: str | bytes | bytearray, object_hook: Any = None) -> Any:
    with suppress(Exception):
        text = given if isinstance(given, str) else given.decode()
        settings: Any = SimpleNamespace(object_hook=object_hook, **_SETTINGS)
        value, end = _json.make_scanner(settings)(text, 0)
        if not text[end:].strip(" \t\r\n"):
            return value
    return _real("loads")(given, object_hook=object_hook)


def dumps(value: object, separators: tuple[str, str] = (", ", ": ")) -> str:
    with suppress(Exception):
        (comma, colon), quote = separators, _json.encode_basestring_ascii
        settings: Any = {}, None, quote, None, colon, comma, False, False, True
        return "".join(_json.make_encoder(*settings)(value, 0))
    return str(_real("dumps")(value, separators=separators))
