"""The times on which the head and the workers must agree."""

from __future__ import annotations

from condor_mpi.model.tuples import NamedTuple

FOR_ANSWERS = 0.4  # the share of the time left that is for answers; the rest is for uploads


class StopDeadlines(NamedTuple):
    """The deadlines that follow a stop signal, in seconds after it.

    With 30 s until KILL and a grace of 15 s, they are 15, 19.2, 25.5, 27.75 and 28.5.
    """

    grace: float  # the ranks are killed
    answers: float  # a node that has not listed its files is left behind
    cutoff: float  # uploads are given up
    release: float  # node 0 lets the others go
    leave: float  # a node goes whatever has happened

    @property
    def quiet(self) -> float:
        """When a node stops waiting for killed processes, so that it has time to list its files."""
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
