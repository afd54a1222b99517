"""The first code that a wrapper runs. It imports the rest from the wrapper's archive, cheaply.

`zipimport` is not used, for three reasons. It would load each module twice. It knows only one
Python version's bytecode. And on Python 3.9 it lets other threads see a module that is half run.
`generator.bytecode` says how the bytecode is laid out.
"""

from __future__ import annotations

import marshal
import sys
import zlib
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Callable

_SCRIPT_CLIENT = "condor_mpi.node.script.client"  # the one source that a node writes out


class Loader:
    """An import hook for the wrapper's archive. `read` returns the bytes of one file in it.

    All code is read and checked at the start, as the user or the program may write over the file.
    """

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self.read = read
        self.unpacked: list[str] = []  # folders of compiled modules, which need real files
        self._code: dict[str, CodeType] = {}
        self._parts: dict[str, bytes] = {}
        self._texts: dict[str, str] = {}
        self._client = read("client.py").decode()
        folder = f"bytecode/{MAGIC_NUMBER.hex()}"
        try:
            self._checks, self._places = marshal.loads(read(f"{folder}/index"))
        except OSError:
            self._checks, self._places = {}, dict.fromkeys(self.sources())
        for part, (_, checksum) in self._checks.items():
            self._parts[part] = read(f"{folder}/{part}")
            if zlib.crc32(self._parts[part]) != checksum:
                raise ValueError("its bytecode has a wrong checksum")

    def sources(self) -> dict[str, str]:
        import json

        self._texts = self._texts or json.loads(self.read("sources.json"))
        return self._texts

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for source in (f"{stem}.py", f"{stem}/__init__.py"):
            if source in self._places:
                package = source.endswith("/__init__.py")
                return ModuleSpec(name, self, origin=source, is_package=package)  # type: ignore[arg-type]
        return PathFinder.find_spec(name, self.unpacked) if name.startswith("psutil.") else None

    def get_source(self, name: str) -> str | None:
        return self._client if name == _SCRIPT_CLIENT else None

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        source = str(module.__spec__.origin)
        if place := self._places[source]:
            if source not in self._code:
                self._unmarshal(*place)
            code = self._code[source]
        else:
            code = compile(self.sources()[source], source, "exec", dont_inherit=True)
        exec(code, vars(module))

    def _unmarshal(self, part: str, offset: int) -> None:
        """Two threads may do this at once, and then only repeat each other's work."""
        if not (data := self._parts.get(part)):
            return
        if len(data) < (size := self._checks[part][0]):
            data = self._parts[part] = zlib.decompress(data, bufsize=size + 1)
        self._code.update(marshal.loads(memoryview(data)[offset:]))
        if part != "rest":  # each of the others is one dictionary, and so is done with
            self._parts.pop(part, None)


def install(read: Callable[[str], bytes]) -> Loader:
    sys.meta_path.insert(0, loader := Loader(read))
    return loader
