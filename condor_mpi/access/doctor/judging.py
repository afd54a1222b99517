"""Turn the facts that `doctor`'s probe job has collected on each host into findings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from condor_mpi.access.doctor.checks import OK, PROBLEM, WARNING, Finding
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import format_duration, format_size, some
from condor_mpi.transfer.kept.keep_places import HOST_PLACE, MAKE_HOST_PLACE

Facts = dict[str, Any]
_TO_DELIVER = 15
_LOOPBACK = {"127.0.0.1", "::1"}


def judge(seen: dict[str, Facts], options: RunOptions) -> Iterator[Finding]:
    """Turn the facts into findings. `seen` holds them by host."""
    for host, facts in seen.items():
        for finding in (*_host(facts, options), *_network(facts, seen)):
            yield replace(finding, hosts=[host])
    if len(mpis := {facts["mpi"] for facts in seen.values() if "mpi" in facts}) > 1:
        text = f"the hosts have different MPIs: {some(sorted(mpis))}."
        yield Finding(PROBLEM, "MPI", text, "install one on all, or use `submit --carry-mpi`.")


def _host(facts: Facts, options: RunOptions) -> Iterator[Finding]:
    yield Finding(OK, "Python", facts["python"])
    yield Finding(OK, "chirp", "works.")
    if "mpi" in facts:
        yield Finding(OK, "MPI", f"{facts['mpi']} in {facts['mpi_prefix']}")
    else:
        yield Finding(PROBLEM, "MPI", *facts["mpi_problem"])

    yield _keep_directory(facts, options)

    limit = facts["locked_memory"]
    if limit < 0:
        yield Finding(OK, "locked memory", "unlimited.")
    elif facts["fabric"]:
        text = f"limited to {format_size(limit)}, which makes RDMA fail or crawl."
        fix = "set LimitMEMLOCK=infinity with `systemctl edit condor`, and restart it."
        yield Finding(WARNING, "locked memory", text, fix)
    else:
        yield Finding(OK, "locked memory", f"{format_size(limit)}; there is no RDMA to need more.")

    seconds, needed = facts["killing_timeout"], options.grace + _TO_DELIVER
    if seconds >= needed:
        yield Finding(OK, "KILLING_TIMEOUT", format_duration(seconds))
    else:
        yield Finding(
            WARNING,
            "KILLING_TIMEOUT",
            f"{format_duration(seconds)} is too short for a stopped job to save "
            f"({format_duration(options.grace)}) and then deliver.",
            "ask the administrator for this line on those hosts.",
            configuration=f"KILLING_TIMEOUT = {max(120, int(needed))}\n",
        )


def _keep_directory(facts: Facts, options: RunOptions) -> Finding:
    """Check that the host has a place for kept copies of output."""
    check, place = "keep directory", facts.get("keep_dir")
    again = "a job that is restarted while it delivers computes again."
    if "keep_problem" in facts:
        return Finding(PROBLEM, check, *facts["keep_problem"])
    if not place:
        text = f"jobs can write neither {HOST_PLACE} nor a home directory that lasts, so {again}"
        return Finding(PROBLEM, check, text, f"as root on those hosts, run `{MAKE_HOST_PLACE}`.")
    if facts["encrypted"] and not facts["keep_links"]:
        text = f"sandboxes are encrypted, so nothing is copied out of them, and {again}"
        return Finding(WARNING, check, text, "use --checkpoint for long jobs.")
    if options.keep_dir or facts["keep_links"]:
        return Finding(OK, check, f"{place} can be written.")
    most = facts.get("keep_bytes", 0)
    takes = f"takes only {format_size(most)} from a node" if most else "has no room to spare"
    return Finding(
        WARNING,
        check,
        f"{place} is on another file system than the sandboxes, and {takes}. Beyond that, {again}",
        f"as root on those hosts, make a folder of mode 1777 beside HTCondor's EXECUTE, and make "
        f"{HOST_PLACE} a symbolic link to it.",
    )


def _network(facts: Facts, seen: dict[str, Facts]) -> Iterator[Finding]:
    cut_off = [
        f"{host} ({facts['unreachable'][peer['address']]})"
        for host, peer in seen.items()
        if peer["listened"] and peer["address"] in facts["unreachable"]
    ]
    if cut_off:
        yield Finding(
            PROBLEM,
            "network",
            f"cannot reach port {facts['port']} of {some(cut_off)}.",
            "open a range of TCP ports between all hosts, and name it with --port-range A-B; "
            "or choose another network with --interface.",
        )
    elif not facts["listened"]:
        text = f"port {facts['port']} was taken, so calls to this host were not tried."
        yield Finding(WARNING, "network", text, "probe again.")
    elif len(seen) > 1:
        yield Finding(OK, "network", "reaches all other hosts.")

    wrong = [
        f"{host} is {some(facts['names'][host]) or 'unknown'}, not {peer['address']}"
        for host, peer in seen.items()
        if peer is not facts
        and _LOOPBACK.issuperset({*facts["names"][host]} & {*peer["addresses"]})
    ]
    if wrong:
        fix = "condor-mpi uses no names, but a program may; correct DNS or /etc/hosts."
        yield Finding(WARNING, "names", f"{some(wrong, 3)}.", fix)
    elif len(seen) > 1:
        yield Finding(OK, "names", "each host's name leads to that host.")


def merged(findings: Sequence[Finding]) -> list[Finding]:
    """Join equal findings into one that lists all their hosts, and sort them by check."""
    hosts: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for one in findings:
        hosts[one.level, one.check, one.text, one.fix, one.configuration] += one.hosts
    checks = [one.check for one in findings]
    merged = (Finding(a, b, c, d, on, lines) for (a, b, c, d, lines), on in hosts.items())
    return sorted(merged, key=lambda one: checks.index(one.check))
