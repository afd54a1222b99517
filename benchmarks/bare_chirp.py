#!/usr/bin/python3
"""A job for delivery.py: run a command, then send a folder's files as fast as chirp allows.

It takes no checksum, keeps no copy, stages nothing and survives no fault.
"""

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
        descriptor, _ = ask(f"open {folder}/{name} wct {0o644}"), replies.readline()
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            left, size = os.fstat(file.fileno()).st_size, FIRST_PIECE
            while left:
                piece = file.read(min(left, size))
                send(f"write {descriptor} {len(piece)}", piece)
                if size == PIECE:
                    replies.readline()  # to the piece before, so that one is always on its way
                left, size = left - len(piece), PIECE
        ask(f"close {descriptor}")
        replies.readline()


if __name__ == "__main__":
    main()
