"""The fake clock, and the way in which a broken rule gets out."""

import heapq
from itertools import count

FOREVER = float("inf")
QUIET = object()  # returned by an event that can wake no task


class Broken(BaseException):
    """Not an Exception, as the protocol turns those into answers and warnings."""


def require(holds, otherwise):
    if not holds:
        raise Broken(otherwise)


class Agenda:
    def __init__(self):
        self.time = 0.0
        self._events, self._order = [], count()

    def at(self, when, node, action=None, arguments=()):
        """Only `node` wakes up for the event. With None, all do."""
        if when < FOREVER:
            heapq.heappush(self._events, (when, next(self._order), node, action, arguments))

    def after(self, seconds, action, *arguments):
        self.at(self.time + seconds, None, action, arguments)

    def pop(self):
        require(self._events, "nothing will ever happen again")
        when, _, node, action, arguments = heapq.heappop(self._events)
        if when > self.time:
            self.time = when
        return node, action, arguments
