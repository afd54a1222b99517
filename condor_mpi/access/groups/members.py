"""Pass a hold, a release or a removal of one member on to the rest of its group.

Members that are running do that too, if they can.
"""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress

from condor_mpi.access.groups.cluster import Group
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import HELD, IDLE, REMOVED, RUNNING, value
from condor_mpi.model.files.lines import encode_line


def keep_together(group: Group) -> None:
    """Hold, release or remove members, so that the group acts as one job."""
    idle, held = group.having(IDLE), group.first_held
    if not group.has_node_0:
        if idle or group.having(HELD):  # they would need a slot only to learn that it is over
            waiting = f"{group.constraint} && (JobStatus == {IDLE} || JobStatus == {HELD})"
            schedd.remove_all(waiting, "the group's job has ended")
    elif group.is_being_removed:
        rest = f"{group.constraint} && JobStatus != {REMOVED}"
        schedd.remove_all(rest, f"as member {schedd.job_id(group.having(REMOVED)[0])} was removed")
    elif held is not None and (idle or group.having(RUNNING)) and not group.log.ending:
        last_hold = max(value(ad, "EnteredCurrentStatus") for ad in group.having(HELD))
        released = (ad for ad in idle if value(ad, "LastJobStatus") == HELD)
        if any(value(ad, "EnteredCurrentStatus") > last_hold for ad in released):
            schedd.release(f"{group.constraint} && JobStatus == {HELD}")
        else:
            # condor_hold adds "(by user NAME)" to the reason again.
            why = re.sub(r" \(by user [^()]*\)$", "", value(held, "HoldReason", ""))
            reason = f"member {schedd.job_id(held)} was held: {why}"
            schedd.hold(f"{group.constraint} && JobStatus != {HELD}", reason)
    if not group.has_all_slots:
        report_withdrawn(group)


def report_withdrawn(group: Group) -> None:
    """Tell node 0 which members should not be running, as HTCondor may fail to signal them."""
    log = group.log
    if log.ending or not log.tries or (last := log.tries[-1]).is_closed or not last.is_complete:
        return
    # Ask the queue after reading the log. Otherwise an idle member might be about to start.
    group.refresh()
    stopped = (ad for status in (IDLE, REMOVED, HELD) for ad in group.having(status))
    nodes = {value(ad, "ProcId") for ad in stopped} - last.departed
    lines = (encode_line("left", id=last.members[node].id, time=time.time()) for node in nodes)
    with suppress(OSError), open(group.spool.gather_log, "ab") as file:
        if nodes and os.fstat(file.fileno()).st_uid == os.geteuid():
            file.write(b"\n" + b"".join(lines))
