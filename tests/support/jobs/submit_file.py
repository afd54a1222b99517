"""Write an ordinary parallel-universe submit file."""

from __future__ import annotations

from collections.abc import Sequence

DEFAULTS = {
    "universe": "parallel",
    "output": "out.$(Node)",
    "error": "err.$(Node)",
    "log": "log",
    "should_transfer_files": "YES",
    "when_to_transfer_output": "ON_EXIT",
}
SEVERAL_QUEUES = {"_CONDOR_SUBMIT_PREVENT_MULTI_QUEUE": "false"}  # for HTCondor 25.14
# One for `openmpiscript`, written as untidily as real ones are.
OLD = """\
# A job for the café's cluster
Universe   = parallel
prog=hello
  executable = /usr/share/doc/condor/examples/openmpiscript
transfer_executable = false
args = $(prog) one \\
    two
GetEnv = True
RequestCpus = 1
should_transfer_files = ALWAYS
transfer_input_file = hello
when_to_transfer_output = on_exit_or_evict
output = out.$(NODE)
error  = err.$(NODE)
+ParallelShutdownPolicy = "WAIT_FOR_ALL"
periodic_hold = NoSuchAttribute > 1
machine_count = 3
queue"""


def quote_arguments(arguments: Sequence[object]) -> str:
    """Quote words so that the job receives exactly them."""
    words = [str(word) for word in arguments]
    if any("\n" in word for word in words):
        raise ValueError("a submit file cannot carry a newline in an argument")
    quoted = " ".join("'" + word.replace("'", "''") + "'" for word in words)
    return '"' + quoted.replace('"', '""').replace("$", "$(DOLLAR)") + '"'


def render(lines: dict[str, object], groups: list[dict[str, object]]) -> str:
    """Return `lines`, then a `queue` statement for each group of further lines."""
    return _block(lines) + "".join(f"{_block(group)}queue\n" for group in groups)


def _block(lines: dict[str, object]) -> str:
    return "".join(f"{key} = {_text(value)}\n" for key, value in lines.items() if value is not None)


def _text(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
