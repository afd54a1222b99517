#!/usr/bin/python3
"""A job for delivery.py: run a command, then send a folder's files as fast as chirp allows.

It takes each file's checksum and sets its time. It waits for a reply only around an `open`. It
records nothing, keeps no copy, stages nothing and survives no fault.
"""

import hashlib
import os
import socket
import subprocess
import sys

FIRST_PIECE, PIECE = 8 << 20, 2 << 20


def main():
    folder = sys.argv[2]
    subprocess.run(sys.argv[1:], check=True)
    with open(os.environ["_CONDOR_CHIRP_CONFIG"]) as config:
        address, port, cookie = config.read().split()
    channel = socket.create_connection((address, int(port)))
    channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    replies = channel.makefile("rb")

    def send(line, payload=b""):
        channel.sendall(f"{line}\n".encode(), socket.MSG_MORE if payload else 0)
        channel.sendall(payload)

    def ask(line):
        send(line)
        return int(replies.readline())

    ask(f"cookie {cookie}")
    ask(f"mkdir {folder} {0o755}")
    for name in filter(str.isdigit, os.listdir(folder)):
        path = f"{folder}/{name}"
        send(f"open {path} wcx {0o644}")
        with open(path, "rb", buffering=0) as file:
            found, digest = os.fstat(file.fileno()), hashlib.sha256()
            piece = file.read(min(found.st_size, FIRST_PIECE))
            descriptor, _ = int(replies.readline()), replies.readline()
            left, writes = found.st_size, 0
            while piece:
                send(f"write {descriptor} {len(piece)}", piece)
                digest.update(piece)
                left, writes = left - len(piece), writes + 1
                piece = file.read(min(left, PIECE))
        send(f"close {descriptor}\nutime {path} {int(found.st_mtime)} {int(found.st_mtime)}")
        for _ in range(writes + 2):
            replies.readline()


if __name__ == "__main__":
    main()
