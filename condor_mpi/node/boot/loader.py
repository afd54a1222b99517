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

SCRIPT_CLIENT = "condor_mpi/node/script/client.py"  # the one source that a node writes out


class Loader:
    """An import hook for the wrapper's archive. `read` returns the bytes of one file in it."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self.read = read
        self.unpacked: list[str] = []  # folders of compiled modules, which need real files
        self._code: dict[str, CodeType] = {}
        self._inflated: dict[str, memoryview] = {}
        self._texts: dict[str, str] = {}
        self._folder = f"bytecode/{MAGIC_NUMBER.hex()}"
        try:
            self._sizes, self._places = marshal.loads(read(f"{self._folder}/index"))
        except OSError:
            self._sizes, self._places = {}, dict.fromkeys(self.sources())
        self._unread = set(self._sizes)

    def let_go(self) -> None:
        """Read all that may still be needed, so that the archive's file may change or go."""
        names = [SCRIPT_CLIENT, *(f"{self._folder}/{part}" for part in self._unread)]
        self.read = {name: self.read(name) for name in names}.__getitem__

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

    def get_source(self, name: str) -> str:
        return self.read(f"{name.replace('.', '/')}.py").decode()

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        source = str(module.__spec__.origin)
        if place := self._places[source]:
            if source not in self._code:
                self._unmarshal(*place)
            code = self._code[source]  # kept, for an import that fails and is tried again
        else:
            code = compile(self.sources()[source], source, "exec", dont_inherit=True)
        exec(code, vars(module))

    def _unmarshal(self, part: str, offset: int) -> None:
        if not (data := self._inflated.get(part)):
            stored, size = self.read(f"{self._folder}/{part}"), self._sizes[part]
            data = memoryview(
                zlib.decompress(stored, bufsize=size + 1) if len(stored) < size else stored
            )
        if part == "rest":
            self._inflated[part] = data
        self._code.update(marshal.loads(data[offset:]))
        self._unread.discard(part)


def install(read: Callable[[str], bytes]) -> Loader:
    sys.meta_path.insert(0, loader := Loader(read))
    return loader
