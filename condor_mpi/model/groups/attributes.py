"""The attributes in a member's ad. `submit_templates/group.sub` shows how HTCondor acts on them."""

SIZE = "CondorMpiGroupSize"
GATHER_TIMEOUT = "CondorMpiGatherTimeout"  # the default, if `submit` has worked it out
REMOVES_OTHERS = "OtherJobRemoveRequirements"  # HTCondor acts on it however the member leaves

# The wrapper sets these. The first two hold a JobCurrentStartDate, so they speak of one start only.
# A member that has set neither is held when it exits.
RETURNS = "CondorMpiReturns"  # it goes back to the queue
LEAVES = "CondorMpiLeaves"  # it leaves the queue
HOLD_REASON = "CondorMpiHoldReason"
NOT_BEFORE = "CondorMpiNotBefore"  # the time of the next try

# The companion sets these.
DEFERRED_UNTIL = "CondorMpiDeferredUntil"  # once past, it is when the group got its turn
WAITS_FOR = "CondorMpiWaitsFor"  # the cluster of the group that is in the way
