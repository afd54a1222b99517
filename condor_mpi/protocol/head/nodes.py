"""The head's view of the nodes: who is in, who is lost, and who still owes an answer."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any, Callable

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.values import format_duration, some
from condor_mpi.protocol.messages import Answer, Ask, Heartbeat, Hello, Turn
from condor_mpi.protocol.ports import HeadPort
from condor_mpi.protocol.stop_deadlines import heartbeat_interval
from condor_mpi.protocol.tasks import Task, Tasks


class Round:
    """One request to several nodes. A node that is lost drops out, in neither of the results."""

    def __init__(self, number: int, asked: Iterable[int], present: Container[int]) -> None:
        self.id = number
        self.asked = set(asked)
        self.waiting = {node for node in self.asked if node in present}
        self.answers: dict[int, Any] = {}
        self.errors: dict[int, CondorMpiError] = {}

    def done(self) -> bool:
        return not self.waiting


class Nodes:
    def __init__(
        self, port: HeadPort, tasks: Tasks, most_uploads: int, on_loss: Callable[[int, str], None]
    ) -> None:
        self._port, self._tasks, self._on_loss = port, tasks, on_loss
        self.members: dict[int, Hello] = {}
        self.lost: dict[int, str] = {}
        self._heard: dict[int, float] = {}  # of those that are still in touch
        self._rounds: dict[int, Round] = {}
        self._last_round = 0
        self._most_uploads = most_uploads
        self._uploading: set[int] = set()
        self._queue: dict[int, None] = {}  # in order of asking
        self.first_turns: dict[int, float] = {}  # when each node began its current upload
        self.patient = False  # silence is waited out
        self.silent: list[int] = []

    @property
    def present(self) -> list[int]:
        return sorted(self._heard)

    @property
    def alone(self) -> bool:
        return len(self._heard) <= 1

    def all_among(self, nodes: Mapping[int, object]) -> bool:
        """Whether every node that is present is one of these."""
        return self._heard.keys() <= nodes.keys()

    def name(self, node: int) -> str:
        return (
            f"node {node} ({self.members[node].host})" if node in self.members else f"node {node}"
        )

    def admit(self, hello: Hello) -> None:
        self.members[hello.node] = hello
        self._heard[hello.node] = self._tasks.clock.now()

    def heard(self, node: int) -> None:
        if node in self._heard:
            self._heard[node] = self._tasks.clock.now()

    def lose(self, node: int, why: str) -> None:
        if self._heard.pop(node, None) is None:
            return
        self.lost[node] = why
        self._port.disconnect(node)
        for round_ in self._rounds.values():
            round_.waiting.discard(node)
        self.turn(node, wanted=False)
        self._on_loss(node, why)

    def send(self, node: int, message: object) -> None:
        if node in self._heard:
            self._port.send(node, message)

    def broadcast(self, message: object) -> None:
        for node in self.present:
            self.send(node, message)

    def ask(self, requests: Mapping[int, object]) -> Round:
        self._last_round += 1
        round_ = Round(self._last_round, requests, self._heard)
        self._rounds = {id_: old for id_, old in self._rounds.items() if old.waiting}
        self._rounds[round_.id] = round_
        for node in sorted(round_.waiting):
            self.send(node, Ask(round_.id, requests[node]))
        return round_

    def ask_all(self, request: object) -> Round:
        return self.ask(dict.fromkeys(self._heard, request))

    def trouble(self, round_: Round) -> str:
        """Why not every node that was asked has given an answer, if so."""
        if round_.errors:
            node, error = min(round_.errors.items())
            return f"on {self.name(node)}: {error}"
        silent = sorted(round_.asked - round_.answers.keys())
        return f"no answer from {some(map(self.name, silent))}" if silent else ""

    def answered(self, node: int, answer: Answer) -> None:
        round_ = self._rounds.get(answer.id)
        if round_ and node in round_.waiting:
            round_.waiting.remove(node)
            if answer.error:
                round_.errors[node] = CondorMpiError(answer.error, answer.exit_code)
            else:
                round_.answers[node] = answer.value

    def turn(self, node: int, wanted: bool) -> None:
        """Only a few nodes upload at once, so that a big job does not swamp the access point."""
        self._uploading.discard(node)
        self._queue.pop(node, None)
        if wanted:
            self._queue[node] = None
        while self._queue and len(self._uploading) < self._most_uploads:
            first = next(iter(self._queue))
            del self._queue[first]
            self._uploading.add(first)
            self.first_turns.setdefault(first, self._tasks.clock.now())
            self.send(first, Turn(wanted=True))

    def keep_in_touch(self, timeout: float) -> Task[None]:
        interval = heartbeat_interval(timeout)
        while True:
            # Silence counts only up to here: we may be held up from now on, with messages unread.
            before = self._tasks.clock.now()
            yield from self._tasks.until(lambda: False, interval)
            self.broadcast(Heartbeat())
            quiet = {node: before - heard for node, heard in self._heard.items() if node}
            self.silent = [node for node, seconds in quiet.items() if seconds > 1.5 * interval]
            for node in self.silent:
                if node in self._uploading:
                    self.turn(node, wanted=False)
                if not self.patient and quiet[node] > timeout:
                    why = f"nothing was heard from it for {format_duration(timeout)}"
                    self.lose(node, f"{why} (--node-timeout)")
