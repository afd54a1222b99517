"""A job, as Python programs and the command line see it."""

from __future__ import annotations

import logging
import os
import shlex
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Callable, TypeVar, Union

from condor_mpi.access.debug.stacks import Stack, take_stacks
from condor_mpi.access.errors import CommandError
from condor_mpi.access.follow import control
from condor_mpi.access.follow.logs import Output, OutputTail, select_output
from condor_mpi.access.follow.lookup import look_up
from condor_mpi.access.follow.record import SHAPES, fits
from condor_mpi.access.follow.status import Status, current_attempt, status_of
from condor_mpi.access.follow.watching import final_code, watch
from condor_mpi.access.groups import members
from condor_mpi.access.htcondor import schedd
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.lines import Line
from condor_mpi.model.values import parse_duration, parse_signal, shown

if TYPE_CHECKING:  # methods import these modules on use, so that every command starts sooner
    from condor_mpi.access.debug.session import Executed
    from condor_mpi.access.follow.files import NodeFile
    from condor_mpi.access.follow.report import Report
    from condor_mpi.access.records.recovery import Recovery
    from condor_mpi.access.why.explanation import Explanation

T = TypeVar("T")
StrPath = Union[str, "os.PathLike[str]"]
_FOR_USAGE = 4.0  # seconds to wait for a running job to report its usage


class Job:
    """A job that runs through a wrapper, however it was submitted.

    `job` is `412` or `"412.0"`, which is looked for in the queue, then the history, then the
    records of the current directory. It may also be any other record's name, or a record's path.
    Raises `UnknownJobError`, or `ScheddError` if there is neither a schedd nor a record.

    The methods that steer a job return once the job has confirmed the command. If it does not,
    they raise `CommandError`.
    """

    def __init__(self, job: int | StrPath) -> None:
        self._info = look_up(str(job) if isinstance(job, int) else os.fspath(job))

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    @property
    def id(self) -> str:
        """The job's id, such as `412.0`."""
        return self._info.id

    @property
    def record(self) -> Path:
        """The folder of the run record, which exists once the job has started."""
        return self._info.record.folder

    def status(self) -> Status:
        """Where the job stands. A running job is asked for its CPU use, which takes up to 2 s."""
        return status_of(self._info, self._fresh_usage())

    def watch(self, timeout: float | None = None) -> Iterator[tuple[Status, Iterator[Output]]]:
        """Keep yielding the job's status and its new output, until the job ends or is held.

        This happens several times a second.
        """
        tail = OutputTail(self._info)
        for status in watch(self._info, timeout):
            yield status, tail.more(last=status.ended)

    def wait(self, timeout: float | None = None) -> int:
        """Return the job's exit code once all its output has arrived. A removed job gives 143.

        Raises `WaitTimeoutError` after `timeout` seconds. Raises `NoExitCodeError` if the job is
        held and its submit file has no `periodic_release` rule that could release it.
        """
        return final_code(deque(watch(self._info, timeout), maxlen=1)[0])

    def logs(
        self,
        *,
        follow: bool = False,
        node: int | None = None,
        rank: int | None = None,
        attempt: int | None = None,
        file: str | None = None,
    ) -> Iterator[Output]:
        """Yield the output so far, in pieces. With `follow`, go on until the job ends or is held.

        `node`, `rank` and `attempt` select from the output. With `file`, yield that file of `node`
        (by default node 0) instead. The file is read from the node while the job runs, and from the
        job's directory afterwards.
        """
        info = self._info.refresh()
        if file is not None:
            from condor_mpi.access.follow.files import FileTail

            if rank is not None or attempt is not None:
                raise UsageError("a file belongs to a node, and not to a rank or an attempt.")
            tail = FileTail(info, node or 0, file)
            return tail.follow() if follow else tail.read()
        return select_output(info, follow, node, rank, attempt)

    def why(self) -> Explanation:
        """Why the job is idle, held, slow or failed, and why it was restarted."""
        from condor_mpi.access.why.explanation import explain

        return explain(self._info.refresh())

    def report(self) -> Report:
        """The outcome, the attempts, the time in each phase, and CPU and memory down to ranks."""
        from condor_mpi.access.follow.report import report_of

        return report_of(self._info, self._fresh_usage())

    def signal(self, signal: int | str) -> int:
        """Send a signal, such as `"USR1"`, to each rank once. Returns how many it reached."""
        name = signal if isinstance(signal, str) else str(int(signal))
        number = _parsed(parse_signal, "signal", name)
        return int(control.command(self._info.refresh(), "signal", signal=number)["ranks"])

    def suspend(self) -> None:
        """Freeze every rank. The job keeps its slots, and its time limit stands still."""
        control.command(self._info.refresh(), "suspend")

    def resume(self) -> None:
        """Let a suspended job go on."""
        control.command(self._info.refresh(), "resume")

    def stop(self, grace: float | str | None = None) -> float:
        """Send the ranks SIGTERM, give them `grace` to save, and deliver all output.

        `grace` is seconds or a text such as `"5m"`. The default is the job's `--grace`. Returns the
        grace in seconds as soon as the job has begun to stop. Call `wait` to wait for its end.
        """
        text = grace if grace is None or isinstance(grace, str) else f"{grace:f}"
        seconds = None if text is None else _parsed(parse_duration, "grace", text)
        return float(control.command(self._info.refresh(), "stop", grace=seconds)["grace"])

    def remove(self) -> None:
        """Take the job out of the queue, as `condor_rm` does. It may take 30 s to leave."""
        info = self._info.refresh()
        if info.queued:
            schedd.remove(info.ad)
            if info.group:
                members.report_withdrawn(info.group)
        elif status_of(info).ended:
            raise CommandError(f"job {self.id} has ended already.")
        else:
            raise CommandError(
                f"job {self.id} is in no queue that can be reached from here.",
                next_step=f"`condor-mpi stop {self.id}`.",
            )

    def recover(self) -> Recovery:
        """Put the output that waits in the run record into the job's directory."""
        from condor_mpi.access.records.recovery import recover

        return recover(self._info.refresh())

    def ls(self, *paths: str, node: int = 0) -> list[NodeFile]:
        """List files, or what folders hold, in a running node's working directory."""
        from condor_mpi.access.follow.files import list_files

        return list_files(self._info.refresh(), node, paths or ["."])

    def get(self, *paths: str, node: int = 0, to: StrPath = ".") -> list[Path]:
        """Copy files and folders from a running node into a directory here, replacing older ones.

        Returns the files that were written.
        """
        from condor_mpi.access.follow.files import get_files

        return get_files(self._info.refresh(), node, paths, Path(to))

    def put(self, *paths: StrPath, node: int = 0, to: str = ".") -> int:
        """Copy files and folders to a running node, and return the number of files.

        A file appears on the node only once it is whole.
        """
        from condor_mpi.access.follow.files import put_files

        return put_files(self._info.refresh(), node, [Path(path) for path in paths], to)

    def exec(
        self,
        command: Sequence[StrPath],
        *,
        node: int | None = 0,
        stdin: StrPath | BinaryIO | None = None,
        on_output: Callable[[int, str, bytes], object] | None = None,
    ) -> list[Executed]:
        """Run a command in a node's working directory, with a rank's environment.

        `node=None` runs it on all nodes. `stdin` is a path or an open file. `on_output` is called
        for each piece of output, with the node, `"stdout"` or `"stderr"`, and the bytes. Returns
        one result for each node.
        """
        from condor_mpi.access.debug import commands

        if isinstance(command, str):
            raise TypeError(f"command is a list, as in {shlex.split(command)!r}")
        argv = [os.fspath(word) for word in command]
        with ExitStack() as stack:
            if isinstance(stdin, (str, os.PathLike)):
                stdin = stack.enter_context(open(stdin, "rb"))
            source = stdin.fileno() if stdin else None
            return commands.execute(self._info.refresh(), argv, node, source, on_output)

    def shell(self, node: int = 0) -> int:
        """Connect this process's terminal to a shell on a node. Returns the shell's exit code."""
        from condor_mpi.access.debug import commands

        return commands.shell(self._info.refresh(), node)

    def stacks(self) -> list[Stack]:
        """Where every rank is, with equal stacks merged. The job goes on."""
        return take_stacks(self._info.refresh())

    def _fresh_usage(self) -> Line | None:
        """Ask a running job for its CPU and memory use. None if it gives no usable answer."""
        attempt = current_attempt(self._info.refresh())
        if not attempt or attempt.phase not in ("running", "suspended"):
            return None
        try:
            reply = control.command(self._info, "usage", _FOR_USAGE)
        except control.NoAnswer:
            logging.getLogger("condor_mpi").warning(
                "job %s does not answer; this is what it last recorded.", self.id
            )
            return None
        except CommandError:
            return None
        return reply if fits(reply, SHAPES["usage"]) else None


def _parsed(parse: Callable[[str], T], what: str, text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{what} {shown(text)}: {error}.") from None
