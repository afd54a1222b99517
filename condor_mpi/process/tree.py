"""Look at the processes below this one.

Importing psutil costs half as much as the rest of a node's start, so this module is imported only
when ranks are signalled or inspected, or leave something behind.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Collection, Iterable, Sequence

import psutil

from condor_mpi.model.commands import SHELLS, traps
from condor_mpi.model.hints import Any, Callable, TypeVar
from condor_mpi.process import children, procfs

T = TypeVar("T")
_AT_REST = {psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE, "gone"}


def _ask(question: Callable[[], T], if_gone: T) -> T:
    try:
        return question()
    except (psutil.Error, OSError):
        return if_gone


def _open_files(process: psutil.Process) -> list[Any]:
    return _ask(process.open_files, list[Any]())


class Member:
    """One process. A question about a process that has gone gets an empty answer, not an error."""

    def __init__(self, process: psutil.Process) -> None:
        self._process = process
        self.pid = process.pid
        self.parent = _ask(process.ppid, 0)
        self.tag = children.tag_of(process.pid)

    def state(self) -> str:
        return _ask(lambda: str(self._process.status()), "gone")

    def at_rest(self) -> bool:
        return self.state() in _AT_REST

    def describe(self) -> str:
        return f"{_ask(self._process.name, '?')} (pid {self.pid}, {self.state()})"

    def files_being_written(self) -> list[tuple[str, bool]]:
        """Each path that it has open for writing, and whether it only appends."""
        files = _open_files(self._process)
        return [(f.path, bool(f.flags & os.O_APPEND)) for f in files if f.flags & os.O_ACCMODE]

    def shared_memory(self) -> set[str]:
        """The names in /dev/shm that it has open or mapped."""
        paths = [os.fsdecode(line) for line in procfs.read(f"{self.pid}/maps").splitlines()]
        paths += [file.path for file in _open_files(self._process)]
        return {path.partition("/dev/shm/")[2] for path in paths} - {""}

    def has_mpi(self) -> bool:
        return b"/libmpi" in procfs.read(f"{self.pid}/maps")

    def is_shell(self) -> bool:
        return os.path.basename(_ask(self._process.exe, "")) in {*SHELLS, "busybox"}

    def _in_mask(self, name: bytes, number: int) -> bool:
        mask = procfs.read(f"{self.pid}/status").partition(name)[2][:17]
        return bool(int(mask or b"0", 16) >> (number - 1) & 1)

    def catches(self, number: int) -> bool:
        """Whether the process has a handler of its own for this signal.

        Bash with an EXIT trap catches every fatal signal, such as SIGVTALRM, but only to run that
        trap and die. Then only its script can tell.
        """
        if not self._in_mask(b"SigCgt:", number):
            return False
        if self._in_mask(b"SigCgt:", signal.SIGVTALRM) and self.is_shell():
            file = f"{self.pid}/fd/255"  # where bash keeps its script open
            script = procfs.read(file if os.path.isfile(f"/proc/{file}") else f"{self.pid}/cmdline")
            return traps.may_trap(os.fsdecode(script), number)
        return True

    def dies_of(self, number: int) -> bool:
        """Whether this signal ends the process at once, whatever it is doing."""
        return not any(self._in_mask(name, number) for name in (b"SigCgt:", b"SigIgn:", b"SigBlk:"))


def descendants() -> list[Member]:
    return [Member(process) for process in psutil.Process().children(recursive=True)]


def family_of(pid: int, members: Collection[Member]) -> list[Member]:
    """That process and those still below it, parents first."""
    below: dict[int, list[Member]] = {}
    for member in members:
        below.setdefault(member.parent, []).append(member)
    family = [member for member in members if member.pid == pid]
    for member in family:
        family += below.get(member.pid, ())
    return family


def main_program(pid: int, members: Collection[Member]) -> Member | None:
    """Among a rank's processes, the MPI program. Without one, the last to have been started."""
    family = family_of(pid, members)
    return next((member for member in family if member.has_mpi()), family[-1] if family else None)


def files_being_written() -> list[tuple[str, bool]]:
    """The files that any rank has open for writing, each with whether it is only appended to."""
    members = descendants() if children.has_children() else ()
    return [file for member in members if member.tag != 0 for file in member.files_being_written()]


def freeze(tags: Collection[int]) -> list[Member]:
    """Stop every process with one of these tags, also those forked meanwhile."""
    stopped: dict[int, Member] = {}
    while fresh := [m for m in descendants() if m.tag in tags and m.pid not in stopped]:
        for member in fresh:
            children.send(member.pid, signal.SIGSTOP)
            stopped[member.pid] = member
    return list(stopped.values())


def thaw(members: Sequence[Member]) -> None:
    """Continue stopped processes, children first.

    If a parent ends while its children are stopped, the kernel may send them SIGHUP.
    """
    for member in reversed(members):
        children.send(member.pid, signal.SIGCONT)


def _topmost(chosen: Iterable[Member], family: Collection[Member]) -> list[Member]:
    """Those of the `chosen` processes that are not below another chosen one."""
    parents = {member.pid: member.parent for member in family}
    picked = {member.pid: member for member in chosen}

    def below_another(pid: int) -> bool:
        while pid := parents.get(pid, 0):
            if pid in picked:
                return True
        return False

    return [member for pid, member in picked.items() if not below_another(pid)]


def warning_targets(family: Collection[Member], number: int) -> list[Member]:
    """Which of one rank's processes get a warning signal: the MPI program, and not its script.

    With no MPI program, the topmost processes that catch the signal get it.
    """
    meant = [m for m in family if m.has_mpi()] or [m for m in family if m.catches(number)]
    return _topmost(meant, family)


def stop_targets(family: Collection[Member], number: int) -> list[Member]:
    """Which of one rank's processes get a stop signal: the MPI program, if there is one.

    Otherwise every process gets it, except those below a process that catches it. A shell does not
    count as catching it, because a shell runs its trap only once its command has ended.
    """
    if mpi := [member for member in family if member.has_mpi()]:
        return _topmost(mpi, family)
    in_charge = [m for m in family if m.catches(number) and not m.is_shell()]
    return [m for m in family if m in _topmost([*in_charge, m], family)]


def shared_memory_in_use() -> set[str]:
    """The names in /dev/shm that are in use by any process that we may look at."""
    return {name for process in psutil.process_iter() for name in Member(process).shared_memory()}
