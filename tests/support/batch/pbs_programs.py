#!/usr/bin/python3
"""Imitates `pbs_mom`, `pbs_tmrsh` or `pbsdsh`, by the name that it is called by, on a test host.

The mom starts each task in a new session, with no shell and none of its caller's environment.
"""

import json
import os
import socket
import socketserver
import subprocess
import sys

SOCKETS = os.environ["PBS_SOCKETS"]


class Task(socketserver.StreamRequestHandler):
    def handle(self):
        argv = json.loads(self.rfile.readline())
        task = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True)
        with open(f"{SOCKETS}/{socket.gethostname()}.sessions", "a") as sessions:
            print(task.pid, file=sessions)
        status = task.wait()
        self.wfile.write(b"%d" % (status if status >= 0 else 128 - status))


def run_on(host, *argv):
    with socket.socket(socket.AF_UNIX) as mom:
        mom.connect(f"{SOCKETS}/{host}")
        mom.sendall(json.dumps(argv).encode() + b"\n")
        return int(mom.recv(16) or 255)


name, *words = os.path.basename(sys.argv[0]), *sys.argv[1:]
if name == "pbs_mom":
    server = socketserver.ThreadingUnixStreamServer(f"{SOCKETS}/{socket.gethostname()}", Task)
    server.handle_error = lambda *_: None  # a caller that was killed
    server.serve_forever()
elif name == "pbs_tmrsh":
    sys.exit(run_on(*words))
else:
    assert words[0] == "-h"
    sys.exit(run_on(*words[1:]))
