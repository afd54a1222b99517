"""Fill a new pool's folder: HTCondor's configuration, its credentials and the user's tools."""

from __future__ import annotations

import os
import secrets
import shlex
from pathlib import Path

import psutil

from condor_mpi.pool.handle import Pool
from condor_mpi.transfer.kept.keep_places import BELOW_STATE

_CONFIG = """\
# condor-mpi's embedded pool. Each start writes this file anew.
RELEASE_DIR = {plan.htcondor.prefix}
LIBEXEC = {plan.htcondor.libexec}
LOCAL_DIR = {folder}
RUN = $(LOCAL_DIR)/lock
LOCK = $(LOCAL_DIR)/lock
LOCAL_DISK_LOCK_DIR = $(LOCAL_DIR)/lock
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD

# Take nothing from an installed HTCondor, and leave the machine as it is.
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
USER_CONFIG_FILE =
BASE_CGROUP =
ENABLE_KERNEL_TUNING = false
DISCARD_SESSION_KEYRING_ON_STARTUP = false
MAIL = /bin/true

# Loopback only, on ports of the kernel's choosing, so that pools can run side by side.
NETWORK_HOSTNAME = localhost
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
USE_SHARED_PORT = false
COLLECTOR_HOST = 127.0.0.1:0
# With UDP on, condor_submit crashes on a host without OpenSSL's legacy provider.
WANT_UDP_COMMAND_SOCKET = false

# Only who can read this folder gets in. FS authentication would admit every local user.
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS
SEC_PASSWORD_DIRECTORY = $(LOCAL_DIR)/passwords.d
SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens.d
SEC_TOKEN_SYSTEM_DIRECTORY = $(LOCAL_DIR)/tokens.d
SEC_KNOWN_HOSTS = $(LOCK)/known_hosts
COLLECTOR_BOOTSTRAP_SSL_CERTIFICATE = false
ALLOW_DAEMON = *@localhost
ALLOW_ADMINISTRATOR = *@localhost
ALLOW_NEGOTIATOR = *@localhost

# One static slot is one node, however many cores the machine has.
NUM_CPUS = {total_cpus}
MEMORY = {total_memory}
SLOT_TYPE_1 = cpus={plan.cpus}
SLOT_TYPE_1_PARTITIONABLE = false
NUM_SLOTS_TYPE_1 = {plan.nodes}
SCHEDD_NAME = pool@
DedicatedScheduler = "DedicatedScheduler@pool@"
STARTD_ATTRS = DedicatedScheduler
# Slots that a parallel job has left would be closed to other universes for ten minutes.
UNUSED_CLAIM_TIMEOUT = 5
# The schedd of 23.9.6 can crash while two parallel jobs wait. It then forgets its idle claims,
# which would keep every later job from those slots.
START = State != "Claimed" || Activity != "Idle" || $(ActivityTimer) < 15
MASTER_BACKOFF_CONSTANT = 1

# Jobs keep their output under the user's folder for state until it is delivered.
# HTCondor by itself passes the pool's PATH only to parallel jobs.
STARTER_JOB_ENVIRONMENT = "XDG_STATE_HOME={state} PATH={path}"

# Start and match at once, and skip the probes for what the pool does not offer.
RUNBENCHMARKS = false
ENABLE_URL_TRANSFERS = false
DOCKER =
SINGULARITY =
JAVA =
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 5
SCHEDD_MIN_INTERVAL = 1
"""
_LEAST_MEMORY_PER_NODE = 512  # MiB; a job that asks for none needs 128


def configure(pool: Pool) -> None:
    plan = pool.plan
    for name in ("bin", "execute", "lock", "log", "passwords.d", "spool", "tokens.d"):
        (pool.folder / name).mkdir(mode=0o700)
        _hand_over(pool, pool.folder / name)
    state = pool.folder.parents[2]  # above condor-mpi/HOST/POOL
    (state / BELOW_STATE).mkdir(mode=0o700, exist_ok=True)
    _hand_over(pool, state / BELOW_STATE)
    memory = max(psutil.virtual_memory().total >> 20, plan.nodes * _LEAST_MEMORY_PER_NODE)
    pool.config.write_text(
        _CONFIG.format(
            plan=plan,
            folder=pool.folder,
            state=state,
            path=_job_path(pool),
            total_cpus=plan.nodes * plan.cpus,
            total_memory=memory,
        )
    )
    for tool in plan.htcondor.tools():
        _write_tool(pool, tool)
    if plan.mpi.mpirun.name != "mpirun":  # such as Debian's mpirun.mpich
        (pool.bin / "mpirun").symlink_to(plan.mpi.mpirun)
    _write_secret(pool, "passwords.d/POOL", secrets.token_hex(32))
    token = pool.tool("condor_token_create", "-identity", f"{plan.account.name}@localhost")
    _write_secret(pool, "tokens.d/user", token)


def _job_path(pool: Pool) -> str:
    """The pool's PATH, quoted for its configuration, in which a value has only one line."""
    folders = pool.variables()["PATH"].split(os.pathsep)
    path = os.pathsep.join(folder for folder in folders if folder.isprintable())
    return "'" + path.replace("'", "''").replace('"', '""').replace("$", "$(DOLLAR)") + "'"


def _write_tool(pool: Pool, tool: Path) -> None:
    """Write a script that aims `tool` at this pool, from any shell, root's included."""
    lines = ["#!/bin/sh", f"export CONDOR_CONFIG={shlex.quote(str(pool.config))}"]
    if pool.plan.account.enter:
        disguised = shlex.join([*pool.plan.account.enter, str(tool)])
        lines.append(f'[ "$(command -p id -u)" = 0 ] && exec {disguised} "$@"')
    lines.append(f'exec {shlex.quote(str(tool))} "$@"')
    script = pool.bin / tool.name
    script.write_text("\n".join(lines) + "\n")
    script.chmod(0o700)


def _write_secret(pool: Pool, name: str, text: str) -> None:
    path = pool.folder / name
    path.touch(mode=0o600)
    path.write_text(text)
    _hand_over(pool, path)


def _hand_over(pool: Pool, path: Path) -> None:
    """Give the file to the pool's account, if that account could not use it otherwise."""
    if pool.plan.account.owner:
        os.chown(path, *pool.plan.account.owner)
