"""The simulated workers of `crowd`. Each owes one file, and all give it the same name.

Under an MPI no daemon is started, so no rank can be. Once the real launcher has asked for every
daemon, the last node reports that its rank has failed with 7.
"""

import json
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.model.launch.installation import Installation
from condor_mpi.model.outcome import NodeUsage, RankEnd, Usage
from condor_mpi.node.loop import Loop
from condor_mpi.node.net import link
from condor_mpi.process import children
from condor_mpi.protocol import messages, requests


class Worker:
    def __init__(self, node, connection):
        self.node, self.started, self.upload = node, False, None
        self.link = link.Link(loop, connection, self.receive, self.leave, lambda: None)
        host, address = f"worker-{node:04}.cluster.example.org", f"10.200.{node >> 8}.{node & 255}"
        self.link.send(messages.Hello(node, host, host, 1, 1 << 30, False, [], address, "eth0", ""))

    def receive(self, message):
        send = self.link.send
        seen[type(message).__name__] += 1
        if isinstance(message, messages.Heartbeat):
            send(messages.Heartbeat(self.usage() if self.started else None))
        elif isinstance(message, messages.Start):
            self.started = True
            seen["longest start"] = max(seen["longest start"], len(repr(message)))
            if not message.family:
                send(messages.Launched(message.launch))
                send(messages.Output(message.launch, self.node, 1, b"node %d\n" % self.node))
                send(messages.RankEnded(message.launch, RankEnd(self.node, 0)))
        elif isinstance(message, messages.StartDaemon):
            seen["longest command"] = max(seen["longest command"], len(message.command))
            if seen["StartDaemon"] == nodes - 1:
                send(messages.RankEnded(message.launch, RankEnd(self.node, 7)))
        elif isinstance(message, messages.Ask):
            if isinstance(message.request, requests.Upload):
                self.upload = message
                send(messages.Turn(True))
            else:
                send(messages.Answer(message.id, self.answer(message.request)))
        elif isinstance(message, messages.Turn):
            sums = {entry.name: entry.sha256 for entry in self.upload.request.entries}
            for entry in self.upload.request.entries:
                os.makedirs(os.path.dirname(entry.staged), exist_ok=True)
                with open(entry.staged, "w") as file:
                    print(f"{self.node:07}", file=file)
            seen["files"] += len(sums)
            send(messages.Turn(False))
            send(messages.Answer(self.upload.id, requests.Transferred(sums, "")))
        elif isinstance(message, messages.Release):
            self.leave()

    def usage(self):
        return NodeUsage(Usage(1, 1, 1 << 20), [(self.node, Usage(1, 1, 1 << 20))], 0.1)

    def answer(self, request):
        return {
            requests.Prepare: requests.Prepared("unlike node 0's", None),
            requests.Identify: Installation(*mpi, "", ""),
            requests.HashInputs: requests.InputsHashed([], ""),
            requests.Diagnose: None,
            requests.DropKept: None,
            requests.Halt: requests.Halted([], ""),
            requests.CleanUp: [],
            requests.Measure: self.usage(),
            requests.ListOutput: requests.Listed(
                [Entry("result", "result", FILE, 8, 0o644, 0, self.node)], [], "", ""
            ),
            requests.Checksum: {"result": f"{self.node:064}"},
        }[type(request)]

    def leave(self):
        self.link.close()
        seen["left"] += 1
        if seen["left"] == nodes - 1:
            print(json.dumps(seen), flush=True)
            os._exit(0)


if __name__ == "__main__":
    nodes, address, port, secret, *mpi = json.load(sys.stdin)
    loop, seen = Loop(), Counter()
    children.allow_many_files()

    def join(node):
        connection = link.dial(address, port, bytes.fromhex(secret), 60)
        loop.post(lambda: Worker(node, connection))

    callers = ThreadPoolExecutor(256)
    loop.tasks.start(loop.in_thread(lambda: list(callers.map(join, range(1, nodes)))))
    loop.run()
