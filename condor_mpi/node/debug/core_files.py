"""Get a crashed rank's stack from its core file. Everything here may block."""

from __future__ import annotations

import os
import resource
from collections.abc import Sequence

from condor_mpi.model.debug.stacks import name_place
from condor_mpi.model.hints import TYPE_CHECKING
from condor_mpi.model.launch.limits import SMALL_CORE, Limits
from condor_mpi.node.prepare.preparation import Preparation
from condor_mpi.process import core_dumps, procfs, threads

if TYPE_CHECKING:
    from condor_mpi.node.ranks.rank import Rank

_MOST_FRAMES = 12


def limit(node: Preparation) -> Limits:
    """Return the ranks' limit on the size of core files.

    Without --core-files, `submit` allows a small one. That is written only into a sandbox with room
    to spare.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_CORE)
    if node.options.core_files:
        return Limits([(resource.RLIMIT_CORE, hard, hard)])
    if soft != SMALL_CORE:
        return Limits()
    disk = os.statvfs(node.site.workdir)
    has_room = disk.f_bavail * disk.f_frsize > 4 * SMALL_CORE * node.site.cpus
    is_harmless = has_room and core_dumps.name_template() and not node.site.in_place
    return Limits([] if is_harmless else [(resource.RLIMIT_CORE, 0, hard)])


def _find(crashed: Rank, ranks: Sequence[Rank]) -> tuple[str, Rank, str] | None:
    """Return a core file, the rank that wrote it and its executable.

    Ranks may overwrite each other's core files, so this may be another rank than `crashed`.
    """
    pids, found = {rank.pid: rank for rank in ranks}, []
    while any(b"CoreDumping:\t1" in procfs.read(f"{r.pid}/status") for r in ranks if r.running):
        threads.sleep(0.05)
    for name in os.listdir(crashed.cwd):
        path = os.path.join(crashed.cwd, name)
        if core_dumps.is_core(path) and os.stat(path).st_mtime >= crashed.began - 1:
            pid, program = core_dumps.origin(path)
            found.append((path, pids.get(pid, crashed), program))
    return min(found, key=lambda one: one[1] is not crashed, default=None)


def _why_none(node: Preparation) -> str:
    if not core_dumps.name_template():
        where = os.fsdecode(procfs.read("sys/kernel/core_pattern")).split()[:1]
        return f"{node.site.host} sends core files elsewhere ({''.join(where)})"
    if not resource.getrlimit(resource.RLIMIT_CORE)[1]:
        return "the job's hard limit for them is 0; a submit file needs `coresize = -1`"
    return "it left none"


def examine(node: Preparation, ranks: Sequence[Rank], number: int) -> str:
    """Return lines that say where rank `number` crashed.

    With --core-files, the core file is also given a name under which it is delivered.
    """
    from condor_mpi.node.debug.debuggers import Debuggers

    crashed = next(rank for rank in ranks if rank.number == number)
    if not (found := _find(crashed, ranks)):
        return f"There is no core file: {_why_none(node)}." if node.options.core_files else ""
    (path, rank, program), lines = found, []
    if node.options.core_files:
        name = f"rank-{rank.number}.{node.site.job}.core"
        os.rename(path, path := os.path.join(node.site.workdir, name))
        lines.append(f"The core file is {name}.")
    frames, problem = Debuggers(node).of_core(path, program)
    is_cut = os.stat(path).st_blocks * 512 >= SMALL_CORE * 0.99 and not node.options.core_files
    if is_cut and not frames[1:]:
        return "For its stack, add --core-files: it had too much memory for a small core file."
    who = "It" if rank is crashed else f"Rank {rank.number} crashed too, and"
    place = f"{who} was {name_place(frames, _MOST_FRAMES)}." if frames else f"There is {problem}."
    return "\n".join([place, *lines])
