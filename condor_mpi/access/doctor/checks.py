"""Check that this access point and its pool can run MPI jobs."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field

from condor_mpi.access.errors import ScheddError
from condor_mpi.access.groups import choice
from condor_mpi.access.htcondor import fit, releases, slots
from condor_mpi.access.htcondor.schedd import bindings, is_allowed, queued, value
from condor_mpi.access.htcondor.site_options import SETTING, site_options
from condor_mpi.model.errors import UsageError
from condor_mpi.model.values import format_duration, plural, some

OK, WARNING, PROBLEM = "ok", "warning", "problem"
_LONGEST_KEPT = 120


@dataclass(frozen=True)
class Finding:
    """The result of one check. `configuration` holds lines for the administrator to add.

    `hosts` are the hosts that the result is about, if any.
    """

    level: str
    check: str
    text: str
    fix: str = ""
    hosts: list[str] = field(default_factory=list)
    configuration: str = ""


def dedicated_configuration(schedd: str) -> str:
    """The lines of HTCondor configuration that open a host's slots to this schedd's MPI jobs."""
    ours = "(TARGET.Scheduler =?= $(DedicatedScheduler))"
    return (
        f'DedicatedScheduler = "{slots.scheduler_name(schedd)}"\n'
        "STARTD_ATTRS = $(STARTD_ATTRS) DedicatedScheduler\n"
        "# Prefer parallel jobs, and never suspend or preempt one: that would stop all its nodes.\n"
        f"RANK = {ours} * 1000000 + ($(RANK:0))\n"
        f"SUSPEND = !{ours} && ($(SUSPEND:false))\n"
        f"PREEMPT = !{ours} && ($(PREEMPT:false))\n"
    )


def examine() -> list[Finding]:
    """Make all the checks that need no job to run."""
    findings = list(_access_point())
    try:
        queued("false", ["ClusterId"])
        schedd = slots.schedd_ad()
        name = value(schedd, "Name")
        findings += [Finding(OK, "schedd", f"{name} answers."), _version(schedd)]
        ours = slots.serving(dedicated := slots.dedicated_slots(), name)
        groups = _groups(slots.read_slots())
    except ScheddError as error:
        return [*findings, Finding(PROBLEM, "pool", error.message, error.next_step)]
    return [*findings, *_slots(dedicated, ours, name, bool(groups.hosts)), groups]


def _groups(pool: list[slots.Slot]) -> Finding:
    """Check whether groups can run. The finding's `hosts` are those that can take a member."""
    if not is_allowed(choice.SETTING):
        return Finding(OK, "groups", f"{choice.FORBIDDEN}.")
    usable = [slot for slot in pool if value(slot.ad, "HasIOProxy")]
    if not usable:
        text = "no slot offers chirp, through which a group's members meet."
        return Finding(WARNING, "groups", text, "ask the administrator to leave ENABLE_CHIRP on.")
    text = (
        f"allowed, on {some(fit.describe_shapes(usable), 4)}. Only a probe shows whether chirp "
        "is switched on, and whether the hosts reach each other."
    )
    return Finding(OK, "groups", text, hosts=sorted({slot.host for slot in usable}))


def _access_point() -> Iterator[Finding]:
    if not shutil.which("condor_submit"):
        fix = "log in to an access point, or start a pool here with `condor-mpi pool up`."
        yield Finding(PROBLEM, "tools", "condor_submit is not on PATH.", fix)
    try:
        words = " ".join(site_options())
        yield Finding(OK, "site options", words or f"none; {SETTING} is not set.")
    except UsageError as error:
        yield Finding(PROBLEM, "site options", str(error), "ask the administrator to correct it.")
    if limit := bindings().param.get("LIMIT_DIRECTORY_ACCESS"):
        text = f"jobs may only write under {limit} (LIMIT_DIRECTORY_ACCESS)."
        yield Finding(WARNING, "directories", text, "submit from a directory there.")


def _version(schedd: object) -> Finding:
    if not (version := releases.version_of(schedd)):
        return Finding(WARNING, "version", "the schedd does not say which HTCondor it is.")
    faults = [
        f"{text}, until {' or '.join(_dotted(fix) for fix in fixes if fix > version)}"
        for text, fixes in releases.known_faults(version).items()
    ]
    fix = "jobs still run. An upgrade of the access point to HTCondor 25.11.0 ends all of these."
    if releases.forgets_parallel_jobs(version):
        faults.append(
            "once restarted, its schedd never starts the parallel jobs that it had queued"
        )
        fix = "submit those again after a restart, or use groups, which are not affected."
    if faults:
        return Finding(
            WARNING, "version", f"HTCondor {_dotted(version)}: {'; '.join(faults)}.", fix
        )
    return Finding(OK, "version", f"HTCondor {_dotted(version)}.")


def _dotted(version: releases.Version) -> str:
    return ".".join(map(str, version))


def _slots(
    dedicated: list[slots.Slot], ours: list[slots.Slot], schedd: str, has_groups: bool
) -> Iterator[Finding]:
    """Check the dedicated slots. `ours` are those of them that take this schedd's jobs."""
    if not ours:
        yield Finding(
            WARNING if has_groups else PROBLEM,
            "slots",
            fit.explain_no_slots(dedicated, schedd) + " `submit` uses groups." * has_groups,
            "send these lines to the administrator. They go in a file such as "
            "/etc/condor/config.d/99-mpi.conf on each execute host that is to run MPI jobs, "
            "followed by `condor_reconfig` there. A slot serves one access point only.",
            configuration=dedicated_configuration(schedd),
        )
        return
    hosts = sorted({slot.host for slot in ours})
    shapes = some(fit.describe_shapes(ours), 4)
    yield Finding(OK, "slots", f"{shapes} on {plural(len(hosts), 'host')}.", hosts=hosts)
    if not 0 < (kept := slots.claim_timeout()) <= _LONGEST_KEPT:
        how_long = format_duration(kept) if kept else "ever"
        yield Finding(
            WARNING,
            "kept slots",
            f"after a parallel job, its slots are kept for {how_long}. "
            "A job of another size may wait that long on an empty pool.",
            "ask the administrator for this line on the access point.",
            configuration="UNUSED_CLAIM_TIMEOUT = 30\n",
        )
    if others := [slot for slot in dedicated if slot.host not in hosts]:
        names = some(sorted({slot.scheduler for slot in others}))
        yield Finding(
            WARNING,
            "slots",
            f"{plural(len(others), 'more slot')} will not run your jobs, as they name {names}.",
            f'if that is a mistake, they need "{slots.scheduler_name(schedd)}".',
            sorted({slot.host for slot in others}),
        )
