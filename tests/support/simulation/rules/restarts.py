"""The promises of "Restarts" in `docs/output.md`."""

from support.simulation.agenda import require
from support.simulation.rules.endings import undelivered

_ACCESS_POINT_FAULTS = {"outage", "flicker", "freeze"}


class RestartRules:
    """Made before the attempt begins, so as to see what it will find."""

    def __init__(self, world):
        self._world, self._job, self._stored = world, world.job, world.job.access_point
        finals = [
            x for x in self._stored.lines("final") if x["completions"] == self._job.completions
        ]
        self._final = finals[-1] if finals else None
        self._at_hand = self._final and self._find_result(self._final["attempt"])
        self._is_result_kept = not self._final and self._can_read_kept_result()

        excuses = "stopped", "returned", "checkpoint"
        fruitful = {line["attempt"] for event in excuses for line in self._stored.lines(event)}
        others = [each for each in self._job.attempts if each.number not in fruitful]
        # An attempt that completed counts only if it asked for its requeue.
        self._least_fruitless = sum(not each.completed for each in others)
        self._most_fruitless = sum(
            not each.completed or bool(self._stored.lines("checkpoint")) for each in others
        )

    def _can_read_kept_result(self):
        """The search goes back five attempts, but not past one that completed or left files."""
        world, stored = self._world, self._stored
        left_files = {x["attempt"] for x in (*stored.lines("listed"), *stored.lines("checkpoint"))}
        for before in range(world.number - 1, 0, -1)[:5]:
            if self._job.attempts[before - 1].completed:
                break
            host, _ = self._job.kept.get((before, 0), (None, {}))
            readable = world.scenario.shared_keep_dir or host in {node.host for node in world.nodes}
            if host and readable and before in self._job.kept_results:
                return True
            if before in left_files:
                break
        return False

    def earlier_result_recorded(self, final):
        require(self._is_result_kept, "a rerun took an earlier result")
        self._final, self._at_hand = final, self._find_result(final["attempt"])
        self._world.reach("result from a kept copy")

    def _find_result(self, attempt):
        """Returns "delivered", "kept", or None if a file is in neither place."""
        return self._find_on(attempt, {node.host for node in self._world.nodes})

    def _find_on(self, attempt, hosts):
        world, computing = self._world, self._job.attempts[attempt - 1]
        stored, begun = self._stored, self._stored.lines("staged", attempt)
        unstaged = [e for e in stored.manifests[attempt] if e.staged not in stored.files]
        missing = [entry for entry in unstaged if not (begun and stored.has(entry))]
        for entry in missing:
            host, files = self._job.kept.get((attempt, entry.node), (None, {}))
            original = computing.nodes[entry.node].directory.files[entry.source]
            readable = world.scenario.shared_keep_dir or host in hosts
            if not (readable and original in files.values()):
                return None
        return "kept" if missing else "delivered"

    @property
    def computed_in(self):
        resumed = self._final and self._world.recorded("resumed")
        return self._final["attempt"] if resumed else self._world.number

    def program_starts(self):
        world = self._world
        require(self._least_fruitless <= world.options.max_restarts, "too many restarts")
        # It cannot know of a result on an access point that is away for the whole time limit.
        unseen = world.time > world.options.delivery_time(0)
        unread = self._at_hand == "kept" and "disk" in world.faults
        require(not self._at_hand or unseen or unread, "a finished job was computed again")
        overlooked = self._is_result_kept and not self._final
        require(not overlooked or world.faults, "a result in a kept copy was computed again")
        if not world.faults and (world.scenario.is_group or not self._job.completions):
            self._require_a_return()
        if self._final:
            require(any("must run again" in text for text in world.said), "a silent recomputation")
            world.reach("computed again")

    def _require_a_return(self):
        """A job computes again only once it has asked for the hosts that have the result."""
        last = self._world.number - 1
        if self._final:
            last = self._final["attempt"]
            is_there = self._find_on(last, {n.host for n in self._job.attempts[last - 1].nodes})
        else:
            is_known = self._stored.lines("computed", last) and not self._stored.lines(
                "ended", last
            )
            is_there = is_known and last in self._job.kept_results
        has_waited = last in self._job.waited_in_vain
        require(not is_there or has_waited, "a job did not return to its result")

    def return_begins(self):
        require(not self._at_hand, "a job gave up slots that could deliver its result")
        self._world.reach("return to a result" if self._final else "return to look for a result")

    def commit_begins(self, plan):
        stored = self._stored
        there = all(e.staged in stored.files or e.name in stored.files for e in plan.entries)
        require(there, "a file took its name before all had been staged")
        recorded = stored.lines("final", plan.attempt) and stored.lines("staged", plan.attempt)
        require(recorded or not plan.final, "files were replaced before the ledger knew")

    def copy_dropped(self, attempt, maker):
        computing = self._job.attempts[attempt - 1]
        missing = undelivered(computing, [computing.nodes[maker]], or_staged=True)
        require(not missing, "a kept copy was dropped before its files were delivered")

    def attempt_ended(self):
        world, outcome = self._world, self._world.outcome
        if outcome and "--max-restarts" in outcome.message:
            require(self._most_fruitless > world.options.max_restarts, "it gave up too soon")
            require(world.exit_code in (125, None) or world.faults, "it gave up without 125")
            world.reach("too many restarts")
        if self._stored.lines("returned", world.number):
            require(not self._job.has_group_ended or world.faults, "a return has ended a group")
        if world.recorded("resumed"):
            self._check_redelivery()
        if world.exit_code == 0 and not world.faults:
            left = [key for key in self._job.kept if key[0] == self.computed_in]
            require(not left or world.recorded("resumed"), "a kept copy outlasted its delivery")
        heard = world.recorded("stop-signal") and world.recorded("ended") and world.exit_code
        if heard and not _ACCESS_POINT_FAULTS.intersection(world.faults):
            events = [name for name, _ in world.events]
            in_time = events.index("stop-signal") < events.index("ended")
            noted = self._stored.lines("stopped", world.number) or world.nodes[0].alone
            require(noted or not in_time, "a stop by signal would count as a fruitless attempt")

    def _check_redelivery(self):
        world, final = self._world, self._final
        require(final, "a rerun took an earlier result")
        require(not world.ranks, "the program ran in an attempt that redelivered")
        require(world.head.store.replays <= 1, "stdout and stderr were repeated twice")
        if world.exit_code == 0:
            require(world.head.store.replays, "success without the program's stdout")
        if not world.faults:
            recorded = final["outcome"]["exit_code"]
            require(world.exit_code == recorded, "a redelivery changed the exit code")
            computing = self._job.attempts[final["attempt"] - 1]
            require(not undelivered(computing), "a redelivery left files out")
            world.reach(f"redelivery of what was {self._at_hand}")
