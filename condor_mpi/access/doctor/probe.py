"""Run a short job with one node on each host, to see what the hosts offer.

That job is the *probe*. Each node runs `probe_script.py`, which prints the *facts* of its host.
"""

from __future__ import annotations

import json
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from condor_mpi.access.doctor.checks import OK, PROBLEM, Finding
from condor_mpi.access.doctor.judging import judge, merged
from condor_mpi.access.errors import NoExitCodeError, WaitTimeoutError
from condor_mpi.access.follow.record import problem_in
from condor_mpi.access.groups import lines as group_lines
from condor_mpi.access.htcondor import condor_submit, schedd
from condor_mpi.access.job import Job
from condor_mpi.access.submit_file import submit_text
from condor_mpi.generator.bundle import write_wrapper
from condor_mpi.model.errors import OUR_FAILURE, CondorMpiError
from condor_mpi.model.options import Given, resolve, split_command
from condor_mpi.model.values import format_duration

_TO_LEAVE = 35
_FOR_THE_WRAPPER = {"--setup", "--interface", "--port-range", "--rendezvous-timeout"}
_FOR_THE_SCRIPT = {"--mpi-prefix", "--keep-dir"}
# Run the script with the Python of its parent, the wrapper, which is known to be new enough.
_START = 'exec "$(readlink "/proc/$PPID/exe")" -I probe.py library.zip "$@"'
_FOR_GROUPS = ("start", "probe", "network")


def probe(
    hosts: Sequence[str], words: Sequence[str], python: str | None, timeout: float, as_group: bool
) -> list[Finding]:
    """Probe the hosts, as a parallel job or as a group. `words` are run options."""
    findings = _probe(hosts, words, python, timeout, as_group)
    if not as_group:
        return findings
    bad = [one for one in findings if one.level == PROBLEM and one.check in _FOR_GROUPS]
    if failed := sorted({host for one in bad for host in one.hosts}):
        text = "a group cannot run with these hosts; see the problems above."
        return [*findings, Finding(PROBLEM, "groups", text, hosts=failed)]
    return [*findings, Finding(OK, "groups", "one has run, on these hosts.", hosts=list(hosts))]


def _probe(
    hosts: Sequence[str], words: Sequence[str], python: str | None, timeout: float, as_group: bool
) -> list[Finding]:
    """A host that stops the job from starting is reported, and the rest are tried without it."""
    findings: list[Finding] = []
    left, given = list(hosts), split_command(words)[0]
    while left:
        # Use the current directory, since a site may let jobs write only in some directories.
        with tempfile.TemporaryDirectory(prefix=".condor-mpi-probe-", dir=".") as name:
            folder = Path(name).resolve()
            try:
                code = _run(folder, left, given, python, timeout, as_group)
            except WaitTimeoutError:
                text = f"the probe did not end within {format_duration(timeout)}."
                fix = "if the hosts are busy, give a longer --timeout, or choose some with --host."
                return [*findings, Finding(PROBLEM, "probe", text, fix, left)]
            except NoExitCodeError as error:
                if not (as_group and any(_read(path) for path in folder.glob("err.*"))):
                    failure = Finding(PROBLEM, "probe", error.message, error.next_step, left)
                    return [*findings, failure]
                code = OUR_FAILURE  # a member that cannot start is held
            if code == 0:
                # HTCondor does not number the nodes in the order in which they were queued.
                facts = map(json.loads, _read(folder / "out.0").splitlines())
                seen = dict(sorted((one["host"], one) for one in facts))
                return merged([*findings, *judge(seen, resolve(given))])
            said = [_read(folder / f"err.{node}") for node in range(len(left))]
        named = (re.match(r"(?s)on (?:node \d+ \()?([^\s,)]+)\)?, (.*)", text) for text in said)
        culprits = {found[1]: found[2] for found in named if found and found[1] in left}
        findings += [_not_started(text, [host]) for host, text in culprits.items()]
        if not culprits:
            text = said[0] or f"the probe ended with {code}."
            return merged([*findings, _not_started(text, left)])
        left = [host for host in left if host not in culprits]
    return merged(findings)


def _not_started(stderr: str, hosts: list[str]) -> Finding:
    text, fix = problem_in(stderr.strip())
    return Finding(PROBLEM, "start", text, fix, hosts)


def _read(path: Path) -> str:
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    return re.sub(r"(?m)^condor-mpi: +", "", text)


def _run(
    folder: Path,
    hosts: Sequence[str],
    given: Sequence[Given],
    python: str | None,
    timeout: float,
    as_group: bool,
) -> int:
    """Queue the probe from `folder`, wait for it, and return its exit code."""

    def only(names: set[str]) -> list[str]:
        return [word for one in given if one.option.name in names for word in one.words()]

    defaults = ["--per-node", "--rendezvous-timeout", "60", "--max-restarts", "0"]
    defaults += ["--gather-timeout", f"{timeout + 60:f}"]
    write_wrapper(folder / "wrapper", [*defaults, *only(_FOR_THE_WRAPPER)], python)
    shutil.copyfile(folder / "wrapper", folder / "library.zip")
    shutil.copyfile(Path(__file__).with_name("probe_script.py"), folder / "probe.py")
    command = ["/bin/sh", "-c", _START, "probe", *only(_FOR_THE_SCRIPT)]
    lines = {
        "universe": "parallel",
        "machine_count": "1",
        "batch_name": "condor-mpi-probe",
        "executable": "wrapper",
        "arguments": submit_text.quote_arguments(command),
        "request_memory": "128M",
        "should_transfer_files": "YES",
        "transfer_input_files": "probe.py, library.zip",
        "output": "out.$(Node)",
        "error": "err.$(Node)",
        "log": "log",
        # HTCondor removes the job itself, in case we are killed before we can.
        "periodic_remove": f"time() - QDate > {int(timeout) + 60}",
    }
    wanted = "Machine == $(probed_host)"
    if as_group:
        lines.update(universe="vanilla", machine_count="", Node="$(ProcId)")
        lines.update(group_lines.policy(len(hosts)))
        wanted += f" && {group_lines.AFTER_BACK_OFF}"
    quote = schedd.bindings().classad.quote
    # From 25.14 on, HTCondor refuses a second queue statement.
    items = "".join(f"{quote(host)}\n" for host in hosts)
    queue = f"requirements = {wanted}\nqueue probed_host from (\n{items})\n"
    job = Job(condor_submit.queue(submit_text.render([("", lines)]) + queue, folder))
    try:
        code = job.wait(timeout)
    except BaseException as error:
        with suppress(CondorMpiError):
            job.remove()
            if isinstance(error, NoExitCodeError):
                _await_departure(job)
        raise
    _await_departure(job)
    return code


def _await_departure(job: Job) -> None:
    """Wait for the job to leave the queue. Until then, a group's members write into the folder."""
    deadline, cluster = time.monotonic() + _TO_LEAVE, job.id.partition(".")[0]
    while schedd.queued(f"ClusterId == {cluster}", ["JobStatus"]) and time.monotonic() < deadline:
        time.sleep(0.2)
