"""Move files between a node and the access point, in either direction, or between two nodes.

A file is streamed under a temporary name, and hashed on the way. After a break it goes on from the
last byte that arrived. It gets its name once it is whole. Work goes in passes over what is still
owed, so that one file which cannot be written does not hold up the others.
"""

from __future__ import annotations

import errno
import functools
import posixpath
import stat
from collections import Counter, deque
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress

from condor_mpi.model.files import hashing
from condor_mpi.model.files.file_system import FileSystem, Readable, Reader, Writer
from condor_mpi.model.files.manifest import FILE, FOLDER, LINK, Entry
from condor_mpi.model.hints import Callable
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import shown
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles
from condor_mpi.transfer.retry import persist

_FAILURES_IN_A_ROW = 20
_FAILURES_IN_A_FOLDER = 3
# A file's first piece is so many times as large as the others. After such a piece, the C library in
# HTCondor's daemons keeps their buffers. Otherwise it gives them back after each piece, and a
# transfer takes half as long again.
_FIRST_PIECE = 4
_LARGE = 128 << 20


class Route(NamedTuple):
    """One way to move files: where they are read, and where they are written."""

    source: Readable
    target: FileSystem
    # May give a faster way to write the rest of a large file. It gets the file, its path and size.
    for_large: Callable[[Writer, str, int], Writer] | None = None


class _Unreadable(Exception):
    """The file to be sent is at fault, so trying again will not help."""


class _Source:
    """A file to be sent. Its checksum outlives a broken try, so resuming reads nothing twice."""

    def __init__(self, path: str, skip: int, size: int) -> None:
        self._path, self._skip, self._size = path, skip, size
        self.digest, self.seen = hashing.sha256(), 0
        self._offset = 0  # of the latest piece
        self._local: Reader | None = None  # the open file, if it is on this host
        self._ahead = b""  # the piece after the latest

    def pieces(self, files: Readable, start: int) -> Generator[bytes, None, None]:
        try:
            if start < self._size:
                with whole_files.closing(files.open(self._path, "r")) as file:
                    file.seek(self._skip + start)
                    self._offset, self._ahead = start, b""
                    self._local = file if isinstance(files, LocalFiles) else None
                    while self._offset < self._size:
                        yield (piece := self._read(file))
                        self.hash(piece)
                        self._offset += len(piece)
        except OSError as error:
            gone = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)
            if gone or isinstance(files, LocalFiles):
                raise _Unreadable(whole_files.describe(error)) from error
            raise

    def _read(self, file: Reader) -> bytes:
        size = whole_files.PIECE * (1 if self._offset else _FIRST_PIECE)
        piece, self._ahead = self._ahead or file.read(min(size, self._size - self._offset)), b""
        if not piece:
            raise _Unreadable("it has shrunk")
        return piece

    def while_it_travels(self, piece: bytes) -> None:
        """Hash this piece and read the next while it is being sent, and not between two pieces."""
        self.hash(piece)
        left = self._size - self._offset - len(piece)
        with suppress(OSError):  # the regular read will meet the error again
            if self._local and left > 0 and not self._ahead:
                self._ahead = self._local.read(min(whole_files.PIECE, left))

    def hash(self, piece: bytes) -> None:
        """Add the latest piece to the checksum, once only. This may be done while it is sent."""
        self.digest.update(piece[self.seen - self._offset :])
        self.seen = max(self.seen, self._offset + len(piece))


def _checksum(files: Readable, entry: Entry) -> str:
    source = _Source(entry.source, 0, entry.size)
    for _ in source.pieces(files, 0):
        threads.check()
    return source.digest.hexdigest()


class Mover:
    """Takes each entry from its `source` to its `staged` path, or else to its `name`.

    An entry's `sha256`, if it has one, is checked. `routes` has the preferred route first.
    Temporary names start with `partial`. Each pass is made inside the context that `turn` gives.
    The first `skip` bytes of each file are left out.

    `saved` are files that the target has already, under their own names. They are linked instead of
    sent, and `protect_saved` makes them read-only.

    `in_bulk` is a faster way that is tried once, and yields the entries that it has moved. Only the
    entries whose numbers are in `first` are moved before it.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        routes: Sequence[Route],
        partial: str,
        turn: Callable[[], AbstractContextManager[object]] = nullcontext,
        skip: int = 0,
        saved: Sequence[Entry] = (),
        protect_saved: bool = False,
        in_bulk: Callable[[], Iterable[tuple[int, Entry, str]]] | None = None,
        first: Sequence[int] = (),
    ) -> None:
        self._entries, self._in_bulk, self._first = entries, in_bulk, first
        self._owed = deque(first if in_bulk else range(len(entries)))  # the rest follow `in_bulk`
        self._partial, self._turn, self._skip = partial, turn, skip
        self._saved = {entry.source: entry for entry in saved if entry.size}
        self._shared_mode = 0o555 if protect_saved else 0o777
        self._routes = deque(enumerate(routes))
        self._begun: dict[int, str] = {}  # temporary files that may exist, by entry
        self._sources: dict[int, _Source] = {}  # of files that are under way
        self._bytes_done = self._sent_of_current = 0
        self.checksums: dict[str, str] = {}  # of all that has arrived, by name
        self.trouble = ""  # the error that the mover is waiting out
        self.unreadable: dict[str, str] = {}  # why each will never arrive, by name
        self.over = False

    @property
    def bytes_sent(self) -> int:
        return self._bytes_done + self._sent_of_current

    def run(self, patient: bool = True) -> None:
        """Blocks until all that can be read has arrived, or until its thread is cancelled.

        Unless `patient`, it raises at the first trouble.
        """
        try:
            persist(self._try_each_route) if patient else self._try_each_route()
        finally:
            for path in self._begun.values():
                with suppress(OSError):
                    self._routes[0][1].target.unlink(path)
            self.over = True

    def _try_each_route(self) -> None:
        if not (self._owed or self._in_bulk):
            return
        with self._turn():
            if self._in_bulk and self._owed:
                self._pass_by_any_route()
            self._move_in_bulk()
            self._pass_by_any_route()

    def _pass_by_any_route(self) -> None:
        for untried in reversed(range(len(self._routes))):
            try:
                self._pass(*self._routes[0])
                return
            except ConnectionError:
                self._routes.rotate(-1)
                if not untried:
                    raise

    def _move_in_bulk(self) -> None:
        in_bulk, self._in_bulk = self._in_bulk, None
        if in_bulk:
            moved = bytearray(len(self._entries))
            for number in self._first:
                moved[number] = True
            try:
                for number, entry, checksum in in_bulk():
                    self.checksums[entry.name], moved[number] = checksum, True
                    self._bytes_done += entry.size
            finally:
                self._owed = deque(number for number, done in enumerate(moved) if not done)

    def _pass(self, route_number: int, route: Route) -> None:
        """Try the entries that are still owed. If any failed, raise the last error at the end."""
        failure, in_a_row = None, 0
        failed: Counter[str] = Counter()  # by folder, since the last success there
        last: set[int] = set()
        for _ in range(len(self._owed)):
            number = self._owed[0]
            entry = self._entries[number]
            if self._skip:
                entry = entry._replace(size=max(0, entry.size - self._skip))
            folder = posixpath.dirname(entry.staged or entry.name)
            if failed[folder] == _FAILURES_IN_A_FOLDER:
                self._owed.rotate(-1)
                continue
            try:
                threads.check()
                # A write that is stuck on one route may still land, so each has its own file.
                partial = posixpath.join(folder, f"{self._partial}{route_number}-{number}")
                self.checksums[entry.name] = self._move(route, number, entry, partial)
                self._begun.pop(number, None)
                self._sources.pop(number, None)
                self._bytes_done, self._sent_of_current = self._bytes_done + entry.size, 0
                in_a_row = failed[folder] = 0
            except _Unreadable as error:
                self.unreadable[entry.name] = f"cannot read {shown(entry.source)}: {error}"
            except OSError as error:
                self.trouble = f"{whole_files.describe(error)} ({shown(entry.name)})"
                if isinstance(error, ConnectionError):
                    raise
                self._owed.append(self._owed[0])
                failure, in_a_row = error, in_a_row + 1
                failed[folder] += 1
                last.add(number)
            self._sent_of_current = 0
            self._owed.popleft()
            if in_a_row == _FAILURES_IN_A_ROW:
                break
        if failure:
            self._owed = deque(sorted(self._owed, key=last.__contains__))
            raise failure
        self.trouble = ""

    def _move(self, route: Route, number: int, entry: Entry, partial: str) -> str:
        """Move one entry. Returns its checksum if it is a file."""
        target, checksum = route.target, ""
        entry = entry._replace(name=entry.staged) if entry.staged else entry
        if entry.kind == FOLDER:
            whole_files.make_folder(target, entry.name, entry.mode | 0o700)
            return checksum
        if (abandoned := self._begun.get(number, partial)) != partial:
            with suppress(FileNotFoundError):
                target.unlink(abandoned)
        first_try = number not in self._begun
        self._begun[number] = partial
        if linked := self._link_saved(route, entry, partial):
            checksum = linked
        elif entry.kind == LINK:
            whole_files.make_folder(target, posixpath.dirname(entry.name) or ".")
            with suppress(FileExistsError):
                target.symlink(entry.target, partial)
        else:
            source = self._sources.setdefault(number, _Source(entry.source, self._skip, entry.size))
            self._copy(route, source, entry, partial, first_try)
            if entry.sha256 not in ("", checksum := source.digest.hexdigest()):
                raise _Unreadable("it has changed")
        target.rename(partial, entry.name)
        if linked:
            with suppress(OSError):  # a rename onto the very same file leaves both names
                target.unlink(partial)
        return checksum

    def _link_saved(self, route: Route, entry: Entry, partial: str) -> str:
        """Hard-link a file that the target has already. Returns its checksum, or "" if not done."""
        if saved := self._saved.pop(entry.source, None):
            with suppress(OSError):  # the two places may be on different file systems
                alike = entry.kind == FILE and route.target.stat(saved.name)[1:3] == (
                    entry.size,
                    entry.mtime,
                )
                if alike and _checksum(route.source, entry) == saved.sha256:
                    whole_files.make_folder(route.target, posixpath.dirname(entry.name) or ".")
                    route.target.chmod(saved.name, entry.mode & self._shared_mode)
                    route.target.link(saved.name, partial)
                    return saved.sha256
        return ""

    def _copy(
        self, route: Route, source: _Source, entry: Entry, partial: str, first_try: bool
    ) -> None:
        target = route.target
        # The temporary file is no more open to others than the finished one. We may write to it, so
        # that we can resume.
        to = whole_files.create(target, partial, "wc" if entry.holes else "wca", entry.mode | 0o600)
        ours = to.opened.size <= source.seen
        writer: Writer = to
        if route.for_large and ours and not entry.holes and entry.size - to.opened.size >= _LARGE:
            writer = route.for_large(to, partial, entry.size)
        with whole_files.closing(writer):
            if entry.holes:
                to.seek(to.opened.size)
            self._sent_of_current = to.opened.size
            with closing(
                source.pieces(route.source, to.opened.size if ours else entry.size)
            ) as pieces:
                for piece in pieces:
                    threads.check()
                    end = self._sent_of_current + len(piece)
                    if entry.holes:
                        source.hash(piece)
                        whole_files.write_sparse(to, piece, is_last=end == entry.size)
                    else:
                        writer.write(piece, functools.partial(source.while_it_travels, piece))
                    self._sent_of_current = end
                    self.trouble = ""
        # A first try in one piece needs no check of its size. Nobody had time to change the file,
        # and no earlier write can land late.
        simple = first_try and entry.size <= whole_files.PIECE
        if not ours or not (simple or target.stat(partial).size == entry.size):
            target.unlink(partial)
            raise OSError(
                errno.EIO, "The file was changed by someone else while it was being written"
            )
        with suppress(PermissionError):  # some file systems take neither times nor modes
            target.utime(partial, entry.mtime)
            if stat.S_IMODE(to.opened.mode) != entry.mode:
                target.chmod(partial, entry.mode)


def move_now(entries: Sequence[Entry], source: Readable, target: FileSystem, partial: str) -> None:
    """Move the entries without retrying. Raises OSError at the first trouble."""
    mover = Mover(entries, [Route(source, target)], partial)
    mover.run(patient=False)
    for why in mover.unreadable.values():
        raise OSError(errno.EIO, why)
