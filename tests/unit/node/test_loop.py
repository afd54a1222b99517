"""Work on a thread has an owner, which gets its error and can cancel it."""

import subprocess
import sys
import threading
import time

import pytest
from support import blocking, wait_until
from support.loops import turn_until

from condor_mpi.node import loop as loops
from condor_mpi.node.loop import Loop
from condor_mpi.process import children, procfs, threads
from condor_mpi.protocol.tasks import GaveUp, unless


def finish(loop, task):
    results = []

    def keep():
        results.append((yield from task))

    loop.tasks.start(keep())
    turn_until(loop, lambda: results)
    return results[0]


def test_the_task_that_waits_gets_the_result_or_the_error():
    loop = Loop()
    assert finish(loop, loop.in_thread(lambda: 7)) == 7
    with pytest.raises(ZeroDivisionError):
        finish(loop, loop.in_thread(lambda: 1 / 0))


def test_a_retry_ends_when_its_owner_gives_up(monkeypatch):
    loop, troubles, ended = Loop(), [], threading.Event()
    persist = loops.persist

    def watched(action):
        try:
            return persist(action)
        finally:
            ended.set()

    monkeypatch.setattr(loops, "persist", watched)
    trying = loop.in_thread(lambda: open("/no/such/file"), troubles.append)  # noqa: SIM115
    with pytest.raises(GaveUp):
        finish(loop, unless(lambda: len(troubles) > 1, trying))
    assert ended.wait(30)
    assert set(troubles) == {"No such file or directory (/no/such/file)"}


def test_a_command_is_killed_when_its_owner_gives_up(tmp_path):
    """The thread outlives the command here, so that its own end is not what kills it."""
    loop, begun, seen = Loop(), tmp_path / "pid", threading.Event()

    def run():
        try:
            children.capture(["/bin/sh", "-c", f"echo $$ >{begun}; exec sleep 600"], {})
        except threads.Cancelled:
            seen.wait(60)

    def pid():
        return begun.exists() and begun.read_text().strip()

    with pytest.raises(GaveUp):
        finish(loop, unless(pid, loop.in_thread(run)))
    wait_until(lambda: procfs.status(pid())[:1] == [b"Z"])
    seen.set()


@pytest.mark.parametrize(("cpu_seconds", "counted"), [(0, 0), (20, 20)], ids=["stopped", "busy"])
def test_the_clock_takes_only_a_gap_without_work_for_a_suspension(
    monkeypatch, cpu_seconds, counted
):
    loop, wall, cpu = Loop(), time.monotonic, time.process_time
    before = loop.now()
    monkeypatch.setattr(time, "monotonic", lambda: wall() + 20)
    monkeypatch.setattr(time, "process_time", lambda: cpu() + cpu_seconds)
    assert loop.now() - before == pytest.approx(counted, abs=5)


WATCHED = """
import os, sys, time
from condor_mpi.node.loop import Loop
exec(open(sys.argv[1]).read())
watch_loop(Loop, sys.argv[2])
loop = Loop()
def task():
    yield from loop.in_thread(lambda: os.listdir("/"))
    open("/proc/self/stat").close()
    os.path.exists("/etc")
    time.sleep(0)
    os._exit(0)
loop.tasks.start(task())
loop.run()
"""


def test_the_watch_that_pool_tests_keep_sees_what_may_block_and_nothing_else(tmp_path):
    subprocess.run(
        [sys.executable, "-c", WATCHED, blocking.__file__, tmp_path / "seen"], check=True
    )
    seen = [line.partition(" at ")[0] for line in (tmp_path / "seen").read_text().splitlines()]
    assert seen == ["stat '/etc'", "sleep 0"]
