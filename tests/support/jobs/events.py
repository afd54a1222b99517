"""Parse an HTCondor event log."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timezone

SUBMITTED = 0
EXECUTING = 1
EVICTED = 4
TERMINATED = 5
SHADOW_EXCEPTION = 7
MESSAGE = 8
ABORTED = 9
SUSPENDED = 10
UNSUSPENDED = 11
HELD = 12
RELEASED = 13
NODE_STARTED = 14
NODE_TERMINATED = 15

_EVENT = re.compile(r"^(\d{3}) \((\d+)\.(-?\d+)\S+\) (\S+ \S+) (.*?)\n\.\.\.\n", re.M | re.S)


@dataclass(frozen=True)
class Event:
    code: int
    cluster: int
    time: float
    text: str
    proc: int = 0

    def find(self, pattern: str) -> str | None:
        """Return the first group of `pattern` in the text."""
        match = re.search(pattern, self.text)
        return match and match[1]

    @property
    def node(self) -> int | None:
        if self.code == EXECUTING and "SlotName" in self.text:
            return self.proc  # of a vanilla job
        number = self.find(r"^Node (\d+) ")
        return None if number is None else int(number)

    def __str__(self) -> str:
        clock = datetime.fromtimestamp(self.time, timezone.utc).time().isoformat("milliseconds")
        return f"{self.code:03} {clock} .{self.proc} {self.text}"


def parse_events(log: str, cluster: int) -> list[Event]:
    """Return one cluster's whole events; the test hosts keep UTC."""
    return [
        Event(
            int(code), cluster, datetime.fromisoformat(f"{at}+00:00").timestamp(), text, int(proc)
        )
        for code, owner, proc, at, text in _EVENT.findall(log)
        if int(owner) == cluster
    ]
