"""Names of attributes in a member's ClassAd, which is HTCondor's description of that job.

`submit_templates/group.sub` shows how HTCondor acts on them.
"""

SIZE = "CondorMpiGroupSize"
GATHER_TIMEOUT = "CondorMpiGatherTimeout"  # the default, if `submit` has worked it out
# HTCondor removes the jobs that match this when the member leaves the queue, however it leaves.
REMOVES_OTHERS = "OtherJobRemoveRequirements"

# The wrapper sets these. The first two hold the time of the member's start (JobCurrentStartDate),
# so they apply to that start only. A member that has set neither is held when it exits, unless
# a signal has killed it.
RETURNS = "CondorMpiReturns"  # the member goes back to the queue
LEAVES = "CondorMpiLeaves"  # the member leaves the queue
HOLD_REASON = "CondorMpiHoldReason"
NOT_BEFORE = "CondorMpiNotBefore"  # the time of the next try, which can depend on the host

# The companion sets these.
DEFERRED_UNTIL = "CondorMpiDeferredUntil"  # a time; once past, it says when the group got its turn
WAITS_FOR = "CondorMpiWaitsFor"  # the cluster (job number) of the group that is in the way
