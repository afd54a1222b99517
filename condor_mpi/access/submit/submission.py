"""Work out a job from its command and its request, and then write its files or queue it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from condor_mpi.access.companion import starting as companion
from condor_mpi.access.errors import ScheddError
from condor_mpi.access.groups import choice
from condor_mpi.access.htcondor import condor_submit, fit, slots
from condor_mpi.access.htcondor.schedd import value
from condor_mpi.access.htcondor.site_options import site_options
from condor_mpi.access.job import Job, StrPath
from condor_mpi.access.submit import carried_mpi, job_size, sbatch, submit_lines
from condor_mpi.access.submit.job_files import FOLDER, Content, JobFiles, make_shared_folder
from condor_mpi.access.submit.job_inputs import Inputs, require_command, script_of
from condor_mpi.access.submit.job_kind import Container, JobKind
from condor_mpi.access.submit.request import Request, check_types, run_options
from condor_mpi.access.submit.stdin import OWN, Stdin
from condor_mpi.access.submit_file import submit_text
from condor_mpi.batch.htcondor.job_attributes import DIRECTIVES, UMASK
from condor_mpi.batch.site import USUAL_UMASK
from condor_mpi.generator import bundle, privacy
from condor_mpi.model.commands.job_script import JobScript
from condor_mpi.model.commands.parts import Part, for_all, join_parts, split_parts
from condor_mpi.model.errors import CondorMpiError, Problem, UsageError
from condor_mpi.model.launch.layout import plan_layout
from condor_mpi.model.launch.limits import SMALL_CORE, UNLIMITED
from condor_mpi.model.options import RunOptions, check_complete, resolve, split_command
from condor_mpi.model.values import duration_in_words, shown
from condor_mpi.model.version import VERSION
from condor_mpi.node.prepare.reading import Reader
from condor_mpi.process import procfs
from condor_mpi.process.program import refuse_launcher

if TYPE_CHECKING:
    from typing_extensions import Unpack


class NeverFitsError(UsageError):
    """The pool has no slots on which this job could ever run."""


class Submission:
    """A job that has been worked out and checked, but not yet written or queued."""

    _is_deferred = False  # if the job is worked out again later, its program need not exist yet
    _is_task = False  # whether the job is a task of an array

    def __init__(self, command: Sequence[StrPath], **request: Unpack[Request]) -> None:
        check_types(command, request)
        self.directory = Path(request.get("directory") or ".").resolve()
        if not self.directory.is_dir():
            raise UsageError(f"there is no directory {shown(str(self.directory))}.")
        submit_text.quote_value("the directory", f"{self.directory}/", "submit from another")
        words = [os.fspath(word) for word in command]
        if not words or not words[0]:
            raise UsageError("no program was given.", next_step="name it after the options.")
        self._given = resolve(split_command([*site_options(), *request.get("options", ())])[0])
        script, notes = self._driver_script(words), list[str]()
        self.has_directives = bool(script and "#SBATCH" in script.text)
        if script and self.has_directives:
            request, notes = sbatch.with_directives(request, script, self._is_task)
        self._request = request
        self._name_streams(words)
        self.attributes: dict[str, str] = {}  # more attributes for the job's ad, as expressions

        self._words, self._mpi = run_options(request, self.directory)
        options = resolve(split_command(self._words)[0])
        check_complete(options)
        if options.mpmd:
            raise UsageError(
                "--mpmd is for a submit file with several `queue` statements.",
                next_step="write `-n 1 ./a : -n 3 ./b`.",
            )
        parts = split_parts(options, words)
        for part in parts:
            refuse_launcher(part.argv[0], options)
        self._for_parts = options
        self.options = options = for_all(options, parts)
        self._take_inputs(parts, script, Inputs(self.directory))
        self._take_stdin()
        self.notes += notes
        self.limits = _limits_in_words(self._words, options)

        chosen = choice.choose(request.get("group"))
        pool = chosen.slots
        self.nodes, self.cpus = job_size.nodes_and_cpus(
            request.get("nodes"), request.get("cpus"), options, pool
        )
        image = request.get("container")
        container = None if image is None else Container(os.fspath(image), self.directory)
        self._kind = JobKind(chosen, self.nodes, container, options, self._own)
        self.is_group, self.kind = self._kind.is_group, self._kind.description
        self.sent_image = container.sent if container else ""
        self.input_bytes += container.size if container else 0
        layout = plan_layout([self.cpus] * self.nodes, options)
        self.ranks_per_node, self.threads_per_rank = list(layout.counts), layout.threads
        self.layout = layout.describe()
        if options.script or script:
            self.layout = f"a script on node 0, whose mpirun can start {self.layout}"
        elif options.per_node:
            self.layout = self.layout.replace("ranks", "copies").replace("rank", "copy")
        memory = job_size.parse_size("--memory", request.get("memory"))
        self.memory_mib = memory or job_size.default_memory(self.cpus, pool)
        self._disk_mib = job_size.parse_size("--disk", request.get("disk"))
        self._wrapper = bundle.make_wrapper(self._words, request.get("python"))
        # In a shared directory the job runs this very file, perhaps under another account.
        self._public = bool(request.get("shared_fs")) and not privacy.secrets(
            (), self._words, self.directory / "wrapper"
        )
        stdin_is_public = bool(request.get("shared_fs") and self._stdin and self._stdin.is_public)
        self._files = JobFiles(self.directory, self._public, stdin_is_public)
        self._text("wrapper", "mpi.tar", "stdin")  # refuses early what a submit file cannot hold

    def _name_streams(self, words: Sequence[str], folder: str = "") -> None:
        """Choose the job's name and its output, error and log files, which go in `folder`.

        This also reads the user's own submit lines, as they may name those files.
        """
        self.name = self._request.get("name") or _default_name(words)
        self._stem = re.sub(r"[^\w.+-]+", "_", self.name).strip("._-")[:80] or "job"
        start, endings = os.path.join(folder, self._stem), {"output": "out", "error": "err"}
        self._streams = {k: f"{start}-$(Cluster).{endings.get(k, k)}" for k in (*endings, "log")}
        self._own = submit_lines.own_lines(self._request.get("append", ()))
        for key in self._streams.keys() & self._own.keys():
            path = os.path.join(folder, self._own[key].value)
            self._own.update(submit_lines.own_lines([f"{key} = {path}"] * bool(folder)))

    def _driver_script(self, words: Sequence[str]) -> JobScript | None:
        """The job's script if it is a driver, which runs once. Node 0 uses the same test."""
        options = self._given
        script = Reader(str(self.directory), "").job_script(options, words)
        if not script or options.script is False or not (options.script or script.is_driver()):
            return None
        if re.match(r"#!.*\r\n", script.text):
            raise UsageError(
                f"{script.name} has Windows line ends (CRLF), which a shell cannot run.",
                next_step="convert it with dos2unix. Nothing was queued.",
            )
        return script

    def _take_stdin(self) -> None:
        path = self._request.get("stdin")
        if path and "input" in self._own:
            raise UsageError("--stdin and an appended `input` exclude each other; drop one.")
        if path and os.fspath(path) != OWN:
            path = self.directory / path
        self._stdin = Stdin(os.fspath(path)) if path else None
        self.stdin_bytes = self._stdin.size if self._stdin else None

    def _take_inputs(self, parts: list[Part], script: JobScript | None, inputs: Inputs) -> None:
        may_appear = bool(self.options.setup) or self._is_deferred
        for name in self._request.get("inputs", ()):
            inputs.add(os.fspath(name), bool(self._request.get("inputs_may_appear")))
        if not self._request.get("shared_fs"):
            parts = [part._replace(argv=inputs.localise(part.argv, may_appear)) for part in parts]
            if script:
                inputs.add_named_in(script)
        elif inputs.sources:
            raise UsageError("with --shared-fs nothing is sent; drop --input.")
        elif not may_appear:
            for part in parts:
                require_command(self.directory, part.argv, is_on_the_nodes=os.path.isabs)
        self.command = join_parts(parts)
        self.inputs, self.notes = inputs.sources, inputs.notes
        self._attributes, self._checked = dict(inputs.attributes), inputs.checked
        self._expects_inputs = bool(inputs.expected)
        if script:
            self._attributes[DIRECTIVES] = "true"
        if (umask := procfs.umask()) != USUAL_UMASK:
            self._attributes[UMASK] = str(umask)
        self.input_bytes = inputs.size + (self._mpi.size if self._mpi else 0)

    def _text(self, wrapper: str, archive: str, stdin: str, inbox: Path | None = None) -> str:
        """The submit file. `archive` is the carried MPI, and `inbox` is the companion's."""
        request, own, kind = self._request, dict(self._own), self._kind
        wanted = [request.get("requirements"), submit_lines.take(own, "requirements")]
        clauses = [" ".join(clause.splitlines()) for clause in wanted if clause]
        for clause in clauses:
            if clause.rstrip().endswith("\\"):
                raise UsageError(f"--requirements {shown(clause)}: it ends in a backslash.")
        clauses += kind.requirements
        sources = [*self.inputs, *([archive] if self._mpi else [])]
        separator = ["--"] if self.command[0].startswith("-") else []
        job = {
            **kind.universe,
            "batch_name": submit_text.quote_value("--name", self.name, "choose another"),
            "executable": wrapper,
            "arguments": submit_text.quote_arguments([*separator, *self.command]),
        }
        sizes = {
            "request_cpus": str(self.cpus),
            "request_memory": job_size.write_size(self.memory_mib),
            "request_disk": job_size.write_size(self._disk_mib) if self._disk_mib else "",
            "coresize": str(UNLIMITED if self.options.core_files else SMALL_CORE),
            "request_gpus": str(request.get("gpus") or ""),
            "requirements": " && ".join(f"({clause})" for clause in clauses),
        }
        attributes = {
            **self._attributes,
            **self.attributes,
            **(companion.attribute(inbox) if inbox else {}),
        }
        files = {
            "should_transfer_files": "NO" if request.get("shared_fs") else "YES",
            "transfer_input_files": submit_text.quote_files(sources),
            "input": stdin if self._stdin else "",
            "skip_filechecks": "true" * self._expects_inputs,
            "preserve_relative_paths": "true" if sources else "",
            **{f"MY.{name}": text for name, text in attributes.items()},
        }
        streams = kind.streams(self._streams, own, bool(request.get("shared_fs")))
        sections = [
            (f"Written by condor-mpi {VERSION}. The wrapper's --help shows its options.", job),
            (f"For each node. The layout: {self.layout}.", sizes),
            ("All new files and folders end up in this directory, from every node.", files),
            ("Node 0 collects what all ranks print.", streams),
            kind.policy,
        ]  # fmt: skip
        appended = "".join(f"{one.spelled} = {one.value}\n" for one in own.values())
        return "\n".join(filter(None, (submit_text.render(sections), appended, kind.queue)))

    def write(self, force: bool = False) -> Path:
        """Write NAME.sub, NAME.wrapper and any carried MPI or stdin, and return the first.

        Without `force`, no file that holds something else is replaced.
        """
        wrapper, archive = f"{self._stem}.wrapper", self._stem + carried_mpi.SUFFIX
        text = self._text(wrapper, archive, stdin := f"{self._stem}.stdin")
        contents: dict[str, Content] = {
            f"{self._stem}.sub": os.fsencode(text),
            wrapper: self._wrapper,
        }
        if self._mpi:
            contents[archive] = self._mpi.pack
        if self._stdin:
            contents[stdin] = self._stdin.write_to
        for name, content in contents.items():
            if not force and self._files.holds_other(name, content):
                raise UsageError(
                    f"{name} exists already.", next_step="choose another --name, or add --force."
                )
        for name, content in contents.items():
            self._files.save(name, content)
        with suppress(ScheddError):  # the files may be meant for another machine
            if misfit := self._misfit(text):
                self.notes.append(f"this job could not run here: {misfit}")
        return self.directory / f"{self._stem}.sub"

    def _stored_text(self, inbox: Path | None) -> str:
        """Store the wrapper, MPI and stdin for all jobs to share, and return the submit file."""
        make_shared_folder(self.directory, FOLDER)
        store, mpi, given = self._files.store, self._mpi, self._stdin
        wrapper = store(self._wrapper, ".public" * self._public + ".wrapper", self._wrapper)
        archive = store(mpi.digest.encode(), carried_mpi.SUFFIX, mpi.pack) if mpi else ""
        stdin = store(given.digest, ".stdin", given.write_to) if given else ""
        # With preserve_relative_paths, HTCondor finds its `input` only by a whole path.
        whole = submit_text.quote_value("the directory", str(self.directory / stdin))
        return self._text(wrapper, archive, whole, inbox)

    def _check_fit(self, text: str, force: bool) -> None:
        if misfit := self._misfit(text, ask_pool=not force):
            raise NeverFitsError(
                f"this job can never run here: {misfit.text}\n"
                f"Its layout would be {self.layout}. Nothing was queued; --force queues it.",
                next_step=misfit.next_step,
            )

    def queue(self, force: bool = False) -> Job:
        """Queue the job. Without `force`, raises `NeverFitsError` if it could never run here."""
        text = self._stored_text(inbox := companion.inbox())
        self._check_fit(text, force)
        cluster = companion.queue_job(text, self.directory, inbox, self.nodes, self.is_group)
        with suppress(OSError):  # the job is queued, and this copy is only for people to read
            self._files.save(f"{FOLDER}/{cluster}.sub", os.fsencode(text))
        try:
            return Job(cluster)
        except CondorMpiError as error:
            raise ScheddError(
                f"job {cluster}.0 was queued, but then {error.message}", next_step=error.next_step
            ) from error

    def _misfit(self, text: str, ask_pool: bool = True) -> Problem | None:
        """Have condor_submit check the file, and return why no slots fit the job, if none do."""
        ad, warnings = condor_submit.preview(text, self.directory)
        self.notes += [f"condor_submit says: {warnings}"] if warnings else []
        for key, attribute in (("output", "Out"), ("error", "Err"), ("log", "UserLog")):
            folder = (self.directory / value(ad, attribute, key)).parent
            if key in self._own and not folder.is_dir():
                raise UsageError(
                    f"there is no folder {folder}.", next_step="make it; HTCondor does not."
                )
        misfit = fit.explain_fit(ad, value(slots.schedd_ad(), "Name")) if ask_pool else None
        return choice.with_way_out(misfit, ad) if misfit and self._kind.is_parallel else misfit


def stream_file(plan: Submission, name: str, job: str) -> str:
    """The file that will hold the job's `output` or `error`."""
    pattern = plan._own[name].value if name in plan._own else plan._streams[name]
    pattern = re.sub(r"(?i)\$\((node|process|procid)\)", "0", pattern)
    return re.sub(r"(?i)\$\(cluster(id)?\)", job.partition(".")[0], pattern)


def _limits_in_words(words: Sequence[str], options: RunOptions) -> list[str]:
    """Spell out --time-limit, and each time that was given as a bare number.

    We read a bare number as seconds and Slurm as minutes, so the user may have meant another time.
    """
    limits = []
    for option, text in {one.option.name: one for one in split_command(words)[0]}.values():
        if option.value == "TIME" and (seconds := getattr(options, option.field)):
            bare = str(text).strip().isdecimal()
            hint = f" (for minutes, as in Slurm, write {str(text).strip()}m)" * bare
            if bare or option.name == "--time-limit":
                limits.append(f"{option.name} is {duration_in_words(seconds)}{hint}")
    return limits


def _default_name(command: Sequence[str]) -> str:
    """Name the job after its program, or after the script in `python3 -u train.py`."""
    return re.sub(r"[^\w.+-]+", "_", Path(script_of(command) or command[0]).stem) or "job"
