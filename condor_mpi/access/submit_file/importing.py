"""Convert a submit file for `openmpiscript` or `mp2script` into one for our wrapper.

No line is lost: one that must change stays as a comment above its replacement.
"""

from __future__ import annotations

import os
import re
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from condor_mpi.access.submit_file import import_arguments, one_queue, restarts, submit_text
from condor_mpi.access.submit_file.import_traps import SLURM_WORDS, TRAPS
from condor_mpi.access.submit_file.syntax import QUEUE, Statement, expand, statements
from condor_mpi.model.ads import split_list
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.model.options import split_command
from condor_mpi.model.values import shown, some
from condor_mpi.model.version import MADE_BY

WRAPPER = "mpi-wrapper"
_KNOWN_NAME = r"(?i)openmpiscript|mp[12]script|mpich\w*script"
_KNOWN_TEXT = r"(?s)_CONDOR_PROCNO.*\bmpi(run|exec)\b"
_LAYOUT = {"--ranks", "--ranks-per-node", "--threads-per-rank", "--per-node"}


class Note(NamedTuple):
    line: int | None  # in the old file; None for one that is added
    changed: bool
    text: str


class Converted(NamedTuple):
    text: str
    notes: list[Note]


def convert(text: str, source: str, wrapper: str = WRAPPER, replace: bool = False) -> Converted:
    """Convert the submit file `text`, which was read from the path `source`.

    With `replace`, the executable is replaced even if it does not look like an old script.
    """
    if "\0" in text:
        raise UsageError(
            f"{shown(source)} holds NUL bytes, so it is UTF-16 or not text.",
            next_step="save it as UTF-8.",
        )
    return _Conversion(text, source, wrapper, replace).result()


class _Conversion:
    """Collects notes and replacements by line number, and then writes the new file from them."""

    def __init__(self, text: str, source: str, wrapper: str, replace: bool) -> None:
        self._text, self._source, self._wrapper, self._replace = text, source, wrapper, replace
        self._all = list(statements(text))
        self._macros = {one.key: one.value for one in self._all if one.spelled}
        self._queues = self._with(QUEUE)
        self._notes: dict[int | None, list[str]] = defaultdict(list)
        self._changes: dict[int, str] = {}
        self._added: list[tuple[str, dict[str, str]]] = []
        if not self._macros.keys() & {"universe", "executable", "arguments", "machine_count"}:
            raise UsageError(
                f"{shown(source)} is not a submit file: it has no `universe`, `executable` or "
                "`arguments`.",
                next_step="`condor-mpi template basic` prints one to start from.",
            )

    def _with(self, key: str) -> list[Statement]:
        return [one for one in self._all if one.key == key]

    def _initialdir(self) -> tuple[str, str]:
        """As the file has it, and as a path from here."""
        start = expand(self._macros.get("initialdir", ""), self._macros)
        return start, os.path.join(os.path.dirname(self._source), start)

    def _value(self, one: Statement) -> str:
        return expand(one.value, self._macros)

    def _note(self, one: Statement, text: str, replacement: str | None = None) -> None:
        self._notes[one.number].append(text)
        if replacement is not None:
            self._changes[one.number] = replacement

    def _refusal(self, one: Statement, text: str, next_step: str) -> UsageError:
        where = f"{shown(self._source)}, line {one.number}: {one.lines[0].strip()}"
        return UsageError(f"{where}\n{text}", next_step=next_step)

    def result(self) -> Converted:
        script = self._executable()
        self._traps()
        for one in self._with("arguments"):
            self._arguments(one, script)
        self._repeats()
        self._omissions()
        converted = self._assemble()
        if not self._queues[1:]:
            return converted
        if joined := one_queue.with_one_queue(converted.text):
            note = Note(self._queues[-1].number, True, one_queue.NOTE)
            return Converted(joined, [*converted.notes, note])
        self._note(self._queues[1], one_queue.BY_HAND)
        return self._assemble()

    def _executable(self) -> tuple[str, str] | None:
        """Replace the executable with the wrapper. Return the old script's name and text.

        The text is as much as can be read. None means that there is no old script to replace.
        """
        name = submit_text.quote_value("--wrapper", self._wrapper)
        script = None
        for one in self._with("executable"):
            path = self._value(one)
            text = import_arguments.read(os.path.join(os.path.dirname(self._source), path))
            if one.value == name or MADE_BY in text[:200]:
                continue
            known = re.search(_KNOWN_NAME, os.path.basename(path)) or re.search(_KNOWN_TEXT, text)
            if not known and not self._replace and "$(" not in path:
                raise self._refusal(
                    one,
                    "This is not a copy of openmpiscript or mp2script, as far as can be seen.",
                    "if it is one, add --replace. If it is your own program, put it first "
                    "in `arguments` and in `transfer_input_files`, then add --replace.",
                )
            script = os.path.basename(path), text
            self._note(one, "the wrapper takes the script's place.", f"executable = {name}")
            if own := re.findall(r"(?m)^\s*((?:module|source|conda|spack) .*\S)", text):
                self._note(one, f"put the script's `{some(own, 3)}` in a file for --setup FILE.")
            if found := re.search(r"(?m)^(?:export )?MPDIR=\"?(/[^\s\"]+?)(/bin)?\"?\s*$", text):
                self._note(one, f"the script's MPI needs the wrapper's --mpi-prefix {found[1]}")
        if not self._with("executable"):
            note = "there was no executable; do not name the old script with -append any more."
            self._added.append((note, {"executable": name}))
        return script

    def _traps(self) -> None:
        used = set(re.findall(r"\$\w*\(([\w.]+)", self._text.lower()))
        for one in self._all:
            for trap in (*TRAPS, *(() if one.key in used else SLURM_WORDS)):
                if not one.key or not trap.catches(one.key, self._value(one)):
                    continue
                if trap.way_out:
                    raise self._refusal(one, trap.note[0].upper() + trap.note[1:], trap.way_out)
                line = trap.replacement and trap.replacement.format(value=one.value)
                self._note(one, trap.note, line)
            if one.key and re.search("[\u00a0\u2013\u2018\u2019\u201c\u201d]", "".join(one.lines)):
                self._note(one, "retype this line: it has a word processor's blank, dash or quote.")
            if one.key in ("output", "error", "log"):
                self._folder(one)
            elif one.key in ("transfer_input_files", "transfer_input_file"):
                self._records(one)
            elif re.match(r"\s*#(SBATCH|PBS)\b", one.lines[0]):
                self._note(one, "to HTCondor this is only a comment.")
            elif not one.key and re.match(r"(?i)\s*include\b", one.lines[0]):
                self._note(one, "what this includes was not converted.")
            elif not one.key and not re.match(
                r"(?i)\s*(#|$|(if|elif|else|endif|use|error|warning)\b)", one.lines[0]
            ):
                raise self._refusal(
                    one, "HTCondor cannot read this line.", "write it as `key = value`."
                )

    def _folder(self, one: Statement) -> None:
        """Add a note if the folder of an output, error or log file does not exist."""
        folder = os.path.dirname(self._value(one))
        start, directory = self._initialdir()
        path = os.path.join(directory, folder)
        if folder and "$" not in start + folder and not os.path.isdir(path):
            self._note(one, f"make the folder {folder} first; HTCondor does not.")

    def _records(self, one: Statement) -> None:
        """Add a note for each input that would send run records along.

        The job's directory counts even if it has none yet, because this job will make one.
        """
        start, from_here = self._initialdir()
        directory = Path(os.path.realpath(from_here))
        for name in split_list(self._value(one)):
            path = Path(os.path.realpath(directory / name))
            if (
                RECORDS in Path(name).parts
                or (path in (directory, *directory.parents) and "$" not in start + name)
                or any(RECORDS in folders for _, folders, _ in os.walk(path))
            ):
                self._note(
                    one,
                    f"{shown(name)} takes {RECORDS}/ along, with the records of all jobs there. "
                    "Name what the job needs in its place.",
                )

    def _arguments(self, one: Statement, script: tuple[str, str] | None) -> None:
        value = self._value(one)
        # This rough split finds the options and the program. The new line is not built from it.
        words = [word.strip("'") for word in value.strip('"').split()]
        try:
            given, command = split_command(words)
        except UsageError as error:
            raise self._refusal(
                one,
                f"These options were the old script's, and {error}",
                "remove them, or replace them with run options; `condor-mpi wrapper --help` "
                "lists those.",
            ) from None
        if not command:
            raise self._refusal(one, "No program is named.", "name it first in `arguments`.")
        names = {option.name for option, _ in given}
        job = self._old_job(*script or ("", ""))
        if lacking := import_arguments.unsent(job, command[0]):
            self._note(one, lacking)
        if script is None or names & {"--script", *_LAYOUT}:
            return
        try:
            options, note = import_arguments.options_for(job, command)
        except UsageError as error:
            raise self._refusal(one, error.message, error.next_step) from None
        quote = '"' if one.value.startswith('"') else ""
        if options and value.startswith('"') and not quote:
            self._note(one, f"start the arguments with {options}: {note}")
        else:
            line = f"{one.spelled} = {quote}{options} {one.value[len(quote) :]}"
            self._note(one, note, line if options else None)

    def _old_job(self, name: str, text: str) -> import_arguments.OldJob:
        values = {key: expand(value, self._macros) for key, value in self._macros.items()}
        requests = self._with("request_cpus")
        cpus = requests[-1].value if requests else "1"
        several = len(self._queues) > 1 and len({one.value for one in requests}) > 1
        late = bool(requests and self._queues and requests[0].number > self._queues[0].number)
        if several or late or not re.fullmatch(r"\d+|\$\([\w.]+\)", cpus):
            cpus = ""
        elif not values.get("request_cpus", "1").strip("0"):  # HTCondor gives it a CPU all the same
            cpus = "1"
        folder = os.path.join(os.path.dirname(self._source), values.get("initialdir", ""))
        return import_arguments.OldJob(name, text, folder or ".", values, cpus, len(self._queues))

    def _repeats(self) -> None:
        """Add notes for a key that is given twice, and for each queue statement but the first."""
        seen: dict[str, Statement] = {}
        for one in self._all:
            if one.key == QUEUE or re.match(r"(?i)\s*(if|elif|else|endif)\b", one.lines[0]):
                seen = {}
            elif one.key:
                if one.key in seen and f"$({one.spelled})".lower() not in one.value.lower():
                    self._note(seen[one.key], "this has no effect: the key is given again below.")
                seen[one.key] = one
        for one in self._queues[1:]:
            self._note(
                one,
                "all queue statements together make one job, and one MPI world. If their arguments "
                "differ, add --mpmd or submit each by itself.",
            )

    def _omissions(self) -> None:
        """Add what the file lacks, or a note about it. That includes a limit on restarts."""
        if "universe" not in self._macros:
            self._added.append(("there was no universe.", {"universe": "parallel"}))
        for key, note in (
            ("arguments", "there are no `arguments`; name the program there."),
            ("machine_count", "there is no machine_count; give the number of nodes."),
            ("request_memory", "there is no request_memory, so a node may get only 128 MiB."),
        ):
            if key not in self._macros:
                self._added.append((note, {}))
        holds = self._with("periodic_hold")
        note = "HTCondor restarts a parallel job for ever after some errors; this holds it instead."
        for one in holds:
            if "numshadowstarts" not in one.value.lower():
                policy = restarts.restart_policy(restarts.STARTS, one.value)
                self._note(one, note, f"periodic_hold = {policy['periodic_hold']}")
        if not holds:
            policy = restarts.restart_policy(restarts.STARTS)
            self._added.append((note, {k: v for k, v in policy.items() if k not in self._macros}))

    def _assemble(self) -> Converted:
        lines: list[str] = []
        notes: list[Note] = []

        def note(number: int | None, changed: bool, text: str) -> None:
            comment = textwrap.wrap(
                text, 100, initial_indent="# condor-mpi: ", subsequent_indent="#   ",
                break_on_hyphens=False, break_long_words=False,
            )  # fmt: skip
            if changed or "\n".join(comment) not in self._text:  # else it was imported before
                lines.extend(comment)
                notes.append(Note(number, changed, text))

        def add() -> None:
            for text, new in self._added:
                note(None, bool(new), text)
                lines.extend(f"{key} = {value}" for key, value in new.items())

        for one in self._all:
            if self._queues and one is self._queues[0]:
                add()
            replacement = self._changes.get(one.number)
            for text in self._notes[one.number]:
                note(one.number, replacement is not None, text)
            if replacement is None:
                lines.extend(one.lines)
            else:
                lines.extend(f"# was: {line}" for line in one.lines)
                lines.extend(filter(None, [replacement]))
        if not self._queues:
            lines.append("")  # the last line may end in a backslash
            add()
            note(None, True, "there was no queue statement.")
            lines.append(QUEUE)
        return Converted("".join(f"{line}\n" for line in lines), notes)
