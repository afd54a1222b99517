"""How long a group gathers, and how long it then stays in the queue."""

from __future__ import annotations

_USUAL_INTERVAL = 60
_CYCLES, _SHORTEST = 5, 30
_MOST_DOUBLINGS = 3
_LONGEST_BACK_OFF = 12  # gather timeouts


def default_timeout(negotiator_interval: str) -> int:
    """HTCondor hands out slots once in each such interval. The text is its setting, or empty."""
    interval = int(negotiator_interval) if negotiator_interval.isdecimal() else _USUAL_INTERVAL
    return max(_SHORTEST, _CYCLES * interval)


def grown(timeout: float, failures: int) -> float:
    """The default grows, since on a full pool the slots come free only one by one."""
    return timeout * (1 << min(failures, _MOST_DOUBLINGS))


def back_off(timeout: float, failures: int, chance: float) -> float:
    """`failures` came before this one. `chance`, from 0 to 1, parts groups that failed together."""
    return timeout * min(1 << failures, _LONGEST_BACK_OFF) * (1 + chance) / 2
