"""Explain a job's state in a few lines, with the next step."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.record import Attempt, problem_in, read_from
from condor_mpi.access.follow.removals import BY_HTCONDOR, TOO_SOON, is_still_leaving
from condor_mpi.access.follow.restarts import Restart, restarts_of
from condor_mpi.access.follow.status import Status, current_attempt, held_ad, status_of
from condor_mpi.access.follow.stuck_shadow import MISSED_END, stuck_attempt
from condor_mpi.access.follow.wording import describe
from condor_mpi.access.htcondor.event_log import EventLog, host_of
from condor_mpi.access.htcondor.schedd import value
from condor_mpi.access.why.idle import missing_directory, why_idle
from condor_mpi.access.why.undelivered import with_undelivered
from condor_mpi.model.errors import Problem
from condor_mpi.model.outcome import FAILED, FINISHED, LIMIT, WAITING
from condor_mpi.model.values import format_duration, plural, some

_MORE_MEMORY = "ask for more memory on each node (--memory, or `request_memory`)."
_KEEPS_TRYING = "mend that. The job keeps trying until its --transfer-timeout, and loses nothing."
_OUT_OF_RESOURCES, _OUT_OF_DISK = 34, 104  # a hold's code, and one of its subcodes
_MOST_READ, _MOST_LINES = 1 << 16, 6
_NODE_MARK = "#pArAlLeLnOdE#"  # what $(Node) becomes in an ad
# What to do before releasing a job, by HoldReasonCode.
_BEFORE_RELEASE = {
    1: "",
    3: "change the rule that held it (condor_qedit), then ",
    7: "make the `output` and `error` files writable, then ",
    12: "make room for the output, or mend its path, then ",
    13: "put the input in place, then ",
    14: "make the job's directory accessible, then ",
    15: "",
    _OUT_OF_RESOURCES: "raise RequestMemory (condor_qedit), then ",
}


@dataclass(frozen=True)
class Explanation:
    """Why a job is as it is.

    `reason` is `cannot-run`, `blocked` or `waiting` for an idle job; else `running`, `suspended`,
    `delivering`, `held`, `removed`, `succeeded`, `failed` or `vanished`. `text` is for people.
    """

    job: str
    state: str
    reason: str
    text: str
    next_step: str | None
    restarts: list[Restart]


def explain(info: JobInfo) -> Explanation:
    status, log = status_of(info), EventLog(info.ad)
    restarts = restarts_of(info, log)
    reason, (text, step) = _state(info, status, log)
    cluster = info.get("ClusterId")
    if stuck := stuck_attempt(info):
        misleads = status.state == "idle" or (status.state == "running" and not stuck.number)
        text = f"its {MISSED_END}" if misleads else f"{text}\nIts {MISSED_END}"
        restarts = [one for one in restarts if one.attempt != stuck.number]
        first = f"`condor_rm {cluster}`, then " * (status.state not in ("removing", "removed"))
        step = f"{first}`condor_rm -forcex {cluster}` frees the slots. Delivered files stay."
        step += " Then submit the job again." * (bool(first) and not stuck.number)
    elif is_still_leaving(info) and status.state == "held":
        text += "\nIts nodes are still leaving."
        step = (
            f"wait until they have, as HTCondor removes a job that is released sooner; then {step}"
        )
    elif is_still_leaving(info):
        text = f"{TOO_SOON}, so HTCondor is about to remove it."
        step = f"`condor_hold {cluster}` at once, and release it when they have left."
        restarts = [one for one in restarts if one.time < info.parallel_shadow_began]
    if restarts and not step and reason != "succeeded":
        step = _after(restarts, status)
    if status.state != "running":
        text, step = with_undelivered(info, Problem(text, step))
    return Explanation(info.id, status.state, reason, text, step or None, restarts)


def _after(restarts: list[Restart], status: Status) -> str:
    """The next step to suggest after the job's last restart. May be empty."""
    last = restarts[-1]
    if last.out_of_memory:
        return _MORE_MEMORY
    stuck = last.attempt is None and not status.ended and status.phase in (None, "starting")
    if stuck and last.node is None:
        return f"if it recurs, mend that or `condor-mpi rm {status.job}`; HTCondor keeps trying."
    if last.host:
        return f"if it recurs on {last.host}, tell the administrator."
    return ""


def _state(info: JobInfo, status: Status, log: EventLog) -> tuple[str, Problem]:
    """The `Explanation.reason` for the job's state, and the text and next step for people."""
    last, job = info.last_attempt(), info.id
    if status.state == "idle":
        return why_idle(info)
    if status.state == "held":
        text = f"it is held: {(status.reason or 'no reason was given').rstrip('.')}."
        if gone := missing_directory(info):
            text += f"\nBesides, {gone.text}"
        step = f"{_before_release(info)}`condor_release {job.partition('.')[0]}`."
        return "held", Problem(text, step)
    if status.state in ("removing", "removed"):
        text = f"it was removed{f' {status.reason}' * bool(status.reason)}."
        step = f"`condor-mpi logs {job}` has its output." if last.events else ""
        if (status.reason or "").startswith(BY_HTCONDOR):
            step = (
                f"submit it again; --resume-from {job} goes on from any checkpoint. {step}".strip()
            )
        return "removed", Problem(text, step)
    if status.state == "vanished":
        phase = f" while {last.phase}" if last.events else ""
        return "vanished", Problem(
            f"it was killed or removed{phase}, before it could record its end.",
            f"`condor-mpi logs {job}` has its output up to then.",
        )
    if status.state == "running" and (frozen := info.suspended):
        what = f"{'members' if frozen[1:] else 'member'} {some(frozen)}" if info.group else "it"
        return "suspended", Problem(
            f"HTCondor has suspended {what}, after condor_suspend or by a rule of the host.",
            f"`condor_continue {job.partition('.')[0] if info.group else job}`. If it was the "
            "host's rule, the host continues or evicts the job by itself.",
        )
    if status.state == "running" and (gone := missing_directory(info, status.phase == "starting")):
        return "cannot-run", gone
    if status.state == "running":
        if info.group and info.group.log.ending:
            return "running", Problem(
                "it has ended, and HTCondor is fetching its stdout. After a broken connection that "
                "takes half a minute, and node 0 is then run once more to hand it over."
            )
        attempt = current_attempt(info) or Attempt(0)
        # A full disk that holds up the output may keep the record from saying so. Ask the log too.
        _, logged, trouble = " ".join(log.messages()).rpartition(WAITING)
        if logged and not attempt.all("waiting"):
            return "delivering", Problem(
                f"its output is held up: {trouble.rstrip('.')}.", _KEEPS_TRYING
            )
        return _running(status, attempt)
    if status.exit_code == 0:
        return "succeeded", Problem("it finished with exit code 0.")
    return "failed", _failed(info, status, last, log)


def _before_release(info: JobInfo) -> str:
    """What to do before releasing the held job, as words that lead up to the release command."""
    code, reason = value(held := held_ad(info), "HoldReasonCode"), value(held, "HoldReason", "")
    if info.group and reason.startswith(("condor-mpi: ", "member ")):
        if "--gather-tries" in reason:
            return "submit it with fewer nodes or a longer --gather-timeout, or try again with "
        return "" if "via condor_hold" in reason else "mend that, then "
    # HTCondor 23.9 has no subcode for the disk.
    is_disk = value(held, "HoldReasonSubCode") == _OUT_OF_DISK or "disk" in reason.lower()
    if code == _OUT_OF_RESOURCES and is_disk:
        return "raise RequestDisk (condor_qedit), then "
    return _BEFORE_RELEASE.get(code, "mend that, then ")


def _running(status: Status, attempt: Attempt) -> tuple[str, Problem]:
    if status.phase == "starting":
        return "running", Problem(
            "it has its slots; node 0 is fetching its input, or is about to start."
        )
    if status.phase == "suspended":
        return "suspended", Problem("it is suspended.", f"`condor-mpi resume {status.job}`.")
    if status.phase == "meeting":
        slots = enumerate(attempt.last("attempt").get("slots", ()))
        missing = some(f"node {n} ({slot})" for n, slot in slots if n not in attempt.members)
        return "running", Problem(
            f"it has {describe(status)}. Not yet: {missing or 'the others'}, "
            "which may still be fetching input."
        )
    if not (delivery := status.delivery):
        return "running", Problem(f"it is {describe(status)}.")
    if delivery.waiting_for:
        return "delivering", Problem(f"it is {describe(status).rstrip('.')}.", _KEEPS_TRYING)
    text = f"its program has ended, and it is {describe(status)}."
    if delivery.bytes_per_second:
        left = (delivery.bytes_total - delivery.bytes_sent) / delivery.bytes_per_second
        text += f" About {format_duration(left)} to go."
    files = plural(attempt.last("listed")["files"], "file")
    return "delivering", Problem(text, f"wait for its {files}; --output-files can ask for fewer.")


def _failed(info: JobInfo, status: Status, last: Attempt, log: EventLog) -> Problem:
    outcome, job = last.last("outcome"), info.id
    causes = last.problems
    if info.get("ExitBySignal"):
        number, host = info.get("ExitSignal", 0), host_of(info.get("LastRemoteHost", "its host"))
        causes = [Problem(f"node 0's wrapper was killed by signal {number} on {host}.")]
    elif not causes:
        causes = [problem_in(status.reason) if status.reason else _unrecorded(info, log)]
    text = "\n".join(cause.text for cause in causes)
    if (tail := outcome.get("stderr_tail", "").strip()) and tail.splitlines()[-1] not in text:
        text += "\nThe end of its stderr:\n" + "\n".join(
            f"  {line}" for line in tail.splitlines()[-5:]
        )
    rank = "" if outcome.get("rank") is None else f" --rank {outcome['rank']}"
    steps = {
        FAILED: f"`condor-mpi logs {job}{rank}` has the output.",
        LIMIT: "raise the limit, or use --checkpoint and --warn to save in time.",
        FINISHED: "the program itself succeeded; mend that before you submit it again.",
    }
    usual = steps.get(outcome.get("kind", ""), "")
    step = next((cause.next_step for cause in causes if cause.next_step), usual)
    step = _MORE_MEMORY if outcome.get("out_of_memory") else step
    return Problem(f"it ended with {status.exit_code}: {text}", step)


def _unrecorded(info: JobInfo, log: EventLog) -> Problem:
    """Find the cause of a failure that the run record does not have.

    A wrapper that cannot write the record still writes to the job's event log or to its stderr.
    """
    name = info.get("Err", "").replace(_NODE_MARK, "0")
    said, ended = log.messages(), info.get("CompletionDate", 0) + 1
    with suppress(OSError):
        path = Path(info.get("Iwd", ""), name)
        # A later job may have used the same file.
        if not said and path.is_file() and path.stat().st_mtime < ended:
            end = os.fsdecode(read_from(path, max(0, path.stat().st_size - _MOST_READ)))
            said = re.findall(r"(?m)^condor-mpi: +(.*)", end)
    if said:
        return problem_in("\n".join(said[:_MOST_LINES]))
    text = "it left no reason, so its wrapper did not get as far as the run record."
    return Problem(text, f"read its `error` file, {name}.")
