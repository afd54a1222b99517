"""Check that this pool can run MPI jobs, and say how to fix what is missing.
The exit code is 1 if there is a problem. Of the run options, the probe uses those that
choose the MPI, the network and the keep directory.
"""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from condor_mpi.cli.display.text import note, print_json, printable
from condor_mpi.cli.parser import Parser
from condor_mpi.cli.run_options import parse_with_run_options
from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import resolve, split_command
from condor_mpi.model.values import parse_duration, plural, shown, some

if TYPE_CHECKING:
    from condor_mpi.access.doctor.checks import Finding

_MOST_HOSTS = 32


def main(argv: list[str]) -> int:
    parser = Parser("doctor", __doc__, "condor-mpi doctor --probe --mpi-prefix /opt/openmpi")
    parser.usage = "%(prog)s [--json] [--probe [OPTIONS] [RUN OPTIONS]]"
    add = parser.add_argument
    add("--probe", action="store_true", help="also run a short job that checks each host")
    add("--host", action="append", help=f"probe this host (default: the first {_MOST_HOSTS})")
    add("--group", action="store_true", default=None, help="probe as a group, on any slots")
    add("--timeout", metavar="TIME", default="5m", help="wait for the probe (default: %(default)s)")
    add("--python", metavar="PATH", help="the nodes' Python (default: look for one)")
    parser.add_json_option("print the findings as JSON")
    given, options, rest = parse_with_run_options(parser, argv)
    if rest:
        parser.error(f"{shown(rest[0])} is not an option")
    if (options or given.host or given.python or given.group) and not given.probe:
        parser.error("these options are for the probe; add --probe")
    resolve(split_command(options)[0])
    try:
        timeout = parse_duration(given.timeout)
    except ValueError as error:
        raise UsageError(f"--timeout {shown(given.timeout)}: {error}.") from None

    from condor_mpi.access.doctor import checks

    findings = checks.examine()
    if given.probe and all(one.level != checks.PROBLEM for one in findings):
        from condor_mpi.access.doctor.probe import probe
        from condor_mpi.access.groups import choice
        from condor_mpi.access.htcondor.site_options import site_options
        from condor_mpi.cli.interrupts import unwind_on_termination

        chosen = choice.choose(given.group)
        choice.check(chosen, has_container=False)
        known = sorted({slot.host for slot in chosen.slots})
        hosts = _chosen(given.host, known) if given.host else known[:_MOST_HOSTS]
        note(f"probing {len(hosts)} of {plural(len(known), 'host')}; this needs a slot on each.")
        unwind_on_termination()
        findings += probe(
            hosts, [*site_options(), *options], given.python, timeout, chosen.is_group
        )
    healthy = all(one.level != checks.PROBLEM for one in findings)
    if given.json:
        print_json({"ok": healthy, "findings": findings})
    else:
        print(printable("\n".join(map(_describe, findings))))
        if healthy and not given.probe:
            note("`condor-mpi doctor --probe` also checks the hosts themselves.")
    return 0 if healthy else 1


def _chosen(names: list[str], known: list[str]) -> list[str]:
    by_name = {name.lower(): host for host in known for name in (host.partition(".")[0], host)}
    for name in names:
        if name.lower() not in by_name:
            raise UsageError(f"--host {shown(name)} has no slot for you; these do: {some(known)}.")
    return list(dict.fromkeys(by_name[name.lower()] for name in names))


def _describe(finding: Finding) -> str:
    where = f" [{some(finding.hosts, 4)}]" if finding.hosts else ""
    lines = f"{finding.text}{where}".splitlines() + [f"Fix: {finding.fix}"] * bool(finding.fix)
    wrapped = (
        part
        for line in lines
        for part in textwrap.wrap(line, 74, break_long_words=False, break_on_hyphens=False)
    )
    text = f"{finding.level:<9}{finding.check:<17}" + f"\n{'':26}".join(wrapped)
    return f"{text}\n\n{finding.configuration}" if finding.configuration else text
