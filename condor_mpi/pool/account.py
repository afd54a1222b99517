"""The account that the pool, its jobs and its clients run as.

That is the user's own, except for root: HTCondor takes no job from root, and started by root it
would want accounts of its own. So root poses as `nobody`, while keeping the access to its own files
that its Python, its cache and its jobs need.
"""

from __future__ import annotations

import os
import pwd
import shutil
from dataclasses import dataclass

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.pool.commands import CommandError, run


@dataclass(frozen=True)
class Account:
    name: str
    enter: tuple[str, ...] = ()
    """The words before a command that make it run as this account."""
    owner: tuple[int, int] | None = None
    """The user and group to give the pool's files to, if ours will not do."""


def pool_account() -> Account:
    if os.geteuid() != 0:
        try:
            return Account(pwd.getpwuid(os.geteuid()).pw_name)
        except KeyError:
            raise CondorMpiError(
                f"HTCondor needs a user name, and user ID {os.geteuid()} has none.",
                next_step="run this as a user that `getent passwd` knows.",
            ) from None
    evidence = []
    for account in _disguises():
        try:
            run([*account.enter, "true"])
        except CommandError as error:
            evidence.append(error.evidence)
        else:
            return account
    raise CondorMpiError(
        "HTCondor takes no job from root, and root cannot pose as `nobody` here.\n"
        + "\n".join(evidence or ["    there is no such account"]),
        next_step="run this as an ordinary user, or install util-linux 2.35 or later.",
    )


def _disguises() -> list[Account]:
    """The ways for root to run a command as `nobody`, in the order in which to try them."""
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        return []
    uid, gid = nobody.pw_uid, nobody.pw_gid
    namespace = (
        shutil.which("unshare") or "unshare",
        *("--user", f"--map-user={uid}", f"--map-group={gid}"),
    )
    # Most containers forbid user namespaces. So this switches user, but keeps the capability to
    # use any file. The secure bit makes access(2) honour that capability too.
    switch = (
        shutil.which("setpriv") or "setpriv",
        *(f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--securebits=+no_setuid_fixup"),
        *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
    )
    return [Account("nobody", namespace), Account("nobody", switch, owner=(uid, gid))]
