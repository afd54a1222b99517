"""Count the processes that the kernel has killed for lack of memory."""

from __future__ import annotations

from contextlib import suppress


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed in our memory cgroup."""
    with suppress(OSError), open("/proc/self/cgroup", encoding="utf-8") as groups:
        for line in groups:
            _, controllers, path = line.rstrip("\n").split(":", 2)
            counters = {"": f"{path}/memory.events", "memory": f"/memory{path}/memory.oom_control"}
            with suppress(OSError, KeyError), open(f"/sys/fs/cgroup{counters[controllers]}") as f:
                return int(dict(row.split() for row in f)["oom_kill"])
    return 0
