"""What the job has used, from each node's latest report."""

from __future__ import annotations

from functools import partial, reduce

from condor_mpi.model.outcome import NodeUsage, Usage
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Task

# Usage reports are appended to the run record's events until they have listed this many nodes and
# ranks, which takes about 3 MB. Later reports go to a separate file, and replace earlier ones.
_MOST_ROWS = 20_000


def _fields(usage: Usage) -> dict[str, float]:
    fields = {**usage._asdict(), "cpu_seconds": usage.cpu_seconds}
    return {name: round(value, 3) for name, value in fields.items()}


class JobUsage:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.latest: dict[int, NodeUsage] = {}

    @property
    def total(self) -> Usage:
        total = reduce(Usage.beside, (usage.total for usage in self.latest.values()), Usage())
        return total._replace(wall_seconds=self._attempt.stopwatch.read())

    def statement(self) -> dict[str, object]:
        """A report of what the job, each node and each rank has used so far."""
        nodes = [
            {
                "node": node,
                **_fields(usage.total),
                "supervisor_cpu_seconds": round(usage.supervisor_cpu_seconds, 3),
                "ranks": [{"rank": r, **_fields(used)} for r, used in usage.ranks],
            }
            for node, usage in sorted(self.latest.items())
        ]
        return {**_fields(self.total), "nodes": nodes}

    def record_regularly(self) -> Task[None]:
        """Record the usage so often that a killed attempt is counted to within 2% of its time."""
        attempt, watch, rows = self._attempt, self._attempt.stopwatch, 0
        while (yield from attempt.run_for(watch.read() + max(5, watch.read() / 50))):
            note = partial(attempt.store.note_usage, attempt.number, self.total)
            attempt.in_background("note the usage", note)
            rows += sum(1 + len(usage.ranks) for usage in self.latest.values())
            if rows <= _MOST_ROWS:
                attempt.port.record("usage", **self.statement())
            else:
                save = partial(attempt.store.save_usage, self.statement())
                yield from attempt.try_to("record the usage", save, attempt.for_files())

    def attributes(self) -> dict[str, float]:
        """Totals over all attempts, for the job's ClassAd."""
        ledger = self._attempt.facts.ledger
        lines = (*ledger.all("used"), *ledger.all("ended"))
        earlier = {line["attempt"]: Usage(*line["usage"]) for line in lines}
        total = reduce(Usage.then, earlier.values(), self.total)
        return {
            "CondorMpiCpuSeconds": round(total.cpu_seconds, 2),
            "CondorMpiWallSeconds": round(total.wall_seconds, 2),
            "CondorMpiPeakMemoryMB": round(total.peak_memory_bytes / (1 << 20)),
        }
