"""The base class of the adapters, which know how to drive one family of MPI launchers.

The launcher runs on node 0. It starts a *daemon* of the MPI on each node, which serves the ranks.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from condor_mpi.model.hints import Callable
from condor_mpi.model.launch.installation import OPEN_MPI, Installation
from condor_mpi.model.launch.layout import LauncherArguments
from condor_mpi.model.tuples import NamedTuple

Environment = Mapping[str, str]


def alias(node: int) -> str:
    """The launcher's name for a node. With a real host's name, ranks could stay on that host."""
    return f"condor-mpi-node-{node}"


class Place(NamedTuple):
    """What an adapter must know about the node that it is on."""

    node: int
    pairs: int  # the number of this node's ranks times the number of all ranks
    address: str
    interface: str
    has_fabric: bool  # a fast interconnect, on which the MPI must keep its own choice
    ports: Sequence[int] | None
    shared_memory: str  # a folder for this node's segments
    # Takes node 0's address and a port on its 127.0.0.1. Returns a local port that leads there.
    relay: Callable[[str, int], int]
    environment: Environment  # the job's
    others: Sequence[str] = ()  # the host's other interfaces, if the user has chosen this one
    beside_other_account: bool = False  # another node on this host runs as another user
    hosts_are_shared: bool = False  # some host has two of the job's nodes


class Adapter:
    rank_variable: str
    needs_home = False
    closes_every_descriptor = False  # its launcher does, up to its limit, for each node
    wants_terminal = False  # whether its ranks expect stdout to be a terminal

    def __init__(self, mpi: Installation, place: Place) -> None:
        self.mpi, self.place = mpi, place
        self._folders = own_folders(mpi.prefix)

    def hostfile(self, given: LauncherArguments) -> str:
        raise NotImplementedError

    def command(self, given: LauncherArguments) -> list[str]:
        raise NotImplementedError

    def daemon_command(self, command: str) -> str:
        """Adjust the command with which the launcher wants this node's daemon started."""
        return command

    def launcher_environment(self) -> dict[str, str]:
        return {}

    def daemon_environment(self) -> dict[str, str]:
        return {}

    def daemon_defaults(self) -> dict[str, str]:
        """Settings for the daemon, which give way to the user's own."""
        return {}

    def rank_defaults(self, environment: Environment) -> dict[str, str]:
        """Settings for a rank, which give way to the user's own."""
        place, settings = self.place, {"FI_TCP_IFACE": self.place.interface}
        if self.mpi.prefix == "/usr":  # mpi4py's wheel would take the system's default MPI
            settings["MPI4PY_MPIABI"] = "openmpi" if self.mpi.family == OPEN_MPI else "mpich"
        if not place.has_fabric:  # naming a device to UCX hides all others
            settings["UCX_NET_DEVICES"] = place.interface
        if place.beside_other_account:  # UCX would try to share memory with its ranks
            settings["UCX_TLS"] = "^sm"
        if place.ports:
            low, high = place.ports
            settings["UCX_TCP_PORT_RANGE"] = f"{low}-{high}"
            settings["FI_TCP_PORT_LOW_RANGE"] = str(low)
            settings["FI_TCP_PORT_HIGH_RANGE"] = str(high)
        return settings

    def is_of_launcher(self, variable: str) -> bool:
        """Whether a process needs the launcher's value of this variable, and not its node's."""
        return variable.startswith(("PMI", "MPI_", "HYDRA_", "HYDI_", "I_MPI_"))

    def hidden_from_ranks(self) -> Sequence[str]:
        """The variables of the launcher or daemon that must not be passed on to ranks."""
        return ()

    def search_paths(self, environment: Environment) -> dict[str, str]:
        return search_paths(self._folders, environment)


def own_folders(prefix: str) -> dict[str, list[str]]:
    """An MPI's folders for PATH and LD_LIBRARY_PATH, unless it is the system's. Blocks."""
    if prefix in ("/", "/usr"):
        return {}
    usual = {"PATH": ["bin"], "LD_LIBRARY_PATH": ["lib", "lib/release"]}
    return {
        name: list(filter(os.path.isdir, (f"{prefix}/{folder}" for folder in folders)))
        for name, folders in usual.items()
    }


def search_paths(folders: Mapping[str, Sequence[str]], environment: Environment) -> dict[str, str]:
    """The variables that lack some of an MPI's `own_folders`, with those added."""
    paths = {}
    for name, ours in folders.items():
        given = environment.get(name, os.defpath if name == "PATH" else "")
        if new := [path for path in ours if path not in given.split(":")]:
            paths[name] = ":".join(filter(None, (*new, given)))
    return paths
