"""Decide about a checkpoint's files that several nodes had written under one name.

The job that saved such parts may have merged and delivered them since. If that file is now an
input, a part that was put back over it would undo what the other nodes wrote.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from condor_mpi.model.files.manifest import FILE, Entry, merge_digest
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.requests import InputChecksums
from condor_mpi.protocol.tasks import Task


def still_needed(attempt: Attempt, entries: Sequence[Entry]) -> Task[list[Entry]]:
    """Leaves out the parts that an input holds. Those that differ get `shares`, to stay output."""
    by_name = defaultdict(list)
    for entry in entries:
        if entry.kind == FILE and not entry.is_unchanged_input:
            by_name[entry.source].append(entry)
    shared = {name: parts for name, parts in by_name.items() if parts[1:]}
    merged = set()
    if shared and attempt.facts.merged:
        round_ = attempt.nodes.ask({entries[0].node: InputChecksums()}, attempt.for_files())
        for sums in (yield from round_.results(attempt.decided)).values():
            digests = {name: merge_digest(shared[name], sums.get(name, "")) for name in shared}
            merged = {name for name in shared if digests[name] in attempt.facts.merged}
    unlike = {name for name, parts in shared.items() if len({p.sha256 for p in parts}) > 1}
    return [
        entry._replace(shares=entry.source)
        if entry.source in unlike and not entry.is_unchanged_input
        else entry
        for entry in entries
        if entry.source not in merged
    ]
