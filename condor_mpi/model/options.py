"""The run options: one table for the wrapper, `wrapper`, `submit` and `run`.

The parser is our own because it runs on every node, where importing argparse would cost more
than meeting the other nodes does.
"""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.lean import re, signal
from condor_mpi.model.errors import UsageError
from condor_mpi.model.hints import Any, Callable
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import parse_count, parse_duration, parse_signal, shown


class RunOptions(NamedTuple):
    mpi_prefix: str | None = None
    mpi_arg: tuple[str, ...] = ()
    mpi_check: bool = True
    route_mpi_io: bool = True
    ranks: int | None = None
    ranks_per_node: int | None = None
    threads_per_rank: int | None = None
    oversubscribe: bool = False
    bind: str = "auto"
    gpu_per_rank: bool = False
    setup: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    script: bool | None = None  # with None, a look at the program decides
    per_node: bool = False
    mpmd: bool = False
    colon: bool = True
    label: bool = False
    interface: str | None = None
    port_range: tuple[int, int] | None = None
    rendezvous_timeout: float = 600
    gather_timeout: float | None = None
    gather_tries: int = 10
    node_timeout: float = 60
    grace: float = 15
    time_limit: float | None = None
    warn: tuple[tuple[int, float], ...] = ()
    silence_limit: float | None = None
    output_files: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    overwrite: bool = False
    core_files: bool = False
    transfer_timeout: float | None = None
    max_uploads: int = 4
    keep_dir: str | None = None
    max_restarts: int = 5
    checkpoint: tuple[str, ...] = ()
    checkpoint_every: float | None = None
    checkpoint_exit_code: int | None = None

    @property
    def variables(self) -> dict[str, str]:
        """The variables that `-x NAME=VALUE` sets. A bare NAME keeps its value on the node."""
        pairs = (given.partition("=") for given in self.env)
        return {name: value for name, equals, value in pairs if equals}

    def delivery_time(self, ran_for: float) -> float:
        """How long delivery may take after a program that ran for so many seconds."""
        return self.transfer_timeout or min(max(ran_for, 1800), 86400)


def _text(text: str) -> str:
    if not text.strip():
        raise ValueError("the value is empty")
    return text


def _time(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError("the time must be more than 0")
    return seconds


def _limit(text: str) -> float | None:
    return None if text.strip().lower() == "none" else _time(text)


def _bind(text: str) -> str:
    if (choice := text.strip().lower().removesuffix("s")) not in ("auto", "core", "none"):
        raise ValueError("choose auto, core or none")
    return choice


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text.partition("=")[0]):
        raise ValueError("write NAME or NAME=VALUE")
    return text


def _ports(text: str) -> tuple[int, int]:
    ends = re.split("[-:]", text)
    if len(ends) != 2:
        raise ValueError("write a range as 20000-20099")
    low, high = (parse_count(end, 1024, 65535) for end in ends)
    if high - low < 15:
        raise ValueError("give at least 16 ports, the lowest first")
    return low, high


def _warning(text: str) -> tuple[int, float]:
    name, at, time = text.partition("@")
    if not at:
        raise ValueError("write SIGNAL@TIME, as in USR1@5m")
    if (number := parse_signal(name)) in (signal.SIGKILL, signal.SIGSTOP):
        raise ValueError("a program cannot catch this signal")
    return number, _time(time)


def _glob(text: str) -> str:
    if _text(text).startswith("/") or ".." in text.split("/"):
        raise ValueError("give a path inside the job's directory, without a leading / or ..")
    return text


def _absolute(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError("give an absolute path")
    return text


class Option(NamedTuple):
    name: str
    value: str  # what the help calls the value; empty for a switch
    parse: Callable[[str], Any]
    help: str
    short: str = ""

    @property
    def field(self) -> str:
        return self.name[2:].replace("-", "_")

    @property
    def repeats(self) -> bool:
        return bool(RunOptions._field_defaults[self.field] == ())


# fmt: off
OPTIONS = (
    Option("--mpi-prefix", "DIR", _text, "the MPI whose launcher is DIR/bin/mpirun"),
    Option("--mpi-arg", "ARG", str, "one more word for the launcher's command line"),
    Option("--mpi-check", "", bool, "fail if ranks run apart from each other (default: on)"),
    Option("--route-mpi-io", "", bool, "make MPI-IO work with no shared directory (default: on)"),
    Option("--ranks", "N", parse_count, "ranks in all (default: one per CPU)", "-n"),
    Option("--ranks-per-node", "N", parse_count, "ranks on each node"),
    Option("--threads-per-rank", "N", parse_count, "CPUs and threads for each rank (default: 1)"),
    Option("--oversubscribe", "", bool, "allow more ranks or threads than there are CPUs"),
    Option("--bind", "HOW", _bind, "core, none, or auto: cores if the slot is the whole host"),
    Option("--gpu-per-rank", "", bool, "show each rank one of its slot's GPUs"),
    Option("--setup", "FILE", _text, "a bash script to source on every node first"),
    Option("--env", "NAME[=VALUE]", _variable, "a variable for every rank", "-x"),
    Option("--script", "", bool, "run PROGRAM once, on node 0 (default: if it calls mpirun)"),
    Option("--per-node", "", bool, "run PROGRAM once on each node, without MPI"),
    Option("--mpmd", "", bool, "run each `queue` statement's command, as one MPI job"),
    Option("--colon", "", bool, "a lone : starts another program (default: on)"),
    Option("--label", "", bool, "start each line of output with its rank"),
    Option("--interface", "NAME_OR_CIDR", _text, "the network between nodes (default: HTCondor's)"),
    Option("--port-range", "A-B", _ports, "the ports to listen on (default: any)"),
    Option("--rendezvous-timeout", "TIME", _time, "wait for all nodes (default: 10m)"),
    Option("--gather-timeout", "TIME", _time, "a group waits for its slots (default: about 5m)"),
    Option("--gather-tries", "N", parse_count, "failed tries that hold a group (default: 10)"),
    Option("--node-timeout", "TIME", _time, "a node this long silent is lost (default: 60s)"),
    Option("--grace", "TIME", parse_duration, "from the stop signal to KILL (default: 15s)"),
    Option("--time-limit", "TIME", _limit, "stop with 124 after running this long"),
    Option("--warn", "SIGNAL@TIME", _warning, "signal the ranks this long before the time limit"),
    Option("--silence-limit", "TIME", _limit, "stop with 124 if nothing is printed or written"),
    Option("--output-files", "GLOB", _glob, "deliver only these (default: all that changed)"),
    Option("--exclude", "GLOB", _glob, "do not deliver these"),
    Option("--overwrite", "", bool, "do not keep the older files that output replaces"),
    Option("--core-files", "", bool, "deliver the core file of the first rank that crashes"),
    Option("--transfer-timeout", "TIME", _limit, "keep delivering (default: run time, 30m to 24h)"),
    Option("--max-uploads", "N", parse_count, "nodes that upload at once (default: 4)"),
    Option("--keep-dir", "DIR", _absolute, "keep output here on the nodes until it has arrived"),
    Option("--max-restarts", "N", lambda text: parse_count(text, 0),
           "restarts without progress before giving up (default: 5)"),
    Option("--checkpoint", "GLOB", _glob, "files that a later attempt needs"),
    Option("--checkpoint-every", "TIME", _limit, "also save them this often"),
    Option("--checkpoint-exit-code", "N", lambda text: parse_count(text, 1, 255),
           "on this code, save them and start the program again"),
)
# fmt: on

_BY_NAME = {name: option for option in OPTIONS for name in (option.name, option.short) if name}
_BY_NAME["-np"] = _BY_NAME["-n"]


class Given(NamedTuple):
    """One option as it was typed."""

    option: Option
    value: str | bool

    def words(self) -> list[str]:
        if isinstance(self.value, str):
            return [self.option.name, self.value]
        return [self.option.name if self.value else f"--no-{self.option.name[2:]}"]


def take_option(words: Sequence[str]) -> tuple[Given, int] | None:
    """Read the run option that `words` starts with, if any, and say how many words it took."""
    name, equals, value = words[0].partition("=") if words[0][:2] == "--" else (words[0], "", "")
    negated = name.startswith("--no-")
    option = _BY_NAME.get(f"--{name[5:]}" if negated else name)
    if option is None or (negated and option.value):
        return None
    if not option.value:
        if equals:
            raise UsageError(f"{name} takes no value; --no-{option.name[2:]} turns it off.")
        return Given(option, not negated), 1
    if equals:
        return Given(option, value), 1
    if len(words) < 2:
        raise UsageError(f"{name} needs a value: {name} {option.value}.")
    return Given(option, words[1]), 2


def split_command(words: Sequence[str]) -> tuple[list[Given], list[str]]:
    """Split `[RUN OPTIONS] [--] PROGRAM [ARG...]` into the options and the command."""
    given: list[Given] = []
    at = 0
    while at < len(words) and words[at].startswith("-"):
        if words[at] == "--":
            return given, list(words[at + 1 :])
        taken = take_option(words[at : at + 2])
        if taken is None:
            raise UsageError(_unknown(words[at].partition("=")[0]))
        given.append(taken[0])
        at += taken[1]
    return given, list(words[at:])


def _unknown(name: str) -> str:
    import difflib

    near = difflib.get_close_matches(name.lower(), _BY_NAME, n=1, cutoff=0.7)
    hint = f"Did you mean {near[0]}?" if near else "Options for mpirun go through --mpi-arg."
    return f"there is no option {shown(name)}. {hint} --help lists all options."


def resolve(given: Sequence[Given]) -> RunOptions:
    """Apply options in order: a later one wins, and repeatable ones add up."""
    fields: dict[str, Any] = {}
    for option, text in given:
        try:
            value = option.parse(text) if isinstance(text, str) else text
        except ValueError as error:
            raise UsageError(f"{option.name} {shown(str(text))}: {error}.") from None
        fields[option.field] = (*fields.get(option.field, ()), value) if option.repeats else value
    return RunOptions(**fields)


def read_command(defaults: Sequence[str], words: Sequence[str]) -> tuple[RunOptions, list[str]]:
    """Everything that a run needs, from a wrapper's defaults and its command line."""
    given, command = split_command(words)
    options = resolve([*split_command(defaults)[0], *given])
    check_complete(options)
    if not command:
        raise UsageError("no program was given: name it after the options.")
    return options, command


def check_complete(options: RunOptions) -> None:
    """Refuse options that exclude each other, or that lack another option which they need.

    This is apart from `resolve`, because a wrapper's defaults may hold only half of a pair.
    """
    if options.script and options.per_node:
        raise UsageError("--script and --per-node exclude each other; drop one.")
    if options.mpmd and (options.script or options.per_node or options.ranks):
        raise UsageError(
            "--mpmd takes its ranks from the blocks; drop -n, --script and --per-node."
        )
    if options.per_node and (options.ranks or options.ranks_per_node):
        raise UsageError("--per-node starts one process a node; drop -n and --ranks-per-node.")
    if not options.checkpoint and (options.checkpoint_every or options.checkpoint_exit_code):
        raise UsageError("name the files to save with --checkpoint GLOB.")
    if any(lead >= (options.time_limit or 0) for _, lead in options.warn):
        raise UsageError("--warn SIGNAL@TIME needs a --time-limit that is longer than TIME.")


def describe_options() -> str:
    """The options' part of a `--help`."""
    rows = []
    for option in OPTIONS:
        usage = ", ".join(filter(None, (option.short, option.name))) + f" {option.value}"
        rows.append(f"  {usage:<28}{option.help}{'; repeatable' if option.repeats else ''}")
    rows.append("\nTIME reads 90s, 15m, 2h, 1:30:00 or 2-00:00:00. --no-NAME turns a switch off.")
    return "run options:\n" + "\n".join(rows)
