"""Put a job's status into words for people."""

from __future__ import annotations

import time

from condor_mpi.access.follow.status import Status
from condor_mpi.model.values import format_duration, format_size, plural, some


def time_until(moment: float) -> str:
    return format_duration(max(1, round(moment - time.time())))


def describe(status: Status) -> str:
    """The status in a few words, for people."""
    if gathering := status.gathering:
        text = f"gathering, {gathering.with_slot} of {gathering.members} members have a slot"
        if gathering.next_try:
            return f"{text}, next try in {time_until(gathering.next_try)}"
        return f"{text}, waiting for job {gathering.waits_for}" if gathering.waits_for else text
    if status.state == "idle":
        return f"waiting for job {some(status.after)}" if status.after else "waiting for slots"
    if status.phase is None:
        code = "" if status.exit_code is None else f", exit code {status.exit_code}"
        return status.state + code
    if status.phase == "meeting":
        return f"{len(status.nodes)} of {plural(status.nodes_wanted or 1, 'node')} checked in"
    if status.phase == "running":
        ranks = sum(node.ranks or 0 for node in status.nodes)
        text = f"running {plural(ranks, 'rank')} on {plural(len(status.nodes), 'node')}"
        if status.cpus_busy is not None:
            cpus = plural(sum(node.cpus for node in status.nodes), "CPU")
            text += f", {status.cpus_busy:.1f} of {cpus} busy"
        return text
    if delivery := status.delivery:
        sent, total = format_size(delivery.bytes_sent), format_size(delivery.bytes_total)
        text = f"delivering {sent} of {total}"
        if delivery.waiting_for:
            return f"{text}, held up: {delivery.waiting_for}"
        if delivery.bytes_per_second:
            return f"{text} at {format_size(delivery.bytes_per_second)}/s"
        return text
    return status.phase
