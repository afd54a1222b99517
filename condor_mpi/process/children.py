"""Start processes, and reap them and every orphan below them.

Each process carries a *tag*, a number that tells which rank it belongs to. Its descendants inherit
the tag whatever they do with sessions, groups or their environment. It can still be read from a
zombie. The tag is stored as the soft limit on file locks, which Linux has not enforced since 2.4.
"""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import select
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress

from condor_mpi.lean import signal
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import Any, NoReturn
from condor_mpi.model.launch.limits import UNLIMITED, Limits, parse_limits
from condor_mpi.model.outcome import Usage
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.process import linux, procfs, threads
from condor_mpi.process.program import explain_exec_failure

_RLIMIT_LOCKS = 10
# A site may lower the hard limit, and no soft limit can exceed it.
_MOST_LOCKS = min(resource.getrlimit(_RLIMIT_LOCKS)[1] % (1 << 64), 1 << 31)
_FIRST_TAG = 1 << 30 if _MOST_LOCKS == 1 << 31 else 0
_INHERITED_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
_UNCHANGED = Limits()
_FOR_EXEC_MS = 20
_MAYBE_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


class Command(NamedTuple):
    path: str
    argv: Sequence[str]
    environment: Mapping[str, str]
    cwd: str = "/"
    cpus: Collection[int] = ()  # to which it is bound
    limits: Limits = _UNCHANGED
    stdin: str = ""  # a file to read, in place of descriptor 0
    takes_terminal: bool = False  # descriptor 0 becomes its controlling terminal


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


def inherited_limits() -> Limits:
    """The limits with which a rank starts, unless its command has others."""
    own = parse_limits(procfs.read("self/limits"), procfs.umask())
    return own.then(Limits([(resource.RLIMIT_NOFILE, *_INHERITED_FILES)]))


def _set_limits(limits: Limits) -> None:
    """Apply the limits, but none above our own hard limit.

    They may come from another node, and no process can raise its hard limit.
    """
    for number, *values in limits.resources:
        most = resource.getrlimit(number)[1]
        if most != UNLIMITED:
            values = [most if value == UNLIMITED else min(value, most) for value in values]
        if number != _RLIMIT_LOCKS:
            resource.setrlimit(number, (values[0], values[1]))
    if limits.umask is not None:
        os.umask(limits.umask)


def tag_of(pid: int) -> int | None:
    with suppress(OSError):
        if _FIRST_TAG <= (limit := resource.prlimit(pid, _RLIMIT_LOCKS)[0]) < _MOST_LOCKS:
            return limit - _FIRST_TAG
    return None


def _set_tag(pid: int, tag: int) -> None:
    resource.prlimit(pid, _RLIMIT_LOCKS, (_FIRST_TAG + tag, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def start(command: Command, descriptors: Mapping[int, int], tag: int = 0) -> tuple[int, int]:
    """Start a program in a session of its own, without waiting for its `exec`.

    Returns its pid, and a pipe that tells why the `exec` failed, if it does. Tag 0 is for all but
    ranks. `descriptors` maps the child's numbers to ours; 0, 1 and 2 default to /dev/null. We fork
    ourselves because `subprocess` wants to reap its own children.
    """
    if tag and _FIRST_TAG + tag >= _MOST_LOCKS:
        raise CondorMpiError(
            f"the hard limit on file locks is {_MOST_LOCKS}, and condor-mpi needs a number below "
            "it to mark each rank's processes",
            next_step="ask the administrator to raise `ulimit -Hx` on this host.",
        )
    (report_in, report_out), spare = os.pipe(), max((2, *descriptors)) + 1
    if (pid := os.fork()) == 0:
        try:
            report_out = fcntl.fcntl(report_out, fcntl.F_DUPFD_CLOEXEC, spare)
            _prepare(command, descriptors, spare, tag)
            _execute(command.path, command.argv, command.environment)
        except BaseException as error:
            os.write(report_out, os.fsencode(explain_exec_failure(command.path, error)))
        finally:
            os._exit(127)
    os.close(report_out)
    with suppress(OSError):  # the child does this too, but we may look for it before it has
        _set_tag(pid, tag)
    # Until the `exec`, the kernel must copy each page of memory that we touch. So pause for it.
    waiter = select.poll()
    waiter.register(report_in)
    waiter.poll(_FOR_EXEC_MS)
    return pid, report_in


def start_shell(
    script: str, environment: Mapping[str, str], descriptors: Mapping[int, int], most_files: int
) -> int:
    """Start a script as `start` would with tag 0, at a quarter of the cost. Returns its pid.

    The shell sets itself up, so we need not fork. But it gets only a process group of its own, and
    the kernel does not kill it when we die. `most_files` is its limit on open files.
    """
    script = f"trap '' USR1 USR2; command cd /; ulimit -Sn {most_files}; {script}"
    spare, own_locks = max(descriptors) + 1, resource.getrlimit(_RLIMIT_LOCKS)
    with ExitStack() as undo:
        actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0)]
        for to, fd in descriptors.items():
            undo.callback(os.close, moved := fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, spare))
            actions.append((os.POSIX_SPAWN_DUP2, moved, to))
        _set_tag(0, 0)  # for the child to inherit
        undo.callback(resource.setrlimit, _RLIMIT_LOCKS, own_locks)
        return os.posix_spawn(
            "/bin/sh", ["/bin/sh", "-c", script], environment,
            file_actions=actions, setpgroup=0, setsigdef=_MAYBE_IGNORED,
            setsigmask=(signal.SIGUSR1, signal.SIGUSR2),  # they may come before the `trap`
        )  # fmt: skip


def spawn(command: Command, descriptors: Mapping[int, int]) -> int:
    """Like `start`, but it waits for the `exec` and raises OSError if that fails."""
    pid, report = start(command, descriptors)
    with open(report, "rb", buffering=0) as file:
        if failure := file.read():
            raise OSError(errno.ENOEXEC, os.fsdecode(failure), command.path)
    return pid


def _prepare(command: Command, descriptors: Mapping[int, int], spare: int, tag: int) -> None:
    """Set up the child before its `exec`. `spare` is above every descriptor that it is to get."""
    os.setsid()
    os.chdir(command.cwd)
    null = os.open(os.devnull, os.O_RDWR)
    wanted = {0: null, 1: null, 2: null, **descriptors}
    if command.stdin:
        wanted[0] = os.open(command.stdin, os.O_RDONLY)
    moved = {to: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, spare) for to, fd in wanted.items()}
    for to, fd in moved.items():
        os.dup2(fd, to)
    if command.takes_terminal:
        os.close(os.open(os.ttyname(0), os.O_RDWR))
    if command.cpus:
        os.sched_setaffinity(0, command.cpus)
    _set_tag(0, tag)
    if tag:
        resource.setrlimit(resource.RLIMIT_NOFILE, _INHERITED_FILES)
        linux.allow_tracing_below(os.getppid())
    for number in _MAYBE_IGNORED:
        signal.signal(number, signal.SIG_DFL)
    # A batch system may send its warnings to every process, and only ranks should notice.
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_DFL if tag else signal.SIG_IGN)
    linux.signal_when_parent_dies(signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    _set_limits(command.limits)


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
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str = "/",
    timeout: float = 60,
    limits: Limits = _UNCHANGED,
) -> str:
    """Run a short command, and return what it prints on either stream. The main loop reaps it."""
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as pipe:
        try:
            pid = spawn(Command(argv[0], argv, env, cwd, (), limits), {1: writer, 2: writer})
        finally:
            os.close(writer)
        waiter, deadline, output = select.poll(), time.monotonic() + timeout, b""
        waiter.register(pipe)
        with suppress(threads.Cancelled):
            while (left := deadline - time.monotonic()) > 0:
                threads.check()
                if waiter.poll(min(left, 0.2) * 1000):
                    if not (more := pipe.read(1 << 16)):
                        return os.fsdecode(output)
                    output = (output + more)[-(1 << 20) :]
    kill_group(pid)
    threads.check()
    raise OSError(errno.ETIMEDOUT, f"No answer within {timeout:g} s", argv[0])


def send(pid: int, number: int) -> None:
    """Signal a process. It is no error if the process has just ended, or is not ours to signal."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def send_group(pid: int, number: int) -> None:
    """Signal a process and its group. A process that has only just started has no group yet."""
    send(pid, number)
    send(-pid, number)


def kill_group(pid: int) -> None:
    send_group(pid, signal.SIGKILL)


def kill_children() -> None:
    """Kill our children. Theirs then become ours, so repeating this ends the whole tree."""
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
    """Reap and yield every child that has ended."""
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            tag = tag_of(ended.si_pid)
            pid, status, used = os.wait4(ended.si_pid, 0)
            usage = Usage(used.ru_utime, used.ru_stime, used.ru_maxrss * 1024)
            yield Reaped(pid, os.waitstatus_to_exitcode(status), tag, usage)
