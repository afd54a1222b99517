"""Show the steps of slow work on stderr: animated on a terminal, a line each anywhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from condor_mpi.cli.display.text import decorated, note
from condor_mpi.pool.progress import Advance


class Steps:
    def __init__(self) -> None:
        self._animated = decorated(sys.stderr)

    def note(self, text: str) -> None:
        note(text)

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        if not self._animated:
            self.note(f"{title}...")
            yield lambda _: None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        console = Console(stderr=True, highlight=False)
        unicode = not console.options.ascii_only
        columns = (
            SpinnerColumn("dots" if unicode else "line"),
            TextColumn("{task.description}"),
            BarColumn(),
            TimeElapsedColumn(),
        )
        started = time.monotonic()
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=None)
            # A full bar would stop the spinner and the clock while the step goes on.
            yield lambda done: bar.update(task, total=1, completed=min(done, 0.99))
        seconds = time.monotonic() - started
        console.print(f"[green]{'✓' if unicode else '+'}[/] {title} [dim]({seconds:.1f} s)[/]")
