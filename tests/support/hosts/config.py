"""The HTCondor configuration of a test pool."""

from __future__ import annotations

COMMON = """
CONDOR_HOST = ap
NETWORK_INTERFACE = eth0
ENABLE_IPV6 = false
UID_DOMAIN = $(HOSTNAME)
FILESYSTEM_DOMAIN = $(HOSTNAME)
EXECUTE = /scratch/$(HOSTNAME)
BASE_CGROUP =
ENABLE_KERNEL_TUNING = false
DISCARD_SESSION_KEYRING_ON_STARTUP = false
MAIL = /bin/true
PREEN =
# Otherwise condor_vacate cannot find a single slot.
ENABLE_STARTD_DAEMON_AD = false
# Anyone on the pool's private network is trusted: never use this outside a test.
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, CLAIMTOBE
SEC_CLIENT_AUTHENTICATION_METHODS = FS, CLAIMTOBE
SEC_READ_AUTHENTICATION_METHODS = FS, CLAIMTOBE
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
DEFAULT_USERLOG_FORMAT_OPTIONS = ISO_DATE SUB_SECOND
# Start daemons and jobs, and restart crashed daemons, as soon as possible.
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2
MASTER_BACKOFF_CONSTANT = 1
MASTER_BACKOFF_FACTOR = 1
RUNBENCHMARKS = false
# The other plugins are Python programs, which every starter would run.
FILETRANSFER_PLUGINS = $(LIBEXEC)/curl_plugin
"""

ACCESS_POINT = """
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD
# Or a vanilla job would wait 10 minutes for the slots of the parallel jobs before it.
UNUSED_CLAIM_TIMEOUT = 10
# The harness follows jobs here, whatever becomes of their own logs.
EVENT_LOG = $(LOG)/EventLog
EVENT_LOG_MAX_SIZE = 0
EVENT_LOG_FORMAT_OPTIONS = ISO_DATE SUB_SECOND
"""

# A startd takes a second or more to report a claim. Offered the same partitionable slot twice
# in that time, a schedd before 25.11 forgets the first claim, and the job never starts.
PARTITIONABLE = "NEGOTIATOR_CYCLE_DELAY = 6"

SHARED_FILESYSTEM = """
FILESYSTEM_DOMAIN = pool
UID_DOMAIN = pool
TRUST_UID_DOMAIN = true
"""


def execute_host(*, cpus: int, slots: int, partitionable: bool, slot_users: bool) -> str:
    lines = [
        "DAEMON_LIST = MASTER STARTD",
        'DedicatedScheduler = "DedicatedScheduler@ap"',
        "STARTD_ATTRS = $(STARTD_ATTRS) DedicatedScheduler",
        "RANK = Scheduler =?= $(DedicatedScheduler)",
        f"NUM_CPUS = {cpus * slots}",
        f"MEMORY = {cpus * slots * 1024}",
        f"SLOT_TYPE_1 = cpus={cpus}",
        f"SLOT_TYPE_1_PARTITIONABLE = {partitionable}",
        f"NUM_SLOTS_TYPE_1 = {slots}",
    ]
    if slot_users:
        for number in range(1, 9):
            lines += [f"SLOT{number}_USER = slot{number}", f"SLOT1_{number}_USER = slot{number}"]
    return "\n".join(lines)
