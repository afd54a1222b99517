"""The real head and workers on a fake clock, with everything else played by a seeded die.

One seed is one job: its size and options, how its ranks behave, how late each message is, which
faults strike when, and how often it is restarted.
"""

from support.simulation.job import Job
from support.simulation.scenario import OPTIONS, Event, Scenario, draw

__all__ = ["OPTIONS", "Event", "Job", "Scenario", "draw", "simulate"]


def simulate(seed):
    """Returns the last attempt's exit code, or None if its node 0 was killed.

    Raises AssertionError if the job breaks one of the design's rules.
    """
    return Job(draw(seed)).run()
