"""The files that all attempts share, and node 0's way to them."""

import errno
from typing import NamedTuple

from condor_mpi.model.files import commit_rules as rules
from condor_mpi.model.files.naming import staged_in_record
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.outcome import LOST, SIGNALLED
from support.simulation.agenda import require

PATHS = RecordPaths("1.0")
FULL = "No space left on device"


class File(NamedTuple):
    """The text is its own checksum."""

    text: str
    mtime: int


EARLIER_RESULT = File("the result of an earlier job", 0)


class Blocked(BaseException):
    """The call does not return for now. It has done nothing, so its thread starts afresh later."""


class AccessPoint:
    def __init__(self):
        self.files = {}  # the job's directory, by name
        self.ledger = []
        self.manifests, self.unnamed = {}, {}  # by attempt
        self.checkpoint_lists = {}  # by number
        self.sets = {}  # by number: the node, name and text of each file, as the ledger listed it
        self.attributes = {}

    def lines(self, event, attempt=None):
        return [x for x in self.ledger if x["event"] == event and attempt in (None, x["attempt"])]

    def has(self, entry):
        file = self.files.get(entry.name)
        return bool(file) and (len(file.text), file.mtime) == (entry.size, entry.mtime)

    def holds(self, name, text, or_staged=False):
        """Under this name, or under one with a suffix such as `.node-1`."""
        return any(
            path.startswith(name) or (or_staged and path.startswith(PATHS.staging) and name in path)
            for path, file in self.files.items()
            if file.text == text
        )

    def stored_set(self, number):
        entries = self.checkpoint_lists.get(number)
        if entries is None or not all(entry.name in self.files for entry in entries):
            return None
        return frozenset((e.node, e.source, self.files[e.name].text) for e in entries)


def _remote(method):
    def call(store, *arguments, **fields):
        store.reach(method.__name__)
        return method(store, *arguments, **fields)

    return call


class JobDirectory:
    """The rules for what may replace what are the real ones."""

    def __init__(self, world, reach):
        self._world, self._stored, self.reach = world, world.job.access_point, reach

    @_remote
    def survey(self, entries, checkpoint, others):
        return rules.Survey()

    @_remote
    def choose_staging(self, attempt, entries, final):
        places = (staged_in_record(PATHS, attempt, n, entry) for n, entry in enumerate(entries))
        return [entry._replace(staged=place) for entry, place in zip(entries, places)]

    @_remote
    def still_staged(self, entries):
        return [entry for entry in entries if entry.staged in self._stored.files]

    @_remote
    def delivered(self, entries):
        return list(filter(self._stored.has, entries))

    @_remote
    def unprotect(self, entries, linked_too):
        """Simulated files have no modes."""

    @_remote
    def merge(self, entries, done):
        return rules.Merged([entry._replace(shares="") for entry in entries])

    def commit(self, plan, done):
        """It can break between any two files."""
        files = self._stored.files
        self._world.restart_rules.commit_begins(plan)
        for entry in plan.entries:
            self.reach("commit")
            if new := files.get(entry.staged):
                old = files.get(entry.name)
                found = (
                    (rules.SAME if old.text == new.text else rules.OTHER) if old else rules.NOTHING
                )
                action = rules.decide(entry, found, plan, is_input=False)
                if action == rules.WAIT:
                    done.waiting.add(entry.name)
                    self._world.reach("file that waits")
                    continue
                if action in (rules.DISPLACE, rules.KEEP):
                    files[entry.displaces or f"{PATHS.replaced}/{entry.name}"] = old
                files[entry.name] = files.pop(entry.staged)
            done.placed.add(entry.name)

    def _nothing(self, *arguments):
        return ()

    open_staging = tidy = discard = changes_inputs = replaced = _remote(_nothing)
    note_written = written = tidy_rescued = _remote(_nothing)


class Store:
    def __init__(self, world):
        self._world, self._stored = world, world.job.access_point
        self.calls = []  # the time and name of each, also of those that failed
        self.replays = 0
        self.directory = JobDirectory(world, self.reach)

    def reach(self, name):
        world = self._world
        self.calls.append((world.time, name))
        if world.time < world.frozen_until:
            raise Blocked
        flickers = world.time < world.flickers_until and world.die.random() < 0.5
        if flickers or world.time < world.out_until:
            raise OSError(errno.ENOSPC, FULL)

    @_remote
    def note(self, event, **fields):
        self._stored.ledger.append({"event": event, **fields})
        if event == "final" and fields["attempt"] < self._world.number:
            self._world.restart_rules.earlier_result_recorded(fields)
        if event == "checkpoint":
            self._world.checkpoint_rules.listed(fields["number"])

    @_remote
    def end_group(self, exit_code):
        world = self._world
        require(world.outcome.kind != SIGNALLED, "a hold or an eviction has ended a group")
        is_lost = world.outcome.kind == LOST and world.recorded("node-lost")
        require(not is_lost, "the loss of a member has ended a group")
        require(exit_code == world.recorded("ended")[-1]["exit_code"], "a group has two codes")
        world.job.has_group_ended = True
        world.reach("group ends")

    @_remote
    def restart_group(self, was_signalled):
        require(self._world.recorded("ended")[-1]["exit_code"], "a group runs on after a success")
        self._world.reach("group starts again")

    @_remote
    def return_to_hosts(self, result, nodes):
        job, attempt = self._world.job, result["attempt"]
        if attempt in job.waited_in_vain or (job.completions and not job.scenario.is_group):
            return False
        self._world.restart_rules.return_begins()
        job.returns_to = attempt
        return True

    @_remote
    def note_usage(self, attempt, total):
        self._stored.ledger.append({"event": "used", "attempt": attempt, "usage": total})

    @_remote
    def save_usage(self, statement):
        pass

    @_remote
    def save_manifest(self, attempt, entries):
        self._stored.manifests[attempt] = list(entries)

    @_remote
    def secure_result(self, entries):
        self._stored.manifests[self._world.number] = list(entries)
        return {"stdout": 0, "stderr": 0}

    @_remote
    def load_manifest(self, attempt):
        return self._stored.manifests.get(attempt)

    @_remote
    def load_unnamed(self, attempt):
        self._world.reach("result without names")
        return self._stored.unnamed.get(attempt)

    @_remote
    def mend_streams(self, attempt, lengths):
        return True

    @_remote
    def replay(self, attempt, lengths):
        self.replays += 1

    @_remote
    def save_checkpoint(self, number, entries):
        self._stored.checkpoint_lists[number] = list(entries)

    @_remote
    def load_checkpoint(self, folder):
        number = int(folder.rpartition("/")[2])
        return self._stored.checkpoint_lists.get(number)

    @_remote
    def remove_spare_copies(self):
        """Simulated nodes make none."""

    @_remote
    def remove_checkpoints(self, but):
        stored, spared = self._stored, tuple(f"{PATHS.checkpoint(number)}/" for number in but)
        self._world.checkpoint_rules.removing(but)
        stored.checkpoint_lists = {n: e for n, e in stored.checkpoint_lists.items() if n in but}
        for name in list(stored.files):
            if name.startswith(PATHS.checkpoint("")) and not name.startswith(spared):
                del stored.files[name]

    @_remote
    def publish(self, attributes):
        self._stored.attributes.update(attributes)

    def _nothing(self, *arguments):
        return ()

    close_meeting = check_room = deliver_streams = announce = _remote(_nothing)
