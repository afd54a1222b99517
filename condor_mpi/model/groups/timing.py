"""How long a group waits for all its slots, and how long it then pauses after a failed try."""

from __future__ import annotations

_USUAL_INTERVAL = 60
_CYCLES, _SHORTEST = 5, 30
_MOST_DOUBLINGS = 3
_LONGEST_BACK_OFF = 12  # gather timeouts
_LONGEST_RETURN = 6 * 3600
_BLOCKED = 660  # seconds for which HTCondor can keep a slot busy after its shadow was killed


def default_timeout(negotiator_interval: str) -> int:
    """The default length of a try, in seconds.

    HTCondor hands out slots once in each NEGOTIATOR_INTERVAL. The text is that setting, or empty.
    """
    interval = int(negotiator_interval) if negotiator_interval.isdecimal() else _USUAL_INTERVAL
    return max(_SHORTEST, _CYCLES * interval)


def grown(timeout: float, failures: int) -> float:
    """The default timeout after failed tries. It grows, as a full pool frees slots one by one."""
    return timeout * (1 << min(failures, _MOST_DOUBLINGS))


def back_off(timeout: float, failures: int, chance: float) -> float:
    """How long the group stays in the queue after a failed try.

    `failures` counts the failed tries before this one. `chance` is a random number from 0 to 1, so
    that groups which failed together do not try again together.
    """
    return timeout * min(1 << failures, _LONGEST_BACK_OFF) * (1 + chance) / 2


def wait_for_hosts(ran_for: float, timeout: float, is_default: bool) -> float:
    """How long a group waits for the hosts that keep its finished output.

    Waiting is worth as much time as computing again would take. But a host may be gone for good,
    and the members that have slots keep them idle during each try.

    The wait outlasts a blocked slot and one back-off, unless the user has chosen a short `timeout`.
    """
    least = timeout + (_BLOCKED if is_default else min(_BLOCKED, timeout))
    return max(least, min(ran_for, _LONGEST_RETURN))
