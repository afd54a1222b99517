"""A job's report, for people."""

from __future__ import annotations

import shlex
import sys
import textwrap

from rich.console import Console
from rich.text import Text

from condor_mpi.access.follow.report import AttemptReport, NodeReport, Report
from condor_mpi.cli.display.text import clock, decorated, printable
from condor_mpi.cli.display.timeline import Timeline, legend
from condor_mpi.model.values import format_duration, format_size, plural, shown, some

_MOST_NODES, _MOST_ATTEMPTS = 16, 3


def print_report(report: Report, everything: bool) -> None:
    console = Console(
        highlight=False, soft_wrap=True, color_system="auto" if decorated(sys.stdout) else None
    )
    style = {None: "bold", 0: "bold green"}.get(report.exit_code, "bold red")
    code = "" if report.exit_code is None else f", exit code {report.exit_code}"
    lines = [
        Text.assemble((f"Job {printable(report.job)}: ", "bold"), (report.state + code, style))
    ]
    for label, text in _facts(report):
        body = textwrap.indent(printable(text), " " * 13).lstrip(" ")
        lines.append(Text.assemble((f"  {label:<11}", "dim"), body))
    drawn: set[str] = set()
    attempts = report.attempts if everything else report.attempts[-_MOST_ATTEMPTS:]
    for attempt in attempts:
        lines += [Text(), *_draw(attempt, console, everything, attempt is not attempts[-1], drawn)]
    if drawn:
        lines += [Text(), Text("  ") + legend(drawn, console.options.ascii_only)]
    if len(attempts) < len(report.attempts):
        lines.append(Text("  --all also draws the earlier attempts.", "dim"))
    with console.capture() as page:  # rich would leave silently on a closed pipe
        console.print(Text("\n").join(lines))
    sys.stdout.write(page.get())


def _facts(report: Report) -> list[tuple[str, str]]:
    last = report.attempts[-1] if report.attempts else None
    computed = next((each for each in report.attempts[::-1] if each.cpu_seconds), last)
    nodes = computed.nodes if computed else []
    ranks = [rank for node in nodes for rank in node.ranks if rank.rank >= 0]  # not a --script
    facts = [("Command", shlex.join(report.command))]
    if failure := report.failure:
        facts.append(("Cause", failure.message))
        if failure.stderr_tail.strip() not in failure.message:
            facts.append(("Its stderr", failure.stderr_tail.strip()))
    if last:
        facts += [("Output", complaint) for complaint in last.complaints]
    if computed and ranks:
        mpi = f", {computed.mpi}" if computed.mpi else ""
        facts.append(
            ("Layout", f"{plural(len(ranks), 'rank')} on {plural(len(nodes), 'node')}{mpi}")
        )
    facts.append(("Attempts", str(len(report.attempts) or "none in the run record")))
    queued = {} if report.queued_seconds is None else {"queued": report.queued_seconds}
    phases = {**queued, **report.phase_seconds}
    facts.append(("Time", ", ".join(f"{n} {format_duration(s)}" for n, s in phases.items())))
    if (spent := report.gathering_slot_seconds) is not None:
        facts.append(("Gathering", f"{format_duration(spent)} of slot time, over all members"))
    if report.cpu_seconds:
        cpu = format_duration(report.cpu_seconds)
        if report.cpu_efficiency is not None:
            cpu += f" ({format_duration(report.system_seconds)} system), "
            cpu += f"{report.cpu_efficiency:.0%} of {plural(sum(n.cpus for n in nodes), 'CPU')}"
        facts.append(("CPU", cpu))
    if len(ranks) > 1 and report.imbalance is not None and max(r.cpu_seconds for r in ranks) >= 1:
        least, *_, most = sorted(ranks, key=lambda rank: rank.cpu_seconds)
        balance = (
            f"{report.imbalance:.0%}: rank {most.rank} used {format_duration(most.cpu_seconds)}, "
            f"rank {least.rank} {format_duration(least.cpu_seconds)}"
        )
        facts.append(("Imbalance", balance))
    if report.peak_memory_bytes:
        memory = f"{format_size(report.peak_memory_bytes)} at the peak"
        if limited := [node for node in nodes if node.memory_bytes > 0]:
            fullest = max(limited, key=lambda node: node.peak_memory_bytes / node.memory_bytes)
            memory += (
                f"; node {fullest.node} used {fullest.peak_memory_bytes / fullest.memory_bytes:.0%}"
                f" of its {format_size(fullest.memory_bytes)}"
            )
        facts.append(("Memory", memory))
    if last and last.files_delivered:
        delivered = f"{plural(last.files_delivered, 'file')}, {format_size(last.bytes_delivered)}"
        facts.append(("Delivered", delivered))
    if report.waiting:
        names = f"{plural(len(report.waiting), 'file')}: {some(map(shown, report.waiting), 5)}"
        facts.append(("Waiting", f"{names}; see `condor-mpi recover --help`"))
    return [(label, text) for label, text in facts if text]


def _notable(attempt: AttemptReport) -> list[NodeReport]:
    """Choose which of many nodes to draw: the failed, the busiest, the idlest, then the first."""
    blamed = attempt.failure.node if attempt.failure else None
    by_cpu = sorted(attempt.nodes, key=lambda node: node.cpu_seconds)
    ends = {node.node for node in by_cpu[:1] + by_cpu[-1:]}
    first = sorted(attempt.nodes, key=lambda n: (not n.lost, n.node != blamed, n.node not in ends))
    return sorted(first[:_MOST_NODES], key=lambda node: node.node)


def _draw(
    attempt: AttemptReport, console: Console, every: bool, explain: bool, drawn: set[str]
) -> list[Text]:
    """The lines for one attempt. The marks that they use are added to `drawn`, for the legend."""
    nodes = attempt.nodes if every else _notable(attempt)
    labels = [printable(f"  node {node.node} {node.host.partition('.')[0]}") for node in nodes]
    indent = max(map(len, labels), default=0) + 2
    width = min(max(console.width - indent - 23, 16), 100)
    timeline = Timeline(attempt, width, console.options.ascii_only)
    title = printable(f", {clock(attempt.start)}: {attempt.outcome}")
    lines = [Text.assemble((f"Attempt {attempt.attempt}", "bold"), title)]
    if explain and (failure := attempt.failure):
        where = f"on {failure.host}, " if failure.kind == "interrupted" and failure.host else ""
        lines.append(Text(printable(f"  {where}{failure.message}".partition("\n")[0])))
    for node, label in zip(nodes, labels):
        busy = "-" if node.cpu_efficiency is None else f"{node.cpu_efficiency:.0%}"
        usage = f"  {busy:>4} CPU {format_size(node.peak_memory_bytes):>11}" * bool(node.ranks)
        lines.append(Text.assemble(label.ljust(indent), timeline.bar(node), usage))
    if nodes:
        lines.append(Text(" " * indent) + timeline.axis())
    if hidden := len(attempt.nodes) - len(nodes):
        lines.append(Text(f"  --all also draws the other {plural(hidden, 'node')}.", "dim"))
    drawn |= timeline.drawn
    return lines
