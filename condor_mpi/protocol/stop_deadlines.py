"""The times on which the head and the workers must agree."""

from __future__ import annotations

from condor_mpi.model.tuples import NamedTuple

FOR_ANSWERS = 0.4  # of the time that is left; the rest is for the uploads


class StopDeadlines(NamedTuple):
    """Seconds after a stop signal. With 30 s until KILL: 15, 19.2, 25.5, 27.75 and 28.5."""

    grace: float  # the ranks are killed
    answers: float  # a node that has not listed its files is left behind
    cutoff: float  # uploads are given up
    release: float  # node 0 lets the others go
    leave: float  # a node goes whatever has happened

    @property
    def quiet(self) -> float:
        """A node stops waiting for what it has killed, so as to have time to list its files."""
        return (2 * self.grace + self.answers) / 3

    @classmethod
    def of(cls, seconds_left: float, grace: float) -> StopDeadlines:
        margin = min(1.5, seconds_left / 15)
        grace = min(grace, seconds_left - 5 * margin)
        cutoff = seconds_left - 3 * margin
        answers = grace + FOR_ANSWERS * (cutoff - grace)
        return cls(grace, answers, cutoff, seconds_left - 1.5 * margin, seconds_left - margin)


def heartbeat_interval(node_timeout: float) -> float:
    return min(node_timeout / 6, 5)
