"""The limits on run time and on silence. Neither counts time during which the job is suspended."""

from __future__ import annotations

from condor_mpi.model.errors import LIMIT_REACHED
from condor_mpi.model.outcome import LIMIT, Outcome
from condor_mpi.model.values import format_duration, signal_name, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.stacks import RANKS_WERE
from condor_mpi.protocol.messages import DRIVER
from condor_mpi.protocol.requests import Inspected
from condor_mpi.protocol.tasks import NEVER, Task


def limit_time(attempt: Attempt, limit: float) -> Task[None]:
    for number, lead in sorted(attempt.options.warn, key=lambda warning: -warning[1]):
        if (yield from attempt.run_for(limit - lead)):
            attempt.tell_nodes("warn the ranks", requests.Signal(number))
            attempt.port.record("signal", signal=signal_name(number), cause="--warn")
    if (yield from attempt.run_for(limit)):
        message = f"the job reached its limit of {format_duration(limit)} (--time-limit)."
        attempt.conclude(Outcome(LIMIT, LIMIT_REACHED, message))


def await_silence(attempt: Attempt, limit: float) -> Task[list[Inspected] | None]:
    """Wait until the job has printed and written nothing for `limit` seconds, counted from now.

    Returns the nodes' reports, or None if the attempt ends first.
    """
    watch = attempt.stopwatch
    last_write = watch.read()
    while (yield from attempt.run_for(max(attempt.last_output, last_write) + limit)):
        if watch.read() < attempt.last_output + limit:
            continue
        yield from attempt.while_undecided(lambda: watch.running)
        asked_at = watch.read()  # a quick answer says nothing of the time until the slowest
        round_ = attempt.nodes.ask_all(requests.Inspect(), attempt.for_files())
        yield from round_.wait(attempt.decided)
        age = min((answer.last_write_age for answer in round_.answers.values()), default=NEVER)
        last_write = watch.read() if round_.errors else watch.read_ago(age)
        if asked_at - last_write < limit:
            last_write += 0.1  # a look at every file is not worth repeating sooner
        elif watch.running and watch.read() - attempt.last_output >= limit:
            return [round_.answers[node] for node in sorted(round_.answers)]
    return None


def _who(ranks: list[int]) -> str:
    numbers = some((rank for rank in ranks if rank != DRIVER), 64)
    return " and ".join(["the script"] * (DRIVER in ranks) + [f"rank {numbers}"] * bool(numbers))


def limit_silence(attempt: Attempt, limit: float) -> Task[None]:
    if (answers := (yield from await_silence(attempt, limit))) is not None:
        ranks: dict[str, list[int]] = {}
        for rank, state in (pair for answer in answers for pair in answer.states):
            ranks.setdefault(state, []).append(rank)
        states = (f"{state}: {_who(which)}" for state, which in ranks.items())
        first = f"the job printed and wrote nothing for {format_duration(limit)} (--silence-limit)."
        first += RANKS_WERE
        attempt.conclude(Outcome(LIMIT, LIMIT_REACHED, "\n".join((first, *states))))
