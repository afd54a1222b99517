"""State machines written as generators, so that a job's life reads from top to bottom.

A task yields the condition that it waits for. Whoever feeds in events calls `advance` after each,
and every task whose condition now holds runs on. Time comes from the clock that is passed in.

Whatever goes on elsewhere, on a thread or on another node, belongs to the task that waits for it.
Its error is raised in that task, and cancelling the task cancels the work.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

from condor_mpi.model.hints import Callable, Protocol, TypeVar

T = TypeVar("T")
Condition = Callable[[], object]
Task = Generator[Condition, None, T]
NEVER = float("inf")


class Clock(Protocol):
    def now(self) -> float:
        """Seconds, not counting any during which this process was stopped."""

    def wake_at(self, when: float) -> None:
        """Have `advance` called once `now()` has reached `when`."""


class GaveUp(Exception):
    """A task was cancelled before it had finished."""


def never() -> bool:
    return False


def unless(give_up: Condition, task: Task[T]) -> Task[T]:
    """Run the task. If `give_up` holds first, cancel it and raise GaveUp."""
    with closing(task):
        try:
            while True:
                awaited = next(task)
                yield lambda: awaited() or give_up()  # noqa: B023
                if give_up() and not awaited():
                    raise GaveUp
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


class Deadline:
    """A time limit. With `from_progress`, it starts again at each `note_progress`."""

    def __init__(self, clock: Clock, seconds: float = NEVER, from_progress: bool = False) -> None:
        self._clock, self._seconds, self._from_progress = clock, seconds, from_progress
        self.restart(seconds)

    def restart(self, seconds: float) -> None:
        self.when = NEVER
        self.shorten(seconds)

    def note_progress(self) -> None:
        if self._from_progress:
            self.restart(self._seconds)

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
    """Holds the waiting tasks, and resumes each when its condition holds."""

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
        """Wait for the condition, for at most `timeout` seconds. Returns whether it holds."""
        if not condition():
            deadline = Deadline(self.clock, timeout)
            yield lambda: condition() or deadline.passed
        return bool(condition())

    def within(self, seconds: float, task: Task[T], give_up: Condition = never) -> Task[T]:
        """Like `unless`, but it also gives up after so many seconds."""
        deadline = Deadline(self.clock, seconds)
        return unless(lambda: deadline.passed or give_up(), task)


class Stopwatch:
    """Measures how long the program has run. It stands still while the program is suspended."""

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
