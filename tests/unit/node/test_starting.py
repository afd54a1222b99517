"""Ranks that a helper starts are like forked ones, and each runs once or says why it did not."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from support import wait_until

from condor_mpi.model.launch.limits import Limits
from condor_mpi.process import bulk_start, children, procfs

# A supervisor of its own, since it adopts orphans and reaps every child.
SUPERVISOR = """
import json, os, resource, signal, sys
from support.loops import turn_until
from condor_mpi.model.launch.limits import Limits
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.reaper import Reaper
from condor_mpi.node.ranks.starting import Wanted, start_all
from condor_mpi.process import children, linux

linux.adopt_orphans()
reaper = Reaper(loop := Loop())
signals = linux.signal_descriptor({signal.SIGCHLD, signal.SIGTERM})
loop.watch(signals, lambda: (linux.read_signals(signals), reaper.reap()))
forks, ends, pids, done, cancel, spawn = [], {}, {}, [], lambda: False, os.posix_spawn
os.register_at_fork(before=lambda: forks.append(1))
command, cpus = children.Command(sys.argv[2], sys.argv[2:], {}, os.getcwd()), [(), (), (), ()]
exec(sys.argv[1])

def wanted(rank):
    out = os.open(f"out-{rank}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    own = command._replace(environment={"RANK": str(rank), "odd%%": "a\\udcff"}, cpus=cpus[rank])
    return Wanted(
        children.Child(own, {1: out, 2: out, 57: out}, rank + 1),
        lambda pid: pids.update({rank: pid}),
        lambda error: ends.update({rank: str(error)}),
        lambda status, failure: ends.update({rank: failure or status}),
    )

def start():
    yield from start_all(ranks, loop, reaper, cancel)
    done.append(json.dump(list(pids.values()), open("pids", "w")))

ranks = list(map(wanted, range(4)))
before = len(os.listdir("/proc/self/fd"))
loop.tasks.start(start())
turn_until(loop, lambda: done and pids.keys() <= ends.keys(), 60)
leaked = len(os.listdir("/proc/self/fd")) - before
print(json.dumps([len(forks), [ends.get(rank) for rank in range(4)], leaked]))
"""
ONE_BY_ONE = "import condor_mpi.process.bulk_start as bulk; bulk.alike = lambda wanted: []"
DESCRIBE = """
import os, signal, sys
print(os.getcwd(), os.umask(0), os.sched_getaffinity(0), os.environb, sys.argv)
print(os.getsid(0) == os.getpgrp() == os.getpid(), sorted(os.listdir("/proc/self/fd")))
print(os.readlink("/proc/self/fd/0"), os.path.sameopenfile(1, 57), open("/proc/self/limits").read())
print(signal.pthread_sigmask(0, ()), list(map(signal.getsignal, signal.valid_signals())))
sys.exit(int(os.environ["RANK"]))
"""


def supervisor(folder, change, *command):
    words = [sys.executable, "-c", SUPERVISOR, change, *command]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen(words, cwd=folder, env=environment, stdout=subprocess.PIPE)


def run(folder, change, *command):
    """The number of forks, each rank's end, and what each has printed."""
    with supervisor(folder, change, *command) as process:
        forks, ends, leaked = json.loads(process.communicate()[0])
    assert leaked == 0
    outputs = sorted(folder.glob("out-*"))
    printed = [path.read_text() for path in outputs]
    for path in outputs:
        path.unlink()
    return forks, ends, printed


def at_third_spawn(action):
    return f"""
def changed(path, argv, environment, **options):
    if environment["RANK"] == "2":
        {action}
    return spawn(path, argv, environment, **options)
os.posix_spawn = changed
"""


@pytest.mark.parametrize("taken", [0, 45, 50, 200], ids="{} descriptors taken".format)
def test_one_fork_gives_each_rank_what_a_fork_of_its_own_would(tmp_path, taken):
    (tmp_path / "é x").mkdir()
    change = f"""
taken = [os.dup(0) for _ in range({taken})]
limits = Limits([(resource.RLIMIT_NOFILE, 100, 150), (resource.RLIMIT_STACK, 9 << 20, -1)], 0o027)
command = command._replace(cwd=os.path.abspath("é x"), limits=limits)
cpus = [[cpu] for cpu in sorted(os.sched_getaffinity(0)) * 4]
"""
    command = sys.executable, "-I", "-c", DESCRIBE, "a b", ""
    forks, ends, printed = run(tmp_path, change, *command)
    assert (forks, ends) == (1, [0, 1, 2, 3])
    assert run(tmp_path, change + ONE_BY_ONE, *command) == (4, ends, printed)


def test_ranks_are_killed_with_their_supervisor(tmp_path):
    with supervisor(tmp_path, "", "/bin/sleep", "1000") as process:
        wait_until(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text())
        ranks = list(map(psutil.Process, json.loads((tmp_path / "pids").read_text())))
        assert [rank.ppid() for rank in ranks] == [process.pid] * 4
        process.kill()
    try:
        wait_until(lambda: all(procfs.status(r.pid)[:1] in ([], [b"Z"]) for r in ranks), 20)
    finally:
        for rank in filter(psutil.Process.is_running, ranks):
            children.send(rank.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("text", "end", "printed"),
    [
        ("echo ran\n", 0, "ran\n"),
        ("#!/no/shell\n", "its interpreter, /no/shell, is not on the node", ""),
    ],
)
def test_what_cannot_be_spawned_is_forked(tmp_path, text, end, printed):
    (program := tmp_path / "program").write_text(text)
    program.chmod(0o700)
    assert run(tmp_path, "", program) == (5, [end] * 4, [printed] * 4)


def test_the_ranks_after_a_failed_spawn_run_once(tmp_path):
    change = at_third_spawn("raise MemoryError")
    assert run(tmp_path, change, "/bin/echo", "ran") == (3, [0] * 4, ["ran\n"] * 4)


def test_a_helper_that_is_killed_starts_no_rank_twice(tmp_path):
    change = at_third_spawn("spawn(path, argv, environment); os.kill(os.getpid(), signal.SIGKILL)")
    forks, ends, _ = run(tmp_path, change, "/bin/true")
    assert (forks, ends[:2]) == (1, [0, 0])
    assert all("the process that starts it was killed" in end for end in ends[2:]), ends


def test_ranks_that_end_before_we_know_their_pids_are_reported(tmp_path):
    change = """
def changed(*arguments, **options):
    os.waitid(os.P_PID, pid := spawn(*arguments, **options), os.WEXITED | os.WNOWAIT)
    return pid
os.posix_spawn, loop.watch = changed, lambda descriptor, callback: None
"""
    assert run(tmp_path, change, "/bin/false")[:2] == (1, [1] * 4)


def test_a_stop_ends_a_helper_that_hangs(tmp_path):
    change = at_third_spawn("signal.pause()") + "cancel = lambda: len(pids) == 2"
    forks, ends, printed = run(tmp_path, change, "/bin/echo", "ran")
    assert (forks, ends, printed) == (1, [0, 0, None, None], ["ran\n", "ran\n", "", ""])


def test_only_ranks_that_need_the_same_set_up_share_a_helper(monkeypatch):
    usual = children.Command("a", ["a"], {}, "/x")
    commands = [
        usual,
        usual._replace(path="b"),
        usual._replace(cwd="/y"),
        usual._replace(limits=Limits([[3, 1, 1]])),
        usual._replace(limits=Limits(umask=0)),
        usual._replace(stdin="input"),
    ]
    wanted = [children.Child(command, {1: 9}, tag) for tag, command in enumerate(commands)]
    wanted += [children.Child(usual, {0: 0, 1: 9}, 8)] * 2
    monkeypatch.setattr(procfs, "read", lambda path: b"0\n")
    assert bulk_start.alike(wanted) == [wanted[:2]]
    monkeypatch.setattr(procfs, "read", {"sys/kernel/yama/ptrace_scope": b"1\n"}.get)
    assert bulk_start.alike(wanted) == []
