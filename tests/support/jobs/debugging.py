"""Jobs to look into, and a terminal to do it from."""

from __future__ import annotations

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import sys
import termios

from support.jobs.common import FAST
from support.software.cache import SOFTWARE, cached, run_tool
from support.software.conda import debuggers
from support.waiting import wait_until


def py_spy():
    """As pip installs it: one file, which can be sent to a node."""
    wanted = "py-spy==0.4.2"

    def build(prefix):
        run_tool(
            sys.executable, "-m", "pip", "install", "--ignore-installed", "--prefix", prefix, wanted
        )

    return cached(SOFTWARE / "py-spy", wanted, build) / "bin/py-spy"


def with_debuggers(pool, *names):
    """The run options that put these on the nodes' PATH."""
    folder = pool.shared_dir()
    for name in names:
        (folder / name).symlink_to(debuggers() / name)
    return ["-x", f"PATH={folder}:/usr/bin:/bin"]


def submit(pool, job_dir, *words, mpi=FAST):
    done = pool.cli("submit", "--name", "job", "--mpi-prefix", mpi.prefix, *words, cwd=job_dir)
    return pool.job(done.stdout.strip(), job_dir)


def start_waiting(pool, job_dir, *words, first=""):
    """Two nodes of one rank each, once both run. Also returns the file that lets them end."""
    folder = pool.shared_dir()
    script = f"{first}touch {folder}/$CONDOR_MPI_RANK; until [ -e {folder}/go ]; do sleep 0.1; done"
    job = submit(pool, job_dir, "-N", 2, *words, "sh", "-c", script)
    job.wait_until(lambda: len(os.listdir(folder)) == 2)
    return job, folder / "go"


class Terminal:
    """Runs a command of the submitter's on a real pseudo-terminal."""

    def __init__(self, pool, *words):
        self._master, other = os.openpty()
        self.seen = b""
        self.resize(24, 80)
        self.settings = termios.tcgetattr(self._master)
        command = pool.command(
            "ap", "setsid", "-wc", *words, user="submitter", env={"TERM": "xterm"}
        )
        self.process = subprocess.Popen(command, stdin=other, stdout=other, stderr=other)
        os.close(other)

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        self.seen = b""
        os.write(self._master, text.encode())

    def expect(self, pattern):
        def found():
            while not (match := re.search(pattern, self.seen.decode(errors="replace"))):
                if not select.select([self._master], [], [], 1)[0]:
                    return None
                self.seen += os.read(self._master, 65536)
            return match

        try:
            return wait_until(found, 60, repr(pattern))
        except (OSError, AssertionError) as error:
            raise AssertionError(f"{pattern!r} is not in {self.seen!r}") from error

    def is_as_before(self):
        return termios.tcgetattr(self._master) == self.settings

    def close(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGKILL)
        os.close(self._master)
        self.process.wait()
