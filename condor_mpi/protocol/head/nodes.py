"""The head's view of the nodes: who is in and who is lost, and the one way to ask them anything."""

from __future__ import annotations

from collections.abc import Mapping

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import Any, Callable
from condor_mpi.model.values import format_duration, some
from condor_mpi.protocol.messages import Answer, Ask, Cancel, Heartbeat, Hello, Progress, Turn
from condor_mpi.protocol.ports import HeadPort
from condor_mpi.protocol.stop_deadlines import heartbeat_interval
from condor_mpi.protocol.tasks import NEVER, Condition, Deadline, Task, Tasks, never


class NodeError(CondorMpiError):
    """A node has answered with an error, or some have not answered. The message names them."""


class Round:
    """One request to several nodes. A node that is lost drops out, with no answer and no error."""

    def __init__(self, nodes: Nodes, id_: int, asked: set[int], deadline: Deadline) -> None:
        self._nodes, self._id, self._asked, self.deadline = nodes, id_, asked, deadline
        self.waiting = {node for node in asked if node in nodes.members and node not in nodes.lost}
        self.answers: dict[int, Any] = {}
        self.errors: dict[int, CondorMpiError] = {}
        self.progress: dict[int, Progress] = {}

    def over(self) -> bool:
        return not self.waiting or self.deadline.passed or self._nodes.cutoff.passed

    def cancel(self) -> None:
        """Tell the nodes that have not answered to stop working on it."""
        for node in self.waiting:
            self._nodes.send(node, Cancel(self._id))

    def wait(self, give_up: Condition = never) -> Task[dict[int, Any]]:
        """Returns the answers that have come in time."""
        try:
            yield lambda: self.over() or give_up()
        finally:
            self.cancel()
        return self.answers

    def results(self, give_up: Condition = never) -> Task[dict[int, Any]]:
        """Returns every node's answer, or raises NodeError."""
        yield from self.wait(give_up)
        if self.errors:
            node, error = min(self.errors.items())
            message = f"on {self._nodes.name(node)}: {error.message.rstrip('.')}"
            raise NodeError(message, error.exit_code, next_step=error.next_step)
        if silent := sorted(self._asked - self.answers.keys()):
            raise NodeError(f"no answer from {some(map(self._nodes.name, silent))}")
        return self.answers


class Nodes:
    """The nodes of one attempt. `members` are all that have checked in, even if lost since."""

    def __init__(
        self, port: HeadPort, tasks: Tasks, most_uploads: int, on_loss: Callable[[int, str], None]
    ) -> None:
        self._port, self._tasks, self._on_loss = port, tasks, on_loss
        self.cutoff = Deadline(tasks.clock)  # after a stop signal, when all work must be dropped
        self.members: dict[int, Hello] = {}
        self.lost: dict[int, str] = {}
        self._heard: dict[int, float] = {}  # when each node that is not lost was last heard from
        self._rounds: dict[int, Round] = {}
        self._last_round = 0
        self._most_uploads = most_uploads
        self._uploading: set[int] = set()
        self._queue: dict[int, None] = {}  # the nodes that wait to upload, in order of asking
        self.first_turns: dict[int, float] = {}  # when each node began its current upload
        self.patient = False  # if set, a silent node is waited for, and is not declared lost
        self.silent: list[int] = []

    @property
    def present(self) -> list[int]:
        return sorted(self._heard)

    @property
    def alone(self) -> bool:
        return len(self._heard) <= 1

    @property
    def one_per_directory(self) -> list[int]:
        """One node for each working directory.

        Those are the nodes with a sandbox, and the first of those that run in the job's directory.
        """
        sharing = sorted(node for node, member in self.members.items() if member.in_place)
        return sorted(self.members.keys() - sharing[1:])

    @property
    def all_in_place(self) -> bool:
        """Whether all nodes run in the job's directory itself, so that no files need to move."""
        return all(member.in_place for member in self.members.values())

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

    def ask(self, requests: Mapping[int, object], deadline: Deadline) -> Round:
        """Send each node its request now. The caller then waits for the round."""
        assert deadline.when < NEVER
        self._last_round += 1
        self._rounds = {id_: old for id_, old in self._rounds.items() if old.waiting}
        round_ = Round(self, self._last_round, set(requests), deadline)
        self._rounds[self._last_round] = round_
        for node in sorted(round_.waiting):
            self.send(node, Ask(self._last_round, requests[node]))
        return round_

    def ask_all(self, request: object, deadline: Deadline) -> Round:
        """Ask every node the same. A node that is lost already counts as not answering."""
        return self.ask(dict.fromkeys(self.members, request), deadline)

    def replied(self, node: int, reply: Answer | Progress) -> None:
        round_ = self._rounds.get(reply.id)
        if not round_ or node not in round_.waiting:
            return
        if isinstance(reply, Progress):
            round_.progress[node] = reply
            return
        round_.waiting.remove(node)
        if reply.error:
            text, next_step = reply.error
            round_.errors[node] = CondorMpiError(text, reply.exit_code, next_step=next_step)
        else:
            round_.answers[node] = reply.value

    def turn(self, node: int, wanted: bool) -> None:
        """Queue a node for a turn to upload, or end its turn. Then hand out the free turns.

        Only a few nodes upload at once, so that a big job does not overload the access point.
        """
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
        """Send heartbeats, and declare a node lost once it has been silent for `timeout`."""
        interval = heartbeat_interval(timeout)
        while True:
            # Silence is measured up to this moment. During the wait this process may be held up,
            # and leave messages unread.
            before = self._tasks.clock.now()
            yield from self._tasks.until(never, interval)
            self.broadcast(Heartbeat())
            quiet = {node: before - heard for node, heard in self._heard.items() if node}
            self.silent = [node for node, seconds in quiet.items() if seconds > 1.5 * interval]
            for node in self.silent:
                if node in self._uploading:
                    self.turn(node, wanted=False)
                if not self.patient and quiet[node] > timeout:
                    why = f"nothing was heard from it for {format_duration(timeout)}"
                    self.lose(node, f"{why} (--node-timeout)")
