"""Follow and steer one job on a test pool."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from condor_mpi.model.files.paths import WORKDIR
from support import waiting
from support.hosts.processes import Process, descendants
from support.jobs import events
from support.jobs.events import Event

if TYPE_CHECKING:
    from support.hosts.pool import Pool

T = TypeVar("T")
_NODE_MARK = "#pArAlLeLnOdE#"  # what `$(Node)` becomes in a job's ad


@dataclass(frozen=True)
class Result:
    """How a job left the queue. `exit_code` is None if it was removed or node 0 was killed."""

    exit_code: int | None
    signal: int | None
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    events: list[Event] = field(repr=False)
    starts: int
    slot_time: float

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def messages(self) -> list[str]:
        """What the job wrote to its event log."""
        return [event.text for event in self.events if event.code == events.MESSAGE]


class Job:
    def __init__(self, pool: Pool, cluster: int, job_dir: Path) -> None:
        self.pool = pool
        self.cluster = cluster
        self.id = f"{cluster}.0"
        self.job_dir = job_dir

    def events(self, *codes: int) -> list[Event]:
        """Return the events so far: all, or those with one of `codes`."""
        log = (self.pool.hosts["ap"].logs / "EventLog").read_text(errors="replace")
        found = events.parse_events(log, self.cluster)
        return [event for event in found if not codes or event.code in codes]

    def _node_starts(self) -> list[Event]:
        starts = self.events(events.NODE_STARTED, events.EXECUTING)
        return [event for event in starts if event.node is not None]

    def attribute(self, name: str) -> str:
        """Return an attribute of the job's ad as text, from the queue or else the history."""

        def query() -> str:
            queue = self.pool.on("ap", "condor_q", self.id, "-af", name, check=False).stdout
            return queue or self.pool.on("ap", "condor_history", self.id, "-af", name).stdout

        return waiting.wait_until(query, what=f"the ad of job {self.id}").rstrip("\n")

    @property
    def starts(self) -> int:
        """How often HTCondor has started node 0."""
        return sum(event.node == 0 for event in self._node_starts())

    @property
    def ended(self) -> bool:
        return any(not event.proc for event in self.events(events.TERMINATED, events.ABORTED))

    def wait_until(
        self, condition: Callable[[], T], timeout: float = 60, what: str = "a condition"
    ) -> T:
        """Like `wait_until`, but fail with the job's logs, and at once if the job ends first."""

        def check() -> T:
            ended = self.ended
            value = condition()
            assert value or not ended, f"job {self.id} ended while we waited for {what}"
            return value

        try:
            return waiting.wait_until(check, timeout, what)
        except AssertionError as error:
            raise type(error)(f"{error}\n{self.describe()}") from None

    def wait_for_event(self, code: int, text: str = "", timeout: float = 60) -> Event:
        def matching() -> list[Event]:
            return [event for event in self.events(code) if text in event.text]

        return self.wait_until(matching, timeout, f"event {code:03} {text}")[0]

    def wait(self, timeout: float = 120) -> Result:
        """Wait for the job to end or be removed; fail at once if it is held."""

        def last_event() -> list[Event]:
            turns = self.events(events.HELD, events.RELEASED, events.TERMINATED, events.ABORTED)
            turns = [event for event in turns if not event.proc]
            return [event for event in turns[-1:] if event.code != events.RELEASED]

        [end] = self.wait_until(last_event, timeout, f"job {self.id} to end")
        assert end.code != events.HELD, f"job {self.id} is held\n{self.describe()}"
        started = self._node_starts()
        code, signal = end.find(r"\(return value (\d+)\)"), end.find(r"\(signal (\d+)\)")
        return Result(
            exit_code=None if code is None else int(code),
            signal=None if signal is None else int(signal),
            stdout_bytes=self.output(0),
            stderr_bytes=self.error(0),
            events=self.events(),
            starts=self.starts,
            slot_time=end.time - started[0].time if started else 0,
        )

    def output(self, node: int) -> bytes:
        """Return a node's `output` file at home; empty if there is none."""
        return self._read_stream(self._streams[0], node)

    def error(self, node: int) -> bytes:
        return self._read_stream(self._streams[1], node)

    @cached_property
    def _streams(self) -> list[Path]:
        folder, *names = self.attribute('join("|", Iwd, Out, Err)').split("|")
        return [Path(folder, name) for name in names]

    def _read_stream(self, name: Path, node: int) -> bytes:
        path = self.pool.path("ap", str(name).replace(_NODE_MARK, str(node)))
        return path.read_bytes() if path.is_file() else b""

    # Where the nodes are. Each of these waits for the node to start, and means its latest start.

    def _start_of(self, node: int) -> Event:
        def starts() -> list[Event]:
            return [event for event in self._node_starts() if event.node == node]

        return self.wait_until(starts, what=f"node {node} to start")[-1]

    def slot_of(self, node: int) -> str:
        return self._start_of(node).find(r"SlotName: (\S+)")

    def host_of(self, node: int) -> str:
        return self.slot_of(node).partition("@")[2]

    def sandbox(self, node: int) -> Path:
        """Return the folder in which the node's program runs, as a path that the test can use."""
        return self.scratch(node) / WORKDIR

    def scratch(self, node: int) -> Path:
        """Return the directory that HTCondor has made for the node."""
        return self.pool.path(self.host_of(node), _scratch(self._start_of(node)))

    def starter_pid(self, node: int) -> int:
        return _starter(self._start_of(node))

    def wrapper_pid(self, node: int) -> int:
        """Return the pid of the node's top process, the one that HTCondor signals."""
        starter = self.starter_pid(node)

        def children() -> list[int]:
            return [process.pid for process in self.processes(node) if process.parent == starter]

        return self.wait_until(children, what=f"node {node}'s top process")[0]

    def processes(self, node: int | None = None) -> list[Process]:
        """List the live processes of one node or of all, orphans included; this never waits."""
        latest = {event.node: event for event in self._node_starts()}
        found = []
        for number, start in sorted(latest.items()):
            if node in (None, number):
                table = self.pool.processes(start.find(r"SlotName: \S+@(\S+)"))
                family = descendants(table, _starter(start))
                found += [
                    process
                    for process in table
                    if process.pid in family
                    or f"{process.environ.get('_CONDOR_SCRATCH_DIR')}/".startswith(
                        f"{_scratch(start)}/"
                    )
                ]
        return found

    # Each of these returns once HTCondor has accepted the command.

    def hold(self) -> None:
        self.pool.on("ap", "condor_hold", self.cluster)

    def release(self) -> None:
        """HTCondor would remove a parallel job that still had its shadow."""
        self.wait_until(lambda: self.attribute("ShadowBday") == "undefined", what="the hold")
        before = len(self.events(events.RELEASED))
        self.pool.on("ap", "condor_release", self.cluster)
        self.wait_until(lambda: len(self.events(events.RELEASED)) > before, what="the release")

    def remove(self) -> None:
        self.pool.on("ap", "condor_rm", self.cluster)

    def vacate(self) -> None:
        self.pool.on("ap", "condor_vacate_job", self.cluster)

    def describe(self) -> str:
        """Return the job's events, processes and stderr files, for a failure message."""
        parts = [f"== job {self.id} in {self.job_dir}, at {time.strftime('%T', time.gmtime())}"]
        parts += [_without_usage(str(event)) for event in self.events()]
        parts += [str(process)[:300] for process in self.processes()]
        for node in sorted({event.node for event in self._node_starts()}):
            running = self.scratch(node) / "_condor_stderr"
            try:
                stderr = running.read_bytes()
            except OSError:
                stderr = self.error(node)
            parts += [f"-- node {node}'s stderr", stderr[-4000:].decode(errors="replace")]
        parts += ["-- node 0's stdout", self.output(0)[-2000:].decode(errors="replace")]
        return "\n".join(parts)


def _scratch(start: Event) -> str:
    return start.find(r'CondorScratchDir = "(.*)"')


def _starter(start: Event) -> int:
    return int(_scratch(start).rpartition("dir_")[2].partition("/")[0])


def _without_usage(event: str) -> str:
    noise = ("Usage", "Bytes ", " : ", "Cpus = ", "Disk = ", "Memory = ", "GPUs = ")
    first, *rest = event.splitlines()
    return "\n".join([first, *(line for line in rest if not any(word in line for word in noise))])
