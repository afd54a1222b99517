"""Control groups below the test's own, to cause what only the kernel can."""

import contextlib
import os
import re
from pathlib import Path

import pytest
from harness import wait_until


@contextlib.contextmanager
def cgroup(pool, host, controller):
    """Give a new group and a function that moves a pid of `host` into it."""
    own = re.search(rf"(?m)^\d+:{controller}:(.*)", Path("/proc/self/cgroup").read_text())
    if not own:
        pytest.skip(f"this needs the {controller} controller of cgroups version 1")
    root = f"/sys/fs/cgroup/{controller}"
    group = Path(root + own[1], f"condor-mpi-test-{os.urandom(4).hex()}")
    script = "mount -t tmpfs tmpfs ${1%/*} && mkdir $1 && mount -t cgroup -o ${1##*/} cgroup $1"
    pool.on(host, "sh", "-c", script, "sh", root)
    pool.undo.callback(pool.on, host, "umount", "--lazy", "/sys/fs/cgroup")

    def emptied():
        for pid in (group / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (group.parent / "cgroup.procs").write_text(pid)
        with contextlib.suppress(OSError):
            group.rmdir()
        return not group.exists()

    group.mkdir()
    try:
        yield group, lambda pid: pool.on(host, "tee", group / "cgroup.procs", input=str(pid))
    finally:
        wait_until(emptied, what=f"{group} to empty")
