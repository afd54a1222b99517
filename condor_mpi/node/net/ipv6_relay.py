"""Carry a launcher's IPv4-only connections between hosts that have only IPv6."""

from __future__ import annotations

import socket
import time
from contextlib import suppress

from condor_mpi.node.loop import Loop
from condor_mpi.node.net.sockets import Channel, family_of
from condor_mpi.process import threads
from condor_mpi.protocol.tasks import GaveUp, Task, unless

_PATIENCE = 30  # seconds; node 0 may open its end of the relay after we open ours


def _dial(address: str, port: int) -> socket.socket:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return socket.create_connection((address, port), _PATIENCE)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            threads.sleep(0.02)


class Relay:
    """Accepts connections at `listen_at`, and forwards each to `target`."""

    def __init__(self, loop: Loop, listen_at: tuple[str, int], target: tuple[str, int]) -> None:
        self._loop, self._target = loop, target
        self._listener = socket.create_server(listen_at, family=family_of(listen_at[0]))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._channels: list[Channel] = []
        loop.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        with suppress(OSError):
            self._loop.tasks.start(self._join(self._listener.accept()[0]))

    def _join(self, caller: socket.socket) -> Task[None]:
        dialling = self._loop.in_thread(lambda: _dial(*self._target))
        try:
            dialled = yield from unless(lambda: self._listener.fileno() < 0, dialling)
        except (GaveUp, OSError):  # the launcher then sees its connection break, and says so
            caller.close()
            return
        near: Channel = Channel(self._loop, caller, lambda b: far.write(b), lambda: far.close())
        far: Channel = Channel(self._loop, dialled, near.write, near.close)
        self._channels += near, far

    def close(self) -> None:
        self._loop.watch(self._listener.fileno(), None)
        self._listener.close()
        for channel in self._channels:
            channel.close()
