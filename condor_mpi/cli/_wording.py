"""A job's status in a few words."""

from __future__ import annotations

from condor_mpi.access.status import Status
from condor_mpi.model.values import format_size, plural


def activity(status: Status) -> str:
    if status.state == "idle":
        return "waiting for slots"
    if status.phase is None:
        code = "" if status.exit_code is None else f", exit code {status.exit_code}"
        return status.state + code
    if status.phase == "meeting":
        return f"{len(status.nodes)} of {plural(status.nodes_wanted or 1, 'node')} in"
    if status.phase == "running":
        ranks = sum(node.ranks or 0 for node in status.nodes)
        text = f"running {plural(ranks, 'rank')} on {plural(len(status.nodes), 'node')}"
        if status.cpus_busy is not None:
            cpus = plural(sum(node.cpus for node in status.nodes), "CPU")
            text += f", {status.cpus_busy:.1f} of {cpus} busy"
        return text
    if delivery := status.delivery:
        text = (
            f"delivering {format_size(delivery.bytes_sent)} of {format_size(delivery.bytes_total)}"
        )
        if delivery.waiting_for:
            return f"{text}, held up: {delivery.waiting_for}"
        if delivery.bytes_per_second:
            return f"{text} at {format_size(delivery.bytes_per_second)}/s"
        return text
    return status.phase
