"""A real HTCondor pool of several hosts on this machine. It needs root."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from support import blocking
from support.hosts import config as configuration
from support.hosts.commands import Commands
from support.hosts.faults import Faults
from support.hosts.host import Host
from support.hosts.network import Switch
from support.hosts.processes import Process
from support.jobs.job import Job
from support.jobs.submitting import Submitting
from support.software import conda
from support.software.cache import CACHE, CLONE, SOFTWARE
from support.software.image import SLOT_USERS, SUITE, USERS
from support.software.product import SOURCE, VENV, WATCH_LOOP, product_venv
from support.waiting import WaitTimeout, wait_until

LOG_OPENS = "STARTER_DEBUG = D_SYSCALLS\nMAX_STARTER_LOG = 0"
KEEP_DIR = "/var/lib/condor-mpi"
_BESIDE_SANDBOXES = "/scratch/kept"
_DEFAULT_PYTHONS = {"ep1": "oldest", "ep2": "newest"}
_JOB_UIDS = {65534, *USERS.values(), *SLOT_USERS.values()}
_DAEMONS = {f"condor_{name}"[:15] for name in ("collector", "negotiator", "schedd", "startd")}


class Pool(Commands, Submitting, Faults):
    """The access point `ap` and execute hosts `ep1`, `ep2`..., up inside a `with` block.

    Each execute host has `slots` static slots of `cpus` CPUs, or one partitionable slot of `cpus`.
    Jobs run as `nobody`; with `slot_users`, as `slot1`, `slot2`...; with `shared_filesystem`, as
    their owner, whose home every host then sees. `pythons` maps a host to the key in
    `conda.PYTHONS` of its `python3`; the others have Debian's. `suite` is the Debian suite that
    every host boots, and so chooses the release of HTCondor.
    """

    # Whether a turn of a node's event loop that may block is an error. Benchmarks go without.
    watch_loop = False

    def __init__(
        self,
        hosts: int = 3,
        *,
        cpus: int = 2,
        slots: int = 2,
        partitionable: bool = False,
        slot_users: bool = False,
        shared_filesystem: bool = False,
        pythons: dict[str, str] | None = None,
        config: str = "",
        host_config: dict[str, str] | None = None,
        suite: str = SUITE,
    ) -> None:
        self.suite = suite
        self.execute_hosts = [f"ep{number + 1}" for number in range(hosts)]
        self.slots = 1 if partitionable else slots
        self.cpus, self.partitionable = cpus, partitionable
        self.hosts: dict[str, Host] = {}
        self.jobs: list[Job] = []
        # Set this after a lasting change to a host, and the next test gets a new pool.
        self.damaged = False
        # `reset` runs the callbacks that are added here.
        self.undo = contextlib.ExitStack()
        self._shared_filesystem = shared_filesystem
        self._pythons = _DEFAULT_PYTHONS if pythons is None else pythons
        self._execute_config = configuration.execute_host(
            cpus=cpus, slots=self.slots, partitionable=partitionable, slot_users=slot_users
        )
        self._config = config
        self._host_config = host_config or {}

    def __enter__(self) -> Pool:
        (CACHE / "pools").mkdir(parents=True, exist_ok=True)
        self.folder = _new_folder(CACHE / "pools", 0o755)
        with contextlib.ExitStack() as stack:
            self.switch = stack.enter_context(contextlib.closing(Switch(self.folder)))
            (self.folder / "shared").mkdir()
            self._blocked = self.folder / "shared/blocked"
            self._blocked.touch()
            self._blocked.chmod(0o666)
            for user, uid in USERS.items():
                (self.folder / "home" / user).mkdir(parents=True)
                os.chown(self.folder / "home" / user, uid, uid)
            for number, name in enumerate(["ap", *self.execute_hosts], 1):
                self.hosts[name] = Host(name, f"10.77.0.{number}", self.folder / name)
                stack.callback(self.hosts[name].power_off)
            for host in self.hosts.values():
                self._install(host)
                host.boot(self._mounts(host), self.suite)
                self.switch.connect(host)
            self._start_condor()
            self._shutdown = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._shutdown:
            self.check_no_loop_blocked()

    def check_no_loop_blocked(self) -> None:
        found = set(self._blocked.read_text().splitlines())
        self._blocked.write_text("")
        assert not found, "a node's event loop could have blocked:\n" + "\n".join(sorted(found))

    def _install(self, host: Host) -> None:
        names = "".join(f"{other.address} {other.name}\n" for other in self.hosts.values())
        host.preinstall("/etc/hosts").write_text(f"127.0.0.1 localhost\n{names}")
        parts = [
            configuration.COMMON,
            configuration.ACCESS_POINT if host.name == "ap" else self._execute_config,
            configuration.PARTITIONABLE if self.partitionable else "",
            configuration.SHARED_FILESYSTEM if self._shared_filesystem else "",
            self._config,
            self._host_config.get(host.name, ""),
        ]
        host.preinstall("/etc/condor/config.d/50-test.conf").write_text("\n".join(parts) + "\n")
        if self.watch_loop and host.name == "ap":
            source = Path(blocking.__file__).read_text()
            call = f"watch_commands({source!r}, {str(self._blocked)!r})"
            host.preinstall(WATCH_LOOP).write_text(f"{source}\n{call}\n")
        if host.name != "ap":
            # Hard links need the sandboxes' file system, which is not the root's here.
            kept = host.folder / _BESIDE_SANDBOXES.lstrip("/")
            kept.mkdir()
            kept.chmod(0o1777)
            host.preinstall(KEEP_DIR).symlink_to(_BESIDE_SANDBOXES)
        if age := self._pythons.get(host.name):
            # HTCondor puts /usr/bin first on a job's PATH.
            host.preinstall("/usr/bin/python3").symlink_to(conda.python(age))

    def _mounts(self, host: Host) -> list[tuple[str, Path, Path]]:
        shared, home = self.folder / "shared", self.folder / "home"
        mounts = [("ro", SOFTWARE, SOFTWARE), ("rw", shared, shared)]
        if host.name == "ap" or self._shared_filesystem:
            mounts += [("rw", home, home)]
        if host.name == "ap":
            mounts += [("ro", product_venv(self.suite), VENV), ("rw", CLONE, SOURCE)]
        return mounts

    def _start_condor(self) -> None:
        def reported(*query: str) -> int:
            return len(self.on("ap", "condor_status", *query, check=False).stdout.split())

        self.hosts["ap"].start_condor()
        # Users cannot write bytecode into the clone, and would compile it for every command.
        self.on("ap", "python3", "-m", "compileall", "-q", SOURCE / "condor_mpi", check=False)
        try:
            wait_until(lambda: reported("-collector", "-af", "Name"), 60, "the collector")
            for name in self.execute_hosts:
                self.hosts[name].start_condor()
            slots = len(self.execute_hosts) * self.slots
            wait_until(lambda: reported("-af", "Name") >= slots, 60, f"{slots} slots")
            wait_until(lambda: reported("-schedd", "-af", "Name"), 60, "the schedd")
        except WaitTimeout as error:
            raise WaitTimeout(f"{error}\n{self.daemon_logs()}") from None
        self._first_daemons = self._daemons()

    def path(self, host: str, path: str | Path) -> Path:
        """Return a path by which the test reaches a host's file."""
        return self.hosts[host].path(path)

    @staticmethod
    def inside(path: Path) -> Path:
        """Return a path from `Pool.path` as its host sees it; any other stays as it is."""
        return Path(re.sub(r"^/proc/\d+/root(?=/)", "", str(path)))

    def workdir(self, user: str = "submitter") -> Path:
        """Make a folder for a user. It has the same path for the test and on the access point."""
        folder = _new_folder(self.folder / "home" / user, 0o755)
        os.chown(folder, USERS[user], USERS[user])
        return folder

    def shared_dir(self) -> Path:
        """Make a folder that anyone can write, with the same path for the test and every host."""
        return _new_folder(self.folder / "shared", 0o777)

    def local_dir(self) -> Path:
        """Make one folder on each execute host, beside the sandboxes; return their common path."""
        path = Path("/scratch", f"local-{os.urandom(4).hex()}")
        for host in self.execute_hosts:
            self.path(host, path).mkdir()
            self.path(host, path).chmod(0o1777)
        return path

    def kept_copies(self) -> list[Path]:
        """List what all execute hosts hold in the /var/lib/condor-mpi that they booted with."""
        folders = (self.path(host, _BESIDE_SANDBOXES) for host in self.execute_hosts)
        return [copy for folder in folders for copy in folder.iterdir()]

    def remove_keep_dir(self, *hosts: str) -> None:
        """Take /var/lib/condor-mpi from the named hosts, or from all, until `reset`."""
        for host in hosts or self.execute_hosts:
            self.path(host, KEEP_DIR).unlink()
            self.undo.callback(self.path(host, KEEP_DIR).symlink_to, _BESIDE_SANDBOXES)
            self.undo.callback(self.on, host, "rm", "-rf", KEEP_DIR)

    def processes(self, *hosts: str) -> list[Process]:
        """List every process on the named hosts, or on all execute hosts."""
        names = hosts or self.execute_hosts
        return [process for name in names for process in self.hosts[name].processes()]

    def surviving_processes(self) -> list[Process]:
        """List the processes on execute hosts that belong to a job's account."""
        return [
            process
            for process in self.processes()
            if process.uid in _JOB_UIDS and not process.name.startswith("condor_start")
        ]

    def chirp_opens(self) -> list[str]:
        """List the files that jobs have opened through chirp, on a pool with `LOG_OPENS`."""
        logs = (log for host in self.hosts.values() for log in host.logs.glob("StarterLog.slot*"))
        return [line for log in logs for line in re.findall("request: open .*", log.read_text())]

    def daemon_logs(self, lines: int = 15) -> str:
        """Return the end of each daemon's log."""
        logs = [log for host in self.hosts.values() for log in sorted(host.logs.glob("[A-Zb]*"))]
        tails = {log: log.read_text(errors="replace").splitlines()[-lines:] for log in logs}
        return "\n".join("\n".join([f"-- {log}", *tail]) for log, tail in tails.items())

    def reset(self) -> None:
        """Remove all jobs and undo all faults; set `damaged` if the pool is not as new then."""
        self.damaged |= self._daemons() != self._first_daemons
        if not self.damaged:
            self.on("ap", "condor_rm", "-all", check=False)
            try:
                wait_until(self._is_idle, 10)
            except WaitTimeout:
                self.damaged = True
        self.undo.close()
        self.jobs.clear()
        for copy in [] if self.damaged else self.kept_copies():
            shutil.rmtree(copy, ignore_errors=True)
        self.check_no_loop_blocked()

    def _is_idle(self) -> bool:
        # Killing what is left spares the 30 s that HTCondor gives a job that ignores TERM.
        for process in self.surviving_processes():
            self.on(process.host, "kill", "-KILL", process.pid, check=False)
        names = {process.name for process in self.processes(*self.hosts)}
        if names & {"condor_starter", "condor_shadow"}:
            return False
        queue = self.on("ap", "condor_q", "-allusers", "-af", "ClusterId", check=False)
        return not queue.returncode and not queue.stdout

    def _daemons(self) -> set[tuple[str, int]]:
        table = self.processes(*self.hosts)
        masters = {(each.host, each.pid) for each in table if each.name == "condor_master"}
        return {
            (each.host, each.pid)
            for each in table
            if each.name in _DAEMONS and (each.host, each.parent) in masters
        }


def _new_folder(parent: Path, mode: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="t", dir=parent))
    folder.chmod(mode)
    return folder
