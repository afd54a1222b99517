"""The head's port: its threads, its end of the links, and its record."""

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.ledger import Ledger
from condor_mpi.model.files.lines import encode_line
from condor_mpi.model.files.manifest import OutputRules
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.head.attempt import Facts
from condor_mpi.protocol.head.head import Head
from support.simulation.access_point import PATHS, Blocked, Store
from support.simulation.agenda import require
from support.simulation.files import copy_path

_RETRY_AFTER = 5


class _Thread:
    """A try that has begun runs to its end, even if its task is closed."""

    def __init__(self, world, work, on_retry):
        self._world, self._node, self._work, self._on_retry = world, world.nodes[0], work, on_retry
        self.result, self.closed = None, False
        self._wanted_in = self._stage()
        self._node.after(world.delay(), self._try)

    def _stage(self):
        attempt = self._world.head.protocol.attempt
        return attempt.phase, bool(attempt.outcome)

    def _try(self):
        world, value, error = self._world, None, None
        try:
            value = self._work()
        except Blocked:
            self._node.after(world.frozen_until - world.time + world.delay(), self._try)
            return
        except (OSError, CondorMpiError) as raised:
            error = raised
        if self._on_retry and isinstance(error, OSError):
            if not self.closed:
                self._on_retry(error.strerror)
                self._node.after(_RETRY_AFTER, self._retry, world.head.store.calls[-1][1])
        elif world.die.random() < 0.2:
            self._node.after(world.delay(), setattr, self, "result", (value, error))
        else:
            self.result = value, error

    def _retry(self, failed_call):
        if self.closed:
            return
        # The result is worth recording for as long as node 0 lives.
        wanted = self._stage() == self._wanted_in or failed_call in ("secure_result", "note")
        require(wanted, "a retry went on after its owner had given up")
        self._world.reach("retry")
        self._try()


class HeadPort:
    def __init__(self, world):
        self._world, self.store, job = world, Store(world), world.job
        ledger = Ledger(list(job.access_point.ledger), job.completions, "key")
        started = {"event": "started", "attempt": world.number, "completions": job.completions}
        job.access_point.ledger.append(started)
        self.script = None  # made when a --script program first starts
        nodes = len(world.nodes)
        facts = Facts(world.options, ["solver"], nodes, (), ledger, OutputRules(), PATHS)
        facts = facts._replace(is_group=world.scenario.is_group)
        self.protocol = Head(facts, self, world.nodes[0].tasks)

    def in_thread(self, work, on_retry=None):
        thread = _Thread(self._world, work, on_retry)
        try:
            yield lambda: thread.result
        finally:
            thread.closed = True
        value, error = thread.result
        if error:
            raise error
        return value

    def keep_result(self, entries, line, is_named):
        world = self._world
        if not world.options.keep_dir:
            return ""
        world.job.kept.setdefault((world.number, 0), (world.nodes[0].host, {}))
        final = encode_line("final", **line({"stdout": 0, "stderr": 0}))
        world.job.kept_results[world.number] = list(entries), final, is_named
        return copy_path(world.number, 0)

    def send(self, node, message):
        if self._world.nodes[0].gone:  # its tasks are being collected
            return
        if isinstance(message, messages.Ask) and isinstance(message.request, requests.Signal):
            self._world.limit_rules.warned(node, message.request.number)
        self._world.nodes[node].link.down(message)

    def disconnect(self, node):
        self._world.nodes[node].link.hang_up()

    def say(self, text):
        require("Please report this" not in text, text)
        self._world.said.append(text)

    def record(self, event, **fields):
        self._world.events.append((event, fields))
        if event == "phase":
            self._world.entered(fields["phase"])

    def start_launcher(self, *details):
        pass

    hurry_record = start_launcher

    def flushed(self):
        return True

    has_all_output = flushed

    def unwritten(self):
        return None

    def leave(self, exit_code, seal_streams):
        self._world.nodes[0].end(exit_code)
