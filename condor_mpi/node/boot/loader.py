"""The first code that a wrapper runs: import the rest from its archive, as cheaply as can be.

`zipimport` would load each module twice, knows one version's bytecode only, and on Python 3.9
shows other threads a half-run module. This file is compiled on every start, so it stays short.
"""

from __future__ import annotations

import marshal
import sys
import zlib
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Callable


class Loader:
    """`read` returns a file of the archive."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self.read = read
        self.unpacked: list[str] = []  # folders of compiled modules, which need real files
        self._sources = set(read("modules").decode().split())
        try:
            self._bytecode = marshal.loads(read(f"bytecode/{MAGIC_NUMBER.hex()}"))
        except OSError:
            self._bytecode = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for source in (f"{stem}.py", f"{stem}/__init__.py"):
            if source in self._sources:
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
        if source in self._bytecode:
            code = marshal.loads(zlib.decompress(self._bytecode[source]))
        else:
            code = compile(self.read(source), source, "exec", dont_inherit=True)
        exec(code, vars(module))


def install(read: Callable[[str], bytes]) -> Loader:
    sys.meta_path.insert(0, loader := Loader(read))
    return loader
