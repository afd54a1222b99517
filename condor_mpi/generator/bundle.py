"""Write a wrapper: the shell header, then an archive of all that runs on a node.

The same options and release give the same bytes, if the same Pythons compile the bytecode.
"""

from __future__ import annotations

import importlib.metadata
import io
import json
import marshal
import os
import platform
import re
import shlex
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from condor_mpi.generator import archive_cache, privacy
from condor_mpi.generator.bytecode import LOADER, compile_all, compilers
from condor_mpi.generator.replacing import replacing
from condor_mpi.generator.shipped import shipped
from condor_mpi.model import options as run_options
from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.model.values import shown
from condor_mpi.model.version import VERSION
from condor_mpi.node.prepare.setup import read_script

FORMAT = 2
_PACKAGES = ("lean", "model", "protocol", "mpi", "chirp", "process", "transfer", "batch", "node")
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(20, 8, -1)), "python")
# All of psutil but its tests and its modules for other systems.
_PSUTIL = r"psutil/(?!_ps(aix|bsd|osx|sunos|windows)\.)[^/]*\.(py|so)"
_SCRIPT_CLIENT = "condor_mpi/node/script/client.py"
_LARGEST_SETUP = 1 << 20


def make_wrapper(options: Sequence[str] = (), python: str | None = None) -> bytes:
    """Return a wrapper whose defaults are these run options. `python` is the nodes' Python."""
    given, rest = run_options.split_command(options)
    if rest:
        raise UsageError(f"{shown(rest[0])} is not an option; the program is named in `arguments`.")
    setups = [(path, _setup(path)) for path in run_options.resolve(given).setup]
    words = [word for one in given for word in privacy.without_value(one).words()]
    files = dict(_carried())
    settings = {
        "format": FORMAT,
        "version": VERSION,
        "options": [w for one in given if one.option.name != "--setup" for w in one.words()],
        "shown": [shown(word) for word in words],
        "setups": setups,
        "machine": platform.machine(),
        "compiled": sorted(name for name in files if name.endswith(".so")),
    }
    made_from = repr(
        (compilers(python), *map(_own_source, ("bundle", "bytecode", "patterns")))
    ).encode()
    made_from += marshal.dumps(sorted(files.items()), 2)
    code = archive_cache.cached(made_from, lambda: _archive_of_code(files, python))
    extra = {"settings.json": json.dumps(settings, indent=1).encode()}
    return _with_files(_header(words, python) + code, extra)


def _own_source(module: str) -> bytes:
    return Path(__file__).with_name(f"{module}.py").read_bytes()


def _archive_of_code(carried: Mapping[str, bytes], python: str | None) -> bytes:
    # Every node reads the archive's list of files, so that list is kept short.
    sources = {name: carried[name] for name in sorted(carried) if name.endswith(".py")}
    files = {name: data for name, data in carried.items() if name not in sources}
    texts = {name: data.decode() for name, data in sources.items()}
    files["sources.json"] = json.dumps(texts, indent=0).encode()
    files.update({"loader.py": sources[LOADER], "client.py": sources[_SCRIPT_CLIENT]})
    return _with_files(b"", {**files, **compile_all(sources, python)})


def _with_files(start: bytes, files: Mapping[str, bytes]) -> bytes:
    """Return `start` with the files added to the zip archive at its end, which may be new."""
    with zipfile.ZipFile(whole := io.BytesIO(start), "a") as archive:
        for name, data in sorted(files.items()):
            is_part = name.startswith("bytecode/") and not name.endswith(("/index", "/loader"))
            method = zipfile.ZIP_STORED if is_part else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return whole.getvalue()


def write_wrapper(
    path: str | os.PathLike[str],
    options: Sequence[str] = (),
    python: str | None = None,
    of_site: Sequence[str] = (),
) -> list[str]:
    """Write a wrapper to `path`. `of_site` are the site's options, which come first.

    Returns a description of each secret in it. If there is any, only its owner can read it.
    """
    data, target = make_wrapper([*of_site, *options], python), Path(os.path.realpath(path))
    try:
        secrets = privacy.secrets(of_site, options, target)
        if target.exists() and not target.is_file():
            raise UsageError(f"cannot write the wrapper to {path}: it is not a plain file.")
        with replacing(target, 0o700 if secrets else 0o777) as file:
            file.write(data)
    except OSError as error:
        raise UsageError(f"cannot write the wrapper to {path}: {error.strerror}.") from error
    return secrets


def _setup(path: str) -> str:
    if os.path.isfile(path) and os.path.getsize(path) > _LARGEST_SETUP:
        raise UsageError(f"--setup {shown(path)}: a setup script may hold 1 MiB at most.")
    return read_script(path)


def _header(words: Sequence[str], python: str | None) -> bytes:
    if python is not None and not python.strip():
        raise UsageError("--python needs the path of a Python 3.9 or later on the nodes.")
    named = [*words, *(("--python", python) if python else ())]
    fields = {
        "VERSION": VERSION,
        "FORMAT": str(FORMAT),
        "DEFAULTS": " ".join(map(shown, named)) or "none",
        "PYTHONS": shlex.join([python] if python else _PYTHONS),
        "LOOKED_FOR": "looked for "
        + (re.sub(r"[^\w/.+@ -]", "?", python) if python else "python3 and python3.N on PATH"),
    }
    template = (shipped("wrappers") / "header.sh").read_text(encoding="utf-8")
    return os.fsencode(re.sub(r"@([A-Z_]+)@", lambda found: fields[found[1]], template))


def _carried() -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file of code, and each licence, that a wrapper holds."""
    root = Path(__file__).resolve().parent.parent
    yield "condor_mpi/__init__.py", b""
    for package in _PACKAGES:
        for source in (root / package).rglob("*.py"):
            yield f"condor_mpi/{source.relative_to(root)}", source.read_bytes()
    yield "licences/condor-mpi", shipped("LICENSE").read_bytes()
    for name, wanted in (("psutil", _PSUTIL), ("tenacity", r"tenacity/.*\.py")):
        try:
            files = importlib.metadata.files(name) or ()
        except importlib.metadata.PackageNotFoundError:
            files = ()
        if not any(re.fullmatch(wanted, str(file)) for file in files):
            raise CondorMpiError(f"the files of {name} cannot be found; install it with pip.")
        for file in files:
            if re.fullmatch(wanted, str(file)):
                yield str(file), file.read_binary()
            elif file.name.startswith("LICENSE"):
                yield f"licences/{name}", file.read_binary()
