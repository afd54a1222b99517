"""What the job's owner can ask of a running job. `docs/run-record.md` has the format."""

from __future__ import annotations

import posixpath
import signal
from collections.abc import Mapping

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.lines import Line
from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.model.files.naming import carriable
from condor_mpi.model.hints import Any, Callable
from condor_mpi.model.outcome import STOPPED, Outcome
from condor_mpi.model.values import signal_name, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.files.transfers import download, transfer
from condor_mpi.protocol.head.stacks import take_stacks
from condor_mpi.protocol.head.usage import JobUsage
from condor_mpi.protocol.tasks import Task

Reply = Mapping[str, object]
_PATIENCE = 8


class Commands:
    def __init__(self, attempt: Attempt, job_usage: JobUsage) -> None:
        self._attempt, self._nodes, self._job_usage = attempt, attempt.nodes, job_usage

    def obey(self, command: Line) -> Task[Reply]:
        verbs: dict[str, Callable[[Line], Task[Reply]]] = {
            "signal": self._signal,
            "suspend": lambda _: self.pause(True),
            "resume": lambda _: self.pause(False),
            "stop": self._stop,
            "usage": self._usage,
            "ls": self._list,
            "get": self._get,
            "put": self._put,
            "exec": self._exec,
            "stacks": self._stacks,
        }
        try:
            if command["event"] not in verbs:
                raise CondorMpiError("the job's wrapper is too old for this command")
            return {"ok": True, **(yield from verbs[command["event"]](command))}
        except CondorMpiError as error:
            return {"ok": False, "error": error.message, "exit_code": error.exit_code}
        except (KeyError, TypeError, ValueError) as error:
            return {"ok": False, "error": f"the command is malformed ({error!r})"}

    def _check_running(self) -> None:
        if self._attempt.phase != "running" or self._attempt.outcome:
            raise CondorMpiError(f"its ranks are not running: the job is {self._attempt.phase}")

    def _ask_ranks(self, request: object) -> Task[dict[int, Any]]:
        self._check_running()
        return self._nodes.ask_all(request, self._attempt.after(_PATIENCE)).results()

    def _signal(self, command: Line) -> Task[Reply]:
        number = signal.Signals(command["signal"]) if command["signal"] < 32 else command["signal"]
        answers = yield from self._ask_ranks(requests.Signal(int(number)))
        self._attempt.port.record("signal", signal=signal_name(number), cause="command")
        return {"ranks": sum(answers.values())}

    def pause(self, on: bool) -> Task[Reply]:
        watch = self._attempt.stopwatch
        if self._attempt.phase == "running" and not self._attempt.outcome and watch.running == on:
            watch.run(not on)
            self._attempt.port.record("suspended" if on else "continued")
        answers = yield from self._ask_ranks(requests.Pause(on))
        if stuck := [f"{what} on node {n}" for n, whats in answers.items() for what in whats]:
            raise CondorMpiError(f"these will stop only after a system call: {some(stuck)}")
        return {}

    def _stop(self, command: Line) -> Task[Reply]:
        attempt = self._attempt
        if attempt.outcome:
            raise CondorMpiError(f"it is ending already: the job is {attempt.phase}")
        if command.get("grace") is not None:
            attempt.grace = float(command["grace"])
        message = "the job was stopped by `condor-mpi stop`."
        attempt.conclude(Outcome(STOPPED, 128 + signal.SIGTERM, message))
        yield lambda: True
        return {"grace": attempt.grace}

    def _usage(self, command: Line) -> Task[Reply]:
        if command.get("ping"):  # the answer for a large job would fill the spool
            return {}
        round_ = self._nodes.ask_all(requests.Measure(), self._attempt.after(1))
        self._job_usage.latest.update((yield from round_.wait()))
        return self._job_usage.statement()

    def _node(self, command: Line) -> int:
        if (node := int(command["node"])) not in self._nodes.members:
            raise CondorMpiError(
                f"it has no node {node}; it has {len(self._nodes.members)}, from 0"
            )
        return node

    def _exec(self, command: Line) -> Task[Reply]:
        """Start an `exec` or `shell` command. Its session goes on after the reply."""
        self._check_running()
        nodes = sorted(self._nodes.members) if command["node"] is None else [self._node(command)]
        window = max(1 << 16, (1 << 20) // len(nodes))
        fields = command["argv"], window, command["terminal"], command["variables"]
        asked = dict.fromkeys(nodes, requests.StartCommand(carriable(command["id"]), *fields))
        self._attempt.note_visit(nodes)
        round_ = self._nodes.ask(asked, self._attempt.after(2 * _PATIENCE))
        yield from round_.results()
        self._attempt.port.record("exec", nodes=nodes, program=next(iter(command["argv"]), "shell"))
        return {"nodes": nodes, "window": window}

    def _stacks(self, command: Line) -> Task[Reply]:
        self._check_running()
        return {"stacks": [stack._asdict() for stack in (yield from take_stacks(self._attempt))]}

    def _entries(self, command: Line, deep: bool) -> Task[list[Entry]]:
        node, paths = self._node(command), [str(path) for path in command["paths"]]
        round_ = self._nodes.ask({node: requests.ListFiles(paths, deep)}, self._attempt.after(60))
        return list((yield from round_.results())[node])

    def _list(self, command: Line) -> Task[Reply]:
        entries = yield from self._entries(command, deep=False)
        return {"entries": [entry._asdict() for entry in entries]}

    def _get(self, command: Line) -> Task[Reply]:
        """Upload files into the command's exchange folder, from `offset` on if that is given."""
        folder = self._attempt.facts.paths.exchange(carriable(command["id"]))
        entries = yield from self._entries(command, deep=True)
        share = [e._replace(name=f"{folder}/{carriable(e.name)}") for e in entries]
        asked = {self._node(command): requests.Upload(share, skip=int(command.get("offset", 0)))}
        result = yield from transfer(self._attempt, asked, self._attempt.for_files(), patient=False)
        for problem in result.problems.values():
            raise CondorMpiError(problem)
        return {"entries": [entry._asdict() for entry in entries]}

    def _put(self, command: Line) -> Task[Reply]:
        """Copy files to a node: from each entry's `name` on the access point to its `source`."""
        node = self._node(command)
        entries = [Entry(**{**row, "node": node}) for row in command["entries"]]
        holding = f"put-{posixpath.basename(carriable(command['id']))}"
        yield from download(self._attempt, entries, holding, self._attempt.for_files())
        return {"files": sum(entry.kind == FILE for entry in entries)}
