"""Run a node's event loop, which by itself never returns, for part of a test."""

from contextlib import suppress


class _Enough(Exception):
    pass


def turn_until(loop, condition, timeout=30):
    def watch():
        assert (yield from loop.tasks.until(condition, timeout)), "the condition never held"
        raise _Enough

    loop.tasks.start(watch())
    with suppress(_Enough):
        loop.run()
