"""Write the ranks' output to a stdout and a stderr, on a thread, as a pipe may block for ever."""

from __future__ import annotations

import os
import queue
import re
from collections.abc import Mapping
from contextlib import suppress

from condor_mpi.model.hints import Callable
from condor_mpi.node.loop import Loop
from condor_mpi.process.pipes import write_all
from condor_mpi.protocol.messages import STDERR, STDOUT, SUPERVISOR, Output

Copy = Callable[[int, Output], object]
_BOTH = 0  # stands for a stream's number when stdout and stderr are one file


class JobOutput:
    """Writes pieces of output in order. With `label`, each line starts with its rank's number.

    Both callbacks get the node and the piece. `on_written` runs on the loop, and gets the piece as
    it came. `copy` runs on the thread, and gets it with the labels and line breaks that were added.
    """

    def __init__(
        self,
        loop: Loop,
        descriptors: Mapping[int, int],
        label: bool,
        on_written: Callable[[int, Output], object],
        copy: Copy = lambda node, output: None,
    ) -> None:
        self._loop, self._descriptors, self._label = loop, descriptors, label
        self._on_written, self._copy = on_written, copy
        self._queue: queue.SimpleQueue[tuple[int, Output] | None] = queue.SimpleQueue()
        self._mid_line: dict[int, tuple[int, int] | None] = {}  # by stream: whose line is open
        self._one_file = False
        with suppress(OSError):
            self._one_file = os.path.sameopenfile(descriptors[STDOUT], descriptors[STDERR])
        self.waiting = 0
        self.owed = 0  # bytes that wait to be written, without our own messages
        self.errors: dict[int, OSError] = {}  # by stream
        loop.tasks.start(loop.in_thread(self._run))

    def put(self, node: int, output: Output) -> None:
        self.waiting += 1
        self.owed += _programs_bytes(output)
        self._queue.put((node, output))

    def close(self) -> None:
        self._queue.put(None)

    def _run(self) -> None:
        while item := self._queue.get():
            node, output = item
            shaped = output._replace(data=self._shape(output, output.stream))
            data = self._shape(output, _BOTH) if self._one_file else shaped.data
            try:
                write_all(self._descriptors[output.stream], data)
            except OSError as error:
                self.errors[output.stream] = error
            self._copy(node, shaped)
            self._loop.post(lambda done=item: self._written(*done))  # type: ignore[misc]

    def _written(self, node: int, output: Output) -> None:
        self.waiting -= 1
        self.owed -= _programs_bytes(output)
        self._on_written(node, output)

    def _shape(self, output: Output, stream: int) -> bytes:
        """Add the labels, and start a new line if another rank has left one unfinished."""
        data, writer = output.data, (output.launch, output.rank)
        open_line = self._mid_line.get(stream)
        self._mid_line[stream] = None if data.endswith(b"\n") else writer
        if self._label and output.rank >= 0:
            label = b"%d: " % output.rank
            data = (b"" if open_line == writer else label) + re.sub(
                rb"(?s)\n(?=.)", b"\n" + label, data
            )
        return b"\n" + data if open_line not in (None, writer) else data


def _programs_bytes(output: Output) -> int:
    return 0 if output.rank == SUPERVISOR else len(output.data)
