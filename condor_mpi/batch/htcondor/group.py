"""A member of a group: one of a cluster of vanilla jobs, each with a shadow of its own.

The members agree through one shared log, which `model/groups/gather_log.py` describes.
"""

from __future__ import annotations

import _thread
import os
import time
from collections.abc import Collection, Mapping, Sequence

from condor_mpi.batch.htcondor import private_spool, queries
from condor_mpi.batch.htcondor.job import HTCondor
from condor_mpi.model import ads
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files import hashing
from condor_mpi.model.files.lines import Line, encode_line
from condor_mpi.model.groups import attributes, timing
from condor_mpi.model.groups.gather_log import Arrival, Ending, GatherLog, Try
from condor_mpi.model.options import RunOptions
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.line_follower import LineFollower

_ASK_OFTEN, _ASK_SELDOM, _UNTIL_A_REPORT = 5, 120, 360
_TEMPLATE = "start from `condor-mpi template group`, and keep its last lines."


class Group(HTCondor):
    is_group = True

    def __init__(self, environment: Mapping[str, str], job: ads.Ad) -> None:
        super().__init__(environment, job)
        self.node = int(job.number("ProcId") or 0)
        self.nodes = int(job.number("TotalSubmitProcs") or job.number(attributes.SIZE) or 1)
        self.log, self._id = GatherLog(self.nodes), os.urandom(8).hex()
        self._reading = _thread.allocate_lock()
        self._asked_queue = time.monotonic()
        self.is_checked_in = False
        self.has_output = False  # our stdout and stderr are those of the job, which has ended

    def check(self, keep_dir: str | None) -> None:
        super().check(keep_dir)
        if self._job.number(attributes.SIZE) != self.nodes:
            raise UsageError(
                f"{attributes.SIZE} must be the number of jobs that were queued, {self.nodes}.",
                next_step=_TEMPLATE,
            )
        for name, key, needed in (
            ("OnExitRemove", "on_exit_remove", attributes.LEAVES),
            ("OnExitHold", "on_exit_hold", attributes.RETURNS),
            ("Requirements", "requirements", attributes.NOT_BEFORE),
        ):
            if needed.lower() not in self._job.expression(name).lower():
                raise UsageError(f"a group's `{key}` must refer to {needed}.", next_step=_TEMPLATE)
        if self.script_goes_on or self.call > 1:
            raise UsageError(
                "in a group, a script cannot go on after it has called the wrapper.",
                next_step="make the wrapper the executable, and give it the script with --script.",
            )

    def _claim_spool(self) -> None:
        new = private_spool.claim(self._chirp, self.spool.folder, has_secrets=True)
        self._clock_offset = new.mtime + 0.5 - time.monotonic()
        self._lines = LineFollower(self._chirp, self.spool.gather_log)
        self._chirp.set_attribute(attributes.RETURNS, self.token)
        if self._job.text(attributes.HOLD_REASON):
            self._chirp.set_attribute(attributes.HOLD_REASON, "undefined")
        self.is_checked_in = True

    # The log.

    def arrival(self, options: RunOptions, command: Sequence[str]) -> Arrival:
        timeout = (
            options.gather_timeout
            or self._job.number(attributes.GATHER_TIMEOUT)
            or timing.default_timeout(self.setting("NEGOTIATOR_INTERVAL"))
        )
        return Arrival(
            self._id,
            self.node,
            self.slot,
            int(self.token) + 0.5,
            int(self._job.number("NumHolds") or 0),
            timeout,
            not options.gather_timeout,
            options.gather_tries,
            hashing.sha256(ascii((options, command)).encode()).hexdigest()[:16] * bool(command),
            self._private_network if self.private_address else "",
        )

    def heed_owner(self) -> None:
        """End the group's wait for its old hosts, if the owner has set `NOT_BEFORE` to 0."""
        if self._job.expression(attributes.NOT_BEFORE) == "0":
            self.append("stay")

    def now(self) -> float:
        return time.monotonic() + self._clock_offset

    def chance(self) -> float:
        return os.urandom(1)[0] / 255

    def update(self) -> None:
        with self._reading:
            self.log.take(self._lines.more())

    def append(self, event: str, **fields: object) -> None:
        line = encode_line(event, **{**fields, "time": round(self.now(), 1)})
        whole_files.append_line(self.job_dir, self.spool.gather_log, line)
        self.update()

    def find_hold(self) -> str:
        return queries.held_member(self._environment, self.global_id)

    @property
    def own_try(self) -> Try | None:
        return self.log.try_of(self._id)

    def _members(self) -> list[Arrival]:
        return [one for _, one in sorted(self.own_try.members.items())] if self.own_try else []

    def differing_commands(self) -> UsageError | None:
        if len({member.command for member in self._members()} - {""}) <= 1:
            return None
        return UsageError(
            "the group's members have different `arguments`, but a group runs one command.",
            next_step="submit one group for each command, or write `-n 1 ./a : -n 3 ./b`.",
        )

    # What the nodes ask of any batch system.

    @property
    def meeting(self) -> str:
        return f"try-{self.own_try.number if self.own_try else 0}"

    def completions(self) -> int:
        return 0

    def history(self, lines: Sequence[Line]) -> list[Line]:
        """The ledger, adjusted so that one member's eviction counts toward --max-restarts.

        A hold, or a stop of all members, does not count.
        """
        earlier = super().history(lines)
        requeued = {one["attempt"] for one in earlier if one["event"] == "ended" and one["requeue"]}
        counted = requeued - {each.attempt for each in self.log.tries if each.was_held}
        return [
            one for one in earlier if one["event"] != "stopped" or one["attempt"] not in counted
        ]

    def attempt_began(self, attempt: int) -> None:
        if self.own_try:
            self.append("began", number=self.own_try.number, attempt=attempt)

    def end_group(self, ending: Ending) -> None:
        self.append("ended", **ending._asdict())
        self.has_output = True

    def restart_group(self, was_signalled: bool) -> None:
        if self.own_try:
            hold = self.find_hold() if was_signalled else ""
            self.append("closed", number=self.own_try.number, hold=hold)

    def return_to_hosts(self, result: Line, nodes: Sequence[int]) -> bool:
        attempt = result["attempt"]
        self.update()
        if (wait := self.log.returning) and wait.attempt == attempt and wait.until <= self.now():
            return False
        own = self._members()[self.node]
        seconds = timing.wait_for_hosts(result["ran_for"], own.timeout, own.may_grow)
        self.append("returning", attempt=attempt, nodes=nodes, seconds=seconds)
        return True

    def slots(self) -> Sequence[str]:
        return [member.slot for member in self._members()]

    def all_share_private_network(self) -> bool:
        names = {member.private_network for member in self._members()}
        return len(names) == 1 and all(names)

    def is_sending_input(self) -> bool:
        return False

    def evicted_nodes(self, among: Collection[int]) -> Collection[int]:
        self.update()
        return self.own_try.departed.intersection(among) if self.own_try else ()

    def withdrawn_nodes(self) -> Collection[int]:
        """Find the members that have left, by the log and now and then by asking the queue.

        A shadow that has reconnected drops a hold or a removal, until its starter next reports. So
        the queue is asked often after this node was cut off. It is asked at other times too, as we
        do not learn of other members' broken connections.
        """
        found = set(self.evicted_nodes(range(self.nodes)))
        now, cut_off = time.monotonic(), self._chirp.last_cut_off
        pause = _ASK_OFTEN if cut_off and now - cut_off < _UNTIL_A_REPORT else _ASK_SELDOM
        if now - self._asked_queue > pause:
            found |= queries.not_running(self._environment, self.global_id)
            self._asked_queue = time.monotonic()
        return found

    def ended_nodes(self) -> Mapping[int, str]:
        return {}

    def back_in_touch_for(self) -> float:
        """Always 0, as HTCondor connects every member again after a break."""
        return 0

    def is_eviction(self, sender: int) -> bool:
        """Always true, whoever the sender is. In a container it is the container's runtime."""
        return True

    # What HTCondor is to do with this member once it has exited.

    def leave_queue(self) -> None:
        self.publish({attributes.REMOVES_OTHERS: ""})
        self._chirp.set_attribute(attributes.LEAVES, self.token)

    def hold(self, reason: str) -> None:
        self.publish({attributes.HOLD_REASON: f"condor-mpi: {reason}", attributes.RETURNS: 0})

    def return_to_queue(self) -> None:
        if self.own_try and not self.own_try.is_closed:
            self.append("left", id=self._id)
        not_before, wait = int(self.log.not_before), self.log.returning
        if wait and wait.until > max(not_before, self.now()):
            # Some hosts are closed to this member until then, or until it has started again.
            closed = wait.closed_slots(self.node)
            until = f"JobCurrentStartDate =?= {self.token} && {closed} ? {int(wait.until)}"
            self._chirp.set_attribute(attributes.NOT_BEFORE, f"{until} : {not_before}")
        elif not_before > self.now():
            self.publish({attributes.NOT_BEFORE: not_before})
