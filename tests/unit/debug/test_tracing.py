"""A process that is made to call the kernel goes on as if nothing had happened."""

import signal
import subprocess
import sys

import pytest
from support.waiting import wait_until

from condor_mpi.node.debug import tracing
from condor_mpi.process import procfs

UMASK = 95
PROGRAM = """
import os, select, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: print("signal"))
os.umask(0o022)
print("ready", flush=True)
while {spins} and not select.select([0], [], [], 0)[0]:
    pass
print(sys.stdin.readline().strip(), oct(os.umask(0)))
"""


@pytest.mark.parametrize("state", ["waiting", "busy", "stopped"])
def test_the_call_is_made_and_nothing_else_changes(state):
    command = [sys.executable, "-c", PROGRAM.format(spins=state == "busy")]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as child:
        assert child.stdout.readline() == "ready\n"
        if state == "stopped":
            child.send_signal(signal.SIGSTOP)
            wait_until(lambda: procfs.status(child.pid)[0] == b"T")
        child.send_signal(signal.SIGUSR1)
        assert tracing.call(child.pid, UMASK, 0o027, 0) == 0o022
        if state == "stopped":
            wait_until(lambda: procfs.status(child.pid)[0] == b"T")
            child.send_signal(signal.SIGCONT)
        assert child.communicate("line\n")[0] == "signal\nline 0o27\n"
