"""The commands that a --script program finds on its PATH.

This file is copied out of the wrapper and run alone. It hands its command line, directory,
environment, limits and standard streams to `server` on node 0. The answer is the code to exit with,
or the path of the MPI's own launcher, which is then run instead. Meanwhile it sends the number of
each USR1 or USR2 that it gets, as one byte. To cancel the launch, it hangs up.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import signal
import socket
import sys


def main() -> None:
    # Fill any closed standard stream, or the socket would get that descriptor's number.
    while os.open(os.devnull, os.O_RDWR) < 2:
        pass
    connection = socket.socket(socket.AF_UNIX)

    def cancel(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_WR)

    def pass_on(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            connection.send(bytes([number]))

    with open("/proc/self/environ", "rb") as environment, open("/proc/self/limits", "rb") as limits:
        inherited = environment.read(), limits.read(), os.umask(0)
        call = marshal.dumps((sys.argv[1:], os.getcwd(), *inherited))
    os.chdir(os.path.dirname(sys.argv[0]))  # a socket's address holds only 107 bytes
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    connection.connect("socket")
    socket.send_fds(connection, [len(call).to_bytes(4, "big")], [0, 1, 2])
    connection.sendall(call)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, cancel)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under `nohup`
        signal.signal(signal.SIGHUP, cancel)
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, pass_on)
    if subshell := os.environ.get("CONDOR_MPI_SUBSHELL"):  # see `bash_functions`
        connection.settimeout(0.2)
        while True:
            with contextlib.suppress(socket.timeout):
                connection.recv(1, socket.MSG_PEEK)
                break
            if str(os.getppid()) != subshell:
                cancel(signal.SIGKILL, None)
        connection.settimeout(None)
    answer = b""
    with contextlib.suppress(ConnectionResetError):  # follows the answer, if a signal was not read
        while piece := connection.recv(4096):
            answer += piece
    if answer.startswith(b"/"):
        os.execv(answer, [answer, *map(os.fsencode, sys.argv[2:])])
    os._exit(int(answer or 125))  # `sys.exit` would first take our handlers away


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        gone = "the current directory, or the job, is gone"
        print(f"condor-mpi: {sys.argv[1]}: {gone} ({error.strerror}).", file=sys.stderr)
        sys.exit(125)
