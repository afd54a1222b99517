"""Judge the job's directory against the one that a bare mpirun left.

Nothing here comes from the product. It knows the program, three directories and what the job said.
Each method of `Comparison` that takes a path is one difference that docs/output.md lists.
"""

import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from support.campaigns.differential_draw import RECORD, Draw

RECORDS = ".condor-mpi"
_WRITES = ("write", "append", "patch", "sneak", "derive", "resize")
# The stories in which the bytes alone cannot show what the nodes meant.
_MAY_CLASH = ("overlap", "slabs-and-zeros")
# And those that clash if their file is an input that no earlier job has merged.
_CLEAR_AN_INPUT = ("slabs-after-truncate", "slabs-write-slabs", "slabs-remove-slabs")


class Item(NamedTuple):
    kind: str
    data: bytes = b""  # or a link's target
    mode: int = 0

    def __repr__(self):
        start = self.data[:32] if self.kind == "link" else self.data[:8]
        return f"{self.kind}({len(self.data)} bytes, {start!r}, {self.mode:o})"


Tree = dict[str, Item]


def read_tree(root: Path) -> Tree:
    tree = {}
    for parent, folders, files in os.walk(root):
        for path in (Path(parent, name) for name in folders + files):
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                item = Item("link", os.fsencode(os.readlink(path)))
            elif stat.S_ISDIR(mode):
                item = Item("folder", b"", stat.S_IMODE(mode))
            else:
                item = Item("file", path.read_bytes(), stat.S_IMODE(mode))
            tree[str(path.relative_to(root))] = item
    return tree


def visible(tree: Tree) -> Tree:
    return {path: item for path, item in tree.items() if not path.startswith(RECORDS)}


def _split(data):
    return [data[at : at + RECORD] for at in range(0, len(data), RECORD)]


def records_in(items):
    files = (item for item in items if item and item.kind == "file")
    return {record for item in files for record in _split(item.data)} - {bytes(RECORD)}


def lost_bytes(start: Tree, bare: Tree, ours: Tree, excused: Callable[[str], bool]) -> list[str]:
    """What the bare run kept or wrote must be somewhere, and so must what was set aside before."""
    found = records_in(ours.values())
    set_aside = {path: item for path, item in start.items() if "/replaced/" in path}
    old = records_in(start.values())
    return [
        f"{'old' if gone & old else 'new'} bytes are lost: {len(gone)} records of {path}"
        for path, item in {**bare, **set_aside}.items()
        if (gone := records_in([item]) - found) and (gone & old or not excused(path))
    ]


@dataclass
class Comparison:
    draw: Draw
    start: Tree  # with the user's edits
    bare: Tree
    ours: Tree
    blind: Callable[[], Tree]  # a bare run in a directory that has only the inputs
    unseen: set[str]  # the paths whose version at the end the job was not sent
    said: str
    failed: bool
    fault: str
    has_worked: bool  # in the round before

    def run(self) -> tuple[set[str], list[str]]:
        """Returns the kinds of listed difference that were met, and the other differences."""
        rules = (
            self.deleted_file_stays, self.earlier_attempts_file, self.older_part_is_set_aside,
            self.unseen_file_is_replaced, self.separate_logs, self.tails_in_node_order,
            self.clash_fails_the_job, self.read_only_file_stays, self.linked_input_is_a_file,
            self.unsaved_file_starts_again, self.replaced_file_keeps_its_mode,
            self.folder_of_a_difference,
        )  # fmt: skip
        listed, others = set(), []
        for path in sorted({*self.bare, *self.ours}):
            bare, ours = self.bare.get(path), self.ours.get(path)
            if bare == ours:
                continue
            if rule := next((rule for rule in rules if rule(path)), None):
                listed.add(rule.__name__.replace("_", " "))
            else:
                how = "extra" if not bare else "missing" if not ours else "other content"
                how = "other mode" if bare and ours and bare[:2] == ours[:2] else how
                others.append(f"{how}: {path} is {ours}, not {bare} [{self._story(path)}]")
        if self.failed and not any(self._may_fail(story) for story in self.draw.stories):
            others.append("failed without need: no file clashes")
        elif self.failed and self.has_worked and self.fault != "edit":
            others.append("failed without need: it worked the first time")
        return listed - {"folder of a difference"}, others

    def _story(self, path):
        name = path.rpartition("/")[2]
        return next((s for s in self.draw.stories if name.startswith(f"{s.stem}.")), None)

    def _reported(self, path, word=""):
        """Whether a line with `word` names the path. A long list may be cut short."""
        name = rf"(?<![\w./-]){re.escape(path)}(?![\w/-]|\.\w)" + r"| and \d+ more" * bool(word)
        return any(word in line and re.search(name, line) for line in self.said.splitlines())

    def _written_by_several(self, story, *verbs):
        writes = [op for op in story.ops if op.verb in _WRITES] if story else []
        nodes = {op.rank // self.draw.per_node for op in writes}
        return len(nodes) > 1 and all(op.verb in verbs for op in writes)

    def _names(self, story):
        """The story's file, and the file that it is a link to."""
        return (story.path, f"{story.stem}.real") if story else ()

    def _resolved(self, tree, path):
        item = tree.get(path)
        if item and item.kind == "link":
            target = os.path.join(os.path.dirname(path), os.fsdecode(item.data))
            return tree.get(os.path.normpath(target))
        return item

    def _may_fail(self, story):
        named = any(self._reported(name) for name in self._names(story))
        base_is_gone = story.edited and self.fault == "edit" and story.path in self.start
        unmergeable = base_is_gone and self._written_by_several(story, *_WRITES)
        if story.path in self.start and story.path not in self.unseen:
            unmergeable |= story.kind in _CLEAR_AN_INPUT
            # A copy that is no shorter than the input shows no sign of its truncation.
            size = len((self._resolved(self.start, story.path) or Item("")).data)
            unmergeable |= story.kind == "logs" and story.ops[0].records * RECORD >= size
        return (story.kind in _MAY_CLASH or unmergeable) and named

    def split_a_clash(self):
        """Whether no one attempt made all the writes that clash, so that success shows nothing."""
        clashing = (story for story in self.draw.stories if story.kind in _MAY_CLASH)
        return any(self.unsaved_file_starts_again(story.path) for story in clashing)

    def deleted_file_stays(self, path):
        """A file that the job was not sent is not there to be deleted."""
        ops = story.ops if (story := self._story(path)) else ()
        gone = {op.path if op.verb == "remove" else op.other for op in ops if op.verb != "derive"}
        from_an_earlier_attempt = path not in self.start and self._restarted
        stays = self.ours.get(path) == self.start.get(path) or from_an_earlier_attempt
        known = path in self.unseen or from_an_earlier_attempt or self._reported(path, "deleted")
        return path in gone and path not in self.bare and stays and known

    @property
    def _restarted(self):
        return self.fault in ("vacate", "hold", "checkpoint")

    def earlier_attempts_file(self, path):
        is_one = re.search(r"\.attempt-\d+$", path) and path not in self.bare
        return is_one and self._restarted and self._reported(path, "attempt")

    def older_part_is_set_aside(self, path):
        is_one = re.search(r"\.node-\d+$", path) and path in self.start
        return is_one and path not in self.ours and self._reported(path, "replaced")

    def unseen_file_is_replaced(self, path):
        """The program wrote as if the file were not there, and the older one is in the record."""
        story = self._story(path)
        if not story or story.path not in self.unseen:
            return False
        if not any(self._reported(name, "replaced") for name in self._names(story)):
            return False
        if path not in self._names(story):  # such as a hard link, which has the file's mode
            return path in self.bare and self.ours.get(path) == self.blind().get(path)
        now, blind = (self._resolved(tree, story.path) for tree in (self.ours, self.blind()))
        before = self._resolved(self.start, story.path) or blind
        modes = (blind.mode, before.mode) if blind else ()
        return now and blind and now.data == blind.data and now.mode in modes

    def replaced_file_keeps_its_mode(self, path):
        """A node cannot tell a rename onto a file that it was not sent from a write to it."""
        old, bare = self.start.get(path), self.bare.get(path)
        if not (old and bare and path in self.unseen and self._reported(path, "replaced")):
            return False
        return self.ours.get(path) == bare._replace(mode=old.mode)

    def separate_logs(self, path):
        """Each node wrote the file from its start. One that it was not sent starts empty."""
        story = self._story(path)
        whole = re.sub(r"\.node-\d+$", "", path)
        if whole not in self._names(story):
            return False
        is_new = story.path in self.unseen or story.path not in self.start
        if not self._written_by_several(story, "write", *["append"] * is_new):
            return False
        pattern = rf"({'|'.join(map(re.escape, self._names(story)))})\.node-\d+"
        parts = [name for name in self.ours if re.fullmatch(pattern, name)]
        found = records_in([self._resolved(self.ours, story.path), *map(self.ours.get, parts)])
        whole_set = records_in([self._resolved(self.blind(), story.path)]) <= found
        return whole_set and parts and all(self._reported(name, ".node-") for name in parts)

    def tails_in_node_order(self, path):
        story = self._story(path)
        if path not in self._names(story) or not self._written_by_several(story, "append"):
            return False
        unseen = story.path in self.unseen
        bare = self._resolved(self.blind() if unseen else self.bare, story.path)
        ours = self._resolved(self.ours, story.path)
        base = b"" if unseen else (self._resolved(self.start, story.path) or Item("")).data
        same = ours and bare and sorted(_split(ours.data)) == sorted(_split(bare.data))
        reported = any(self._reported(name, "merged") for name in self._names(story))
        return same and ours.data.startswith(base) and ours.mode == bare.mode and reported

    def clash_fails_the_job(self, path):
        story = self._story(path)
        earlier_attempts = self._restarted and path not in self.start
        untouched = earlier_attempts or self.ours.get(path) == self.start.get(path)
        return self.failed and path in self._names(story) and self._may_fail(story) and untouched

    def read_only_file_stays(self, path):
        """It is not replaced, and the new one arrives under another name."""
        story = self._story(path)
        for whole in (story.path, re.sub(r"\.node-\d+$", "", path)) if story else ():
            old = self._resolved(self.start, whole)
            if not old or old.mode & 0o200 or self._resolved(self.ours, whole) != old:
                continue
            names = self._names(story) if whole == story.path else (whole,)
            if path in names:
                return any(self._reported(name) for name in names)
            if any(path.startswith(f"{name}.") for name in names) and self._reported(path):
                return True
            if story.kind == "hard-link" and any(map(self._reported, names)):
                return self.ours.get(path) == self.blind().get(path)  # the new file's other name
        return False

    def linked_input_is_a_file(self, path):
        """HTCondor sends the file, so a new name for the link names a file."""
        story, bare = self._story(path), self.bare.get(path)
        if not (story and story.linked and bare and bare.kind == "link") or path == story.path:
            return False
        said = self._reported(path, "symbolic link") or story.path in self.unseen
        return self.ours.get(path) == self.blind().get(path) and said

    def unsaved_file_starts_again(self, path):
        """It was written both before and after a checkpoint that does not hold it."""
        story = self._story(path)
        if self.fault != "checkpoint" or not story or story.saved:
            return False
        words = "--checkpoint does not name", "an earlier attempt's"
        names = [name + end for name in self._names(story) for end in ("", ".node-0")]
        return any(self._reported(name, word) for name in names for word in words)

    def folder_of_a_difference(self, path):
        """Only one side has the folder, and so each file in it is judged as a difference."""
        tree, other = (self.bare, self.ours) if path in self.bare else (self.ours, self.bare)
        return path not in other and any(name.startswith(f"{path}/") for name in tree)
