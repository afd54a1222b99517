"""Draw an attempt as one bar for each node. Each phase has its own mark, so no colour is needed."""

from __future__ import annotations

from rich.text import Text

from condor_mpi.access.follow.report import AttemptReport, NodeReport
from condor_mpi.model.values import format_duration

# The mark, its stand-in where there is only ASCII, and its style.
_MARKS = {
    "meeting": ("·", ".", "dim"),
    "preparing": ("░", ":", "blue"),
    "running": ("█", "#", "green"),
    "suspended": ("─", "-", "yellow"),
    "stopping": ("▓", "!", "magenta"),
    "delivering": ("▒", "=", "cyan"),
    "uploading": ("▲", "^", "cyan"),
    "checkpoint": ("◆", "C", "yellow"),
    "failure": ("✗", "X", "bold red"),
}


class Timeline:
    def __init__(self, attempt: AttemptReport, width: int, ascii_only: bool) -> None:
        self._attempt, self._width, self._ascii = attempt, width, ascii_only
        self._seconds = max(attempt.end - attempt.start, 0.001)
        self.drawn: set[str] = set()

    def _cell(self, time: float) -> int:
        cell = int((time - self._attempt.start) / self._seconds * self._width)
        return min(max(cell, 0), self._width - 1)

    def bar(self, node: NodeReport) -> Text:
        cells, attempt = [""] * self._width, self._attempt
        spans = [span for span in node.timeline if span.phase in _MARKS]
        # Short spans are drawn last, so that they show at all.
        for span in sorted(spans, key=lambda span: span.start - span.end):
            first = self._cell(span.start)
            for cell in range(first, max(self._cell(span.end), first) + 1):
                cells[cell] = span.phase
        for time in attempt.checkpoints if spans else ():
            cells[self._cell(time)] = "checkpoint"
        if spans and (node.lost or (attempt.failure and attempt.failure.node == node.node)):
            ran = [span for span in spans if span.phase == "running" and not node.lost] or spans
            cells[self._cell(max(span.end for span in ran))] = "failure"
        self.drawn.update(cells)
        return Text.assemble(*(_mark(name, self._ascii) if name else " " for name in cells))

    def axis(self) -> Text:
        end = format_duration(self._seconds)
        return Text("0".ljust(self._width - len(end)) + end, "dim")


def _mark(name: str, ascii_only: bool) -> tuple[str, str]:
    return _MARKS[name][ascii_only], _MARKS[name][2]


def legend(drawn: set[str], ascii_only: bool) -> Text:
    keys = (Text.assemble(_mark(name, ascii_only), f" {name}") for name in _MARKS if name in drawn)
    return Text("  ").join(keys)
