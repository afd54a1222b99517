"""State machines written as generators, so that a job's life reads from top to bottom.

A task yields the condition that it waits for. Whoever feeds in events calls `advance` after each,
and every task whose condition now holds runs on. Time comes from the clock that is passed in.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Callable, Generic, Protocol, TypeVar

T = TypeVar("T")
Condition = Callable[[], object]
Task = Generator[Condition, None, T]
NEVER = float("inf")


class Clock(Protocol):
    def now(self) -> float:
        """Seconds, not counting any during which this process was stopped."""

    def wake_at(self, when: float) -> None:
        """Have `advance` called once `now()` has reached `when`."""


class Pending(Generic[T]):
    """Work that goes on elsewhere. `trouble` says why, while it is being retried."""

    def __init__(self) -> None:
        self.done = False
        self.value: T | None = None
        self.error: Exception | None = None
        self.trouble = ""


class Deadline:
    def __init__(self, clock: Clock, seconds: float = NEVER) -> None:
        self._clock, self.when = clock, NEVER
        self.shorten(seconds)

    def shorten(self, seconds: float) -> None:
        if (when := self._clock.now() + seconds) < self.when:
            self.when = when
            self._clock.wake_at(when)

    @property
    def passed(self) -> bool:
        return self._clock.now() >= self.when

    @property
    def left(self) -> float:
        return max(0, self.when - self._clock.now())


class Tasks:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._waiting: dict[Task[None], Condition] = {}

    def start(self, task: Task[None]) -> None:
        self._waiting[task] = lambda: True

    def advance(self) -> None:
        while ready := [task for task, condition in self._waiting.items() if condition()]:
            for task in ready:
                if self._waiting[task]():
                    del self._waiting[task]
                    if condition := next(task, None):
                        self._waiting[task] = condition

    def until(self, condition: Condition, timeout: float = NEVER) -> Task[bool]:
        """Returns whether the condition holds."""
        if not condition():
            deadline = Deadline(self.clock, timeout)
            yield lambda: condition() or deadline.passed
        return bool(condition())


class Stopwatch:
    """The program's own time, which stands still while it is suspended."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._spells: list[tuple[float, float]] = []  # from, until

    @property
    def running(self) -> bool:
        return bool(self._spells) and self._spells[-1][1] == NEVER

    def read_ago(self, seconds: float) -> float:
        then = self._clock.now() - seconds
        return sum(max(0, min(end, then) - start) for start, end in self._spells)

    def read(self) -> float:
        return self.read_ago(0)

    def run(self, on: bool) -> None:
        if on and not self.running:
            self._spells.append((self._clock.now(), NEVER))
        elif self.running and not on:
            self._spells[-1] = (self._spells[-1][0], self._clock.now())
