"""Draw a starting directory, a program and a fault from a seed.

A program is a few *stories*, shuffled together. Each is about one file and its relatives, whose
names all begin with the same `fN`. No rank reads what another node has written, since the docs
exclude that.
"""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

RECORD = 16  # bytes; no two records are alike, so each can be traced
FAULTS = ("none", "vacate", "none", "removal", "checkpoint", "none", "hold", "edit")
_SIZES = (1, 3, 40, 256, 700, 5000)  # in records; 256 of them are one block of a disk


class Op(NamedTuple):
    """One line of the plan for `programs/scripted.c`."""

    rank: int
    verb: str
    path: str
    other: str = "-"
    offset: int = 0
    records: int = 0
    tag: int = 1


@dataclass
class Story:
    kind: str
    path: str
    records: int  # of the file at the start, if there is one
    state: str  # "absent", "unsent" or "sent"
    mode: int = 0o644
    linked: bool = False  # the path starts as a symbolic link to the real file
    edited: bool = False  # the user appends to it while the job runs
    saved: bool = False  # --checkpoint names it
    ops: list[Op] = field(default_factory=list)

    @property
    def stem(self):
        return self.path.rpartition("/")[2].partition(".")[0]

    def __str__(self):
        marks = [mark for mark in ("linked", "edited", "saved") if getattr(self, mark)]
        return " ".join([self.kind, self.path, self.state, f"{self.mode:o}", *marks])


def _one_rank(die, path, size, rank):
    """Each kind of story that one rank plays alone."""

    def op(verb, target=path, other="-", offset=0, records=size):
        return Op(rank, verb, target, other, offset, records)

    name, more = path.rpartition("/")[2], die.choice(_SIZES)
    return {
        "write": [op("write", records=more)],
        "write-twice": [op("write", records=1), op("write", records=more)],
        "append": [op("append", records=more), op("append", records=2)],
        "patch": [op("patch", offset=die.randrange(2 * size), records=more)],
        "same-size-and-time": [op("sneak", offset=die.randrange(size), records=1)],
        "advance": [op("derive", other=path), op("derive", other=path)],
        "derive": [op("derive", f"{path}.out", path)],
        "replace": [op("write", f"{path}.new", records=more), op("rename", other=f"{path}.new")],
        "back-up": [op("rename", f"{path}.old", path), op("write", records=more)],
        "move": [op("rename", f"moved/{name}", path)],
        "remove": [op("remove")],
        "shorten": [op("resize", records=size // 2)],
        "symlink": [op("write", f"{path}.1"), op("symlink", other=f"{name}.1")],
        "hard-link": [op("write"), op("link", f"{path}.2", path), op("append", records=1)],
        "chmod": [op("write"), op("chmod", offset=die.choice([0o600, 0o755]))],
        "folder": [op("mkdir", f"{path}.d/{name}.empty"), op("write", f"{path}.d/{name}")],
    }


def _all_ranks(die, path, size, ranks):
    """Each kind of story in which all ranks write one file."""
    order, piece = die.sample(range(ranks), ranks), max(1, size // ranks)

    def each(verb, offset=lambda rank: 0, records=piece, **more):
        return [Op(rank, verb, path, "-", offset(rank), records, **more) for rank in order]

    slabs = each("patch", lambda rank: rank * piece)
    second = each("patch", lambda rank: (ranks + rank) * piece)
    return {
        "slabs": slabs,
        "stripes": slabs + second,
        "slabs-beyond": each("patch", lambda rank: size + rank * piece),
        "slabs-after-truncate": [Op(0, "write", path), *slabs],
        "slabs-and-zeros": [op._replace(tag=int(op.rank != order[0])) for op in slabs],
        "tails": each("append") + each("append", records=1),
        "logs": each("write"),
        "overlap": slabs + each("patch", lambda rank: piece, records=1),
    }


# These look at the file's bytes, so it must have been sent.
_READERS = ("advance", "derive", "back-up", "move", "shorten")


class Draw:
    def __init__(self, seed):
        self._die = die = random.Random(seed)
        self.seed, self.fault = seed, FAULTS[seed % len(FAULTS)]
        self.nodes, self.per_node = die.choice([(2, 1), (3, 1), (3, 1), (2, 2)])
        self.ranks = self.nodes * self.per_node
        self.plain = die.random() < 0.5  # a submit file, and not `condor-mpi submit`
        self.rounds = die.choice([1, 1, 2])
        self.faulty_round = die.randrange(self.rounds)
        self.sends_output = die.random() < 0.7  # the second time, as inputs
        self._same_data = die.random() < 0.3
        self.stories = [self._story(number) for number in range(die.randint(3, 5))]
        queues = [list(story.ops) for story in self.stories]
        self._ops = []
        while queues := [queue for queue in queues if queue]:
            self._ops.append(die.choice(queues).pop(0))
        self._pause = die.randint(len(self._ops) // 3, len(self._ops))
        if (own_die := random.Random(f"cleared {seed}")).random() < 0.5:
            self._add_cleared_file(own_die)

    def _add_cleared_file(self, die):
        """All ranks write a new file, a node's first rank clears it, and all write it anew."""
        path, rank = "f9.dat", die.randrange(self.nodes) * self.per_node
        verb = die.choice(["write", "remove", "rename"])
        written = f"{path}.new" if verb == "rename" else path
        clear = Op(rank, verb, path, written if verb == "rename" else "-")
        first, again = (
            _all_ranks(die, written, die.choice(_SIZES), self.ranks)["slabs"] for _ in range(2)
        )
        ops = [*first, clear, *again, *[clear] * (verb == "rename")]
        self.stories.append(Story(f"slabs-{verb}-slabs", path, 0, "absent", ops=ops))
        self.stories[-1].saved = self.fault == "checkpoint"
        places = sorted(die.randint(0, len(self._ops)) for _ in ops)
        for place, op in reversed(list(zip(places, ops))):
            self._ops.insert(place, op)
        self._pause += sum(place < self._pause for place in places)

    def _story(self, number):
        die = self._die
        path = f"{die.choice(['', '', '', 'sub/', 'in/', 'in/deep/', 'tmp/'])}f{number}.dat"
        size = die.choice(_SIZES)
        kinds = _one_rank(die, path, size, die.randrange(self.ranks))
        if die.random() < 0.4:
            kinds = _all_ranks(die, path, size, self.ranks)
        kind = die.choice(sorted(kinds))
        state = die.choice(["absent", "unsent", "sent", "sent"])
        if kind in _READERS or (state == "unsent" and path.startswith("in/")):
            state = "sent"  # the folder `in` is sent whole
        story = Story(kind, path, size, state, ops=kinds[kind])
        if state != "absent":
            story.mode = die.choice([0o644] * 6 + [0o600, 0o600, 0o755, 0o444])
            story.linked = die.random() < 0.12
            story.edited = self.fault == "edit" and story.mode != 0o444 and die.random() < 0.6
            story.edited &= kind not in _READERS
        story.saved = self.fault == "checkpoint" and die.random() < 0.6
        return story

    def fault_in(self, round_):
        return self.fault if round_ == self.faulty_round else "none"

    def plan(self, round_):
        salt = 1 + 1000 * (self.seed * 2 + (0 if self._same_data else round_))
        ops = [op._replace(tag=op.tag and salt + at) for at, op in enumerate(self._ops)]
        saves = f"state-{round_}" if self.fault_in(round_) == "checkpoint" else "-"
        ops.insert(self._pause, Op(0, "pause", "-", saves, tag=salt + 900))
        return "".join(" ".join(map(str, op)) + "\n" for op in ops)

    def records(self, count):
        return b"".join(b"%015x\n" % self._die.getrandbits(60) for _ in range(count))

    def populate(self, folder):
        (folder / "in").mkdir()
        for name in ("in/bystander", "bystander"):
            (folder / name).write_bytes(self.records(2))
        for story in self.stories:
            if story.state != "absent":
                path = real = folder / story.path
                path.parent.mkdir(parents=True, exist_ok=True)
                if story.linked:
                    real = folder / f"{story.stem}.real"
                    path.symlink_to("../" * story.path.count("/") + real.name)
                real.write_bytes(self.records(story.records))
                real.chmod(story.mode)

    def inputs(self, folder, round_):
        """What the user sends: the folder `in`, and single files."""
        again = round_ and self.sends_output
        paths = (story.path for story in self.stories if story.state == "sent" or again)
        return ["in", *(p for p in paths if (folder / p).is_file() and not p.startswith("in/"))]
