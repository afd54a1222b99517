"""The first code that a wrapper runs. It imports the rest from the wrapper's archive, cheaply.

`zipimport` is not used, for three reasons. It would load each module twice. It knows only one
Python version's bytecode. And on Python 3.9 it lets other threads see a module that is half run.
`generator.bytecode` says how the bytecode is laid out.
"""

from __future__ import annotations

import marshal
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Callable


class Loader:
    """An import hook for the wrapper's archive. `read` returns the bytes of one file in it."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self.read = read
        self.unpacked: list[str] = []  # folders of compiled modules, which need real files
        self._parts: dict[str, memoryview] = {}
        self._texts: dict[str, str] = {}
        self._folder = f"bytecode/{MAGIC_NUMBER.hex()}"
        try:
            self._places = marshal.loads(read(f"{self._folder}/index"))
        except OSError:
            self._places = dict.fromkeys(self.sources())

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
        return self.sources()[f"{name.replace('.', '/')}.py"]

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        source = str(module.__spec__.origin)
        if place := self._places[source]:
            part, offset = place
            if part not in self._parts:
                self._parts[part] = memoryview(self.read(f"{self._folder}/{part}"))
            code = marshal.loads(self._parts[part][offset:])
        else:
            code = compile(self.sources()[source], source, "exec", dont_inherit=True)
        exec(code, vars(module))


def install(read: Callable[[str], bytes]) -> Loader:
    sys.meta_path.insert(0, loader := Loader(read))
    return loader
