"""Read a run record while it grows. `docs/run-record.md` has the format.

A record may be cut off, edited by hand or written by a later release. An event that lacks a field
that we rely on is skipped here, so other modules can trust the events that they get.
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from condor_mpi.model.errors import Problem
from condor_mpi.model.files.lines import Line, decode_lines
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.outcome import SIGNALLED

_LARGEST = 1 << 62
_LAST_DATE = 1 << 35


class _Maybe(NamedTuple):
    """A field that may be null or absent."""

    shape: object


_USAGE = {
    "cpu_seconds": float,
    "user_seconds": float,
    "system_seconds": float,
    "peak_memory_bytes": int,
    "wall_seconds": float,
}
_NODE_USAGE = {
    "node": int,
    **_USAGE,
    "supervisor_cpu_seconds": float,
    "ranks": [{"rank": int, **_USAGE}],
}
# For each event, the fields that we rely on and their types. `[x]` stands for a list of x.
SHAPES: dict[str, dict[str, Any]] = {
    "attempt": {
        "job": str,
        "global_id": str,
        "token": _Maybe(str),
        "completions": _Maybe(int),
        "command": [str],
        "nodes": int,
        "slots": [str],
        "spool": str,
    },
    "joined": {"node": int, "host": str, "slot": str, "cpus": int, "memory_bytes": int},
    "phase": {"phase": str},
    "layout": {"counts": [int], "threads": int, "mpi": _Maybe(str)},
    "message": {"text": str},
    "usage": {**_USAGE, "nodes": [_NODE_USAGE]},
    "signal": {"signal": str},
    "suspended": {},
    "continued": {},
    "stop-signal": {"signal": str, "node": int},
    "node-lost": {"node": int, "host": str, "why": str},
    "checkpoint": {"number": int},
    "restored": {"number": int},
    "took-over": {"folder": str},
    "resumed": {"computed_in": int},
    "outcome": {
        "kind": str,
        "exit_code": int,
        "message": str,
        "node": _Maybe(int),
        "rank": _Maybe(int),
        "stderr_tail": str,
        "out_of_memory": bool,
        "cause": _Maybe(str),
        "next_step": _Maybe(str),
    },
    "listed": {"files": int, "bytes": int},
    "progress": {"bytes_sent": int, "bytes_total": int, "waiting": bool},
    "waiting": {"why": str},
    "uploaded": {"node": int, "began": float},
    "delivered": {"files": int, "bytes": int, "missing": [str], "kept": [str]},
    "stdout-linked": {"bytes": int},
    "ended": {
        "exit_code": int,
        "complaints": [str],
        "problems": _Maybe([{"text": str, "next_step": str}]),
        "requeue": bool,
    },
}


def fits(found: Any, shape: object) -> bool:
    """Whether a JSON value has the types that `shape` describes, with no absurdly large number."""
    if isinstance(shape, _Maybe):
        return found is None or fits(found, shape.shape)
    if isinstance(shape, dict):
        return isinstance(found, dict) and all(fits(found.get(k), s) for k, s in shape.items())
    if isinstance(shape, list):
        return isinstance(found, list) and all(fits(item, shape[0]) for item in found)
    if shape in (int, float):
        return type(found) in (int, shape) and -_LARGEST < found < _LARGEST
    return type(found) is shape


def _usable(line: Line) -> bool:
    shape = SHAPES.get(line["event"])
    return (
        shape is not None
        and fits(line, {**shape, "attempt": int, "time": float})
        and 0 <= line["time"] < _LAST_DATE
    )


def problem_in(text: str) -> Problem:
    """Split a printed error into its cause and its next step.

    This is for errors that reach us only as text: in a wrapper's stderr, an ad or an older record.
    """
    cause, _, next_step = text.partition("\nNext: ")
    return Problem(cause, next_step)


def program_cpu(usage: Line) -> float:
    """The CPU seconds in a job's or a node's usage, less those of condor-mpi itself."""
    own = sum(node.get("supervisor_cpu_seconds", 0) for node in usage.get("nodes", [usage]))
    return max(0.0, float(usage.get("cpu_seconds", 0) - own))


def read_from(path: Path, offset: int, most: int = -1) -> bytes:
    """What a file holds after `offset`. One that does not exist yet is empty."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(most)
    except (FileNotFoundError, NotADirectoryError):
        return b""


class LineTail:
    """The whole lines that a growing file has gained since the last look."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path, self._offset = path, offset

    def more(self) -> list[Line]:
        data = read_from(self._path, self._offset)
        self._offset += data.rfind(b"\n") + 1
        return decode_lines(data)


@dataclass
class Attempt:
    """One attempt's events. Only `Attempt(0)`, which stands for no attempt, has none."""

    number: int
    events: list[Line] = field(default_factory=list)
    late_usage: list[Line] = field(default_factory=list)  # from a long attempt's usage.jsonl
    late_usage_as_of: int = 0  # that file's ctime when we last read it

    def all(self, *names: str) -> list[Line]:
        return [line for line in self.events if line["event"] in names]

    def last(self, *names: str) -> Line:
        """The latest event with one of these names; empty if there is none."""
        return next((line for line in reversed(self.events) if line["event"] in names), {})

    @property
    def usages(self) -> list[Line]:
        """The `usage` events, the oldest first."""
        usages = self.all("usage")
        last = usages[-1]["time"] if usages else 0
        return [*usages, *(line for line in self.late_usage if line["time"] > last)]

    @property
    def problems(self) -> list[Problem]:
        """What went wrong with the program, and then with its output."""
        outcome, ended = self.last("outcome"), self.last("ended")
        first = problem_in(outcome.get("message", ""))
        if outcome.get("cause") and outcome.get("next_step"):
            first = Problem(outcome["cause"], outcome["next_step"])
        rest = [Problem(one["text"], one["next_step"]) for one in ended.get("problems") or ()]
        rest = rest or [problem_in(text) for text in ended.get("complaints", ())]
        return [problem for problem in (first, *rest) if problem.text]

    @property
    def was_signalled(self) -> bool:
        """Whether a stop signal ended it, as from a hold, a removal or an eviction."""
        return self.last("outcome").get("kind") == SIGNALLED

    @property
    def has_computed(self) -> bool:
        """Whether its program ran, and ended before any node was lost or signalled."""
        events = self.all("phase", "node-lost", "stop-signal")
        steps = [line.get("phase") for line in events if line.get("phase") != "stopping"]
        return ("running", "delivering") in zip(steps, steps[1:])

    @property
    def token(self) -> str:
        """The text that identifies this start. Under HTCondor, it is `JobCurrentStartDate`."""
        return (self.last("attempt").get("token") or "")[:64]

    @property
    def began(self) -> float:
        return float(self.events[0]["time"])

    @property
    def last_seen(self) -> float:
        return float(max(line["time"] for line in (*self.events, *self.late_usage)))

    @property
    def members(self) -> dict[int, Line]:
        """The `joined` event of each node that has checked in, by node."""
        return dict(sorted({line["node"]: line for line in self.all("joined")}.items()))

    @property
    def phase(self) -> str:
        """The latest phase, where `suspended` counts as one."""
        return next((name for name, _ in reversed(self.phases())), "meeting")

    def phases(self) -> list[tuple[str, float]]:
        """Each phase with the time at which it began."""
        names = {"suspended": "suspended", "continued": "running"}
        return [
            (names.get(line["event"]) or line["phase"], line["time"])
            for line in self.all("phase", *names)
        ]


class Record:
    """The run record in one folder, which need not exist yet."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._events = folder / os.path.basename(RecordPaths("").events)
        self._identity: tuple[int, int] | None = None
        self._tail = LineTail(self._events)
        self._attempts: dict[int, Attempt] = {}

    def exists(self) -> bool:
        return os.path.isfile(self._events)

    def stream(self, attempt: int, name: str) -> Path:
        return self.folder / os.path.basename(RecordPaths("").stream(attempt, name))

    def attempts(self) -> list[Attempt]:
        """All attempts so far.

        Each call reads only the new events. If the record is deleted, those already read are kept.
        """
        if not self.exists():
            return list(self._attempts.values())
        found = self._events.stat()
        if (identity := (found.st_dev, found.st_ino)) != self._identity:
            self._identity, self._tail, self._attempts = identity, LineTail(self._events), {}
        for line in filter(_usable, self._tail.more()):
            number = line["attempt"]
            self._attempts.setdefault(number, Attempt(number)).events.append(line)
        for attempt in self._attempts.values():
            self._read_late_usage(attempt)
        return list(self._attempts.values())

    def _read_late_usage(self, attempt: Attempt) -> None:
        path = self.stream(attempt.number, "usage.jsonl")
        with suppress(OSError):
            if attempt.late_usage_as_of != (changed := path.stat().st_ctime_ns):
                lines = filter(_usable, decode_lines(path.read_bytes()))
                attempt.late_usage = [line for line in lines if line["event"] == "usage"]
                attempt.late_usage_as_of = changed

    def header(self) -> Line:
        """The latest `attempt` event; empty if there is none."""
        return next(filter(None, (each.last("attempt") for each in self.attempts()[::-1])), {})
