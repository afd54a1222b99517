"""Find the turns of a node's event loop that do something which may block.

Nothing is timed. A turn is at fault if it touches a file outside /proc and /sys, searches all of
/proc, sleeps, or waits for a socket. Importing is allowed, except of the two slow libraries.

This file travels as text into the wrappers that tests make, and runs there on Python 3.9.
"""

import _thread
import os
import socket
import sys
import threading
import time

_ON_PATHS = {"open", "stat", "lstat", "statvfs", "access", "mkfifo"} | {
    f"os.{name}"
    for name in ("listdir", "scandir", "mkdir", "remove", "rename", "rmdir", "chmod", "symlink")
}
_UNAUDITED = [
    *((os, name) for name in ("stat", "lstat", "statvfs", "access", "mkfifo")),
    (time, "sleep"),
    (threading.Event, "wait"),
    (socket.socket, "sendall"),
]


def _may_block(event, arguments):
    if event in _ON_PATHS:
        return not str(arguments[0]).startswith(("/proc/", "/sys/"))
    if event == "socket.connect":
        return arguments[0].getblocking()
    if event == "import":
        return arguments[0] in ("psutil", "tenacity")
    return event in ("sleep", "wait", "sendall")


def _audited(function, name):
    def call(*arguments, **named):
        sys.audit(name, *arguments)
        return function(*arguments, **named)

    return call


def watch_loop(loop_class, report):
    """From now on, append a line to the file `report` for each such call."""
    run, on_loop = loop_class.run, set()

    def audit(event, arguments):
        if not (_may_block(event, arguments) and (os.getpid(), _thread.get_ident()) in on_loop):
            return
        frame, places = sys._getframe(1), []
        while frame:
            places.append(
                f"{frame.f_code.co_filename.rpartition('condor_mpi/')[2]}:{frame.f_lineno}"
            )
            frame = frame.f_back
        if event == "import" or not any("importlib" in place for place in places):
            own = on_loop.pop()
            with open(report, "a") as file:
                file.write(f"{event} {arguments[0]!r} at {' < '.join(places[:8])}\n")
            on_loop.add(own)

    def watched(loop):
        on_loop.add((os.getpid(), _thread.get_ident()))
        try:
            run(loop)
        finally:
            on_loop.clear()

    loop_class.run = watched
    for owner, name in _UNAUDITED:
        setattr(owner, name, _audited(getattr(owner, name), name))
    sys.addaudithook(audit)


def watch_commands(source, report):
    """Have this `condor-mpi` command watch its own loop, and that of each wrapper that it makes."""
    from condor_mpi.generator import bundle

    code = f"\nexec({source!r}, _watch := {{}})\n_watch['watch_loop'](Loop, {report!r})\n"
    carried = bundle._carried
    bundle._carried = lambda: (
        (name, data + code.encode() * (name == "condor_mpi/node/loop.py"))
        for name, data in carried()
    )
    if sys.argv[1] == "run":
        from condor_mpi.node.loop import Loop

        watch_loop(Loop, report)
