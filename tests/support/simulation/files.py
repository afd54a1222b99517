"""A node's answers to the requests that need its disk."""

from fnmatch import fnmatchcase

from condor_mpi.model.files.paths import kept_path
from condor_mpi.model.launch.installation import Installation
from condor_mpi.protocol import requests
from support.simulation.access_point import File
from support.simulation.agenda import FOREVER, require
from support.simulation.directory import entries_of

BAD_DISK = "Input/output error"


class Files:
    def __init__(self, world, node):
        self._world, self._node, self._directory = world, node, node.directory
        self.hung_until, self.fails_in = 0.0, FOREVER
        self.holdings = {}  # by folder: the text of each entry, by its number
        self.cancelled = []  # requests whose tasks were closed before the answer
        self._snapshot = {}

    def perform(self, request):
        """The work is done even if the task is closed meanwhile."""
        result = []
        self._node.after(self._world.delay(), self._work, request, result)
        try:
            yield lambda: result
        except GeneratorExit:
            self.cancelled += [request] * (not self._node.gone)
            raise
        if isinstance(result[0], OSError):
            raise result[0]
        return result[0]

    def _work(self, request, result):
        if (hung_for := self.hung_until - self._world.time) > 0:
            self._node.after(hung_for + self._world.delay(), self._work, request, result)
            return
        self.fails_in -= 1
        handler = _HANDLERS[type(request)]
        result.append(handler(self, *request) if self.fails_in else OSError(BAD_DISK))

    def write(self, name, file):
        self._directory.write(name, file, self._world.time)
        self._world.limit_rules.activity()
        self._world.checkpoint_rules.written(name)

    def read(self, source):
        places = [self._directory.files, self._snapshot, *self._readable_copies().values()]
        return next((place[source] for place in places if source in place), None)

    def _readable_copies(self):
        return {
            key: files
            for key, (host, files) in self._world.job.kept.items()
            if self._world.scenario.shared_keep_dir or host == self._node.host
        }

    def _prepare(self, programs, note_inputs, folders):
        mpi = Installation(self._world.scenario.family, "5", "/", "mpirun")
        return requests.Prepared("same", mpi)

    def _hash_inputs(self):
        return requests.InputsHashed([], "")

    def _input_checksums(self):
        return {}

    def _list_files(self, paths, deep):
        return entries_of({path: file for path in paths if (file := self.read(path))}, 0)

    def _diagnose(self):
        return None

    def _inspect(self):
        last = max([self._node.processes.last_print, *self._directory.changed.values()])
        states = [(rank.number, "S") for rank in self._node.processes.ranks]
        return requests.Inspected(self._world.time - last, states)

    def _list_output(self):
        world, node, new, path = self._world, self._node, self._directory.new(), ""
        require(not node.processes.busy(0), "output was listed while ranks were writing it")
        noted = any(isinstance(one, requests.Prepare) and one.note_inputs for one in node.asked)
        require(noted, "a node listed its output without having noted its inputs")
        if world.options.keep_dir and new and not node.in_place:
            path = copy_path(world.number, node.number)
            copy = {kept_path(path, name): file for name, file in new.items()}
            world.job.kept[world.number, node.number] = node.host, copy
        return requests.Listed(entries_of(new, node.number), [], path, "")

    def _checksum(self, sources):
        return {source: file.text for source in sources if (file := self.read(source))}

    def _find_kept(self, attempt):
        return [(n, copy_path(a, n)) for a, n in self._readable_copies() if a == attempt]

    def _spool_kept_result(self, attempt, copy, key):
        job = self._world.job
        if attempt not in job.kept_results:
            return b""
        entries, final, is_named = job.kept_results[attempt]
        (job.access_point.manifests if is_named else job.access_point.unnamed)[attempt] = entries
        return final

    def _drop_kept(self, attempt):
        for maker, _ in self._find_kept(attempt):
            self._world.restart_rules.copy_dropped(attempt, maker)
            del self._world.job.kept[attempt, maker]

    def _list_checkpoint(self, settle):
        state, changed = self._directory.state(), self._directory.changed
        recent = any(self._world.time - changed.get(name, -FOREVER) < settle for name in state)
        writing = any(rank.writing for rank in self._node.processes.running(0))
        busy = "a file is open" if writing else "a file has just changed" if recent else ""
        version = str(sorted((name, file.mtime) for name, file in state.items()))
        return requests.CheckpointListed(entries_of(state, self._node.number), version, busy)

    def _take_snapshot(self, entries):
        self._snapshot = {f"snapshot/{e.source}": self._directory.files[e.source] for e in entries}
        return [entry._replace(source=f"snapshot/{entry.source}") for entry in entries]

    def _move_into_place(self, entries, holding, restoring):
        held = self.holdings.pop(holding, {})
        for number, entry in enumerate(entries):
            require(number in held, "a file was moved into place before it had arrived")
            self.write(entry.name, File(held[number], entry.mtime))

    def _read_file(self, path, offset, size):
        return self._directory.files[path].text[offset : offset + size].encode()

    def _list_to_share(self, paths, only_new, peer):
        files = {
            name: file
            for name, file in self._directory.new().items()
            if any(fnmatchcase(name, path) for path in paths)
            and not (only_new and self._directory.shared.get(name) == file)
        }
        return entries_of(files, self._node.number)

    def _note_shared(self, paths, peer, as_listed):
        self._directory.shared.update({path: self._directory.files[path] for path in paths})


def copy_path(attempt, node):
    return f"/keep/{attempt}-{node}"


_HANDLERS = {
    requests.Prepare: Files._prepare,
    requests.HashInputs: Files._hash_inputs,
    requests.InputChecksums: Files._input_checksums,
    requests.ListFiles: Files._list_files,
    requests.Diagnose: Files._diagnose,
    requests.Inspect: Files._inspect,
    requests.ListOutput: Files._list_output,
    requests.Checksum: Files._checksum,
    requests.FindKept: Files._find_kept,
    requests.SpoolKeptResult: Files._spool_kept_result,
    requests.DropKept: Files._drop_kept,
    requests.ListCheckpoint: Files._list_checkpoint,
    requests.Snapshot: Files._take_snapshot,
    requests.MoveIntoPlace: Files._move_into_place,
    requests.ReadFile: Files._read_file,
    requests.ListToShare: Files._list_to_share,
    requests.NoteShared: Files._note_shared,
}
