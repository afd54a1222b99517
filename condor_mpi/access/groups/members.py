"""Do for all members of a group what was done for one. Running members do that too, if they can."""

from __future__ import annotations

from condor_mpi.access.groups.cluster import Group
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import HELD, IDLE, RUNNING, value


def keep_together(group: Group) -> None:
    idle, held = group.having(IDLE), group.first_held
    if not group.has_node_0:
        if idle or group.having(HELD):  # they would need a slot only to learn that it is over
            waiting = f"{group.constraint} && (JobStatus == {IDLE} || JobStatus == {HELD})"
            schedd.remove_all(waiting, "the group's job has ended")
    elif held is not None and (idle or group.having(RUNNING)) and not group.log.ending:
        last_hold = max(value(ad, "EnteredCurrentStatus") for ad in group.having(HELD))
        released = (ad for ad in idle if value(ad, "LastJobStatus") == HELD)
        if any(value(ad, "EnteredCurrentStatus") > last_hold for ad in released):
            schedd.release(f"{group.constraint} && JobStatus == {HELD}")
        else:
            reason = f"member {schedd.job_id(held)} was held: {value(held, 'HoldReason')}"
            schedd.hold(f"{group.constraint} && JobStatus != {HELD}", reason)
