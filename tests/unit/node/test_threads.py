"""A thread is used again, and carries nothing over from its earlier work."""

import os
import queue
import threading

import pytest
from support import wait_until

from condor_mpi.process import threads


def _run(work):
    """Returns the thread's id and the function that cancels, once the thread rests or has ended."""
    ids = queue.Queue()
    cancel = threads.start(lambda: (work(), ids.put(threading.get_native_id())))
    thread = ids.get(timeout=60)
    wait_until(lambda: threads._idle or not _exists(thread), 60, "the thread")
    return thread, cancel


def _exists(thread):
    return os.path.exists(f"/proc/self/task/{thread}")


@pytest.fixture(autouse=True)
def no_idle_threads(monkeypatch):
    monkeypatch.setattr(threads, "_idle", type(threads._idle)())


def test_a_late_cancel_does_not_reach_the_threads_next_work():
    first, cancel = _run(lambda: None)
    second, _ = _run(lambda: (cancel(), cancel(), threads.sleep(0.01)))
    assert first == second


def test_work_never_waits_for_other_work():
    _run(lambda: None)
    everyone = threading.Barrier(11, timeout=60)
    for _ in range(10):
        threads.start(everyone.wait)
    assert everyone.wait() in range(11)


def test_cancelling_ends_this_pause_and_every_later_one():
    ends = queue.Queue()

    def work():
        for _ in range(3):
            try:
                threads.sleep(3600)
            except threads.Cancelled:
                ends.put("cancelled")

    threads.start(work)()
    assert [ends.get(timeout=60) for _ in range(3)] == ["cancelled"] * 3


def test_a_thread_that_has_traced_can_ask_to_end():
    thread, _ = _run(threads.end_afterwards)
    assert not _exists(thread)
