"""A node's one event loop, which runs its tasks and watches its descriptors.

A *task* is a generator that yields the condition that it waits for (see `protocol.tasks`). Nothing
may block the loop's thread. So a function that says "Blocks." must be run through `in_thread`.
"""

from __future__ import annotations

import heapq
import os
import select
import time
from collections import deque
from contextlib import suppress

from condor_mpi.model.hints import Any, Callable, NoReturn, TypeVar
from condor_mpi.process import threads
from condor_mpi.protocol.tasks import Task, Tasks
from condor_mpi.transfer.retry import persist
from condor_mpi.transfer.whole_files import describe

T = TypeVar("T")
Callback = Callable[[], object]
_LONGEST_SLEEP = 2.0
# In seconds. If we wake later than the first, or take longer than the second between two readings
# of the clock, this process must have been suspended.
_STOPPED_ASLEEP, _STOPPED_AWAKE = 2.0, 10.0


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watched: dict[int, tuple[Callback | None, Callback | None]] = {}
        self._posted: deque[Callback] = deque()
        self._wakes: list[float] = []
        self._origin = self._expected = time.monotonic()
        self._tolerance, self._cpu_at_wake = _STOPPED_AWAKE, time.process_time()
        self._bell, self._ring = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._bell, lambda: os.read(self._bell, 4096))
        self.tasks = Tasks(self)

    def now(self) -> float:
        """Seconds since the loop was made, without the time for which this process was stopped."""
        real = time.monotonic()
        if (gap := real - self._expected) > self._tolerance:
            # A stopped process uses no CPU time, so that part of the gap was real work.
            self._origin += max(0, gap - (time.process_time() - self._cpu_at_wake))
        self._expected, self._tolerance = real, _STOPPED_AWAKE
        return real - self._origin

    def wake_at(self, when: float) -> None:
        heapq.heappush(self._wakes, when)

    def watch(self, fd: int, readable: Callback | None, writable: Callback | None = None) -> None:
        """Set the descriptor's callbacks, in place of any earlier ones.

        Call this with None before you close the descriptor.
        """
        if self._watched.pop(fd, None):
            with suppress(OSError):  # closing it has done the same
                self._epoll.unregister(fd)
        if events := select.EPOLLIN * bool(readable) | select.EPOLLOUT * bool(writable):
            self._epoll.register(fd, events)
            self._watched[fd] = readable, writable

    def post(self, callback: Callback = lambda: None) -> None:
        """Run a callback on the loop. Any thread may call this."""
        self._posted.append(callback)
        try:  # noqa: SIM105
            os.write(self._ring, b".")
        except BlockingIOError:
            pass

    def in_thread(
        self, work: Callable[[], T], on_retry: Callable[[str], object] | None = None
    ) -> Task[T]:
        """Run `work` on a thread. The task that waits for it gets its result or its error.

        Cancelling the task cancels the work. With `on_retry`, the work is repeated while it raises
        OSError, and `on_retry` is told why.
        """
        troubles: deque[str] = deque()
        ends: list[tuple[Any, BaseException | None]] = []

        def try_once() -> T:
            try:
                return work()
            except OSError as error:
                troubles.append(
                    describe(error) + (f" ({error.filename})" if error.filename else "")
                )
                self.post()
                raise

        def run() -> None:
            try:
                ends.append((persist(try_once) if on_retry else work(), None))
            except BaseException as error:
                ends.append((None, error))
            self.post()

        cancel = threads.start(run)
        try:
            while not ends:
                yield lambda: ends or troubles
                while on_retry and troubles:
                    on_retry(troubles.popleft())
        finally:
            cancel()
        value, error = ends[0]
        if error:
            raise error
        return value  # type: ignore[no-any-return]

    def run(self) -> NoReturn:
        while True:
            # Drop the due wake-ups before the tasks run, or one that falls due between is lost.
            while self._wakes and self._wakes[0] <= self.now():
                heapq.heappop(self._wakes)
            self.tasks.advance()
            sleep = (
                min(self._wakes[0] - self.now(), _LONGEST_SLEEP) if self._wakes else _LONGEST_SLEEP
            )
            sleep = 0 if self._posted else max(sleep, 0)
            self._expected, self._tolerance = time.monotonic() + sleep, _STOPPED_ASLEEP
            ready = [(fd, got, self._watched.get(fd, ())) for fd, got in self._epoll.poll(sleep)]
            self.now()
            self._cpu_at_wake = time.process_time()
            for fd, events, callbacks in ready:
                # A hang-up is for both callbacks. An earlier callback may have replaced them.
                for callback, other in zip(callbacks, (select.EPOLLOUT, select.EPOLLIN)):
                    if callback and events & ~other and self._watched.get(fd) is callbacks:
                        callback()
            for _ in range(len(self._posted)):
                self._posted.popleft()()
