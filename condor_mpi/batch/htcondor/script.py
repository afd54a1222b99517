"""A job whose executable is the user's own script, which calls the wrapper on every node.

The sandbox belongs to the script, which may call the wrapper again. When the script ends, HTCondor
sends the files at the top of each node's sandbox, whether we have delivered them or not.
"""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress

from condor_mpi.batch.htcondor import inputs as htcondor_inputs
from condor_mpi.batch.site import Site
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.ledger import Ledger
from condor_mpi.model.files.lines import Line, decode_lines, encode_line
from condor_mpi.model.files.manifest import FILE, Entry, decode_manifest
from condor_mpi.model.files.paths import NODE_FOLDER, RecordPaths
from condor_mpi.model.values import shown
from condor_mpi.process import procfs
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles

_CLOCK_TICKS = 20_000_000  # nanoseconds by which the times of files and processes may lag


def _first_process(scratch: str) -> int:
    """The process that HTCondor started."""
    pid = os.getpid()
    while parent := int((procfs.status(pid) or [b"", b"0"])[1]):
        if procfs.environment(parent).get("_CONDOR_SCRATCH_DIR") != scratch:
            break
        pid = parent
    return pid


_MOST_LOOKS, _BETWEEN_LOOKS = 100, 0.3


def _sent_again(entries: Sequence[Entry], listed: Collection[str] | None) -> dict[str, str]:
    """The files that HTCondor sends when the script ends, each with its delivered name."""
    names, tops = {}, [f"{os.path.normpath(path)}/".removeprefix("./") for path in listed or ()]
    for entry in sorted(entries, key=lambda entry: -entry.node):
        sent = f"{entry.source}/".startswith(tuple(tops))
        if entry.kind == FILE and ("/" not in entry.source if listed is None else sent):
            names[entry.source] = entry.name
    return names


class ScriptCall:
    """One call of the wrapper. Each node counts the calls for itself."""

    def __init__(self, scratch: str, workdir: str) -> None:
        self._folder, self._workdir = f"{scratch}/{NODE_FOLDER}", workdir
        self.number = 1
        with suppress(OSError):
            os.makedirs(self._folder, exist_ok=True)
            self.number += sum(name.startswith("call-") for name in os.listdir(self._folder))
            os.mkdir(f"{self._folder}/call-{self.number}")
        first = _first_process(scratch)
        self.is_last = first == os.getpid()  # the script has used `exec`
        began = int(procfs.status(first)[19]) * 10**9 // os.sysconf("SC_CLK_TCK")
        age = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - began
        self._began = time.time_ns() - age
        self._delivered_until = self._began - _CLOCK_TICKS
        with suppress(OSError):
            self._delivered_until = os.stat(f"{self._folder}/delivered").st_ctime_ns

    def refuse_other_directory(self) -> None:
        """Refuse a call from a folder other than the job's working directory.

        The ranks would start in the working directory, whereas mpirun would use the script's.
        """
        with suppress(OSError):
            if not os.path.samefile(".", self._workdir):
                raise UsageError(
                    f"the job's script calls the wrapper in {shown(os.getcwd())}, but the ranks "
                    f"would start in {shown(self._workdir)}.",
                    next_step="call it there, and let the command change the directory: "
                    "`sh -c 'cd DIR && exec ./solver'`.",
                )

    def undelivered(self, ignored: Container[str]) -> Iterator[str]:
        """What the script has made or changed since it began, or since a call last delivered."""
        for folder, folders, files in os.walk(self._workdir):
            prefix = f"{folder}/"[len(self._workdir) + 1 :]
            folders[:] = [name for name in folders if prefix + name not in ignored]
            for path in (prefix + name for name in (*folders, *files)):
                with suppress(OSError):
                    changed = os.lstat(f"{self._workdir}/{path}").st_ctime_ns
                    if changed > self._delivered_until and path not in ignored:
                        yield path

    def without_inputs(
        self, made: Collection[str], job_dir: FileSystem, inputs: Sequence[str]
    ) -> list[str]:
        """Return `made` without the inputs that only seem to be new.

        An input may arrive in the clock tick in which the script begins. Its bytes then decide.
        """
        local = LocalFiles(self._workdir)

        def is_as_sent(path: str) -> bool:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                here = os.lstat(f"{self._workdir}/{path}")
                if stat.S_ISREG(here.st_mode) and here.st_ctime_ns < self._began + _CLOCK_TICKS:
                    return any(
                        whole_files.checksum(job_dir, origin) == whole_files.checksum(local, path)
                        for origin in htcondor_inputs.possible_origins(path, inputs)
                        if (there := whole_files.stat_or_none(job_dir, origin))
                        and there.size == here.st_size
                    )
            return False

        return [path for path in made if not is_as_sent(path)]

    def history(self, lines: Sequence[Line]) -> list[Line]:
        """The ledger as this call must see it.

        Other calls count only for the attempts' numbers and usage.
        """
        starts = {line["attempt"]: line for line in lines if line["event"] == "started"}
        own = {number for number, line in starts.items() if line.get("call", 1) == self.number}
        progress = (line for line in lines if line["event"] in ("stopped", "checkpoint"))
        fruitful = {starts.get(line["attempt"], {}).get("token") for line in progress}
        kept = [
            line
            for line in lines
            if line["event"] in ("started", "used", "ended") or line.get("attempt") in own
        ]
        excused = (n for n, line in starts.items() if n not in own or line["token"] in fruitful)
        return [*kept, *({"event": "stopped", "attempt": number} for number in excused)]

    def manifest(self, site: Site) -> tuple[list[Entry], bool]:
        """The files that this call had to deliver, and whether they are from before a restart."""
        ledger = Ledger(decode_lines(whole_files.read_file(site.job_dir, site.spool.ledger)), 0)
        own = [line for line in ledger.all("started") if line.get("call") == self.number]
        now = [line["attempt"] for line in own if line.get("token") == site.token]
        finished = {line["attempt"] for line in ledger.all("final")}
        earlier = [line["attempt"] for line in own if line["attempt"] in finished]
        for attempt in (*now, *earlier[-1:]):
            with suppress(ValueError):
                path = RecordPaths(site.job).manifest(attempt)
                entries = decode_manifest(whole_files.read_file(site.job_dir, path))
                return entries, attempt not in now
        return [], False

    def restore(self, site: Site, entries: Sequence[Entry]) -> None:
        """Fetch the output of a call that was not run again, as the rest of the script needs it."""
        own = [
            entry._replace(source=entry.name, name=entry.source, staged="")
            for entry in sorted(entries, key=lambda entry: entry.node == site.node)
            if not entry.shares and (entry.node == site.node or entry.copies > 1 or not entry.size)
        ]
        self._fetch(site.job_dir, own)

    def _fetch(self, job_dir: FileSystem, entries: Sequence[Entry]) -> None:
        from condor_mpi.transfer.mover import move_now

        move_now(entries, job_dir, LocalFiles(self._workdir), ".part-fetched-")

    def note_sizes(self, site: Site) -> None:
        """Note the delivered files' sizes for `catch_up`. Node 0 does it before any node leaves."""
        names = _sent_again(self.manifest(site)[0], site.rules.listed).values()
        found = ((name, whole_files.stat_or_none(site.job_dir, name)) for name in names)
        if sizes := {name: its.size for name, its in found if its}:
            line = encode_line("sizes", sizes=sizes)
            whole_files.append_line(site.job_dir, site.spool.sizes(site.meeting), line)

    def noted_sizes(self, site: Site) -> Mapping[str, int]:
        lines = decode_lines(whole_files.read_file(site.job_dir, site.spool.sizes(site.meeting)))
        return dict(lines[-1]["sizes"]) if lines else {}

    def catch_up(
        self,
        job_dir: FileSystem,
        entries: Sequence[Entry],
        listed: Collection[str] | None,
        sizes: Mapping[str, int],
    ) -> None:
        """Make each file that HTCondor will send again the same as in the job's directory.

        Otherwise one node's part of a file would take the place of the whole. Another node may have
        exited already, and HTCondor then rewrites the file in place. So if a file is shorter than
        `sizes` says, this waits for it.
        """
        for source, name in _sent_again(entries, listed).items():
            for tries_left in reversed(range(_MOST_LOOKS)):
                try:
                    self._fetch_if_other(job_dir, source, name, sizes.get(name, 0))
                    break
                except OSError as error:
                    if error.errno != errno.EIO or not tries_left:
                        raise
                time.sleep(_BETWEEN_LOOKS)

    def _fetch_if_other(self, job_dir: FileSystem, source: str, name: str, least: int) -> None:
        local = LocalFiles(self._workdir)
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            here, there = local.stat(source), job_dir.stat(name)
            if there.size < least:
                raise OSError(errno.EIO, f"{name} has become shorter since it was delivered")
            if stat.S_ISREG(here.mode) and (
                here.size != there.size
                or whole_files.checksum(local, source) != whole_files.checksum(job_dir, name)
            ):
                mode, now = stat.S_IMODE(here.mode), int(time.time())
                self._fetch(job_dir, [Entry(name, source, FILE, there.size, mode, now, 0)])

    def note_delivered(self) -> None:
        """Mark the time of delivery, and wait until any new file would have a later time."""
        times = []
        for name in ("delivered", *["tick"] * 1000):
            with open(f"{self._folder}/{name}", "wb") as file:
                os.utime(file.fileno())
                times.append(os.fstat(file.fileno()).st_ctime_ns)
            if times[-1] > times[0]:
                return
            time.sleep(0.002)
