"""A run that the user starts directly: in a terminal, or from a job script on its first host.

All nodes see the job's directory, so nothing is transferred and the spool is a private folder.
Node 0 writes an *assignment* there, which holds the hosts, the command and the environment. It then
starts the other nodes through the batch system.
"""

from __future__ import annotations

import fcntl
import json
import os
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.paths import RECORDS, SpoolPaths
from condor_mpi.model.hints import Any
from condor_mpi.model.launch.variables import GPU_VARIABLES
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles

WORKER = "--worker"
_EACH_HOSTS_OWN = ("HOST", "HOSTNAME", "TMP", "TMPDIR", "QUEUE", *GPU_VARIABLES)

Hosts = Sequence[tuple[str, int]]


class Direct(Site):
    """A run in a terminal. Batch systems override the attributes and methods above `__init__`."""

    in_place = True
    whole_host = False
    memory_bytes = 0
    token = "1"

    name = "run"
    own_prefix = "CONDOR_MPI_"  # of variables that the batch system sets for each host

    @classmethod
    def is_here(cls, environment: Mapping[str, str]) -> bool:
        return True

    def job_number(self) -> str:
        return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"

    def read_hosts(self) -> Hosts:
        """Each host with its slots, this one first."""
        return [(os.uname().nodename, len(os.sched_getaffinity(0)))]

    def chosen(self) -> set[str]:
        """The variables that are taken to be the user's own choice."""
        return set(self.environment)

    def remote(self, host: str, command: Sequence[str]) -> list[str]:
        """The command line that runs a command on another host of the job."""
        raise NotImplementedError

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = dict(environment)
        folders = environment.get("TMPDIR", ""), "/tmp", "/var/tmp", environment.get("HOME", "")
        self.scratch = next(filter(_can_hold_programs, folders), "/tmp")

    def begin(self) -> None:
        """Become node 0 of a new run."""
        try:
            hosts, workdir = self.read_hosts(), os.getcwd()
            # In a terminal, the run must not depend on a directory that can be written.
            spools = (
                f"{self.scratch}/condor-mpi-"
                if type(self) is Direct
                else f"{workdir}/{RECORDS}/spool/"
            )
            job = self._claim(workdir, spools)
        except (OSError, ValueError, IndexError) as error:
            raise CondorMpiError(
                f"the run cannot start: {error}.",
                next_step="start it in a directory that you can write to, and leave the batch "
                "system's list of hosts as it was.",
            ) from error
        self._become(0, {"hosts": hosts, "workdir": workdir, "job": job, "spool": spools + job})

    def _claim(self, workdir: str, spools: str) -> str:
        """Create a spool and return its job id, which is unique even within one job script."""
        os.makedirs(os.path.dirname(spools), exist_ok=True)
        first = job = f"{self.name}-{self.job_number()}"
        count = 1
        while True:
            with suppress(FileExistsError):
                if not os.path.exists(f"{workdir}/{RECORDS}/{job}"):
                    os.mkdir(spools + job, 0o700)
                    return job
            count += 1
            job = f"{first}-{count}"

    def _become(self, node: int, assignment: Mapping[str, Any]) -> None:
        self._assignment = assignment
        self.node, self.nodes = node, len(assignment["hosts"])
        self.host, self.cpus = assignment["hosts"][node]
        self.slot, self.workdir = self.host, assignment["workdir"]
        self.job = self.global_id = assignment["job"]
        self.job_dir, self.spool = LocalFiles(self.workdir), SpoolPaths(assignment["spool"])
        self.chosen_variables = self.chosen()
        self.address = "127.0.0.1"
        if self.nodes > 1:
            self.address = ""
            with suppress(OSError):  # these batch systems cannot work without names that resolve
                found = socket.gethostbyname(self.host)
                self.address = "" if found.startswith("127.") else found

    def worker_commands(self, wrapper: bytes, words: Sequence[str]) -> dict[int, list[str]]:
        """Put what the other nodes need into the spool. Returns the command that starts each."""
        folder = self.spool.folder
        assignment = {**self._assignment, "system": self.name, "words": words}
        files = {
            f"{folder}/wrapper": wrapper,
            f"{folder}/assignment": json.dumps(
                {**assignment, "environment": self.environment}
            ).encode(),
            # These are created early, as NFS remembers for a minute that a file was missing.
            self.spool.contact(self.token): b"",
            self.spool.notes(self.token): b"",
        }
        for path, data in files.items():
            whole_files.replace_file(self.job_dir, path, data)
        # The wrapper needs a Python before it can read the assignment. Ours may come from
        # `module load`, so its paths are passed on the command line.
        path = f"{self.environment.get('PATH', os.defpath)}:{os.path.dirname(sys.executable)}"
        libraries = self.environment.get("LD_LIBRARY_PATH")
        start = [
            "/usr/bin/env",
            f"PATH={path}",
            *[f"LD_LIBRARY_PATH={libraries}"] * bool(libraries),
        ]
        start += ["/bin/sh", f"{folder}/wrapper", WORKER, folder]
        return {
            node: self.remote(host, [*start, str(node)])
            for node, (host, _) in enumerate(self._assignment["hosts"])
            if node
        }

    def join(self, node: int, assignment: Mapping[str, Any]) -> None:
        """Become another node. Its ranks get node 0's environment, as the job script made it."""

        def own(name: str) -> bool:
            return name in _EACH_HOSTS_OWN or name.startswith(self.own_prefix)

        theirs = {name: value for name, value in assignment["environment"].items() if not own(name)}
        self.environment = {**theirs, **{n: v for n, v in self.environment.items() if own(n)}}
        self._become(node, assignment)

    def connect(self) -> None:
        """Node 0 holds a lock until it dies, so that `status` can tell an abandoned spool."""
        if self.node == 0:
            with suppress(OSError):
                fcntl.flock(os.open(self.spool.folder, os.O_RDONLY), fcntl.LOCK_SH)

    def slots(self) -> Sequence[str]:
        return [host for host, _ in self._assignment["hosts"]]

    def setting(self, name: str) -> str:
        return "docker0,virbr0" if name == "OPENMPI_EXCLUDE_NETWORK_INTERFACES" else ""

    def seal(self, streams: bool) -> None:
        self.remove_spool()

    def remove_spool(self) -> None:
        if self.node == 0:
            with suppress(OSError):
                whole_files.remove_tree(self.job_dir, self.spool.folder)


def _can_hold_programs(folder: str) -> bool:
    is_open = os.path.isabs(folder) and os.access(folder, os.W_OK)
    return is_open and not os.statvfs(folder).f_flag & os.ST_NOEXEC


def count_slots(rows: Sequence[tuple[str, int]]) -> Hosts:
    """Add up each host's slots. A host may be listed once for each slot or queue."""
    slots: dict[str, int] = {}
    for host, count in rows:
        slots[host] = slots.get(host, 0) + count
    if not slots:
        raise ValueError("the batch system's list of hosts is empty")
    return list(slots.items())
