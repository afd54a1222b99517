"""A node's uploads and downloads."""

from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.tasks import never
from support.simulation.access_point import FULL, File
from support.simulation.agenda import QUIET, require

_REPORT_EVERY = _TO_TIDY_UP = 0.5
_RETRY_AFTER = 3


class Transfer:
    def __init__(self, id_, request, cancelled):
        self.id, self.request, self.cancelled = id_, request, cancelled
        self.checksums, self.bytes_sent, self.trouble = {}, 0, ""


class Transfers:
    def __init__(self, world, node):
        self._world, self._node, self._stored = world, node, world.job.access_point
        self._under_way, self._uploading, self.has_turn = [], False, False
        self.relayed, self._fetching = [], False

    def blocked_for(self, uses_access_point=True):
        world, node = self._world, self._node
        ends = (node.link.plugged_at, node.files.hung_until)
        ends += (world.out_until, world.frozen_until) * uses_access_point
        return max(0, max(ends) - world.time)

    def require_none(self, otherwise, kind=object):
        """A transfer that is no longer wanted must have been cancelled."""
        for transfer in self._under_way:
            require(transfer.cancelled() or not isinstance(transfer.request, kind), otherwise)

    def require_no_restore(self):
        """A copy from another node may go on: it can be for a second launch of a script."""
        for transfer in self._under_way:
            request = transfer.request
            from_home = isinstance(request, requests.Download) and request.node is None
            require(transfer.cancelled() or not from_home, "a download went on while ranks ran")

    def run(self, id_, request, cancelled):
        if not request.entries:
            return requests.Transferred({}, "")
        if isinstance(request, requests.Upload):
            # A regular checkpoint may be saved while a script copies files between nodes.
            kind = object if request.is_output else requests.Upload
            self.require_none("a transfer went on after its owner had given up", kind)
        transfer = Transfer(id_, request, cancelled)
        self._under_way.append(transfer)
        self._node.after(_REPORT_EVERY, self._report, transfer)
        yield from self.move(transfer)
        self._under_way.remove(transfer)
        return requests.Transferred(transfer.checksums, transfer.trouble)

    def _report(self, transfer):
        if transfer in self._under_way:
            self._node.send(messages.Progress(transfer.id, transfer.bytes_sent, transfer.trouble))
            self._node.after(_REPORT_EVERY, self._report, transfer)
        return QUIET

    def move(self, transfer):
        node, until = self._node, self._node.tasks.until
        upload = isinstance(transfer.request, requests.Upload)
        while not transfer.cancelled():
            if upload:
                yield lambda: not self._uploading
                self._uploading, self.has_turn = True, False
                node.send(messages.Turn(True))
                yield lambda: self.has_turn or node.alone or transfer.cancelled()
            over = yield from self._try(transfer, self._upload if upload else self._download)
            if upload:
                self._uploading = False
                node.send(messages.Turn(False))
            if over:
                return
            yield from until(transfer.cancelled, _RETRY_AFTER)

    def _try(self, transfer, move_one):
        """Returns False if another try may get further."""
        world, until, entries = self._world, self._node.tasks.until, transfer.request.entries
        seconds = world.die.choice([0.01, 0.01, 1, 4]) / len(entries)
        for number, entry in enumerate(entries):
            if entry.name in transfer.checksums:
                continue
            if (yield from until(transfer.cancelled, seconds)):
                yield from until(never, _TO_TIDY_UP * world.die.random())
                return True
            source = getattr(transfer.request, "node", None)
            if self.blocked_for(source is None):
                transfer.trouble = FULL if world.time < world.out_until and source is None else ""
                return False
            if source is not None:
                yield lambda: not self._fetching
                self._fetching = True
                self._node.send(messages.Fetch(source, entry.source, 0, entry.size))
                yield lambda: self.relayed or self._node.alone
                self._fetching = False
                if not self.relayed:
                    return True
            transfer.trouble = move_one(transfer, number, entry)
            if transfer.trouble:
                return True
            transfer.bytes_sent += entry.size
        return True

    def _upload(self, transfer, number, entry):
        world, files, file = self._world, self._stored.files, self._node.files.read(entry.source)
        require(file, "an upload of a file that the node does not have")
        if transfer.request.is_output:
            known = self._stored.lines("listed", world.restart_rules.computed_in)
            require(known or world.faults, "an upload before the ledger knew")
            own = self._node.in_place and entry.source in files
            require(not own, "a node in the job's directory uploaded its output")
            require(entry.staged, "output was uploaded straight to its name")
        files[entry.staged or entry.name] = File(file.text, entry.mtime)
        transfer.checksums[entry.name] = file.text
        return ""

    def _download(self, transfer, number, entry):
        if transfer.request.node is not None:
            code, data = self.relayed.pop(0)
            if code:
                return data.decode()
            file = File(data.decode(), entry.mtime)
        else:
            file = self._stored.files.get(entry.source)
        if not file or entry.sha256 not in ("", file.text):
            return f"{entry.name} is gone or has changed"
        self._node.files.holdings.setdefault(transfer.request.holding, {})[number] = file.text
        transfer.checksums[entry.name] = file.text
        return ""
