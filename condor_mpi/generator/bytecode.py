"""Compile a wrapper's modules ahead of time.

Compiling would be most of a node's start-up time. Nodes often have the access point's system, so
the modules are compiled by its Python as well as by ours. A node with neither compiles the source.
Every node fetches and unpacks the result, so it holds no docstrings, assertions or column numbers.
"""

from __future__ import annotations

import marshal
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

_SYSTEM_PYTHON = "/usr/bin/python3"
# The bytes depend on the hash seed and on reference counts, so this runs in a process of its own.
_COMPILE = """
import importlib.util, marshal, sys, zlib
assert sys.version_info >= (3, 9)
compiled = {
    name: zlib.compress(marshal.dumps(compile(source, name, "exec", dont_inherit=True, optimize=2)))
    for name, source in marshal.load(sys.stdin.buffer).items()
}
sys.stdout.buffer.write(importlib.util.MAGIC_NUMBER + marshal.dumps(compiled))
"""


def compile_all(sources: Mapping[str, bytes], on_nodes: str | None) -> dict[str, bytes]:
    """One file for each version of bytecode. `on_nodes` is the Python that the user has named."""
    compiled: dict[str, bytes] = {}
    pythons = filter(os.path.isabs, (on_nodes or _SYSTEM_PYTHON, sys.executable))
    for python in {os.path.realpath(path): path for path in pythons}.values():
        # It may be only on the nodes, or too old, or a script that works only there.
        with suppress(OSError, subprocess.SubprocessError):
            compiled.update(_compile(python, sources))
    return compiled


def _compile(python: str, sources: Mapping[str, bytes]) -> dict[str, bytes]:
    environment = {name: v for name, v in os.environ.items() if not name.startswith("PYTHON")}
    output = subprocess.run(
        [python, "-S", "-X", "no_debug_ranges", "-c", _COMPILE],
        input=marshal.dumps(dict(sources), 2),
        capture_output=True,
        cwd="/",
        env={**environment, "PYTHONHASHSEED": "0"},
        check=True,
        timeout=60,
    ).stdout
    return {f"bytecode/{output[:4].hex()}": output[4:]} if output[2:4] == b"\r\n" else {}
