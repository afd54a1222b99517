"""Read what eu-stack, gdb and py-spy print, and keep the frames that a program's author knows."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Sequence

from condor_mpi.model.tuples import NamedTuple

_EU_STACK = re.compile(r"(?m)^#\d+ +0x\w+ +(.*?) ?(?:- (\S.*))?(?:\n +(.+?):(\d+)(?::\d+)?)?$")
_GDB = re.compile(r"(?m)^#\d+ +(?:0x\w+ in )?(.+?) \(.*?\)(?: at (.+):(\d+)| from (.+))?$")
_MPI_CALL = re.compile(r"(?i)p?mpi_([a-z]\w*?)(?:_f08(?:ts)?|_f)?_*")
_RUNTIME = re.compile(r"(libc|libc-[\d.]+|libpthread.*|ld-.*|libgfortran.*)\.so.*|.*vdso.*")
_BEFORE_MAIN = re.compile(r"_start|__libc_start.*")
_FORTRAN = re.compile(r"(?i)\.f\d*:\d+$")
_INTERPRETER = re.compile(r"_?Py[A-Z_].*")


class Frame(NamedTuple):
    function: str
    module: str = ""
    source: str = ""  # FILE:LINE

    def __str__(self) -> str:
        name = self.function or f"a function of {self.module or 'the program'}"
        return f"{name} ({self.source})" if self.source else name


def _frame(function: str, module: str, file: str, line: object) -> Frame:
    source = f"{posixpath.basename(file)}:{line}" if file else ""
    return Frame(function.partition("@")[0].strip("?"), posixpath.basename(module), source)


def from_eu_stack(text: str) -> list[Frame]:
    """The frames of the first thread in eu-stack's output."""
    first = re.split(r"(?m)^TID \d+:$", text)[1:2]
    return [_frame(*fields) for fields in _EU_STACK.findall("".join(first))]


def from_gdb(text: str) -> list[Frame]:
    last = text[max(0, text.rfind("\n#0 ")) :]  # for a core file, it prints frame 0 twice
    return [_frame(name, module, file, line) for name, file, line, module in _GDB.findall(last)]


def from_py_spy(text: str, pid: int) -> list[Frame]:
    """The frames of the main thread in py-spy's dump. Raises ValueError for any other text."""
    try:
        threads = json.loads(text[text.find("[") :])
        main = next((one for one in threads if one["os_thread_id"] == pid), threads[-1])
        return [_frame(one["name"], "", one["filename"], one["line"]) for one in main["frames"]]
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError("no dump") from error


def runs_python(frames: Sequence[Frame]) -> bool:
    return any(_INTERPRETER.fullmatch(frame.function) for frame in frames)


def _as_written(frame: Frame) -> Frame:
    """Undo a Fortran compiler's changes to a name."""
    if found := re.fullmatch(r"__\w+?_MOD_(\w+)|(MAIN)__|([a-z]\w*[a-z\d])_", frame.function):
        return frame._replace(function=next(filter(None, found.groups())))
    return frame


def simplify(native: Sequence[Frame], python: Sequence[Frame] = ()) -> list[str]:
    """Turn a stack into text, with only the frames that the program's author knows.

    Frames inside the MPI and the C library are dropped, as they differ between ranks that wait. The
    `python` frames take the place of the interpreter's own.
    """
    frames = list(native)
    del frames[
        next((n for n, f in enumerate(frames) if _BEFORE_MAIN.fullmatch(f[0])), len(frames)) :
    ]
    while frames[1:] and _RUNTIME.fullmatch(frames[-1].module):
        frames.pop()
    if frames[1:] and frames[-1].function == "main" and _FORTRAN.search(frames[-1].source):
        frames.pop()  # the compiler has made up this `main`, and only some debuggers show it
    own = next((n for n, f in enumerate(frames) if not _RUNTIME.fullmatch(f.module)), len(frames))
    calls = [(n, found) for n, f in enumerate(frames) if (found := _MPI_CALL.fullmatch(f.function))]
    calls = [
        (n, found)
        for n, found in calls
        if frames[n].module.startswith("libmpi") or found[0][0] in "PM"
    ]
    if calls:
        at, found = calls[-1]
        frames[: at + 1] = [Frame(f"MPI_{found[1].capitalize()}")]
    elif own:
        entry = frames[own - 1]
        frames[:own] = [Frame(re.sub(r"^(_+(GI|libc|IO)?)+_*", "", entry.function), entry.module)]
    if python:
        inside = (n for n, f in enumerate(frames) if _INTERPRETER.fullmatch(f.function))
        compiled = frames[: next(inside, 0)]
        frames = [f for f in compiled if f.function and not f.function.startswith("__pyx")]
        frames += python
    named = [str(_as_written(frame)) for n, frame in enumerate(frames) if frame.function or not n]
    return [text for n, text in enumerate(named) if text not in named[n - 1 : n] or not n]
