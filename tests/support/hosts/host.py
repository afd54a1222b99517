"""One test host: its own network, host name, PIDs and root, alive as long as a pipe stays open."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from support.hosts.processes import Process, read_processes
from support.software.image import image

_BOOT = Path(__file__).with_name("boot.sh")
_NAMESPACES = ["--net", "--uts", "--ipc", "--mount", "--pid"]


class Host:
    def __init__(self, name: str, address: str, folder: Path) -> None:
        self.name = name
        self.address = address
        self.folder = folder
        self.logs = folder / "log"
        self._unshare: subprocess.Popen | None = None
        for part in ("root", "upper", "work", "log", "scratch"):
            (folder / part).mkdir(parents=True)

    def preinstall(self, path: str) -> Path:
        """Before boot, return where to create the file that will be `path` on this host."""
        target = self.folder / "upper" / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    def boot(self, mounts: list[tuple[str, Path, Path]], suite: str) -> None:
        """Create the host, with each ("ro" or "rw", source, target) mounted; start no daemon."""
        own = [("rw", self.logs, "/var/log/condor"), ("rw", self.folder / "scratch", "/scratch")]
        boot = ["bash", _BOOT, self.name, self.folder, image(suite)]
        boot += [word for mount in [*own, *mounts] for word in mount]
        with open(self.logs / "boot", "w") as log:
            self._unshare = subprocess.Popen(
                ["unshare", *_NAMESPACES, "--fork", "--kill-child", *boot],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                bufsize=0,
                start_new_session=True,
            )
        if self._unshare.stdout.readline() != b"booted\n":
            raise RuntimeError(f"{self.name} did not boot:\n{(self.logs / 'boot').read_text()}")
        parent = self._unshare.pid
        self.init_pid = int(Path(f"/proc/{parent}/task/{parent}/children").read_text())

    def start_condor(self) -> None:
        self._unshare.stdin.write(b"start\n")

    def power_off(self) -> None:
        if self._unshare:
            self._unshare.communicate()
            self._unshare = None

    def path(self, path: str | Path) -> Path:
        return Path(f"/proc/{self.init_pid}/root") / os.fspath(path).lstrip("/")

    def processes(self) -> list[Process]:
        return read_processes(self.name, self.path("/proc"))

    def command(self, words: tuple, *, uid: int, cwd: Path, env: dict[str, str]) -> list[str]:
        """Return the command line that runs `words` on this host."""
        enter = ["nsenter", f"--target={self.init_pid}", *_NAMESPACES, f"-S{uid}", f"-G{uid}"]
        variables = [f"{name}={value}" for name, value in env.items()]
        return [*enter, "/usr/bin/env", "-i", "-C", str(cwd), *variables, *map(str, words)]
