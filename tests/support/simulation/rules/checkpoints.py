"""The promises of `docs/checkpoints.md`. A set is the node, name and text of each of its files."""

from support.simulation.agenda import require
from support.simulation.directory import HALF, STATE
from support.simulation.scenario import AGAIN


class CheckpointRules:
    def __init__(self, world):
        self._world, self._stored = world, world.job.access_point
        self._moments = {frozenset()}  # every set that the sandboxes have held at one time
        self._latest = None  # the set that was last saved or restored

    def _in_sandboxes(self):
        return frozenset(
            (node.number, name, file.text)
            for node in self._world.nodes
            if not node.in_place
            for name, file in node.directory.state().items()
        )

    def _whole(self):
        """The numbers of the listed sets that are still as they were stored."""
        return sorted(
            n for n, files in self._stored.sets.items() if self._stored.stored_set(n) == files
        )

    def written(self, name):
        if name.startswith(STATE):
            self._moments.add(self._in_sandboxes())

    def listed(self, number):
        world, files = self._world, self._stored.stored_set(number)
        require(number not in self._stored.sets, "two sets have one number")
        require(files is not None, "a set was listed before all of it had arrived")
        require(files in self._moments, "a set does not show all nodes at one moment")
        texts = {text for _, _, text in files}
        require(not any(text.startswith(HALF) for text in texts), "a set has an unfinished file")
        answered = {rank.launch for rank in world.ranks if rank.answer in texts}
        killed = any(rank.killed and rank.launch in answered for rank in world.ranks)
        require(not killed, "a set has some ranks' answers to a signal, but not all")
        if not world.faults and not world.scenario.in_place:
            require(files != self._latest, "a set was saved although nothing had changed")
        self._stored.sets[number] = self._latest = files
        running = any(rank.running for rank in world.ranks)
        after = "a stop" if world.outcome else "a checkpoint exit"
        world.reach("regular save" if running else f"save after {after}")

    def removing(self, but):
        whole = self._whole()
        require(set(whole[-1:]) <= set(but), "the newest set was removed")
        require(set(whole[-2:]) <= set(but) or self._world.faults, "the set before was removed")
        require(len(but) <= 2, "more than two sets were kept")

    def program_starts(self):
        world, sets, whole = self._world, self._stored.sets, self._whole()
        files = self._latest = self._in_sandboxes()
        require(not files or files in sets.values(), "what was restored is not one listed set")
        require(files == (sets[whole[-1]] if whole else frozenset()), "not the newest whole set")
        if whole:
            world.reach("restore")
        if sets and max(sets) not in whole:
            warned = any(f"checkpoint {max(sets)} cannot be used" in text for text in world.said)
            require(warned, "a damaged set was passed over without a warning")
            world.reach("older set restored" if whole else "no set usable")

    def starts_on(self, node):
        torn = any(file.text.startswith(HALF) for file in node.directory.state().values())
        require(node.in_place or not torn, "the program was started on unfinished files")

    def attempt_ended(self):
        world = self._world
        if not world.options.checkpoint:
            return
        exits = [fields["saved"] for fields in world.recorded("checkpoint-exit")]
        barren = "".join("s" if saved else "-" for saved in exits)
        require("-" * (world.options.max_restarts + 2) not in barren, "barren exits went on")
        for words, feature in (
            ("without leaving a new checkpoint", "barren exits"),
            ("may be unfinished", "unfinished after an exit"),
            ("no new checkpoint was saved", "set refused"),
        ):
            if any(words in text for text in world.said):
                world.reach(feature)
        sound = not any(rank.torn or rank.killed for rank in world.ranks)
        if exits:  # a rank that ends in any other way then counts as crashed
            sound = sound and all(rank.status in (0, AGAIN) for rank in world.ranks)
        interrupted = world.exit_code == 124 or world.owner.stopped_at is not None
        if world.ranks and sound and interrupted and not world.faults:
            require(self._latest == self._in_sandboxes(), "a stop did not save the last state")
