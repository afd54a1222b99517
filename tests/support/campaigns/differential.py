"""One seed is one program, run by a bare mpirun and as a job, and a comparison of the results.

The bare run is made in a copy of the job's directory. A job that is vacated or held is compared
with a bare run that was not disturbed. One that is removed must have replaced nothing, and after
`recover` it is compared with a bare run that ends at the same point.
"""

import shutil
import subprocess
import time
from functools import cache, partial

from support import wait_until
from support.campaigns.differential_check import (
    RECORDS,
    Comparison,
    lost_bytes,
    read_tree,
    visible,
)
from support.campaigns.differential_draw import Draw
from support.jobs import events
from support.jobs.common import FAST

POOL = {"slots": 1, "cpus": 2}


class Case:
    def __init__(self, seed):
        self.draw = draw = Draw(seed)
        self.title = (
            f"seed {seed}: {draw.fault}, {draw.nodes} nodes of {draw.per_node}, "
            + ("a submit file" if draw.plain else "submit")
            + ", twice" * (draw.rounds > 1)
        )
        self.listed = set()  # the differences that were met, and that the docs list
        self._has_worked = False
        self.evidence = [f"  {story}" for story in draw.stories]

    def run(self, pool):
        """Returns each difference that is not both listed and reported, as `KIND: DETAILS`."""
        self._pool, self._program = pool, FAST.build("tests/support/programs/scripted.c")
        self.job_dir = pool.workdir()
        self.draw.populate(self.job_dir)
        for round_ in range(self.draw.rounds):
            if broken := self._round(round_):
                return [f"{text} (run {round_ + 1})" for text in broken]
        return []

    def _round(self, round_):
        draw, job_dir = self.draw, self.job_dir
        self._fault, self._round_number = draw.fault_in(round_), round_
        self._plan = self._pool.shared_dir() / "plan"
        self._plan.write_text(draw.plan(round_))
        edited = [s.path for s in draw.stories if s.edited and (job_dir / s.path).is_file()]
        self._edits = {path: draw.records(1) for path in edited if self._fault == "edit"}
        inputs, start = draw.inputs(job_dir, round_), read_tree(job_dir)
        edited_copy = self._copy()
        self._edit(edited_copy, self._edits)
        before, only_inputs = read_tree(edited_copy), self._copy(inputs)
        seen = read_tree(only_inputs).keys() - self._edits.keys()
        bare = self._bare(self._copy(), self._edits)

        job, gate = self._submit(inputs)
        self._disturb(job, gate)
        result = job.wait()
        attempts = sorted((job_dir / RECORDS / job.id).glob("attempt-*.stderr"))
        continued = attempts[:-1] if "continuing from checkpoint" in result.stderr else []
        said, broken = "".join(path.read_text() for path in continued) + result.stderr, []
        if self._fault == "checkpoint" and not continued:
            broken.append(f"no checkpoint was used: {attempts[0].read_text()}")
        failed = result.exit_code == 125
        if self._fault == "removal":
            said, failed, broken = self._recover(job, before)
        elif result.exit_code not in (0, 125):
            broken.append(f"exit code: {result.exit_code}")
        self.evidence += [f"-- run {round_ + 1} of {self._plan}, sent {inputs}:", said]

        ours = read_tree(job_dir)
        blind = cache(partial(self._bare, only_inputs, {}))
        sides = before, bare, self._without_streams(ours), blind, before.keys() - seen
        comparison = Comparison(draw, *sides, said, failed, self._fault, self._has_worked)
        self._has_worked = not (failed or self._fault == "removal" or comparison.split_a_clash())
        listed, others = comparison.run()
        self.listed |= listed
        return broken + lost_bytes(start, bare, ours, comparison.unsaved_file_starts_again) + others

    def _copy(self, inputs=None):
        """Copy the job's directory, or only its inputs as HTCondor sends them, links followed."""
        copy = self._pool.workdir()
        if inputs is None:
            ignore = shutil.ignore_patterns(RECORDS, "scripted-*")
            shutil.copytree(self.job_dir, copy, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        for path in inputs or ():
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            send = shutil.copytree if (self.job_dir / path).is_dir() else shutil.copy2
            send(self.job_dir / path, copy / path)
        return copy

    def _without_streams(self, tree):
        """`submit` writes the job's stdout, stderr and log into its directory."""
        return {path: it for path, it in visible(tree).items() if not path.startswith("scripted-")}

    def _paused(self, gate):
        return len(list(gate.glob("paused.*"))) == self.draw.ranks

    def _edit(self, folder, edits):
        for path, data in edits.items():
            if (folder / path).is_file():
                with (folder / path).open("ab") as file:
                    file.write(data)

    def _bare(self, folder, edits):
        gate = self._pool.shared_dir()
        words = FAST.prefix / "bin/mpirun", "-n", self.draw.ranks, self._program, self._plan, gate
        command = self._pool.command("ap", *words, user="submitter", cwd=folder)
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as mpirun:
            try:
                wait_until(lambda: self._paused(gate), what="the bare run to pause")
                self._edit(folder, edits)
            finally:
                (gate / ("quit" if self._fault == "removal" else "go")).touch()
        assert mpirun.returncode == 0
        tree = read_tree(folder)
        shutil.rmtree(folder)
        return tree

    def _submit(self, inputs):
        pool, draw, gate = self._pool, self.draw, self._pool.shared_dir()
        command, options = [self._program, self._plan, gate], ["--ranks-per-node", draw.per_node]
        if self._fault == "checkpoint":
            saved = [f"{story.stem}.*" for story in draw.stories if story.saved]
            options += [
                f"--checkpoint={glob}" for glob in (f"state-{self._round_number}.*", *saved)
            ]
        if draw.plain:
            apart = pool.workdir()
            pool.as_user("true", cwd=self.job_dir)  # which makes the files the user's
            lines = {name: apart / f"{name}.$(Node)" for name in ("output", "error")}
            lines.update(initialdir=self.job_dir, log=apart / "log", transfer_input_files=inputs)
            lines.update(executable=apart / "wrapper", preserve_relative_paths="true")
            pool.cli("wrapper", "--mpi-prefix", FAST.prefix, *options, "-o", "wrapper", cwd=apart)
            return pool.submit(apart, command, nodes=draw.nodes, cpus=draw.per_node, **lines), gate
        options += [
            "-N",
            draw.nodes,
            "--mpi-prefix",
            FAST.prefix,
            *(f"--input={i}" for i in inputs),
        ]
        done = pool.cli("submit", *options, *command, cwd=self.job_dir)
        return pool.job(done.stdout.strip(), self.job_dir), gate

    def _disturb(self, job, gate):
        if self._fault != "none":
            job.wait_until(lambda: self._paused(gate), 120, "the ranks to pause")
        if self._fault == "checkpoint":  # or it would be refused, for files that have just changed
            newest = max(path.stat().st_mtime for path in gate.iterdir())
            wait_until(lambda: time.time() > newest + 1, what="files that are at rest")
        self._edit(self.job_dir, self._edits)
        if self._fault == "removal":
            job.remove()
            job.wait_for_event(events.ABORTED)
            wait_until(lambda: not job.processes(), what="the nodes to leave")
        elif self._fault == "hold":
            job.hold()
            job.release()
        elif self._fault in ("vacate", "checkpoint"):
            job.vacate()
            job.wait_until(lambda: job.starts > 1, 120, "the restart")
        (gate / "go").touch()

    def _recover(self, job, before):
        """Returns what was said, whether it says that it failed, and what is wrong so far."""

        def ask(command):
            return self._pool.cli(command, job.id, cwd=self.job_dir, check=False)

        now = self._without_streams(read_tree(self.job_dir))
        changed = [path for path, item in before.items() if now.get(path) != item]
        broken = [f"an unfinished attempt changed a file: {path}" for path in changed]
        answers = logs, why, recovery = ask("logs"), ask("why"), ask("recover")
        said = "\n".join(answer.stdout + answer.stderr for answer in answers)
        if recovery.stdout and "condor-mpi recover" not in why.stdout:
            broken.append(f"why is silent about waiting files: {recovery.stdout.split()}")
        return said, bool(recovery.returncode or "--shared-fs" in logs.stderr), broken
