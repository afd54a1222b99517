"""Run commands on a pool's hosts."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from support.software.image import USERS
from support.software.product import VENV

if TYPE_CHECKING:
    from support.hosts.pool import Pool

_UIDS = {"root": 0, "nobody": 65534, **USERS}
_OF_A_STUCK_JOB = "JobBatchName", "JobStatus", "CurrentHosts", "NumJobStarts", "HoldReason"


class Commands:
    """The part of `Pool` that runs commands."""

    def command(
        self: Pool,
        host: str,
        *words: object,
        user: str = "root",
        cwd: Path | None = None,
        env: dict[str, str] | None = None,
    ) -> list[str]:
        """Return a command line for `subprocess` that runs `words` on a host."""
        home = self.folder / "home" / user if user in USERS else Path("/")
        variables = {
            "PATH": (f"{VENV}/bin:" if host == "ap" else "") + "/usr/local/bin:/usr/sbin:/usr/bin",
            "HOME": str(home),
            "USER": user,
            "LANG": "C.UTF-8",
            **(env or {}),
        }
        if cwd and user in USERS:
            _hand_over(cwd, USERS[user])
        folder = self.inside(cwd or home)
        return self.hosts[host].command(words, uid=_UIDS[user], cwd=folder, env=variables)

    def on(
        self: Pool,
        host: str,
        *words: object,
        check: bool = True,
        input: str | bytes = "",
        timeout: float = 120,
        **where: object,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command, as root unless `user=` is given; `cwd=` and `env=` are also taken."""
        try:
            done = subprocess.run(
                self.command(host, *words, **where),
                input=os.fsdecode(input),
                capture_output=True,
                encoding="utf-8",
                errors="surrogateescape",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired as error:
            if words[0] == "condor-mpi":  # it may have waited for a job
                queue = self.on("ap", "condor_q", "-allusers", "-af:jr", *_OF_A_STUCK_JOB)
                error.add_note(f"The queue, with {' '.join(_OF_A_STUCK_JOB)}:\n{queue.stdout}")
            raise
        done.args = [str(word) for word in words]
        if check and done.returncode:
            output = done.stdout + done.stderr
            raise AssertionError(f"{done.args} on {host} ended with {done.returncode}:\n{output}")
        return done

    def as_user(
        self: Pool, *words: object, user: str = "submitter", **options: object
    ) -> subprocess.CompletedProcess[str]:
        """Run a command on the access point as `submitter`, or as `user="colleague"`."""
        return self.on("ap", *words, user=user, **options)

    def cli(self: Pool, *words: object, **options: object) -> subprocess.CompletedProcess[str]:
        return self.as_user("condor-mpi", *words, **options)


def _hand_over(folder: Path, uid: int) -> None:
    """Give a user what the test, which runs as root, has put in that user's own folder."""
    if folder.stat().st_uid != uid:
        return
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            path = os.path.join(parent, name)
            try:
                if os.lstat(path).st_uid == 0:
                    os.lchown(path, uid, uid)
            except FileNotFoundError:
                continue
