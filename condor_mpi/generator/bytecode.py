"""Compile a wrapper's modules ahead of time.

Compiling would be most of a node's start-up time. Nodes often have the same operating system as the
access point. So the modules are compiled by the system's Python, or the one that `--python` names,
as well as by the one that runs condor-mpi. A node with another version compiles the source.
Every node fetches and unpacks the result, so it holds no docstrings, assertions or column numbers.

Each version of bytecode has a folder. Its files are `loader`, a few *parts*, and an `index` with
each part's size and checksum, and each module's place. A place is a part and an offset in it, at
which a dictionary of modules is marshalled. Modules that are needed together share a dictionary, so
that they share their names too. A part that is shorter than its size is compressed.
"""

from __future__ import annotations

import marshal
import os
import re
import subprocess
import sys
import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from condor_mpi.generator.patterns import fixed_patterns

LOADER = "condor_mpi/node/boot/loader.py"
# A node unpacks a part when it first needs one of its modules. Each part holds these modules, and
# whatever they import at once that no earlier part holds. The others are in the part `rest`.
# The head's part comes last, so that it takes no module that the other nodes need too.
_PARTS = {
    "common": ("node.boot.wrapper", "batch.htcondor.job"),
    "launch": ("node.ranks.ranks", "mpi.openmpi", "mpi.hydra"),
    "copies": ("node.ranks.copies.watch",),
    "output": (
        "node.files.transfers", "node.files.keeper", "transfer.kept.spare_copy",
        "transfer.small_files",
    ),
    "head": (
        "node.head.port", "node.head.job_facts", "protocol.head.head",
        "transfer.commit.checksum_lists",
    ),
}  # fmt: skip
# Inflating these would cost every node more time than fetching them whole. That is done only for
# the Python that the nodes most likely have, or a wrapper would grow too much.
_UNCOMPRESSED = ("common", "launch", "copies")
_IMPORT = re.compile(rb"(?m)^(?:else:\n    )?from (condor_mpi[\w.]*) import (\([^)]*|.*)")
_SYSTEM_PYTHON = "/usr/bin/python3"
# The bytes depend on the hash seed and on reference counts, so this runs in a process of its own.
_COMPILE = """
import _sre, importlib.util, marshal, re, sys
assert sys.version_info >= (3, 9)
def code(name): return compile(sources[name], name, "exec", dont_inherit=True, optimize=2)
sources, loader, batches, patterns = marshal.load(sys.stdin.buffer)
def arguments(text, flags, steps, *rest):
    return marshal.dumps((text, int(flags), list(map(int, steps)), *rest), 2)
re.purge()
_sre.compile = arguments  # so `re.compile` returns those
table = {pattern: re.compile(*pattern) for pattern in patterns}
sources["condor_mpi/lean/patterns.py"] = f"ENGINE, COMPILED = {_sre.MAGIC}, {table!r}"
compiled = [marshal.dumps({name: code(name) for name in names}) for names in batches]
sys.stdout.buffer.write(
    importlib.util.MAGIC_NUMBER + marshal.dumps((marshal.dumps(code(loader)), compiled), 2)
)
"""


def _pythons(on_nodes: str | None) -> dict[str, str]:
    """The Pythons to compile with, each under its real path so that none is run twice."""
    pythons = filter(os.path.isabs, (on_nodes or _SYSTEM_PYTHON, sys.executable))
    return {os.path.realpath(path): path for path in pythons}


def compilers(on_nodes: str | None) -> list[tuple[str, float]]:
    """The path and time of each Python that `compile_all` would run. An upgrade changes them."""
    return [(path, os.path.getmtime(path)) for path in _pythons(on_nodes) if os.path.exists(path)]


def compile_all(sources: Mapping[str, bytes], on_nodes: str | None) -> dict[str, bytes]:
    """Return the bytecode's files for the archive. `on_nodes` is the user's `--python`."""
    compiled: dict[str, bytes] = {}
    batches, patterns = _batches(sources), fixed_patterns(sources.values())
    task = marshal.dumps((dict(sources), LOADER, [paths for _, paths in batches], patterns), 2)
    for python in _pythons(on_nodes).values():
        # This Python may exist only on the nodes, be too old, or be a script that works only there.
        with suppress(OSError, subprocess.SubprocessError):
            files = _compile(python, task, batches, () if compiled else _UNCOMPRESSED)
            compiled = {**files, **compiled}
    return compiled


def _compile(
    python: str,
    task: bytes,
    batches: Iterable[tuple[str, list[str]]],
    uncompressed: Collection[str],
) -> dict[str, bytes]:
    environment = {name: v for name, v in os.environ.items() if not name.startswith("PYTHON")}
    output = subprocess.run(
        [python, "-S", "-X", "no_debug_ranges", "-c", _COMPILE],
        input=task,
        capture_output=True,
        cwd="/",
        env={**environment, "PYTHONHASHSEED": "0"},
        check=True,
        timeout=60,
    ).stdout
    if output[2:4] != b"\r\n":
        return {}
    loader, compiled = marshal.loads(output[4:])
    files = {"loader": loader, **_laid_out(batches, compiled, uncompressed)}
    return {f"bytecode/{output[:4].hex()}/{name}": data for name, data in files.items()}


def _with_imports(names: Iterable[str], sources: Mapping[str, bytes]) -> set[str]:
    """The paths of these modules, and of all that importing them loads."""
    waiting, found = [f"condor_mpi.{name}" for name in names], set[str]()
    while waiting:
        stem = (name := waiting.pop()).replace(".", "/")
        for path in ({f"{stem}.py", f"{stem}/__init__.py"} & sources.keys()) - found:
            found.add(path)
            waiting.append(name.rpartition(".")[0])
            for module, rest in _IMPORT.findall(sources[path]):
                inner = (b"%b.%b" % (module, word) for word in re.findall(rb"\w+", rest))
                waiting += (each.decode() for each in (module, *inner))
    return found


def _batches(sources: Mapping[str, bytes]) -> list[tuple[str, list[str]]]:
    """Sort the modules into those that are marshalled together, each batch with its part."""
    batches, left = [], set(sources)
    for part, names in _PARTS.items():
        batches.append((part, sorted(members := _with_imports(names, sources) & left)))
        left -= members
    return [*batches, *(("rest", [path]) for path in sorted(left))]


def _laid_out(
    batches: Iterable[tuple[str, list[str]]],
    compiled: Iterable[bytes],
    uncompressed: Collection[str],
) -> dict[str, bytes]:
    """Return the parts and the index."""
    parts, places = {part: bytearray() for part in (*_PARTS, "rest")}, {}
    for (part, paths), code in zip(batches, compiled):
        places.update(dict.fromkeys(paths, (part, len(parts[part]))))
        parts[part] += code
    files = {
        part: bytes(data) if part in uncompressed else zlib.compress(data)
        for part, data in parts.items()
    }
    checks = {part: (len(data), zlib.crc32(files[part])) for part, data in parts.items()}
    return {**files, "index": marshal.dumps((checks, places), 2)}
