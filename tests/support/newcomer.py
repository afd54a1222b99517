"""A user with nothing installed, who starts the embedded pool."""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
import math
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from support.software.cache import CLONE

IS_ROOT = os.geteuid() == 0
SYSTEM_PYTHON = "/usr/bin/python3"
TIMEOUT = 600


SUBMIT_FILE = """\
universe = parallel
executable = job.sh
machine_count = 3
+ParallelShutdownPolicy = "WAIT_FOR_ALL"
should_transfer_files = yes
output = out.$(Node)
log = job.log
queue
"""


def wait_for(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s in vain"
        time.sleep(0.05)
    return value


class User:
    """Someone with an empty home directory, on a machine that has neither HTCondor nor an MPI."""

    def __init__(self, home, ordinary):
        self.home = home
        self.cache = home / ".cache/condor-mpi"
        self.bin = home / "bin"
        self.command = [sys.executable, "-m", "condor_mpi"]
        self.python = sys.executable
        self.started = []
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("XDG_", "CONDOR_", "_CONDOR_", "NO_COLOR", "PYTHON"))
        }
        self.env.update(HOME=str(home), PATH=str(self.bin))
        self.bin.mkdir()
        for program in {*os.listdir("/usr/bin"), *os.listdir("/bin")}:
            if not program.startswith(("condor", "mpi")):
                (self.bin / program).symlink_to(shutil.which(program, path="/usr/bin:/bin") or "/")
        self.ids = {}
        if ordinary and IS_ROOT:
            account = pwd.getpwnam("daemon")  # not nobody, as whom root's own pool runs
            self.ids = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            self.python = SYSTEM_PYTHON  # ours may lie in root's home
            self.own(home)

    def own(self, path):
        if self.ids:
            owner = f"{self.ids['user']}:{self.ids['group']}"
            subprocess.run(["chown", "-hR", owner, path], check=True)

    def use_downloads(self, downloads):
        if self.ids:
            shutil.copytree(downloads / "condor-mpi", self.cache, symlinks=True)
            self.own(self.cache.parent)
        else:
            self.env["XDG_CACHE_HOME"] = str(downloads)
            self.cache = downloads / "condor-mpi"

    def use_checkout(self):
        """Give another account a copy of the product: it may be unable to read the checkout."""
        if not self.ids:
            self.env["PYTHONPATH"] = str(CLONE)  # our Python may have another clone installed
            return
        site = self.home / "site"
        for name in ("condor_mpi", "wrappers", "submit_templates"):
            shutil.copytree(CLONE / name, site / name)
        shutil.copy(CLONE / "LICENSE", site)
        for package in ("psutil", "tenacity"):
            for file in importlib.metadata.files(package):
                if file.suffix != ".pyc":
                    (site / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file.locate(), site / file)
        self.own(site)
        self.env["PYTHONPATH"] = str(site)
        self.command = [self.python, "-m", "condor_mpi"]

    def script(self, name, body):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def spawn(self, *argv, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        process = subprocess.Popen(
            argv,
            **{**streams, "stderr": subprocess.PIPE, **self.ids, **options},
            env=self.env,
            cwd=self.home,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def start(self, *arguments, **options):
        # A test run in the background would pass on an ignored SIGINT.
        return self.spawn("env", "--default-signal=INT", *self.command, *arguments, **options)

    def run(self, *arguments, expect=0):
        return finish(self.start(*arguments), expect)

    def json(self, *arguments, expect=0):
        return json.loads(self.run(*arguments, "--json", expect=expect).stdout)

    def write_job(self, body):
        self.script("job.sh", body)
        (self.home / "job.sub").write_text(SUBMIT_FILE)

    def processes(self):
        """Return every process that stems from this user's commands, jobs included."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if any(str(self.home) in value for value in process.environ().values()):
                    found.append(process)
        return found

    def running(self, word):
        """Return the processes with an argument that ends in `word`, parents first."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if any(argument.endswith(word) for argument in process.cmdline()):
                    found.append((len(process.parents()), process.pid, process))
        return [process for *_, process in sorted(found)]

    def pool_folders(self):
        return [path for path in self.home.glob(".local/state/condor-mpi/*/*") if path.is_dir()]

    def assert_nothing_left(self):
        assert [process.cmdline() for process in self.processes()] == []
        assert self.pool_folders() == []


def finish(process, expect=0):
    stdout, stderr = process.communicate(timeout=TIMEOUT)
    assert process.returncode == expect, f"{stdout}\n{stderr}"
    assert "Traceback" not in (stderr or "")
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


@contextlib.contextmanager
def new_user(ordinary=False):
    # Not under tmp_path, which no other account can enter.
    with tempfile.TemporaryDirectory(prefix="condor-mpi-user-") as home:
        user = User(Path(home), ordinary)
        try:
            yield user
        finally:
            for process in user.processes():
                with contextlib.suppress(psutil.Error):
                    process.kill()
            for process in user.started:
                with process:
                    process.kill()
            wait_for(lambda: not user.processes())


def shared_downloads(tmp_path_factory):
    """Return the one cache of this test run, which the first caller fills by running the demo."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "downloads"
    if not (folder / "filled").exists():
        with new_user() as user:
            user.use_downloads(folder)
            user.run("demo")
        (folder / "filled").touch()
    return folder


def assert_pi_from_three_nodes(result):
    assert result["pi"] == pytest.approx(math.pi, abs=1e-9)
    assert [(rank["rank"], rank["node"]) for rank in result["ranks"]] == [(0, 0), (1, 1), (2, 2)]
    assert len({rank["slot"] for rank in result["ranks"]}) == 3
