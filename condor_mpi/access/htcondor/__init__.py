"""Ask HTCondor: the schedd, the slots, the event log and the hosts' history."""
