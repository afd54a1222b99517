"""Start processes, and reap them and every orphan below them.

Each process carries a tag that its descendants inherit whatever they do with sessions, groups or
their environment, and that can still be read from a zombie. The tag is the soft limit on file
locks, which Linux has not enforced since 2.4.
"""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import select
import signal
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from condor_mpi.model.outcome import Usage
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.process import linux, procfs

_RLIMIT_LOCKS = 10
_FIRST_TAG = 1 << 30
_INHERITED_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
_MAYBE_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


class Reaped(NamedTuple):
    pid: int
    status: int  # an exit code, or minus a signal's number
    tag: int | None
    usage: Usage


def allow_many_files() -> int:
    """Raise and return our own limit on descriptors. Ranks get the one that the job began with."""
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (_INHERITED_FILES[1],) * 2)
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def tag_of(pid: int) -> int | None:
    with suppress(OSError):
        if (limit := resource.prlimit(pid, _RLIMIT_LOCKS)[0]) >= _FIRST_TAG:
            return limit - _FIRST_TAG
    return None


def spawn(
    path: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    descriptors: Mapping[int, int],
    tag: int = 0,
    cpus: Collection[int] = (),
) -> int:
    """Start a program in a session of its own, or raise the OSError of its `exec`.

    Tag 0 is for all but ranks. `descriptors` maps the child's numbers to ours; 0, 1 and 2 default
    to /dev/null. We fork ourselves because `subprocess` wants to reap its own children.
    """
    report_in, report_out = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            report_out = fcntl.fcntl(report_out, fcntl.F_DUPFD_CLOEXEC, 10)
            _prepare(cwd, descriptors, tag, cpus)
            _execute(path, argv, env)
        except BaseException as error:
            os.write(report_out, b"%d" % getattr(error, "errno", errno.EINVAL))
        finally:
            os._exit(127)
    os.close(report_out)
    with open(report_in, "rb", buffering=0) as report:
        if failure := report.read():
            raise OSError(int(failure), os.strerror(int(failure)), path)
    return pid


def _prepare(
    cwd: str,
    descriptors: Mapping[int, int],
    tag: int,
    cpus: Collection[int],
) -> None:
    os.setsid()
    os.chdir(cwd)
    null = os.open(os.devnull, os.O_RDWR)
    wanted = {0: null, 1: null, 2: null, **descriptors}
    moved = {to: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10) for to, fd in wanted.items()}
    for to, fd in moved.items():
        os.dup2(fd, to)
    if cpus:
        os.sched_setaffinity(0, cpus)
    with suppress(OSError, ValueError):
        resource.setrlimit(_RLIMIT_LOCKS, (_FIRST_TAG + tag, resource.getrlimit(_RLIMIT_LOCKS)[1]))
    if tag:
        resource.setrlimit(resource.RLIMIT_NOFILE, _INHERITED_FILES)
    for number in _MAYBE_IGNORED:
        signal.signal(number, signal.SIG_DFL)
    # A batch system may send its warnings to every process, and only ranks should notice.
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_DFL if tag else signal.SIG_IGN)
    linux.signal_when_parent_dies(signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _execute(path: str, argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    try:
        os.execve(path, list(argv), env)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        with open(path, "rb") as file:
            if b"\0" in file.read(256):
                raise
    os.execve("/bin/sh", ["sh", path, *argv[1:]], env)  # a script with no #! line


def capture(
    argv: Sequence[str], env: Mapping[str, str], cwd: str = "/", timeout: float = 60
) -> str:
    """What a short command prints on either stream. The main loop reaps it."""
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as pipe:
        try:
            pid = spawn(argv[0], argv, env, cwd, {1: writer, 2: writer})
        finally:
            os.close(writer)
        waiter, deadline, output = select.poll(), time.monotonic() + timeout, b""
        waiter.register(pipe)
        while waiter.poll(max(0, deadline - time.monotonic()) * 1000):
            if not (more := pipe.read(1 << 16)):
                return os.fsdecode(output)
            output = (output + more)[-(1 << 20) :]
    kill_group(pid)
    raise OSError(errno.ETIMEDOUT, f"No answer within {timeout:g} s", argv[0])


def send(pid: int, number: int) -> None:
    """A process that ended just before we signalled it is ordinary."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_group(pid: int) -> None:
    send(-pid, signal.SIGKILL)


def kill_children() -> None:
    """Their own children then become ours, so repeating this ends the whole tree."""
    for pid in procfs.children(os.getpid()):
        send(pid, signal.SIGKILL)


def exists(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def reap() -> Iterator[Reaped]:
    """Every child that has ended."""
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            tag = tag_of(ended.si_pid)
            pid, status, used = os.wait4(ended.si_pid, 0)
            usage = Usage(used.ru_utime, used.ru_stime, used.ru_maxrss * 1024)
            yield Reaped(pid, os.waitstatus_to_exitcode(status), tag, usage)
