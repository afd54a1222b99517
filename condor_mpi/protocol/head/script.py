"""What a --script program can ask for: an MPI launch, and copies of files between nodes."""

from __future__ import annotations

import posixpath
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from condor_mpi.model.commands.mpirun_line import MpirunLine
from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.model.files import globs, naming
from condor_mpi.model.files.entries import by_node
from condor_mpi.model.files.manifest import Entry, OutputRules
from condor_mpi.model.layout import Layout, plan_layout
from condor_mpi.model.outcome import Outcome
from condor_mpi.model.values import shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.files.transfers import transfer
from condor_mpi.protocol.head.launch import Launch, Plan
from condor_mpi.protocol.head.phases.running import Running
from condor_mpi.protocol.messages import Program
from condor_mpi.protocol.tasks import Task

_STOPPED = 128 + signal.SIGTERM


class Script:
    def __init__(self, attempt: Attempt, running: Running) -> None:
        self._attempt, self._nodes, self._running = attempt, attempt.nodes, running
        self._copies = 0

    def add_launch(self, line: MpirunLine, exported: Mapping[str, str], cwd: str) -> Launch:
        """`exported` are the variables that the script has set or changed."""
        if self._attempt.outcome:
            raise CondorMpiError("the job is ending, so nothing more is started.", _STOPPED)
        layout = self._layout(line)
        programs = []
        for segment in line.segments:
            environment = {**exported, **line.environment, **segment.environment}
            if "OMP_NUM_THREADS" in environment:
                environment.setdefault("OMP_THREAD_LIMIT", environment["OMP_NUM_THREADS"])
            folder = posixpath.join(cwd, segment.folder)
            programs.append(
                Program(segment.argv, segment.ranks or layout.size, environment, folder)
            )
        origin = self._nodes.members[0].workdir
        return self._running.add_launch(
            Plan(layout, programs, self._running.mpi, line.passed, origin)
        )

    def _layout(self, line: MpirunLine) -> Layout:
        """The job's own layout, unless the line asks for another."""
        job, ranks = self._attempt.options, sum(segment.ranks or 0 for segment in line.segments)
        cpus = [member.cpus for _, member in sorted(self._nodes.members.items())]
        if not (ranks or line.per_node or line.threads):
            return plan_layout(cpus, job)
        options = job._replace(
            ranks=ranks or None,
            ranks_per_node=line.per_node,
            threads_per_rank=line.threads or job.threads_per_rank,
            oversubscribe=job.oversubscribe or line.oversubscribe,
        )
        if job.ranks_per_node and not line.per_node:  # only a limit, so that no node is left idle
            most = job.ranks_per_node * (options.threads_per_rank or 1)
            cpus = [min(count, most) for count in cpus]
        return plan_layout(cpus, options)

    def run_launch(self, launch: Launch) -> Task[Outcome | None]:
        """Returns None if the launch was stopped. Either way, none of its ranks is left."""
        attempt = self._attempt
        outcome = yield from launch.run()
        if outcome:
            yield from launch.linger(outcome)
        if attempt.outcome:  # all ranks are being stopped, and the script may be waiting for them
            yield lambda: not launch.running or attempt.ranks_are_gone()
        if launch.number in self._running.launches:
            deadline = attempt.after(attempt.grace + 2 * attempt.options.node_timeout)
            yield from self._running.clear(launch.number, launch.running, deadline)
        return outcome

    def broadcast(self, paths: Sequence[str]) -> Task[None]:
        entries = (yield from self._ask({0: requests.ListToShare(paths, False)}))[0]
        found = {entry.source for entry in entries} | {"."}
        if missing := [shown(path) for path in paths if path not in found]:
            raise UsageError(f"there is no {some(missing)} on node 0.")
        yield from self._copy(0, entries, self._nodes.one_per_directory[1:])

    def gather(self, paths: Sequence[str]) -> Task[list[str]]:
        """Takes what is new since the last copy. Returns warnings."""
        nodes = self._nodes.one_per_directory
        listed = yield from self._ask(dict.fromkeys(nodes, requests.ListToShare(paths, True)))
        entries = [entry for share in listed.values() for entry in share]
        unread = by_node(naming.need_checksums(entries, OutputRules(), {}))
        asked = {n: requests.Checksum([e.source for e in share]) for n, share in unread.items()}
        sums = yield from self._ask(asked)
        entries = [e._replace(sha256=sums.get(e.node, {}).get(e.source, "")) for e in entries]
        named = naming.assign_names(entries, OutputRules(), {})
        for node, share in by_node(named.entries).items():
            if node:
                yield from self._copy(node, share, [0])
        yield from self._ask(
            {n: requests.NoteShared([e.source for e in listed[n]]) for n in nodes if n}
        )
        rivals = [
            naming.renamed(e.shares, e) for e in named.entries if e.shares not in ("", e.name)
        ]
        return [*named.warnings, *rivals, *(yield from self._unmatched(paths, entries, nodes))]

    def _unmatched(
        self, paths: Sequence[str], new: Sequence[Entry], nodes: Sequence[int]
    ) -> Task[list[str]]:
        """A path that brought nothing may be unchanged, or misspelt."""

        def without(entries: Sequence[Entry]) -> list[str]:
            return [
                p for p in paths if not any(globs.matches(e.source, [f"./{p}"]) for e in entries)
            ]

        if not (paths := without(new)):
            return []
        listed = yield from self._ask(dict.fromkeys(nodes, requests.ListToShare(paths, False)))
        missing = without([entry for share in listed.values() for entry in share])
        return [f"warning: no node has {shown(path)}." for path in missing]

    def _copy(self, source: int, entries: Sequence[Entry], targets: Sequence[int]) -> Task[None]:
        if not targets:
            return
        self._copies += 1
        attempt, holding = self._attempt, f"copy-{self._copies}"
        asked = dict.fromkeys(targets, requests.Download(entries, holding, source))
        moving = transfer(attempt, asked, attempt.for_files(), attempt.ranks_are_gone, False)
        (yield from moving).check(attempt)
        yield from self._ask(dict.fromkeys(targets, requests.MoveIntoPlace(entries, holding)))
        noted = dict.fromkeys(targets, requests.NoteShared([entry.name for entry in entries]))
        yield from self._ask({source: requests.NoteShared([e.source for e in entries]), **noted})

    def _ask(self, asked: Mapping[int, object]) -> Task[dict[int, Any]]:
        return self._nodes.ask(asked, self._attempt.for_files()).results()
