"""What a group's member does before the nodes meet, and after its part in the job is over.

HTCondor starts each member on its own. So the members first *gather*: they wait for each other by
writing to one log. A *try* is one such round of waiting. The log also records the job's *ending*,
so a member that starts after it does not run the program again. A member has *checked in* once it
has reached the folder that holds the log.
"""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from condor_mpi.batch.htcondor.group import Group
from condor_mpi.model.errors import OUR_FAILURE, TRY_AGAIN, CondorMpiError
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.groups.gather_log import Ending
from condor_mpi.model.options import RunOptions
from condor_mpi.node.boot.leaving import end_loop, tell
from condor_mpi.node.head.replay import Replay
from condor_mpi.protocol.gathering import Runner, gather
from condor_mpi.protocol.tasks import Task, Tasks

_PAUSE = 0.2
_FOR_NODE_0 = 10  # seconds that a member waits for node 0 to say how the attempt has ended
_ONCE_SIGNALLED = 1


def join_group(
    site: Group,
    options: RunOptions,
    command: Sequence[str],
    refusal: CondorMpiError | None,
    run: Runner,
    tasks: Tasks,
) -> Task[CondorMpiError | None]:
    """Wait for the other members. Ends the loop unless this member is to go on and meet them.

    `refusal` and the result are each a reason why the job must not run, or None.
    """
    yield from run(site.update)
    # Node 0 can report a refusal alone, so it does not wait for the others' slots.
    if not site.log.ending and site.node == 0 and refusal:
        return refusal
    if not site.log.ending:
        if site.log.returning:
            yield from run(site.heed_owner)
        arrival = yield from run(lambda: site.arrival(options, command))
        if (yield from gather(arrival, site, run, tasks)):
            return refusal or (None if site.node else site.differing_commands())
    if (ending := site.log.ending) and site.node == 0:
        replay = Replay(site.job_dir, RecordPaths(site.job))
        end_loop((yield from run(partial(_repeat, site, ending, replay))))
    end_loop(TRY_AGAIN, seal_streams=True)


def _repeat(site: Group, ending: Ending, replay: Replay) -> int:
    """Print a finished job's stdout and stderr again, from the run record. Returns the exit code.

    This is needed when HTCondor has failed to fetch them, and so starts node 0 once more.
    """
    missing = []
    site.unlink_stdout()
    for attempt, name, size in ending.streams:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            replay.write(attempt, name, size)
        if replay.written[attempt, name] < size:
            missing.append(RecordPaths(site.job).stream(attempt, name))
    if ending.message:
        tell(ending.message)
    for path in missing:
        tell(f"the job has ended, but its output cannot be repeated: {path} is not whole.")
    site.has_output = True
    return ending.exit_code or OUR_FAILURE * bool(missing)


def depart(
    site: Group, ending: tuple[int, bool], trouble: str, patience: float, is_signalled: bool
) -> tuple[int, bool]:
    """Tell HTCondor what to do with this member once it has exited.

    `ending` and the result are each an exit code, and whether to withhold stdout and stderr. A
    member that is cut off from the access point keeps trying for up to `patience` seconds. HTCondor
    cannot end it anyway until it is connected again.
    """
    result, done = [ending], threading.Event()

    def keep_trying() -> None:
        while not done.is_set():
            try:
                result[0] = _settle(site, *ending, trouble, is_signalled)
                done.set()
            except OSError:
                time.sleep(_PAUSE)

    if site.exchange:
        threading.Thread(target=keep_trying, daemon=True).start()
        deadline = time.monotonic() + patience
        while not done.wait(_PAUSE) and time.monotonic() < deadline:
            if is_signalled or signal.sigpending() & {*site.stop_signals}:
                deadline = min(deadline, time.monotonic() + _ONCE_SIGNALLED - 2 * _PAUSE)
    exit_code, seal_streams = result[0]
    return exit_code, seal_streams or bool(site.node and site.is_checked_in)


def _settle(
    site: Group, exit_code: int, seal_streams: bool, trouble: str, is_signalled: bool
) -> tuple[int, bool]:
    """Have the member held, removed from the queue or put back. Returns what `depart` does."""
    if trouble or not site.is_checked_in:
        site.hold(trouble or "a member could not check in")
        return exit_code, seal_streams
    site.update()
    own, deadline = site.own_try, time.monotonic() + _FOR_NODE_0
    while site.node and own and own.is_complete and not (own.is_closed or site.log.ending):
        if is_signalled or 0 in own.departed or time.monotonic() > deadline:
            break
        time.sleep(_PAUSE)
        site.update()
    if site.log.ending and (site.node or site.has_output):
        site.leave_queue()
        # DAGMan removes all members once one has failed. So only node 0, which exits last, may exit
        # with an error.
        return 0 if site.node else exit_code, seal_streams
    if own and own.hold and not site.log.ending:
        site.hold(own.hold)
    else:
        site.return_to_queue()
    return exit_code or TRY_AGAIN, seal_streams
