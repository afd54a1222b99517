"""An array's state, for people."""

from __future__ import annotations

import sys

from condor_mpi.access.study.tasks import ArrayStatus
from condor_mpi.cli.display.text import note, print_table, printable
from condor_mpi.model.values import plural, shown, some

_MOST_ROWS = 20


def summary(status: ArrayStatus) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in status.counts.items())
    after = f" for job {some(status.after)}" * bool(status.after)
    return f"{plural(len(status.tasks), 'task')}: {counts}{after}"


def next_step(status: ArrayStatus) -> str:
    job = next((task.job for task in status.failed if task.job), None)
    why = f"`condor-mpi why {job}` explains one, and " * bool(job)
    return f"{why}`condor-mpi retry {status.array}` queues those that did not succeed again."


def print_array(status: ArrayStatus, every_task: bool) -> None:
    print(printable(f"Array {status.array} ({status.name}) has {summary(status)}"))
    if status.reason:
        print(printable(f"  Tasks were cancelled: {status.reason}."))
    troubled = [task for task in status.tasks if task.state == "held"] + status.failed
    rows = [
        (
            printable(shown(task.value)),
            task.state,
            task.job or "-",
            "-" if task.exit_code is None else task.exit_code,
            printable(task.folder or "-"),
        )
        for task in (status.tasks if every_task else troubled[:_MOST_ROWS])
    ]
    if rows:
        print_table(("VALUE", "STATE", "JOB", "EXIT", "FOLDER"), rows)
    if not every_task and troubled[_MOST_ROWS:]:
        print(f"  and {len(troubled) - _MOST_ROWS} more; --all lists every task")
    if status.failed:
        sys.stdout.flush()
        note(next_step(status))
