"""Compile a wrapper's modules ahead of time.

Compiling would be most of a node's start-up time. A node with the access point's version of
Python takes the bytecode; any other ignores it and compiles the source.
"""

from __future__ import annotations

import marshal
import os
import subprocess
import sys
from collections.abc import Mapping

# The order of a set's constants depends on the hash seed, and later marshal formats on reference
# counts; so this runs in a process of its own, and writes format 2.
_COMPILE = """
import importlib.util, marshal, sys
header = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # unchecked
sources = marshal.load(sys.stdin.buffer)
compiled = {
    name + "c": header + marshal.dumps(compile(source, name, "exec", dont_inherit=True), 2)
    for name, source in sources.items()
}
marshal.dump(compiled, sys.stdout.buffer)
"""


def compile_all(files: Mapping[str, bytes]) -> dict[str, bytes]:
    sources = {name: data for name, data in sorted(files.items()) if name.endswith(".py")}
    result = subprocess.run(
        [sys.executable, "-S", "-c", _COMPILE],
        input=marshal.dumps(sources),
        stdout=subprocess.PIPE,
        env={**_without_python_settings(), "PYTHONHASHSEED": "0"},
        check=True,
    )
    compiled: dict[str, bytes] = marshal.loads(result.stdout)
    return compiled


def _without_python_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
